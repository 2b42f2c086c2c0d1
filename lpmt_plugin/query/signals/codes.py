"""The signal of a rare code, such as a part number. A vector says almost nothing of one, so no weight would do.

The few rows that have the code are raised above all the others, or in a longer query into the top three:

    total′(i) = ln(e^total(i) + e^target)

That keeps their order among themselves, and barely changes a row that is above the target already.
"""

import re
from collections.abc import Sequence

import numpy as np

from lpmt_plugin.contents.terms import words_of
from lpmt_plugin.inputs.ids import positions_in
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.order import FIRST_DEPTH
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import NO_ROWS, Ranking, Signal
from lpmt_plugin.query.signals.keywords import matches_among

_MOST_ROWS = 2
"""A code in a longer query counts if at most this many rows have it, as two overlapping chunks may."""

_MOST_CODES = 8
_SHORTEST_CODE = 3
_SHORTEST_PLAIN_CODE = 4
"""A shorter number is usually an amount, and shorter capitals are usually an abbreviation."""

_MARGIN = 1e-3
_DIGIT_OR_UNDERSCORE = re.compile(r"[\d_]")


class CodeSignal(Signal):
    name = "keywords"

    def __init__(self, scope: Scope, earlier: Sequence[Signal]) -> None:
        super().__init__(scope, earlier)
        matches = matches_among(earlier)
        assert matches is not None
        text = scope.request.text
        words = words_of(text) if isinstance(text, str) else []
        codes = [word for word in dict.fromkeys(words) if _is_code(word, text)][:_MOST_CODES]
        self._is_whole_query = len(words) == 1 and not re.search(r"[^\W_]", text.replace(words[0], ""))
        most = FIRST_DEPTH if self._is_whole_query and codes else _MOST_ROWS
        holders = [matches.rows_with(word, most) for word in (words if self._is_whole_query else codes)]
        # The top three cannot hold the rows of several codes, so the rarest codes go before the others.
        fewest = min((len(each.ids) for each in holders if len(each.ids)), default=0)
        self._holders = Ranking.joined([NO_ROWS, *(each for each in holders if len(each.ids) == fewest)])

    @staticmethod
    def applies_to(scope: Scope, earlier: Sequence[Signal]) -> bool:
        request = scope.request
        return (
            request.is_hybrid and request.settings.keyword_weight != 1 and matches_among(earlier) is not None
        )

    def first(self, depth: int) -> Ranking:
        return self._holders

    def scores(self, pool: Ranking, depth: int, so_far: Array) -> Array:
        if len(self._holders.ids) == 0:
            return np.zeros(len(so_far))
        has_code = positions_in(self._holders.ids, pool.ids) >= 0
        others = np.sort(so_far[~has_code])[::-1]
        if len(others) == 0:
            return np.zeros(len(so_far))
        leaves_the_best = not self._is_whole_query and has_code.sum() < 3 and len(others) > 1
        target = others[int(leaves_the_best)] + _MARGIN
        return has_code * (np.logaddexp(so_far, target) - so_far)


def _is_code(word: str, text: str) -> bool:
    """A code has a digit or an underscore, or stands in capitals among words that do not."""
    if len(word) < (_SHORTEST_PLAIN_CODE if word.isdigit() or word.isalpha() else _SHORTEST_CODE):
        return False
    return bool(_DIGIT_OR_UNDERSCORE.search(word)) or (word.isupper() and not text.isupper())

"""The signal of the query's words.

    score(i) = w/(1 − w)·a·BM25(i)/BM25₁ + 2w·c·coverage(i)/coverage₁

The subscript 1 marks the highest value among the first matches, and a and c are constants. Unless the settings give
the keywords' weight w, it is worked out for each query, from the collection's mean length L̄ and the best scores:

    ln(w/(1 − w)) = u₁·ln(BM25₁/8) + u₂·(⅔ − BM25₁₀/BM25₁) + u₃·ln(L̄/30)
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.order import FIRST_DEPTH
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, Signal, odds_of
from lpmt_plugin.query.signals.weights import WEIGHTS
from lpmt_plugin.query.text_matches import IndexMatches, StoreMatches, TextMatches

_USUAL_BEST_SCORE = 8.0
_USUAL_TENTH_SHARE = 2 / 3
_USUAL_LENGTH = 30.0


class KeywordSignal(Signal):
    name = "keywords"

    def __init__(self, scope: Scope, earlier: Sequence[Signal]) -> None:
        super().__init__(scope, earlier)
        self.matches: TextMatches = IndexMatches(scope) if scope.uses_own_keywords else StoreMatches(scope)
        best = self.matches.measure(self.matches.first(FIRST_DEPTH), FIRST_DEPTH)
        self._highest = best.max(axis=1, initial=0, keepdims=True)
        self.predictors = self._predictors(np.sort(best[0])[::-1])
        """The three quantities that the weight's log-odds are a sum of."""
        weight = scope.request.settings.keyword_weight
        if weight is None:
            factors = [WEIGHTS.by_best_score, WEIGHTS.by_lead, WEIGHTS.by_length]
            self._odds = float(np.exp(self.predictors @ factors))
        else:
            self._odds = odds_of(weight)

    @staticmethod
    def applies_to(scope: Scope, earlier: Sequence[Signal]) -> bool:
        return scope.request.is_hybrid

    def first(self, depth: int) -> Ranking:
        return self.matches.first(depth)

    def scores(self, pool: Ranking, depth: int, so_far: Array) -> Array:
        bm25, coverage = self.relative_scores(pool, depth)
        weight = self._odds / (1 + self._odds)
        return self._odds * WEIGHTS.bm25 * bm25 + 2 * weight * WEIGHTS.coverage * coverage

    def relative_scores(self, pool: Ranking, depth: int) -> Array:
        """Each row's BM25 and coverage (2, rows), as shares of the highest."""
        return self.matches.measure(pool, depth) / np.where(self._highest > 0, self._highest, 1)

    def explained(self, page: Ranking) -> dict[str, Sequence[Any]]:
        return {"terms": self.matches.words_in(page)}

    def _predictors(self, descending: Array) -> Array:
        if len(descending) == 0 or descending[0] <= 0:
            return np.zeros(3)
        tenth = descending[9] if len(descending) >= 10 else 0
        return np.array(
            [
                np.log(descending[0] / _USUAL_BEST_SCORE),
                _USUAL_TENTH_SHARE - tenth / descending[0],
                np.log((self.matches.mean_length or _USUAL_LENGTH) / _USUAL_LENGTH),
            ]
        )


def matches_among(signals: Sequence[Signal]) -> TextMatches | None:
    """The query's text matches. With none, a hybrid search keeps the order of a search by vectors."""
    for signal in signals:
        if isinstance(signal, KeywordSignal) and len(signal.first(FIRST_DEPTH).ids):
            return signal.matches
    return None

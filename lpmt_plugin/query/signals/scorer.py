"""The signal of a second-stage scorer."""

from collections.abc import Sequence

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import positions_in
from lpmt_plugin.inputs.texts import as_texts
from lpmt_plugin.kernels.arrays import Array, smallest
from lpmt_plugin.query.mixture import Mixture
from lpmt_plugin.query.order import Pool, first_depth
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.scorer import Scorer
from lpmt_plugin.query.signal import Ranking, Signal

_WEIGHT = 1.5
_NEIGHBOR_WEIGHT = 4.0
_PROPOSED_NODES = 10


class ScorerSignal(Signal):
    name = "scorer"

    def __init__(self, scope: Scope, earlier: Sequence[Signal]) -> None:
        super().__init__(scope, earlier)
        scorer = scope.request.scorer
        assert scorer is not None
        depth = first_depth(scope.request)
        pool = Pool.of(earlier, depth)
        opening = pool.ranking.pick(slice(scorer.budget - scorer.budget // 3))
        scores = self._ask(scorer, opening)
        totals = pool.totals[: len(scores)] + _lifts(scores)
        walk = Mixture.of_rows(scope.contents, opening.rows, np.exp(totals - np.logaddexp.reduce(totals)))
        pool = Pool.of(earlier, depth, walk.likeliest_rows(scope, _PROPOSED_NODES))
        promise = pool.totals + _NEIGHBOR_WEIGHT * walk.overlaps(pool.ranking.rows)
        unscored = np.flatnonzero(positions_in(opening.ids, pool.ranking.ids) < 0)
        closing = pool.ranking.pick(unscored[smallest(-promise[unscored], scorer.budget - len(scores))])
        self._scored = Ranking.joined([opening, closing])
        self._lifts = _lifts(np.concatenate([scores, self._ask(scorer, closing)]))

    @staticmethod
    def applies_to(scope: Scope, earlier: Sequence[Signal]) -> bool:
        return scope.request.scorer is not None

    def first(self, depth: int) -> Ranking:
        return self._scored

    def scores(self, pool: Ranking, depth: int, so_far: Array) -> Array:
        return np.append(self._lifts, 0)[positions_in(self._scored.ids, pool.ids)]

    def _ask(self, scorer: Scorer, rows: Ranking) -> Array:
        query = self.scope.request.text
        if not isinstance(query, str):
            raise InputError(
                "A scorer needs the query's words. Give them as the query, or as text= beside a vector."
            )
        if not scorer.texts:
            raise InputError(
                "A scorer needs the rows' texts, and the index has no text column. "
                "Give scorer_text= a column's name, or a mapping or a function of the id."
            )
        if len(rows.ids) == 0:
            return np.empty(0)
        parts = [as_texts(self.scope.values(by, rows.ids), "scorer_text", strict=True) for by in scorer.texts]
        return scorer.scores(query, ["\n".join(cells) for cells in zip(*parts, strict=True)])


def _lifts(scores: Array) -> Array:
    if len(scores) == 0 or np.ptp(scores) == 0:
        return np.zeros(len(scores))
    scores = scores / np.ptp(scores)
    return _WEIGHT * (scores - scores.mean()) / scores.std()

"""The signal of a second-stage scorer, whose budget is spent as in GAR (MacAvaney, Tonellotto and Macdonald 2022).

The scorer first reads the best rows so far. The rest of the budget goes to the rows with the highest total plus
overlap with a walk from those that scored well. With z a row's standardised score, it then gets

    score(i) = σ·(a·Σ max(gap − g, 0) + b·ρ²·z), less the lowest such value

The sum is over the gaps between the sorted z below the row's own. σ is the spread of the earlier totals, and ρ their
correlation with z, or 0 if that is negative. So rows that the scorer sets clearly apart rise, while noise, which has
neither wide gaps nor a correlation, moves little.
A weight w that the caller gives replaces the bracket by w/(1 − w)·z.
"""

from collections.abc import Sequence

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import positions_in
from lpmt_plugin.inputs.texts import as_texts
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.mixture import Mixture
from lpmt_plugin.query.order import Pool, first_depth
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, Signal, odds_of, spread_of

_USUAL_GAP = 0.7
"""g. It is about the widest gap among 20 random scores."""

_GAP_WEIGHT = 1.2
"""a. One row that is singled out among 20 has a gap of 4.6, and so gains the 4σ that lie between first and last."""

_AGREEMENT_WEIGHT = 0.8
"""b. A higher value gains where a cross-encoder knows the subject, and loses where it does not."""

_OVERLAP_WEIGHT = 3.0
_PROPOSED_NODES = 10


class ScorerSignal(Signal):
    name = "scorer"

    def __init__(self, scope: Scope, earlier: Sequence[Signal]) -> None:
        super().__init__(scope, earlier)
        assert scope.request.scorer is not None
        self._scorer = scope.request.scorer
        budget = self._scorer.budget
        pool = Pool.of(earlier, first_depth(scope.request))
        self._read = pool.ranking.pick(slice(budget - budget // 3))
        self._scores = self._ask(self._read)
        if 0 < len(self._scores) < budget:
            more = self._most_promising(pool).pick(slice(budget - len(self._scores)))
            self._read = Ranking.joined([self._read, more])
            self._scores = np.concatenate([self._scores, self._ask(more)])

    @staticmethod
    def applies_to(scope: Scope, earlier: Sequence[Signal]) -> bool:
        return scope.request.scorer is not None

    def first(self, depth: int) -> Ranking:
        return self._read

    def scores(self, pool: Ranking, depth: int, so_far: Array) -> Array:
        places = positions_in(pool.ids, self._read.ids)
        scores = np.zeros(len(so_far))
        scores[places] = spread_of(so_far) * self._lifts(so_far[places])
        return scores

    def _lifts(self, totals: Array) -> Array:
        """The score of each row that has been read, in units of σ. ``totals`` are theirs by the earlier signals."""
        z = _standardised(self._scores)
        if (weight := self._scorer.weight) is None:
            agreement = max(np.mean(z * _standardised(totals)), 0)
            ascending = np.sort(z)
            wide_gaps = (np.diff(ascending, prepend=ascending[0]) - _USUAL_GAP).clip(0).cumsum()
            lifts = (
                _GAP_WEIGHT * wide_gaps[np.searchsorted(ascending, z)] + _AGREEMENT_WEIGHT * agreement**2 * z
            )
        else:
            lifts = odds_of(weight) * z
        return lifts - lifts.min()

    def _most_promising(self, pool: Pool) -> Ranking:
        """The rows that have not been read, in the order in which to read them."""
        scope = self.scope
        leads = _standardised(self._scores).clip(0) ** 2
        walk = Mixture.of_rows(scope.contents, self._read.rows, leads / len(leads))
        wider = Pool.of(self.earlier, first_depth(scope.request), walk.likeliest_rows(scope, _PROPOSED_NODES))
        promise = wider.totals + _OVERLAP_WEIGHT * spread_of(pool.totals) * walk.overlaps(wider.ranking.rows)
        order = np.argsort(-promise, kind="stable")
        return wider.ranking.pick(order[positions_in(self._read.ids, wider.ranking.ids[order]) < 0])

    def _ask(self, rows: Ranking) -> Array:
        scorer = self._scorer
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


def _standardised(values: Array) -> Array:
    if (extent := np.ptp(values)) == 0:
        return np.zeros(len(values))
    values = values / extent  # or their squares could overflow
    return (values - values.mean()) / values.std()

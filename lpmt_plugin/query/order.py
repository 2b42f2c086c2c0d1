"""Step 4: one order from the signals, then groups and diversity. It does not depend on k, so pages join up.

    total(row) = Σ over the signals of their scores
    score(row) = ln Σ over the first pool of e^total − total(row)

A *pool* is the rows that the signals propose at some depth. The first 40 places go to the best rows of the pool at
depth 40, the places up to 160 to the best other rows of the pool at depth 160, and so on.
One signal alone is its own order.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import first_positions, positions_in
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_GROUPED_ROWS
from lpmt_plugin.query.diversity import diversified
from lpmt_plugin.query.request import Request
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import LEAST_SCORE, NO_ROWS, Ranking, Signal, within_cut_off

FIRST_DEPTH = 40
"""As many rows as a store's first search is asked for."""

GROWTH = 4

_ROWS_PER_GROUP = 6
"""A grouped search first reads this many rows for each that it needs, and then as many times more."""


def first_depth(request: Request) -> int:
    """The depth of the first pool. It holds every row that a scorer reads, and every candidate of a boosted rerank."""
    budget = request.scorer.budget if request.scorer else 0
    boosted = len(request.given.rows.ids) if request.boost and request.given else 0
    return max(FIRST_DEPTH, request.settings.candidates, budget, boosted)


class Pool(NamedTuple):
    """The rows that some signals propose, best first."""

    ranking: Ranking
    parts: Array  # (signals, rows): each signal's scores
    totals: Array  # (rows,)

    @staticmethod
    def of(signals: Sequence[Signal], depth: int = FIRST_DEPTH, others: Ranking = NO_ROWS) -> "Pool":
        proposed = Ranking.joined([*(signal.first(depth) for signal in signals), others])
        proposed = within_cut_off(signals[0].scope, proposed)
        ranking = proposed.pick(first_positions(proposed.ids))
        parts = np.zeros((len(signals), len(ranking.ids)))
        totals = np.zeros(len(ranking.ids))
        for part, signal in zip(parts, signals, strict=True):
            if len(totals):
                part[:] = signal.scores(ranking, depth, totals)
                totals = totals + part
        order = np.argsort(-totals, kind="stable")
        return Pool(ranking.pick(order), parts[:, order], totals[order])


class Order:
    """The rows of a query in their final order, worked out only as far as they are asked for."""

    def __init__(self, signals: Sequence[Signal]) -> None:
        self.signals = signals
        self._placed = NO_ROWS
        self._depth = 0
        self._log_total = 0.0
        self._parts: list[Array] = []

    def first(self, depth: int) -> Ranking:
        """The best ``depth`` rows, or all if there are fewer."""
        if len(self.signals) == 1:
            return self.signals[0].first(depth)
        while self._depth == len(self._placed.ids) < depth:
            self._place_next_pool()
        return self._placed.pick(slice(depth))

    def shares(self, page: Ranking) -> list[dict[str, float]]:
        """For each row, the share of each signal in the evidence for it. What counts against a row has no share."""
        if len(self.signals) == 1 or len(page.ids) == 0:
            return [{} for _ in page.ids]
        parts = np.concatenate(self._parts, axis=1)[:, positions_in(self._placed.ids, page.ids)]
        names = np.array([signal.name for signal in self.signals])
        distinct = list(dict.fromkeys(names.tolist()))
        by_name = np.array([parts[names == name].sum(axis=0) for name in distinct]).clip(0)
        by_name[0, by_name.sum(axis=0) == 0] = 1  # nothing speaks for the row, so it is there for its vector
        return [dict(zip(distinct, row, strict=True)) for row in (by_name / by_name.sum(axis=0)).T.tolist()]

    def close(self) -> None:
        for signal in self.signals:
            signal.close()

    def _place_next_pool(self) -> None:
        self._depth = GROWTH * self._depth or first_depth(self.signals[0].scope.request)
        pool = Pool.of(self.signals, self._depth)
        placed = self._placed
        new: slice | Array = slice(self._depth)
        if len(placed.ids):
            new = np.flatnonzero(positions_in(placed.ids, pool.ranking.ids) < 0)[
                : self._depth - len(placed.ids)
            ]
        else:
            self._log_total = np.logaddexp.reduce(pool.totals)
        scores = (self._log_total - pool.totals[new]).clip(placed.scores.max(initial=LEAST_SCORE))
        added = pool.ranking.pick(new)._replace(scores=scores.astype(np.float32))
        self._placed = Ranking.joined([placed, added]) if len(placed.ids) else added
        self._parts.append(pool.parts[:, new])


def best_rows(first: Callable[[int], Ranking], scope: Scope) -> Ranking:
    """The rows of the page, and those before it. ``first`` gives so many rows of the order."""
    request = scope.request
    if not request.diversity:
        return _first_of_groups(first, request.end, scope)
    block = max(FIRST_DEPTH, request.settings.candidates)
    return diversified(_first_of_groups(first, math.ceil(request.end / block) * block, scope), scope, block)


def _first_of_groups(first: Callable[[int], Ranking], end: int, scope: Scope) -> Ranking:
    """Read down the order until ``end`` rows remain."""
    if (grouping := scope.request.grouping) is None:
        return first(end)
    limit = max(end, MAX_GROUPED_ROWS)
    deepest = limit + 1  # one more row shows whether any lies past the limit
    depth = min(end * _ROWS_PER_GROUP, deepest)
    while True:
        ranking = first(depth)
        kept = grouping.kept(ranking.ids.tolist, partial(scope.cells, ranking.ids))[:end]
        if len(kept) == end or len(ranking.ids) < depth:
            return ranking.pick(kept)
        if depth == deepest:
            raise InputError(
                f"The best {limit:,} rows, which is the limit for group_by, fill only {len(kept):,} places. "
                "Lower k or offset, raise group_size, or add a filter."
            )
        depth = min(depth * _ROWS_PER_GROUP, deepest)

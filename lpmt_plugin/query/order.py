"""Step 4: one order from the signals, thinned by any groups. It does not depend on k, so pages join up."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import positions_in
from lpmt_plugin.limits import MAX_GROUPED_ROWS
from lpmt_plugin.query.grouping import Grouping
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, Signal

_DAMPING = 60
_FIRST_DEPTH = 10

_ROWS_PER_GROUP = 6
"""A grouped search first reads this many rows for each that it needs, and then as many times more."""


def fused(signals: Sequence[Signal], scope: Scope) -> Signal:
    """The one order of all the signals."""
    return signals[0] if len(signals) == 1 else _Fusion(signals, scope)


def best_rows(order: Signal, scope: Scope) -> Ranking:
    """The rows of the page, and those before it."""
    grouping = scope.request.grouping
    return order.first(scope.request.end) if grouping is None else _first_of_groups(order, grouping, scope)


class _Fusion(Signal):
    """Reciprocal rank fusion (Cormack, Clarke and Büttcher 2009). A row that is first in every signal scores 0.

        fused(row) = Σ over the signals that hold the row of 1 / (60 + its rank)

    That sum depends on how deep the signals are read. So the first 10 places are decided by their first 10 rows, as
    in LanceDB's own top 10, the places up to 20 by their first 20, and so on by doubling.
    """

    def __init__(self, signals: Sequence[Signal], scope: Scope) -> None:
        super().__init__(scope)
        self._signals = signals

    def first(self, depth: int) -> Ranking:
        doublings = ((depth - 1) // _FIRST_DEPTH).bit_length()
        depths = [_FIRST_DEPTH << doubling for doubling in range(doublings + 1)]
        # The deepest is read first, so that the walk's rows are checked with the store all at once.
        rankings = {
            (signal, each): signal.first(each) for signal in self._signals for each in reversed(depths)
        }
        placed: dict[int | str, float] = {}
        for each in depths:
            sums: dict[int | str, float] = defaultdict(float)
            for signal in self._signals:
                for rank, id_ in enumerate(
                    dict.fromkeys(rankings[signal, each].ids[:each].tolist()), start=1
                ):
                    sums[id_] += 1 / (_DAMPING + rank)
            rest = sorted((id_ for id_ in sums if id_ not in placed), key=lambda id_: -sums[id_])
            placed |= {id_: sums[id_] for id_ in rest[: each - len(placed)]}
        every = Ranking.joined(list(rankings.values()))
        ranking = every.pick(positions_in(every.ids, np.array(list(placed)[:depth], every.ids.dtype)))
        scores = 1 - np.array(list(placed.values())[:depth]) * (_DAMPING + 1) / len(self._signals)
        return ranking._replace(scores=np.maximum.accumulate(scores.clip(0)).astype(np.float32))

    def close(self) -> None:
        for signal in self._signals:
            signal.close()


def _first_of_groups(order: Signal, grouping: Grouping, scope: Scope) -> Ranking:
    """Read down the order until enough rows remain."""
    end = scope.request.end
    limit = max(end, MAX_GROUPED_ROWS)
    deepest = limit + 1  # one more row shows whether any lies past the limit
    depth = min(end * _ROWS_PER_GROUP, deepest)
    while True:
        ranking = order.first(depth)
        values = {name: scope.columns(ranking.ids, [name])[name].to_pylist() for name in grouping.columns}
        kept = grouping.kept(ranking.ids.tolist, values.__getitem__)[:end]
        if len(kept) == end or len(ranking.ids) < depth:
            break
        if depth == deepest:
            raise InputError(
                f"The best {limit:,} rows, which is the limit for group_by, fill only {len(kept):,} places. "
                "Lower k or offset, raise group_size, or add a filter."
            )
        depth = min(depth * _ROWS_PER_GROUP, deepest)
    for name, cells in values.items():
        if 0 < cells.count(None) == len(cells) and not scope.has_column(name):
            raise InputError(f"No row has a value for group_by={name!r}. Check the name.")
    return ranking.pick(kept)

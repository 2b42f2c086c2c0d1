"""The signal of the vectors under ``max_distance=``.

The graph's order does not ascend by distance, so one far row does not end it. It is read on for as long as a plain
search finds more rows within the cut-off than it has given.
"""

from collections.abc import Sequence

from lpmt_plugin.limits import MAX_GROUPED_ROWS
from lpmt_plugin.query.order import FIRST_DEPTH, GROWTH
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, Signal, within_cut_off
from lpmt_plugin.query.signals.graph import GraphSignal


class CutOffSignal(GraphSignal):
    def __init__(self, scope: Scope, earlier: Sequence[Signal]) -> None:
        super().__init__(scope, earlier)
        self._plain = GraphSignal(scope, earlier, walks=False)

    @staticmethod
    def applies_to(scope: Scope, earlier: Sequence[Signal]) -> bool:
        return scope.request.max_distance is not None

    def first(self, depth: int) -> Ranking:
        scope = self.scope
        read = FIRST_DEPTH // GROWTH
        while True:
            ranking = super().first(read)
            near = within_cut_off(scope, ranking)
            found = len(near.ids)
            if found >= depth or len(ranking.ids) < read or read - found > MAX_GROUPED_ROWS:
                break
            if len(within_cut_off(scope, self._plain.first(found + 1)).ids) <= found:
                break
            read *= GROWTH
        return near.pick(slice(depth))

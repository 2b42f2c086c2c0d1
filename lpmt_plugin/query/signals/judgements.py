"""The signal of the judged queries."""

from collections.abc import Sequence

from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, Signal


class JudgementSignal(Signal):
    name = "judgements"

    @staticmethod
    def applies_to(scope: Scope, earlier: Sequence[Signal]) -> bool:
        return False

    def scores(self, pool: Ranking, depth: int, so_far: Array) -> Array:
        raise NotImplementedError

"""The signal of ``like=`` and ``unlike=``."""

from collections.abc import Sequence

from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.mixture import Mixture
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, Signal
from lpmt_plugin.query.walker import Query

_OVERLAP = 4.0


class ExampleSignal(Signal):
    name = "examples"

    def __init__(self, scope: Scope, earlier: Sequence[Signal]) -> None:
        super().__init__(scope, earlier)
        self._liked = self._walk_from(scope.request.like)
        self._unliked = self._walk_from(scope.request.unlike)

    @staticmethod
    def applies_to(scope: Scope, earlier: Sequence[Signal]) -> bool:
        return bool(scope.request.like or scope.request.unlike)

    def first(self, depth: int) -> Ranking:
        return self._liked.continued().likeliest_rows(self.scope, depth)

    def scores(self, pool: Ranking, depth: int, so_far: Array) -> Array:
        return _OVERLAP * (self._liked.overlaps(pool.rows) - self._unliked.overlaps(pool.rows))

    def _walk_from(self, examples: Sequence[Query]) -> Mixture:
        nodes, mass = self.scope.source.walker.states_of(examples)
        return Mixture.of(self.scope.contents, nodes, mass / max(len(examples), 1))

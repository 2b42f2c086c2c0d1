"""The signal of ``like=`` and ``unlike=``. The examples of each kind are the sources of one walk.

    nearness(i) = a·overlap(i) + b·(1 − mean over the examples of d(example, i)²/m)
    score(i) = σ·(nearness to the liked − c·nearness to the unliked)

m is the median of those mean squares in the pool, and σ the spread of the earlier totals.
"""

from collections.abc import Sequence

import numpy as np

from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.examples import Example
from lpmt_plugin.query.mixture import Mixture, states_of
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, Signal, spread_of

_OVERLAP_WEIGHT = 10.0
_DISTANCE_WEIGHT = 12.0
_UNLIKE_WEIGHT = 0.8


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
        return self._liked.likeliest_rows(self.scope, depth)

    def scores(self, pool: Ranking, depth: int, so_far: Array) -> Array:
        request = self.scope.request
        vectors = self.scope.vectors_of(pool.ids, pool.rows)
        liked = _nearness(request.like, self._liked, pool, vectors)
        unliked = _nearness(request.unlike, self._unliked, pool, vectors)
        return spread_of(so_far) * (liked - _UNLIKE_WEIGHT * unliked)

    def _walk_from(self, examples: Sequence[Example]) -> Mixture:
        contents = self.scope.contents
        states = [states_of(contents, np.array([each.node for each in examples if each.node >= 0], np.int64))]
        for each in examples:
            if each.node < 0 and each.indexed is not None:
                states.append(self.scope.source.walker.state_of(each.indexed))
        nodes, mass = (np.concatenate(parts, axis=None) for parts in zip(*states, strict=True))
        return Mixture.of(contents, nodes, mass / max(len(examples), 1)).continued()


def _nearness(examples: Sequence[Example], walk: Mixture, pool: Ranking, vectors: Array) -> Array:
    if not examples:
        return np.zeros(len(vectors))
    gaps = (vectors - each.vector for each in examples)
    squares = sum(np.einsum("ij,ij->i", gap, gap) for gap in gaps)
    median = np.sort(squares)[len(vectors) // 2]
    return _OVERLAP_WEIGHT * walk.overlaps(pool.rows) + _DISTANCE_WEIGHT * (1 - squares / (median or 1))

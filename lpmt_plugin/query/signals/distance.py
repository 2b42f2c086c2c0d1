"""The signal of plain distance. The graph's ranking says which rows are best, and this says by how much.

    score(i) = (d₁² − d(q, i)²)/σ

d₁ is the least distance in the graph's ranking. σ is the standard deviation of d(q, ·)² over the collection, so a
unit means the same for every embedding model.
"""

from collections.abc import Sequence

import numpy as np

from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.order import FIRST_DEPTH
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, Signal
from lpmt_plugin.query.signals.keywords import matches_among

_SAMPLED_NODES = 128
_DEVIATIONS_BETWEEN_DECILES = 2.56
"""The spread is taken from the first and last decile, as for a normal distribution, so that outliers do not count."""


class DistanceSignal(Signal):
    name = "vectors"

    def __init__(self, scope: Scope, earlier: Sequence[Signal]) -> None:
        super().__init__(scope, earlier)
        nearest = np.square(earlier[0].first(FIRST_DEPTH).distances, dtype=np.float64)
        nearest = nearest[~np.isnan(nearest)]
        self._least = nearest.min() if len(nearest) else 0.0
        self._unknown = nearest.max(initial=0)
        # With no index there is nothing to sample. The nearest rows of a collection span about two deviations.
        self._deviation = self._sampled_deviation() or (self._unknown - self._least) / 2 or np.inf

    @staticmethod
    def applies_to(scope: Scope, earlier: Sequence[Signal]) -> bool:
        return scope.request.is_hybrid and matches_among(earlier) is not None

    def scores(self, pool: Ranking, depth: int, so_far: Array) -> Array:
        squares = np.where(
            np.isnan(pool.distances), self._unknown, np.square(pool.distances, dtype=np.float64)
        )
        return (self._least - squares) / self._deviation

    def _sampled_deviation(self) -> float:
        vectors = self.scope.contents.collection.vectors
        if len(vectors) == 0:
            return 0
        nodes = np.arange(0, len(vectors), len(vectors) // _SAMPLED_NODES or 1)
        distances = np.sort(distances_to(vectors, self.scope.query.source, nodes)).astype(np.float64)
        decile = len(distances) // 10
        return (distances[-1 - decile] ** 2 - distances[decile] ** 2) / _DEVIATIONS_BETWEEN_DECILES

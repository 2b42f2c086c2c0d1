"""The signal of plain distance. The graph's ranking says which rows are best, and this says by how much.

    score(i) = (μ − d(q, i)²)/σ

μ and σ are the median and the standard deviation of d(q, ·)² over the collection, so a unit means the same for every
embedding model.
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
        self._unknown = nearest.max(initial=0)
        """What a row with no vector counts as."""
        # With no index there is nothing to sample, and the store's nearest rows have to do.
        squares = np.sort(
            self._sampled_squares() if len(scope.contents) else np.append(nearest, self._unknown)
        )
        decile = len(squares) // 10
        self._median = squares[len(squares) // 2]
        self._deviation = (squares[-1 - decile] - squares[decile]) / _DEVIATIONS_BETWEEN_DECILES or np.inf

    @staticmethod
    def applies_to(scope: Scope, earlier: Sequence[Signal]) -> bool:
        return scope.request.is_hybrid and matches_among(earlier) is not None

    def scores(self, pool: Ranking, depth: int, so_far: Array) -> Array:
        squares = np.where(
            np.isnan(pool.distances), self._unknown, np.square(pool.distances, dtype=np.float64)
        )
        return (self._median - squares) / self._deviation

    def _sampled_squares(self) -> Array:
        vectors = self.scope.contents.collection.vectors
        nodes = np.arange(0, len(vectors), len(vectors) // _SAMPLED_NODES or 1)
        return np.square(distances_to(vectors, self.scope.query.source, nodes), dtype=np.float64)

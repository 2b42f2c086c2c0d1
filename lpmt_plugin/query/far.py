"""Whether a query is far from every row.

In squared distances, let r be the median from a row to its nearest neighbour, and u that between unrelated rows.
A query is far if its nearest row, at d₁, is little nearer than an unrelated one by both of these measures:

    d₁ > r + 0.6·(u − r)          the query's median distance to a row − d₁ < 0.6·(u − r)

The second is for models that put all queries at some distance from all rows.
"""

from functools import cached_property

import numpy as np

from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.errors import reports_damage
from lpmt_plugin.kernels.arrays import Array, evenly_spaced

_SAMPLED_NODES = 128
_FEWEST_NODES = 20
_SHARE = 0.6


class FarTest:
    """It is measured on a sample of an index's base. With too few rows to tell, no query is far."""

    def __init__(self, contents: Contents) -> None:
        self._stored = contents.collection.vectors
        self._codec = contents.collection.codec
        self._neighbors = contents.graph.neighbors
        self._nodes = evenly_spaced(len(self._stored), _SAMPLED_NODES)

    def is_far(self, query: Array, distances: Array) -> bool:
        """``query`` is stored as the rows are, and ``distances`` are those of its best rows."""
        limit, margin = self._thresholds
        # The first row settles it for the usual query, at almost no cost.
        if len(distances) == 0 or not distances.item(0) ** 2 > limit:
            return False
        nearest = float(np.fmin.reduce(distances)) ** 2
        usual = float(np.sort(distances_to(self._stored, query, self._nodes))[len(self._nodes) // 2]) ** 2
        return nearest > limit and usual - nearest < margin

    @cached_property
    @reports_damage
    def _thresholds(self) -> tuple[float, float]:
        """The right-hand sides of the two tests."""
        if len(self._nodes) < _FEWEST_NODES:
            return np.inf, 0
        near = self._median_square(self._neighbors[self._nodes, 0])
        margin = _SHARE * (self._median_square(np.roll(self._nodes, len(self._nodes) // 3)) - near)
        return near + margin, margin

    def _median_square(self, others: Array) -> float:
        """Of the distances between the sampled nodes and ``others``, pair by pair."""
        gaps = self._codec.decode(self._stored[self._nodes]) - self._codec.decode(self._stored[others])
        return float(np.median(np.einsum("ij,ij->i", gaps, gaps)))

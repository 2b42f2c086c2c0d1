"""The mean of some rows in the whitened space, kept as a plain vector so that distances to it need nothing new.

The direction of Σ u_j·z(x_j) is z(x̄), where x̄ is the mean of the x_j under the weights u_j/N(x_j).
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin._util.jit import inlined_kernel, kernel, vector_kernel
from lpmt_plugin._util.tables import row_of
from lpmt_plugin.ann.distances import squared_distance
from lpmt_plugin.manifold.live_graph import LiveGraph
from lpmt_plugin.manifold.whitening import set_length, whitened


class Centroid(NamedTuple):
    """x̄ and its coordinates."""

    vector: Array  # (d,) float32
    coordinates: Array  # (r + 1,) float32


@vector_kernel
def _move_towards(point: Array, target: Array, share: np.float32) -> None:
    for i in range(len(point)):
        point[i] += share * (target[i] - point[i])


@kernel
def include(centroid: Centroid, total: float, vector: Array, coordinates: Array, weight: float) -> float:
    """Add weight·z(vector) to a centroid whose weights sum to ``total``, and return the new sum."""
    if total == 0:
        for i in range(len(vector)):
            centroid.vector[i] = vector[i]
        for i in range(len(coordinates)):
            centroid.coordinates[i] = coordinates[i]
    weight /= coordinates[-1]
    _move_towards(centroid.vector, vector, np.float32(weight / (total + weight)))
    _move_towards(centroid.coordinates, coordinates, np.float32(weight / (total + weight)))
    return total + weight


@inlined_kernel
def finish(graph: LiveGraph, centroid: Centroid, total: float) -> float:
    """Make the centroid ready for ``distance_from``, and return the length of Σ u_j·z(x_j)."""
    set_length(graph.whitening, centroid.vector, centroid.coordinates)
    return total * centroid.coordinates[-1]


@inlined_kernel
def distance_from(graph: LiveGraph, centroid: Centroid, node: int) -> np.float32:
    """d_w between the centroid and a node."""
    distance = np.sqrt(squared_distance(centroid.vector, row_of(graph.vectors, node)))
    coordinates = row_of(graph.whitening_coordinates, node)
    return whitened(distance, centroid.coordinates, coordinates, graph.whitening.lift)

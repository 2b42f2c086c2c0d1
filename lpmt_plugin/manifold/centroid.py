"""The mean of some rows in the whitened space, kept as a plain vector so that distances to it need nothing new.

The direction of Σ u_j·z(x_j) is z(x̄), where x̄ is the mean of the x_j under the weights u_j/N(x_j).
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin._util.jit import inlined_kernel, vector_kernel
from lpmt_plugin._util.tables import row_of
from lpmt_plugin.ann.codes import scale_of, values_of
from lpmt_plugin.ann.distances import squared_distance
from lpmt_plugin.manifold.live_graph import LiveGraph
from lpmt_plugin.manifold.whitening import set_length, whitened


class Centroid(NamedTuple):
    """x̄ and its coordinates."""

    vector: Array  # (d,) float32
    coordinates: Array  # (r + 1,) float32


@vector_kernel
def _mix(point: Array, kept: np.float32, values: Array, added: np.float32) -> None:
    for i in range(len(point)):
        point[i] = kept * point[i] + added * np.float32(values[i])


@inlined_kernel
def include(centroid: Centroid, total: float, vector: Array, coordinates: Array, weight: float) -> float:
    """Add weight·z(vector) to a centroid whose weights sum to ``total``, and return the new sum."""
    if total == 0:
        centroid.vector[:], centroid.coordinates[:] = 0, 0
    weight /= coordinates[-1]
    share = np.float32(weight / (total + weight))
    _mix(centroid.vector, np.float32(1) - share, values_of(vector), share * scale_of(vector))
    _mix(centroid.coordinates, np.float32(1) - share, coordinates, share)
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

"""The mean of some rows in the whitened space, kept as a plain vector so that distances to it need nothing new.

The direction of Σ u_j·z(x_j) is z(x̄), where x̄ is the mean of the x_j under the weights u_j/N(x_j).
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.codes import scale_of, values_of
from lpmt_plugin.graph.whitening import Points, Whitening, set_length
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.jit import inlined_kernel, vector_kernel
from lpmt_plugin.kernels.tables import row_of


class Centroid(NamedTuple):
    """x̄ and its coordinates."""

    vector: Array  # (d,) float32
    coordinates: Array  # (r + 1,) float32


@vector_kernel
def _add_scaled(total: Array, values: Array, factor: np.float32) -> None:
    for i in range(len(total)):
        total[i] += factor * np.float32(values[i])


@inlined_kernel
def include(centroid: Centroid, vector: Array, coordinates: Array, weight: float) -> float:
    """Add weight·z(vector) to the sums, and return the weight that the vector itself got."""
    weight /= coordinates[-1]
    _add_scaled(centroid.vector, values_of(vector), np.float32(weight * scale_of(vector)))
    _add_scaled(centroid.coordinates, coordinates, np.float32(weight))
    return weight


@inlined_kernel
def sum_nodes(points: Points, nodes: Array, out: Centroid) -> float:
    """Begin the sums with the mean z of some nodes, and return the total of their vectors' weights."""
    out.vector[:], out.coordinates[:], total = 0, 0, 0.0
    for node in nodes:
        total += include(out, row_of(points.vectors, node), row_of(points.coordinates, node), 1 / len(nodes))
    return total


@inlined_kernel
def finish(whitening: Whitening, centroid: Centroid, total: float) -> float:
    """Turn the sums into x̄, given the total of the weights, and return the length of Σ u_j·z(x_j)."""
    for sums in (centroid.vector, centroid.coordinates):
        for i in range(len(sums)):
            sums[i] *= np.float32(1 / total)
    set_length(whitening, centroid.vector, centroid.coordinates)
    return total * centroid.coordinates[-1]

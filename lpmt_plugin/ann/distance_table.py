"""The distances between all pairs from a list of nodes and its first few.

For floats, 16 of the few are transposed into a *panel*, so that each lane holds one pair's sum and no lanes have to be
added up, as in a BLAS matrix product.
"""

import numpy as np

from lpmt_plugin.ann.distances import squared_distances
from lpmt_plugin.kernels.arrays import Array, aligned
from lpmt_plugin.kernels.intrinsics import is_integer_array
from lpmt_plugin.kernels.jit import inlined_kernel, kernel
from lpmt_plugin.kernels.lanes import broadcast, load, store
from lpmt_plugin.kernels.lanes_type import LANES
from lpmt_plugin.kernels.tables import Table, row_of

_PANEL_DIMENSIONS = 256
"""Longer vectors are taken in stretches of this many values, so that the panel stays in the fastest cache."""


def new_panel() -> Array:
    return aligned((_PANEL_DIMENSIONS, LANES), np.float32)


def new_table(rows: int, columns: int) -> Array:
    """Room for ``squared_distance_table``, which writes whole groups of rows and of columns."""
    return aligned((rows + 3, -(-columns // LANES) * LANES), np.float32)


@kernel
def squared_distance_table(vectors: Table, nodes: Array, columns: int, panel: Array, out: Array) -> None:
    """Set ``out[r, c] = d(nodes[r], nodes[c])²`` for each r, and each c < columns."""
    if is_integer_array(vectors[0]):
        for r in range(len(nodes)):
            squared_distances(vectors, nodes[:columns], row_of(vectors, nodes[r]), out[r])
        return
    dimension = vectors[0].shape[1]
    for column in range(0, columns, LANES):
        for start in range(0, max(dimension, 1), len(panel)):
            stop = min(start + len(panel), dimension)
            for lane in range(LANES):
                values = row_of(vectors, nodes[min(column + lane, columns - 1)])[start:stop]
                for i in range(len(values)):
                    panel[i, lane] = values[i]
            for r in range(0, len(nodes), 4):
                _add_four_rows(vectors, nodes[r:], start, stop, panel, out[r:], column)


@inlined_kernel
def _add_four_rows(
    vectors: Table, nodes: Array, start: int, stop: int, panel: Array, out: Array, column: int
) -> None:
    """Add the terms for the values ``start:stop`` of the first four nodes."""
    last, width = len(nodes) - 1, out.shape[1]
    w, x = row_of(vectors, nodes[0]), row_of(vectors, nodes[min(1, last)])
    y, z = row_of(vectors, nodes[min(2, last)]), row_of(vectors, nodes[min(3, last)])
    a = b = c = d = broadcast(np.float32(0))
    if start:
        a, b = load(out, column), load(out, column + width)
        c, d = load(out, column + 2 * width), load(out, column + 3 * width)
    for i in range(stop - start):
        values, place = load(panel, LANES * i), np.uintp(start + i)
        p, q, r, s = values - w[place], values - x[place], values - y[place], values - z[place]
        a, b, c, d = a + p * p, b + q * q, c + r * r, d + s * s
    store(out, column, a)
    store(out, column + width, b)
    store(out, column + 2 * width, c)
    store(out, column + 3 * width, d)

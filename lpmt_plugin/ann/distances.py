"""Euclidean distances, always from differences, so that close rows far from the origin lose no precision."""

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin._util.jit import checked_kernel, kernel, prefetch, vector_kernel
from lpmt_plugin._util.tables import Table, prefetch_from, row_of, table

FLOATS_PER_CACHE_LINE = 16


@vector_kernel
def squared_distance(a: Array, b: Array) -> np.float32:
    """‖a − b‖² for two float32 vectors."""
    total = np.float32(0)
    for axis in range(a.shape[0]):
        difference = a[axis] - b[axis]
        total += difference * difference
    return total


@kernel
def prefetch_row(matrix: Array, row: int) -> None:
    """Start loading a row of a matrix of 4-byte values."""
    width = matrix.shape[1]
    for column in range(0, width, FLOATS_PER_CACHE_LINE):
        prefetch(matrix, row * width + column)


@vector_kernel
def squared_distance_table(vectors: Table, nodes: Array, rows: int, columns: int, out: Array) -> None:
    """Set ``out[r, c] = d(nodes[r], nodes[c])²`` for r < rows and c < columns.

    Two rows meet four columns at a time, so each loaded value serves several sums. ``out`` must have room for
    one row and three columns more.
    """
    for r in range(0, rows, 2):
        a, b = row_of(vectors, nodes[r]), row_of(vectors, nodes[min(r + 1, rows - 1)])
        for c in range(0, columns, 4):
            w, x = row_of(vectors, nodes[c]), row_of(vectors, nodes[min(c + 1, columns - 1)])
            y, z = (
                row_of(vectors, nodes[min(c + 2, columns - 1)]),
                row_of(vectors, nodes[min(c + 3, columns - 1)]),
            )
            aw = ax = ay = az = bw = bx = by = bz = np.float32(0)
            for i in range(a.shape[0]):
                aw += (a[i] - w[i]) * (a[i] - w[i])
                ax += (a[i] - x[i]) * (a[i] - x[i])
                ay += (a[i] - y[i]) * (a[i] - y[i])
                az += (a[i] - z[i]) * (a[i] - z[i])
                bw += (b[i] - w[i]) * (b[i] - w[i])
                bx += (b[i] - x[i]) * (b[i] - x[i])
                by += (b[i] - y[i]) * (b[i] - y[i])
                bz += (b[i] - z[i]) * (b[i] - z[i])
            out[r, c], out[r, c + 1], out[r, c + 2], out[r, c + 3] = aw, ax, ay, az
            out[r + 1, c], out[r + 1, c + 1], out[r + 1, c + 2], out[r + 1, c + 3] = bw, bx, by, bz


@checked_kernel
def fill_distances(vectors: Table, nodes: Array, query: Array, out: Array) -> None:
    """Set ``out[j]`` to the distance from the query to node ``nodes[j]``."""
    for position in range(len(nodes)):
        if position + 2 < len(nodes):
            prefetch_from(vectors, nodes[position + 2])
        out[position] = np.sqrt(squared_distance(query, row_of(vectors, nodes[position])))


def distances_to(vectors: Array | Table, query: Array, nodes: Array | None = None) -> Array:
    """d(query, vectors[j]) for each j of ``nodes``, or for every row."""
    parts = vectors if isinstance(vectors, tuple) else table(vectors)
    nodes = np.arange(sum(map(len, parts)), dtype=np.uint32) if nodes is None else nodes.astype(np.uint32)
    out = np.empty(len(nodes), np.float32)
    fill_distances(parts, nodes, query, out)
    return out

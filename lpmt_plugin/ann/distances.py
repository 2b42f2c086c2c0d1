"""Euclidean distances between vectors in either stored form.

Floats are subtracted, so that close rows far from the origin lose no precision. Codes are multiplied, which the
processor's integer instructions do exactly.
"""

import numpy as np

from lpmt_plugin._util.arrays import Array, frozen
from lpmt_plugin._util.intrinsics import is_integer_array
from lpmt_plugin._util.jit import checked_kernel, inlined_kernel, kernel, vector_kernel
from lpmt_plugin._util.pair_sums import pair_sums
from lpmt_plugin._util.tables import Table, prefetch_from, row_of, table
from lpmt_plugin.ann.codes import scale_of, squared_distance_from, values_of


@kernel
def integer_product(a: Array, b: Array) -> np.int32:
    """Σ a·b for int8."""
    return np.int32(pair_sums((a,), (b,))[0])


@vector_kernel
def _squared_difference(a: Array, b: Array, scale: np.float32) -> np.float32:
    total = np.float32(0)
    for i in range(len(a)):
        difference = np.float32(a[i]) - (
            scale * np.float32(b[i]) if is_integer_array(b) else np.float32(b[i])
        )
        total += difference * difference
    return total


@inlined_kernel
def squared_distance(a: Array, b: Array) -> np.float32:
    """‖a − b‖². If ``a`` is a code, ``b`` must be one too."""
    if is_integer_array(a):
        return squared_distance_from(a, b, integer_product(values_of(a), values_of(b)))
    return _squared_difference(a, values_of(b), scale_of(b))


@kernel
def squared_distance_table(vectors: Table, nodes: Array, rows: int, columns: int, out: Array) -> None:
    """Set ``out[r, c] = d(nodes[r], nodes[c])²`` for r < rows and c < columns ≤ rows.

    Several pairs are measured at once, so that each loaded value serves several sums. ``out`` must have room for
    one row and three columns more.
    """
    for r in range(0, rows, 2):
        a, b = row_of(vectors, nodes[r]), row_of(vectors, nodes[min(r + 1, rows - 1)])
        for c in range(0, min(columns, r + 2), 4):
            w, x = row_of(vectors, nodes[c]), row_of(vectors, nodes[min(c + 1, columns - 1)])
            y = row_of(vectors, nodes[min(c + 2, columns - 1)])
            z = row_of(vectors, nodes[min(c + 3, columns - 1)])
            sums = pair_sums(
                (values_of(a), values_of(b)), (values_of(w), values_of(x), values_of(y), values_of(z))
            )
            out[r, c], out[r + 1, c] = _from_sum(a, w, sums[0]), _from_sum(b, w, sums[4])
            out[r, c + 1], out[r + 1, c + 1] = _from_sum(a, x, sums[1]), _from_sum(b, x, sums[5])
            out[r, c + 2], out[r + 1, c + 2] = _from_sum(a, y, sums[2]), _from_sum(b, y, sums[6])
            out[r, c + 3], out[r + 1, c + 3] = _from_sum(a, z, sums[3]), _from_sum(b, z, sums[7])
    for r in range(columns):
        for c in range(r + 1, columns):
            out[r, c] = out[c, r]


@inlined_kernel
def _from_sum(a: Array, b: Array, total: float) -> np.float32:
    """‖a − b‖² from what ``pair_sums`` gives."""
    return squared_distance_from(a, b, total) if is_integer_array(a) else np.float32(total)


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
    fill_distances(parts, nodes, frozen(query), out)
    return out

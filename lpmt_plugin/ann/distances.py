"""Euclidean distances between vectors in either stored form.

Floats are subtracted, so that close rows far from the origin lose no precision. Codes are multiplied, which the
processor's integer instructions do exactly.
"""

import numpy as np

from lpmt_plugin._util.arrays import Array, frozen
from lpmt_plugin._util.intrinsics import is_integer_array
from lpmt_plugin._util.jit import checked_kernel, inlined_kernel, kernel, vector_kernel
from lpmt_plugin._util.tables import Table, prefetch_from, row_of, table
from lpmt_plugin.ann.codes import scale_of, squared_distance_from, values_of


@vector_kernel
def integer_product(a: Array, b: Array) -> np.int32:
    """Σ a·b for int8. Numba would widen to 64 bits, and the casts keep the sum in the 32 that vector units take."""
    total = np.int32(0)
    for i in range(len(a)):
        total = np.int32(total + np.int32(a[i]) * np.int32(b[i]))
    return total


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
    if is_integer_array(vectors[0]):
        _code_table(vectors, nodes, rows, columns, out)
    else:
        _float_table(vectors, nodes, rows, columns, out)
    for r in range(columns):
        for c in range(r + 1, columns):
            out[r, c] = out[c, r]


@vector_kernel
def _four_products(a: Array, w: Array, x: Array, y: Array, z: Array) -> tuple[np.int32, ...]:
    aw = ax = ay = az = np.int32(0)
    for i in range(len(a)):
        value = np.int32(a[i])
        aw, ax = np.int32(aw + value * np.int32(w[i])), np.int32(ax + value * np.int32(x[i]))
        ay, az = np.int32(ay + value * np.int32(y[i])), np.int32(az + value * np.int32(z[i]))
    return aw, ax, ay, az


@kernel
def _code_table(codes: Table, nodes: Array, rows: int, columns: int, out: Array) -> None:
    for c in range(0, columns, 4):
        w, x = row_of(codes, nodes[c]), row_of(codes, nodes[min(c + 1, columns - 1)])
        y, z = row_of(codes, nodes[min(c + 2, columns - 1)]), row_of(codes, nodes[min(c + 3, columns - 1)])
        for r in range(c, rows):
            a = row_of(codes, nodes[r])
            products = _four_products(values_of(a), values_of(w), values_of(x), values_of(y), values_of(z))
            out[r, c] = squared_distance_from(a, w, products[0])
            out[r, c + 1] = squared_distance_from(a, x, products[1])
            out[r, c + 2] = squared_distance_from(a, y, products[2])
            out[r, c + 3] = squared_distance_from(a, z, products[3])


@vector_kernel
def _float_table(vectors: Table, nodes: Array, rows: int, columns: int, out: Array) -> None:
    for r in range(0, rows, 2):
        a, b = row_of(vectors, nodes[r]), row_of(vectors, nodes[min(r + 1, rows - 1)])
        for c in range(0, min(columns, r + 2), 4):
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
    fill_distances(parts, nodes, frozen(query), out)
    return out

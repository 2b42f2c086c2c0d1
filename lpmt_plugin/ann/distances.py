"""Euclidean distances between vectors in either stored form.

Floats are subtracted, so that close rows far from the origin lose no precision. Codes are multiplied, which the
processor's integer instructions do exactly.
"""

import numpy as np

from lpmt_plugin.ann.codes import scale_of, squared_distance_from, values_of
from lpmt_plugin.kernels.arrays import Array, frozen
from lpmt_plugin.kernels.intrinsics import is_integer_array
from lpmt_plugin.kernels.jit import inlined_kernel, kernel
from lpmt_plugin.kernels.row_sums import row_sums
from lpmt_plugin.kernels.tables import ROWS_AHEAD, Table, prefetch_first, prefetch_from, row_of, table


@inlined_kernel
def _from_sum(a: Array, b: Array, total: float) -> np.float32:
    """‖a − b‖² from what ``row_sums`` gives."""
    return squared_distance_from(a, b, total) if is_integer_array(a) else np.float32(total)


@inlined_kernel
def squared_distance(a: Array, b: Array) -> np.float32:
    """‖a − b‖². If ``a`` is a code, ``b`` must be one too."""
    return _from_sum(a, b, row_sums(values_of(a), (values_of(b),), (scale_of(b),))[0])


@kernel
def squared_distances(vectors: Table, nodes: Array, query: Array, out: Array) -> None:
    """Set ``out[j]`` to the very number that ``squared_distance`` gives for the query and node ``nodes[j]``.

    Four rows are measured at once, so that each loaded value of the query serves four sums. The first rows are
    the caller's to fetch, by ``prefetch_first``.
    """
    last = len(nodes) - 1
    for first in range(0, len(nodes), 4):
        for upcoming in range(first + ROWS_AHEAD, min(first + ROWS_AHEAD + 4, len(nodes))):
            prefetch_from(vectors, nodes[np.uintp(upcoming)])
        i, j = np.uintp(first), np.uintp(min(first + 1, last))
        k, m = np.uintp(min(first + 2, last)), np.uintp(min(first + 3, last))
        w, x = row_of(vectors, nodes[i]), row_of(vectors, nodes[j])
        y, z = row_of(vectors, nodes[k]), row_of(vectors, nodes[m])
        sums = row_sums(
            values_of(query),
            (values_of(w), values_of(x), values_of(y), values_of(z)),
            (scale_of(w), scale_of(x), scale_of(y), scale_of(z)),
        )
        out[i], out[j] = _from_sum(query, w, sums[0]), _from_sum(query, x, sums[1])
        out[k], out[m] = _from_sum(query, y, sums[2]), _from_sum(query, z, sums[3])


@kernel
def fill_distances(vectors: Table, nodes: Array, query: Array, out: Array) -> None:
    """Set ``out[j]`` to the distance from the query to node ``nodes[j]``."""
    prefetch_first(vectors, nodes)
    squared_distances(vectors, nodes, query, out)
    for position in range(len(nodes)):
        out[position] = np.sqrt(out[position])


def distances_to(vectors: Array | Table, query: Array, nodes: Array | None = None) -> Array:
    """d(query, vectors[j]) for each j of ``nodes``, or for every row."""
    parts = vectors if isinstance(vectors, tuple) else table(vectors)
    nodes = np.arange(sum(map(len, parts)), dtype=np.uint32) if nodes is None else nodes.astype(np.uint32)
    out = np.empty(len(nodes), np.float32)
    fill_distances(parts, nodes, frozen(query), out)
    return out

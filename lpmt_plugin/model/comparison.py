"""Whether a store's vector is still the one that was indexed."""

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin._util.jit import checked_kernel, vector_kernel
from lpmt_plugin.ann.distances import prefetch_row
from lpmt_plugin.model.space import USABLE

_ROUNDING = 5e-7
"""A vector this close to the indexed one, relative to its size, was only normalised again, as Qdrant does."""


@checked_kernel
def mark_changed(vectors: Array, row_nodes: Array, prepared: Array, verdicts: Array, rows: Array) -> int:
    """Set to −1 each row whose vector is not the indexed one, and return how many are now −1."""
    for row in rows:
        if row >= 0:
            prefetch_row(vectors, row_nodes[row])
    unknown = 0
    for i in range(len(rows)):
        if rows[i] >= 0 and (verdicts[i] != USABLE or _differ(vectors[row_nodes[rows[i]]], prepared[i])):
            rows[i] = -1
        unknown += rows[i] < 0
    return unknown


@vector_kernel
def _differ(indexed: Array, given: Array) -> bool:
    gap = size = np.float32(0)
    for axis in range(len(indexed)):
        gap += abs(indexed[axis] - given[axis])
        size += abs(indexed[axis])
    return bool(gap > _ROUNDING * size)

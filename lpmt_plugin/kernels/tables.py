"""A matrix in two parts: the rows of an index's base, then those of its delta. Neither part is ever copied."""

from typing import TypeAlias

import numpy as np

from lpmt_plugin.kernels.arrays import CACHE_LINE_BYTES, Array, frozen
from lpmt_plugin.kernels.intrinsics import prefetch
from lpmt_plugin.kernels.jit import inlined_kernel, view_kernel

Table: TypeAlias = tuple[Array, Array]

ROWS_AHEAD = 16
"""How many rows are on their way from memory while others are measured."""


def table(base: Array, delta: Array | None = None) -> Table:
    """Join two matrices of one type and width. Without ``delta``, the second part is empty."""
    return frozen(base), frozen(base[:0] if delta is None else delta)


def take(parts: Table, rows: Array) -> Array:
    """A copy of the given rows."""
    base, delta = parts
    if len(delta) == 0:
        return base[rows]
    out, added = np.empty((len(rows), *base.shape[1:]), base.dtype), rows >= len(base)
    out[~added], out[added] = base[rows[~added]], delta[rows[added] - len(base)]
    return out


@view_kernel
def row_of(parts: Table, row: int) -> Array:
    """One row. The number is checked, since it may have been read from a damaged file."""
    matrix, position = parts[0], np.int64(row)
    if position >= len(matrix):
        matrix, position = parts[1], position - len(matrix)
        if position >= len(matrix):
            raise IndexError("a node number lies outside the graph")
    return matrix[np.uintp(position)]


@inlined_kernel
def prefetch_row(matrix: Array, row: int) -> None:
    """Start loading a row into the cache. It may begin within a cache line, and so end in one more."""
    width = matrix.shape[1]
    first, step = np.int64(row) * width, CACHE_LINE_BYTES if matrix.itemsize == 1 else CACHE_LINE_BYTES // 4
    for column in range(0, width, step):
        prefetch(matrix, first + column)
    prefetch(matrix, first + width - 1)


@inlined_kernel
def prefetch_from(parts: Table, row: int) -> None:
    """``prefetch_row`` for a table."""
    matrix, position = parts[0], np.int64(row)
    if position >= len(matrix):
        matrix, position = parts[1], position - len(matrix)
    prefetch_row(matrix, position)


@inlined_kernel
def prefetch_first(parts: Table, rows: Array) -> None:
    """Start loading the first ``ROWS_AHEAD`` of some rows."""
    for position in range(min(len(rows), ROWS_AHEAD)):
        prefetch_from(parts, rows[position])

"""Array helpers that every layer shares."""

import math
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

CACHE_LINE_BYTES = 64


def frozen(array: Array) -> Array:
    """A read-only, C-ordered view. Numba then compiles one signature for built and mapped arrays alike."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def bytes_of(array: Array) -> memoryview:
    """The array's bytes in C order, with no copy if it has that order."""
    return frozen(array).reshape(-1).view(np.uint8).data


def aligned(shape: tuple[int, ...], dtype: type) -> Array:
    """``np.empty``, beginning on a cache line. A vector load that straddles two lines takes twice as long."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + CACHE_LINE_BYTES, np.uint8)
    return room[-room.ctypes.data % CACHE_LINE_BYTES :][:size].view(dtype).reshape(shape)


def row_blocks(rows: int, size: int = 2048) -> list[tuple[int, int]]:
    """The ``(start, stop)`` pairs that cover ``range(rows)``."""
    return [(start, min(start + size, rows)) for start in range(0, rows, size)]


def evenly_spaced(rows: int, most: int) -> Array:
    """At most ``most`` row numbers, spread over ``range(rows)``."""
    return np.linspace(0, rows - 1, min(rows, most)).round().astype(np.int64)


def smallest(values: Array, count: int) -> Array:
    """The positions of the ``count`` smallest values, in order; ties go by position."""
    close = np.arange(len(values))
    if 0 < count < len(values):
        close = np.flatnonzero(~(values > np.partition(values, count - 1)[count - 1]))
    return close[np.argsort(values[close], kind="stable")[:count]]


def fill(out: Array, blocks: Iterable[Array]) -> Array:
    """Lay blocks end to end in ``out``, without holding them all at once as ``np.concatenate`` would."""
    start = 0
    for block in blocks:
        out[start : start + len(block)] = block
        start += len(block)
    return out


def join_each(blocks: Iterable[Sequence[Array]], rows: int) -> list[Array]:
    """``fill`` for blocks, at least one, that are tuples of arrays: one new array of ``rows`` for each place."""
    outs: list[Array] = []
    start = 0
    for parts in blocks:
        outs = outs or [np.empty((rows, *part.shape[1:]), part.dtype) for part in parts]
        for out, part in zip(outs, parts, strict=True):
            out[start : start + len(part)] = part
        start += len(parts[0])
    return outs


def stack_rows(
    blocks: Iterable[Array], width: int, folder: Path | None = None, dtype: type = np.float32
) -> Array:
    """Join blocks into one read-only matrix: in memory, or mapped from a nameless file in ``folder``.

    The file is filled with ``write``, since a full disk kills a process that writes through a mapping.
    """
    if folder is None:
        return frozen(np.concatenate([np.empty((0, width), dtype), *blocks]))
    with tempfile.TemporaryFile(dir=folder) as file:
        for block in blocks:
            file.write(bytes_of(block))
        file.flush()
        if file.tell() == 0:
            return stack_rows([], width, None, dtype)
        return frozen(np.memmap(file, dtype, mode="r").reshape(-1, width))


def offsets_of(sizes: Array | Sequence[int], folder: Path | None = None) -> Array:
    """Where each of some lists with these sizes starts, and where the last ends. ``folder`` is as in ``stack_rows``."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    offsets[1:] = sizes
    np.cumsum(offsets, out=offsets)
    return stack_rows([offsets[:, None]], 1, folder, np.int64).ravel()

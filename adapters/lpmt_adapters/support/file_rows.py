"""Reads the rows of a matrix file on demand, with no memory map.

``numpy.save`` empties a file before it writes it again, and a process that reads a map of that file is then killed.
"""

import os
import weakref
from pathlib import Path

import numpy as np

from lpmt_plugin import StoreUnavailableError
from lpmt_plugin.extension import Array, as_matrix


class FileRows:
    """Stands for a matrix (n, d) that is mapped from a file, row after row. It takes a slice or positions."""

    def __init__(self, path: Path, mapped: np.memmap) -> None:
        self.shape = mapped.shape
        self._path = path
        self._dtype = mapped.dtype
        self._stride = mapped.strides[0]
        # In an .fvecs file each row follows a header, which the stride includes.
        self._header = self._stride - mapped.shape[1] * mapped.itemsize
        self._start = mapped.offset
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._stamp_now()

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, which: slice | Array) -> Array:
        positions = np.arange(*which.indices(len(self))) if isinstance(which, slice) else which
        records = np.empty((len(positions), self._stride), np.uint8)
        firsts = np.flatnonzero(np.diff(positions, prepend=-2) != 1).tolist()
        for first, end in zip(firsts, [*firsts[1:], len(positions)], strict=False):
            offset = self._start + int(positions[first]) * self._stride
            os.preadv(self._descriptor, [records[first:end].data], offset)
        if self._stamp_now() != self._stamp:
            raise StoreUnavailableError(f"{self._path} was written while it was being read. Try again.")
        return records[:, self._header :].view(self._dtype)

    def _stamp_now(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns


def unmapped(path: Path, vectors: Array) -> Array | FileRows:
    """The matrix that was read from ``path``, in a form that survives a write into that file."""
    matrix = as_matrix(vectors)[0]
    if not isinstance(vectors, np.memmap):
        return matrix
    has_whole_rows = len(matrix) > 1 and matrix.strides[1] == matrix.itemsize
    return FileRows(path, vectors) if has_whole_rows and hasattr(os, "preadv") else np.array(matrix)

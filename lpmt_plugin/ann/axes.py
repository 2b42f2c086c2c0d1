"""Principal axes, and the order of rows that they give."""

from contextlib import nullcontext
from functools import reduce

import numpy as np
import scipy  # its parts load on first use, and a process that only searches uses none of these

from lpmt_plugin.kernels.arrays import Array, evenly_spaced, row_blocks
from lpmt_plugin.runtime.executor import Executor, single_threaded_blas

_SMALL, _BLOCK_ROWS = 1024, 4096


def principal_axes(sample: Array, count: int, executor: Executor | None = None) -> tuple[Array, Array]:
    """The largest eigenvalues (c,) of sampleᵀ·sample and their eigenvectors (c, d), c = min(count, m, d)."""
    rows, dimension = sample.shape
    size = min(rows, dimension)
    count = min(count, size)
    tall = sample if dimension <= rows else sample.T
    # A small product is divided among the executor's threads, and a large one among those of BLAS.
    blocks = row_blocks(len(tall), _BLOCK_ROWS if size <= _SMALL else len(tall))
    with single_threaded_blas() if size <= _SMALL else nullcontext():
        gram = reduce(np.add, (executor or Executor(1)).map("", _gram_block, blocks, tall))
        values, vectors = scipy.linalg.eigh(gram.astype(np.float64), subset_by_index=(size - count, size - 1))
    values, axes = values[::-1].clip(0), vectors[:, ::-1].T
    if dimension > rows:
        axes = axes @ sample
        axes /= np.linalg.norm(axes, axis=1, keepdims=True).clip(np.finfo(np.float64).tiny)
    return values, axes


def _gram_block(start: int, stop: int, sample: Array) -> Array:
    return sample[start:stop].T @ sample[start:stop]


def locality_order(vectors: Array) -> Array:
    """An order of the rows in which neighbours tend to lie close together: the leaf order of a k-d tree."""
    if len(vectors) <= 1024:
        return np.arange(len(vectors))
    sample = vectors[evenly_spaced(len(vectors), 1024)].astype(np.float64)
    _, axes = principal_axes(sample - sample.mean(axis=0), 16)
    projection = axes.T.astype(np.float32)
    with single_threaded_blas():
        points = np.concatenate(
            [vectors[start:stop] @ projection for start, stop in row_blocks(len(vectors))]
        )
    return scipy.spatial.KDTree(points, leafsize=16).indices

"""Learns the whitening from the differences between close neighbours, which are mostly lighting, phrasing and the like.

With e₁ ≥ e₂ ≥ … the eigenvalues of Σ (x_i − x_j)(x_i − x_j)ᵀ over pairs of neighbours, axis m ≤ r is shrunk by

    s_m² = (e_{r+1} + λ) / (e_m + λ)
"""

from collections.abc import Sequence

import numpy as np

from lpmt_plugin.ann.axes import principal_axes
from lpmt_plugin.ann.neighbors import Neighbors, intrinsic_dimension
from lpmt_plugin.constants import PAIRED_NEIGHBORS
from lpmt_plugin.graph.whitened_search import Whitened, whiten
from lpmt_plugin.graph.whitening import Whitening
from lpmt_plugin.kernels.arrays import Array, evenly_spaced, row_blocks
from lpmt_plugin.runtime.executor import Block, Executor, single_threaded_blas
from lpmt_plugin.runtime.workspace import Workspace
from lpmt_plugin.settings import BuildSettings

_MOST_PAIRS, _SAMPLED_ROWS = 32_768, 8192
_SEARCH_BREADTH = 8


def fit_whitening(
    vectors: Array, plain: Neighbors, settings: BuildSettings, bounds: Sequence[Block], workspace: Workspace
) -> tuple[Whitening, Whitened]:
    """The whitening, which is fitted on a sample, and each row's neighbours by d_w, given the rows' plain lists."""
    executor = workspace.executor
    listed = min(settings.region_neighbors, plain.nodes.shape[1])
    if settings.ranking == "walk":
        whitening = _from_reciprocal_pairs(vectors, plain.nodes, settings, executor)
        workspace.depend_on(*whitening)
        return whitening, whiten(vectors, plain.nodes, whitening, listed, 0, bounds, workspace)
    rows = _typical_rows(vectors)
    dimension = intrinsic_dimension(plain.distances)
    rank = min(settings.whitening_rank, vectors.shape[1] - 1, len(rows) // 4)
    nodes = plain.nodes
    for _ in range(settings.whitening_rounds):
        whitening = _from_nearest(vectors, rows, nodes, rank, dimension, executor)
        workspace.depend_on(*whitening)
        whitened = whiten(vectors, nodes, whitening, listed, _SEARCH_BREADTH, bounds, workspace)
        nodes = whitened.nodes
    return whitening, whitened


def _typical_rows(vectors: Array) -> Array:
    """A sample without outliers. Under l2, one row of sentinel values would otherwise set the mean and every axis."""
    rows = evenly_spaced(len(vectors), _SAMPLED_ROWS)
    away = np.abs(vectors[rows] - np.median(vectors[rows[:: len(rows) // 256 + 1]], axis=0)).sum(axis=1)
    return rows[away <= 10 * np.quantile(away, 0.9, method="lower")]


def _from_nearest(
    vectors: Array, rows: Array, nodes: Array, rank: int, dimension: float, executor: Executor
) -> Whitening:
    """From each of ``rows`` and its 4 nearest, with λ = max(ē/(8ρ²), e₁/100) and ē the mean eigenvalue.

    ρ is the mean d² of those pairs over that of any two rows. Where neighbours are far closer than other rows, their
    differences point along the data itself, and damping them would blur what sets groups apart.
    """
    centred, paired = vectors[rows], nodes[rows, :PAIRED_NEIGHBORS]
    differences = np.empty((*paired.shape, vectors.shape[1]), np.float32)

    def subtract(start: int, stop: int) -> None:
        np.subtract(vectors[paired[start:stop]], centred[start:stop, None], out=differences[start:stop])

    list(executor.map("", subtract, row_blocks(len(rows), 256)))
    mean, differences = (
        centred.mean(axis=0, dtype=np.float64).astype(np.float32),
        differences.reshape(-1, vectors.shape[1]),
    )
    centred -= mean
    local, variance = (max(_squared_lengths(each).mean(), 1e-30) for each in (differences, centred))
    axes = _shrunk_axes(differences, rank, 0.01, (2 * variance / local) ** 2 / 8, executor)
    with single_threaded_blas():
        length = np.sqrt(np.median(_squared_lengths(centred) - _squared_lengths(centred @ axes.T)).clip(0))
    # Normalising drops one of the data's D dimensions. The lift keeps it where D is small enough for that to matter.
    return Whitening.of(axes, mean, max(length * (3 / max(dimension, 1)) ** 2, 1e-9))


def _squared_lengths(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows).astype(np.float64)


def _from_reciprocal_pairs(
    vectors: Array, nodes: Array, settings: BuildSettings, executor: Executor
) -> Whitening:
    """With λ = e₁/10. At most a quarter of the dimensions are damped, and nothing is centred or normalised."""
    rank = min(settings.whitening_rank, vectors.shape[1] // 4)
    sample = evenly_spaced(len(nodes), 2 * _MOST_PAIRS)
    nearest = nodes[:, : settings.graph_neighbors]
    places, positions = np.nonzero((nearest[nearest[sample]] == sample[:, None, None]).any(axis=2))
    rows = sample[places]
    others = nodes[rows, positions]
    pairs = np.flatnonzero(rows < others)
    rank, pairs = rank if len(pairs) > 4 * rank else 0, pairs[evenly_spaced(len(pairs), _MOST_PAIRS)]
    axes = _shrunk_axes(vectors[rows[pairs]] - vectors[others[pairs]], rank, 0.1, 0, executor)
    return Whitening.of(axes, np.zeros(vectors.shape[1], np.float32), 0)


def _shrunk_axes(
    differences: Array, rank: int, largest_share: float, mean_share: float, executor: Executor
) -> Array:
    """The rows √(1 − s_m²)·axis_m, shape (r, d). λ is the greater of the given shares of e₁ and of ē."""
    if rank == 0:
        return np.empty((0, differences.shape[1]), np.float32)
    differences /= max(differences.max(), -differences.min(), np.float32(1e-30))
    energy, axes = principal_axes(differences, rank + 1, executor)
    mean_energy = _squared_lengths(differences).sum() / differences.shape[1]
    energy += max(largest_share * energy[0], mean_share * mean_energy) + 1e-30
    return np.ascontiguousarray(np.sqrt(1 - energy[rank] / energy[:rank, None]) * axes[:rank], np.float32)

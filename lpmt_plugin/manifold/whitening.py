"""Damps the few directions along which close neighbours differ most, such as lighting or phrasing.

With e₁ ≥ e₂ ≥ … the eigenvalues of Σ (x_i − x_j)(x_i − x_j)ᵀ over reciprocal neighbours, direction m ≤ r is
shrunk by s_m² = (e_{r+1} + ε·e₁) / (e_m + ε·e₁). With c(x)_m = √(1 − s_m²)·⟨axis_m, x⟩, the whitened distance is

    d_w(a, b)² = d(a, b)² − ‖c(a) − c(b)‖²

so it needs r numbers a row, and no second copy of the vectors.
"""

import numpy as np

from lpmt_plugin._util.arrays import Array, evenly_spaced, fill, join_each, row_blocks
from lpmt_plugin._util.containers import offer
from lpmt_plugin._util.executor import Executor
from lpmt_plugin._util.jit import kernel, vector_kernel
from lpmt_plugin.ann.axes import principal_axes
from lpmt_plugin.ann.distances import squared_distance
from lpmt_plugin.ann.neighbors import Neighbors, reciprocal

REGULARISER = 0.1
"""ε. It keeps every direction at 0.3 of its length or more."""

_LEAST_KEPT = REGULARISER / (1 + REGULARISER)
_MOST_PAIRS = 32_768


def fit_axes(vectors: Array, nodes: Array, pair_neighbors: int, rank: int) -> Array:
    """The rows √(1 − s_m²)·axis_m, shape (r, d). At most a quarter of the dimensions are damped."""
    rank = min(rank, vectors.shape[1] // 4)
    rows, positions = np.nonzero(reciprocal(nodes, pair_neighbors))
    others = nodes[rows, positions]
    pairs = np.flatnonzero(rows < others)
    if rank == 0 or len(pairs) <= 4 * rank:
        return np.empty((0, vectors.shape[1]), np.float32)
    pairs = pairs[evenly_spaced(len(pairs), _MOST_PAIRS)]
    differences = vectors[rows[pairs]] - vectors[others[pairs]]
    differences /= np.abs(differences).max().clip(1e-30)
    energy, axes = principal_axes(differences, rank + 1)
    energy += REGULARISER * energy[0] + 1e-30
    return np.ascontiguousarray(np.sqrt(1 - energy[rank] / energy[:rank, None]) * axes[:rank], np.float32)


@vector_kernel
def project(axes: Array, vector: Array, out: Array) -> None:
    """c(vector). Rows and queries share this loop, so a query equal to a row gets the very same numbers."""
    for m in range(len(axes)):
        total = np.float32(0)
        for i in range(len(vector)):
            total += axes[m, i] * vector[i]
        out[m] = total


@kernel
def whitened(distance: float, a: Array, b: Array) -> np.float32:
    """d_w from d and both ends' coordinates. The lower bound holds exactly, and absorbs rounding."""
    squared = distance * distance
    return np.float32(np.sqrt(max(squared - squared_distance(a, b), _LEAST_KEPT * squared)))


def whiten(vectors: Array, neighbors: Neighbors, axes: Array, executor: Executor) -> tuple[Array, Neighbors]:
    """The coordinates c (n, r), and the same lists with their distances and order by d_w."""
    blocks = row_blocks(len(vectors))
    coordinates = np.empty((len(vectors), len(axes)), np.float32)
    fill(coordinates, executor.map("", _project_block, blocks, vectors, axes))
    parts = executor.map("", _whiten_block, blocks, coordinates, *neighbors)
    return coordinates, Neighbors(*join_each(parts, len(vectors)))


def _project_block(start: int, stop: int, vectors: Array, axes: Array) -> Array:
    out = np.empty((stop - start, len(axes)), np.float32)
    _project_rows(axes, vectors[start:stop], out)
    return out


@kernel
def _project_rows(axes: Array, vectors: Array, out: Array) -> None:
    for row in range(len(vectors)):
        project(axes, vectors[row], out[row])


def _whiten_block(start: int, stop: int, coordinates: Array, nodes: Array, distances: Array) -> Neighbors:
    out = Neighbors(np.empty_like(nodes[start:stop]), np.empty_like(distances[start:stop]))
    _reorder(start, coordinates, nodes, distances, out)
    return out


@kernel
def _reorder(start: int, coordinates: Array, nodes: Array, distances: Array, out: Neighbors) -> None:
    for row in range(start, start + len(out.nodes)):
        for position in range(nodes.shape[1]):
            other = nodes[row, position]
            distance = whitened(distances[row, position], coordinates[row], coordinates[other])
            offer(out.nodes[row - start], out.distances[row - start], position, other, distance)

"""Bidirectional Collaborative Diffusion (BCD; Luo et al. 2025), kept on the pattern Ω of the neighbour lists.

minimise  Σ_v β_v·H^v(F) + ½λ‖β‖²   over F supported on Ω, and β on the simplex
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array, eye_array

from lpmt_plugin.ann.neighbors import Neighbors
from lpmt_plugin.constants import ONE_WAY_AFFINITY
from lpmt_plugin.kernels.arrays import Array, fill, row_blocks
from lpmt_plugin.kernels.jit import kernel
from lpmt_plugin.runtime.executor import Executor

LEAST_AFFINITY = 1e-20
"""Keeps an outlier's degree above zero."""

LEAST_RADIUS = 1e-18


def list_matrix(nodes: Array, values: Array) -> csr_array:
    """The n×n sparse matrix with ``values[i, j]`` at row i, column ``nodes[i, j]``, unless that column is i."""
    rows = len(nodes)
    index_type = np.int32 if nodes.size < 2**30 else np.int64
    kept = nodes != np.arange(rows, dtype=nodes.dtype)[:, None]
    offsets = np.append(0, np.count_nonzero(kept, axis=1)).cumsum(dtype=index_type)
    matrix = csr_array((values[kept], nodes[kept].astype(index_type), offsets), shape=(rows, rows))
    matrix.sort_indices()
    return matrix


def affinity_graphs(neighbors: Neighbors, k: int) -> list[csr_array]:
    """S^v = D^{-1/2}·W^v·D^{-1/2} for k_v = round(k·{1/√2, 1, √2}).

    w_ij = exp(−2·d(i,j)² / (r_k(i)·r_k(j))) over i's k_v nearest, and W^v = 0.9·min(w, wᵀ) + 0.1·max(w, wᵀ).
    """
    radius = neighbors.distances[:, k - 1].clip(LEAST_RADIUS)

    def graph(width: int) -> csr_array:
        nodes, distances = neighbors.first(width)
        with np.errstate(over="ignore"):
            weights = np.exp(-2 * (distances / radius[:, None]) * (distances / radius[nodes]))
        one_way = list_matrix(nodes, weights.clip(LEAST_AFFINITY))
        back = one_way.T.tocsr()
        both = (1 - ONE_WAY_AFFINITY) * one_way.minimum(back) + ONE_WAY_AFFINITY * one_way.maximum(back)
        scale = both.sum(axis=1).clip(LEAST_AFFINITY / 100) ** -0.5  # a row of a margin may have no edge
        both.data *= scale[both.indices] * np.repeat(scale, np.diff(both.indptr))
        return both.copy()

    return [graph(max(1, round(k * factor))) for factor in (0.5**0.5, 1, 2**0.5)]


def mirror_positions(pattern: csr_array) -> Array:
    """For each stored entry (i, j) of a symmetric pattern with sorted indices, the position of (j, i)."""
    positions = np.arange(pattern.nnz, dtype=pattern.indptr.dtype)
    return csr_array((positions, pattern.indices, pattern.indptr), shape=pattern.shape).tocsc().data


def graph_weights(roughness: Array) -> Array:
    """β: the projection of −H/λ onto the simplex, with λ = mean(H) since H grows with n."""
    target = -roughness / max(roughness.mean(), 1e-30)
    descending = np.sort(target)[::-1]
    shift = ((np.cumsum(descending) - 1) / np.arange(1, len(target) + 1)).max()
    return (target - shift).clip(0)


def diffuse(
    graphs: Sequence[csr_array], nodes: Array, strength: float, rounds: int, steps: int, executor: Executor
) -> tuple[csr_array, Array]:
    """Alternate the two updates from F = I and uniform β, and return F with the β that produced it.

        F ← Π_Ω[(α/2)·(A·F + F·A) + (1 − α)·I],  A = Σ β_v·S^v
        H^v = ‖F‖² − ⟨F, S^v·F⟩

    F stays symmetric, so F·A = (A·F)ᵀ. ``nodes`` (n, k₁) gives Ω: those lists both ways, and the diagonal.
    """
    total, pattern = len(nodes), _pattern(nodes)
    mirror, support = mirror_positions(pattern), _unsigned(pattern)
    diagonal = np.flatnonzero(mirror == np.arange(pattern.nnz, dtype=mirror.dtype))
    rows, entries = row_blocks(total, max(2048, total // 64)), row_blocks(pattern.nnz, 2**18)
    similarity = np.zeros(pattern.nnz, np.float32)
    similarity[diagonal] = 1

    def products(graph: csr_array) -> Iterator[Array]:
        return executor.map("", _product_block, rows, *_unsigned(graph), graph.data, *support, similarity)

    def roughness(graph: csr_array) -> float:
        parts = np.split(similarity, [pattern.indptr[stop] for _, stop in rows[:-1]])
        return sum(
            (f * (f - product)).sum(dtype=np.float64)
            for f, product in zip(parts, products(graph), strict=True)
        )

    def run_round(number: int, mixed: csr_array) -> None:
        half = np.empty_like(similarity)
        for step in range(steps):
            fill(half, products(mixed))
            fill(similarity, executor.map("", _symmetric_block, entries, half, mirror))
            similarity[diagonal] += 1 - strength
            executor.progress("diffusion", number * steps + step + 1, rounds * steps)

    beta = np.full(len(graphs), 1 / len(graphs))
    for number in range(rounds):
        if number:
            beta = graph_weights(np.array([roughness(graph) for graph in graphs]))
        run_round(number, _mixture(graphs, beta * strength / 2))
    return csr_array((similarity, pattern.indices, pattern.indptr), shape=pattern.shape), beta


def _mixture(graphs: Sequence[csr_array], weights: Array) -> csr_array:
    """Σ weight·graph, on the pattern of the last, which holds the others'.

    A sum by scipy would take three times the memory, at the build's peak.
    """
    widest = graphs[-1]
    values, dense_row = np.zeros_like(widest.data), np.zeros(widest.shape[0], np.float32)
    for graph, weight in zip(graphs, weights.astype(np.float32), strict=True):
        _add_scaled(weight, *_unsigned(graph), graph.data, *_unsigned(widest), dense_row, values)
    return csr_array((values, widest.indices, widest.indptr), shape=widest.shape)


@kernel
def _add_scaled(
    weight: float,
    offsets: Array,
    columns: Array,
    values: Array,
    out_offsets: Array,
    out_columns: Array,
    dense_row: Array,
    out: Array,
) -> None:
    for row in range(len(dense_row)):
        for entry in range(offsets[row], offsets[row + 1]):
            dense_row[columns[entry]] = weight * values[entry]
        for entry in range(out_offsets[row], out_offsets[row + 1]):
            out[entry] += dense_row[out_columns[entry]]
            dense_row[out_columns[entry]] = 0


def _pattern(nodes: Array) -> csr_array:
    listed = list_matrix(nodes, np.ones(nodes.shape, np.bool_)) + eye_array(
        len(nodes), dtype=np.bool_, format="csr"
    )
    return (listed + listed.T).copy()  # the sum keeps room for both terms' entries


def _unsigned(matrix: csr_array) -> tuple[Array, Array]:
    """Offsets and columns in types that spare a kernel the test for negative indices."""
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.int32, copy=False).view(np.uint32)


def _symmetric_block(start: int, stop: int, values: Array, mirror: Array) -> Array:
    return values[start:stop] + values.take(mirror[start:stop])


def _product_block(start: int, stop: int, *matrices: Array) -> Array:
    offsets = matrices[3]
    out = np.empty(offsets[stop] - offsets[start], np.float32)
    _masked_product(start, stop, matrices, np.zeros(len(offsets), np.float32), out)
    return out


@kernel
def _masked_product(start: int, stop: int, matrices: tuple[Array, ...], sums: Array, out: Array) -> None:
    """Rows ``start:stop`` of Π_Ω[A·F], from the CSR arrays of A and F. Sums outside Ω are never read."""
    graph_offsets, graph_columns, graph_values, offsets, columns, values = matrices
    for row in range(start, stop):
        for entry in range(offsets[row], offsets[row + 1]):
            sums[columns[entry]] = 0
        for edge in range(graph_offsets[row], graph_offsets[row + 1]):
            via, weight = graph_columns[edge], graph_values[edge]
            for entry in range(offsets[via], offsets[via + 1]):
                sums[columns[entry]] += weight * values[entry]
        for entry in range(offsets[row], offsets[row + 1]):
            out[entry - offsets[start]] = sums[columns[entry]]

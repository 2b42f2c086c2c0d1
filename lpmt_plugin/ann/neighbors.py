"""The neighbour lists N(i, k): exact for small collections, from hnswlib for large ones."""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.beam import MISSING, SearchGraph, search_all
from lpmt_plugin.ann.distances import squared_distance
from lpmt_plugin.ann.hnsw import EF_CONSTRUCTION, build_hnsw_graph
from lpmt_plugin.kernels.arrays import Array, fill, frozen, join_each, row_blocks
from lpmt_plugin.kernels.containers import offer
from lpmt_plugin.kernels.jit import kernel
from lpmt_plugin.kernels.tables import prefetch_row
from lpmt_plugin.runtime.executor import Executor, single_threaded_blas

EXACT_ROWS = 8192
"""Up to this many rows, comparing all pairs takes about a second."""


class Neighbors(NamedTuple):
    """Each row's nearest other rows, nearest first."""

    nodes: Array  # (n, k) uint32
    distances: Array  # (n, k) float32

    def first(self, count: int) -> "Neighbors":
        return Neighbors(frozen(self.nodes[:, :count]), frozen(self.distances[:, :count]))


def find_neighbors(vectors: Array, count: int, executor: Executor) -> Neighbors:
    """The ``count`` nearest other rows of each row of ``vectors`` (n, d), or all n − 1 if that is fewer."""
    total = len(vectors)
    count = min(count, max(total - 1, 0))
    if count == 0:
        return Neighbors(np.empty((total, 0), np.uint32), np.empty((total, 0), np.float32))
    rows = np.arange(total)
    if total <= EXACT_ROWS:
        return exact_neighbors(vectors, rows, count, executor)
    graph = SearchGraph.of(build_hnsw_graph(vectors, executor.threads, EF_CONSTRUCTION), 2 * count)

    def block(start: int, stop: int) -> Array:
        return search_all(vectors, graph, vectors[start:stop], count + 1, rows[start:stop])

    found = np.concatenate(list(executor.map("neighbours", block, row_blocks(total))))
    return completed(vectors, nearest_of(vectors, rows, found, count, executor), executor)


def exact_neighbors(vectors: Array, rows: Array, count: int, executor: Executor) -> Neighbors:
    """The lists of ``rows``, by comparing each with every row."""
    found = _exact_candidates(vectors, rows, count, executor)
    return nearest_of(vectors, rows, found, count, executor)


def completed(vectors: Array, lists: Neighbors, executor: Executor, first: int = 0) -> Neighbors:
    """Search exactly for any list that is short, as when a small group of rows links only to itself.

    The lists are those of the rows from ``first`` on.
    """
    if len(short := np.flatnonzero(lists.nodes[:, -1] == MISSING)):
        lists.nodes[short], lists.distances[short] = exact_neighbors(
            vectors, first + short, lists.nodes.shape[1], executor
        )
    return lists


def _exact_candidates(vectors: Array, rows: Array, count: int, executor: Executor) -> Array:
    """For each of ``rows``, its ``count`` + 1 nearest rows, by blocked matrix products."""
    blocks = row_blocks(len(rows), min(512, len(rows) // executor.threads + 1))
    with single_threaded_blas():
        parts = executor.map("neighbours", _exact_block, blocks, vectors, rows, count + 1)
        return fill(np.empty((len(rows), count + 1), np.uint32), parts)


def _exact_block(start: int, stop: int, vectors: Array, rows: Array, count: int) -> Array:
    # ‖b‖² − 2a·b cancels badly in a tight cluster far from the origin, hence float64.
    queries = vectors[rows[start:stop]].astype(np.float64)
    nodes = np.full((len(queries), count), MISSING, np.uint32)
    keys = np.full(nodes.shape, np.inf)
    queries *= -2
    for first, last in row_blocks(len(vectors), 512):
        tile = vectors[first:last].astype(np.float64)
        _keep_smallest(
            queries @ tile.T, np.einsum("ij,ij->i", tile, tile), np.arange(first, last), nodes, keys
        )
    return nodes


@kernel
def _keep_smallest(products: Array, squared_norms: Array, columns: Array, nodes: Array, keys: Array) -> None:
    for row in range(len(products)):
        worst = keys[row, -1]
        for column in range(len(columns)):
            key = products[row, column] + squared_norms[column]
            if key < worst:
                offer(nodes[row], keys[row], nodes.shape[1], columns[column], key)
                worst = keys[row, -1]


def nearest_of(vectors: Array, rows: Array, candidates: Array, count: int, executor: Executor) -> Neighbors:
    """For each of ``rows``, the nearest of its ``candidates``, without itself, repeats or padding."""
    blocks = row_blocks(len(rows)) or [(0, 0)]
    parts = executor.map("", nearest_block, blocks, vectors, rows, candidates, count)
    return Neighbors(*join_each(parts, len(rows)))


def nearest_block(
    start: int, stop: int, vectors: Array, rows: Array, candidates: Array, count: int
) -> Neighbors:
    """One block of ``nearest_of``."""
    nodes = np.full((stop - start, count), MISSING, np.uint32)
    squared = np.full(nodes.shape, np.inf, np.float32)
    _measure(vectors, frozen(rows[start:stop]), np.sort(candidates[start:stop], axis=1), nodes, squared)
    return Neighbors(nodes, np.sqrt(squared))


@kernel
def _measure(vectors: Array, rows: Array, sorted_candidates: Array, nodes: Array, squared: Array) -> None:
    for position in range(len(rows)):
        row, previous, kept = rows[position], MISSING, np.intp(0)
        for other in sorted_candidates[position, :32]:
            prefetch_row(vectors, min(other, len(vectors) - 1))
        for other in sorted_candidates[position]:
            if other not in (row, previous, MISSING):
                key = squared_distance(vectors[row], vectors[other])
                kept = offer(nodes[position], squared[position], kept, other, key)
            previous = other


@kernel
def merge_lists(rows: Array, nodes: Array, distances: Array, out: Neighbors) -> None:
    """Offer row i of some lists to row ``rows[i]`` of ``out``, which names none of their nodes yet."""
    for i in range(len(rows)):
        listed, lengths = out.nodes[rows[i]], out.distances[rows[i]]
        for j in range(nodes.shape[1]):
            if distances[i, j] < lengths[-1]:
                offer(listed, lengths, len(listed), nodes[i, j], distances[i, j])


def recall(true: Array, found: Array) -> float:
    """The share of the entries of ``true`` (m, k) that are in the same row of ``found``."""
    return float((true[:, :, None] == found[:, None]).any(axis=2).mean())


def reciprocal(nodes: Array, count: int) -> Array:
    """Whether i is among the first ``count`` neighbours of its j-th, for j < count. Shape (n, count)."""
    out = np.zeros((len(nodes), count), np.bool_)
    _mark_reciprocal(np.ascontiguousarray(nodes[:, :count]).copy(), out)
    return out


@kernel
def _mark_reciprocal(nodes: Array, out: Array) -> None:
    for row in range(len(nodes)):
        for position in range(nodes.shape[1]):
            found = False
            for back in range(nodes.shape[1]):
                found |= nodes[nodes[row, position], back] == row
            out[row, position] = found


def intrinsic_dimension(distances: Array) -> float:
    """The median over rows of 1 / mean_j ln(r_k / r_j), for k ≤ 16 (Levina and Bickel 2004)."""
    radii = distances[:: max(1, len(distances) // 50_000), :16].clip(1e-30)
    if radii.shape[1] < 2:
        return 1.0
    spread = np.median(np.log(radii[:, -1:].astype(np.float64) / radii[:, :-1]).mean(axis=1))
    return float(1 / max(spread, 1e-3))

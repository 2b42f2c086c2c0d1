"""Rerankers that answer one query at a time, from their papers' formulas. Vectors are of unit length."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import cg

from benchmarks.data import unit
from benchmarks.scoring import plain_order
from lpmt_plugin.kernels.arrays import Array


def _nearest(vectors: Array, gallery: Array, k: int) -> tuple[Array, Array]:
    """The k most similar rows of the gallery for each vector, best first, and the similarities."""
    rows = np.concatenate(
        [plain_order(gallery, block)[:, :k].copy() for block in np.array_split(vectors, 16)]
    )
    return rows, np.array([gallery[own] @ vector for own, vector in zip(rows, vectors, strict=True)])


def _expanded(vectors: Array, gallery: Array, rows: Array, similarities: Array, alpha: float) -> Array:
    return unit(vectors + np.einsum("mk,mkd->md", similarities.clip(0) ** alpha, gallery[rows]))


def query_expansion(gallery: Array, queries: Array, k: int = 5, alpha: float = 3) -> Array:
    """αQE (Radenović et al. 2019): search again with q + Σ ⟨q, x⟩^α·x over the k nearest. α = 0 is AQE."""
    return plain_order(gallery, _expanded(queries, gallery, *_nearest(queries, gallery, k), alpha))


def augmented_expansion(gallery: Array, queries: Array, k: int = 5, alpha: float = 3) -> Array:
    """αDBA + αQE: each row is first expanded by its own k nearest others."""
    rows, similarities = _nearest(gallery, gallery, k + 1)
    return query_expansion(
        _expanded(gallery, gallery, rows[:, 1:], similarities[:, 1:], alpha), queries, k, alpha
    )


def diffusion(gallery: Array, queries: Array, kd: int = 10, kq: int = 3, truncation: int = 1000) -> Array:
    """Offline diffusion (Yang et al. 2019), with α = 0.99 and similarities cubed.

    S is the normalised graph of mutual kd-nearest rows. Row i's vector c_i solves (I − αS)·c = e_i among its
    ``truncation`` nearest rows, and a query's scores are Σ ⟨q, x_i⟩³·c_i over its kq nearest.
    """
    total = len(gallery)
    near, similarities = _nearest(gallery, gallery, min(truncation, total))
    listed = sparse.csr_array(
        (similarities[:, 1:kd].clip(0).ravel() ** 3, near[:, 1:kd].ravel(), np.arange(total + 1) * (kd - 1)),
        shape=(total, total),
    )
    mutual = listed.minimum(listed.T)
    scale = sparse.diags_array((mutual.sum(axis=1) + 1e-12) ** -0.5)
    system = (sparse.eye_array(total) - 0.99 * scale @ mutual @ scale).tocsr()

    seeds, weights = _nearest(queries, gallery, kq)
    source = np.eye(1, near.shape[1])[0]
    solved = {
        row: cg(system[near[row]][:, near[row]], source, rtol=1e-6, maxiter=20)[0] for row in np.unique(seeds)
    }
    scores = np.zeros((len(queries), total))
    for query, (rows, values) in enumerate(zip(seeds, weights, strict=True)):
        for row, similarity in zip(rows, values, strict=True):
            scores[query, near[row]] += similarity**3 * solved[row]
    return np.lexsort((-queries @ gallery.T, -scores), axis=1)


def manifold_distance(gallery: Array, queries: Array, k: int = 8) -> Array:
    """MA-DPR (Liu et al. 2025): the shortest path in the undirected k-nearest-neighbour graph, with distances as costs.

    A query is linked to its k nearest rows, and no path leads through another query.
    """

    def links(rows: Array, similarities: Array) -> sparse.csr_array:
        lengths = np.sqrt((2 - 2 * similarities.astype(np.float64)).clip(1e-12))
        return sparse.csr_array(
            (lengths.ravel(), rows.ravel(), np.arange(len(rows) + 1) * k), (len(rows), len(gallery))
        )

    own = links(*(each[:, 1:] for each in _nearest(gallery, gallery, k + 1)))
    graph = sparse.vstack([own.maximum(own.T), links(*_nearest(queries, gallery, k))], format="csr")
    graph.resize((graph.shape[0], graph.shape[0]))
    paths = dijkstra(graph, indices=np.arange(len(gallery), graph.shape[0]))[:, : len(gallery)]
    return np.lexsort((-queries @ gallery.T, paths), axis=1)

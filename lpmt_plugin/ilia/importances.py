"""Recovers each label's relative importance to a row (RLI; Eqs. 2–12), and reduces very many labels."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.utils.extmath import randomized_svd

from lpmt_plugin.graph.diffusion import list_matrix
from lpmt_plugin.kernels.arrays import Array, row_blocks

RARE = 5
"""Where there are too many labels, those on fewer rows than this are dropped."""


def reconstruction_weights(rows: Array, neighbors: Array) -> Array:
    """Eq. 8: the weights (n, k), summing to 1, that best rebuild each row from its neighbours.

    G is singular when k > d or rows repeat, so (10⁻³·tr G + 10⁻⁹)·I is added.
    """
    count = neighbors.shape[1]
    weights = np.empty(neighbors.shape)
    for start, stop in row_blocks(len(rows), 256):
        differences = rows[neighbors[start:stop]].astype(np.float64) - rows[start:stop, None]
        gram = differences @ differences.transpose(0, 2, 1)
        gram += (1e-3 * np.trace(gram, axis1=1, axis2=2) + 1e-9)[:, None, None] * np.eye(count)
        weights[start:stop] = np.linalg.solve(gram, np.ones((stop - start, count, 1)))[..., 0]
    return weights / weights.sum(axis=1, keepdims=True)


def recover_importances(rows: Array, neighbors: Array, targets: Array, strength: float) -> Array:
    """Eq. 12: solve (I + a·(I − W)ᵀ(I − W))·F = Y by conjugate gradients, with a = ``strength`` = 1/(nμ)."""
    total = len(rows)
    error = (
        sparse.eye_array(total) - list_matrix(neighbors, reconstruction_weights(rows, neighbors))
    ).tocsr()
    transposed = error.T.tocsr()
    system = LinearOperator(
        (total, total), lambda f: f + strength * (transposed @ (error @ f)), dtype=np.float64
    )
    return np.column_stack([cg(system, column, rtol=1e-9)[0] for column in targets.T])


def reduce_labels(labels: sparse.csr_array, most: int) -> tuple[Array, Array, Array | None]:
    """Dense targets (n, ≤ most), the label columns kept, and the axes (targets, kept) if they were projected.

    Up to ``most`` labels pass unchanged. Beyond that the rare ones go, and if there are still too many, the rest
    are projected on their leading singular vectors, which best keeps the distances between label sets.
    """
    kept = np.arange(labels.shape[1])
    if len(kept) > most:
        counts = labels.sum(axis=0)
        kept = np.flatnonzero(counts >= min(RARE, np.sort(counts)[-2]))
        labels = labels[:, kept]
    labels = labels.astype(np.float64)
    if len(kept) <= most:
        return labels.toarray(), kept, None
    axes = randomized_svd(labels, most, random_state=0)[2]
    return labels @ axes.T, kept, axes

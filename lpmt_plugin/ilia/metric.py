"""The alternation of Θ and the metric M (Eqs. 15–24)."""

from typing import Any

import numpy as np

from lpmt_plugin.graph.diffusion import list_matrix
from lpmt_plugin.ilia.basis import Basis
from lpmt_plugin.kernels.arrays import Array


def matrix_power(matrix: Array, power: float) -> Array:
    """A power of a symmetric positive definite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values.clip(1e-300) ** power) @ vectors.T


def solve_metric(pull: Array, push: Array) -> Array:
    """Eq. 24: the M with M·pull·M = push, the geometric mean of pull⁻¹ and push."""
    root = matrix_power(pull, 0.5)
    inverse_root = matrix_power(pull, -0.5)
    return inverse_root @ matrix_power(root @ push @ root, 0.5) @ inverse_root


def solve_weights(spectrum: Array, projected: Array, metric: Array, ridge: float) -> Array:
    """Eq. 19 without a Sylvester solver: with M = R·diag(m)·Rᵀ, C = [(ΦᵀF̂R)_rj / (σ_r + λ/m_j)]·Rᵀ."""
    values, rotation = np.linalg.eigh(metric)
    return (projected @ rotation / (spectrum[:, None] + ridge / values)) @ rotation.T


def neighbor_scatter(own: Array, others: Array, neighbors: Array) -> Array:
    """The mean over rows i and their neighbours j of (own_i − others_j)(own_i − others_j)ᵀ, shape (q, q)."""
    mean_of = list_matrix(neighbors, np.full(neighbors.shape, 1 / neighbors.shape[1]))
    cross = own.T @ (mean_of @ others)
    return (own.T @ own - cross - cross.T + others.T @ (others * mean_of.sum(axis=0)[:, None])) / len(own)


def alternate(
    basis: Basis,
    targets: Array,
    projected: Array,
    feature_neighbors: Array,
    label_neighbors: Array,
    ridge: float,
    options: Any,
) -> tuple[Array, int]:
    """M and the rounds it took. The two steps minimise different objectives, so the rounds are capped.

    ``ridge`` is λ = nη, and ``options`` is the ``ILIA`` that holds γ and the other parameters.

    V follows Eq. 16, which Eq. 22 misprints: predictions against the targets of neighbours in label space, and
    targets against the predictions of neighbours in feature space.
    """
    identity = metric = np.eye(targets.shape[1])
    for rounds in range(1, options.max_iter + 1):  # noqa: B007 - the count is returned
        predicted = basis.predict(solve_weights(basis.spectrum, projected, metric, ridge))
        residual = predicted - targets
        pull = residual.T @ residual / len(targets)
        push = neighbor_scatter(predicted, targets, label_neighbors) + neighbor_scatter(
            targets, predicted, feature_neighbors
        )
        before = metric
        metric = solve_metric(pull + options.gamma * identity, push + options.gamma * identity)
        if options.normalize_metric:
            metric *= len(metric) / np.trace(metric)
        if np.linalg.norm(metric - before) <= options.tol * np.linalg.norm(before):
            break
    return metric, rounds

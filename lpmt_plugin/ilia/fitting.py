"""The steps of a fit, in order."""

from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin.ann.neighbors import find_neighbors
from lpmt_plugin.ilia.basis import Basis, solve_with_every_row
from lpmt_plugin.ilia.importances import recover_importances
from lpmt_plugin.ilia.metric import alternate, matrix_power, solve_weights
from lpmt_plugin.ilia.model import Kernel, Model, Scaler, squared_norms
from lpmt_plugin.kernels.arrays import Array, evenly_spaced, frozen
from lpmt_plugin.runtime.executor import Executor, blas_threads, limited_blas

SMALL_FIT = 1000
"""Up to this many rows, BLAS runs on one thread. Its threads would wait for each other after every column of an
eigendecomposition, which takes many times longer on a busy machine. The scaling is chosen on a sample of this size."""


class Fit(NamedTuple):
    model: Model
    importances: Array  # F, (n, q)
    metric: Array  # M, (q, q)
    ridge: float
    rounds: int


def _kernel(kind: str, scaled: Array, basis: Array) -> Kernel:
    """The RBF width is twice the sum of the feature variances."""
    width = 2 * float(squared_norms(scaled).mean(dtype=np.float64)) or 1.0
    return Kernel(kind, width, basis.astype(np.float64))


def choose_scaling(rows: Array, targets: Array, kernel: str) -> str:
    """The scaling with the least leave-one-out error on a sample."""
    kinds = ["unit", "zscore"] + (["tfidf"] if rows.min() >= 0 else [])
    sample = evenly_spaced(len(rows), SMALL_FIT)
    rows = rows[sample].astype(np.float64)
    targets = targets[sample] - targets[sample].mean(axis=0)

    def error(kind: str) -> float:
        scaled = Scaler.fit(kind, rows)(rows)
        basis = Basis(scaled, _kernel(kernel, scaled, scaled), centred=True)
        return basis.choose_ridge(targets, basis.project(targets))[1]

    with limited_blas(1):
        return min(kinds, key=error)


def _nearest(rows: Array, count: int) -> Array:
    return find_neighbors(frozen(rows.astype(np.float32, copy=False)), count, Executor(blas_threads())).nodes


def fit(rows: Array, labels: Array, options: Any, random: np.random.RandomState) -> Fit:
    """Fit rows (n, d) to dense labels (n, q), under the parameters of the ``ILIA`` given as ``options``."""
    total = len(rows)
    scaler = Scaler.fit(
        choose_scaling(rows, labels, options.kernel) if options.scaling == "auto" else options.scaling, rows
    )
    scaled = scaler(rows)
    if options.recover_importances or options.learn_metric:
        neighbors = _nearest(scaled, options.n_neighbors)
    importances = labels
    if options.recover_importances:
        strength = options.recovery_strength if options.mu is None else 1 / (total * options.mu)
        importances = recover_importances(scaled, neighbors, labels, strength)
    mean = importances.mean(axis=0)
    targets = importances - mean

    landmarks = (
        scaled
        if total <= options.landmarks
        else scaled[np.sort(random.choice(total, options.landmarks, replace=False))]
    )
    basis = Basis(scaled, _kernel(options.kernel, scaled, landmarks), options.center_kernel)
    projected = basis.project(targets)
    ridge = basis.choose_ridge(targets, projected)[0] if options.eta is None else total * options.eta

    metric = np.eye(targets.shape[1])
    rounds = 1
    if options.learn_metric:
        label_neighbors = _nearest(targets, options.n_neighbors)
        metric, rounds = alternate(basis, targets, projected, neighbors, label_neighbors, ridge, options)

    if options.landmarks < total <= options.max_basis:
        del basis
        kernel = _kernel(options.kernel, scaled, scaled)
        theta, kernel_mean = solve_with_every_row(kernel, targets, ridge, options.center_kernel)
    else:
        kernel = basis.kernel
        kernel_mean = basis.kernel_mean
        theta = basis.projection @ solve_weights(basis.spectrum, projected, metric, ridge)

    # The other kernels' values are large and nearly cancel, which float32 cannot carry.
    dtype = rows.dtype if kernel.kind == "rbf" else np.dtype(np.float64)
    root = matrix_power(metric, 0.5)
    model = Model(
        scaler,
        Kernel(kernel.kind, kernel.width, kernel.basis.astype(dtype)),
        np.ascontiguousarray(theta @ root, dtype),
        ((mean - kernel_mean @ theta) @ root).astype(dtype),
    )
    return Fit(model, importances, metric, ridge, rounds)

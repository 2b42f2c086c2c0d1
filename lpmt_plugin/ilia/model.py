"""A fitted model, z(x) = M^{1/2}·(Θᵀ·κ(basis, x) + f̄), in a form that needs only NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lpmt_plugin.kernels.arrays import Array, row_blocks

SCALINGS = ("unit", "zscore", "tfidf", "center")
KERNELS = ("rbf", "polynomial", "linear")


def squared_norms(rows: Array) -> Array:
    return np.vecdot(rows, rows)


def unit(rows: Array) -> Array:
    """Rows at length 1. A zero row stays zero."""
    return rows / (np.sqrt(squared_norms(rows))[:, None] + np.finfo(rows.dtype).tiny)


@dataclass(frozen=True, eq=False)
class Scaler:
    """One of four scalings of the features, followed by centring.

    ``unit`` is x/‖x‖; ``zscore`` is x/σ; ``tfidf`` is unit(√x·idf), idf = ln((1+n)/(1+df)) + 1; ``center`` is x.
    """

    kind: str
    weights: Array  # (d,)
    mean: Array  # (d,)

    @staticmethod
    def fit(kind: str, rows: Array) -> "Scaler":
        weights = np.ones(rows.shape[1])
        if kind == "zscore":
            deviation = rows.std(axis=0, dtype=np.float64)
            weights = 1 / np.where(deviation > 1e-6 * np.abs(rows).max(axis=0), deviation, np.inf)
        elif kind == "tfidf":
            weights = np.log((1 + len(rows)) / (1 + np.count_nonzero(rows, axis=0))) + 1
        weights = weights.astype(rows.dtype)
        mean = Scaler(kind, weights, np.zeros_like(weights))(rows).mean(axis=0, dtype=np.float64)
        return Scaler(kind, weights, mean.astype(rows.dtype))

    def __call__(self, rows: Array) -> Array:
        if self.kind == "unit":
            return unit(rows) - self.mean
        if self.kind == "tfidf":
            return unit(np.sqrt(np.maximum(rows, 0)) * self.weights) - self.mean
        return rows * self.weights - self.mean


@dataclass(frozen=True, eq=False)
class Kernel:
    """κ(·, basis): ``rbf`` is exp(−‖a−b‖²/width), ``polynomial`` is (0.1·a·b + 10)², ``linear`` is a·b."""

    kind: str
    width: float
    basis: Array  # (L, d), scaled

    @cached_property
    def _half_norms(self) -> Array:
        return squared_norms(self.basis) / 2

    def __call__(self, scaled: Array) -> Array:
        values = scaled @ self.basis.T
        if self.kind == "rbf":
            values -= self._half_norms
            values -= squared_norms(scaled)[:, None] / 2
            values *= 2 / self.width
            return np.exp(values, out=values)
        return (0.1 * values + 10) ** 2 if self.kind == "polynomial" else values


@dataclass(frozen=True, eq=False)
class Model:
    """Θ·M^{1/2} as one matrix, with the kernel's centring and f̄ folded into the intercept."""

    scaler: Scaler
    kernel: Kernel
    coefficients: Array  # (L, q)
    intercept: Array  # (q,)

    def scale(self, rows: Array) -> Array:
        return self.scaler(rows.astype(self.coefficients.dtype, copy=False))

    def from_scaled(self, scaled: Array) -> Array:
        """z for scaled rows, a block at a time so that memory does not grow with their number."""
        if len(scaled) <= 1024:
            return self.kernel(scaled) @ self.coefficients + self.intercept
        return np.concatenate(
            [self.from_scaled(scaled[start:stop]) for start, stop in row_blocks(len(scaled), 1024)]
        )

    def describe(self) -> dict[str, Any]:
        return {"scaling": self.scaler.kind, "kernel": self.kernel.kind, "kernel_width": self.kernel.width}

    def arrays(self) -> dict[str, Array]:
        return {
            "feature_weights": self.scaler.weights,
            "feature_mean": self.scaler.mean,
            "basis": self.kernel.basis,
            "coefficients": self.coefficients,
            "intercept": self.intercept,
        }

    @staticmethod
    def restore(description: Mapping[str, Any], arrays: Mapping[str, Array]) -> "Model":
        """The inverse of ``describe`` and ``arrays``."""
        return Model(
            Scaler(description["scaling"], arrays["feature_weights"], arrays["feature_mean"]),
            Kernel(description["kernel"], description["kernel_width"], arrays["basis"]),
            arrays["coefficients"],
            arrays["intercept"],
        )

"""Kernel ridge regression in a basis that makes every round of the alternation a division.

With K_c the kernel between rows and basis rows less its column means, B is chosen so that Φ = K_c·B has
ΦᵀΦ = diag(σ), and Bᵀ·K_LL·B = I. Then Θ = B·C, and the penalty tr(ΘᵀKΘ) of Eq. 17 is ‖C‖².
"""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from lpmt_plugin.ilia.model import Kernel
from lpmt_plugin.kernels.arrays import Array, evenly_spaced, row_blocks

RIDGES = 2.0 ** np.arange(-10, 8)
"""The values of λ that are tried."""

_MOST_CACHED = 2**25
_MOST_CHECKED_ROWS = 8192


class Basis:
    """The decomposition for ``rows`` (n, d). With landmarks, no n×L array outlives its block on a large set."""

    def __init__(self, rows: Array, kernel: Kernel, centred: bool) -> None:
        self.kernel = kernel
        self._rows = rows
        self._centred = centred
        self._cache: list[Array] | None = None
        if len(rows) * len(kernel.basis) <= _MOST_CACHED:
            self._cache = [block for _, block in self._kernel_blocks()]
        spectrum, self.projection = self._every_row() if len(kernel.basis) == len(rows) else self._landmarks()
        useful = spectrum > 1e-12 * max(spectrum[-1], 1e-300)
        self.spectrum = spectrum[useful]
        self.projection = self.projection[:, useful]

    def _kernel_blocks(self) -> Iterator[tuple[slice, Array]]:
        for number, (start, stop) in enumerate(row_blocks(len(self._rows), 4096)):
            yield (
                slice(start, stop),
                self._cache[number]
                if self._cache
                else self.kernel(self._rows[start:stop].astype(np.float64)),
            )

    def _every_row(self) -> tuple[Array, Array]:
        gram = np.concatenate([block for _, block in self._kernel_blocks()])
        self.kernel_mean = centre_in_place(gram) if self._centred else np.zeros(len(gram))
        spectrum, vectors = scipy.linalg.eigh(gram, driver="evd", overwrite_a=True)
        return spectrum, vectors / np.sqrt(spectrum.clip(1e-300))

    def _landmarks(self) -> tuple[Array, Array]:
        among = self.kernel(self.kernel.basis)
        # Summing around a rough mean keeps the later subtraction from cancelling.
        rough = among.mean(axis=0) * self._centred
        gram = np.zeros_like(among)
        total = np.zeros(len(among))
        for _, block in self._kernel_blocks():
            shifted = block - rough
            gram += shifted.T @ shifted
            total += shifted.sum(axis=0)
        rest = total / len(self._rows) * self._centred
        self.kernel_mean = rough + rest
        gram -= len(self._rows) * np.outer(rest, rest)
        among[np.diag_indices_from(among)] += 1e-6 * (among.diagonal().mean() or 1.0)
        return scipy.linalg.eigh(gram, among, overwrite_a=True, overwrite_b=True)

    def project(self, targets: Array) -> Array:
        """Φᵀ·F̂, for targets (n, q) with zero column means."""
        return self.projection.T @ sum(block.T @ targets[rows] for rows, block in self._kernel_blocks())

    def predict(self, weights: Array) -> Array:
        """Φ·C, shape (n, q)."""
        theta = self.projection @ weights
        return (
            np.concatenate([block @ theta for _, block in self._kernel_blocks()]) - self.kernel_mean @ theta
        )

    def choose_ridge(self, targets: Array, projected: Array) -> tuple[float, float]:
        """The λ with the least leave-one-out error at M = I, and that error.

        The error is the mean of ((F̂ − P)/(1 − h))², with h_i = 1/n + Σ_r Φ²_ir/(σ_r + λ).
        """
        total = len(self._rows)
        sample = evenly_spaced(total, _MOST_CHECKED_ROWS)
        features = (self.kernel(self._rows[sample].astype(np.float64)) - self.kernel_mean) @ self.projection
        # An RBF kernel is at most 1; the others have the scale of the data.
        ridges = RIDGES * (1.0 if self.kernel.kind == "rbf" else self.spectrum.sum() / total or 1.0)
        shrink = 1 / (self.spectrum[:, None] + ridges)
        slack = (1 - self._centred / total - features**2 @ shrink).clip(1e-9)
        errors = [
            np.mean(((targets[sample] - features @ (projected * shrink[:, [i]])) / slack[:, [i]]) ** 2)
            for i in range(len(ridges))
        ]
        return float(ridges[np.argmin(errors)]), float(min(errors))


def centre_in_place(gram: Array) -> Array:
    """Turn K into H·K·H with H = I − 11ᵀ/n, and return K's column means."""
    mean = gram.mean(axis=0)
    gram -= mean
    gram -= (mean - mean.mean())[:, None]
    return mean


def solve_with_every_row(kernel: Kernel, targets: Array, ridge: float, centred: bool) -> tuple[Array, Array]:
    """Θ = (K_c + λI)⁻¹·F̂ by one Cholesky solve, and K's column means."""
    gram = np.empty((len(targets), len(targets)))
    for start, stop in row_blocks(len(gram)):
        gram[start:stop] = kernel(kernel.basis[start:stop])
    mean = centre_in_place(gram) if centred else np.zeros(len(gram))
    gram[np.diag_indices_from(gram)] += ridge
    factor = scipy.linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, targets, check_finite=False), mean

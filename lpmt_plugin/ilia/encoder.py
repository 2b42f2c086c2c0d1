"""The vector that is indexed: unit(z) joined with the row's own principal components.

z alone has one dimension a label, so rows with equal labels collapse onto each other and a near-duplicate is
lost among them. The components keep what the labels do not describe.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64

from lpmt_plugin.ann.axes import principal_axes
from lpmt_plugin.ilia.model import Model, unit
from lpmt_plugin.kernels.arrays import Array

COMPONENTS = 64
OWN_WEIGHT = 0.5
"""w: the components get w² times the total variance of unit(z)."""


@dataclass(frozen=True, eq=False)
class SearchEncoder:
    """x ↦ [unit(z(x)), scaled(x)·projection]."""

    model: Model
    projection: Array  # (d, c), already weighted

    @staticmethod
    def fit(model: Model, sample: Array) -> "SearchEncoder":
        """Fit the components and their weight to a sample (m, d) of all rows, labelled or not."""
        scaled = model.scale(sample)
        energy, axes = principal_axes((scaled - scaled.mean(axis=0)).astype(np.float64), COMPONENTS)
        learned_variance = max(float(unit(model.from_scaled(scaled)).var(axis=0).sum()), 1e-6)
        weight = OWN_WEIGHT * np.sqrt(learned_variance * len(sample) / (energy.sum() or 1.0))
        return SearchEncoder(model, np.ascontiguousarray(weight * axes.T, scaled.dtype))

    @property
    def dimension(self) -> int:
        return len(self.model.intercept) + self.projection.shape[1]

    def encode(self, rows: Array) -> Array:
        """Search vectors (m, dimension) as float32, for rows (m, d)."""
        scaled = self.model.scale(rows)
        return np.concatenate(
            [unit(self.model.from_scaled(scaled)), scaled @ self.projection], axis=1, dtype=np.float32
        )

    def digest(self) -> str:
        """Equal only for the same model."""
        digest = xxh3_64()
        for array in self.arrays().values():
            digest.update(array.tobytes())
        return digest.hexdigest()

    def arrays(self) -> dict[str, Array]:
        return {**self.model.arrays(), "projection": self.projection}

    @staticmethod
    def restore(description: Mapping[str, Any], arrays: Mapping[str, Array]) -> "SearchEncoder":
        return SearchEncoder(Model.restore(description, arrays), arrays["projection"])

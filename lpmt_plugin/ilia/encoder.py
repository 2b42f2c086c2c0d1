"""Encodes a row or a query as its search vector. ``search_vector`` explains and fits it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64

from lpmt_plugin.ilia.model import Model, unit
from lpmt_plugin.kernels.arrays import Array


@dataclass(frozen=True, eq=False)
class SearchEncoder:
    """x ↦ [unit(z(x)), scaled(x)·projection]."""

    model: Model
    projection: Array  # (d, c), already weighted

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

    def describe(self) -> dict[str, Any]:
        return self.model.describe()

    def arrays(self) -> dict[str, Array]:
        return {**self.model.arrays(), "projection": self.projection}

    @staticmethod
    def restore(description: Mapping[str, Any], arrays: Mapping[str, Array]) -> "SearchEncoder":
        return SearchEncoder(Model.restore(description, arrays), arrays["projection"])

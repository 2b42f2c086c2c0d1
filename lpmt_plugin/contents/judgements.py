"""The judged queries that an index has learned from."""

from dataclasses import dataclass

import numpy as np

from lpmt_plugin.ann.beam import NO_SEARCH_GRAPH, search_all
from lpmt_plugin.contents.space import Space
from lpmt_plugin.kernels.arrays import Array

_ROUNDING = 0.01
"""Two vectors are one query if they differ by less than this share of their length, as after a text file."""


@dataclass(frozen=True, eq=False)
class Judgements:
    vectors: Array  # (m, d) float32, in the store's own coordinates

    def has_queries(self, vectors: Array, space: Space) -> Array:
        own, _ = space.prepare(self.vectors)
        asked, _ = space.prepare(vectors)
        nearest = own[search_all(own, NO_SEARCH_GRAPH, asked, 1)[:, 0]]
        return np.linalg.norm(asked - nearest, axis=1) <= _ROUNDING * np.linalg.norm(asked, axis=1)

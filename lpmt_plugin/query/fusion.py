"""Reciprocal rank fusion (Cormack, Clarke and Büttcher 2009), made so that its pages join up.

    fused(row) = Σ over the rankings that hold the row of 1 / (60 + its rank)

That sum depends on how deep the rankings are read. So the first 10 places are decided by the rankings' first 10 rows,
as in LanceDB's own top 10, the places up to 20 by their first 20, and so on by doubling.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TypeVar

import numpy as np

from lpmt_plugin.kernels.arrays import Array

T = TypeVar("T", bound=Hashable)

_DAMPING, _FIRST_DEPTH = 60, 10


def fusion_depths(k: int) -> list[int]:
    """The depths to which the rankings are read for the first k places."""
    return [_FIRST_DEPTH << doubling for doubling in range(((k - 1) // _FIRST_DEPTH).bit_length() + 1)]


def fused(tiers: Sequence[Sequence[Sequence[T]]], k: int) -> tuple[list[T], Array]:
    """The best k ids and their ascending scores, given the rankings at each of ``fusion_depths(k)``.

    A row that is first in every ranking scores 0.
    """
    placed: dict[T, float] = {}
    for depth, rankings in zip(fusion_depths(k), tiers, strict=True):
        sums: dict[T, float] = defaultdict(float)
        for ranking in rankings:
            for rank, id_ in enumerate(dict.fromkeys(ranking[:depth]), start=1):
                sums[id_] += 1 / (_DAMPING + rank)
        rest = sorted((id_ for id_ in sums if id_ not in placed), key=lambda id_: -sums[id_])
        placed |= {id_: sums[id_] for id_ in rest[: depth - len(placed)]}
    scores = 1 - np.array(list(placed.values())[:k]) * (_DAMPING + 1) / len(tiers[0])
    return list(placed)[:k], np.maximum.accumulate(scores.clip(0)).astype(np.float32)

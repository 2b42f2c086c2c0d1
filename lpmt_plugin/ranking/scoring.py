"""What the kernels of both rankings share: the query's settings, and the state of a stream of rows."""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.kernels.arrays import Array

FRONTIER, QUEUED, SETTLED = range(3)
"""The first counts of ``Waiting.progress``: the sizes of the walk's heap and of its own, and the nodes settled."""


class Blend(NamedTuple):
    """The query settings as the kernels take them."""

    exponent: float  # p
    walk_weight: float  # 1 − θ; 0 stands for plain order
    distance_weight: float  # θ/d̄
    guard: bool
    group_weight: float  # γ; 0 leaves the group order out
    expansion_weight: float  # w
    noise_threshold: float


class Waiting(NamedTuple):
    """The nodes that are scored but not yet released, and how far the stream has come."""

    heap: Array  # (n,) int64 of (score, entry)
    entries: Array  # (n,) int64 of (distance, node), in the order in which the walk settled them
    tied: Array  # (rows,) int64 of (distance, row): the rows of the nodes that share the lowest score
    progress: Array  # (8,) int64: what a kernel keeps between calls

    @staticmethod
    def for_rows(total: int) -> "Waiting":
        return Waiting(*(np.empty(size, np.int64) for size in (total, total, total, 8)))

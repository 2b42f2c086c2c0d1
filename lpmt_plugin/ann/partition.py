"""Divides rows into overlapping parts by k-means, as DiskANN's merged build does (Subramanya et al. 2019).

A row belongs to the parts of its two nearest centres, and the nearest is its *home*.
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.beam import NO_SEARCH_GRAPH, search_all
from lpmt_plugin.ann.codes import Codec
from lpmt_plugin.kernels.arrays import Array, evenly_spaced, row_blocks
from lpmt_plugin.runtime.executor import Executor, limited_blas

_SAMPLE_PER_PART, _FEWEST_ROWS_PER_PART = 512, 256


class Partition(NamedTuple):
    centres: Array  # (parts, d) in the stored form; none if there is one part
    homes: Array  # (n,) uint32
    members: list[Array]  # each part's rows, ascending

    @staticmethod
    def whole(stored: Array) -> "Partition":
        return Partition(stored[:0], np.zeros(len(stored), np.uint32), [np.arange(len(stored))])


def partition(vectors: Array, stored: Array, codec: Codec, parts: int, executor: Executor) -> Partition:
    """At most ``parts`` parts of the rows, given both their float32 and their stored form."""
    if (parts := min(parts, len(vectors) // _FEWEST_ROWS_PER_PART)) <= 2:  # each of two would hold every row
        return Partition.whole(stored)
    from sklearn.cluster import KMeans

    rows = evenly_spaced(len(vectors), _SAMPLE_PER_PART * parts)
    with limited_blas(executor.threads):
        means = KMeans(parts, init="random", n_init=1, max_iter=20, random_state=0).fit(vectors[rows])
    centres = codec.encode(means.cluster_centers_.astype(np.float32))
    # A centre that is nearest to no row would give a part with no entry.
    centres = centres[np.unique(search_all(centres, NO_SEARCH_GRAPH, stored[rows], 1))]

    def block(start: int, stop: int) -> Array:
        # A query picks its part by the same kernel, so a copy of a row starts in that row's home.
        return search_all(centres, NO_SEARCH_GRAPH, stored[start:stop], min(2, len(centres)))

    nearest = np.concatenate(list(executor.map("partition", block, row_blocks(len(vectors)))))
    by_part = np.argsort(nearest.ravel(), kind="stable") // nearest.shape[1]
    return Partition(
        centres, nearest[:, 0].copy(), np.split(by_part, np.bincount(nearest.ravel()).cumsum()[:-1])
    )

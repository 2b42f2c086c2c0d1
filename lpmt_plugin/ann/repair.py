"""Neighbour lists for a collection that changed a little, from the lists it had before."""

import numpy as np

from lpmt_plugin._util.arrays import Array, join_each, row_blocks
from lpmt_plugin._util.executor import Executor
from lpmt_plugin.ann.beam import MISSING
from lpmt_plugin.ann.neighbors import (
    EXACT_ROWS,
    Neighbors,
    completed,
    exact_candidates,
    exact_neighbors,
    nearest_block,
    nearest_of,
)

MOST_SEARCHED = 16_384
"""Beyond this many rows, comparing each with the whole collection is slower than a fresh search."""


def repair_neighbors(
    vectors: Array, old_lists: Array, new_node: Array, count: int, executor: Executor
) -> Neighbors | None:
    """The repaired lists, or None where a fresh search is the better way.

    New rows, and rows that lost over a third of their list, are compared with every row. Other rows keep their
    list, admit new rows that are nearer, and fill gaps from their neighbours' lists.

    Args:
        vectors: (n, d), the collection now.
        old_lists: (n₀, k₀), the lists before.
        new_node: (n₀,) uint32, where each earlier row is now, or ``MISSING``.
    """
    total = len(vectors)
    if total <= EXACT_ROWS or old_lists.shape[1] < count:
        return None
    everything, survives = np.arange(total), new_node != MISSING
    carried = np.full((total, old_lists.shape[1]), MISSING, np.uint32)
    carried[new_node[survives]] = new_node[old_lists[survives]]
    added = np.setdiff1d(everything, new_node[survives])
    lost = (carried == MISSING).sum(axis=1)
    search_again = lost > old_lists.shape[1] // 3
    if search_again.sum() > min(MOST_SEARCHED, total // 8):
        return None

    lists = nearest_of(vectors, everything, carried, count, executor)
    admitted = exact_candidates(vectors, everything, added, count, executor, lists.distances[:, -1])
    joined = np.flatnonzero(admitted[:, 0] != MISSING)
    lists.nodes[joined], lists.distances[joined] = nearest_of(
        vectors, joined, np.hstack([lists.nodes[joined], admitted[joined]]), count, executor
    )
    lists.nodes[search_again], lists.distances[search_again] = exact_neighbors(
        vectors, np.flatnonzero(search_again), count, executor
    )
    gapped = np.flatnonzero((lost > 0) & ~search_again)
    if len(gapped):
        blocks = row_blocks(len(gapped))
        filled = executor.local().map("", _search_two_hops, blocks, vectors, gapped, lists.nodes, carried)
        lists.nodes[gapped], lists.distances[gapped] = join_each(filled, len(gapped))
    return completed(vectors, lists, executor)


def _search_two_hops(
    start: int, stop: int, vectors: Array, rows: Array, lists: Array, carried: Array
) -> Neighbors:
    rows = rows[start:stop]
    stepping_stones = np.where(carried[rows] == MISSING, rows[:, None], carried[rows])
    candidates = np.hstack([lists[rows], lists[stepping_stones].reshape(len(rows), -1)])
    return nearest_block(0, len(rows), vectors, rows, candidates, lists.shape[1])

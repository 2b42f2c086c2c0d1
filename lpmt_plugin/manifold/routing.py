"""Makes a proximity graph fit to propose a query's candidates, and reads neighbour lists off it."""

import numpy as np
from scipy.sparse import csr_array

from lpmt_plugin.arrays import Array, evenly_spaced, join_each, row_blocks
from lpmt_plugin.executor import Executor
from lpmt_plugin.manifold.beam import Routes, search_all
from lpmt_plugin.manifold.hnsw import Roads
from lpmt_plugin.manifold.neighbors import Neighbors, completed, exact_neighbors, nearest_block, recall

EFFORTS = (24, 32, 48, 64)
"""Widths of beam. A wider one than these would be no quicker than the store's own search."""

_SAMPLE, _COMPARED, _LEAST_RECALL = 256, 16, 0.98


def least_effort(vectors: Array, roads: Roads, executor: Executor) -> int | None:
    """The narrowest beam that finds 98% of a new query's 16 nearest rows; None if none of ``EFFORTS`` does.

    A stored row stands in for a new query, by being barred from its own search.
    """
    rows = np.setdiff1d(evenly_spaced(len(vectors), _SAMPLE), [roads.entry])
    true, routes = exact_neighbors(vectors, rows, _COMPARED, executor).nodes, Routes.of(roads, 0)
    for effort in EFFORTS:
        found = search_all(vectors, routes._replace(effort=effort), vectors[rows], _COMPARED, avoided=rows)
        if recall(true, found) >= _LEAST_RECALL:
            return effort
    return None


def survey(
    vectors: Array, roads: Roads, effort: int, count: int, executor: Executor
) -> tuple[Neighbors, Routes]:
    """Search for every row from the entry, which gives its ``count`` neighbours.

    A row that its own search misses gets a detour from the row at which that search ended. A query equal to it
    makes the same search, and so always arrives.
    """
    total, effort = len(vectors), max(effort, count + 1)
    blocks = executor.map(
        "neighbours", _survey_block, row_blocks(total, 1024), vectors, *Routes.of(roads, effort), count
    )
    nodes, distances, arrived = join_each(blocks, total)
    missed = np.flatnonzero(arrived != np.arange(total)).astype(np.int32)
    detours = csr_array(
        (np.ones(len(missed), np.bool_), (arrived[missed].astype(np.int32), missed)), (total, total)
    )
    return completed(vectors, Neighbors(nodes, distances), executor), Routes.of(roads, effort, detours)


def _survey_block(
    start: int, stop: int, vectors: Array, offsets: Array, targets: Array, entry: int, effort: int, count: int
) -> tuple[Array, Array, Array]:
    routes, rows = Routes(offsets, targets, entry, effort), np.arange(start, stop)
    found = search_all(vectors, routes, vectors[start:stop], count + 1)
    arrived = found[:, 0].copy()
    # A search that went astray says little of the row's neighbours, so it is made again from the row itself.
    astray = rows[arrived != rows]
    found[astray - start] = search_all(vectors, routes, vectors[astray], count + 1, starts=astray)
    return *nearest_block(0, len(rows), vectors, rows, found, count), arrived

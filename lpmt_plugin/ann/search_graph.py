"""Makes a proximity graph fit to propose a query's candidates, and reads neighbour lists off it."""

import numpy as np
from scipy.sparse import csr_array

from lpmt_plugin._util.arrays import Array, evenly_spaced, join_each, row_blocks
from lpmt_plugin._util.executor import Executor
from lpmt_plugin.ann.beam import SearchGraph, search_all
from lpmt_plugin.ann.hnsw import ProximityGraph
from lpmt_plugin.ann.neighbors import Neighbors, completed, exact_neighbors, nearest_block, recall

BEAM_WIDTHS = (24, 32, 48, 64)
"""Widths of beam. A wider one than these would be no quicker than the store's own search."""

_SAMPLE, _COMPARED, _LEAST_RECALL = 256, 16, 0.98


def narrowest_beam(vectors: Array, graph: ProximityGraph, executor: Executor) -> int | None:
    """The narrowest beam that finds 98% of a new query's 16 nearest rows; None if none of ``BEAM_WIDTHS`` does.

    A stored row stands in for a new query, by being barred from its own search.
    """
    rows = np.setdiff1d(evenly_spaced(len(vectors), _SAMPLE), [graph.entry])
    true, search_graph = exact_neighbors(vectors, rows, _COMPARED, executor).nodes, SearchGraph.of(graph, 0)
    for beam_width in BEAM_WIDTHS:
        found = search_all(
            vectors, search_graph._replace(beam_width=beam_width), vectors[rows], _COMPARED, avoided=rows
        )
        if recall(true, found) >= _LEAST_RECALL:
            return beam_width
    return None


def search_every_row(
    vectors: Array, graph: ProximityGraph, beam_width: int, count: int, executor: Executor
) -> tuple[Neighbors, SearchGraph]:
    """Search for every row from the entry, which gives its ``count`` neighbours.

    A row that its own search misses gets a detour from the row at which that search ended. A query equal to it
    makes the same search, and so always arrives.
    """
    total, beam_width = len(vectors), max(beam_width, count + 1)
    blocks = executor.map(
        "neighbours",
        _search_block,
        row_blocks(total, 1024),
        vectors,
        *SearchGraph.of(graph, beam_width),
        count,
    )
    nodes, distances, arrived = join_each(blocks, total)
    missed = np.flatnonzero(arrived != np.arange(total)).astype(np.int32)
    detours = csr_array(
        (np.ones(len(missed), np.bool_), (arrived[missed].astype(np.int32), missed)), (total, total)
    )
    return completed(vectors, Neighbors(nodes, distances), executor), SearchGraph.of(
        graph, beam_width, detours
    )


def _search_block(
    start: int,
    stop: int,
    vectors: Array,
    offsets: Array,
    targets: Array,
    entry: int,
    beam_width: int,
    count: int,
) -> tuple[Array, Array, Array]:
    search_graph, rows = SearchGraph(offsets, targets, entry, beam_width), np.arange(start, stop)
    found = search_all(vectors, search_graph, vectors[start:stop], count + 1)
    arrived = found[:, 0].copy()
    # A search that went astray says little of the row's neighbours, so it is made again from the row itself.
    astray = rows[arrived != rows]
    found[astray - start] = search_all(vectors, search_graph, vectors[astray], count + 1, starts=astray)
    return *nearest_block(0, len(rows), vectors, rows, found, count), arrived

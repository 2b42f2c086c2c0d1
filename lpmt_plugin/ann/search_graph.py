"""Makes a proximity graph fit to find a query's neighbours, and reads each row's neighbour list off it."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from lpmt_plugin._util.arrays import Array, evenly_spaced, join_each, row_blocks
from lpmt_plugin._util.executor import Executor
from lpmt_plugin.ann.beam import MISSING, SearchGraph, search_all
from lpmt_plugin.ann.hnsw import ProximityGraph, build_hnsw_graph
from lpmt_plugin.ann.neighbors import EXACT_ROWS, Neighbors, completed, exact_neighbors, nearest_block, recall

LENT_BEAM_WIDTHS = (24, 32, 48, 64)
"""A store's graph that needs a wider beam than these is not worth borrowing."""

OWN_BEAM_WIDTHS = (*LENT_BEAM_WIDTHS, 96, 128, 192)

_SAMPLE, _COMPARED, _LEAST_RECALL = 256, 16, 0.98
_MOST_SCANNED_VALUES = 2**19
_LINKS_BETWEEN_SHARDS = 8


def is_scanned_quickly(vectors: Array) -> bool:
    """Whether measuring every row takes about as long as searching a graph would."""
    return len(vectors) <= 256 or (len(vectors) <= EXACT_ROWS and vectors.size <= _MOST_SCANNED_VALUES)


def new_graph(vectors: Array, ef_construction: int, executor: Executor) -> ProximityGraph:
    """An HNSW graph of the rows.

    On a cluster, each node builds the graph of a shard, which is every s-th row. The first shard then serves as an
    upper layer: each of the others is linked both ways with its rows' nearest in the first.
    """
    shards = executor.shards if len(vectors) > EXACT_ROWS else 1
    shared = (vectors, shards, ef_construction, executor.threads_per_shard())
    graphs = list(executor.map("search graph", _shard_graph, row_blocks(shards, 1), *shared))
    links = sum((graph.links for graph in graphs[1:]), graphs[0].links)
    if shards > 1:
        first = SearchGraph.of(graphs[0], OWN_BEAM_WIDTHS[0])
        found = np.concatenate(
            list(executor.map("", _nearest_block, row_blocks(len(vectors)), vectors, *first))
        )
        rows, places = np.nonzero(found != MISSING)
        across = csr_array((np.ones(len(rows), np.bool_), (rows, found[rows, places])), links.shape)
        links = links + across + across.T
    return ProximityGraph(links, graphs[0].entry)


def _shard_graph(
    shard: int, _: int, vectors: Array, shards: int, ef_construction: int, threads: int
) -> ProximityGraph:
    graph = build_hnsw_graph(vectors[shard::shards], threads, ef_construction)
    return graph if shards == 1 else graph.merged(np.arange(shard, len(vectors), shards), len(vectors))


def _nearest_block(
    start: int, stop: int, vectors: Array, offsets: Array, targets: Array, entry: int, beam_width: int
) -> Array:
    graph = SearchGraph(offsets, targets, entry, beam_width)
    return search_all(vectors, graph, vectors[start:stop], _LINKS_BETWEEN_SHARDS)


def narrowest_beam(
    vectors: Array, graph: ProximityGraph, widths: Sequence[int], executor: Executor
) -> int | None:
    """The first of ``widths`` that finds 98% of a new query's 16 nearest rows; None if none does.

    A stored row stands in for a new query, by being barred from its own search.
    """
    rows = np.setdiff1d(evenly_spaced(len(vectors), _SAMPLE), [graph.entry])
    true, search_graph = exact_neighbors(vectors, rows, _COMPARED, executor).nodes, SearchGraph.of(graph, 0)
    for width in widths:
        found = search_all(
            vectors, search_graph._replace(beam_width=width), vectors[rows], _COMPARED, avoided=rows
        )
        if recall(true, found) >= _LEAST_RECALL:
            return width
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

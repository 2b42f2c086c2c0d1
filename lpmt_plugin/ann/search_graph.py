"""Makes a proximity graph fit to find a query's neighbours, and reads each row's neighbour list off it.

The rows are one part, or several that overlap. Each part is a task that holds and searches only its own rows.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack, vstack

from lpmt_plugin.ann.beam import MISSING, SearchGraph, search_all
from lpmt_plugin.ann.codes import Codec
from lpmt_plugin.ann.hnsw import ProximityGraph, build_hnsw_graph
from lpmt_plugin.ann.neighbors import (
    EXACT_ROWS,
    Neighbors,
    completed,
    exact_neighbors,
    merge_lists,
    nearest_block,
    recall,
)
from lpmt_plugin.ann.partition import Partition
from lpmt_plugin.kernels.arrays import Array, evenly_spaced, frozen, join_each, row_blocks
from lpmt_plugin.runtime.executor import Executor, Progress

LENT_BEAM_WIDTHS = (24, 32, 48, 64)
"""A store's graph that needs a wider beam than these is not worth borrowing."""

OWN_BEAM_WIDTHS = (*LENT_BEAM_WIDTHS, 96, 128, 192)

_SAMPLE, _COMPARED, _LEAST_RECALL = 256, 16, 0.98
_MOST_SCANNED_VALUES = 2**19


class Effort(NamedTuple):
    """How carefully a graph is built, and the beam widths to choose from."""

    ef_construction: int
    beam_widths: Sequence[int]


class SearchedPart(NamedTuple):
    """What a part's task found, with its m rows numbered from 0."""

    neighbors: Neighbors  # (m, count); a list may be short
    links: csr_array  # (rows at home, 2m) bool: links, then detours
    entry: int
    beam_width: int


def is_scanned_quickly(rows: int, dimension: int) -> bool:
    """Whether measuring every row takes about as long as searching a graph would."""
    return rows <= 256 or (rows <= EXACT_ROWS and rows * dimension <= _MOST_SCANNED_VALUES)


def narrowest_beam(
    vectors: Array, graph: ProximityGraph, widths: Sequence[int], executor: Executor
) -> int | None:
    """The first of ``widths`` that finds 98% of a new query's 16 nearest rows; None if none does.

    A stored row stands in for a new query, by being barred from its own search.
    """
    rows = np.setdiff1d(evenly_spaced(len(vectors), _SAMPLE), [graph.entry])
    true = exact_neighbors(vectors, rows, _COMPARED, executor).nodes
    search_graph = SearchGraph.of(graph, 0)
    for width in widths:
        found = search_all(vectors, search_graph, vectors[rows], width, avoided=rows)
        if recall(true, found[:, :_COMPARED]) >= _LEAST_RECALL:
            return width
    return None


def search_new_graph(
    vectors: Array, codec: Codec, parts: Partition, count: int, effort: Effort, executor: Executor
) -> tuple[Neighbors, SearchGraph]:
    """Build and search an HNSW graph of each part, and join the results."""
    whole = len(parts.members) == 1
    tasks = (
        (vectors if whole else vectors[rows], codec, parts.homes[rows] == part, count, effort)
        for part, rows in enumerate(parts.members)
    )
    if whole:
        return joined(
            vectors, parts, iter([search_part(*next(tasks), executor.threads, executor.progress)]), executor
        )
    return joined(
        vectors, parts, executor.map_large("neighbours", search_part, tasks, len(parts.members)), executor
    )


def search_part(
    vectors: Array,
    codec: Codec,
    at_home: Array,
    count: int,
    effort: Effort,
    threads: int,
    progress: Progress | None = None,
) -> SearchedPart:
    """One part's task."""
    executor, width = Executor(threads, progress), None
    executor.progress("search graph", 0, 1)
    graph = build_hnsw_graph(vectors, threads, effort.ef_construction)
    executor.progress("search graph", 1, 1)
    if len(effort.beam_widths) > 1 and len(vectors) > 2 * _COMPARED:
        width = narrowest_beam(vectors, graph, effort.beam_widths, executor)
    return search_every_row(vectors, codec, graph, at_home, width or effort.beam_widths[-1], count, executor)


def search_every_row(
    vectors: Array,
    codec: Codec,
    graph: ProximityGraph,
    at_home: Array,
    beam_width: int,
    count: int,
    executor: Executor,
) -> SearchedPart:
    """Find each row's ``count`` neighbours, and make sure that a search from the entry finds each row at home.

    That search keeps to the rows at home, as a query's does until it has settled. A row that it misses gets a detour
    from the row at which it ended. A query equal to the row makes the same search, and so always arrives.
    """
    total, beam_width, stored = len(vectors), max(beam_width, count + 1), codec.encode_all(vectors)
    whole = inner = SearchGraph.of(graph, beam_width)
    links, outward = graph.links, csr_array((total, total), dtype=np.bool_)
    if not at_home.all():
        links, outward = (graph.links @ diags_array(mask, dtype=np.bool_) for mask in (at_home, ~at_home))
        best_linked = np.where(at_home, np.diff(links.indptr), -1).argmax()
        inner = SearchGraph.of(ProximityGraph(links, int(best_linked)), beam_width)

    def block(start: int, stop: int) -> tuple[Array, Array, Array]:
        rows, found = np.arange(start, stop), np.empty((stop - start, count + 1), np.uint32)
        own, arrived = at_home[start:stop], rows.copy()
        found[own] = search_all(stored, inner, stored[rows[own]], count + 1)
        arrived[own] = found[own, 0]
        # A search that went astray, or kept to the rows at home, says little of the row's neighbours. So it is made
        # again from the row itself.
        again = rows[(arrived != rows) | (inner is not whole)]
        found[again - start] = search_all(stored, whole, stored[again], count + 1, starts=again)
        return *nearest_block(0, len(rows), frozen(vectors), rows, found, count), arrived.astype(np.int32)

    nodes, distances, arrived = join_each(executor.map("neighbours", block, row_blocks(total, 1024)), total)
    missed = np.flatnonzero(arrived != np.arange(total)).astype(np.int32)
    detours = outward + csr_array((np.ones(len(missed), np.bool_), (arrived[missed], missed)), (total, total))
    both = hstack([links, detours], format="csr")
    return SearchedPart(
        Neighbors(nodes, distances), both if inner is whole else both[at_home], *inner.entries[0].tolist()
    )


def joined(
    vectors: Array, parts: Partition, results: Iterator[SearchedPart], executor: Executor
) -> tuple[Neighbors, SearchGraph]:
    """Each row's nearest from all its parts, and the graph in which each row has the links from its home."""
    if len(parts.members) == 1:
        lists, links, *entry = next(results)
        entries = [entry]
    else:
        total, pieces, entries = len(vectors), [], []
        for part, (rows, found) in enumerate(zip(parts.members, results, strict=True)):
            if part == 0:
                shape = (total, found.neighbors.nodes.shape[1])
                lists = Neighbors(np.full(shape, MISSING, np.uint32), np.full(shape, np.inf, np.float32))
            merge_lists(rows, *map(frozen, found.neighbors), lists)
            own = found.links
            targets = np.concatenate([rows, rows + total])[own.indices].astype(np.min_scalar_type(-2 * total))
            pieces.append(csr_array((own.data, targets, own.indptr), (own.shape[0], 2 * total)))
            entries.append([rows[found.entry], found.beam_width])
        links = vstack(pieces, format="csr")[np.argsort(np.argsort(parts.homes, kind="stable"))]
    graph = SearchGraph.joined(links.indptr, links.indices, np.array(entries), parts.centres)
    return completed(vectors, lists, executor), graph

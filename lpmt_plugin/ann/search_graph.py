"""Makes a proximity graph fit to find a query's neighbours, and reads each row's neighbour list off it.

Each part is a task. It builds a graph of its own rows, and searches that for them and for the rows that visit it. A
row's list is the nearest of all that it found, and its nearest finds in other parts become its detours.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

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
from lpmt_plugin.ann.partition import NO_PART, Partition, rows_by_part
from lpmt_plugin.kernels.arrays import Array, evenly_spaced, frozen, join_each, offsets_of, row_blocks
from lpmt_plugin.runtime.executor import Block, Executor, Selection, Task
from lpmt_plugin.runtime.workspace import Workspace

LENT_BEAM_WIDTHS = (24, 32, 48, 64)
"""A store's graph that needs a wider beam than these is not worth borrowing."""

OWN_BEAM_WIDTHS = (*LENT_BEAM_WIDTHS, 96, 128, 192)

_SAMPLE, _COMPARED, _LEAST_RECALL = 256, 16, 0.98
_MOST_SCANNED_VALUES = 2**19
_DETOURS_PER_VISIT = 3
_BLOCK = 8192


class Effort(NamedTuple):
    """How carefully a graph is built, and the beam widths to choose from."""

    ef_construction: int
    beam_widths: Sequence[int]


class SearchedPart(NamedTuple):
    """What a part's task found, or all the parts' end to end. Nodes have their numbers in the whole graph."""

    nodes: Array  # (own rows, count): their neighbours within the part; a list may be short
    distances: Array
    visit_nodes: Array  # (visitors, count): likewise
    visit_distances: Array
    degrees: Array  # (own rows,) uint32: how many targets each has
    targets: Array  # as in ``SearchGraph``
    entries: Array  # likewise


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


def search_parts(
    vectors: Array,
    codec: Codec,
    partition: Partition,
    count: int,
    effort: Effort,
    workspace: Workspace,
    lent: ProximityGraph | None = None,
) -> tuple[Neighbors, SearchGraph]:
    """Each row's ``count`` neighbours, and the search graph. A single part may use a ``lent`` graph."""
    parts = len(partition.bounds)
    blocks = row_blocks(len(vectors), _BLOCK)
    visitors = rows_by_part((partition.visits[start:stop] for start, stop in blocks), parts)

    def task_of(part: int) -> Task:
        own = np.arange(*partition.bounds[part], dtype=np.uint32)
        held = vectors if parts == 1 else Selection(vectors, np.concatenate([own, visitors[part]]))
        return held, partition.bounds[part], len(vectors), codec, count, effort, lent

    found = SearchedPart(*workspace.run("neighbours", _search_part, task_of, parts))
    nodes, distances, degrees, targets = found.nodes, found.distances, found.degrees, found.targets
    if parts > 1 or (nodes[:, -1] == MISSING).any():
        joining = _Joining(vectors, partition, visitors, found)
        nodes, distances, degrees, targets = workspace.write(
            "joining", lambda block: joining.block(*blocks[block]), len(blocks)
        )
    graph = SearchGraph.joined(
        offsets_of(degrees, workspace.folder), targets, found.entries, partition.centres
    )
    return Neighbors(nodes, distances), graph


def _search_part(
    vectors: Array,
    bounds: Block,
    total: int,
    codec: Codec,
    count: int,
    effort: Effort,
    graph: ProximityGraph | None,
    executor: Executor,
) -> SearchedPart:
    """``vectors`` are the part's own, which are the nodes ``bounds`` of ``total``, and then its visitors'.

    A search from the entry must find each own row. One that it misses gets a detour from the row at which it ended.
    A query equal to the row makes the same search, and so always arrives.
    """
    first, size = bounds[0], bounds[1] - bounds[0]
    if graph is None:
        executor.progress("search graph", 0, 1)
        graph = build_hnsw_graph(vectors[:size], executor.threads, effort.ef_construction)
        executor.progress("search graph", 1, 1)
    width = None
    if len(effort.beam_widths) > 1 and size > 2 * _COMPARED:
        width = narrowest_beam(vectors[:size], graph, effort.beam_widths, Executor(executor.threads))
    search_graph = SearchGraph.of(graph, max(width or effort.beam_widths[-1], count + 1))
    # A visitor takes only a few of its neighbours from this part, so half the beam costs it little recall.
    visit_graph = search_graph._replace(
        entries=frozen(np.array([[graph.entry, search_graph.beam_width // 2]]))
    )
    stored = codec.encode(vectors)

    def block(start: int, stop: int) -> tuple[Array, Array, Array]:
        rows = np.arange(start, stop)
        searched = search_graph if start < size else visit_graph
        found = search_all(stored[:size], searched, stored[start:stop], count + 1)
        arrived = found[:, 0].copy()
        # A search that went astray says little of the row's neighbours, so it is made again from the row itself.
        lost = rows[(arrived != rows) & (rows < size)]
        found[lost - start] = search_all(stored[:size], search_graph, stored[lost], count + 1, starts=lost)
        nodes, distances = nearest_block(0, len(rows), vectors, rows, found, count)
        nodes[nodes != MISSING] += np.uint32(first)
        return nodes, distances, arrived

    blocks = executor.map("neighbours", block, row_blocks(len(vectors), 1024))
    nodes, distances, arrived = join_each(blocks, len(vectors))
    lost = np.flatnonzero(arrived[:size] != np.arange(size))
    links = graph.links
    degrees, targets = _with_detours(
        np.diff(links.indptr),
        links.indices.astype(np.uint32) + np.uint32(first),
        arrived[lost],
        total + first + lost,
    )
    entries = search_graph.entries + np.array([first, 0])
    return SearchedPart(
        nodes[:size], distances[:size], nodes[size:], distances[size:], degrees, targets, entries
    )


def _with_detours(degrees: Array, targets: Array, sources: Array, detours: Array) -> tuple[Array, Array]:
    """The degrees and the targets, with each of ``detours`` at the end of its source's list."""
    order = np.argsort(sources, kind="stable")
    ends = np.cumsum(degrees, dtype=np.int64)[sources[order]]
    added = np.bincount(sources, minlength=len(degrees))
    return (degrees + added).astype(np.uint32), np.insert(targets, ends, detours[order])


class _Joining:
    """Gives each row the nearest of all that it found, and its detours to other parts."""

    def __init__(
        self, vectors: Array, partition: Partition, visitors: list[Array], found: SearchedPart
    ) -> None:
        self._vectors = vectors
        self._visits = partition.visits
        self._visitors = visitors
        self._found = found
        self._first_visits = offsets_of(list(map(len, visitors)))
        sizes = [found.degrees[start:stop].sum() for start, stop in row_blocks(len(vectors), _BLOCK)]
        self._first_targets = offsets_of(sizes)

    def block(self, start: int, stop: int) -> tuple[Array, ...]:
        found = self._found
        lists = Neighbors(found.nodes[start:stop].copy(), found.distances[start:stop].copy())
        sources = [np.empty(0, np.uint32)]
        detours = [np.empty(0, np.uint32)]
        for part in np.setdiff1d(self._visits[start:stop], [NO_PART]):
            low, high = np.searchsorted(self._visitors[part], np.array([start, stop], np.uint32))
            rows = self._visitors[part][low:high] - np.uint32(start)
            visits = slice(self._first_visits[part] + low, self._first_visits[part] + high)
            merge_lists(rows, found.visit_nodes[visits], found.visit_distances[visits], lists)
            nearest = found.visit_nodes[visits, :_DETOURS_PER_VISIT]
            sources.append(rows[np.nonzero(nearest != MISSING)[0]])
            detours.append(nearest[nearest != MISSING] + np.uint32(len(self._vectors)))
        targets = found.targets[slice(*self._first_targets[start // _BLOCK :][:2])]
        links = _with_detours(
            found.degrees[start:stop], targets, np.concatenate(sources), np.concatenate(detours)
        )
        return *completed(self._vectors, lists, Executor(1), start), *links

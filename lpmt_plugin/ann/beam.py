"""Beam search over a proximity graph, as in the bottom layer of HNSW (Malkov and Yashunin 2020)."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from lpmt_plugin._util.arrays import Array, frozen
from lpmt_plugin._util.intrinsics import prefetch
from lpmt_plugin._util.jit import inlined_kernel, kernel
from lpmt_plugin._util.tables import prefetch_first
from lpmt_plugin.ann.distances import squared_distances
from lpmt_plugin.ann.hnsw import ProximityGraph
from lpmt_plugin.ann.shortlist import (
    EMPTY,
    Shortlist,
    add_unseen,
    admit,
    first_unexpanded,
    node_at,
    restart,
    set_expanded,
)

NOBODY = -1
MISSING = 2**32 - 1
"""Pads a list that is short."""

_SCANNED = 64
"""How many nodes a scan measures at a time."""


class SearchGraph(NamedTuple):
    """A ``ProximityGraph`` as the kernels read it, with the beam width that it needs. No offsets means no graph.

    A target of n + j, at the end of a list, is a detour to node j. Detours are closed until a search has settled
    without them, so adding one cannot lead any search astray.

    A graph that was built in parts has an entry for each, and a search begins in the part with the nearest centre.
    The links between parts are detours.
    """

    offsets: Array  # (n + 1,) int64
    targets: Array  # uint32
    entries: Array  # (parts, 2) int64: a node, and the width of a search that begins there
    centres: Array  # (parts, d) as the vectors are stored; none if there is one part
    beam_width: int  # the greatest of the widths; 0 if there is no graph

    @staticmethod
    def of(graph: ProximityGraph, beam_width: int, detours: csr_array | None = None) -> "SearchGraph":
        links = graph.links if detours is None else hstack([graph.links, detours], format="csr")
        return SearchGraph.joined(
            links.indptr, links.indices, np.array([[graph.entry, beam_width]]), _NO_CENTRES
        )

    @staticmethod
    def joined(offsets: Array, targets: Array, entries: Array, centres: Array) -> "SearchGraph":
        arrays: tuple[Array, Array, Array, Array] = (
            np.asarray(offsets, np.int64),
            np.asarray(targets, np.uint32),
            entries.astype(np.int64),
            centres,
        )
        return SearchGraph._make([*map(frozen, arrays), int(entries[:, 1].max())])

    def over(self, vectors: Array) -> "SearchGraph":
        """With ``centres`` of the vectors' type even if there are none, so that kernels have one signature."""
        return self if len(self.centres) else self._replace(centres=frozen(vectors[:0]))


_NO_CENTRES = np.zeros((0, 0), np.float32)
NO_SEARCH_GRAPH = SearchGraph.joined(np.zeros(0), np.zeros(0), np.zeros((1, 2)), _NO_CENTRES)


@inlined_kernel
def _measure(
    vectors: Array, graph: SearchGraph, shortlist: Shortlist, width: int, count: int, query: Array
) -> None:
    """Measure the ``count`` fresh nodes, and offer them to the shortlist."""
    nodes, parts = shortlist.fresh[:count], (vectors, vectors[:0])
    for node in nodes:
        prefetch(graph.offsets, node)
    prefetch_first(parts, nodes)
    squared_distances(parts, nodes, query, shortlist.distances)
    admit(shortlist, width, count, graph.offsets, graph.targets)


@kernel
def _scan(vectors: Array, graph: SearchGraph, shortlist: Shortlist, width: int, query: Array) -> None:
    """Offer every row."""
    restart(shortlist, width)
    for first in range(0, len(vectors), _SCANNED):
        count = np.intp(0)
        for node in range(first, min(first + _SCANNED, len(vectors))):
            count = add_unseen(shortlist, count, node)
        _measure(vectors, graph, shortlist, width, count, query)


@inlined_kernel
def _reopen(graph: SearchGraph, shortlist: Shortlist, width: int) -> None:
    """Mark as unexpanded the listed nodes that have detours."""
    for place in range(width):
        if shortlist.keys[place] != EMPTY:
            node = node_at(shortlist, place)
            links = graph.targets[graph.offsets[node] : graph.offsets[node + 1]]
            if len(links) and links[-1] >= len(graph.offsets) - 1:
                set_expanded(shortlist, place, False)


@inlined_kernel
def _explore(vectors: Array, graph: SearchGraph, shortlist: Shortlist, width: int, query: Array) -> None:
    """Follow links from the one fresh node, until those of every listed node have been followed."""
    total, detours_open, count = len(vectors), False, np.intp(1)
    while True:
        _measure(vectors, graph, shortlist, width, count, query)
        place, count = first_unexpanded(shortlist, width), np.intp(0)
        if place >= width:
            if detours_open:
                return
            _reopen(graph, shortlist, width)
            detours_open = True
            continue
        node = np.uintp(node_at(shortlist, place))
        set_expanded(shortlist, place, True)
        for target in graph.targets[graph.offsets[node] : graph.offsets[node + np.uintp(1)]]:
            if target < total:
                count = add_unseen(shortlist, count, target)
            elif detours_open:
                count = add_unseen(shortlist, count, target - total)


@kernel
def search(
    vectors: Array,
    graph: SearchGraph,
    shortlist: Shortlist,
    query: Array,
    start: int,
    avoided: int,
    out: Array,
) -> int:
    """Fill ``out`` with the nearest nodes found from ``start``, never passing ``avoided``. Returns how many.

    A ``start`` of ``NOBODY`` stands for the graph's entry. The beam is as wide as the graph asks for, or
    as ``out`` if that is wider. With no graph, every node is measured.
    """
    part = 0
    if len(graph.centres):
        _scan(graph.centres, graph, shortlist, np.intp(1), query)
        part = node_at(shortlist, 0)
    width = max(len(out), graph.entries[part, 1], 1)
    if len(graph.offsets) == 0:
        _scan(vectors, graph, shortlist, width, query)
    else:
        restart(shortlist, width)
        if avoided != NOBODY:
            add_unseen(shortlist, np.intp(0), avoided)
        add_unseen(shortlist, np.intp(0), graph.entries[part, 0] if start == NOBODY else start)
        _explore(vectors, graph, shortlist, width, query)
    found = 0
    for place in range(len(out)):
        found += shortlist.keys[place] != EMPTY
        out[place] = node_at(shortlist, place) if place < found else MISSING
    return found


@kernel
def _search_each(
    vectors: Array,
    search_graph: SearchGraph,
    shortlist: Shortlist,
    queries: Array,
    starts: Array,
    avoided: Array,
    out: Array,
) -> None:
    for i in range(len(out)):
        search(vectors, search_graph, shortlist, queries[i], starts[i], avoided[i], out[i])


def search_all(
    vectors: Array,
    search_graph: SearchGraph,
    queries: Array,
    count: int,
    starts: Array | None = None,
    avoided: Array | None = None,
) -> Array:
    """The nodes (m, count) nearest to ``queries`` (m, d), padded with ``MISSING``; from the entry by default."""
    out, shortlist = (
        np.empty((len(queries), count), np.uint32),
        Shortlist.for_nodes(
            max(len(vectors), len(search_graph.centres)), max(count, search_graph.beam_width)
        ),
    )
    starts = np.full(len(queries), NOBODY) if starts is None else starts.astype(np.int64)
    avoided = np.full(len(queries), NOBODY) if avoided is None else avoided.astype(np.int64)
    _search_each(
        frozen(vectors),
        search_graph.over(vectors),
        shortlist,
        np.array(queries, vectors.dtype, order="C"),
        starts,
        avoided,
        out,
    )
    return out

"""Beam search over a proximity graph, as in the bottom layer of HNSW (Malkov and Yashunin 2020).

A beam of fixed width ends in the wrong region when a query is unlike the rows, because many rows then lie at almost
the same distance from it. So a query's beam also keeps every node with d² ≤ s·d²₂₄, where d₂₄ is the distance of the
24th nearest so far and s is the slack. The beam then widens by itself, and only for the queries that need it. If it
reaches its greatest width, the graph is no guide for this query, and a small collection is scanned.
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.distances import squared_distances
from lpmt_plugin.ann.hnsw import ProximityGraph
from lpmt_plugin.ann.shortlist import (
    EMPTY,
    Shortlist,
    add_unseen,
    admit,
    distance_at,
    first_unexpanded,
    node_at,
    restart,
    set_expanded,
)
from lpmt_plugin.kernels.arrays import Array, frozen
from lpmt_plugin.kernels.intrinsics import prefetch
from lpmt_plugin.kernels.jit import inlined_kernel, kernel
from lpmt_plugin.kernels.tables import prefetch_first

NOBODY = -1
MISSING = 2**32 - 1
"""Pads a list that is short."""

_SCANNED = 64
"""How many nodes a scan measures at a time."""

_SLACK_RANK = 24
_SLACK = 1.15
_WIDEST_BEAM = 512
_MOST_SCANNED_NODES = 32 * _WIDEST_BEAM
"""Measuring this many nodes in their stored order costs about as much as following the links of the widest beam."""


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
    slack: float  # s; 0 keeps the beam at its width

    @staticmethod
    def of(graph: ProximityGraph, beam_width: int) -> "SearchGraph":
        """The graph as a build searches it for its own rows, which need no slack."""
        entries = np.array([[graph.entry, beam_width]])
        joined = SearchGraph.joined(graph.links.indptr, graph.links.indices, entries, _NO_CENTRES)
        return joined._replace(slack=0.0)

    @staticmethod
    def joined(offsets: Array, targets: Array, entries: Array, centres: Array) -> "SearchGraph":
        arrays: tuple[Array, Array, Array, Array] = (
            np.asarray(offsets, np.int64),
            np.asarray(targets, np.uint32),
            entries.astype(np.int64),
            centres,
        )
        return SearchGraph._make([*map(frozen, arrays), int(entries[:, 1].max()), _SLACK])

    def shortlist(self, nodes: int, count: int) -> Shortlist:
        """Scratch for searches that each ask for ``count`` of ``nodes`` nodes."""
        return Shortlist.for_nodes(max(nodes, len(self.centres)), max(count, self.beam_width, _WIDEST_BEAM))

    def over(self, vectors: Array) -> "SearchGraph":
        """With ``centres`` of the vectors' type even if there are none, so that kernels have one signature."""
        return self if len(self.centres) else self._replace(centres=frozen(vectors[:0]))


_NO_CENTRES = np.zeros((0, 0), np.float32)
NO_SEARCH_GRAPH = SearchGraph.joined(np.zeros(0), np.zeros(0), np.zeros((1, 2)), _NO_CENTRES)


@inlined_kernel
def _measure(vectors: Array, graph: SearchGraph, shortlist: Shortlist, count: int, query: Array) -> None:
    """Work out the squared distances of the ``count`` fresh nodes."""
    nodes, parts = shortlist.fresh[:count], (vectors, vectors[:0])
    for node in nodes:
        prefetch(graph.offsets, node)
    prefetch_first(parts, nodes)
    squared_distances(parts, nodes, query, shortlist.distances)


@kernel
def _scan(vectors: Array, graph: SearchGraph, shortlist: Shortlist, width: int, query: Array) -> None:
    """Offer every row."""
    restart(shortlist, width)
    for first in range(0, len(vectors), _SCANNED):
        count = np.intp(0)
        for node in range(first, min(first + _SCANNED, len(vectors))):
            count = add_unseen(shortlist, count, node)
        _measure(vectors, graph, shortlist, count, query)
        admit(shortlist, width, width, distance_at(shortlist, width - 1), count, graph.offsets, graph.targets)


@inlined_kernel
def _reopen(graph: SearchGraph, shortlist: Shortlist, size: int) -> None:
    """Mark as unexpanded those of the ``size`` listed nodes that have detours."""
    for place in range(size):
        node = node_at(shortlist, place)
        links = graph.targets[graph.offsets[node] : graph.offsets[node + 1]]
        if len(links) and links[-1] >= len(graph.offsets) - 1:
            set_expanded(shortlist, place, False)


@inlined_kernel
def _reach(graph: SearchGraph, shortlist: Shortlist, width: int) -> np.float32:
    """The greatest squared distance that the beam keeps. It only ever falls."""
    reach = distance_at(shortlist, width - 1)
    if graph.slack:
        reach = max(reach, np.float32(graph.slack * distance_at(shortlist, _SLACK_RANK - 1)))
    return reach


@inlined_kernel
def _explore(vectors: Array, graph: SearchGraph, shortlist: Shortlist, width: int, query: Array) -> None:
    """Follow links from the one fresh node, until those of every listed node have been followed.

    The search first settles within its ``width``, exactly as the build's own searches did. Only then does it follow
    the detours, and the links of the nodes that the slack kept.
    """
    total = len(vectors)
    widest = max(width, _WIDEST_BEAM)
    size = np.intp(0)
    count = np.intp(1)
    reach = np.float32(np.inf)
    settled = False
    while True:
        _measure(vectors, graph, shortlist, count, query)
        size = admit(shortlist, size, widest, reach, count, graph.offsets, graph.targets)
        reach = _reach(graph, shortlist, width)
        while size > width and distance_at(shortlist, size - 1) >= reach:
            size -= 1
        limit = size if settled else min(size, width)
        place = first_unexpanded(shortlist, limit)
        count = np.intp(0)
        if place >= limit:
            if settled:
                return
            _reopen(graph, shortlist, size)
            settled = True
            continue
        if settled and graph.slack and size == widest and total <= _MOST_SCANNED_NODES:
            _scan(vectors, graph, shortlist, width, query)
            return
        node = np.uintp(node_at(shortlist, place))
        set_expanded(shortlist, place, True)
        for target in graph.targets[graph.offsets[node] : graph.offsets[node + np.uintp(1)]]:
            if target < total:
                count = add_unseen(shortlist, count, target)
            elif settled:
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

    A ``start`` of ``NOBODY`` stands for the graph's entry. The beam is at least as wide as the graph asks for,
    and as ``out``. With no graph, every node is measured.
    """
    part = 0
    if len(graph.centres):
        _scan(graph.centres, graph, shortlist, np.intp(1), query)
        part = node_at(shortlist, 0)
    width = max(len(out), graph.entries[part, 1], 1)
    if len(graph.offsets) == 0:
        _scan(vectors, graph, shortlist, width, query)
    else:
        restart(shortlist, max(width, _WIDEST_BEAM))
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
    out = np.empty((len(queries), count), np.uint32)
    starts = np.full(len(queries), NOBODY) if starts is None else starts.astype(np.int64)
    avoided = np.full(len(queries), NOBODY) if avoided is None else avoided.astype(np.int64)
    _search_each(
        frozen(vectors),
        search_graph.over(vectors),
        search_graph.shortlist(len(vectors), count),
        np.array(queries, vectors.dtype, order="C"),
        starts,
        avoided,
        out,
    )
    return out

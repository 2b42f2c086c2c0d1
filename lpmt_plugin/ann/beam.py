"""Beam search over a proximity graph, as in the bottom layer of HNSW (Malkov and Yashunin 2020)."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from lpmt_plugin._util.arrays import Array, frozen
from lpmt_plugin._util.containers import pack
from lpmt_plugin._util.intrinsics import prefetch
from lpmt_plugin._util.jit import checked_kernel, kernel
from lpmt_plugin._util.tables import prefetch_row
from lpmt_plugin.ann.distances import squared_distance
from lpmt_plugin.ann.hnsw import ProximityGraph

NOBODY = -1
MISSING = 2**32 - 1
"""Pads a list that is short."""

_EXPANDED = 2**31
_NODE = _EXPANDED - 1
_BURST, _AHEAD = 64, 3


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


class BeamScratch(NamedTuple):
    """Scratch for a search. A node counts as seen if it bears the current mark, so clearing is rare."""

    marks: Array  # (n + 1,) uint8; the last is the current mark
    fresh: Array  # (_BURST,) uint32
    beam: Array  # (width,) int64 of (d², whether expanded, node), ascending

    @staticmethod
    def for_nodes(total: int, width: int) -> "BeamScratch":
        return BeamScratch(
            np.zeros(total + 1, np.uint8), np.empty(_BURST, np.uint32), np.empty(width, np.int64)
        )


@kernel
def _admit(
    vectors: Array, query: Array, nodes: Array, count: int, beam: Array, size: int, cursor: int
) -> tuple[int, int]:
    """Offer ``nodes[:count]`` to the beam. Returns its size, and the first place that may be unexpanded."""
    for position in range(min(count, _AHEAD)):
        prefetch_row(vectors, nodes[position])
    for position in range(count):
        if position + _AHEAD < count:
            prefetch_row(vectors, nodes[position + _AHEAD])
        key = pack(squared_distance(query, vectors[nodes[position]]), nodes[position])
        if size < len(beam) or key < beam[size - 1]:
            size = min(size + 1, len(beam))
            place = size - 1
            while place and beam[np.uintp(place - 1)] > key:
                beam[np.uintp(place)] = beam[np.uintp(place - 1)]
                place -= 1
            beam[place], cursor = key, min(cursor, place)
    return size, cursor


@kernel
def _admit_all(vectors: Array, query: Array, fresh: Array, beam: Array) -> int:
    size = 0
    for first in range(0, len(vectors), _BURST):
        count = min(_BURST, len(vectors) - first)
        for position in range(count):
            fresh[position] = first + position
        size = _admit(vectors, query, fresh, count, beam, np.intp(size), np.intp(0))[0]
    return size


@kernel
def _copy_out(beam: Array, size: int, out: Array) -> int:
    for position in range(len(out)):
        out[position] = beam[position] & _NODE if position < size else MISSING
    return min(size, len(out))


@checked_kernel
def _reopen(search_graph: SearchGraph, beam: Array, size: int) -> int:
    """Mark as unexpanded the nodes in the beam that have detours. Returns the first one's place, or ``size``."""
    first = size
    for place in range(size):
        node = beam[place] & _NODE
        end = search_graph.offsets[node + 1]
        if (
            end > search_graph.offsets[node]
            and search_graph.targets[end - 1] >= len(search_graph.offsets) - 1
        ):
            beam[place] &= ~_EXPANDED
            first = min(first, place)
    return first


@checked_kernel
def search(
    vectors: Array,
    search_graph: SearchGraph,
    beam_scratch: BeamScratch,
    query: Array,
    start: int,
    avoided: int,
    out: Array,
) -> int:
    """Fill ``out`` with the nearest nodes found from ``start``, never passing ``avoided``. Returns how many.

    A ``start`` of ``NOBODY`` stands for the graph's entry. The beam is as wide as the graph asks for, or
    as ``out`` if that is wider. With no graph, every node is measured.
    """
    marks, fresh = beam_scratch.marks[:-1], beam_scratch.fresh
    beam = beam_scratch.beam
    part = beam[0] & _NODE if _admit_all(search_graph.centres, query, fresh, beam[:1]) else 0
    start = search_graph.entries[part, 0] if start == NOBODY else start
    beam = beam[: max(len(out), search_graph.entries[part, 1])]
    if len(search_graph.offsets) == 0:
        return _copy_out(beam, _admit_all(vectors, query, fresh, beam), out)
    if beam_scratch.marks[-1] == 255:
        for node in range(len(beam_scratch.marks)):
            beam_scratch.marks[node] = 0
    beam_scratch.marks[-1] += 1
    mark = marks[start] = beam_scratch.marks[-1]
    if avoided != NOBODY:
        marks[avoided] = mark
    fresh[0] = start
    size, cursor = _admit(vectors, query, fresh, np.intp(1), beam, np.intp(0), np.intp(0))
    total, detours_open = len(marks), False
    while cursor < size:
        node = beam[cursor] & _NODE
        beam[cursor] |= _EXPANDED
        count = np.intp(0)
        for target in search_graph.targets[search_graph.offsets[node] : search_graph.offsets[node + 1]]:
            if target >= total:
                if not detours_open:
                    break
                target = np.uint32(target - total)
            fresh[count] = target
            count += marks[target] != mark
            marks[target] = mark
            if count == _BURST:
                size, cursor = _admit(vectors, query, fresh, count, beam, size, cursor)
                count = np.intp(0)
        for position in range(count):
            prefetch(vectors, np.int64(fresh[position]) * vectors.shape[1])
            prefetch(search_graph.offsets, fresh[position])
        size, cursor = _admit(vectors, query, fresh, count, beam, size, cursor)
        while cursor < size and beam[cursor] & _EXPANDED:
            cursor += 1
        if cursor == size and not detours_open:
            detours_open, cursor = True, _reopen(search_graph, beam, size)
        if cursor + 1 < size:
            prefetch(search_graph.targets, search_graph.offsets[beam[cursor + 1] & _NODE])
    return _copy_out(beam, size, out)


@kernel
def _search_each(
    vectors: Array,
    search_graph: SearchGraph,
    beam_scratch: BeamScratch,
    queries: Array,
    starts: Array,
    avoided: Array,
    out: Array,
) -> None:
    for i in range(len(out)):
        search(vectors, search_graph, beam_scratch, queries[i], starts[i], avoided[i], out[i])


def search_all(
    vectors: Array,
    search_graph: SearchGraph,
    queries: Array,
    count: int,
    starts: Array | None = None,
    avoided: Array | None = None,
) -> Array:
    """The nodes (m, count) nearest to ``queries`` (m, d), padded with ``MISSING``; from the entry by default."""
    out, beam_scratch = (
        np.empty((len(queries), count), np.uint32),
        BeamScratch.for_nodes(len(vectors), max(count, search_graph.beam_width)),
    )
    starts = np.full(len(queries), NOBODY) if starts is None else starts.astype(np.int64)
    avoided = np.full(len(queries), NOBODY) if avoided is None else avoided.astype(np.int64)
    _search_each(
        frozen(vectors),
        search_graph.over(vectors),
        beam_scratch,
        np.array(queries, vectors.dtype, order="C"),
        starts,
        avoided,
        out,
    )
    return out

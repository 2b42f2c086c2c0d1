"""Finds the nodes that are nearest by d_w, starting from those that are nearest by plain distance.

It is a best-first search over the links between neighbours. It ends once it has followed the links of the ``breadth``
nearest nodes so far. Run for every row, it is a round of NN-descent (Dong et al. 2011). Queries and added rows use it
too, so the search graph, which may be the store's own, never has to know of the whitening.
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin._util.arrays import Array, fill, frozen, join_each, row_blocks
from lpmt_plugin._util.containers import insert_unique, offer
from lpmt_plugin._util.executor import Executor
from lpmt_plugin._util.intrinsics import prefetch
from lpmt_plugin._util.jit import checked_kernel, inlined_kernel, kernel
from lpmt_plugin._util.tables import prefetch_from, row_of, table
from lpmt_plugin.ann.distances import squared_distance
from lpmt_plugin.ann.neighbors import Neighbors
from lpmt_plugin.manifold.diffusion import list_matrix
from lpmt_plugin.manifold.links import NO_LINKS, Links
from lpmt_plugin.manifold.states import Mixture
from lpmt_plugin.manifold.whitening import Points, Whitening, project, whitened

_AHEAD, _LINKED_NEIGHBORS = 4, 10


class Target(NamedTuple):
    """What a search looks for, and the list that it fills."""

    vector: Array  # (d,)
    coordinates: Array
    nodes: Array  # uint32, nearest first
    distances: Array  # float32: d_w


@inlined_kernel
def _prefetch_node(points: Points, node: int) -> None:
    prefetch_from(points.vectors, node)
    prefetch_from(points.coordinates, node)


@checked_kernel
def _measure(
    points: Points, seen: Mixture, count: int, nodes: Array, target: Target, listed: int
) -> tuple[int, int]:
    """Offer those of ``nodes`` that are not among the ``count`` seen. Returns that count, and the list's length."""
    first = count
    for node in nodes:
        if insert_unique(seen.slots, seen.members, count, node) == count:
            seen.mass[count] = 0
            count += 1
    for slot in range(first, min(first + _AHEAD, count)):
        _prefetch_node(points, seen.members[slot])
    for slot in range(first, count):
        if slot + _AHEAD < count:
            _prefetch_node(points, seen.members[slot + _AHEAD])
        node = seen.members[slot]
        distance = np.sqrt(squared_distance(target.vector, row_of(points.vectors, node)))
        distance = whitened(distance, target.coordinates, row_of(points.coordinates, node), points.lift)
        listed = offer(target.nodes, target.distances, listed, node, distance)
    return count, listed


@checked_kernel
def search_whitened(
    points: Points,
    graphs: tuple[Links, Links],
    breadth: int,
    seen: Mixture,
    count: int,
    starts: Array,
    target: Target,
) -> None:
    """Fill the target's list from enough ``starts``. The first ``count`` nodes of ``seen`` are left out.

    ``seen.mass`` records whose links have been followed.
    """
    for node in starts:
        prefetch(graphs[0].offsets, node)
    count, listed = _measure(points, seen, count, starts, target, np.intp(0))
    position = 0
    while position < min(breadth, listed):
        node = target.nodes[position]
        if seen.mass[seen.slots[node]]:
            position += 1
            continue
        seen.mass[seen.slots[node]], position = 1, 0
        # The lists that are likely to be read next arrive from memory meanwhile.
        for other in target.nodes[: min(breadth, listed)]:
            if not seen.mass[seen.slots[other]] and other < len(graphs[0].offsets):
                prefetch(graphs[0].targets, graphs[0].offsets[other])
        for links in graphs:
            if node + 1 < len(links.offsets):
                linked = links.targets[links.offsets[node] : links.offsets[node + 1]]
                count, listed = _measure(points, seen, count, linked, target, listed)


def whiten(
    vectors: Array, nodes: Array, whitening: Whitening, count: int, breadth: int, executor: Executor
) -> tuple[Array, Neighbors]:
    """The coordinates of every row, and its ``count`` nearest by d_w, found from the lists ``nodes`` (n, ≥ count)."""
    coordinates = project_all(vectors, whitening, executor)
    blocks = row_blocks(len(vectors), max(1024, len(vectors) // 64))
    shared = vectors, coordinates, whitening.lift, nodes, _both_ways(nodes) if breadth else NO_LINKS
    parts = executor.map("whitening", _search_block, blocks, *shared, count, breadth)
    return coordinates, Neighbors(*join_each(parts, len(vectors)))


def _both_ways(nodes: Array) -> Links:
    """Links to each row's nearest, and back. Few lists name an outlying row, so only a link back leads to it."""
    nearest = nodes[:, :_LINKED_NEIGHBORS]
    listed = list_matrix(nearest, np.ones(nearest.shape, np.bool_))
    both = listed + listed.T
    return NO_LINKS._replace(
        offsets=frozen(both.indptr.astype(np.int64)), targets=frozen(both.indices.astype(np.uint32))
    )


def project_all(vectors: Array, whitening: Whitening, executor: Executor) -> Array:
    """The coordinates of every row."""
    blocks = executor.map("", _project_block, row_blocks(len(vectors)), vectors, whitening)
    return frozen(fill(np.empty((len(vectors), whitening.width), np.float32), blocks))


def _project_block(start: int, stop: int, vectors: Array, whitening: Whitening) -> Array:
    out = np.empty((stop - start, whitening.width), np.float32)
    _project_rows(whitening, vectors[start:stop], out)
    return out


@kernel
def _project_rows(whitening: Whitening, vectors: Array, out: Array) -> None:
    for row in range(len(vectors)):
        project(whitening, vectors[row], out[row])


def _search_block(
    start: int,
    stop: int,
    vectors: Array,
    coordinates: Array,
    lift: float,
    nodes: Array,
    links: Links,
    count: int,
    breadth: int,
) -> Neighbors:
    out = Neighbors(np.empty((stop - start, count), np.uint32), np.empty((stop - start, count), np.float32))
    points = Points(table(vectors), table(coordinates), lift)
    _search_rows(
        start, points, frozen(nodes), (links, NO_LINKS), breadth, Mixture.for_nodes(len(vectors)), out
    )
    return out


@kernel
def _search_rows(
    start: int,
    points: Points,
    nodes: Array,
    graphs: tuple[Links, Links],
    breadth: int,
    seen: Mixture,
    out: Neighbors,
) -> None:
    for place in range(len(out.nodes)):
        row = start + place
        target = Target(
            points.vectors[0][row], points.coordinates[0][row], out.nodes[place], out.distances[place]
        )
        seen.slots[row], seen.members[0] = 0, row
        search_whitened(points, graphs, breadth, seen, np.intp(1), nodes[row], target)

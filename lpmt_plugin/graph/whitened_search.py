"""Finds the nodes that are nearest by d_w, starting from those that are nearest by plain distance.

It is a best-first search over the links between neighbours. It ends once it has followed the links of the ``breadth``
nearest nodes so far. Run for every row, it is a round of NN-descent (Dong et al. 2011). Queries and added rows use it
too, so the search graph, which may be the store's own, never has to know of the whitening.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.beam import NOBODY
from lpmt_plugin.ann.neighbors import Neighbors
from lpmt_plugin.ann.shortlist import (
    Shortlist,
    add_unseen,
    admit,
    distance_at,
    first_unexpanded,
    node_at,
    restart,
    set_expanded,
)
from lpmt_plugin.graph.diffusion import list_matrix
from lpmt_plugin.graph.hubness import fill_spreads
from lpmt_plugin.graph.links import NO_LINKS, Links
from lpmt_plugin.graph.parts import Margins, Part
from lpmt_plugin.graph.whitening import Points, Whitening, project, whitened_distances
from lpmt_plugin.kernels.arrays import Array, fill, frozen, join_each, row_blocks
from lpmt_plugin.kernels.containers import priority_of
from lpmt_plugin.kernels.intrinsics import prefetch
from lpmt_plugin.kernels.jit import kernel
from lpmt_plugin.kernels.tables import prefetch_first, table
from lpmt_plugin.runtime.executor import Block, Executor, Task
from lpmt_plugin.runtime.workspace import Arrays, Workspace

_LINKED_NEIGHBORS = 10


class Target(NamedTuple):
    """What a search looks for, and the list that it fills."""

    vector: Array  # (d,)
    coordinates: Array
    nodes: Array  # uint32, nearest first
    distances: Array  # float32: d_w


@kernel
def search_whitened(
    points: Points,
    graphs: tuple[Links, Links],
    breadth: int,
    shortlist: Shortlist,
    avoided: int,
    starts: Array,
    target: Target,
) -> None:
    """Fill the target's list from enough ``starts``. The node ``avoided``, unless it is ``NOBODY``, is left out."""
    width, count, base = len(target.nodes), np.intp(0), graphs[0]
    restart(shortlist, width)
    if avoided != NOBODY:
        add_unseen(shortlist, count, avoided)
    for node in starts:
        count = add_unseen(shortlist, count, node)
    while True:
        fresh = shortlist.fresh[:count]
        for node in fresh:
            prefetch(base.offsets, node)
        prefetch_first(points.vectors, fresh)
        prefetch_first(points.coordinates, fresh)
        whitened_distances(
            points, fresh, target.vector, target.coordinates, shortlist.spare, shortlist.distances
        )
        admit(shortlist, width, width, distance_at(shortlist, width - 1), count, base.offsets, base.targets)
        place, count = first_unexpanded(shortlist, min(breadth, width)), np.intp(0)
        if place >= min(breadth, width):
            break
        nearest = node_at(shortlist, place)
        set_expanded(shortlist, place, True)
        for links in graphs:
            if nearest + 1 < len(links.offsets):
                for node in links.targets[links.offsets[nearest] : links.offsets[nearest + 1]]:
                    count = add_unseen(shortlist, count, node)
    for place in range(width):
        target.nodes[place], target.distances[place] = (
            node_at(shortlist, place),
            priority_of(shortlist.keys[place]),
        )


class Whitened(NamedTuple):
    """Each row's nearest by d_w, and its spreads."""

    nodes: Array
    distances: Array
    spreads: Array  # as in ``Graph``


def whiten(
    vectors: Array,
    nodes: Array,
    whitening: Whitening,
    count: int,
    breadth: int,
    bounds: Sequence[Block],
    workspace: Workspace,
) -> Whitened:
    """Each row's ``count`` nearest by d_w, found from the lists ``nodes`` (n, ≥ count) within its part and margin."""
    margins = Margins(bounds, nodes, _LINKED_NEIGHBORS)

    def task_of(number: int) -> Task:
        part = margins.part(number)
        return part, *part.select(vectors, nodes), whitening, count, breadth

    return Whitened(*workspace.run("whitening", _whiten_part, task_of, len(bounds)))


def _whiten_part(
    part: Part,
    vectors: Array,
    nodes: Array,
    whitening: Whitening,
    count: int,
    breadth: int,
    executor: Executor,
) -> Whitened:
    nodes = part.renumbered(nodes)
    size = part.stop - part.start
    (coordinates,) = _project_part(vectors, whitening, executor)
    shared = vectors, coordinates, whitening.lift, nodes, _both_ways(nodes) if breadth else NO_LINKS
    blocks = executor.map(
        "whitening", _search_block, part.blocks(max(1024, size // 64)), *shared, count, breadth
    )
    found, distances = join_each(blocks, size)
    spreads = np.empty((size, 2 * (whitening.lift > 0)), np.float32)
    if spreads.size:
        fill_spreads(table(coordinates), part.start, np.arange(size), found, distances, spreads)
    return Whitened(part.members[found], distances, spreads)


def _both_ways(nodes: Array) -> Links:
    """Links to each row's nearest, and back. Few lists name an outlying row, so only a link back leads to it."""
    nearest = nodes[:, :_LINKED_NEIGHBORS]
    listed = list_matrix(nearest, np.ones(nearest.shape, np.bool_))
    both = listed + listed.T
    return NO_LINKS._replace(
        offsets=frozen(both.indptr.astype(np.int64)), targets=frozen(both.indices.astype(np.uint32))
    )


def project_all(vectors: Array, whitening: Whitening, bounds: Sequence[Block], workspace: Workspace) -> Array:
    """The coordinates of every row."""
    return workspace.run(
        "coordinates", _project_part, lambda part: (vectors[slice(*bounds[part])], whitening), len(bounds)
    )[0]


def _project_part(vectors: Array, whitening: Whitening, executor: Executor) -> Arrays:
    blocks = executor.map("", _project_block, row_blocks(len(vectors)), vectors, whitening)
    return [fill(np.empty((len(vectors), whitening.width), np.float32), blocks)]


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
        start,
        points,
        frozen(nodes),
        (links, NO_LINKS),
        breadth,
        Shortlist.for_nodes(len(vectors), count),
        out,
    )
    return out


@kernel
def _search_rows(
    start: int,
    points: Points,
    nodes: Array,
    graphs: tuple[Links, Links],
    breadth: int,
    shortlist: Shortlist,
    out: Neighbors,
) -> None:
    for place in range(len(out.nodes)):
        row = start + place
        target = Target(
            points.vectors[0][row], points.coordinates[0][row], out.nodes[place], out.distances[place]
        )
        search_whitened(points, graphs, breadth, shortlist, row, nodes[row], target)

"""Finds the neighbours of nodes that join the delta, at a cost for each that hardly grows with their number.

The new nodes join one at a time, as in a navigable small world (Malkov et al. 2014). Each makes a best-first search by
d_w from its nearest base nodes, and the nearest that it finds get a *back link* to it. Back links are never pruned, so
those of the first nodes are long and lead later searches quickly to their place. They last only for one write.
"""

from typing import NamedTuple

import numpy as np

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
from lpmt_plugin.graph.live_graph import ANCHORS, DeltaGraph, LiveGraph
from lpmt_plugin.graph.whitening import project, whitened_distances
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.containers import offer
from lpmt_plugin.kernels.jit import checked_kernel
from lpmt_plugin.kernels.tables import prefetch_first

_BACK_LINKS = 10

_EXACT_NODES = 2048
"""The delta's first nodes are compared with all before them. That costs little, and so few links are a poor guide."""

_BEAM_WIDTH = 24


class DeltaSearch(NamedTuple):
    """Scratch for one write. Back link e leads to new node e // 10, and is named by e + 1, so that 0 ends a list."""

    shortlist: Shortlist
    latest: Array  # uint32 for each node of the graph: its latest back link
    previous: Array  # uint32 for each back link: the one before it from the same node
    is_affected: Array  # bool for each node of the delta: whether its list is new or has changed

    @staticmethod
    def for_graph(graph: LiveGraph, new_nodes: int) -> "DeltaSearch":
        return DeltaSearch(
            Shortlist.for_nodes(graph.nodes, max(graph.neighbors[0].shape[1], _BEAM_WIDTH)),
            np.zeros(graph.nodes, np.uint32),
            np.empty(new_nodes * _BACK_LINKS, np.uint32),
            np.zeros(len(graph.vectors[1]), np.bool_),
        )


@checked_kernel
def list_neighbors(
    graph: LiveGraph, search: DeltaSearch, out: DeltaGraph, first: int, start: int, nearest: Array
) -> None:
    """List the neighbours of the new nodes from ``start`` on, whose nearest base nodes are the rows of ``nearest``.

    The first new node is row ``first`` of ``out``. Each also offers itself to every added node that it measures.
    """
    shortlist = search.shortlist
    base = len(graph.vectors[0])
    listed = out.neighbors.shape[1]
    width = max(listed, _BEAM_WIDTH)
    for number in range(start, start + len(nearest)):
        row = first + number
        vector = graph.vectors[1][row]
        coordinates = graph.whitening_coordinates[1][row]
        project(graph.whitening, vector, out.whitening_coordinates[row])
        restart(shortlist, width)
        add_unseen(shortlist, 0, base + row)  # other lists soon name the node itself
        count = 0
        for node in nearest[number - start]:
            count = add_unseen(shortlist, count, node)
        for node in range(base, base + row if row < _EXACT_NODES else 0):
            count = add_unseen(shortlist, count, node)
        # Added nodes may push the starts out before their turn comes.
        for node in nearest[number - start, :ANCHORS]:
            count = _add_linked(graph, search, base + first, node, count)

        while True:
            fresh = shortlist.fresh[:count]
            prefetch_first(graph.vectors, fresh)
            prefetch_first(graph.whitening_coordinates, fresh)
            whitened_distances(graph.points, fresh, vector, coordinates, shortlist.spare, shortlist.distances)
            for place in range(count):
                other = np.intp(fresh[place]) - base
                if other >= 0 and shortlist.distances[place] < out.distances[other, listed - 1]:
                    offer(
                        out.neighbors[other],
                        out.distances[other],
                        listed,
                        np.uint32(base + row),
                        shortlist.distances[place],
                    )
                    search.is_affected[other] = True
            reach = distance_at(shortlist, width - 1)
            admit(shortlist, width, width, reach, count, graph.links.offsets, graph.links.targets)
            place = first_unexpanded(shortlist, width)
            if place >= width:
                break
            set_expanded(shortlist, place, True)
            count = _add_linked(graph, search, base + first, np.uint32(node_at(shortlist, place)), 0)

        search.is_affected[row] = True
        for place in range(listed):
            node = node_at(shortlist, place)
            out.neighbors[row, place] = node
            out.distances[row, place] = distance_at(shortlist, place)
            if place < _BACK_LINKS:
                search.previous[number * _BACK_LINKS + place] = search.latest[node]
                search.latest[node] = number * _BACK_LINKS + place + 1


@checked_kernel
def _add_linked(graph: LiveGraph, search: DeltaSearch, first_new: int, node: int, count: int) -> int:
    """Add the unseen nodes that a node leads to, and return the number of fresh ones."""
    shortlist = search.shortlist
    for links in (graph.links, graph.added_links):
        if node + 1 < len(links.offsets):
            for other in links.targets[links.offsets[node] : links.offsets[node + 1]]:
                count = add_unseen(shortlist, count, other)
    if node >= first_new:
        for other in graph.neighbors[1][node - len(graph.neighbors[0])]:
            count = add_unseen(shortlist, count, other)
    link = np.intp(search.latest[node])
    while link:
        count = add_unseen(shortlist, count, first_new + (link - 1) // _BACK_LINKS)
        link = np.intp(search.previous[link - 1])
    return count

"""The graph that queries read: the base's nodes, followed by the nodes that were added since it was built."""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.graph.base_graph import Graph
from lpmt_plugin.graph.links import NO_LINKS, Links
from lpmt_plugin.graph.whitening import Points, Whitening
from lpmt_plugin.kernels.arrays import Array, frozen
from lpmt_plugin.kernels.jit import checked_kernel
from lpmt_plugin.kernels.tables import Table, table

ANCHORS = 4
"""How many of the nearest base nodes lead a search to an added node, however far away they are."""


class DeltaGraph(NamedTuple):
    """The arrays of m added nodes. The first has the number n, the size of the base."""

    vectors: Array  # as in the base
    whitening_coordinates: Array  # as in the base
    neighbors: Array  # (m, k₁) uint32, among base and delta, ordered by whitened distance
    radii: Array  # (m, 4) float32
    spreads: Array  # as in the base
    local_mass: Array  # as in the base
    state_nodes: Array  # (m, s) uint32
    state_mass: Array  # as in the base
    distances: Array  # (m, k₁) float32, to the neighbours
    link_costs: Array  # (m, k₁) float32, to the neighbours; infinity where there is no link
    anchors: Array  # (m, ANCHORS) uint32

    @staticmethod
    def blank(base: Graph, count: int) -> "DeltaGraph":
        """Zeros for ``count`` nodes, in the shapes and types that go with ``base``."""
        lengths = base.neighbors[:0].astype(np.float32)
        own = {"distances": lengths, "link_costs": lengths, "anchors": np.empty((0, ANCHORS), np.uint32)}
        like = ((base._asdict() | own)[name] for name in DeltaGraph._fields)
        return DeltaGraph(*(np.zeros((count, each.shape[1]), each.dtype) for each in like))


class LiveGraph(NamedTuple):
    """Each table has a row for every node of the base and of the delta."""

    vectors: Table
    whitening_coordinates: Table
    neighbors: Table
    radii: Table
    spreads: Table
    local_mass: Table
    state_nodes: Table
    state_mass: Table
    whitening: Whitening
    points: Points  # the first two tables again, as d_w takes them
    links: Links  # among the base's nodes
    added_links: Links  # with an added node at either end; no offsets if there is no delta

    @staticmethod
    def of(
        base: Graph, whitening: Whitening, delta: DeltaGraph, added_links: Links = NO_LINKS
    ) -> "LiveGraph":
        shared = [name for name in LiveGraph._fields if name in DeltaGraph._fields]
        tables = {name: table(getattr(base, name), getattr(delta, name)) for name in shared}
        return LiveGraph(
            **tables,
            points=Points(tables["vectors"], tables["whitening_coordinates"], whitening.lift),
            whitening=whitening,
            links=Links(base.link_offsets, base.link_targets, base.link_costs),
            added_links=added_links,
        )

    @property
    def nodes(self) -> int:
        return len(self.vectors[0]) + len(self.vectors[1])


def added_links(base_nodes: int, delta: DeltaGraph) -> Links:
    """The delta's links in both directions, in CSR form over all nodes.

    An anchor that is not linked otherwise gets a link of infinite cost, which a search follows and a walk does not.
    """
    if len(delta.vectors) == 0:
        return NO_LINKS
    lists = tuple(map(frozen, (delta.neighbors, delta.link_costs, delta.anchors)))
    most = len(delta.vectors) * (delta.neighbors.shape[1] + ANCHORS)
    pairs = np.empty(most, np.uint32), np.empty(most, np.uint32), np.empty(most, np.float32)
    offsets = np.zeros(base_nodes + len(delta.vectors) + 2, np.int64)
    count = _list_pairs(base_nodes, *lists, *pairs, offsets)
    targets, costs = np.empty(2 * count, np.uint32), np.empty(2 * count, np.float32)
    _scatter(*(each[:count] for each in pairs), offsets, targets, costs)
    return Links(frozen(offsets[:-1]), frozen(targets), frozen(costs))


@checked_kernel
def _is_linked(neighbors: Array, costs: Array, row: int, node: int) -> bool:
    for position in range(neighbors.shape[1]):
        if neighbors[row, position] == node:
            return bool(costs[row, position] < np.inf)
    return False


@checked_kernel
def _list_pairs(
    base_nodes: int,
    neighbors: Array,
    costs: Array,
    anchors: Array,
    sources: Array,
    targets: Array,
    pair_costs: Array,
    degrees: Array,
) -> int:
    """List each linked pair once, and add a node's number of links to ``degrees[node + 2]``."""
    count = 0
    for row in range(len(neighbors)):
        node = base_nodes + row
        for position in range(neighbors.shape[1] + anchors.shape[1]):
            if position < neighbors.shape[1]:
                other, cost = neighbors[row, position], costs[row, position]
                listed_later = other > node and _is_linked(neighbors, costs, other - base_nodes, node)
                if listed_later or not cost < np.inf:
                    continue
            else:
                other, cost = anchors[row, position - neighbors.shape[1]], np.float32(np.inf)
                if _is_linked(neighbors, costs, row, other):
                    continue
            sources[count], targets[count], pair_costs[count] = node, other, cost
            degrees[node + 2] += 1
            degrees[other + 2] += 1
            count += 1
    return count


@checked_kernel
def _scatter(
    sources: Array, targets: Array, costs: Array, offsets: Array, out_targets: Array, out_costs: Array
) -> None:
    """A counting sort. ``offsets[node + 1]`` starts as the node's first place and ends as the next node's."""
    for node in range(1, len(offsets)):
        offsets[node] += offsets[node - 1]
    for pair in range(len(sources)):
        for source, target in ((sources[pair], targets[pair]), (targets[pair], sources[pair])):
            out_targets[offsets[source + 1]], out_costs[offsets[source + 1]] = target, costs[pair]
            offsets[source + 1] += 1

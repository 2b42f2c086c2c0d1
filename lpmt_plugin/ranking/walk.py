"""The cheapest chains of transitions from a query: Dijkstra's algorithm over the links.

    T(q, i) = (min over chains of Σ c^p)^{1/p}

With p = 1 this is the minimum transition cost of Luo et al. (2025).
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.graph.attachment import Attachment
from lpmt_plugin.graph.live_graph import LiveGraph
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.containers import drop_first, item_of, pack, priority_of, rise
from lpmt_plugin.kernels.intrinsics import prefetch
from lpmt_plugin.kernels.jit import inlined_kernel, kernel
from lpmt_plugin.kernels.lanes import first_lane, gather, load, maximum, minimum
from lpmt_plugin.kernels.lanes_type import LANES
from lpmt_plugin.kernels.power import power

FROM_QUERY = 2**32 - 1
"""The parent of a node that the query links to directly."""

_LEAST_HOP, _HIGHEST_COST = 1e-30, 2.0**14
"""These keep Σ c^p positive and finite for every allowed p."""


class Walk(NamedTuple):
    """Scratch for one walk. Only the entries that the last walk touched are reset, never all n."""

    path: Array  # (n,) float32: the least Σ c^p found so far, else infinity
    parent: Array  # (n,) uint32
    touched: Array  # (n + 1,) uint32
    touched_count: Array  # (1,) int64
    frontier: Array  # a heap of (Σ c^p, node), with outdated entries left in

    @staticmethod
    def for_nodes(total: int, links: int) -> "Walk":
        return Walk(
            np.full(total, np.inf, np.float32),
            np.empty(total, np.uint32),
            np.empty(total + 1, np.uint32),
            np.zeros(1, np.int64),
            np.empty(links + total, np.int64),
        )


@inlined_kernel
def _relax(
    walk: Walk,
    size: int,
    parent: int,
    base: np.float32,
    targets: Array,
    costs: Array,
    exponent: float,
    offsets: Array,
) -> int:
    """Follow some links, 16 at a time. ``offsets`` are the base's, and are only fetched ahead."""
    path, frontier, touched = walk.path, walk.frontier, walk.touched_count[0]
    if size + len(targets) > len(frontier):
        raise IndexError("a node has more links than the graph")
    for first in range(0, len(targets), LANES):
        count = min(len(targets) - first, LANES)
        nodes, own = load(targets, first, count), load(costs, first, count)
        if nodes > len(path) - 1:
            raise IndexError("a link leads outside the graph")
        totals = base + maximum(power(minimum(maximum(own, 0), _HIGHEST_COST), exponent), _LEAST_HOP)
        improved = (totals < gather(path, nodes)) & (own < np.inf) & ((1 << count) - 1)
        while improved:
            lane, improved = first_lane(improved), improved & (improved - 1)
            node, total = targets[np.uintp(first + lane)], totals[lane]
            walk.touched[np.uintp(touched)] = node
            touched += path[node] == np.inf
            path[node], walk.parent[node] = total, parent
            prefetch(offsets, node)
            rise(frontier, size, pack(total, node))
            size += 1
    walk.touched_count[0] = touched
    return size


@kernel
def begin(graph: LiveGraph, walk: Walk, query: Attachment, exponent: float) -> int:
    """Forget the last walk and follow the query's links. Returns the size of the frontier."""
    for node in walk.touched[: walk.touched_count[0]]:
        walk.path[node] = np.inf
    walk.touched_count[0] = 0
    return _relax(
        walk,
        np.intp(0),
        FROM_QUERY,
        np.float32(0),
        query.near[: len(query.link_costs)],
        query.link_costs,
        exponent,
        graph.links.offsets,
    )


@inlined_kernel
def settle_first(graph: LiveGraph, walk: Walk, size: int, exponent: float) -> int:
    """Follow the links of the frontier's first node. Afterwards the first entry, if any, is not outdated."""
    frontier, (offsets, targets, costs), added = walk.frontier, graph.links, graph.added_links
    node, base = np.uintp(item_of(frontier[0])), priority_of(frontier[0])
    size = drop_first(frontier, size)
    if size > 2:
        for place in range(3):
            upcoming = offsets[np.uintp(min(item_of(frontier[place]), len(offsets) - 1))]
            prefetch(targets, upcoming)
            prefetch(costs, upcoming)
            prefetch(targets, upcoming + 15)
            prefetch(costs, upcoming + 15)
    # A slice is clipped to its array, so damaged offsets are harmless.
    following = node + np.uintp(1)
    if following < len(offsets):
        first, last = offsets[node], offsets[following]
        size = _relax(walk, size, node, base, targets[first:last], costs[first:last], exponent, offsets)
    if following < len(added.offsets):
        first, last = added.offsets[node], added.offsets[following]
        size = _relax(
            walk, size, node, base, added.targets[first:last], added.costs[first:last], exponent, offsets
        )
    while size and priority_of(frontier[0]) > walk.path[np.uintp(item_of(frontier[0]))]:
        size = drop_first(frontier, size)
    return size

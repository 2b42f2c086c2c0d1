"""The cheapest chains of transitions from a query: Dijkstra's algorithm over the links.

    T(q, i) = (min over chains of Σ c^p)^{1/p}

With p = 1 this is the minimum transition cost of Luo et al. (2025).
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lpmt_plugin._util.arrays import Array, frozen
from lpmt_plugin._util.containers import drop_first, item_of, pack, priority_of, rise
from lpmt_plugin._util.intrinsics import prefetch
from lpmt_plugin._util.jit import inlined_kernel, kernel
from lpmt_plugin.manifold.attachment import Attachment
from lpmt_plugin.manifold.live_graph import LiveGraph

FROM_QUERY = 2**32 - 1
"""The parent of a node that the query links to directly."""

# c^p is read from a table, since ``pow`` would be most of the walk's time. A float's leading bits pick the entry:
# 512 for each doubling of c from 2⁻²⁰ to 2¹⁴, between which interpolation is right to 3 parts in 10⁵.
_FRACTION_BITS = 14
_LOWEST, _HIGHEST = (int(np.float32(2.0**power).view(np.int32)) for power in (-20, 14))
_LEAST_HOP = 1e-30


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


@lru_cache(maxsize=32)
def hop_table(exponent: float) -> Array:
    """c^p at the costs that ``hop`` interpolates between."""
    costs = np.arange(_LOWEST, _HIGHEST + 2**_FRACTION_BITS + 1, 2**_FRACTION_BITS, dtype=np.int32).view(
        np.float32
    )
    table = (costs.astype(np.float64) ** exponent).clip(_LEAST_HOP).astype(np.float32)
    table[0] = _LEAST_HOP
    return frozen(table)


@kernel
def hop(table: Array, cost: np.float32) -> np.float32:
    """c^p. Any bits at all give a place within the table."""
    bits = min(max(int(np.float32(cost).view(np.int32)), _LOWEST), _HIGHEST) - _LOWEST
    place, fraction = np.uintp(bits >> _FRACTION_BITS), np.float32(bits & (2**_FRACTION_BITS - 1))
    below = table[place]
    return below + (table[place + np.uintp(1)] - below) * fraction * np.float32(2.0**-_FRACTION_BITS)


@inlined_kernel
def _relax(
    walk: Walk,
    size: int,
    parent: int,
    base: np.float32,
    targets: Array,
    costs: Array,
    hops: Array,
    offsets: Array,
) -> int:
    """Follow some links. Those that improve a path are listed first, so that the test needs no branch.

    ``offsets`` are the base's, and are only fetched ahead.
    """
    path, frontier, touched = walk.path, walk.frontier, walk.touched_count[0]
    if size + len(targets) > len(frontier):
        raise IndexError("a node has more links than the graph")
    improved = size
    for link in range(len(targets)):
        target, total = targets[link], base + hop(hops, costs[link])
        if target >= len(path):
            raise IndexError("a link leads outside the graph")
        frontier[np.uintp(improved)] = pack(total, target)
        improved += (total < path[target]) & (costs[link] < np.inf)
    for position in range(size, improved):
        key = frontier[np.uintp(position)]
        node = np.uintp(item_of(key))
        walk.touched[np.uintp(touched)] = node
        touched += path[node] == np.inf
        path[node], walk.parent[node] = priority_of(key), parent
        prefetch(offsets, node)
        rise(frontier, position, key)
    walk.touched_count[0] = touched
    return improved


@kernel
def begin(graph: LiveGraph, walk: Walk, query: Attachment, hops: Array) -> int:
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
        hops,
        graph.links.offsets,
    )


@inlined_kernel
def settle_first(graph: LiveGraph, walk: Walk, size: int, hops: Array) -> int:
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
        size = _relax(walk, size, node, base, targets[first:last], costs[first:last], hops, offsets)
    if following < len(added.offsets):
        first, last = added.offsets[node], added.offsets[following]
        size = _relax(
            walk, size, node, base, added.targets[first:last], added.costs[first:last], hops, offsets
        )
    while size and priority_of(frontier[0]) > walk.path[np.uintp(item_of(frontier[0]))]:
        size = drop_first(frontier, size)
    return size

"""The cheapest chains of transitions from a query: Dijkstra's algorithm over the links.

    T(q, i) = (min over chains of Σ c^p)^{1/p}

With p = 1 this is the minimum transition cost of Luo et al. (2025).
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.arrays import Array
from lpmt_plugin.jit import checked_kernel, kernel, prefetch
from lpmt_plugin.manifold.containers import drop_first, item_of, pack, priority_of, push
from lpmt_plugin.manifold.graph import Graph
from lpmt_plugin.manifold.query_state import Attachment

FROM_QUERY = 2**32 - 1
"""The parent of a node that the query links to directly."""

# Within these bounds c^p stays a normal float32 for every allowed p, or is too small to matter.
_DEAREST_HOP = np.float32(1e4)
_CHEAPEST_HOP = np.float32(1e-30)


class Walk(NamedTuple):
    """Scratch for one walk. Only the entries that the last walk touched are reset, never all n."""

    path: Array  # (n,) float32: the least Σ c^p found so far, else infinity
    parent: Array  # (n,) uint32
    touched: Array  # (n,) uint32
    touched_count: Array  # (1,) int64
    frontier: Array  # a heap of (Σ c^p, node), with outdated entries left in

    @staticmethod
    def for_graph(graph: Graph) -> "Walk":
        total = len(graph.vectors)
        return Walk(
            np.full(total, np.inf, np.float32),
            np.empty(total, np.uint32),
            np.empty(total, np.uint32),
            np.zeros(1, np.int64),
            np.empty(len(graph.link_targets) + total, np.int64),
        )


@kernel
def hop(cost: np.float32, exponent: np.float32) -> np.float32:
    """c^p."""
    return max(min(abs(cost), _DEAREST_HOP) ** exponent, _CHEAPEST_HOP)


@checked_kernel
def _relax(
    walk: Walk, size: int, parent: int, base: np.float32, targets: Array, costs: Array, exponent: np.float32
) -> int:
    for link in range(len(targets)):
        target = targets[link]
        known = walk.path[target]
        if known > base:
            total = base + hop(costs[link], exponent)
            if total < known:
                if known == np.inf:
                    walk.touched[walk.touched_count[0]] = target
                    walk.touched_count[0] += 1
                walk.path[target], walk.parent[target] = total, parent
                size = push(walk.frontier, size, pack(total, target))
    return size


@checked_kernel
def begin(walk: Walk, query: Attachment, exponent: np.float32) -> int:
    """Forget the last walk and follow the query's links. Returns the size of the frontier."""
    for node in walk.touched[: walk.touched_count[0]]:
        walk.path[node] = np.inf
    walk.touched_count[0] = 0
    linked = query.near[: len(query.link_costs)]
    return _relax(walk, np.intp(0), FROM_QUERY, np.float32(0), linked, query.link_costs, exponent)


@checked_kernel
def settle_first(
    offsets: Array, targets: Array, costs: Array, walk: Walk, size: int, exponent: np.float32
) -> int:
    """Follow the links of the frontier's first node. Afterwards the first entry, if any, is not outdated."""
    node, base = item_of(walk.frontier[0]), priority_of(walk.frontier[0])
    size = drop_first(walk.frontier, size)
    if size:
        upcoming = offsets[item_of(walk.frontier[0])]
        prefetch(targets, upcoming)
        prefetch(costs, upcoming)
    first, last = offsets[node], offsets[node + 1]
    size = _relax(walk, size, node, base, targets[first:last], costs[first:last], exponent)
    while size and priority_of(walk.frontier[0]) > walk.path[item_of(walk.frontier[0])]:
        size = drop_first(walk.frontier, size)
    return size


@checked_kernel
def reach(
    graph: Graph, walk: Walk, query: Attachment, exponent: np.float32, nodes: Array, budget: int, out: Array
) -> None:
    """Set ``out`` to Σ c^p for each of ``nodes``, or infinity if it is not among the first ``budget`` settled."""
    size, known, horizon = begin(walk, query, exponent), 0, np.float32(np.inf)
    for _ in range(budget):
        horizon = priority_of(walk.frontier[0]) if size else np.float32(np.inf)
        while known < len(nodes) and walk.path[nodes[known]] <= horizon:
            known += 1
        if known == len(nodes) or size == 0:
            break
        size = settle_first(graph.link_offsets, graph.link_targets, graph.link_costs, walk, size, exponent)
    for position in range(len(nodes)):
        out[position] = walk.path[nodes[position]] if walk.path[nodes[position]] <= horizon else np.inf

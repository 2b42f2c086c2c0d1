"""The group order: the walk's nodes, held to the query's subject by an expanded query.

    g(i) = (1 − θ)·(T(q,i)/T₁₆ + w·d_w(q′,i)/d′₁₆) + θ·(1 + w)·d(q,i)/d₁₆

q′ lies along z(q) plus the mean of z over the walk's first 48 nodes. x₁₆ is the 16th smallest x among those
nodes, or for d among the seeds. In a high dimension chains drift, so w grows with the intrinsic dimension.

No useful bound on g is known for a node that the walk has not reached. So the node of rank r is the best of those
that are left once the walk has settled max(48, a·(r + 1)) nodes, with a = w kept within 1 to 3. That does not depend
on how many rows are asked for, so the top 10 is the start of the top 100.
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.distances import squared_distances
from lpmt_plugin.constants import EXPANSION_NODES, MOST_NODES_PER_RANK, SCALE_RANK, SETTLED_AT_ONCE
from lpmt_plugin.graph.attachment import Attachment
from lpmt_plugin.graph.live_graph import LiveGraph
from lpmt_plugin.graph.members import Eligible, prefetch_rows
from lpmt_plugin.graph.whitening import Whitening, whitened_distances
from lpmt_plugin.kernels.arrays import Array, aligned
from lpmt_plugin.kernels.containers import drop_first, item_of, pack, priority_of, push
from lpmt_plugin.kernels.jit import checked_kernel, inlined_kernel
from lpmt_plugin.kernels.lanes import load, store
from lpmt_plugin.kernels.lanes_type import LANES
from lpmt_plugin.kernels.power import power
from lpmt_plugin.kernels.tables import prefetch_from
from lpmt_plugin.ranking.centroid import Centroid, finish, include, sum_nodes
from lpmt_plugin.ranking.match_order import LiveSeeds, reference_value
from lpmt_plugin.ranking.scoring import FRONTIER, QUEUED, SETTLED, Blend, Waiting
from lpmt_plugin.ranking.walk import Walk, begin, settle_first

RANKED = 3
"""The place in ``Waiting.progress`` of the number of nodes that have been given a rank."""


class Expansion(NamedTuple):
    """One query's q′, the factors of the three terms of g, and the nodes that were settled last."""

    centroid: Centroid
    factors: Array  # (3,) float32
    nodes: Array  # (EXPANSION_NODES,) uint32
    paths: Array  # (EXPANSION_NODES,) float32: T
    expanded: Array  # likewise: d_w(q′, i)
    squared: Array  # likewise: d(q, i)²

    @staticmethod
    def for_whitening(whitening: Whitening) -> "Expansion":
        centroid = Centroid(
            aligned(whitening.mean.shape, np.float32), aligned((whitening.width,), np.float32)
        )
        lists = np.empty(EXPANSION_NODES, np.uint32), *np.zeros((3, EXPANSION_NODES), np.float32)
        return Expansion._make([centroid, np.empty(3, np.float32), *lists])


@inlined_kernel
def _settle(
    graph: LiveGraph, walk: Walk, waiting: Waiting, exponent: float, wanted: int, out: Expansion
) -> int:
    """Settle ``wanted`` more nodes, or all that are left, and return how many. Their rows are fetched meanwhile."""
    size, count = waiting.progress[FRONTIER], 0
    while size and count < wanted:
        out.nodes[count], out.paths[count] = item_of(walk.frontier[0]), priority_of(walk.frontier[0])
        prefetch_from(graph.vectors, out.nodes[count])
        prefetch_from(graph.whitening_coordinates, out.nodes[count])
        size, count = settle_first(graph, walk, size, exponent), count + 1
    for first in range(0, count, LANES):
        store(out.paths, first, power(load(out.paths, first), 1 / exponent))
    waiting.progress[FRONTIER] = size
    return count


@inlined_kernel
def _measure(graph: LiveGraph, live: Eligible, query: Array, count: int, out: Expansion) -> None:
    nodes, centroid = out.nodes[:count], out.centroid
    prefetch_rows(live, nodes)
    whitened_distances(graph.points, nodes, centroid.vector, centroid.coordinates, out.squared, out.expanded)
    squared_distances(graph.vectors, nodes, query, out.squared)


@inlined_kernel
def _enqueue(waiting: Waiting, last: Expansion, count: int) -> None:
    """Work out g for the ``count`` nodes that were settled last."""
    factors, queued, settled = last.factors, waiting.progress[QUEUED], waiting.progress[SETTLED]
    if settled + count > len(waiting.entries):
        raise IndexError("a node was settled twice")
    for j in range(count):
        distance = np.sqrt(last.squared[j])
        cost = factors[0] * last.paths[j] + factors[1] * last.expanded[j] + factors[2] * distance
        if not (cost < np.inf and distance < np.inf):
            raise IndexError("a stored vector or cost is not a number")
        waiting.entries[settled + j] = pack(distance, last.nodes[j])
        queued = push(waiting.heap, queued, pack(cost, settled + j))
    waiting.progress[QUEUED], waiting.progress[SETTLED] = queued, settled + count


@checked_kernel
def begin_group_order(
    graph: LiveGraph,
    live: Eligible,
    attached: Attachment,
    walk: Walk,
    waiting: Waiting,
    blend: Blend,
    query: Array,
    work: LiveSeeds,
    out: Expansion,
) -> None:
    """Settle the walk's first nodes, expand the query by them, and queue them."""
    waiting.progress[FRONTIER] = begin(graph, walk, attached, blend.exponent)
    count = _settle(graph, walk, waiting, blend.exponent, EXPANSION_NODES, out)
    if count == 0:
        raise IndexError("a stored vector or cost is not a number")
    total = sum_nodes(graph.points, out.nodes[:count], out.centroid)
    finish(graph.whitening, out.centroid, total + include(out.centroid, query, attached.coordinates, 1.0))
    _measure(graph, live, query, count, out)

    path = out.paths[min(SCALE_RANK, count) - 1]
    plain = attached.seed_distances[min(SCALE_RANK, attached.seed_count[0]) - 1]
    out.factors[0] = blend.walk_weight / max(path, 1e-12)
    out.factors[1] = (
        blend.walk_weight * blend.expansion_weight / max(reference_value(work, out.expanded[:count]), 1e-12)
    )
    out.factors[2] = (1 - blend.walk_weight) * (1 + blend.expansion_weight) / max(plain, 1e-12)
    _enqueue(waiting, out, count)


@inlined_kernel
def next_in_group(
    graph: LiveGraph,
    live: Eligible,
    walk: Walk,
    waiting: Waiting,
    blend: Blend,
    query: Array,
    expansion: Expansion,
    budget: int,
) -> int:
    """The (distance, node) of the next rank, or −1 if there is none. At most ``budget`` nodes are settled."""
    progress = waiting.progress
    wanted = min(min(max(blend.expansion_weight, 1), MOST_NODES_PER_RANK) * (progress[RANKED] + 1), budget)
    if progress[SETTLED] < wanted:
        count = _settle(graph, walk, waiting, blend.exponent, SETTLED_AT_ONCE, expansion)
        _measure(graph, live, query, count, expansion)
        _enqueue(waiting, expansion, count)
    if progress[QUEUED] == 0:
        return -1
    entry = waiting.entries[item_of(waiting.heap[0])]
    progress[QUEUED], progress[RANKED] = drop_first(waiting.heap, progress[QUEUED]), progress[RANKED] + 1
    return int(entry)

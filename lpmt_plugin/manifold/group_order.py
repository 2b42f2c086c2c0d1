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

from lpmt_plugin._util.arrays import Array
from lpmt_plugin._util.containers import drop_first, item_of, pack, priority_of, push
from lpmt_plugin._util.jit import checked_kernel, inlined_kernel
from lpmt_plugin._util.tables import prefetch_from, row_of
from lpmt_plugin.ann.distances import squared_distance
from lpmt_plugin.manifold.attachment import Attachment
from lpmt_plugin.manifold.centroid import Centroid, distance_from, finish, include
from lpmt_plugin.manifold.live_graph import LiveGraph
from lpmt_plugin.manifold.match_order import SCALE_RANK, Matches, reference_value
from lpmt_plugin.manifold.scoring import FRONTIER, QUEUED, SETTLED, Blend, Waiting
from lpmt_plugin.manifold.walk import Walk, begin, settle_first

FIRST_NODES, _MOST_AHEAD, _STRIDE = 48, 3.0, 8

RANKED = 3
"""The place in ``Waiting.progress`` of the number of nodes that have been given a rank."""


class Expansion(NamedTuple):
    """One query's q′, and the factors of the three terms of g."""

    centroid: Centroid
    factors: Array  # (3,) float32
    distances: Array  # (FIRST_NODES,) float32, scratch


@inlined_kernel
def _settle(graph: LiveGraph, walk: Walk, waiting: Waiting, hops: Array, wanted: int) -> None:
    """Settle nodes until there are ``wanted``, or no more. Their vectors arrive from memory meanwhile."""
    size, settled = waiting.progress[FRONTIER], waiting.progress[SETTLED]
    while size and settled < wanted:
        prefetch_from(graph.vectors, item_of(walk.frontier[0]))
        prefetch_from(graph.whitening_coordinates, item_of(walk.frontier[0]))
        waiting.entries[settled] = walk.frontier[0]
        settled += 1
        size = settle_first(graph, walk, size, hops)
    waiting.progress[FRONTIER], waiting.progress[SETTLED] = size, settled


@inlined_kernel
def _enqueue(
    graph: LiveGraph,
    waiting: Waiting,
    blend: Blend,
    factors: Array,
    query: Array,
    place: int,
    expanded: np.float32,
) -> None:
    """Work out g for the node that was settled at ``place``, given its distance from q′."""
    node, path = item_of(waiting.entries[place]), priority_of(waiting.entries[place])
    distance = np.sqrt(squared_distance(query, row_of(graph.vectors, node)))
    cost = factors[0] * path ** np.float32(1 / blend.exponent) + factors[1] * expanded + factors[2] * distance
    if not (cost < np.inf and distance < np.inf):
        raise IndexError("a stored vector or cost is not a number")
    waiting.entries[place] = pack(distance, node)
    waiting.progress[QUEUED] = push(waiting.heap, waiting.progress[QUEUED], pack(cost, place))


@checked_kernel
def begin_group_order(
    graph: LiveGraph,
    attached: Attachment,
    walk: Walk,
    waiting: Waiting,
    blend: Blend,
    query: Array,
    work: Matches,
    out: Expansion,
) -> None:
    """Settle the walk's first nodes, expand the query by them, and queue them."""
    waiting.progress[FRONTIER] = begin(graph, walk, attached, blend.hops)
    _settle(graph, walk, waiting, blend.hops, FIRST_NODES)
    first, centroid = waiting.entries[: waiting.progress[SETTLED]], out.centroid
    if len(first) == 0:
        raise IndexError("a stored vector or cost is not a number")
    total = include(centroid, 0.0, query, attached.coordinates, float(len(first)))
    for entry in first:
        vector, coordinates = (
            row_of(graph.vectors, item_of(entry)),
            row_of(graph.whitening_coordinates, item_of(entry)),
        )
        total = include(centroid, total, vector, coordinates, 1.0)
    finish(graph, centroid, total)
    for place in range(len(first)):
        out.distances[place] = distance_from(graph, centroid, item_of(first[place]))

    path = priority_of(first[min(SCALE_RANK, len(first)) - 1]) ** np.float32(1 / blend.exponent)
    plain = attached.seed_distances[min(SCALE_RANK, attached.seed_count[0]) - 1]
    out.factors[0] = blend.walk_weight / max(path, 1e-12)
    out.factors[1] = (
        blend.walk_weight
        * blend.expansion_weight
        / max(reference_value(work, out.distances[: len(first)]), 1e-12)
    )
    out.factors[2] = (1 - blend.walk_weight) * (1 + blend.expansion_weight) / max(plain, 1e-12)
    for place in range(len(first)):
        _enqueue(graph, waiting, blend, out.factors, query, place, out.distances[place])


@inlined_kernel
def next_in_group(
    graph: LiveGraph,
    walk: Walk,
    waiting: Waiting,
    blend: Blend,
    query: Array,
    expansion: Expansion,
    budget: int,
) -> int:
    """The (distance, node) of the next rank, or −1 if there is none. At most ``budget`` nodes are settled."""
    progress = waiting.progress
    wanted = min(min(max(blend.expansion_weight, 1), _MOST_AHEAD) * (progress[RANKED] + 1), budget)
    if progress[SETTLED] < wanted:
        first = progress[SETTLED]
        _settle(graph, walk, waiting, blend.hops, first + _STRIDE)
        for place in range(first, progress[SETTLED]):
            expanded = distance_from(graph, expansion.centroid, item_of(waiting.entries[place]))
            _enqueue(graph, waiting, blend, expansion.factors, query, place, expanded)
    if progress[QUEUED] == 0:
        return -1
    entry = waiting.entries[item_of(waiting.heap[0])]
    progress[QUEUED], progress[RANKED] = drop_first(waiting.heap, progress[QUEUED]), progress[RANKED] + 1
    return int(entry)

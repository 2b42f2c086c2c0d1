"""Scores a given set of nodes and outsiders by the formula of ``manifold.scoring``.

An outsider gets a state and links as a query does. A chain reaches it through one of its links, or straight
from the query if it is as near as the nodes that the query links to.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from lpmt_plugin._util.arrays import Array, frozen
from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.manifold.attachment import Attachment
from lpmt_plugin.manifold.given import combine
from lpmt_plugin.manifold.links import link_costs
from lpmt_plugin.manifold.scoring import Blend, Scratch
from lpmt_plugin.manifold.transport import exact_costs, relaxed_costs
from lpmt_plugin.manifold.walk import FROM_QUERY, hop, reach
from lpmt_plugin.manifold.whitening import whitened
from lpmt_plugin.query.walker import Walker

Chain: TypeAlias = list[tuple[int, float]]
"""The (node, cost) of each hop. An outsider is node −1."""


class Scored(NamedTuple):
    """The nodes' entries, then the outsiders'."""

    scores: Array
    distances: Array
    chains: list[Chain] | None


class _Outsider(NamedTuple):
    anchors: Array  # (ℓ,) the nodes that it links to
    costs: Array  # (ℓ,)
    direct_cost: float  # of the link from the query, or infinity


def rescore(
    walker: Walker,
    query: Array,
    starts: Array,
    nodes: Array,
    outsiders: Array,
    blend: Blend,
    budget: int,
    trace: bool = False,
) -> Scored:
    """Score ``nodes`` (c,) and ``outsiders`` (o, d). What the first ``budget`` steps miss follows in plain order."""
    if blend.walk_weight and len(nodes) and not (len(outsiders) or trace or walker.exact):
        return Scored(*walker.score(query, starts, nodes, blend, budget), None)
    distances = distances_to(walker.graph.vectors, query, nodes)
    if len(outsiders):
        distances = np.concatenate([distances, distances_to(outsiders, query)])
    if blend.walk_weight == 0 or len(distances) == 0:
        return Scored(
            distances * np.float32(blend.distance_weight),
            distances,
            [[] for _ in distances] if trace else None,
        )

    scratch = walker.borrow()
    attached = walker.attach(scratch, query, starts)
    placed: list[_Outsider] = []
    if len(outsiders):
        attached = Attachment(*(array.copy() for array in attached))
        placed = [
            _place(walker, scratch, attached, *each, starts)
            for each in zip(outsiders, distances[len(nodes) :], strict=True)
        ]
    targets = np.concatenate([nodes, *(outsider.anchors for outsider in placed)])
    sums = np.empty(len(targets), np.float32)
    reach(walker.graph, scratch.walk, attached, blend.hops, targets, budget, sums)

    paths, last_hops = sums[: len(nodes)], []
    if placed:
        costs = np.array([[*outsider.costs, outsider.direct_cost] for outsider in placed], np.float32)
        ways = np.pad(sums[len(nodes) :].reshape(len(placed), -1), ((0, 0), (0, 1)))
        ways += np.array(
            [[hop(blend.hops, cost) if cost < np.inf else cost for cost in row] for row in costs]
        )
        paths, last_hops = np.concatenate([paths, ways.min(axis=1)]), ways.argmin(axis=1).tolist()

    reached, scores = np.isfinite(paths), paths.copy()
    combine(blend, walker.state_settings.link_cost.typical_length, attached, nodes, distances, scores)

    chains = None
    if trace:
        chains = [
            _chain(walker, scratch, attached, int(node)) if reached[i] else [] for i, node in enumerate(nodes)
        ]
        for outsider, way, is_reached in zip(placed, last_hops, reached[len(nodes) :], strict=True):
            if way == len(outsider.anchors):
                chains.append([(-1, outsider.direct_cost)])
            else:
                lead = _chain(walker, scratch, attached, int(outsider.anchors[way])) if is_reached else []
                chains.append(lead and [*lead, (-1, float(outsider.costs[way]))])
    walker.give_back(scratch)
    return Scored(scores, distances, chains)


def _place(
    walker: Walker, scratch: Scratch, query: Attachment, vector: Array, distance: float, starts: Array
) -> _Outsider:
    # Nothing proposed this vector's neighbours, so the search for them is as wide as it can be.
    own = walker.attach(
        scratch, vector.copy(), np.concatenate([query.seeds, starts[:64]]), beam=len(query.seeds)
    )
    links = len(own.link_costs)
    if own.seed_distances[0] == 0:
        own.link_costs[0] = 0
    length = np.array([whitened(distance, query.coordinates, own.coordinates)], np.float32)
    cost = np.full(1, np.inf, np.float32)
    if length[0] <= query.near_distances[links - 1]:
        vectors, transport = walker.graph.vectors, np.empty(1, np.float32)
        pair = (
            query.state_nodes,
            query.state_mass,
            frozen(own.state_nodes[None]),
            frozen(own.state_mass[None]),
            np.zeros(1, np.uint32),
        )
        if walker.exact:
            transport = exact_costs(vectors, *pair)
        else:
            relaxed_costs(vectors, scratch.transport, *pair, transport)
        link_costs(
            walker.state_settings.link_cost, transport, length, length > own.near_distances[links - 1], cost
        )
    return _Outsider(own.near[:links].copy(), own.link_costs.copy(), float(cost[0]))


def _chain(walker: Walker, scratch: Scratch, query: Attachment, node: int) -> Chain:
    """The hops by which the last walk reached a node."""
    graph, hops = walker.graph, Chain()
    while (parent := int(scratch.walk.parent[node])) != FROM_QUERY:
        if len(hops) > scratch.walk.touched_count[0]:
            raise IndexError("the links lead in a circle")
        links = slice(graph.link_offsets[parent], graph.link_offsets[parent + 1])
        hops.append((node, float(graph.link_costs[links][graph.link_targets[links] == node][0])))
        node = parent
    hops.append((node, float(query.link_costs[query.near.tolist().index(node)])))
    return hops[::-1]

"""Says how the walk reached a node."""

from typing import NamedTuple, TypeAlias

import numpy as np

from lpmt_plugin.errors import reports_damage
from lpmt_plugin.graph.live_graph import LiveGraph
from lpmt_plugin.hits import Reason
from lpmt_plugin.ranking.scoring import SETTLED
from lpmt_plugin.ranking.scratch import BY_DISTANCE, BY_MATCH, Scratch
from lpmt_plugin.ranking.walk import FROM_QUERY

Chain: TypeAlias = list[tuple[int, float]]
"""The node and the cost of each hop."""


class Route(NamedTuple):
    """What gave a node its place, and how the walk reached it."""

    reason: Reason
    chain: Chain


BY_DISTANCE_ALONE = Route("distance", [])


def route_to(graph: LiveGraph, scratch: Scratch, node: int) -> Route:
    """The route of a node that the ranking in ``scratch`` has returned."""
    reasons = scratch.merge.reasons[scratch.merge.matches.nodes == node].tolist()
    if BY_DISTANCE in reasons:
        return BY_DISTANCE_ALONE
    chain = _chain_to(graph, scratch, node)
    return Route("match" if BY_MATCH in reasons else "chain" if chain else "distance", chain)


@reports_damage
def _chain_to(graph: LiveGraph, scratch: Scratch, node: int) -> Chain:
    """The hops by which the walk in ``scratch`` reached a node; none if it did not."""
    hops = Chain()
    if scratch.waiting.progress[SETTLED] == 0 or scratch.walk.path[node] == np.inf:
        return hops
    while (parent := int(scratch.walk.parent[node])) != FROM_QUERY:
        if len(hops) > scratch.walk.touched_count[0]:
            raise IndexError("the links lead in a circle")
        offsets, targets, costs = (
            graph.links if max(node, parent) < len(graph.vectors[0]) else graph.added_links
        )
        links = slice(offsets[parent], offsets[parent + 1])
        hops.append((node, float(costs[links][targets[links] == node][0])))
        node = parent
    attached = scratch.attachment
    hops.append((node, float(attached.link_costs[attached.near.tolist().index(node)])))
    return hops[::-1]

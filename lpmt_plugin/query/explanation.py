"""Says how each row of a page was reached."""

from typing import NamedTuple, TypeAlias

import numpy as np

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.errors import reports_damage
from lpmt_plugin.graph.live_graph import LiveGraph
from lpmt_plugin.graph.members import rows_of_nodes
from lpmt_plugin.hits import Explanation, Hop, Reason
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.verification import Verifier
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


def explanations(
    contents: Contents,
    ids: Array,
    routes: list[Route],
    ranks: Array,
    verifier: Verifier | None,
) -> list[Explanation]:
    """One for each row of a page, given its route, and its rank and plain rank."""
    names = _visible_ids(contents, sorted({node for _, chain in routes for node, _ in chain[:-1]}), verifier)
    return [
        Explanation(
            id_,
            rank,
            plain_rank,
            tuple(Hop(id_ if node == chain[-1][0] else names.get(node), cost) for node, cost in chain),
            reason,
        )
        for id_, (rank, plain_rank), (reason, chain) in zip(ids.tolist(), ranks.tolist(), routes, strict=True)
    ]


def _visible_ids(contents: Contents, nodes: list[int], verifier: Verifier | None) -> dict[int, int | str]:
    """The id of each node's first row, if that row exists and passes the filter."""
    rows, _ = reports_damage(rows_of_nodes)(
        contents.eligible, np.array(nodes), np.zeros(len(nodes), np.float32), 1
    )
    if verifier is not None:
        rows = rows[verifier.passes(rows)]
    return dict(zip(contents.nodes_of(rows).tolist(), contents.ids_of(rows).tolist(), strict=True))

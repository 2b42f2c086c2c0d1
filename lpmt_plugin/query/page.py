"""Step 5: the page's ids, scores, columns and explanations, as ``Hits``."""

import numpy as np

from lpmt_plugin.errors import reports_damage
from lpmt_plugin.graph.members import rows_of_nodes
from lpmt_plugin.hits import Explanation, Hits, Hop
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, Signal


def page_of(ranking: Ranking, order: Signal, scope: Scope) -> Hits:
    """``ranking`` holds the first rows of ``order``, up to the end of the page."""
    request = scope.request
    page = ranking.pick(slice(request.offset, None)) if request.offset else ranking
    explanations = _explanations(page, order, scope) if request.explain else None
    columns = scope.columns(page.ids, request.columns) if request.columns else None
    # If no columns were named, they can still be fetched from the store later.
    store = scope.source.store if request.columns is None else None
    return Hits(page.ids, page.scores, page.plain_distances, explanations, store, columns)


def _explanations(page: Ranking, order: Signal, scope: Scope) -> list[Explanation]:
    routes = order.routes(page.rows)
    names = _names(sorted({node for _, chain in routes for node, _ in chain[:-1]}), scope)
    rivals = scope.plain_rivals()
    nearer = np.sort(rivals[~(rivals > page.distances.max(initial=0))])
    plain_ranks = np.searchsorted(nearer, page.distances) + 1
    explanations = []
    for place, (id_, (reason, chain)) in enumerate(zip(page.ids.tolist(), routes, strict=True)):
        hops = tuple(Hop(id_ if node == chain[-1][0] else names.get(node), cost) for node, cost in chain)
        rank = scope.request.offset + place + 1
        explanations.append(Explanation(id_, rank, int(plain_ranks[place]), hops, reason))
    return explanations


def _names(nodes: list[int], scope: Scope) -> dict[int, int | str]:
    """The id of each node's first row, if an explanation may name that row."""
    contents = scope.contents
    no_distances = np.zeros(len(nodes), np.float32)
    rows, _ = reports_damage(rows_of_nodes)(contents.eligible, np.array(nodes), no_distances, 1)
    rows = scope.visible(rows)
    return dict(zip(contents.nodes_of(rows).tolist(), contents.ids_of(rows).tolist(), strict=True))

"""Step 5: the page's ids, scores, columns and explanations, as ``Hits``."""

import numpy as np

from lpmt_plugin.hits import Explanation, Hits
from lpmt_plugin.query.order import Order
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking
from lpmt_plugin.query.signals.graph import GraphSignal


def page_of(ranking: Ranking, order: Order, scope: Scope) -> Hits:
    """``ranking`` holds the first rows of ``order``, up to the end of the page."""
    request = scope.request
    page = ranking.pick(slice(request.offset, None)) if request.offset else ranking
    explanations = explanations_of(page, request.offset, order, scope) if request.explain else None
    columns = scope.columns(page.ids, request.columns) if request.columns else None
    # If no columns were named, they can still be fetched from the store later.
    store = scope.source.store if request.columns is None else None
    graph = order.signals[0]
    assert isinstance(graph, GraphSignal)
    return Hits(page.ids, page.scores, page.plain_distances, explanations, store, columns, graph.is_far())


def explanations_of(page: Ranking, offset: int, order: Order, scope: Scope) -> list[Explanation]:
    fields = {name: values for signal in order.signals for name, values in signal.explained(page).items()}
    rivals = scope.plain_rivals()
    nearer = np.sort(rivals[~(rivals > page.distances.max(initial=0))])
    plain_ranks = np.searchsorted(nearer, page.distances) + 1
    explanations = []
    for place, (id_, shares) in enumerate(zip(page.ids.tolist(), order.shares(page), strict=True)):
        own = {name: values[place] for name, values in fields.items()}
        if shares and (strongest := max(shares, key=shares.__getitem__)) != GraphSignal.name:
            own["reason"] = strongest
        rank = offset + place + 1
        explanations.append(Explanation(id_, rank, int(plain_ranks[place]), shares=shares, **own))
    return explanations

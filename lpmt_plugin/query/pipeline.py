"""Answers a query. Every entry point builds a request and calls ``answer``."""

from lpmt_plugin.hits import Hits
from lpmt_plugin.query.candidate_scope import CandidateScope, ExpandedScope
from lpmt_plugin.query.graph_signal import GraphSignal
from lpmt_plugin.query.order import best_rows, fused
from lpmt_plugin.query.page import page_of
from lpmt_plugin.query.request import Request, Source
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Signal
from lpmt_plugin.query.store_scope import StoreScope
from lpmt_plugin.query.text_signal import TextSignal
from lpmt_plugin.query.walker import Query

SIGNALS: list[type[Signal]] = [
    GraphSignal,
    TextSignal,
]


def answer(request: Request, source: Source, query: Query) -> Hits:
    """The page that ``request`` asks for, out of the rows of ``source``."""
    scope = scope_of(request, source, query)
    signals = [signal(scope) for signal in SIGNALS if signal.applies_to(request)]
    order = fused(signals, scope)
    ranking = best_rows(order, scope)
    hits = page_of(ranking, order, scope)
    order.close()
    return hits


def scope_of(request: Request, source: Source, query: Query) -> Scope:
    """The rows that may be returned. The store is left out of it if the index alone can answer."""
    if source.view is None:
        request.refuse_store_options()
    if request.given is not None:
        kind = ExpandedScope if request.given.expand else CandidateScope
        return kind(request, source, query)
    if source.view is None:
        return Scope(request, source, query)
    if request.needs_store or not source.is_current or source.walker.is_plain(request.settings):
        return StoreScope(request, source, query)
    return Scope(request, source, query)

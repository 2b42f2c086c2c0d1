"""Answers a query in five steps. If a request leaves them nothing to decide, ``walked_pages`` makes its pages."""

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.hits import Hits
from lpmt_plugin.query.candidate_scope import CandidateScope, ExpandedScope
from lpmt_plugin.query.examples import found_examples
from lpmt_plugin.query.listed_scope import ListedScope
from lpmt_plugin.query.order import Order, best_rows
from lpmt_plugin.query.page import page_of
from lpmt_plugin.query.request import Request, Source
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Signal
from lpmt_plugin.query.signals.boosts import BoostSignal
from lpmt_plugin.query.signals.codes import CodeSignal
from lpmt_plugin.query.signals.cut_off import CutOffSignal
from lpmt_plugin.query.signals.distance import DistanceSignal
from lpmt_plugin.query.signals.examples import ExampleSignal
from lpmt_plugin.query.signals.feedback import FeedbackSignal
from lpmt_plugin.query.signals.graph import GraphSignal
from lpmt_plugin.query.signals.judgements import JudgementSignal
from lpmt_plugin.query.signals.keywords import KeywordSignal
from lpmt_plugin.query.signals.scorer import ScorerSignal
from lpmt_plugin.query.store_scope import StoreScope
from lpmt_plugin.query.walker import Query

SIGNALS: list[type[Signal]] = [
    GraphSignal,
    CutOffSignal,
    KeywordSignal,
    DistanceSignal,
    FeedbackSignal,
    JudgementSignal,
    ExampleSignal,
    ScorerSignal,
    CodeSignal,
    BoostSignal,
]
"""Each may build on those before it."""


def answer(request: Request, source: Source, query: Query | None) -> Hits:
    """The page that ``request`` asks for, out of the rows of ``source``."""
    scope = scope_of(request, source, query)
    order = Order(signals_in(scope))
    ranking = best_rows(order.first, scope)
    hits = page_of(ranking, order, scope)
    order.close()
    return hits


def is_walk_alone(request: Request, source: Source, query: Query) -> bool:
    """Whether the request's page is simply the walk's first rows, for this query and for any other."""
    if not (request.is_bare and source.is_current):
        return False
    scope = Scope(request, source, query)
    return not any(kind.applies_to(scope, ()) for kind in SIGNALS[1:])


def signals_in(scope: Scope) -> tuple[Signal, ...]:
    """The signals that apply to the request."""
    signals: tuple[Signal, ...] = ()
    for kind in SIGNALS:
        if kind.applies_to(scope, signals):
            signals += (kind(scope, signals),)
    return signals


def scope_of(request: Request, source: Source, query: Query | None) -> Scope:
    """The rows that may be returned. The store is left out of it if the index alone can answer."""
    if source.view is None:
        request.refuse_store_options()
    if request.like or request.unlike or query is None:
        request, query = _with_examples(request, source, query)
    if request.given is not None:
        kind = ExpandedScope if request.given.expand else CandidateScope
        return kind(request, source, query)
    if source.view is None:
        return Scope(request, source, query)
    if request.where is not None and ListedScope.suits(request, source):
        return ListedScope(request, source, query)
    needs_store = request.needs_store or (request.is_hybrid and not source.has_keywords_for(request))
    if needs_store or not source.is_current or source.walker.is_plain(request.settings):
        return StoreScope(request, source, query)
    return Scope(request, source, query)


def _with_examples(request: Request, source: Source, query: Query | None) -> tuple[Request, Query]:
    """The request with each example as an ``Example``. With no query, the mean of the liked examples stands in."""
    if query is None and not request.like:
        raise InputError("The query is None. Give a vector or a text, or examples with like=.")
    walker = source.walker
    examples = tuple(found_examples(request.like + request.unlike, walker, source.view, source.is_current))
    like = examples[: len(request.like)]
    if query is None:
        mean = np.mean([each.vector for each in like], axis=0, keepdims=True)
        space = walker.contents.collection.space
        if space.metric != "l2":
            mean = mean / np.linalg.norm(mean) if mean.any() else like[0].vector[None]
        query = walker.prepare(space.restore(mean)).at(0)
    return request._replace(like=like, unlike=examples[len(like) :]), query

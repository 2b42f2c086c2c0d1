"""Reorders a framework's candidates, which may come from any retriever and need not carry the index's ids."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lpmt_adapters.frameworks.retrieval import relevance
from lpmt_adapters.support.options import EXPLANATION
from lpmt_plugin.extension import Array, ResultOrder, Results, as_ids
from lpmt_plugin.store import Rows

Embed = Callable[[list[int]], Sequence[Any]]
"""Gives the vectors of the candidates at some places."""

_ORDER_TOLERANCE = 0.01
"""A store and the index round differently, so their distances may differ by this share."""


class Candidate(NamedTuple):
    name: Any
    """Its id as the framework has it, if it has one."""
    metadata: Mapping[str, Any]


class Placed(NamedTuple):
    position: int
    relevance: float | None
    added: dict[str, Any]
    """What to add to its metadata."""


def reordered(
    order: ResultOrder,
    query: Any,
    candidates: Sequence[Candidate],
    embed: Embed,
    trust_ids: bool,
    options: Mapping[str, Any],
) -> list[Placed]:
    """The page of candidates that the options of ``Searcher.search`` ask for.

    A candidate that the index lacks, or holds with another vector, keeps its place and ties with its neighbour.
    If that is true of them all, none gets a relevance.
    """
    request = order.request(options)
    names = [each.name for each in candidates]
    indexed = {} if order.dimension is None else _indexed_ids(order, query, names, embed, trust_ids)
    if order.dimension is not None and not indexed:
        warnings.warn(
            "The index holds none of these candidates, so their order is kept. Check that it was built from the "
            "same documents and the same embedding model. If its vectors were not made from these texts, and the "
            "candidates have its ids, pass trust_ids=True.",
            stacklevel=3,
        )
    # A candidate goes by its indexed id, unless it is excluded under a name of its own.
    excluded = set(map(str, request.exclude.tolist()))
    ids = [name if str(name) in excluded else indexed.get(place, name) for place, name in enumerate(names)]

    def values(key: str) -> list[Any]:
        if not any(key in each.metadata for each in candidates):
            warnings.warn(f"No row has a value for group_by={key!r}. Check the name.", stacklevel=2)
        return [each.metadata.get(key) for each in candidates]

    places = sorted(indexed)
    rows = Rows(as_ids([indexed[place] for place in places]))
    page = order(query, Results(len(ids), rows, np.array(places, np.int64), lambda: ids, values), request)
    return [
        Placed(
            position,
            relevance(score) if indexed else None,
            {EXPLANATION: page.explanations[place]} if page.explanations else {},
        )
        for place, (position, score) in enumerate(
            zip(page.positions.tolist(), page.scores.tolist(), strict=True)
        )
    ]


def _indexed_ids(
    order: ResultOrder, query: Any, names: Sequence[object], embed: Embed, trust_ids: bool
) -> dict[int, int | str]:
    """The id, by place, of each candidate that the index holds as it is now."""
    named = {place: id_ for place, name in enumerate(names) if (id_ := order.indexed_id(name)) is not None}
    embedded = [place for place in range(len(names)) if not (trust_ids and place in named)]
    vectors = dict(zip(embedded, embed(embedded) if embedded else (), strict=True))
    recognised = {
        place: id_
        for place in embedded
        if place not in named and (id_ := order.id_with_vector(vectors[place])) is not None
    }
    if trust_ids or not named:
        return named | recognised
    is_unchanged = _unchanged(order, query, as_ids(list(named.values())), [vectors[place] for place in named])
    return {place: named[place] for place, kept in zip(named, is_unchanged, strict=True) if kept} | recognised


def _unchanged(order: ResultOrder, query: Any, ids: Array, vectors: list[Any]) -> Array:
    """Which candidates are as they were indexed, given the vectors of their present texts."""
    matches = order.has_vectors(query, ids, vectors)
    if 2 * matches.sum() >= len(matches):
        return matches
    # The indexed vectors may come from something else than the texts, such as summaries. The texts then prove
    # nothing. But a store that ordered the candidates just as the index would still holds the indexed vectors.
    distances = order.distances(query, ids)
    is_in_order = distances >= (1 - _ORDER_TOLERANCE) * np.maximum.accumulate(distances)
    return matches | is_in_order.all()

"""Reorders a framework's candidates, which may come from any retriever and need not carry the index's ids."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lpmt_adapters.frameworks.retrieval import relevance
from lpmt_plugin import QuerySettings
from lpmt_plugin.extension import MAX_K, Array, ResultOrder, as_ids, checked_count
from lpmt_plugin.store import Rows

Embed = Callable[[list[int]], Sequence[Any]]
"""Gives the vectors of the candidates at some places."""

_ORDER_TOLERANCE = 0.01
"""A store and the index round differently, so their distances may differ by this share."""


def reordered(
    order: ResultOrder,
    query: Any,
    names: Sequence[object],
    embed: Embed,
    *,
    settings: QuerySettings | None,
    top_n: int | None,
    trust_ids: bool,
) -> Sequence[tuple[int, float | None]]:
    """The positions of the best candidates, with their relevance.

    A candidate that the index lacks, or holds with another vector, keeps its place and ties with its neighbour.
    If that is true of them all, none gets a relevance.
    """
    top_n = None if top_n is None else checked_count("top_n", top_n, 1, MAX_K)
    unscored = [(place, None) for place in range(len(names))][:top_n]
    if order.dimension is None:
        return unscored
    ids = _indexed_ids(order, query, names, embed, trust_ids)
    if not ids:
        warnings.warn(
            "The index holds none of these candidates, so their order is kept. Check that it was built from the "
            "same documents and the same embedding model. If its vectors were not made from these texts, and the "
            "candidates have its ids, pass trust_ids=True.",
            stacklevel=3,
        )
        return unscored
    places = sorted(ids)
    rows = Rows(as_ids([ids[place] for place in places]))
    positions, scores = order(query, rows, settings, top_n, among=(np.array(places), len(names)))
    return list(zip(positions.tolist(), map(relevance, scores.tolist()), strict=True))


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

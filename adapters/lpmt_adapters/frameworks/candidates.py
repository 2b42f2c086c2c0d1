"""Reorders a framework's candidates, which may come from any retriever and need not carry the index's ids."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lpmt_adapters.frameworks.retrieval import relevance
from lpmt_plugin import QuerySettings
from lpmt_plugin.extension import MAX_K, ResultOrder, as_ids, checked_count
from lpmt_plugin.store import Rows


def reordered(
    order: ResultOrder,
    query: Any,
    names: Sequence[object],
    embed: Callable[[list[int]], Sequence[Any]],
    settings: QuerySettings | None,
    top_n: int | None,
) -> Sequence[tuple[int, float | None]]:
    """The positions of the best candidates, with their relevance.

    A candidate whose name is not an indexed id is embedded, and recognised by its vector. One that the index lacks
    keeps its place, and ties with its neighbour. If it lacks them all, none gets a relevance.
    """
    top_n = None if top_n is None else checked_count("top_n", top_n, 1, MAX_K)
    ids = [order.indexed_id(name) for name in names]
    if order.dimension is not None and (unnamed := [place for place, id_ in enumerate(ids) if id_ is None]):
        for place, vector in zip(unnamed, embed(unnamed), strict=True):
            ids[place] = order.id_with_vector(vector)
        if len(unnamed) == ids.count(None) == len(ids):
            warnings.warn(
                "The index holds none of these candidates, so their order is kept. Check that it was built from the "
                "same documents and the same embedding model.",
                stacklevel=3,
            )
    places = np.flatnonzero([id_ is not None for id_ in ids])
    if len(places) == 0:
        return [(place, None) for place in range(len(ids))][:top_n]
    own, ranked = order(query, Rows(as_ids([ids[place] for place in places])), settings)
    positions, scores = np.arange(len(ids)), np.full(len(ids), ranked[0])
    positions[places], scores[places] = places[own], ranked
    return list(zip(positions.tolist(), map(relevance, np.maximum.accumulate(scores).tolist()), strict=True))[
        :top_n
    ]

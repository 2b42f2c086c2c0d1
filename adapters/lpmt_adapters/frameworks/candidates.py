"""Reorders a framework's candidates, which may come from any retriever and need not carry the index's ids."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lpmt_adapters.frameworks.retrieval import relevance
from lpmt_adapters.support.options import EXPLANATION
from lpmt_plugin.extension import ResultOrder, Results, as_ids
from lpmt_plugin.recognition import Embed, indexed_ids
from lpmt_plugin.store import Rows

_TEXT = "#text"
"""The column under which a scorer finds the candidates' texts."""


class Candidate(NamedTuple):
    name: Any
    """Its id as the framework has it, if it has one."""
    metadata: Mapping[str, Any]
    text: str


class Placed(NamedTuple):
    position: int
    relevance: float | None
    added: dict[str, Any]
    """What to add to its metadata."""


def with_text(options: Mapping[str, Any], text: str, order: ResultOrder) -> dict[str, Any]:
    """The query's words count if the index has text, unless the options say otherwise."""
    has_text = (index := order.index) is not None and index.has_text
    given = {name: value for name, value in options.items() if value is not None}
    if "scorer" in given:
        return {"text": text, "scorer_text": _TEXT, **given}
    is_hybrid = given.get("query_type", "hybrid" if has_text else "vector") == "hybrid"
    return {"text": text, **given} if is_hybrid else given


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
    index = order.index
    indexed = {} if index is None else indexed_ids(index, query, names, embed, trust_ids)
    if index is not None and not indexed:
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
        if key == _TEXT:
            return [each.text for each in candidates]
        if not any(key in each.metadata for each in candidates):
            warnings.warn(f"No row has a value for the key {key!r}. Check the name.", stacklevel=2)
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

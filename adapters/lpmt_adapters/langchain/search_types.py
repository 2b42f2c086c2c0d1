"""LangChain's three types of search, over reranked results."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from langchain_core.documents import Document
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from lpmt_adapters.frameworks.backend import Restrictions
from lpmt_adapters.frameworks.retrieval import Found, Retrieval
from lpmt_plugin import InputError, QuerySettings

_FETCH_K = 20
_LAMBDA_MULT = 0.5
"""LangChain's own defaults for maximal marginal relevance."""


class Search(NamedTuple):
    """One query, and the options that every type of search passes on."""

    retrieval: Retrieval[Document]
    text: str
    vector: Any
    restrictions: Restrictions
    options: dict[str, Any]

    def best(self, k: int, **changes: Any) -> list[Found[Document]]:
        return self.retrieval.search(self.text, self.vector, k, self.restrictions, **(self.options | changes))


def search_as(
    search_type: str,
    vectorstore: Any,
    retrieval: Retrieval[Document],
    text: str,
    vector: Any,
    given: dict[str, Any],
) -> list[Found[Document]]:
    """``given`` are the retriever's ``search_kwargs``."""
    options = {name: value for name, value in given.items() if value is not None}
    k = options.pop("k", default_k(vectorstore))
    search_type = options.pop("search_type", search_type)
    # As in LangChain, these two may stand in the arguments of any type of search, though they are for MMR.
    fetch_k = options.pop("fetch_k", _FETCH_K)
    weight = options.pop("lambda_mult", _LAMBDA_MULT)
    options.pop("prefilter", None)  # a filter always applies before the limit
    options.pop("verbose", None)  # LangChain has already given it to the callbacks
    ids = options.pop("ids", None)
    ids = [ids] if isinstance(ids, str) else ids
    restrictions = Restrictions(options.pop("filter", None), options.pop("where_document", None), ids)

    threshold = None if search_type == "mmr" else options.pop("score_threshold", None)
    search = Search(retrieval, text, vector, restrictions, options)
    if search_type == "mmr":
        return _diverse(search, k, fetch_k, weight, in_picked_order=_is_faiss(vectorstore))
    if search_type not in ("similarity", "similarity_score_threshold"):
        raise InputError(
            f"search_type must be 'similarity', 'similarity_score_threshold' or 'mmr'; got {search_type!r}."
        )
    if threshold is None:
        return search.best(k)
    return _within(search, k, _threshold_test(vectorstore, search_type, threshold))


def default_k(vectorstore: Any) -> int:
    """LangChain's LanceDB store has a default of its own."""
    return getattr(vectorstore, "limit", 4)


def _is_faiss(vectorstore: Any) -> bool:
    return hasattr(vectorstore, "distance_strategy")


def _threshold_test(vectorstore: Any, search_type: str, threshold: float) -> Callable[[float], bool]:
    """Whether a row at some plain distance passes, as the store itself would decide."""
    if search_type == "similarity_score_threshold":
        similarity = vectorstore._select_relevance_score_fn()
        return lambda distance: similarity(distance) >= threshold
    # Of the three stores, only FAISS takes a threshold in a similarity search. It is on FAISS's own scores.
    if not _is_faiss(vectorstore):
        raise InputError("score_threshold needs search_type='similarity_score_threshold'.")
    if vectorstore.distance_strategy in ("MAX_INNER_PRODUCT", "JACCARD"):
        return lambda product: product >= threshold
    return lambda distance: distance <= threshold


def _within(search: Search, k: int, passes: Callable[[float], bool]) -> list[Found[Document]]:
    """Those of the best k that pass. Nearer rows take the places of the others, so no passing row is hidden."""
    options = search.options
    if options.get("group_by") or options.get("offset") or options.get("query_type") == "hybrid":
        raise InputError("score_threshold cannot be combined with group_by, offset or a hybrid search.")
    best = search.best(k)
    kept = [each for each in best if passes(each.plain_distance)]
    if len(kept) == len(best):
        return kept
    ranked = {each.id for each in best}
    nearest = search.best(k, settings=QuerySettings(plain_weight=1), goal=None)
    others = [each for each in nearest if each.id not in ranked and passes(each.plain_distance)]
    return [*kept, *(each._replace(relevance=best[-1].relevance) for each in others)][:k]


def _diverse(
    search: Search, k: int, fetch_k: int, weight: float, in_picked_order: bool
) -> list[Found[Document]]:
    """LangChain's maximal marginal relevance picks k of the best ``fetch_k``. Only its FAISS store reorders them."""
    if isinstance(search.vector, str):
        raise InputError("search_type='mmr' needs a vector store that has an embedding model.")
    best, vectors = search.retrieval.with_vectors(search.best(max(k, fetch_k)))
    picked = maximal_marginal_relevance(np.array(search.vector, np.float32), vectors, weight, k)
    return [best[place] for place in (picked if in_picked_order else sorted(picked))]

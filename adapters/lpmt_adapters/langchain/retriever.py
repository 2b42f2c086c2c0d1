"""``LPMTRetriever`` for LangChain, with its three types of search."""

import asyncio
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, Self

import numpy as np
from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.vectorstores import VectorStoreRetriever
from langchain_core.vectorstores.utils import maximal_marginal_relevance
from pydantic import Field

from lpmt_adapters.frameworks.backend import Restrictions
from lpmt_adapters.frameworks.retrieval import Found, Model, Retrieval
from lpmt_adapters.langchain.backends import backend_for
from lpmt_adapters.langchain.scores import scored
from lpmt_adapters.support.options import reusable
from lpmt_plugin import InputError, QuerySettings
from lpmt_plugin.extension import ReindexReport, StrPath

_FETCH_K = 20
_LAMBDA_MULT = 0.5
"""LangChain's own defaults for maximal marginal relevance."""


class LPMTRetriever(VectorStoreRetriever):
    """Reranked search over a LanceDB, Chroma or FAISS vector store. Make one with ``from_vectorstore``.

    Each document has a ``relevance_score`` from 0 to 1 in its metadata. ``invoke`` takes ``k``, ``filter`` and the
    other ``search_kwargs`` for one call.
    """

    vectorstore: Any = Field(frozen=True)
    retrieval: Any = Field(exclude=True, repr=False)

    @classmethod
    def from_vectorstore(
        cls,
        vectorstore: Any,
        path: StrPath,
        k: int | None = None,
        *,
        settings: QuerySettings | None = None,
        rebuild: bool = False,
        check_embed: bool = True,
        search_type: str = "similarity",
        search_kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Wrap the store, and build the index at ``path`` if there is none.

        Args:
            k: how many documents to return; as many as the store's own retriever does by default.
            settings: replaces the index's own query settings.
            rebuild: build the index anew, as after a change of embedding model.
            check_embed: before a hybrid search, refuse a model that does not give a few rows their stored vectors.
            search_type: as in ``as_retriever``.
            search_kwargs, options: what the store's own search takes, such as ``filter``, and the options of
                ``Searcher.search``. ``group_by`` names a key of the metadata. The options ``name``, ``tags``
                and ``metadata`` describe the retriever to LangChain's callbacks.
        """
        described = {name: options.pop(name) for name in ("name", "tags", "metadata") if name in options}
        search_kwargs = {"k": _default_k(vectorstore) if k is None else k, **options, **(search_kwargs or {})}
        backend = backend_for(vectorstore, search_kwargs.get("metrics"))
        embeddings = vectorstore.embeddings if check_embed else None
        model = None if embeddings is None else Model(embeddings.embed_documents, attrgetter("page_content"))
        return cls(
            vectorstore=vectorstore,
            search_type=search_type,
            search_kwargs=reusable(search_kwargs),
            retrieval=Retrieval(backend, path, settings, rebuild, model, _without_nones(search_kwargs)),
            **described,
        )

    def reindex(self, **options: Any) -> ReindexReport:
        """Bring the saved index up to date. It takes the options of ``lpmt_plugin.reindex``."""
        return self.retrieval.reindex(**options)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        return self._search(query, self._embed(query), options)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        model = self.vectorstore.embeddings
        vector = await (asyncio.to_thread(self._embed, query) if model is None else model.aembed_query(query))
        return await asyncio.to_thread(self._search, query, vector, options)

    def _embed(self, text: str) -> Any:
        """Without a model, FAISS has a bare function, and Chroma embeds the text itself."""
        if (model := self.vectorstore.embeddings) is not None:
            return model.embed_query(text)
        return getattr(self.vectorstore, "embedding_function", str)(text)

    def _search(self, text: str, vector: Any, changes: dict[str, Any]) -> list[Document]:
        options = _without_nones(self.search_kwargs | changes)
        return [scored(each.result, each.relevance, each.added) for each in self._find(text, vector, options)]

    def _find(self, text: str, vector: Any, options: dict[str, Any]) -> list[Found[Document]]:
        k = options.pop("k", _default_k(self.vectorstore))
        search_type = options.pop("search_type", self.search_type)
        # As in LangChain, these two may stand in the arguments of any type of search, though they are for MMR.
        fetch_k = options.pop("fetch_k", _FETCH_K)
        weight = options.pop("lambda_mult", _LAMBDA_MULT)
        options.pop("prefilter", None)  # a filter always applies before the limit
        options.pop("verbose", None)  # LangChain has already given it to the callbacks
        ids = options.pop("ids", None)
        ids = [ids] if isinstance(ids, str) else ids
        restrictions = Restrictions(options.pop("filter", None), options.pop("where_document", None), ids)

        threshold = None if search_type == "mmr" else options.pop("score_threshold", None)
        best = partial(self.retrieval.search, text, vector, restrictions, **options)
        if search_type == "mmr":
            if isinstance(vector, str):
                raise InputError("search_type='mmr' needs a vector store that has an embedding model.")
            found, vectors = self.retrieval.with_vectors(best(max(k, fetch_k)))
            picked = maximal_marginal_relevance(np.array(vector, np.float32), vectors, weight, k)
            # Of LangChain's stores, only FAISS returns the rows in the order in which they were picked.
            return [found[place] for place in (picked if _is_faiss(self.vectorstore) else sorted(picked))]
        if search_type not in ("similarity", "similarity_score_threshold"):
            raise InputError(
                f"search_type must be 'similarity', 'similarity_score_threshold' or 'mmr'; got {search_type!r}."
            )
        if threshold is None:
            return best(k)
        passes = _threshold_test(self.vectorstore, search_type, threshold)
        if options.get("group_by") or options.get("offset") or options.get("query_type") == "hybrid":
            raise InputError("score_threshold cannot be combined with group_by, offset or a hybrid search.")
        return _within(best, k, passes)


def _without_nones(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _default_k(vectorstore: Any) -> int:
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


def _within(search: Callable[..., Any], k: int, passes: Callable[[float], bool]) -> list[Found[Document]]:
    """Those of the best k that pass. Nearer rows take the places of the others, so no passing row is hidden."""
    best = search(k)
    kept = [each for each in best if passes(each.plain_distance)]
    if len(kept) == len(best):
        return kept
    ranked = {each.id for each in best}
    nearest = search(k, settings=QuerySettings(plain_weight=1), goal=None)
    others = [each for each in nearest if each.id not in ranked and passes(each.plain_distance)]
    return [*kept, *(each._replace(relevance=best[-1].relevance) for each in others)][:k]

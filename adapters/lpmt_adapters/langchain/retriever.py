"""``LPMTRetriever`` for LangChain, with its three types of search."""

import asyncio
from operator import attrgetter
from typing import Any, Self

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.vectorstores import VectorStoreRetriever
from pydantic import Field

from lpmt_adapters.frameworks.backend import Restrictions
from lpmt_adapters.frameworks.retrieval import Model, Retrieval, with_diversity
from lpmt_adapters.frameworks.similarity import Similarity
from lpmt_adapters.langchain.backends import backend_for
from lpmt_adapters.langchain.scores import scored
from lpmt_adapters.support.options import reusable, with_alias
from lpmt_plugin import InputError, QuerySettings
from lpmt_plugin.extension import ReindexReport, StrPath


class LPMTRetriever(VectorStoreRetriever):
    """Reranked search over a LanceDB, Chroma or FAISS vector store. Make one with ``from_vectorstore``.

    Each document has a ``relevance_score`` from 0 to 1 in its metadata, and the store's own ``similarity``.
    ``invoke`` takes ``k``, ``filter`` and the other ``search_kwargs`` for one call.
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
            retrieval=Retrieval(
                backend,
                path,
                settings,
                rebuild,
                model,
                _similarity_of(vectorstore),
                _without_nones(search_kwargs),
            ),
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
        k = options.pop("k", _default_k(self.vectorstore))
        options.pop("prefilter", None)  # a filter always applies before the limit
        options.pop("verbose", None)  # LangChain has already given it to the callbacks
        ids = options.pop("ids", None)
        ids = [ids] if isinstance(ids, str) else ids
        restrictions = Restrictions(options.pop("filter", None), options.pop("where_document", None), ids)
        found = self.retrieval.search(text, vector, restrictions, k, **self._for_search_type(options))
        return [
            scored(each.result, each.added, relevance_score=each.relevance, similarity=each.similarity)
            for each in found
        ]

    def _for_search_type(self, options: dict[str, Any]) -> dict[str, Any]:
        """The options, with those of LangChain's types of search under the names that a search has for them."""
        search_type = options.pop("search_type", self.search_type)
        if search_type not in self.allowed_search_types:
            raise InputError(
                f"search_type must be 'similarity', 'similarity_score_threshold' or 'mmr'; got {search_type!r}."
            )
        # As in LangChain, these two may stand in the arguments of any type of search, though they are for MMR.
        weight = options.pop("lambda_mult", None)
        fetch_k = options.pop("fetch_k", None)
        if search_type == "mmr":
            return with_diversity(options | {"fetch_k": fetch_k}, "lambda_mult", weight)
        if search_type == "similarity_score_threshold":
            return with_alias(
                options, "similarity_cutoff", "score_threshold", options.pop("score_threshold", None)
            )
        if search_type == "similarity" and hasattr(self.vectorstore, "distance_strategy"):
            # Of the three stores, only FAISS takes a threshold in this type of search. It is on FAISS's own scores.
            return with_alias(
                options, "max_distance", "score_threshold", options.pop("score_threshold", None)
            )
        return options


def _without_nones(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _default_k(vectorstore: Any) -> int:
    """LangChain's LanceDB store has a default of its own."""
    return getattr(vectorstore, "limit", 4)


def _similarity_of(vectorstore: Any) -> Similarity:
    """What LangChain calls the relevance score. For a metric that it has none for, it is that of cosine."""
    try:
        return vectorstore._select_relevance_score_fn()
    except ValueError:
        return vectorstore._cosine_relevance_score_fn

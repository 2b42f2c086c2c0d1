"""``LPMTRetriever`` for LangChain."""

import asyncio
from typing import Any, Self

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import Field

from lpmt_adapters.frameworks.retrieval import Retrieval
from lpmt_adapters.langchain.backends import Filters, backend_for, scored
from lpmt_plugin import QuerySettings
from lpmt_plugin.extension import ReindexReport, StrPath


class LPMTRetriever(BaseRetriever):
    """Reranked search over a LanceDB, Chroma or FAISS vector store. Make one with ``from_vectorstore``.

    Each document has a ``relevance_score`` from 0 to 1 in its metadata. ``invoke`` takes ``k``, ``filter`` and the
    other ``search_kwargs`` for one call.
    """

    vectorstore: Any
    search_kwargs: dict[str, Any] = Field(default_factory=dict)
    retrieval: Any = Field(exclude=True, repr=False)

    @classmethod
    def from_vectorstore(
        cls,
        vectorstore: Any,
        path: StrPath,
        k: int = 4,
        *,
        settings: QuerySettings | None = None,
        rebuild: bool = False,
        search_kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Wrap the store, and build the index at ``path`` if there is none.

        Args:
            settings: replaces the index's own query settings.
            rebuild: build the index anew, as after a change of embedding model.
            search_kwargs, options: ``filter`` and ``where_document`` as the store's ``similarity_search`` takes
                them; ``goal``; ``group_by``, a key of the metadata; and the other options of ``Searcher.search``.
        """
        retrieval = Retrieval(backend_for(vectorstore), path, settings, rebuild)
        search_kwargs = {"k": k, **options, **(search_kwargs or {})}
        return cls(vectorstore=vectorstore, search_kwargs=search_kwargs, retrieval=retrieval)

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
        options = self.search_kwargs | changes
        for name in ("fetch_k", "prefilter", "verbose"):  # a filter always applies before the limit
            options.pop(name, None)
        filters = Filters(options.pop("filter", None), options.pop("where_document", None))
        options |= {"text": text} if options.get("query_type") == "hybrid" else {}
        k, group_by = options.pop("k", 4), options.pop("group_by", None)
        return [
            scored(*each)
            for each in self.retrieval.search(vector, k, any(filters) and filters, group_by, **options)
        ]

"""``LPMTRetriever`` for LangChain."""

import asyncio
from typing import Any, Self

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.vectorstores import VectorStoreRetriever
from pydantic import Field

from lpmt_adapters.frameworks.retrieval import Retrieval
from lpmt_adapters.langchain.backends import backend_for
from lpmt_adapters.langchain.scores import scored
from lpmt_adapters.langchain.search_types import default_k, search_as
from lpmt_adapters.support.options import reusable
from lpmt_plugin import QuerySettings
from lpmt_plugin.extension import ReindexReport, StrPath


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
        search_type: str = "similarity",
        search_kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Wrap the store, and build the index at ``path`` if there is none.

        Args:
            k: how many documents to return; as many as the store's own retriever does by default.
            settings: replaces the index's own query settings.
            rebuild: build the index anew, as after a change of embedding model.
            search_type: as in ``as_retriever``.
            search_kwargs, options: what the store's own search takes, such as ``filter``, and the options of
                ``Searcher.search``. ``group_by`` names a key of the metadata. The options ``name``, ``tags``
                and ``metadata`` describe the retriever to LangChain's callbacks.
        """
        described = {name: options.pop(name) for name in ("name", "tags", "metadata") if name in options}
        search_kwargs = {"k": default_k(vectorstore) if k is None else k, **options, **(search_kwargs or {})}
        backend = backend_for(vectorstore, search_kwargs.get("metrics"))
        return cls(
            vectorstore=vectorstore,
            search_type=search_type,
            search_kwargs=reusable(search_kwargs),
            retrieval=Retrieval(backend, path, settings, rebuild),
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
        options = self.search_kwargs | changes
        found = search_as(self.search_type, self.vectorstore, self.retrieval, text, vector, options)
        return [scored(each.result, each.relevance, each.added) for each in found]

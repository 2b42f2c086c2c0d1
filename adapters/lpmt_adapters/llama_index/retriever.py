"""``LPMTRetriever`` for LlamaIndex."""

import asyncio
from typing import Any, Self

from llama_index.core import Settings, VectorStoreIndex
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, NodeWithScore, QueryBundle

from lpmt_adapters.frameworks.retrieval import Retrieval
from lpmt_adapters.llama_index.backends import backend_for
from lpmt_plugin import QuerySettings
from lpmt_plugin.extension import ReindexReport, StrPath


def query_vector(query: QueryBundle, embed_model: Any) -> list[float]:
    """The bundle's own vector, or else the model's. Without a model, that of LlamaIndex's ``Settings`` is used."""
    if query.embedding is not None:
        return query.embedding
    return (embed_model or Settings.embed_model).get_agg_embedding_from_queries(query.embedding_strs)


class LPMTRetriever(BaseRetriever):
    """Reranked search over a LanceDB, Chroma or FAISS vector store. Make one with ``from_vectorstore``.

    Scores run from 0 to 1. ``k`` and ``filters`` may be changed between queries.
    """

    def __init__(
        self, retrieval: Retrieval[BaseNode], k: int, filters: Any, embed_model: Any, options: dict[str, Any]
    ) -> None:
        super().__init__(callback_manager=Settings.callback_manager)
        self.k, self.filters = k, filters
        self._retrieval, self._embed_model, self._options = retrieval, embed_model, options

    @classmethod
    def from_vectorstore(
        cls,
        vectorstore: Any,
        path: StrPath,
        k: int = 2,
        *,
        filters: Any = None,
        embed_model: Any = None,
        similarity_top_k: int | None = None,
        settings: QuerySettings | None = None,
        rebuild: bool = False,
        **options: Any,
    ) -> Self:
        """Wrap the store, and build the index at ``path`` if there is none.

        Args:
            vectorstore: a vector store, or the ``VectorStoreIndex`` that uses it. FAISS needs the latter.
            filters: ``MetadataFilters``, or a filter in the store's own form.
            embed_model: that of the ``VectorStoreIndex``, or of LlamaIndex's ``Settings``, by default.
            similarity_top_k: LlamaIndex's name for ``k``.
            settings: replaces the index's own query settings.
            rebuild: build the index anew, as after a change of embedding model.
            options: ``goal``; ``group_by``, a key of the metadata; and the other options of ``Searcher.search``.
        """
        index = vectorstore if isinstance(vectorstore, VectorStoreIndex) else None
        if index is not None:
            vectorstore, embed_model = index.vector_store, embed_model or index._embed_model
        retrieval = Retrieval(backend_for(vectorstore, index), path, settings, rebuild)
        return cls(
            retrieval, k if similarity_top_k is None else similarity_top_k, filters, embed_model, options
        )

    def reindex(self, **options: Any) -> ReindexReport:
        """Bring the saved index up to date. It takes the options of ``lpmt_plugin.reindex``."""
        return self._retrieval.reindex(**options)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self._search(query_bundle.query_str, query_vector(query_bundle, self._embed_model))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        if (vector := query_bundle.embedding) is None:
            model = self._embed_model or Settings.embed_model
            vector = await model.aget_agg_embedding_from_queries(query_bundle.embedding_strs)
        return await asyncio.to_thread(self._search, query_bundle.query_str, vector)

    def _search(self, text: str, vector: list[float]) -> list[NodeWithScore]:
        options = self._options | ({"text": text} if self._options.get("query_type") == "hybrid" else {})
        found = self._retrieval.search(vector, self.k, self.filters, options.pop("group_by", None), **options)
        return [NodeWithScore(node=node, score=score) for node, score in found]

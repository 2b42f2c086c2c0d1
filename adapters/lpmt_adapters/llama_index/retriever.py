"""``LPMTRetriever`` for LlamaIndex."""

import asyncio
import math
from collections.abc import Sequence
from functools import partial
from operator import methodcaller
from typing import Any, Self

from llama_index.core import Settings, VectorStoreIndex
from llama_index.core.callbacks import CallbackManager
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore, ObjectType, QueryBundle

from lpmt_adapters.frameworks.backend import Restrictions
from lpmt_adapters.frameworks.retrieval import Model, Retrieval, with_diversity
from lpmt_adapters.llama_index.backends import backend_for
from lpmt_adapters.support.options import reusable
from lpmt_plugin import InputError, QuerySettings
from lpmt_plugin.extension import ReindexReport, StrPath

_MODES = ("default", "hybrid", "mmr")

_MMR_PREFETCH_FACTOR = 4
"""LlamaIndex's own default."""


class ScoredNode(NodeWithScore):
    """The similarity stays out of the metadata, which is part of the hash by which LlamaIndex drops repeated nodes."""

    similarity: float | None = None


def _similarity(distance: float) -> float:
    """That of LlamaIndex's LanceDB and Chroma stores. Its FAISS store has none."""
    return math.exp(-distance)


def query_vector(query: QueryBundle, embed_model: Any) -> list[float]:
    """The bundle's own vector, or else the model's. Without a model, that of LlamaIndex's ``Settings`` is used."""
    if query.embedding is not None:
        return query.embedding
    return (embed_model or Settings.embed_model).get_agg_embedding_from_queries(query.embedding_strs)


def _text_vectors(embed_model: Any, texts: list[str]) -> list[list[float]]:
    """The model's own method is wrapped in a proxy, which cannot be copied with the retriever."""
    return embed_model.get_text_embedding_batch(texts)


def with_metadata(node: BaseNode, added: dict[str, Any]) -> BaseNode:
    """A copy with more metadata, which stays out of the text that a model reads."""
    if not added:
        return node
    new_keys = [key for key in added if key not in node.metadata]
    changes = {
        "metadata": node.metadata | added,
        "excluded_llm_metadata_keys": [*node.excluded_llm_metadata_keys, *new_keys],
        "excluded_embed_metadata_keys": [*node.excluded_embed_metadata_keys, *new_keys],
    }
    return node.model_copy(update=changes)


def _alias(name: str) -> Any:
    """A further name for an attribute."""
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


class LPMTRetriever(BaseRetriever):
    """Reranked search over a LanceDB, Chroma or FAISS vector store.

    Scores run from 0 to 1. ``similarity_top_k`` (or ``k``), ``filters``, ``node_ids`` and ``doc_ids`` may be changed
    between queries.
    """

    # LlamaIndex's own retriever has no public names for some of these, so programs set its private ones.
    k = _alias("similarity_top_k")
    _similarity_top_k = _alias("similarity_top_k")
    _filters = _alias("filters")
    _node_ids = _alias("node_ids")
    _doc_ids = _alias("doc_ids")

    def __init__(
        self,
        vectorstore: Any,
        path: StrPath,
        k: int = 2,
        *,
        filters: Any = None,
        embed_model: Any = None,
        similarity_top_k: int | None = None,
        settings: QuerySettings | None = None,
        rebuild: bool = False,
        check_embed: bool = True,
        node_ids: Sequence[str] | None = None,
        doc_ids: Sequence[str] | None = None,
        vector_store_query_mode: str = "default",
        vector_store_kwargs: dict[str, Any] | None = None,
        object_map: dict[str, Any] | None = None,
        callback_manager: CallbackManager | None = None,
        verbose: bool = False,
        **options: Any,
    ) -> None:
        """Wrap the store, and build the index at ``path`` if there is none.

        The arguments that are not described here are those of LlamaIndex's ``VectorIndexRetriever``.

        Args:
            vectorstore: a vector store, or the ``VectorStoreIndex`` that uses it. FAISS needs the latter, and so
                does an index of objects.
            filters: ``MetadataFilters``, or a filter in the store's own form.
            embed_model: that of the ``VectorStoreIndex``, or of LlamaIndex's ``Settings``, by default.
            similarity_top_k: LlamaIndex's name for ``k``.
            settings: replaces the index's own query settings.
            rebuild: build the index anew, as after a change of embedding model.
            check_embed: before a hybrid search, refuse a model that does not give a few rows their stored vectors.
            options: those of ``Searcher.search``. ``group_by`` names a key of the metadata. ``similarity_cutoff``
                drops the nodes whose ``similarity`` is lower.
        """
        if vector_store_query_mode not in _MODES:
            raise InputError(
                f"vector_store_query_mode must be one of {', '.join(_MODES)}; got {vector_store_query_mode!r}. For "
                "another mode, use LlamaIndex's own retriever, and rerank its results with LPMTPostprocessor."
            )
        index = vectorstore if isinstance(vectorstore, VectorStoreIndex) else None
        if index is not None:
            vectorstore = index.vector_store
            embed_model = embed_model or index._embed_model
            callback_manager = callback_manager or index._callback_manager
            object_map = index._object_map if object_map is None else object_map

        super().__init__(
            callback_manager or Settings.callback_manager, object_map=object_map, verbose=verbose
        )
        self.similarity_top_k = k if similarity_top_k is None else similarity_top_k
        self.filters = filters
        self.node_ids = node_ids
        self.doc_ids = doc_ids
        given = (vector_store_kwargs or {}) | options
        self._options = reusable({name: value for name, value in given.items() if value is not None})
        if vector_store_query_mode == "hybrid":
            self._options.setdefault("query_type", "hybrid")
        if vector_store_query_mode == "mmr":
            usual_depth = self.similarity_top_k * self._options.pop(
                "mmr_prefetch_factor", _MMR_PREFETCH_FACTOR
            )
            self._options["fetch_k"] = int(self._options.pop("mmr_prefetch_k", usual_depth))
            self._options = with_diversity(
                self._options, "mmr_threshold", self._options.pop("mmr_threshold", None)
            )
        self._where_document = self._options.pop("where_document", None)
        self._embed_model = embed_model
        self._docstore = None if index is None else index.docstore
        model = None
        if check_embed and embed_model is not None:
            model = Model(
                partial(_text_vectors, embed_model), methodcaller("get_content", MetadataMode.EMBED)
            )
        backend = backend_for(vectorstore, index)
        self._retrieval = Retrieval(backend, path, settings, rebuild, model, _similarity, self._options)

    @classmethod
    def from_vectorstore(cls, *arguments: Any, **options: Any) -> Self:
        """The constructor, under the name that it has in LangChain."""
        return cls(*arguments, **options)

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
        restrictions = Restrictions(self.filters, self._where_document, self.node_ids, self.doc_ids)
        found = self._retrieval.search(text, vector, restrictions, self.similarity_top_k, **self._options)
        return [
            ScoredNode(node=with_metadata(self._whole(node), added), score=relevance, similarity=similarity)
            for node, relevance, similarity, added in found
        ]

    def _whole(self, node: BaseNode) -> BaseNode:
        """A vector store holds only a part of an image's or an object's node, and the docstore holds all of it."""
        if self._docstore is None or node.get_type() == ObjectType.TEXT:
            return node
        return self._docstore.get_document(node.node_id, raise_error=False) or node

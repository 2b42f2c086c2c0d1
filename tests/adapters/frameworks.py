"""LangChain and LlamaIndex behind the same few calls, so that one test can run on both."""

from typing import Any, NamedTuple

import chromadb
import faiss
from langchain_chroma import Chroma
from langchain_community.docstore import InMemoryDocstore
from langchain_community.vectorstores import FAISS, LanceDB
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.schema import NodeRelationship, NodeWithScore, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.vector_stores.chroma import ChromaVectorStore
from llama_index.vector_stores.faiss import FaissMapVectorStore, FaissVectorStore
from llama_index.vector_stores.lancedb import LanceDBVectorStore

from lpmt_adapters import langchain, llama_index
from tests.texts import embedded

_ODD_VECTORS = {"": [0.0] * 16, "garbled": [float("nan")] * 16}


class Row(NamedTuple):
    """A document or a node."""

    id: Any
    text: str
    metadata: dict
    score: float | None = None
    source: str | None = None
    similarity: float | None = None


def _vector(text):
    return _ODD_VECTORS.get(text) or embedded(text)


class LangChainModel(Embeddings):
    def embed_query(self, text):
        return _vector(text)

    def embed_documents(self, texts):
        return [_vector(text) for text in texts]


class LlamaIndexModel(BaseEmbedding):
    def _get_query_embedding(self, query):
        return _vector(query)

    async def _aget_query_embedding(self, query):
        return _vector(query)

    def _get_text_embedding(self, text):
        return _vector(text)


def _chroma_client(folder):
    return chromadb.PersistentClient(folder / "db", chromadb.Settings(anonymized_telemetry=False))


class LangChain:
    Retriever = langchain.LPMTRetriever

    @staticmethod
    def empty_store(kind, folder, **options):
        if kind == "lancedb":
            return LanceDB(
                embedding=LangChainModel(), uri=str(folder / "db"), **{"mode": "append", **options}
            )
        if kind == "chroma":
            return Chroma("rows", LangChainModel(), client=_chroma_client(folder))
        options = {"index": faiss.IndexFlatL2(16), **options}
        return FAISS(LangChainModel(), docstore=InMemoryDocstore(), index_to_docstore_id={}, **options)

    @staticmethod
    def add(store, rows):
        store.add_texts(
            [row.text for row in rows], [row.metadata for row in rows], ids=[row.id for row in rows]
        )

    @staticmethod
    def at_least(kind, key, value):
        """The retriever's argument for a filter."""
        return {"filter": f"metadata.{key} >= {value}" if kind == "lancedb" else {key: {"$gte": value}}}

    @staticmethod
    def mmr(weight):
        return {"search_type": "mmr", "lambda_mult": weight, "fetch_k": 30}

    @staticmethod
    def threshold(least):
        return {"search_type": "similarity_score_threshold", "score_threshold": least}

    @staticmethod
    def set_k(retriever, k):
        retriever.search_kwargs["k"] = k

    @classmethod
    def retrieve(cls, retriever, query):
        return cls.rows(retriever.invoke(query))

    @classmethod
    def rerank(cls, index, rows, query, **options):
        documents = [Document(row.text, id=row.id, metadata=row.metadata) for row in rows]
        compressor = langchain.LPMTCompressor(index, LangChainModel(), **options)
        return cls.rows(compressor.compress_documents(documents, query))

    @staticmethod
    def rows(documents):
        def row(document):
            metadata = dict(document.metadata)
            score = metadata.pop("relevance_score", None)
            similarity = metadata.pop("similarity", None)
            return Row(document.id, document.page_content, metadata, score, None, similarity)

        return [row(each) for each in documents]


class LlamaIndex:
    Retriever = llama_index.LPMTRetriever

    @staticmethod
    def empty_store(kind, folder, **options):
        store = {
            "lancedb": lambda: LanceDBVectorStore(str(folder / "db"), **options),
            "chroma": lambda: ChromaVectorStore(_chroma_client(folder).create_collection("rows")),
            "faiss": lambda: FaissVectorStore(faiss.IndexFlatL2(16)),
            "faiss with a map": lambda: FaissMapVectorStore(faiss.IndexIDMap2(faiss.IndexFlatL2(16))),
        }[kind]()
        storage = StorageContext.from_defaults(vector_store=store)
        return VectorStoreIndex([], storage_context=storage, embed_model=LlamaIndexModel())

    @classmethod
    def add(cls, store, rows):
        store.insert_nodes([cls._node(row) for row in rows])

    @staticmethod
    def at_least(kind, key, value):
        return {"filters": MetadataFilters(filters=[MetadataFilter(key=key, operator=">=", value=value)])}

    @staticmethod
    def mmr(weight):
        options = {"mmr_threshold": weight, "mmr_prefetch_k": 30}
        return {"vector_store_query_mode": "mmr", "vector_store_kwargs": options}

    @staticmethod
    def threshold(least):
        return {"similarity_cutoff": least}

    @staticmethod
    def set_k(retriever, k):
        retriever.similarity_top_k = k

    @classmethod
    def retrieve(cls, retriever, query):
        return cls.rows(retriever.retrieve(query))

    @classmethod
    def rerank(cls, index, rows, query, **options):
        nodes = [NodeWithScore(node=cls._node(row)) for row in rows]
        postprocessor = llama_index.LPMTPostprocessor(index, LlamaIndexModel(), **options)
        return cls.rows(postprocessor.postprocess_nodes(nodes, query_str=query))

    @staticmethod
    def rows(nodes):
        return [
            Row(
                each.node_id,
                each.text,
                each.metadata,
                each.score,
                each.node.ref_doc_id,
                getattr(each, "similarity", None),
            )
            for each in nodes
        ]

    @staticmethod
    def _node(row):
        node = TextNode(id_=row.id, text=row.text, metadata=row.metadata)
        node.excluded_embed_metadata_keys = list(row.metadata)
        if row.source is not None:
            node.relationships[NodeRelationship.SOURCE] = RelatedNodeInfo(node_id=row.source)
        return node

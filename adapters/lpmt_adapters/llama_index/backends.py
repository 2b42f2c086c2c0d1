"""How each of LlamaIndex's vector stores keeps its nodes, and what its filters mean."""

from collections import defaultdict
from functools import partial
from typing import Any

from llama_index.core import VectorStoreIndex
from llama_index.core.schema import BaseNode, TextNode
from llama_index.core.vector_stores import MetadataFilters
from llama_index.core.vector_stores.utils import metadata_dict_to_node

from lpmt_adapters.frameworks.chroma import ChromaBackend
from lpmt_adapters.frameworks.retrieval import Backend, pick_backend
from lpmt_adapters.llama_index.filters import as_predicate, as_sql
from lpmt_plugin import Hit, InputError
from lpmt_plugin.extension import GroupBy
from lpmt_plugin.store import Store


def backend_for(vectorstore: Any, index: VectorStoreIndex | None) -> Backend[BaseNode]:
    backends: dict[str, Any] = {
        "LanceDBVectorStore": partial(_LanceDB, vectorstore),
        "ChromaVectorStore": partial(_Chroma, vectorstore),
        "FaissVectorStore": partial(_Faiss, vectorstore, index),
    }
    return pick_backend(vectorstore, "llama_index", backends)


def _node(hit: Hit, text: str | None, metadata: dict[str, Any] | None) -> BaseNode:
    """A row that LlamaIndex did not write has no saved node."""
    if metadata and metadata.get("_node_content"):
        return metadata_dict_to_node(metadata, text)
    return TextNode(id_=str(hit.id), text=text or "", metadata=metadata or {})


class _LanceDB(Backend[BaseNode]):
    def __init__(self, vectorstore: Any) -> None:
        self._given = vectorstore

    def open(self) -> Store | None:
        from lpmt_adapters.lancedb import LanceDBStore

        if (table := self._given._table) is None:
            return None
        self._names = table.schema.names
        self.columns = (self._given.text_key, *["metadata"] * ("metadata" in self._names))
        return LanceDBStore(table, "id", self._given.vector_column_name)

    def where(self, store: Store, given: Any) -> Any:
        return as_sql(given, store, self.group_by) if isinstance(given, MetadataFilters) else given

    def group_by(self, key: str) -> str:
        return key if key.startswith("metadata.") or "metadata" not in self._names else f"metadata.{key}"

    def result(self, hit: Hit) -> BaseNode:
        cells = hit.columns or {}
        return _node(hit, cells[self.columns[0]], cells.get("metadata"))


class _Chroma(ChromaBackend[BaseNode]):
    def where(self, store: Store, given: Any) -> Any:
        from llama_index.vector_stores.chroma.base import _to_chroma_filter

        try:
            return _to_chroma_filter(given) if isinstance(given, MetadataFilters) else given
        except ValueError as error:
            raise InputError(f"Chroma cannot use the filter: {error}") from error

    def result_of(self, hit: Hit, text: str | None, metadata: dict[str, Any]) -> BaseNode:
        return _node(hit, text, metadata)


class _Faiss(Backend[BaseNode]):
    """Rows are named by their positions, since LlamaIndex may give two of them one label after a deletion."""

    is_unlocked = True

    def __init__(self, vectorstore: Any, index: VectorStoreIndex | None) -> None:
        if index is None:
            raise InputError(
                "A FAISS vector store holds no nodes. Pass the VectorStoreIndex that uses it instead."
            )
        self._given, self._index, self._has_map = (
            vectorstore,
            index,
            hasattr(vectorstore, "_node_id_to_faiss_id_map"),
        )

    def open(self) -> Store | None:
        import faiss

        from lpmt_adapters.faiss.named import NamedFaissStore

        if (held := self._given.client).ntotal == 0:
            return None
        return NamedFaissStore(
            faiss.downcast_index(held.index) if self._has_map else held, self._names, self._stamp
        )

    def _stamp(self) -> tuple[int, str | None]:
        nodes = self._index.index_struct.nodes_dict
        return len(nodes), next(reversed(nodes), None)

    def _names(self) -> dict[int, str]:
        """Deleting a document leaves its vectors in FAISS, and takes its nodes out of the index alone."""
        import faiss

        nodes = self._index.index_struct.nodes_dict
        if not self._has_map:
            return {int(position): id_ for position, id_ in nodes.items()}
        labelled = defaultdict(list)
        for id_, label in self._given._node_id_to_faiss_id_map.items():
            labelled[label].append(id_)
        latest_first = reversed(list(enumerate(faiss.vector_to_array(self._given.client.id_map).tolist())))
        named = {position: labelled[label].pop() for position, label in latest_first if labelled[label]}
        return {position: id_ for position, id_ in named.items() if id_ in nodes}

    def _metadata(self, id_: Any) -> dict[str, Any]:
        return self._index.docstore.get_node(id_).metadata

    def where(self, store: Store, given: Any) -> Any:
        return as_predicate(given, self._metadata)

    def group_by(self, key: str) -> GroupBy:
        return lambda id_: self._metadata(id_).get(key)

    def result(self, hit: Hit) -> BaseNode:
        return self._index.docstore.get_node(str(hit.id))

"""How each of LlamaIndex's vector stores keeps its nodes, and what its filters mean."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from llama_index.core import VectorStoreIndex
from llama_index.core.schema import BaseNode, NodeRelationship, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import MetadataFilters
from llama_index.core.vector_stores.utils import legacy_metadata_dict_to_node, metadata_dict_to_node

from lpmt_adapters.frameworks.backend import Backend, Restrictions, pick_backend
from lpmt_adapters.frameworks.chroma import ChromaBackend
from lpmt_adapters.frameworks.faiss import FaissBackend, Test
from lpmt_adapters.frameworks.lancedb import LanceDBBackend, fields_of, metadata_column
from lpmt_adapters.llama_index.filters import as_sql, as_test
from lpmt_plugin import Hit, InputError
from lpmt_plugin.extension import MAX_K, GroupBy, checked_count
from lpmt_plugin.query.row_values import DerivedKey
from lpmt_plugin.store import Condition, Store

_DOCUMENT_KEYS = ("ref_doc_id", "doc_id", "document_id")
"""LlamaIndex's stores put the id of a node's source document under these keys, over any value of the user's."""

_SOURCE = "#source"
"""On FAISS, the key that holds that id even if the user's metadata has all the others."""


def backend_for(vectorstore: Any, index: VectorStoreIndex | None) -> Backend[BaseNode]:
    backends: dict[str, Any] = {
        "LanceDBVectorStore": _LanceDB,
        "ChromaVectorStore": partial(_Chroma, result_of=_node),
        "FaissVectorStore": partial(_Faiss, index=index),
    }
    return pick_backend(vectorstore, "llama_index", backends)


def _node(hit: Hit, text: str | None, metadata: dict[str, Any]) -> BaseNode:
    """A row that LlamaIndex did not write, or that an early version wrote, has no saved node."""
    if metadata.get("_node_content"):
        return metadata_dict_to_node(metadata, text)
    own, span, relationships = legacy_metadata_dict_to_node(
        {key: value for key, value in metadata.items() if value is not None}
    )
    return TextNode(
        id_=str(hit.id),
        text=text or "",
        metadata=own,
        start_char_idx=span.get("start"),
        end_char_idx=span.get("end"),
        relationships=relationships,
    )


def _document_key(key: str, stored: Mapping[str, Any] | None) -> Any:
    """A node's own value for one of ``_DOCUMENT_KEYS``, or else the id of its document, given the stored metadata."""
    stored = stored or {}
    own = json.loads(stored.get("_node_content") or "{}").get("metadata", {})
    if key in own:
        return own[key]
    # LlamaIndex writes "None" for a node that has no source document.
    return None if stored.get(key) == "None" else stored.get(key)


class _LanceDB(LanceDBBackend[BaseNode]):
    def __init__(self, vectorstore: Any) -> None:
        columns = {"id_column": "id", "vector_column": vectorstore.vector_column_name}
        super().__init__(vectorstore, vectorstore.text_key, **columns)

    def table(self) -> Any:
        return self.vectorstore._table

    def open(self) -> Store | None:
        store = super().open()
        fields = {} if store is None else fields_of(store)
        if self.vectorstore.doc_id_key in fields and "metadata._node_content" not in fields:
            # A table with no saved nodes names each row's source document only in this column.
            self.columns += (self.vectorstore.doc_id_key,)
        return store

    def tests(self, store: Store, given: Restrictions) -> Sequence[Any]:
        tests = []
        if given.filter is not None:
            tests.append(
                as_sql(given.filter, store) if isinstance(given.filter, MetadataFilters) else given.filter
            )
        if given.document_ids is not None:
            column = metadata_column(store, self.vectorstore.doc_id_key)
            tests.append(store.compile_filter([Condition(column, "in", list(given.document_ids))]))
        return tests

    def metadata_value(self, store: Store, key: str) -> GroupBy:
        if key in _DOCUMENT_KEYS and f"metadata.{key}" in fields_of(store):
            return DerivedKey("metadata", partial(_document_key, key))
        return super().metadata_value(store, key)

    def options(self, store: Store, given: dict[str, Any]) -> dict[str, Any]:
        own = {"query_type": self.vectorstore.query_type, "refine_factor": self.vectorstore.refine_factor}
        if "nprobes" not in given:
            own["minimum_nprobes"] = self.vectorstore.nprobes
        # LlamaIndex's own retriever returns all that the store fetches, for a postprocessor to cut down.
        k = checked_count("k", given["k"], 1, MAX_K) * (self.vectorstore.overfetch_factor or 1)
        return super().options(store, own | given | {"k": k})

    def result(self, hit: Hit) -> BaseNode:
        cells = hit.columns or {}
        node = _node(hit, cells[self.text_column], cells.get("metadata") or {})
        if document_id := cells.get(self.vectorstore.doc_id_key):
            node.relationships[NodeRelationship.SOURCE] = RelatedNodeInfo(node_id=str(document_id))
        return node


class _Chroma(ChromaBackend[BaseNode]):
    def where(self, store: Store, given: Restrictions) -> Any:
        from llama_index.vector_stores.chroma.base import _to_chroma_filter

        try:
            where = (
                _to_chroma_filter(given.filter) if isinstance(given.filter, MetadataFilters) else given.filter
            )
        except ValueError as error:
            raise InputError(f"Chroma cannot use the filter: {error}") from error
        if given.document_ids is not None and not given.document_ids:
            return super().where(store, Restrictions(ids=()))  # Chroma refuses an empty list of values
        if given.document_ids is not None:
            of_documents = {"document_id": {"$in": list(given.document_ids)}}
            where = {"$and": [where, of_documents]} if where else of_documents
        return super().where(store, given._replace(filter=where))

    def metadata_value(self, store: Store, key: str) -> GroupBy:
        if key in _DOCUMENT_KEYS:
            return DerivedKey("#metadata", lambda cell: _document_key(key, json.loads(cell)))
        return super().metadata_value(store, key)


class _Faiss(FaissBackend[BaseNode]):
    """Rows are named by their positions, since LlamaIndex may give two of them one label after a deletion."""

    def __init__(self, vectorstore: Any, index: VectorStoreIndex | None) -> None:
        if index is None:
            raise InputError(
                "A FAISS vector store holds no nodes. Pass the VectorStoreIndex that uses it instead."
            )
        super().__init__(vectorstore)
        self._index = index
        self._has_map = hasattr(vectorstore, "_node_id_to_faiss_id_map")

    def open(self) -> Store | None:
        import faiss

        if (held := self.vectorstore.client).ntotal == 0:
            return None
        return self.named_store(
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
            # A node that is inserted again replaces its text in the docstore, so its last vector is the one.
            last_positions = {id_: int(position) for position, id_ in nodes.items()}
            return {position: id_ for id_, position in last_positions.items()}
        labelled = defaultdict(list)
        for id_, label in self.vectorstore._node_id_to_faiss_id_map.items():
            labelled[label].append(id_)
        latest_first = reversed(
            list(enumerate(faiss.vector_to_array(self.vectorstore.client.id_map).tolist()))
        )
        named = {position: labelled[label].pop() for position, label in latest_first if labelled[label]}
        return {position: id_ for position, id_ in named.items() if id_ in nodes}

    def ids(self) -> Iterable[str]:
        return self._index.index_struct.nodes_dict.values()

    def text(self, id_: str) -> str:
        return self._index.docstore.get_node(id_).get_content()

    def metadata(self, id_: Any) -> Mapping[str, Any]:
        """With the keys that name the source document on LlamaIndex's other stores."""
        node = self._index.docstore.get_node(id_)
        return {**dict.fromkeys((*_DOCUMENT_KEYS, _SOURCE), node.ref_doc_id), **node.metadata}

    def test(self, given: Restrictions) -> Test:
        passes = as_test(given.filter or MetadataFilters(filters=[]), self.lenient)
        if given.document_ids is None:
            return passes
        documents = set(given.document_ids)
        return lambda metadata: metadata[_SOURCE] in documents and passes(metadata)

    def result(self, hit: Hit) -> BaseNode:
        return self._index.docstore.get_node(str(hit.id))

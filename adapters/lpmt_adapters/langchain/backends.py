"""How each of LangChain's vector stores keeps its documents, and what its filters mean."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from langchain_core.documents import Document

from lpmt_adapters.frameworks.chroma import ChromaBackend
from lpmt_adapters.frameworks.retrieval import Backend, pick_backend
from lpmt_plugin import Hit, InputError
from lpmt_plugin.extension import GroupBy
from lpmt_plugin.store import Condition, Store


class Filters(NamedTuple):
    """The two arguments by which LangChain's stores filter."""

    filter: Any
    where_document: Any

    def alone(self) -> Any:
        if self.where_document:
            raise InputError("Only Chroma takes where_document. Use filter.")
        return self.filter


def backend_for(vectorstore: Any) -> Backend[Document]:
    kinds: dict[str, Any] = {"LanceDB": _LanceDB, "Chroma": _Chroma, "FAISS": _Faiss}
    return pick_backend(
        vectorstore, "langchain", {name: partial(kind, vectorstore) for name, kind in kinds.items()}
    )


def scored(document: Document, relevance: float) -> Document:
    """A copy with ``relevance_score`` in its metadata, where LangChain's own rerankers put it."""
    return document.model_copy(update={"metadata": {**document.metadata, "relevance_score": relevance}})


class _LanceDB(Backend[Document]):
    def __init__(self, vectorstore: Any) -> None:
        self._given = vectorstore

    def open(self) -> Store | None:
        from lpmt_adapters.lancedb import LanceDBStore

        given = self._given
        # LangChain opens the table anew for each call, unless it was handed one from another connection.
        if (table := given.get_table()) is None and (table := given._table) is None:
            return None
        self._names = table.schema.names
        self.columns = (given._text_key, *["metadata"] * ("metadata" in self._names))
        return LanceDBStore(table, given._id_key, given._vector_key)

    def where(self, store: Store, given: Filters) -> Any:
        if not isinstance(tests := given.alone(), dict):
            return tests
        return store.compile_filter(
            [Condition(self.group_by(key), "=", value) for key, value in tests.items()]
        )

    def group_by(self, key: str) -> str:
        return key if key.partition(".")[0] in self._names else f"metadata.{key}"

    def result(self, hit: Hit) -> Document:
        cells = hit.columns or {}
        return Document(cells[self.columns[0]] or "", id=str(hit.id), metadata=cells.get("metadata") or {})


class _Chroma(ChromaBackend[Document]):
    def where(self, store: Store, given: Filters) -> Any:
        from lpmt_adapters.chroma import ChromaFilter

        return ChromaFilter(*given)

    def result_of(self, hit: Hit, text: str | None, metadata: dict[str, Any]) -> Document:
        return Document(text or "", id=str(hit.id), metadata=metadata)


class _Faiss(Backend[Document]):
    is_unlocked = True

    def __init__(self, vectorstore: Any) -> None:
        self._given, self._names, self._deletions = vectorstore, vectorstore.index_to_docstore_id, 0

    def open(self) -> Store | None:
        from lpmt_adapters.faiss.named import NamedFaissStore

        given = self._given
        if given.index.ntotal == 0:
            return None
        return NamedFaissStore(given.index, lambda: given.index_to_docstore_id, self._stamp)

    def _stamp(self) -> tuple[int, int]:
        """LangChain extends its mapping when it adds, and replaces it when it deletes."""
        if (names := self._given.index_to_docstore_id) is not self._names:
            self._names, self._deletions = names, self._deletions + 1
        return self._deletions, len(names)

    def _document(self, id_: Any) -> Document:
        return self._given.docstore.search(id_)

    def where(self, store: Store, given: Filters) -> Any:
        try:
            passes = self._given._create_filter_func(tests := given.alone())
        except ValueError as error:
            raise InputError(f"FAISS cannot use the filter: {error}") from error
        return (lambda id_: passes(self._document(id_).metadata)) if tests else None

    def group_by(self, key: str) -> GroupBy:
        return lambda id_: self._document(id_).metadata.get(key)

    def query(self, vector: Any) -> Any:
        return np.asarray(vector) / (np.linalg.norm(vector) or 1) if self._given._normalize_L2 else vector

    def result(self, hit: Hit) -> Document:
        return self._document(hit.id)

"""How each of LangChain's vector stores keeps its documents, and what its filters mean."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from langchain_core.documents import Document

from lpmt_adapters.frameworks.backend import Backend, Restrictions, pick_backend
from lpmt_adapters.frameworks.chroma import ChromaBackend
from lpmt_adapters.frameworks.faiss import FaissBackend, Test
from lpmt_adapters.frameworks.lancedb import LanceDBBackend, fields_of
from lpmt_plugin import Hit, InputError
from lpmt_plugin.extension import as_ids
from lpmt_plugin.store import Condition, Store


def backend_for(vectorstore: Any, metric: str | None) -> Backend[Document]:
    """``metric`` is the argument ``metrics`` of a LanceDB search."""
    backends: dict[str, Any] = {
        "LanceDB": partial(_LanceDB, metric=metric),
        "Chroma": partial(ChromaBackend, result_of=_document),
        "FAISS": _Faiss,
    }
    return pick_backend(vectorstore, "langchain", backends)


def _document(hit: Hit, text: str | None, metadata: dict[str, Any]) -> Document:
    return Document(text or "", id=str(hit.id), metadata=metadata)


class _LanceDB(LanceDBBackend[Document]):
    def __init__(self, vectorstore: Any, metric: str | None) -> None:
        columns = {"id_column": vectorstore._id_key, "vector_column": vectorstore._vector_key}
        super().__init__(vectorstore, vectorstore._text_key, metric=metric and metric.lower(), **columns)

    def table(self) -> Any:
        """LangChain opens the table anew for each call, unless it was handed one from another connection."""
        table = self.vectorstore.get_table()
        return self.vectorstore._table if table is None else table

    def tests(self, store: Store, given: Restrictions) -> Sequence[Any]:
        if isinstance(given.filter, dict):
            return [
                store.compile_filter([_equality(store, key, value)]) for key, value in given.filter.items()
            ]
        return [] if given.filter is None else [given.filter]

    def options(self, store: Store, given: dict[str, Any]) -> dict[str, Any]:
        options = dict(given)
        if (metric := options.pop("metrics", None)) and metric.lower() != store.metric:
            raise InputError(
                f"The index was built for the metric {store.metric}, not {metric}. "
                f"Pass metrics={metric!r} and rebuild=True to from_vectorstore."
            )
        return super().options(store, options)

    def result(self, hit: Hit) -> Document:
        cells = hit.columns or {}
        return _document(hit, cells[self.text_column], cells.get("metadata") or {})


def _equality(store: Store, key: str, value: Any) -> Condition:
    """As in LangChain's own filter, a key names one of the table's columns first, and 5 also matches the text "5"."""
    import pyarrow as pa

    fields = fields_of(store)
    column = key if key in fields or key.startswith("metadata.") else f"metadata.{key}"
    if value is None:
        return Condition(column, "is null")
    is_text = column in fields and fields[column].type in (pa.string(), pa.large_string())
    return Condition(column, "=", str(value) if is_text and isinstance(value, int | float) else value)


class _Faiss(FaissBackend[Document]):
    """The docstore's keys may be numbers, or anything else. Rows are named by their text, as documents are."""

    def __init__(self, vectorstore: Any) -> None:
        super().__init__(vectorstore)
        self._mapping = vectorstore.index_to_docstore_id
        self._deletions = 0
        self._keys: dict[str, Any] = {}

    def open(self) -> Store | None:
        if self.vectorstore.index.ntotal == 0:
            return None
        return self.named_store(self.vectorstore.index, self._names, self._stamp)

    def _names(self) -> dict[int, str]:
        mapping = self.vectorstore.index_to_docstore_id
        self._keys = {str(key): key for key in mapping.values() if not isinstance(key, str)}
        return {label: str(key) for label, key in mapping.items()}

    def _stamp(self) -> tuple[int, int]:
        """LangChain extends its mapping when it adds, and replaces it when it deletes."""
        if (mapping := self.vectorstore.index_to_docstore_id) is not self._mapping:
            self._mapping = mapping
            self._deletions += 1
        return self._deletions, len(mapping)

    def _document(self, id_: Any) -> Document:
        document = self.vectorstore.docstore.search(self._keys.get(id_, id_))
        if not isinstance(document, Document):
            raise InputError(
                f"The FAISS index has a row for the id {id_!r}, but its docstore has no such document."
            )
        return document

    def ids(self) -> Iterable[str]:
        return map(str, self.vectorstore.index_to_docstore_id.values())

    def text(self, id_: str) -> str:
        return self._document(id_).page_content

    def metadata(self, id_: Any) -> Mapping[str, Any]:
        return self._document(id_).metadata

    def test(self, given: Restrictions) -> Test:
        """LangChain's own test, but a row that lacks a key fails only the comparison with that key."""
        if isinstance(given.filter, dict):
            for operator, combine in (("$and", all), ("$or", any)):
                if operator in given.filter:
                    tests = [self.test(Restrictions(each)) for each in given.filter[operator]]
                    return lambda metadata: combine(test(metadata) for test in tests)
            if "$not" in given.filter:
                inner = self.test(Restrictions(given.filter["$not"]))
                return lambda metadata: not inner(metadata)
        try:
            own = self.vectorstore._create_filter_func(given.filter)
        except ValueError as error:
            raise InputError(f"FAISS cannot use the filter: {error}") from error
        return self.lenient(own)

    def query(self, vector: Any) -> Any:
        return (
            np.asarray(vector) / (np.linalg.norm(vector) or 1) if self.vectorstore._normalize_L2 else vector
        )

    def options(self, store: Store, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("exclude") is None:
            return given
        return given | {"exclude": [str(id_) for id_ in as_ids(given["exclude"]).tolist()]}

    def result(self, hit: Hit) -> Document:
        return self._document(hit.id)

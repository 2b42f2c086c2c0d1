"""What the frameworks' Chroma stores have in common."""

import json
from collections.abc import Callable
from typing import Any

from lpmt_adapters.frameworks.backend import Backend, Restrictions, T
from lpmt_plugin import Hit
from lpmt_plugin.store import Store


class ChromaBackend(Backend[T]):
    columns = ("#document", "#metadata")
    text_column = "#document"

    def __init__(self, vectorstore: Any, result_of: Callable[[Hit, str | None, dict[str, Any]], T]) -> None:
        """``result_of`` makes the framework's result from a hit, its text and its metadata."""
        super().__init__(vectorstore)
        self._result_of = result_of

    def open(self) -> Store | None:
        from lpmt_adapters.chroma import ChromaStore

        return ChromaStore(self.vectorstore._collection) if self.vectorstore._collection.count() else None

    def where(self, store: Store, given: Restrictions) -> Any:
        from lpmt_adapters.chroma import ChromaFilter

        ids = None if given.ids is None else frozenset(map(str, given.ids))
        return ChromaFilter(given.filter, given.where_document, ids)

    def result(self, hit: Hit) -> T:
        text, metadata = ((hit.columns or {})[name] for name in self.columns)
        return self._result_of(hit, text, json.loads(metadata))

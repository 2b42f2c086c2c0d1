"""What the frameworks' Chroma stores have in common."""

import json
from abc import abstractmethod
from typing import Any, TypeVar

from lpmt_adapters.frameworks.backend import Backend, Restrictions
from lpmt_plugin import Hit
from lpmt_plugin.store import Store

T = TypeVar("T")


class ChromaBackend(Backend[T]):
    columns = ("#document", "#metadata")

    def __init__(self, vectorstore: Any) -> None:
        self._given = vectorstore

    def open(self) -> Store | None:
        from lpmt_adapters.chroma import ChromaStore

        return ChromaStore(self._given._collection) if self._given._collection.count() else None

    def where(self, store: Store, given: Restrictions) -> Any:
        from lpmt_adapters.chroma import ChromaFilter

        ids = None if given.ids is None else frozenset(map(str, given.ids))
        return ChromaFilter(given.filter, given.where_document, ids)

    def result(self, hit: Hit) -> T:
        text, metadata = ((hit.columns or {})[name] for name in self.columns)
        return self.result_of(hit, text, json.loads(metadata))

    @abstractmethod
    def result_of(self, hit: Hit, text: str | None, metadata: dict[str, Any]) -> T: ...

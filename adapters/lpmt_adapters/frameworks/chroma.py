"""What the frameworks' Chroma stores have in common."""

import json
from abc import abstractmethod
from typing import Any, TypeVar

from lpmt_adapters.frameworks.retrieval import Backend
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

    def group_by(self, key: str) -> str:
        return key

    def result(self, hit: Hit) -> T:
        text, metadata = ((hit.columns or {})[name] for name in self.columns)
        return self.result_of(hit, text, json.loads(metadata))

    @abstractmethod
    def result_of(self, hit: Hit, text: str | None, metadata: dict[str, Any]) -> T: ...

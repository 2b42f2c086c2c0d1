"""Lets an adapter written for ``VectorStore``, the protocol without views, serve as a ``Store``."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any
from uuid import uuid4

import numpy as np

from lpmt_plugin.errors import store_errors
from lpmt_plugin.inputs.ids import as_ids
from lpmt_plugin.kernels.arrays import Array, row_blocks
from lpmt_plugin.store import (
    BATCH_ROWS,
    Changes,
    Condition,
    Matches,
    Rows,
    Store,
    StoreView,
    VectorStore,
    check_store,
    matches_of,
)

_METHODS = ("count", "token", "fingerprint", "scan", "search", "fetch", "compile_filter")


def as_store(store: Store | VectorStore) -> Store:
    """The store itself, or a wrapper. A subclass that overrides a method of the first protocol is wrapped too."""
    if isinstance(store, Store) and all(
        getattr(getattr(store, name), "__func__", None) is getattr(Store, name) for name in _METHODS
    ):
        return store
    check_store(store)
    return _Wrapper(store)


class _Wrapper(Store):
    """The first version is the fingerprint. That may be slow, so later versions only name a token."""

    def __init__(self, store: Any) -> None:
        self.inner, self.uuid_ids = store, getattr(store, "uuid_ids", False)
        self.metric, self.dimension = store.metric, store.dimension
        self.convention, self.options = store.convention, store.options
        self._latest: _View | None = None

    @store_errors()
    def view(self) -> StoreView:
        token, latest = self.inner.token(), self._latest
        if latest is None or token != latest.token:
            fingerprint = self.inner.fingerprint() if latest is None else None
            settled = fingerprint is not None and self.inner.token() == token
            version = None if token is None else _Version.of(fingerprint if settled else uuid4().hex, token)
            latest = self._latest = _View(self.inner, token, version)
        return latest

    def close(self) -> None:
        getattr(self.inner, "close", lambda: None)()


class _Version(str):
    """A version that remembers its token, for ``writes_since``."""

    token: Hashable

    @staticmethod
    def of(text: Any, token: Hashable) -> "_Version":
        version = _Version(text)
        version.token = token
        return version


class _View(StoreView):
    def __init__(self, store: Any, token: Hashable | None, version: str | None) -> None:
        self._store, self.token, self.version = store, token, version

    @store_errors()
    def count(self) -> int:
        return self._store.count()

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        with store_errors():
            yield from self._store.scan(columns)

    @store_errors()
    def search(
        self, query: Array, k: int, where: Any = None, columns: Sequence[str] = (), vectors: bool = False
    ) -> Matches:
        return matches_of(self, as_ids(self._store.search(query[None], k, where)[0]), columns, vectors)

    @store_errors()
    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        return self._store.fetch(ids, where, columns, vectors)

    def compile_filter(self, conditions: Sequence[Condition]) -> Any:
        return self._store.compile_filter(conditions)

    def changes(self, since: str) -> Changes | None:
        if not (isinstance(since, _Version) and hasattr(self._store, "writes_since")):
            return None
        if (written := self._store.writes_since(since.token)) is None:
            return None
        ids = np.asarray(written)
        blocks = row_blocks(len(ids), BATCH_ROWS)
        return Changes((self.fetch(ids[start:stop], vectors=True) for start, stop in blocks), removed=ids)

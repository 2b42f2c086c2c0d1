"""A store that is read whole from files, and read again when they change."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.errors import InputError, StoreUnavailableError
from lpmt_plugin.store import Condition, Rows, VectorStore


class FileStore:
    """Stands for ``load()``. While the files are missing or half written, the store is unavailable."""

    def __init__(self, paths: Sequence[Path], load: Callable[[], VectorStore], **options: str) -> None:
        for path in paths:
            if not path.is_file():
                raise InputError(f"There is no file at {path}. Check the path.")
        self._paths, self._load, self._loading = paths, load, threading.Lock()
        self._stamp, self._store = self._stamp_now(), load()
        self._token = 0
        self._fingerprint: str | None = None
        self.metric, self.dimension = self._store.metric, self._store.dimension
        self.convention = self._store.convention
        self.options: Mapping[str, str] = {**self._store.options, **options}

    def _stamp_now(self) -> Hashable:
        return tuple((each.st_ino, each.st_size, each.st_mtime_ns) for each in map(Path.stat, self._paths))

    def _current(self) -> VectorStore:
        try:
            if self._stamp_now() != self._stamp:
                with self._loading:
                    if (stamp := self._stamp_now()) != self._stamp:
                        store = self._reloaded()
                        # A file that was saved again unchanged must not make the index look stale.
                        if self._fingerprint is None or store.fingerprint() != self._fingerprint:
                            self._token, self._fingerprint = self._token + 1, None
                        self._store, self._stamp = store, stamp
        except (OSError, InputError) as error:
            raise StoreUnavailableError(f"{self._paths[0]} cannot be read now: {error}") from error
        return self._store

    def _reloaded(self) -> VectorStore:
        store = self._load()
        if (store.metric, store.dimension) != (self.metric, self.dimension):
            raise InputError("it now holds vectors of another dimension or metric.")
        return store

    @property
    def proximity_graph(self) -> Any:
        return getattr(self._current(), "proximity_graph", None)

    def count(self) -> int:
        return self._current().count()

    def token(self) -> Hashable:
        self._current()
        return self._token

    def fingerprint(self) -> str | None:
        self._current()
        with self._loading:
            self._fingerprint = self._fingerprint or self._store.fingerprint()
            return self._fingerprint

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        return self._current().scan(columns)

    def search(self, queries: Array, k: int, where: Any = None) -> Sequence[Array] | Array:
        return self._current().search(queries, k, where)

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        return self._current().fetch(ids, where, columns, vectors)

    def compile_filter(self, conditions: Sequence[Condition]) -> Any:
        return self._current().compile_filter(conditions)

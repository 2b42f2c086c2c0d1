"""Tells when a collection of an embedded Chroma may have been written. A server gives no sign of that."""

from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import chromadb
from chromadb.api.rust import RustBindingsAPI

from lpmt_adapters.support.writes import count_writes

_WRITES = ("_add", "_update", "_upsert", "_delete", "delete_collection", "delete_database", "reset")


class EmbeddedWrites:
    """Counts the writes of this process's engine, to any collection. The database's file shows those of another."""

    def __init__(self, engine: RustBindingsAPI) -> None:
        self._name = uuid4().hex
        self._counter = count_writes(engine, _WRITES)
        settings = engine.get_settings()
        self._file = (
            Path(settings.persist_directory, "chroma.sqlite3").absolute() if settings.is_persistent else None
        )

    @staticmethod
    def of(collection: chromadb.Collection) -> "EmbeddedWrites | None":
        engine = collection._client
        return EmbeddedWrites(engine) if isinstance(engine, RustBindingsAPI) else None

    @property
    def is_durable(self) -> bool:
        return self._file is not None

    def version(self) -> str | None:
        if self._file is None:
            return f"{self._name} {self._counter.writes}"
        # The file must not be opened, since closing it would drop the locks that Chroma's SQLite holds on it.
        with suppress(OSError):
            status = self._file.stat()
            return f"{self._counter.writes} {status.st_ino} {status.st_size} {status.st_mtime_ns}"
        return None

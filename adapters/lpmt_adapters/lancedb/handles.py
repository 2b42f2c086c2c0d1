"""Keeps a handle on a table's latest version, without the cost of asking LanceDB on every query."""

import os
import threading
import time
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import lancedb

from lpmt_plugin.errors import StoreUnavailableError


class Handle(NamedTuple):
    table: Any
    token: Hashable


class GivenTable:
    """A remote or checked-out table, seen just as the caller's own handle sees it."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def current(self) -> Handle:
        return Handle(self._table, self._table.version)


class LocalTable:
    """A table on this machine. Every commit adds a file to ``_versions``, so one ``stat`` shows a write.

    Each version gets a handle of its own. The caller's handle is never moved, and a scan stays on its version.
    """

    def __init__(self, folder: Path) -> None:
        self._connection, self._folder = lancedb.connect(folder.parent), folder
        self._versions, self._opening = str(folder / "_versions"), threading.Lock()
        self._trusted: tuple[object, Any] = (None, None)

    def current(self) -> Handle:
        try:
            status = os.stat(self._versions)  # noqa: PTH116 - on every query, so no Path is built
            stamp, (seen, handle) = (status.st_ino, status.st_mtime_ns), self._trusted
            return handle if stamp == seen else self._open(stamp)
        except (OSError, ValueError, RuntimeError) as error:
            raise StoreUnavailableError(
                f"The LanceDB table at {self._folder} cannot be opened: {error}"
            ) from error

    def _open(self, stamp: tuple[int, int]) -> Handle:
        with self._opening:
            if stamp == self._trusted[0]:
                return self._trusted[1]
            # A second commit within one tick of the file system's clock would leave the stamp as it is.
            tick = 20_000_000 if stamp[1] % 10**9 else 2 * 10**9
            settled = abs(time.time_ns() - stamp[1]) > tick
            table = self._connection.open_table(self._folder.stem)
            handle = Handle(table, (table.version, stamp))
            self._trusted = (stamp if settled else None, handle)
            return handle


def follow(table: Any) -> GivenTable | LocalTable:
    if not isinstance(table, lancedb.table.LanceTable):
        return GivenTable(table)
    folder = Path(table.uri).absolute()
    pinned = getattr(table, "_checkout_version", None) is not None or table.current_branch() is not None
    is_local = folder.suffix == ".lance" and (folder / "_versions").is_dir()
    return LocalTable(folder) if is_local and not pinned else GivenTable(table)

"""Keeps a handle on a table's latest version, without the cost of asking LanceDB on every query."""

import copy
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import lancedb
import pyarrow as pa

from lpmt_adapters.lancedb.fragments import TableVersion
from lpmt_adapters.support.columns import Field, arrow_fields
from lpmt_plugin import InputError, StoreUnavailableError
from lpmt_plugin.extension import ForkSafeLock, after_fork

_OBJECT_STORAGE = re.compile(r"(?!file:|memory:)[\w+-]+://")


class Handle(NamedTuple):
    """A table to read. Without a manifest, its writes cannot be seen."""

    table: Any
    schema: pa.Schema
    fields: Mapping[str, Field]
    manifest: TableVersion | None = None

    @staticmethod
    def of(table: Any, versions: Path | None = None) -> "Handle":
        if isinstance(table, lancedb.table.LanceTable) and table.get_rte_spec() is not None:
            raise InputError(
                f"The table {table.name} has enable_rte on, so its writes make no new version and cannot be followed. "
                "Call disable_rte() on it, or use LPMTReranker with an index of a copy."
            )
        schema = table.schema
        manifest = TableVersion.read(versions, table.version) if versions else None
        return Handle(table, schema, arrow_fields(schema), manifest)


class RemoteTable:
    """A table in object storage or on a server, or one that is checked out at a version or on a branch."""

    def __init__(self, table: Any) -> None:
        self._opened = table
        self._is_inherited = False
        if isinstance(table, lancedb.table.LanceTable) and _OBJECT_STORAGE.match(table.uri):
            after_fork(self._mark_as_inherited)

    def _mark_as_inherited(self) -> None:
        self._is_inherited = True

    @property
    def _table(self) -> Any:
        """A forked child needs a copy, since a request on one of its parent's connections is never answered."""
        if self._is_inherited:
            try:
                self._opened = copy.deepcopy(self._opened)
            except TypeError as error:
                raise StoreUnavailableError(
                    f"A forked process cannot open this LanceDB table again. Open it after the fork. {error}"
                ) from error
            self._is_inherited = False
        return self._opened

    def current(self) -> Handle:
        """A handle in object storage would miss a table that is dropped and made again, so it is opened anew."""
        table = self._table
        return Handle.of(_reopened(table, table._conn) if follows_latest(table) else table)

    def fixed(self) -> Any:
        """A handle on the latest version that never moves to a newer one by itself."""
        if not follows_latest(self._table):
            raise InputError(
                "write_column needs the latest version of a table that is local or in object storage."
            )
        given = self._table._conn
        if given.read_consistency_interval is None:
            return _reopened(self._table, given)
        return _reopened(self._table, lancedb.connect(given.uri, storage_options=given.storage_options))


def follows_latest(table: Any) -> bool:
    is_lance = isinstance(table, lancedb.table.LanceTable)
    return is_lance and table._checkout_version is None and table.current_branch() is None


def _reopened(table: Any, connection: Any) -> Any:
    return connection.open_table(
        table.name, namespace_path=table.namespace, storage_options=table._storage_options
    )


class LocalTable:
    """A table on this machine. Every commit adds a file to ``_versions``, so ``stat`` shows a write.

    Each version gets a handle of its own. The caller's handle is never moved, and a scan stays on its version.
    """

    def __init__(self, folder: Path) -> None:
        self._connection, self._folder = lancedb.connect(folder.parent), folder
        self.versions, self._opening = folder / "_versions", ForkSafeLock()
        self._latest: tuple[Handle | None, tuple[str, ...], object] = (None, (), None)

    def current(self) -> Handle:
        handle, paths, stamp = self._latest
        if handle is not None and _stamp(paths) == stamp:
            return handle
        with self._opening:
            handle, paths, stamp = self._latest  # another thread may have opened it meanwhile
            if handle is None or _stamp(paths) != stamp:
                self._latest = self._open()
            assert self._latest[0] is not None
            return self._latest[0]

    def _open(self) -> tuple[Handle, tuple[str, ...], object]:
        try:
            folder_stamp, handle = _stamp([str(self.versions)]), Handle.of(self.fixed(), self.versions)
        except InputError:
            raise
        except (OSError, ValueError, RuntimeError) as error:
            raise StoreUnavailableError(
                f"The LanceDB table at {self._folder} cannot be opened: {error}"
            ) from error
        assert handle.manifest is not None
        # A second commit within one tick of the clock leaves the folder's time as it is, but adds the next manifest.
        paths = tuple(map(str, (self.versions, handle.manifest.path, handle.manifest.next_path)))
        return handle, paths, [*folder_stamp, *_stamp(paths[1:2]), None]

    def fixed(self, version: int | None = None) -> Any:
        """A new handle on the latest version, or on the given one."""
        return self._connection.open_table(self._folder.stem, version=version)


def _stamp(paths: Any) -> list[tuple[int, int] | None]:
    stamps: list[tuple[int, int] | None] = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 - on every query, so no Path is built
            stamps.append((status.st_ino, status.st_mtime_ns))
        except OSError:
            stamps.append(None)
    return stamps


def follow(table: Any) -> RemoteTable | LocalTable:
    if follows_latest(table):
        folder = Path(table.uri).absolute()
        if folder.suffix == ".lance" and (folder / "_versions").is_dir():
            return LocalTable(folder)
    return RemoteTable(table)

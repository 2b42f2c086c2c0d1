"""A bounded local folder of files that were downloaded from object storage. Processes share it."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path
from rich.filesize import decimal
from xxhash import xxh3_64, xxh3_128_hexdigest

from lpmt_plugin.errors import IndexFileError, damaged
from lpmt_plugin.index_files.location import DamagedCopyError, make_read_only
from lpmt_plugin.index_files.manifest import Files, file_checksum
from lpmt_plugin.runtime.environment import number_from_environment

_DEFAULT_GIGABYTES, _DOWNLOADS_AT_ONCE = 32, 4


class FileCache:
    """The files of the index at ``address``. A file gets its name only once it is whole and verified.

    Those that were opened longest ago make room for new ones. A reader that has mapped a removed file is unharmed.
    """

    def __init__(self, address: str) -> None:
        given = os.environ.get("LPMT_INDEX_CACHE_DIR")
        self.folder = (Path(given) if given else user_cache_path("lpmt") / "indexes").absolute()
        self._address = address
        self._limit = int(1e9 * number_from_environment("LPMT_INDEX_CACHE_GB", _DEFAULT_GIGABYTES))

    @contextmanager
    def holding(self, files: Files, download: Callable[[str], Iterable[Any]]) -> Iterator[dict[str, Path]]:
        """The local path of each file, which no process removes during the block."""
        paths = {name: self._path(file) for name, file in files.items()}
        if (size := sum(file["bytes"] for file in files.values())) > self._limit:
            raise IndexFileError(
                f"The index at {self._address} takes {decimal(size)}, but its local cache is limited to "
                f"{decimal(self._limit)}. Raise LPMT_INDEX_CACHE_GB."
            )
        with self._locked():
            self._make_room(set(paths.values()), size)
            with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
                list(pool.map(lambda file: self._fetch(file, download), files.values()))
            try:
                yield paths
            except IndexFileError as error:
                spoiled = [
                    path for name, path in paths.items() if file_checksum(path) != files[name]["checksum"]
                ]
                for path in spoiled:
                    path.unlink()
                if spoiled:
                    raise DamagedCopyError(
                        f"The local copy of {self._address} was damaged. Check the disk of {self.folder}."
                    ) from error
                raise

    def keep(self, folder: Path, files: Files) -> None:
        """Take over files that a job has uploaded from ``folder``, so that the next job need not download them."""
        if (size := sum(file["bytes"] for file in files.values())) <= self._limit:
            with self._locked():
                self._make_room(set(), size)
                for name, file in files.items():
                    make_read_only(folder / name)
                    (folder / name).replace(self._path(file))

    def _path(self, file: Mapping[str, Any]) -> Path:
        key = ascii((self._address, file["path"], file["checksum"]))
        return self.folder / f"{xxh3_128_hexdigest(key.encode())}.npy"

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
                yield
        except OSError as error:
            if isinstance(error, FileNotFoundError) and str(error.filename).startswith(self._address):
                raise
            raise IndexFileError(
                f"Cannot use {self.folder} as the local cache of {self._address}: {error}. "
                "Set LPMT_INDEX_CACHE_DIR to a folder that can be written and has room."
            ) from error

    def _make_room(self, wanted: set[Path], size: int) -> None:
        # The user may have named a folder that holds other files too.
        own = (path for path in self.folder.iterdir() if re.fullmatch(r"[0-9a-f]{32}\.(npy|part)", path.name))
        others = {path: path.stat() for path in own if path not in wanted}
        for path in sorted(others, key=lambda path: -others[path].st_atime_ns):
            size += others[path].st_size
            if size > self._limit or path.suffix == ".part":
                size -= others[path].st_size
                with suppress(PermissionError):  # Windows will not delete a file that is mapped
                    path.unlink()

    def _fetch(self, file: Mapping[str, Any], download: Callable[[str], Iterable[Any]]) -> None:
        if (path := self._path(file)).exists():
            make_read_only(path)
            # The time of the last write stays, since readers take a change of it for a write.
            with suppress(PermissionError):
                os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
            return
        part, digest = path.with_suffix(".part"), xxh3_64()
        with part.open("wb") as out:
            for chunk in download(file["path"]):
                digest.update(chunk)
                out.write(chunk)
                if out.tell() > file["bytes"]:
                    break
            out.flush()
            os.fsync(out.fileno())
        if digest.hexdigest() != file["checksum"]:
            part.unlink()
            raise damaged(f"{self._address}/{file['path']} was altered, and does not match its checksum")
        make_read_only(part)
        part.replace(path)

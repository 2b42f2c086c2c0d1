"""Writes generations. Until the manifest is replaced, nothing that a reader can see has changed."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.errors import BusyError, IndexFileError
from lpmt_plugin.storage.manifest import (
    MANIFEST_FILE,
    MARKER_FILE,
    Manifest,
    describe_file,
    encode_manifest,
    folders_of,
    generation_name,
    read_manifest,
)

_LOCK_FILE = "writer.lock"
_NEXT_MANIFEST = "manifest.next"


def check_own_folder(path: Path) -> None:
    """Refuse a path that holds anything but an index."""
    if not path.exists():
        return
    names = {entry.name for entry in path.iterdir()} if path.is_dir() else {path.name}
    if names and MARKER_FILE not in names:
        try:
            read_manifest(path)  # a copy may have lost the hidden marker
        except IndexFileError:
            raise IndexFileError(
                f"{path} exists and is not an lpmt index, so it will not be touched. Choose a new or empty folder."
            ) from None


def _generations(path: Path) -> dict[int, Path]:
    entries = (entry for entry in path.iterdir() if re.fullmatch(r"generation-[0-9]{6,}", entry.name))
    return {int(entry.name.partition("-")[2]): entry for entry in entries}


def leftovers(path: Path, manifest: Manifest | None) -> list[Path]:
    """What a dead job left, and the folders that neither the current generation nor the one before it uses."""
    kept = folders_of(manifest) | set(manifest["previous_folders"]) if manifest else set()
    folders = [folder for folder in _generations(path).values() if folder.name not in kept]
    return folders + list(path.glob(_NEXT_MANIFEST))


def _prune(path: Path) -> None:
    try:
        manifest = read_manifest(path) if (path / MANIFEST_FILE).exists() else None
    except IndexFileError:
        return  # with no readable manifest there is no telling which generation is live
    for entry in leftovers(path, manifest):
        # Windows will not delete a file that a reader has mapped; a later run gets it.
        with suppress(OSError):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Writer:
    """The holder of an index's lock. ``folder`` is the next generation's, and may take temporary files."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._number = max(_generations(path), default=0) + 1
        self.folder = path / generation_name(self._number)
        self.folder.mkdir()

    def publish(self, description: Manifest, arrays: Mapping[str, Array], shared: Mapping[str, Any]) -> int:
        """Write the arrays, publish them with the ``shared`` files of an earlier generation, and return the number."""
        for name, array in arrays.items():
            np.save(self.folder / f"{name}.npy", np.ascontiguousarray(array), allow_pickle=False)
        files = {f"{name}.npy": arrays[name] for name in sorted(arrays)}
        for written in (*(self.folder / name for name in files), self.folder, self._path):
            _sync(written)
        try:
            previous = sorted(folders_of(read_manifest(self._path)))
        except IndexFileError:
            previous = []
        written_files = {name: describe_file(self.folder / name, array) for name, array in files.items()}
        self._replace_manifest(
            {
                "generation": self._number,
                "previous_folders": previous,
                "created": datetime.now(UTC).isoformat(timespec="seconds"),
                **description,
                "files": {**shared, **written_files},
            }
        )
        return self._number

    def amend(self, changes: Manifest) -> None:
        """Change fields of the manifest, and no array."""
        manifest = read_manifest(self._path)
        if any(manifest[name] != value for name, value in changes.items()):
            self._replace_manifest({**manifest, **changes})

    def _replace_manifest(self, manifest: Manifest) -> None:
        draft = self._path / _NEXT_MANIFEST
        draft.write_bytes(encode_manifest(manifest))
        _sync(draft)
        draft.replace(self._path / MANIFEST_FILE)
        _sync(self._path)


@contextmanager
def writing(path: Path) -> Iterator[Writer]:
    """Take the writer's lock, which the system releases if the process dies, and tidy up before and after."""
    from filelock import FileLock, Timeout

    try:
        check_own_folder(path)
        path.mkdir(parents=True, exist_ok=True)
        if not (path / MARKER_FILE).exists():
            (path / MARKER_FILE).touch()
        with FileLock(path / _LOCK_FILE, timeout=0):
            _prune(path)
            try:
                yield Writer(path)
            finally:
                _prune(path)
    except Timeout as error:
        raise BusyError(
            f"Another job is already writing {path} and holds its lock. Try again when it ends."
        ) from error
    except OSError as error:
        raise IndexFileError(
            f"Cannot write the index at {path}: {error}. Check the free disk space and the permissions. "
            "Any earlier generation is intact."
        ) from error

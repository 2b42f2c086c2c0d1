"""An index in a local folder. One job at a time holds its lock, and publishes by renaming the manifest."""

import os
import shutil
from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from lpmt_plugin.errors import BusyError, IndexFileError
from lpmt_plugin.index_files.location import Location, Writer, make_read_only, removed_if_the_disk_fails
from lpmt_plugin.index_files.manifest import (
    GENERATION_FOLDER,
    LARGEST_MANIFEST,
    MANIFEST_FILE,
    MARKER_FILE,
    STAGES_FOLDER,
    Files,
    Manifest,
    encode_manifest,
    folders_of,
    generation_name,
)

_LOCK_FILE = "writer.lock"
_NEXT_MANIFEST = "manifest.next"


class Folder(Location):
    is_remote = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self._manifest_file = str(path / MANIFEST_FILE)

    def __str__(self) -> str:
        return str(self.path)

    def _manifest_text(self) -> bytes | None:
        try:
            with (self.path / MANIFEST_FILE).open("rb") as file:
                return file.read(LARGEST_MANIFEST)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise IndexFileError(f"Cannot read the index at {self}: {error.strerror}.") from error

    def stamp(self) -> Hashable:
        try:
            status = os.stat(self._manifest_file)  # noqa: PTH116 - on every query, so no Path is built
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns, status.st_mtime_ns

    def local_files(self, files: Files) -> AbstractContextManager[Mapping[str, Path]]:
        return nullcontext({name: self.path / file["path"] for name, file in files.items()})

    def stages_folder(self) -> Path:
        return self.path / STAGES_FOLDER

    def file_names(self) -> set[str]:
        return {file.name for folder in _generations(self.path) for file in folder.iterdir()}

    def protect(self) -> None:
        with suppress(IndexFileError), self.local_files(self.manifest()["files"]) as files:
            for file in (*files.values(), self.path / MANIFEST_FILE):
                make_read_only(file)

    def _is_empty_or_marked(self) -> bool:
        if not self.path.is_dir():
            return not self.path.exists()
        return (self.path / MARKER_FILE).exists() or not any(self.path.iterdir())

    def leftovers(self, manifest: Manifest) -> list[Path]:
        """What a dead job left, and the folders that neither the current generation nor the one before it uses."""
        kept = folders_of(manifest) | set(manifest.get("previous_folders", ()))
        folders = [folder for folder in _generations(self.path) if folder.name not in kept]
        return [*folders, *self.path.glob(_NEXT_MANIFEST), *self.path.glob(STAGES_FOLDER)]

    def _prune(self) -> None:
        try:
            manifest = self.manifest() if self.has_index() else {}
        except IndexFileError:
            return  # with no readable manifest there is no telling which generation is live
        for entry in set(self.leftovers(manifest)) - {self.stages_folder()}:
            # Windows will not delete a file that a reader has mapped; a later run gets it.
            with suppress(OSError):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        """Take the writer's lock, which the system releases if the process dies, and tidy up before and after."""
        from filelock import FileLock, Timeout

        try:
            self.check_own()
            self.path.mkdir(parents=True, exist_ok=True)
            if not (self.path / MARKER_FILE).exists():
                (self.path / MARKER_FILE).touch()
            with FileLock(self.path / _LOCK_FILE, timeout=0):
                self._prune()
                try:
                    with removed_if_the_disk_fails(self.stages_folder()):
                        yield _FolderWriter(self)
                finally:
                    self._prune()
        except Timeout as error:
            raise BusyError(
                f"Another job is already writing {self} and holds its lock. Try again when it ends."
            ) from error
        except OSError as error:
            raise IndexFileError(
                f"Cannot write the index at {self}: {error}. Check the free disk space and the permissions. "
                "Any earlier generation is intact."
            ) from error


class _FolderWriter(Writer):
    def __init__(self, location: Folder) -> None:
        self._path = location.path
        self.manifest = location.readable_manifest()
        self.number = max(_generations(self._path).values(), default=0) + 1
        self.folder = self._path / generation_name(self.number)
        self.folder.mkdir()
        self.stages_folder = location.stages_folder()

    def _commit(self, manifest: Manifest, written: Files) -> None:
        for name in written:
            _sync(self.folder / name)
            make_read_only(self.folder / name)
        _sync(self.folder)
        _sync(self._path)
        self._replace_manifest(manifest)

    def _replace_manifest(self, manifest: Manifest) -> None:
        draft = self._path / _NEXT_MANIFEST
        draft.unlink(missing_ok=True)  # a dead job's draft is read-only
        draft.write_bytes(encode_manifest(manifest))
        _sync(draft)
        make_read_only(draft)
        draft.replace(self._path / MANIFEST_FILE)
        _sync(self._path)
        self.manifest = manifest


def _generations(path: Path) -> dict[Path, int]:
    """Each generation's folder and number. A folder that was copied from object storage has a suffix."""
    matches = (GENERATION_FOLDER.fullmatch(entry.name) for entry in path.iterdir())
    return {path / match[0]: int(match[1]) for match in matches if match}


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    # A linked stage may be read-only, so a file is opened for writing only where syncing needs that.
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

"""What the rest of the program asks of the place where an index is kept."""

import os
import shutil
import stat
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from lpmt_plugin.errors import IndexFileError, IndexUnavailableError, NoIndexError
from lpmt_plugin.index_files.manifest import (
    MANIFEST_FILE,
    Files,
    Manifest,
    decode_manifest,
    describe_file,
    folders_of,
)
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.runtime.workspace import file_of

_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


class DamagedCopyError(IndexFileError):
    """Local copies of remote files were damaged and have been removed, so the next attempt downloads them."""


def make_read_only(file: Path) -> None:
    """Keep a file from being overwritten, which would kill the processes that have mapped it."""
    # Windows refuses to overwrite a mapped file anyway, and would refuse to remove a read-only one.
    if os.name == "nt":
        return
    with suppress(OSError):  # the file may be another user's, or its file system may have no modes
        if (mode := stat.S_IMODE(file.stat().st_mode)) & _WRITE_BITS:
            file.chmod(mode & ~_WRITE_BITS)


@contextmanager
def removed_if_the_disk_fails(stages_folder: Path) -> Iterator[None]:
    """A full disk needs its room back. After any other failure, the stages are kept for the next job."""
    try:
        yield
    except OSError:
        shutil.rmtree(stages_folder, ignore_errors=True)
        raise


class Writer(ABC):
    """Writes the next generation. Until the manifest is replaced, nothing that a reader can see has changed."""

    manifest: Manifest
    """The one that is published now. It is empty if there is none, or if a rebuild is replacing a damaged one."""
    number: int
    folder: Path
    """A local folder with the generation's name, which may also take temporary files."""
    stages_folder: Path
    """For a build's stages. It may hold those of a job that was stopped, or may not exist yet."""

    def publish(self, description: Manifest, arrays: Mapping[str, Array], shared: Files) -> int:
        """Write the arrays, publish them with the ``shared`` files of an earlier generation, and return the number."""
        written = {}
        for name, array in sorted(arrays.items()):
            self._save(array, file := self.folder / f"{name}.npy")
            written[file.name] = describe_file(file, array)
        created = datetime.now(UTC).isoformat(timespec="seconds")
        manifest = {"generation": self.number, "created": created, **description}
        manifest["files"] = {**shared, **written}
        manifest["previous_folders"] = sorted(folders_of(self.manifest))
        self._commit(manifest, written)
        return self.number

    def _save(self, array: Array, file: Path) -> None:
        """A stage's result already has its file, which only needs a second name."""
        if (held := file_of(array)) is not None and held.parent == self.stages_folder.resolve():
            with suppress(OSError):  # not every file system has hard links
                return file.hardlink_to(held)
        return np.save(file, np.ascontiguousarray(array), allow_pickle=False)

    @abstractmethod
    def _commit(self, manifest: Manifest, written: Files) -> None:
        """Make the ``written`` files durable, and then replace the manifest in one step."""

    def remove_stages(self) -> None:
        shutil.rmtree(self.stages_folder, ignore_errors=True)

    def amend(self, changes: Manifest) -> None:
        """Change fields of the manifest, and no array."""
        if any(self.manifest[name] != value for name, value in changes.items()):
            self._replace_manifest({**self.manifest, **changes})

    @abstractmethod
    def _replace_manifest(self, manifest: Manifest) -> None: ...


class Location(ABC):
    """A local folder, or a prefix in object storage. ``str`` gives its path or address."""

    is_remote: bool

    def manifest(self) -> Manifest:
        """The current manifest, checked against its own checksum."""
        if (text := self._manifest_text()) is None:
            raise NoIndexError(
                f"There is no index at {self}: {MANIFEST_FILE} is missing. Build one with `lpmt reindex`."
            )
        return decode_manifest(text, str(self))

    def readable_manifest(self) -> Manifest:
        """The manifest, or an empty one if it is missing or damaged. An outage is still an error."""
        try:
            return self.manifest()
        except IndexUnavailableError:
            raise
        except IndexFileError:
            return {}

    def has_index(self) -> bool:
        return self._manifest_text() is not None

    @abstractmethod
    def _manifest_text(self) -> bytes | None: ...

    @abstractmethod
    def stamp(self) -> Hashable:
        """A value that changes whenever the manifest does."""

    @abstractmethod
    def local_files(self, files: Files) -> AbstractContextManager[Mapping[str, Path]]:
        """Where each of these files of a generation can be read during the block."""

    @abstractmethod
    def stages_folder(self) -> Path:
        """Where a build keeps its stages until it is published. It may not exist."""

    @abstractmethod
    def file_names(self) -> set[str]:
        """The names of the files of all generations, found without the manifest."""

    def protect(self) -> None:  # noqa: B027 - only a local file can be mapped
        """Make the current generation read-only, if an earlier release or a copy has left it writable."""

    def check_own(self) -> None:
        """Refuse a place that holds anything but an index."""
        if not (self._is_empty_or_marked() or self.readable_manifest()):  # a copy may have lost the marks
            raise IndexFileError(
                f"{self} exists and is not an lpmt index, so it will not be touched. Choose a new or empty folder."
            )

    @abstractmethod
    def _is_empty_or_marked(self) -> bool:
        """Whether the names of its files alone show that a job may write here."""

    @abstractmethod
    def leftovers(self, manifest: Manifest) -> Sequence[object]:
        """What a job would remove."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[Writer]:
        """Begin a job. Of two at once, one raises ``BusyError``, now or when it publishes."""

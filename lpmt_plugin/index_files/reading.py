"""Opens the current generation. Readers take no lock and write nothing."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from lpmt_plugin.errors import IndexDeniedError, IndexFileError, IndexUnavailableError, damaged
from lpmt_plugin.index_files.integrity import FileIntegrity, MappedFile
from lpmt_plugin.index_files.location import DamagedCopyError, Location
from lpmt_plugin.index_files.manifest import Manifest
from lpmt_plugin.kernels.arrays import Array

T = TypeVar("T")
Reader = Callable[[Manifest, dict[str, Array], FileIntegrity], T]
"""Takes a manifest, the arrays that it lists, memory-mapped, and what verifies their files."""


def read_current(
    location: Location,
    read: Reader[T],
    verify: bool,
    wanted: Callable[[str], bool] = lambda name: True,
) -> T:
    """Call ``read`` on the current generation, and again if a writer pruned that one meanwhile.

    Args:
        verify: check every byte first, even if the files are large.
        wanted: says by a file's name whether to open it.
    """
    manifest = location.manifest()
    has_replaced_copies = False
    while True:
        files = {name: file for name, file in manifest["files"].items() if wanted(name)}
        try:
            with location.local_files(files) as paths:
                return _read(manifest, paths, read, verify)
        except DamagedCopyError:
            if has_replaced_copies:
                raise
            has_replaced_copies = True
        except (OSError, IndexFileError) as error:
            # To a reader that may not list a bucket, a pruned file is a forbidden one.
            if isinstance(error, IndexUnavailableError) and not isinstance(error, IndexDeniedError):
                raise
            before = manifest
            manifest = location.manifest()
            if manifest["generation"] != before["generation"]:
                continue
            if isinstance(error, FileNotFoundError):
                raise damaged(f"{error.filename} is missing") from error
            if isinstance(error, OSError):
                raise IndexFileError(f"Cannot read the index at {location}: {error}.") from error
            raise


def _read(manifest: Manifest, paths: Mapping[str, Path], read: Reader[T], verify: bool) -> T:
    try:
        files = {name: MappedFile(path, manifest["files"][name]) for name, path in paths.items()}
        integrity = FileIntegrity(files.values())
        if verify:
            integrity.verify()
        else:
            integrity.begin()
        arrays = {name.removesuffix(".npy"): file.array() for name, file in files.items()}
        return read(manifest, arrays, integrity)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise damaged(f"its manifest does not describe its files ({error!r})") from error

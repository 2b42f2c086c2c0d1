"""Opens the current generation. Readers take no lock and write nothing."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from lpmt_plugin._util.arrays import Array, frozen
from lpmt_plugin.errors import IndexFileError, IndexUnavailableError, damaged
from lpmt_plugin.storage.location import Location
from lpmt_plugin.storage.manifest import (
    Manifest,
    edge_checksum,
    file_checksum,
)

T = TypeVar("T")


@dataclass(frozen=True)
class Generation:
    """The files that a manifest lists."""

    manifest: Manifest
    files: Mapping[str, Path]

    def arrays(self) -> dict[str, Array]:
        """Every array by name, memory-mapped. A mapping outlives the pruning of its file."""
        return {name.removesuffix(".npy"): frozen(self._mapped(name)) for name in self.manifest["files"]}

    def _mapped(self, name: str) -> Array:
        # By the manifest's account, since NumPy parses a header with ``ast``, which on Python 3.11 can fail when
        # another thread uses it too.
        file, described = self._checked(name, "edge_checksum", edge_checksum), self.manifest["files"][name]
        dtype, shape = np.dtype(described["dtype"]), tuple(described["shape"])
        if dtype.kind not in "fiu":
            raise damaged(f"{file} does not hold numbers")
        size = math.prod(shape) * dtype.itemsize
        if size == 0:
            return np.empty(shape, dtype)
        return np.memmap(file, dtype, "r", described["bytes"] - size, shape)

    def verify(self) -> None:
        """Check every byte."""
        for name in self.manifest["files"]:
            self._checked(name, "checksum", file_checksum)

    def _checked(self, name: str, field: str, checksum: Callable[[Path], str]) -> Path:
        expected, file = self.manifest["files"][name], self.files[name]
        if (size := file.stat().st_size) != expected["bytes"]:
            state = "truncated" if size < expected["bytes"] else "altered"
            raise damaged(f"{file} is {state}: it has {size:,} bytes instead of {expected['bytes']:,}")
        if checksum(file) != expected[field]:
            raise damaged(f"{file} was altered, and does not match its checksum")
        return file


def read_current(location: Location, read: Callable[[Generation], T]) -> T:
    """Call ``read`` on the current generation, and again if a writer pruned that one meanwhile."""
    manifest = location.manifest()
    while True:
        try:
            with location.local_files(manifest) as files:
                return read(Generation(manifest, files))
        except IndexUnavailableError:
            raise
        except (OSError, IndexFileError) as error:
            before, manifest = manifest, location.manifest()
            if manifest["generation"] != before["generation"]:
                continue
            if isinstance(error, FileNotFoundError):
                raise damaged(f"{error.filename} is missing") from error
            if isinstance(error, OSError):
                raise IndexFileError(f"Cannot read the index at {location}: {error}.") from error
            raise

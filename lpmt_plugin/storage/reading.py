"""Opens the current generation. Readers take no lock and write nothing."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from lpmt_plugin._util.arrays import Array, frozen
from lpmt_plugin.errors import IndexFileError, damaged
from lpmt_plugin.storage.manifest import (
    Manifest,
    edge_checksum,
    file_checksum,
    read_manifest,
)

T = TypeVar("T")


@dataclass(frozen=True)
class Generation:
    """The files that a manifest lists."""

    manifest: Manifest
    folder: Path  # the index's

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
        return (
            np.memmap(file, dtype, "r", described["bytes"] - size, shape) if size else np.empty(shape, dtype)
        )

    def verify(self) -> None:
        """Check every byte."""
        for name in self.manifest["files"]:
            self._checked(name, "checksum", file_checksum)

    def _checked(self, name: str, field: str, checksum: Callable[[Path], str]) -> Path:
        expected = self.manifest["files"][name]
        if not re.fullmatch(r"generation-[0-9]+/\w+\.npy", expected["path"]):
            raise damaged(f"its manifest names a file outside its folder, {expected['path']!r:.80}")
        file = self.folder / expected["path"]
        if (size := file.stat().st_size) != expected["bytes"]:
            state = "truncated" if size < expected["bytes"] else "altered"
            raise damaged(f"{file} is {state}: it has {size:,} bytes instead of {expected['bytes']:,}")
        if checksum(file) != expected[field]:
            raise damaged(f"{file} was altered, and does not match its checksum")
        return file


def read_current(path: Path, read: Callable[[Generation], T]) -> T:
    """Call ``read`` on the current generation, and again if a writer pruned that one meanwhile."""
    manifest = read_manifest(path)
    while True:
        try:
            return read(Generation(manifest, path))
        except (OSError, IndexFileError) as error:
            before, manifest = manifest, read_manifest(path)
            if manifest["generation"] != before["generation"]:
                continue
            if isinstance(error, FileNotFoundError):
                raise damaged(f"{error.filename} is missing") from error
            if isinstance(error, OSError):
                raise IndexFileError(f"Cannot read the index at {path}: {error}.") from error
            raise

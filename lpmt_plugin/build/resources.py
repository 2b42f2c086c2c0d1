"""What a build will need, and whether the machine has it."""

import math
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

import numpy as np
import psutil
from rich.filesize import decimal

from lpmt_plugin.ann.codes import stored_layout
from lpmt_plugin.errors import InputError
from lpmt_plugin.limits import MAX_PARTS
from lpmt_plugin.settings import BuildSettings, CodecName

_LEARNED_DIMENSION = 256 + 64
_HNSW_ROW_OVERHEAD = 240
_SEARCH_GRAPH_ROW = 80
_FEWEST_PARTS, _PARTS_PER_MACHINE = 8, 4
_LARGEST_PART = 4
"""With the overlap, and since k-means makes parts of unequal size, the largest holds about this many n/parts rows."""

_PROCESS_BYTES = 250_000_000
_ILIA_FIT_BYTES = 1_200_000_000


@dataclass(frozen=True)
class Estimate:
    """Bytes. Memory leaves out mapped files, which the system can evict, and what the store itself holds."""

    memory: int
    index_disk: int
    peak_disk: int
    free_memory: int
    free_disk: int
    index_disk_by_codec: dict[str, int] = field(default_factory=dict)
    parts: int = 1
    """How many parts the neighbour search is divided into."""

    def require(self) -> None:
        """Refuse a build that cannot fit."""
        needs = (("memory", self.memory, self.free_memory), ("disk space", self.peak_disk, self.free_disk))
        for what, needed, free in needs:
            if needed > free:
                raise InputError(
                    f"This build needs about {decimal(needed)} of {what}, and {decimal(free)} is free. "
                    "Free some, or use a larger machine. Nothing was changed."
                )


def estimate(
    rows: int,
    dimension: int,
    settings: BuildSettings,
    learned: bool,
    path: Path,
    parts: int | None,
    machines: int,
) -> Estimate:
    """The costs of indexing ``rows`` vectors in the folder ``path``. With ILIA they are upper bounds.

    Unless ``parts`` is given, the neighbour search is divided among the other ``machines``, or as far as it must be
    to fit in half of this one's free memory.
    """
    indexed, free = _LEARNED_DIMENSION if learned else dimension, _free_memory()
    graph_row = (
        8 * settings.region_neighbors
        + 8 * settings.state_size
        + 4 * settings.whitening_rank
        + 13 * settings.links
        + 72
    )

    def vector_row(codec: str) -> int:
        layouts = (stored_layout(codec, size) for size in (dimension, *[indexed] * learned))
        return sum(width * np.dtype(kind).itemsize for width, kind in layouts)

    sizes = {
        codec: rows * (vector_row(codec) + graph_row + _SEARCH_GRAPH_ROW) for codec in get_args(CodecName)
    }
    sizes["int8"] -= rows * 3 * (settings.region_neighbors + 1 + settings.state_size)
    # The neighbour search holds an hnswlib index and a copy of it, and a part's task also holds its vectors.
    search, vectors = rows * 2 * (4 * indexed + _HNSW_ROW_OVERHEAD), rows * 4 * indexed
    if parts is None:
        needed = math.ceil(_LARGEST_PART * (search + vectors) / (free / 2))
        divided = machines > 1 or search > free / 2
        parts = min(max(_FEWEST_PARTS, _PARTS_PER_MACHINE * machines, needed), MAX_PARTS) if divided else 1
    if parts > 2:
        search = int((search + vectors) * min(_LARGEST_PART / parts, 1))
    # The later stages do not overlap with that search.
    memory = (
        _PROCESS_BYTES
        + max(search, int(3.2 * rows * graph_row))
        + learned * min(_ILIA_FIT_BYTES, 24 * rows**2)
    )
    index_disk = sizes[settings.codec]
    staged = rows * (vector_row("float32") + (settings.codec != "float32") * vector_row(settings.codec))
    folder = next(parent for parent in (path, *path.parents) if parent.exists())
    peak_disk = max(index_disk + staged, rows * 8 * dimension)
    return Estimate(memory, index_disk, peak_disk, free, shutil.disk_usage(folder).free, sizes, parts)


def _free_memory() -> int:
    free = psutil.virtual_memory().available
    # psutil reports the host's memory, not a container's limit.
    with suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free

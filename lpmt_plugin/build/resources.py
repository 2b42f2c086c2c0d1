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
from lpmt_plugin.ann.neighbors import EXACT_ROWS
from lpmt_plugin.errors import InputError
from lpmt_plugin.limits import MAX_PARTS
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.settings import BuildSettings, CodecName

_LEARNED_DIMENSION = 256 + 64
_HNSW_ROW_OVERHEAD = 240
_SEARCH_GRAPH_ROW = 80
_FEWEST_PARTS = 8
_PARTS_PER_CORE = 2

_MOST_WHOLE_BYTES = 3_000_000_000
"""A build that would need more memory than this in one part is divided."""

_PART_BYTES = 2**27
"""The size of a part's vectors and lists."""

_TASK_FACTOR = 6
"""With its margin, and since parts are of unequal size, a task needs up to this many times a part's size."""

_LIST_ROW = 512
_JOB_ROW = 100
"""What the job holds of each row while its parts are built."""

_STAGE_ROW = 1600
"""What the stages write for a row, other than the index's own files."""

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
    """How many parts the build is divided into."""
    rows: int = 0
    threads: int = 1
    """How many the job itself uses. Each holds a part, so memory may allow fewer than there are cores."""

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
    executor: Executor,
) -> Estimate:
    """The costs of indexing ``rows`` vectors, with the stages in ``path``. With ILIA they are upper bounds.

    Unless ``parts`` is given, the build is divided if there is a cluster, or if it would otherwise need over 3 GB or
    half of the free memory.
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
    # The neighbour search holds an hnswlib index and a copy of it. The later stages do not overlap with that.
    memory = rows * max(2 * (4 * indexed + _HNSW_ROW_OVERHEAD), int(3.2 * graph_row))
    held = rows * (4 * indexed + _LIST_ROW)
    if parts is None and (executor.cluster_cores or memory > min(_MOST_WHOLE_BYTES, free / 2)):
        parts = max(_FEWEST_PARTS, _PARTS_PER_CORE * executor.cluster_cores, math.ceil(held / _PART_BYTES))
    parts = min(parts or 1, MAX_PARTS)
    threads = executor.threads
    if parts > 1 and rows > EXACT_ROWS:
        task = min(_TASK_FACTOR * held // parts, memory)
        # Beside a cluster, the job only moves data.
        threads = 1 if executor.cluster_cores else min(threads, max(free // 2 // task, 1))
        memory = rows * _JOB_ROW + (0 if executor.cluster_cores else min(threads, parts) * task)
    memory += _PROCESS_BYTES + learned * min(_ILIA_FIT_BYTES, 24 * rows**2)

    index_disk = sizes[settings.codec]
    staged = rows * (2 * vector_row("float32") + _STAGE_ROW)
    peak_disk = sizes["float32"] + staged + (settings.codec != "float32") * index_disk
    folder = next(parent for parent in (path, *path.parents) if parent.exists())
    resumable = sum(file.stat().st_size for file in path.glob("*"))
    free_disk = shutil.disk_usage(folder).free + resumable
    return Estimate(memory, index_disk, peak_disk, free, free_disk, sizes, parts, rows, threads)


def _free_memory() -> int:
    free = psutil.virtual_memory().available
    # psutil reports the host's memory, not a container's limit.
    with suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free

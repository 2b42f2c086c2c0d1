"""What a build will need, and whether the machine has it."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from rich.filesize import decimal

from lpmt_plugin.errors import InputError
from lpmt_plugin.settings import BuildSettings

_LEARNED_DIMENSION = 256 + 64
_HNSW_ROW_OVERHEAD = 240
_SEARCH_GRAPH_ROW = 80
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

    def require(self) -> None:
        """Refuse a build that cannot fit."""
        needs = (("memory", self.memory, self.free_memory), ("disk space", self.peak_disk, self.free_disk))
        for what, needed, free in needs:
            if needed > free:
                raise InputError(
                    f"This build needs about {decimal(needed)} of {what}, and {decimal(free)} is free. "
                    "Free some, or use a larger machine. Nothing was changed."
                )


def estimate(rows: int, dimension: int, settings: BuildSettings, learned: bool, path: Path) -> Estimate:
    """The costs of indexing ``rows`` vectors into the folder ``path``. With ILIA they are upper bounds."""
    indexed = _LEARNED_DIMENSION if learned else dimension
    graph_row = (
        8 * settings.region_neighbors
        + 8 * settings.state_size
        + 4 * settings.whitening_rank
        + 13 * settings.links
        + 72
    )
    vector_row = 4 * dimension + learned * 4 * indexed
    index_disk = rows * (vector_row + graph_row + _SEARCH_GRAPH_ROW)
    # The neighbour search holds an hnswlib index and a copy of it. The later stages do not overlap with that.
    working_row = max(2 * (4 * indexed + _HNSW_ROW_OVERHEAD), 3.2 * graph_row)
    memory = _PROCESS_BYTES + int(rows * working_row) + learned * min(_ILIA_FIT_BYTES, 24 * rows**2)
    folder = next(parent for parent in (path.absolute(), *path.absolute().parents) if parent.exists())
    return Estimate(
        memory, index_disk, index_disk + rows * vector_row, _free_memory(), shutil.disk_usage(folder).free
    )


def _free_memory() -> int:
    free = psutil.virtual_memory().available
    # psutil reports the host's memory, not a container's limit.
    with suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free

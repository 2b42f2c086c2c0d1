"""The neighbour search of a million rows, whole and in parts. Each task has a process of its own, as under Ray."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.fashion import million
from benchmarks.tables import Tables, markdown
from benchmarks.timing import apart, peak_memory
from lpmt_plugin import BuildSettings
from lpmt_plugin.ann.axes import locality_order
from lpmt_plugin.ann.codes import Codec
from lpmt_plugin.ann.neighbors import exact_neighbors, recall
from lpmt_plugin.ann.partition import partition
from lpmt_plugin.ann.search_graph import joined, search_part
from lpmt_plugin.build.base import _EFFORT
from lpmt_plugin.kernels.arrays import Array, evenly_spaced, frozen
from lpmt_plugin.runtime.executor import Executor

COUNT = BuildSettings().searched_neighbors


def _task(file: Path, at_home: Array) -> tuple[Any, float, int]:
    """The result, its CPU seconds and the process's peak memory, once a small part has loaded the kernels."""
    with peak_memory() as peaks:
        vectors, threads = frozen(np.load(file)), Executor().threads
        search_part(vectors[:2000], Codec(), np.arange(2000) > 0, COUNT, _EFFORT, threads)
        started = time.process_time()
        found = search_part(vectors, Codec(), frozen(at_home), COUNT, _EFFORT, threads)
    return found, time.process_time() - started, peaks[0]


def _measured(rows: Array, count: int, true: Array, sample: Array, folder: Path) -> list[str]:
    executor, started = Executor(), time.process_time()
    parts = partition(rows, rows, Codec(), count, executor)
    driver, results = time.process_time() - started, []
    for part, members in enumerate(parts.members):
        np.save(folder / "part.npy", rows[members])
        results.append(apart(_task, folder / "part.npy", parts.homes[members] == part))
    (found, seconds, peaks), started = zip(*results, strict=True), time.process_time()
    neighbors = joined(rows, parts, iter(found), executor)[0]
    total = driver + sum(seconds) + time.process_time() - started
    return [
        str(count),
        f"{total:.0f} s",
        f"{max(seconds):.0f} s, {max(seconds) / total:.0%}",
        f"{max(map(len, parts.members)):,}",
        f"{max(peaks) / 1e9:.2f} GB",
        f"{recall(true, neighbors.nodes[sample]):.3f}",
    ]


def tables() -> Tables:
    rows = million()[0]
    rows = frozen(rows[locality_order(rows, np.arange(len(rows)))])  # as a build orders them
    sample = evenly_spaced(len(rows), 1000)
    true = exact_neighbors(rows, sample, COUNT, Executor()).nodes
    header = (
        "parts",
        "CPU time in all",
        "largest task",
        "its rows",
        "its peak memory",
        f"recall of the {COUNT} nearest",
    )
    with tempfile.TemporaryDirectory() as folder:
        yield (
            "parts",
            markdown(header, [_measured(rows, count, true, sample, Path(folder)) for count in (1, 16)]),
        )

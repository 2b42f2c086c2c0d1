"""What it costs a searcher to take up a bulk write, against building an index of the written rows."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.fashion import million
from benchmarks.live import text_like_rows
from benchmarks.stores import arrow_rows, lance_table
from benchmarks.tables import Tables, markdown
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Searcher, reindex
from lpmt_plugin.kernels.arrays import Array

_BASE = 5000


def _cpu_microseconds(call: Callable[[], object]) -> float:
    started = time.process_time()
    call()
    return 1e6 * (time.process_time() - started)


def _costs(vectors: Array, folder: Path) -> list[object]:
    """For each row: taking up the first 2,000 after the base, taking up all of them, and building those."""
    base, written = vectors[:_BASE], vectors[_BASE:]
    costs = []
    for count in (2000, len(written)):
        table = lance_table(folder / str(count), base)
        reindex(store := LanceDBStore(table, metric="cosine"), folder / f"{count}.lpmt")
        searcher = Searcher(store, folder / f"{count}.lpmt")
        table.add(arrow_rows(written[:count], _BASE + np.arange(count)))
        costs.append(_cpu_microseconds(searcher.catch_up) / count)
        assert searcher.status().delta_rows == count
    store = LanceDBStore(lance_table(folder / "whole", written), metric="cosine")
    built = _cpu_microseconds(lambda: reindex(store, folder / "whole.lpmt")) / len(written)
    return [*(f"{cost:.0f} µs" for cost in (*costs, built)), costs[1] / costs[0], costs[1] / built]


def tables() -> Tables:
    fashion = million()[0][: _BASE + 60_000]
    sets = {
        "Fashion-MNIST, 128 dimensions": fashion,
        "the live table's, 384 dimensions": text_like_rows(0, _BASE + 60_000)[1],
    }
    with tempfile.TemporaryDirectory() as folder:
        _costs(fashion[: _BASE + 9000], Path(folder, "to load the kernels"))
        rows = [[name, *_costs(vectors, Path(folder, name))] for name, vectors in sets.items()]
    header = ("rows", "2,000 written", "60,000 written", "60,000 built", "against 2,000", "against the build")
    yield "catching_up", markdown(header, rows, 2)

"""Ten million rows in LanceDB against a tenth of them. It needs about 45 GB of disk, and takes half an hour."""

import tempfile
import time
from pathlib import Path

import lancedb
import numpy as np

from benchmarks.building import graph_recall
from benchmarks.data import unit
from benchmarks.fashion import shifted_forms
from benchmarks.stores import arrow_rows
from benchmarks.tables import Tables, growth, markdown
from benchmarks.timing import apart, median_microseconds, peak_memory, seconds
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Searcher, reindex
from lpmt_plugin.kernels.arrays import Array

_ROWS = 10_000_000
_WRITTEN = 1000


def _store(folder: Path, name: str) -> LanceDBStore:
    return LanceDBStore(lancedb.connect(folder).open_table(name), metric="cosine")


def _write_tables(folder: Path) -> Array:
    """The tables "all", "tenth" and "few". Returns the queries."""
    forms, queries = shifted_forms(range(-4, 6))
    database = lancedb.connect(folder)
    tables = {name: database.create_table(name, arrow_rows(queries)[:0]) for name in ("all", "tenth", "few")}
    first = 0
    while first < _ROWS:
        vectors = next(forms)[: _ROWS - first]
        ids = np.arange(first, first + len(vectors))
        sample = np.random.default_rng(first).permutation(len(ids))
        tables["all"].add(arrow_rows(vectors, ids))
        for name, size in (("tenth", len(ids) // 10), ("few", len(ids) // 500)):
            tables[name].add(arrow_rows(vectors[sample[:size]], ids[sample[:size]]))
        first += len(ids)
    return queries


def _build(folder: Path, name: str) -> dict[str, float]:
    reindex(_store(folder, "few"), folder / "few.lpmt", reset=True, parts=4)  # it loads the kernels
    started = time.process_time()
    with peak_memory() as peaks:
        report = reindex(_store(folder, name), folder / f"{name}.lpmt")
    return {
        "build, s": report.seconds,
        "its CPU time, s": time.process_time() - started,
        "its peak memory without mapped files, GB": peaks[1] / 1e9,
        "bytes a row": sum(file.stat().st_size for file in folder.glob(f"{name}.lpmt/*/*")) / report.rows,
    }


def _use(folder: Path, name: str, queries: Array) -> dict[str, float]:
    """Search the table, write to it, and refresh its index."""
    store = _store(folder, name)
    searcher = Searcher(store, path := folder / f"{name}.lpmt")
    contents = searcher.index.contents
    contents.integrity.verify()
    figures: dict[str, float] = {"parts": len(contents.search_graph.entries)}
    figures["graph recall, %"] = 100 * graph_recall(searcher.index)
    (figures["a query for ten ids, µs"],) = median_microseconds([searcher.search], queries, 2)

    added = unit(queries[:_WRITTEN])
    ids = _ROWS + np.arange(_WRITTEN)
    store.table.add(arrow_rows(added, ids))
    figures[f"taking up {_WRITTEN:,} written rows, s"] = seconds(searcher.catch_up)
    report = reindex(store, path)
    figures["a refresh after them, s"] = report.seconds
    assert report.delta_rows == _WRITTEN
    assert [hits.ids[0] for hits in Searcher(store, path).search_batch(added, 1)] == ids.tolist()
    return figures


def tables() -> Tables:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        queries = apart(_write_tables, folder)
        small, large = (
            apart(_build, folder, name) | apart(_use, folder, name, queries) for name in ("tenth", "all")
        )
    yield (
        "ten_million",
        markdown(("measure", "1,000,000 rows", "10,000,000 rows", "growth"), growth(small, large)),
    )

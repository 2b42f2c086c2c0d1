"""Query time against each store's own search."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import retrieval_set
from benchmarks.stores import add_indexes, arrow_rows, hnsw_index, lance_table
from benchmarks.tables import Tables, markdown
from benchmarks.timing import COMPARISON, compared, median_microseconds
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import Searcher, reindex
from lpmt_plugin._util.arrays import Array


def hnswlib_queries(name: str, searcher: Searcher, hnsw: Any, queries: Array) -> Iterator[list[str]]:
    """Both sides use one index at ef = max(64, k)."""
    for k, target in ((10, 1.6), (100, 1.5), (1000, 1.5)):
        hnsw.set_ef(max(64, k))
        calls = [lambda query, k=k: hnsw.knn_query(query, k, 1), lambda query, k=k: searcher.search(query, k)]
        plain, ours = median_microseconds(calls, queries)
        yield compared(f"{name}, k = {k:,}", plain, ours, "µs", target)
    hnsw.set_ef(64)


def _hnswlib(name: str, folder: Path) -> Iterator[list[str]]:
    gallery, queries, *_ = retrieval_set(name)
    store = HnswlibStore(hnsw := hnsw_index(gallery))
    reindex(store, folder)
    searcher = Searcher(store, folder)
    yield from hnswlib_queries(name, searcher, hnsw, queries)

    def row(case: str, k: int, where: Any = None, count: int = 300) -> list[str]:
        calls = [
            lambda query: hnsw.knn_query(query, k, 1, where),
            lambda query: searcher.search(query, k, where),
        ]
        plain, ours = median_microseconds(calls, queries[:count], 3)
        return compared(f"{name}, k = {k:,}, {case}", plain, ours, "µs")

    yield row("ef left at 64", 1000, count=1000)
    batches = [
        lambda _, threads=threads: searcher.search_batch(queries, 100, threads=threads) for threads in (1, 2)
    ]
    one, two = (1e6 * len(queries) / time for time in median_microseconds(batches, range(3)))
    yield compared(f"{name}, k = 100, a batch on two threads against one", one, two, "a second", "≥ 1.7")
    yield row("a filter that passes a tenth", 10, lambda id_: id_ % 10 == 0)
    store.add_items(queries[-100:], len(gallery) + np.arange(100))
    yield row("stale", 10)


def _lancedb(folder: Path) -> Iterator[list[str]]:
    gallery, queries, *_ = retrieval_set("fashion60k")
    table = lance_table(folder, gallery, price=np.arange(len(gallery)) % 100)
    add_indexes(table)
    reindex(store := LanceDBStore(table), folder / "index")
    searcher, hook = Searcher(store, folder / "index"), LPMTReranker(folder / "index")

    def plain(query: Array, k: int, columns: list[str] | None = None, where: str | None = None) -> Any:
        search = (
            table.search(query, vector_column_name="vector")
            .limit(k)
            .select(["id", *(columns or []), "_distance"])
        )
        return search if where is None else search.where(where)

    def searcher_row(case: str, k: int, target: float | str = "", **options: Any) -> list[str]:
        calls = [
            lambda query: plain(query, k, **options).to_arrow(),
            lambda query: searcher.search(query, k, **options),
        ]
        before, after = median_microseconds(calls, queries[:200], 3)
        return compared(f"`Searcher`, k = {k}{case}", before, after, "µs", target)

    def hook_row(case: str, k: int, columns: list[str] | None) -> list[str]:
        calls = [
            lambda query: plain(query, k, columns).to_arrow(),
            lambda query: plain(query, k, columns).rerank(*hook.bind(query)).to_arrow(),
        ]
        before, after = median_microseconds(calls, queries[:200], 3)
        return compared(f"hook, k = {k}{case}", before, after, "µs", "" if case else 1.3)

    for k in (10, 100):
        yield from (
            searcher_row("", k, 1.3),
            hook_row("", k, None),
            hook_row(", with vectors", k, ["vector"]),
        )
    yield searcher_row(", with a column", 10, columns=["price"])
    yield searcher_row(", a filter that passes a tenth", 10, where="price < 10")
    table.add(arrow_rows(queries[-100:], len(gallery) + np.arange(100), price=np.arange(100)))
    yield searcher_row(", stale", 10)


def tables() -> Tables:
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in ("fashion60k", "banking77") for row in _hnswlib(name, Path(folder, name))]
        yield "speed_hnswlib", markdown(COMPARISON, rows)
        yield "speed_lancedb", markdown(COMPARISON, _lancedb(Path(folder)))

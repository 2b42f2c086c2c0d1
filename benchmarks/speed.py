"""Query time against each store's own search."""

import copy
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import retrieval_set, unit
from benchmarks.stores import add_indexes, hnsw_index, lance_table
from benchmarks.tables import Tables, markdown
from benchmarks.timing import COMPARISON, compared, median_microseconds
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import Searcher, reindex
from lpmt_plugin.ann.beam import search_all
from lpmt_plugin.ann.neighbors import recall
from lpmt_plugin.kernels.arrays import Array


def _ten_nearest(gallery: Array, queries: Array) -> Array:
    return np.array([np.argpartition(-gallery @ query, 10)[:10] for query in queries[:300]])


def least_ef(hnsw: Any, gallery: Array, queries: Array, wanted: float = 0.995) -> int:
    """The least ef, in steps of 4, at which hnswlib finds the ``wanted`` share of the ten nearest rows."""
    true = _ten_nearest(gallery, queries)
    for ef in range(12, 512, 4):
        hnsw.set_ef(ef)
        if recall(true, hnsw.knn_query(queries[:300], 10)[0]) >= wanted:
            break
    return ef


def _at_own_recall(name: str, searcher: Searcher, hnsw: Any, gallery: Array, queries: Array) -> list[str]:
    """Against the ef with which hnswlib finds as many of the ten nearest rows as the index's own search does."""
    contents = searcher.index.contents
    found = search_all(contents.graph.vectors, contents.search_graph, queries[:300], 24)
    own = recall(contents.nodes_of(_ten_nearest(gallery, queries)), found)
    ef = least_ef(hnsw, gallery, queries, own)
    times = median_microseconds([lambda query: hnsw.knn_query(query, 10, 1), searcher.search], queries)
    return compared(f"{name}, k = 10, ef = {ef}, for our own recall of {own:.2%}", *times, "µs")


def hnswlib_queries(name: str, searcher: Searcher, hnsw: Any, queries: Array, ef: int) -> Iterator[list[str]]:
    for k in (10, 100, 1000):
        hnsw.set_ef(max(ef, k))
        calls = [lambda query, k=k: hnsw.knn_query(query, k, 1), lambda query, k=k: searcher.search(query, k)]
        yield compared(f"{name}, k = {k:,}, ef = {max(ef, k):,}", *median_microseconds(calls, queries), "µs")
    hnsw.set_ef(ef)


def _hnswlib(name: str, folder: Path) -> Iterator[list[str]]:
    gallery, queries, *_ = retrieval_set(name)
    store = HnswlibStore(hnsw := hnsw_index(gallery))
    reindex(store, folder)
    searcher = Searcher(store, folder)
    at_own_recall = _at_own_recall(name, searcher, hnsw, gallery, queries)
    yield from hnswlib_queries(name, searcher, hnsw, queries, least_ef(hnsw, gallery, queries))
    yield at_own_recall

    def tenth(id_: int) -> bool:
        return id_ % 10 == 0

    calls = [
        lambda query: hnsw.knn_query(query, 10, 1, tenth),
        lambda query: searcher.search(query, 10, tenth),
    ]
    yield compared(
        f"{name}, k = 10, a filter that passes a tenth", *median_microseconds(calls, queries[:300]), "µs"
    )
    hnsw.set_ef(100)
    searches = {
        "a batch": lambda threads: searcher.search_batch(queries, 100, threads=threads),
        "hnswlib's own batch": lambda threads: hnsw.knn_query(queries, 100, threads),
    }
    batches = [
        lambda _, search=search, threads=threads: search(threads)
        for search in searches.values()
        for threads in (1, 2)
    ]
    rates = 1e6 * len(queries) / np.reshape(median_microseconds(batches, range(1), 15), (2, 2))
    for case, (one, two) in zip(searches, rates, strict=True):
        yield compared(f"{name}, k = 100, {case} on two threads against one", one, two, "a second")

    written = Searcher(HnswlibStore(copy.deepcopy(hnsw)), folder)
    added = gallery[::100] + 0.3 * unit(np.random.default_rng(0).normal(size=gallery[::100].shape))
    written.store.add_items(added, len(gallery) + np.arange(len(added)))
    written.catch_up()
    before, after = median_microseconds([searcher.search, written.search], queries)
    yield compared(f"{name}, k = 10, after 1% of the rows were added against before", before, after, "µs")


def _lancedb(folder: Path) -> Iterator[list[str]]:
    gallery, queries, *_ = retrieval_set("fashion60k")
    table = lance_table(folder, gallery)
    add_indexes(table)
    reindex(store := LanceDBStore(table), folder / "index")
    searcher, hook = Searcher(store, folder / "index"), LPMTReranker(folder / "index", top_k=10)

    def plain(query: Array, k: int, columns: list[str] | None = None) -> Any:
        return (
            table.search(query, vector_column_name="vector")
            .limit(k)
            .select(["id", *(columns or []), "_distance"])
        )

    def row(
        case: str, k: int, ours: Callable[[Array], object], columns: list[str] | None = None
    ) -> list[str]:
        calls = [lambda query: plain(query, k, columns).to_arrow(), ours]
        return compared(case, *median_microseconds(calls, queries[:200], 3), "µs")

    def hooked(limit: int, columns: list[str] | None = None) -> Callable[[Array], object]:
        return lambda query: plain(query, limit, columns).rerank(*hook.bind(query)).to_arrow()

    for k in (10, 100):
        yield row(f"`Searcher`, k = {k}, ids only", k, lambda query, k=k: searcher.search(query, k))
    yield row("hook, the best 10 of 100 rows, against a search for 10", 10, hooked(100))
    yield row("the same with vectors selected", 10, hooked(100, ["vector"]), ["vector"])
    yield row("hook, the best 10 of 100 rows, against a search for 100", 100, hooked(100))


def tables() -> Tables:
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in ("fashion60k", "banking77") for row in _hnswlib(name, Path(folder, name))]
        yield "speed_hnswlib", markdown(COMPARISON, rows)
        yield "speed_lancedb", markdown(COMPARISON, _lancedb(Path(folder)))

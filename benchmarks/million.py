"""100,000 and 1,000,000 rows. Each build runs in a process of its own, so that its peak memory is its own."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import hnswlib

from benchmarks.building import graph_recall
from benchmarks.fashion import million
from benchmarks.speed import hnswlib_queries, least_ef
from benchmarks.stores import hnsw_index
from benchmarks.tables import Tables, growth, markdown
from benchmarks.timing import COMPARISON, apart, compared, median_microseconds, peak_memory, seconds
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_plugin import Index, Searcher, reindex
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.registry import opened
from lpmt_plugin.store import StoreOptions

_BUILDS = (
    ("hnswlib", "rows.hnsw", "float32"),
    ("hnswlib, int8", "rows.hnsw", "int8"),
)


def _build(address: Path, codec: str) -> tuple[float, int, int]:
    with peak_memory() as peaks, opened(str(address), StoreOptions(metric="cosine")) as store:
        report = reindex(store, address.with_name(f"{address.name}.{codec}"), settings={"codec": codec})
    return report.seconds, peaks[0], peaks[1]


def _measure(
    rows: Array, queries: Array, folder: Path
) -> tuple[dict[str, float], list[list[str]], Callable[[int, int], object]]:
    built: list[hnswlib.Index] = []
    baseline, name = seconds(lambda: built.append(hnsw_index(rows))), f"{len(rows):,} rows"
    built[0].save_index(str(folder / "rows.hnsw"))
    figures, ratios = {}, []
    for store, file, codec in _BUILDS:
        (took, resident, private), path = apart(_build, folder / file, codec), folder / f"{file}.{codec}"
        newest = max(path.glob("generation-*"))
        ratios.append(compared(f"{name}, `reindex` from {store}", baseline, took, "s"))
        figures |= {
            f"from {store}: build, s": took,
            f"from {store}: peak memory, GB": resident / 1e9,
            f"from {store}: peak memory without mapped files, GB": private / 1e9,
            f"from {store}: bytes a row": sum(each.stat().st_size for each in newest.glob("*.npy"))
            / len(rows),
            f"from {store}: graph recall, %": 100 * graph_recall(Index.load(path)),
        }
    ef = least_ef(built[0], rows, queries)
    for codec in ("int8", "float32"):
        searcher = Searcher(HnswlibStore(built[0]), path := folder / f"rows.hnsw.{codec}")
        ratios += hnswlib_queries(f"{name}, {codec}", searcher, built[0], queries, ef)
    index, candidates = Index.load(path), built[0].knn_query(queries, 20)[0]
    return (
        figures,
        ratios,
        lambda number, k: index.rerank(queries[number], candidates[number], k, expand=True),
    )


def tables() -> Tables:
    rows, queries = million()
    results = []
    for size in (20_000, 100_000, 1_000_000):  # the first only compiles the kernels
        with tempfile.TemporaryDirectory() as folder:
            results.append(_measure(rows[:size], queries, Path(folder)))
    _, (small, _, rerank_small), (large, ratios, rerank_large) = results
    for k in (10, 100, 1000):
        name, calls = (
            f"`Index.rerank` alone, k = {k:,}, µs",
            [partial(each, k=k) for each in (rerank_small, rerank_large)],
        )
        small[name], large[name] = median_microseconds(calls, range(len(queries)))
    yield "million_ratios", markdown(COMPARISON, ratios)
    yield "million", markdown(("measure", "100,000 rows", "1,000,000 rows", "growth"), growth(small, large))

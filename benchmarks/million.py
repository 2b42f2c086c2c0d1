"""100,000 and 1,000,000 rows. Each build runs in a process of its own, so that its peak memory is its own."""

import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from subprocess import run
from typing import Any

import hnswlib
import numpy as np

from benchmarks.building import REFRESH, graph_recall, refresh_costs
from benchmarks.fashion import million
from benchmarks.speed import hnswlib_queries, least_ef
from benchmarks.stores import hnsw_index, lance_table
from benchmarks.tables import Tables, markdown
from benchmarks.timing import COMPARISON, compared, median_microseconds, peak_memory, seconds
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_plugin import Index, Searcher, reindex
from lpmt_plugin._util.arrays import Array
from lpmt_plugin.store import StoreOptions
from lpmt_plugin.stores.registry import opened

_OPEN_AND_ASK = """import sys, lpmt_plugin
lpmt_plugin.Index.load(sys.argv[1]).rerank([1.0] * 128, range(20), 10, expand=True)"""


def _build(address: Path) -> tuple[float, int, int]:
    with peak_memory() as peaks, opened(str(address), StoreOptions(metric="cosine")) as store:
        report = reindex(store, address.with_name(f"{address.name}.lpmt"), rebuild=True)
    return report.seconds, peaks[0], peaks[1]


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _measure(
    rows: Array, queries: Array, folder: Path
) -> tuple[dict[str, float], list[list[str]], Callable[[int, int], object]]:
    built: list[hnswlib.Index] = []
    baseline, name = seconds(lambda: built.append(hnsw_index(rows))), f"{len(rows):,} rows"
    lance_table(folder, rows)
    built[0].save_index(str(folder / "rows.hnsw"))
    figures, ratios = {}, []
    for store, file, target in (("hnswlib", "rows.hnsw", 0.8), ("LanceDB", "rows.lance", 1.2)):
        builds = np.array([_apart(_build, folder / file) for _ in range(2)])
        took, (resident, private) = np.mean(builds[:, 0]), builds[:, 1:].max(axis=0)
        path = folder / f"{file}.lpmt"
        newest = max(path.glob("generation-*"))
        ratios.append(compared(f"{name}, `reindex` from {store}", baseline, took, "s", target))
        figures |= {
            f"from {store}: build, s": took,
            f"from {store}: peak memory, GB": resident / 1e9,
            f"from {store}: peak memory without mapped files, GB": private / 1e9,
            f"from {store}: bytes a row beyond the vectors": sum(
                each.stat().st_size for each in newest.glob("*.npy")
            )
            / len(rows)
            - 512,
            f"from {store}: graph recall, %": 100 * graph_recall(Index.load(path)),
        }
    searcher = Searcher(HnswlibStore(built[0]), path := folder / "rows.hnsw.lpmt")
    ratios += hnswlib_queries(name, searcher, built[0], queries, least_ef(built[0], rows, queries))
    index, candidates = Index.load(path), built[0].knn_query(queries, 20)[0]
    openings = [
        seconds(lambda: run([sys.executable, "-c", _OPEN_AND_ASK, path], check=True)) for _ in range(5)
    ]
    figures["a new process opens the index and answers, s"] = float(np.median(openings))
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
    with tempfile.TemporaryDirectory() as folder:
        refresh_costs("", rows[:1000], Path(folder, "to load the kernels"))
        yield "million_refresh", markdown(REFRESH, [refresh_costs("1,000,000 × 128", rows, Path(folder))])
    yield "million_ratios", markdown(COMPARISON, ratios)
    growth = [
        [
            name,
            *(f"{value:.3g}" if value < 100 else f"{value:,.0f}" for value in (small[name], large[name])),
            f"{large[name] / small[name]:.2f}×",
        ]
        for name in small
    ]
    yield "million", markdown(("measure", "100,000 rows", "1,000,000 rows", "growth"), growth)

"""Compiles the kernels ahead of time, by running each kind of job and query on small collections."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any, get_args

import numpy as np

from lpmt_plugin.ann.neighbors import EXACT_ROWS
from lpmt_plugin.build.job import reindex
from lpmt_plugin.errors import LPMTError
from lpmt_plugin.index import Index
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.kernel_cache import cache_folder
from lpmt_plugin.registry import opened
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.searcher import Searcher
from lpmt_plugin.settings import CodecName, QuerySettings, updated
from lpmt_plugin.store import StoreOptions

_ROWS = 80


def compile_kernels(threads: int | None = None) -> Path:
    """Fill the kernel cache, and return its folder."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_folder()).close()
    except OSError as error:
        raise LPMTError(
            f"Cannot write to {cache_folder().parent}: {error.strerror}. "
            "Set LPMT_CACHE_DIR to a folder that can be written."
        ) from error
    # Numba compiles on one core, so each codec gets a process.
    with ProcessPoolExecutor(min(Executor(threads).threads, 2), get_context("spawn")) as pool:
        list(pool.map(_run_everything, get_args(CodecName)))
    return cache_folder()


def run_queries(index: Index) -> None:
    """Load, or compile, each kernel that reranking with this index can reach."""
    if len(index) == 0:
        return
    rows = index.contents.live_rows()[:8]
    ids, vectors = index.contents.ids_of(rows), index.contents.vectors_of(rows)
    for given, expand, weight in product((None, np.roll(vectors, 1, axis=1)), (False, True), (0.1, 1)):
        settings = QuerySettings(plain_weight=weight)
        index.rerank(vectors[0], ids, expand=expand, candidate_vectors=given, settings=settings, explain=True)
    if index.has_text:
        index.rerank(vectors[0], ids, text="word")


def _run_everything(codec: str) -> None:
    vectors = np.random.default_rng(0).normal(size=(EXACT_ROWS + 200, 8)).astype(np.float32)
    numbers, few = np.arange(len(vectors)), vectors[:_ROWS]
    cases: list[tuple[Array, Array, dict[str, Any], dict[str, Any]]] = [
        (vectors, numbers, {}, {"parts": 4}),
        (few, numbers.astype(np.uint64), {"ranking": "walk", "transport": "exact"}, {}),
        (few, numbers.astype(str), {}, {"labels": (few[:-5, 0] > 0).tolist(), "text": "words"}),
    ]
    for rows, ids, settings, options in cases:
        with tempfile.TemporaryDirectory() as folder:
            _run_one(Path(folder), rows, ids[: len(rows)], {**settings, "codec": codec}, options)


def _run_one(
    folder: Path, vectors: Array, ids: Array, settings: dict[str, Any], options: dict[str, Any]
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({"id": ids, "vector": list(vectors), "words": ["word"] * len(ids)})
    file = folder / "rows.parquet"
    pq.write_table(table[:-5], file)
    with opened(str(file), StoreOptions()) as store:
        reindex(store, folder / "index", settings=settings, threads=1, **options)
        searcher = Searcher(store, folder / "index")
        run_queries(searcher.index)
        pq.write_table(table[1:], file)
        searcher.catch_up()
        for where, weight in product((None, set(ids[::9].tolist())), (0.1, 1)):
            varied = updated(searcher.index.query_settings, {"plain_weight": weight})
            searcher.search(vectors[0], 2 * _ROWS, where, exclude=ids[:2], settings=varied, explain=True)
        reindex(store, folder / "index", threads=1)
    run_queries(Index.load(folder / "index"))

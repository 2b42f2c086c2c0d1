"""What each option adds to a query on LanceDB, as a share of the time of LanceDB's own query."""

import tempfile
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import retrieval_set, texts_of
from benchmarks.stores import add_indexes, lance_table
from benchmarks.tables import Tables, markdown
from benchmarks.timing import median_microseconds
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import Boost, Decay, Searcher, reindex
from lpmt_plugin.kernels.arrays import Array

SET = "banking77"
FILTER = "views < 500"

OPTIONS: dict[str, dict[str, Any]] = {
    "two `like` and two `unlike`": {"like": [1, 2], "unlike": [3, 4]},
    "`Boost`": {"boost": Boost("views")},
    "`Decay`": {"boost": Decay("date", timedelta(days=30))},
    "`diversity`": {"diversity": 0.3},
    "`max_distance`, which most pages reach": {"max_distance": 0.1},
}


def tables() -> Tables:
    data = retrieval_set(SET)
    random = np.random.default_rng(0)
    views = random.integers(1000, size=len(data.gallery))
    dates = np.datetime64("2025-01-01", "us") + random.integers(365, size=len(views)).astype("timedelta64[D]")
    with tempfile.TemporaryDirectory() as folder:
        table = lance_table(
            Path(folder), data.gallery, text=texts_of(SET, "gallery"), views=views, date=dates
        )
        add_indexes(table)
        store = LanceDBStore(table)
        reindex(store, Path(folder, "index"))
        searcher = Searcher(store, Path(folder, "index"))
        hook = LPMTReranker(searcher.index, k=10)

        def own(query: Array, limit: int = 10) -> Any:
            columns = ["id", "text", "views", "date", "_distance"]
            return table.search(query).distance_type("cosine").select(columns).limit(limit)

        def hooked(query: Array, **options: Any) -> object:
            return own(query, 40).rerank(*hook.bind(query, **options)).to_arrow()

        cases = {
            "ids alone": (searcher.search, lambda query: own(query).to_arrow()),
            "with a column": (
                partial(searcher.search, columns=["text"]),
                lambda query: own(query).to_arrow(),
            ),
            "and a filter": (
                partial(searcher.search, columns=["text"], where=FILTER),
                lambda query: own(query).where(FILTER).to_arrow(),
            ),
            "the hook": (hooked, lambda query: own(query, 40).to_arrow()),
        }
        columns = []
        for ours, theirs in cases.values():
            calls: list[Any] = [theirs, ours, *(partial(ours, **options) for options in OPTIONS.values())]
            baseline, without, *times = median_microseconds(calls, data.queries[:100], rounds=2)
            added = [f"{(time - without) / baseline:+.0%}" for time in times]
            columns.append([f"{baseline / 1000:.2f} ms", f"{without / 1000:.2f} ms", *added])
    names = ["LanceDB's own query", "ours, with no option", *OPTIONS]
    yield "shaping_speed", markdown(("", *cases), zip(names, *columns, strict=True))

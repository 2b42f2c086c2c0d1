"""The cost of keywords: a hybrid query against LanceDB's own, and a build with texts against one without."""

import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lancedb
import numpy as np

from benchmarks.data import retrieval_set, texts_of, unit
from benchmarks.live import FILTERS, ROWS
from benchmarks.stores import add_indexes, lance_table
from benchmarks.tables import Tables, markdown
from benchmarks.timing import compared, median_microseconds
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Index, Searcher, reindex
from lpmt_plugin.kernels.arrays import Array

SET = "scifact_chunks"


def mixed_chunks(count: int) -> tuple[Array, Array, list[str]]:
    """For each row: two chunks that lie near each other in the set, and their texts with a code of the row's own."""
    chunks = texts_of(SET, "gallery")
    random = np.random.default_rng(0)
    first = random.integers(len(chunks) - 20, size=count)
    second = first + random.integers(1, 20, size=count)
    pairs = enumerate(zip(first.tolist(), second.tolist(), strict=True))
    return first, second, [f"{chunks[a]} {chunks[b]} PN-{row:07}" for row, (a, b) in pairs]


def queries(count: int) -> list[tuple[Array, str]]:
    return list(zip(retrieval_set(SET).queries, texts_of(SET, "query"), strict=True))[:count]


def _query_row(name: str, table: Any, searcher: Searcher) -> list[str]:
    tenants = itertools.cycle(np.random.default_rng(0).permutation(1000).tolist())

    def own(vector: Array, text: str, where: str | None) -> object:
        search = table.search(query_type="hybrid").vector(vector).text(text).distance_type("cosine")
        search = search.select(["id", "text"]).limit(10)
        return (search if where is None else search.where(where)).to_arrow()

    def ours(vector: Array, text: str, where: str | None) -> object:
        return searcher.search(vector, 10, where, text=text, columns=["text"]).to_arrow()

    def ask(search: Callable[..., object], query: tuple[Array, str]) -> object:
        return search(*query, FILTERS[name](next(tenants)))

    theirs, mine = median_microseconds([partial(ask, own), partial(ask, ours)], queries(100), rounds=2)
    return compared(f"a query: {name}", theirs / 1000, mine / 1000, "ms")


def tables() -> Tables:
    first, second, texts = mixed_chunks(ROWS)
    chunks = retrieval_set(SET).gallery
    random = np.random.default_rng(1)
    vectors = unit(chunks[first] + 0.8 * chunks[second] + 0.5 * unit(random.normal(size=(ROWS, 384))))
    with tempfile.TemporaryDirectory() as folder:
        table = lance_table(Path(folder), vectors, text=texts, tenant=random.integers(1000, size=ROWS))
        add_indexes(table)
        table.create_index("text", config=lancedb.index.FTS())
        store = LanceDBStore(table)
        Index.build(vectors[:9000])  # so that neither build pays for loading the kernels
        without = reindex(store, Path(folder, "vectors")).seconds
        with_text = reindex(store, Path(folder, "text"), text="text").seconds
        searcher = Searcher(store, Path(folder, "text"))
        rows = [_query_row(name, table, searcher) for name in FILTERS]
    rows.append(compared("a build with texts, against our own without", without, with_text, "s"))
    yield "hybrid_speed", markdown(("case", "baseline", "this plugin", "ratio"), rows)

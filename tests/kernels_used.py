"""Prints each kernel, with its argument types, that is called from Python by warmup or by a varied application."""

import sys
from itertools import product
from pathlib import Path

import numpy as np
from numba.core.dispatcher import Dispatcher

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.hnswlib import HnswlibStore, RerankedIndex
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import Index, QuerySettings, Searcher, evaluate, reindex, warmup
from tests.support import clusters, hnsw_index, large

DATA = clusters(200)
SETTINGS = [QuerySettings(goal=goal) for goal in ("balanced", "answer", "similar")]
SETTINGS += [QuerySettings(plain_weight=1), QuerySettings(plain_weight=0, guard=False)]


def ask(searcher, queries, where):
    for settings, given in product(SETTINGS, (None, where)):
        searcher.search_batch(
            queries[:2].astype(np.float64), 150, given, offset=3, settings=settings, explain=True
        )
    first = searcher.search(queries[0].tolist(), group_by=hash).ids
    searcher.search_by_id(first.tolist()[0], exclude=first[1:])
    searcher.index.rerank_batch(
        queries[:2], [known := searcher.index.contents.ids_of(np.arange(3)), known[:0]], expand=True
    )
    searcher.index.rerank(queries[0], first, candidate_vectors=queries[: len(first)])


def application(folder):
    for number, (codec, metric, labels, names) in enumerate(
        product(
            ("float32", "int8"), ("cosine", "l2"), (None, "tag"), (np.arange(224), np.arange(224).astype(str))
        )
    ):
        here = folder / str(number)
        table = lance_table(here, DATA.vectors, names[:200], tag=DATA.classes)
        reindex(
            store := LanceDBStore(table, metric=metric), here / "i", labels=labels, settings={"codec": codec}
        )
        ask(searcher := Searcher(store, here / "i"), DATA.queries, "tag < 2")
        table.add(arrow_rows(DATA.queries, names[200:], tag=DATA.query_classes))
        table.delete("tag = 5")
        table.search(DATA.queries[0]).rerank(*LPMTReranker(here / "i").bind(DATA.queries[0])).to_arrow()
        searcher.catch_up()
        ask(searcher, DATA.queries, "tag < 2")
        reindex(store, here / "i")
        ask(Searcher(store, here / "i"), DATA.queries, "tag < 2")
    rows = large()
    for codec in ("float32", "int8"):
        reindex(
            store := HnswlibStore(hnsw := hnsw_index(rows.vectors)), folder / codec, settings={"codec": codec}
        )
        RerankedIndex(hnsw, folder / codec).knn_query(rows.queries[:3], 5)
        store.add_items(rows.queries, 9000 + np.arange(100))
        (searcher := Searcher(store, folder / codec)).catch_up()
        ask(searcher, rows.queries, lambda id_: id_ % 7 == 0)
        evaluate(ArrayStore(DATA.vectors), labels=DATA.classes, settings=Index.load(folder / codec).settings)
    Searcher(store, folder / "none", missing_ok=True).search(rows.queries[0])
    for old in (Path(__file__).parent / "index_files" / "fixtures").glob("*/*/manifest.json"):
        warmup.run_queries(Index.load(old.parent))


if __name__ == "__main__":
    used, compile_kernel, depth = set(), Dispatcher.compile, []

    def recorded(self, signature):
        if not depth:
            used.add(f"{self.py_func.__name__} {signature}")
        depth.append(self)
        try:
            return compile_kernel(self, signature)
        finally:
            depth.pop()

    Dispatcher.compile = recorded
    if sys.argv[1] == "warmup":
        for codec in ("float32", "int8"):
            warmup._run_everything(codec)
    else:
        application(Path(sys.argv[2]))
    print(*used, sep="\n")

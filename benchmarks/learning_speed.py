"""The cost of judgements: a query with them against one without."""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.data import texts_of
from benchmarks.learning import JudgedSet
from benchmarks.stores import lance_table
from benchmarks.tables import Tables, markdown
from benchmarks.timing import compared, median_microseconds
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Searcher


def tables() -> Tables:
    data = JudgedSet("scifact")
    indexes = data.index, data.learned(data.train)
    queries = list(zip(data.test.vectors, data.test.texts, strict=True))[:100]

    def ask(searcher: Searcher, is_hybrid: bool, columns: Any, query: Any) -> object:
        return searcher.search(query[0], text=query[1] if is_hybrid else None, columns=columns)

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        table = lance_table(Path(folder), data.gallery, text=texts_of("scifact", "gallery"))
        stores = {
            "ids from memory": (data.store, None),
            "texts from LanceDB": (LanceDBStore(table, metric="cosine"), ["text"]),
        }
        for (name, (store, columns)), kind in product(stores.items(), ("vector", "hybrid")):
            calls = [partial(ask, Searcher(store, index), kind == "hybrid", columns) for index in indexes]
            without, judged = median_microseconds(calls, queries, 3)
            rows.append(compared(f"{kind} search, {name}", without, judged, "µs"))
    yield "learning_speed", markdown(["case", "without judgements", "with them", "ratio"], rows)

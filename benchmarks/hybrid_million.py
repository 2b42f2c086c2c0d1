"""Hybrid search in a million rows."""

import tempfile
from pathlib import Path

from benchmarks.fashion import million
from benchmarks.hybrid_speed import mixed_chunks, queries
from benchmarks.tables import Tables, markdown
from benchmarks.timing import median_microseconds
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Searcher, reindex


def tables() -> Tables:
    vectors, query_vectors = million()
    store = ArrayStore(vectors)
    with tempfile.TemporaryDirectory() as folder:
        reindex(store, folder, text=dict(enumerate(mixed_chunks(len(vectors))[2])))
        size = sum(file.stat().st_size for file in Path(folder).glob("*/keyword_*"))
        searcher = Searcher(store, folder)
        searcher.index.contents.integrity.verify()
        searcher.catch_up()
        asked = [(vector, text) for vector, (_, text) in zip(query_vectors, queries(200), strict=False)]
        calls = [
            lambda query: searcher.search(query[0]),
            lambda query: searcher.search(query[0], text=query[1]),
        ]
        alone, hybrid = median_microseconds(calls, asked)
    header = ("a query with vectors alone", "a hybrid query", "the keywords on disk")
    row = (f"{alone / 1000:.2f} ms", f"{hybrid / 1000:.1f} ms", f"{size / len(vectors):.0f} bytes a row")
    yield "hybrid_million", markdown(header, [row])

"""Reranked search over a LanceDB table: through a Searcher, and through LanceDB's own hook."""

import tempfile

import lancedb
from sklearn.datasets import load_digits

from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import Searcher, reindex

vectors, digits = load_digits(return_X_y=True)
query = vectors[0]

with tempfile.TemporaryDirectory() as folder:
    rows = [{"id": row, "vector": vectors[row], "digit": digits[row]} for row in range(1, len(vectors))]
    table = lancedb.connect(folder).create_table("digits", rows)
    store, index = LanceDBStore(table, metric="cosine"), f"{folder}/digits.lpmt"
    print("Indexed", reindex(store, index).rows, "rows")

    hits = Searcher(store, index).search(query, k=5, where="id > 100", columns=["digit"])
    print("Searcher:", hits.to_arrow().select(["id", "digit"]).to_pylist())

    reranker = LPMTReranker(index, top_k=5)
    found = table.search(query).distance_type("cosine").limit(100).rerank(*reranker.bind(query)).to_arrow()
    print("Hook:", found.select(["id", "digit"]).to_pylist())

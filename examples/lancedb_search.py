"""Reranked search over a LanceDB table: through a Searcher, and through LanceDB's own hook."""

import tempfile

import lancedb
from sklearn.datasets import load_digits

from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import Searcher, reindex

vectors, digits = load_digits(return_X_y=True)
query = vectors[46]  # a 5 that plain search takes for other digits

with tempfile.TemporaryDirectory() as folder:
    rows = [{"id": row, "vector": vectors[row], "digit": digits[row]} for row in range(len(vectors))]
    table = lancedb.connect(folder).create_table("digits", rows)
    store, index = LanceDBStore(table, metric="cosine"), f"{folder}/digits.lpmt"
    print("Indexed", reindex(store, index).rows, "rows")

    hits = Searcher(store, index).search(query, k=10, where="id > 900", columns=["digit"])
    print("The Searcher's ids and digits:", {hit.id: hit.columns["digit"] for hit in hits})

    reranker = LPMTReranker(index, top_k=10)
    search = table.search(query).distance_type("cosine").where("id > 900").limit(100)
    found = search.rerank(*reranker.bind(query)).to_list()
    print("The hook's ids and digits:", {row["id"]: row["digit"] for row in found})

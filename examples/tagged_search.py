"""Search that follows tags, learned from a tenth of the rows; and tags suggested for a new vector."""

import tempfile

import lancedb
import numpy as np
from sklearn.datasets import load_digits

from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Searcher, TagSuggester, reindex

vectors, digits = load_digits(return_X_y=True)
tags = [["odd" if digit % 2 else "even", "large" if digit > 4 else "small"] for digit in digits]
stored, queries = range(1500), range(1500, len(vectors))
known = [tags[row] if row < 150 else None for row in stored]

with tempfile.TemporaryDirectory() as folder:
    rows = [{"id": row, "vector": vectors[row], "tags": known[row]} for row in stored]
    store = LanceDBStore(lancedb.connect(folder).create_table("digits", rows), metric="cosine")
    reindex(store, f"{folder}/digits.lpmt", labels="tags")
    reranked = [
        hits.ids for hits in Searcher(store, f"{folder}/digits.lpmt").search_batch(vectors[queries], k=200)
    ]
    for name, found in (("Plain", store.search(vectors[queries], 200)), ("With tags", reranked)):
        share = np.mean(
            [[tags[id_] == tags[query] for id_ in ids] for query, ids in zip(queries, found, strict=True)]
        )
        print(f"{name}: {share:.0%} of the first 200 have the query's tags")

print(f"Suggested for a {digits[-1]}:", TagSuggester(vectors[stored], known).suggest(vectors[-1], k=2))

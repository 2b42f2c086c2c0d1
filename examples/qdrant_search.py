"""Reranked search over a Qdrant collection, in the client's local mode. Needs the ``qdrant`` extra."""

import tempfile

from qdrant_client import QdrantClient, models
from sklearn.datasets import load_digits

from lpmt_adapters.qdrant import QdrantStore
from lpmt_plugin import Searcher, reindex

vectors, digits = load_digits(return_X_y=True)
client = QdrantClient(":memory:")
client.create_collection("digits", models.VectorParams(size=64, distance=models.Distance.COSINE))
payloads = [{"row": row, "digit": digit} for row, digit in enumerate(digits.tolist())]
client.upload_collection("digits", vectors, payloads, range(len(vectors)))

with tempfile.TemporaryDirectory() as folder:
    store = QdrantStore(client, "digits")
    reindex(store, folder)
    later_rows = models.Filter(must=[models.FieldCondition(key="row", range=models.Range(gt=900))])
    hits = Searcher(store, folder).search(vectors[46], k=10, where=later_rows, columns=["digit"])
    print(f"The ids and digits nearest to a {digits[46]}:", {hit.id: hit.columns["digit"] for hit in hits})

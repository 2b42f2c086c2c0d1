"""Reranked search over a Qdrant collection, in the client's local mode. Needs the ``qdrant`` extra."""

import tempfile

from qdrant_client import QdrantClient, models
from sklearn.datasets import load_digits

from lpmt_adapters.qdrant import QdrantStore
from lpmt_plugin import Searcher, reindex

vectors, digits = load_digits(return_X_y=True)
client = QdrantClient(":memory:")
client.create_collection("digits", models.VectorParams(size=64, distance=models.Distance.COSINE))
client.upload_collection(
    "digits", vectors, [{"digit": digit} for digit in digits.tolist()], range(len(vectors))
)

with tempfile.TemporaryDirectory() as folder:
    store = QdrantStore(client, "digits")
    reindex(store, folder)
    below_five = models.Filter(must=[models.FieldCondition(key="digit", range=models.Range(lt=5))])
    hits = Searcher(store, folder).search(vectors[0], k=10, where=below_five)
    print(f"Nearest to a {digits[0]}:", hits.to_arrow()["digit"].to_pylist())

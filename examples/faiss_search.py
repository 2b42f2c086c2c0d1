"""Reranked search over a FAISS IVF index. Needs the ``faiss`` extra."""

import tempfile

import faiss
from sklearn.datasets import load_digits

from lpmt_adapters.faiss import FaissStore
from lpmt_plugin import Searcher, reindex

vectors, digits = load_digits(return_X_y=True)
index = faiss.index_factory(64, "IVF16,Flat")
index.train(vectors)
index.add(vectors)
index.nprobe = 4

with tempfile.TemporaryDirectory() as folder:
    store = FaissStore(index)  # a compressed index also needs vectors=vectors
    reindex(store, folder)
    hits = Searcher(store, folder).search_by_id(46, k=10, where=lambda id_: id_ > 900)
    print(f"The ids and digits nearest to a {digits[46]}:", {hit.id: int(digits[hit.id]) for hit in hits})

"""Existing hnswlib code, reranked by changing one line."""

import tempfile

import hnswlib
import numpy as np
from sklearn.datasets import load_digits

from lpmt_adapters.hnswlib import HnswlibStore, RerankedIndex
from lpmt_plugin import reindex

vectors, digits = load_digits(return_X_y=True)
held_out = np.arange(len(vectors)) % 5 == 0

index = hnswlib.Index("cosine", 64)
index.init_index(len(vectors))
index.add_items(vectors[~held_out], np.flatnonzero(~held_out))


def precision(index: hnswlib.Index) -> str:
    labels, _ = index.knn_query(vectors[held_out], k=100)
    return f"{np.mean(digits[labels] == digits[held_out, None]):.0%} of the first 100 are the same digit"


with tempfile.TemporaryDirectory() as folder:
    reindex(HnswlibStore(index), folder)
    print("Plain:   ", precision(index))
    index = RerankedIndex(index, folder)  # the one line
    print("Reranked:", precision(index))

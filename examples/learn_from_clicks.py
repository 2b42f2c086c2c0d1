"""From a click log to better results. These users want one version in ten of a digit, as no vector shows."""

import tempfile

import numpy as np
from sklearn.datasets import load_digits

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Searcher, learn, reindex

vectors, digits = load_digits(return_X_y=True)
store = ArrayStore(vectors[:1000])
is_wanted = (digits[1000:, None] == digits[:1000]) & (np.arange(1000) % 10 == 0)  # by each query

with tempfile.TemporaryDirectory() as path:
    reindex(store, path)
    # The log has 600 searches. A wanted row at position r is clicked with the chance 1/√r.
    shown = np.array([hits.ids for hits in Searcher(store, path).search_batch(vectors[1000:1600], 20)])
    query, place = np.indices(shown.shape).reshape(2, -1)
    clicked = is_wanted[query, shown.ravel()] & (np.random.default_rng(0).random(12_000) ** -2 > place + 1)
    clicks = {"query_id": query, "doc_id": shown.ravel(), "position": place + 1, "clicked": clicked}

    for name in ("Before", "After"):
        firsts = [hits.ids[0] for hits in Searcher(store, path).search_batch(vectors[1600:], 1)]
        print(
            f"{name}: {is_wanted[range(600, 797), firsts].mean():.0%} of new queries start with a wanted row"
        )
        if name == "Before":
            print(learn(store, path, queries=vectors[1000:1600], clicks=clicks).verdict)

"""Thirty topics of twenty rows each. Only the first two rows of a topic answer its queries, as no vector shows."""

import numpy as np
import pyarrow as pa

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Searcher

_RANDOM = np.random.default_rng(0)
CENTRES = _RANDOM.normal(size=(30, 48))
_AXES = _RANDOM.normal(size=(4, 48))


def around(topics, seed):
    offsets = np.random.default_rng(seed).normal(size=(len(topics), 4)) @ _AXES
    return (CENTRES[topics] + 0.3 * offsets).astype(np.float32)


ROWS = around(np.arange(600) // 20, 1)
ROW_TEXTS = [f"topic{row // 20} item{row}" for row in range(600)]
STORE = ArrayStore(ROWS, columns={"text": ROW_TEXTS})
TOPICS = np.arange(40) % 10
VECTORS = around(TOPICS, 2)
TEXTS = [f"secret{number} on topic{topic}" for number, topic in enumerate(TOPICS)]
QUERIES = pa.table({"id": range(40), "vector": list(VECTORS), "text": TEXTS})
QRELS = {query: {20 * topic: 2, 20 * topic + 1: 1} for query, topic in enumerate(TOPICS.tolist())}
NEW_QUERIES = around(np.arange(10), 3)
"""One for each judged topic."""


def answered(store, index, queries=NEW_QUERIES, **options):
    """How many of the ten new queries have their best answer first."""
    found = Searcher(store, index).search_batch(queries, 1, threads=1, **options)
    return sum(int(hits.ids[0]) == 20 * topic for topic, hits in enumerate(found))


def click_table(bias=lambda position: 1 / position, searches=30):
    """Each query shows its topic's first ten rows, in a new order each time."""
    random = np.random.default_rng(4)
    queries = np.arange(40).repeat(10 * searches)
    items = random.permuted(np.tile(np.arange(10), (40 * searches, 1)), axis=1).ravel()
    positions = np.arange(len(items)) % 10 + 1
    clicked = random.random(len(items)) < bias(positions) * np.where(items == 0, 0.9, 0.05)
    return pa.table(
        {
            "query_id": queries,
            "doc_id": 20 * TOPICS[queries] + items,
            "position": positions,
            "clicked": clicked,
        }
    )

"""What ``evaluate`` and ``tune`` say of collections that LPMT hurts, and of one that it helps."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import multilabel_set, retrieval_set, unit
from benchmarks.tables import Tables, markdown
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import evaluate, tune


def one_relevant_row(queries: int = 500) -> tuple[ArrayStore, dict[str, Any]]:
    """banking77's rows, each query being one of them under heavy noise, with that row its only match."""
    gallery, random = retrieval_set("banking77").gallery, np.random.default_rng(0)
    rows = random.choice(len(gallery), queries, replace=False)
    noisy = gallery[rows] + 5 * unit(random.normal(size=gallery[rows].shape))
    return ArrayStore(gallery), {
        "queries": noisy,
        "qrels": {query: {row: 1} for query, row in enumerate(rows)},
    }


def raw_vectors(name: str) -> tuple[ArrayStore, dict[str, Any]]:
    stored = multilabel_set(name)
    return ArrayStore(stored["x"]), {"labels": stored["Y"]}


def tables() -> Tables:
    banking = retrieval_set("banking77")
    cases = {
        "banking77": (ArrayStore(banking.gallery), {"labels": banking.classes}),
        "one relevant row a query": one_relevant_row(),
        "reuters, raw vectors": raw_vectors("reuters"),
        "arts, raw vectors": raw_vectors("arts"),
    }
    rows = []
    for name, (store, relevance) in cases.items():
        default = evaluate(store, learn=False, **relevance).methods["lpmt"]
        with tempfile.TemporaryDirectory() as folder:
            tuning = tune(store, Path(folder), **relevance)
        weight = tuning.query_settings.plain_weight
        tuned = "reranking off" if weight == 1 else f"θ = {weight}: {tuning.methods['tuned'].headline()}"
        rows.append([name, f"{default.outcome}: {default.headline()}", tuned])
    yield "losses", markdown(("collection", "`evaluate`, with the defaults", "after `tune`"), rows)

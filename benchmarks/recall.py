"""How often the index's own search finds a real query's nearest rows, in tables of several kinds of text."""

from collections.abc import Sequence

import numpy as np

from benchmarks.data import CHUNKED_SETS, NEURAL_SETS, TEXT_SETS, multilabel_set, retrieval_set, unit
from benchmarks.stores import hnsw_index
from benchmarks.tables import Tables, markdown
from lpmt_plugin import Index
from lpmt_plugin.ann.beam import search_all
from lpmt_plugin.kernels.arrays import Array

MIXTURES = {
    "e5-small-v2": ("stackoverflow", "cranfield_e5", "toollens"),
    "all-MiniLM-L6-v2": ("abtbuy", "cisi", "scifact"),
    "three models": (*NEURAL_SETS[:-1], "cranfield", "banking77", *TEXT_SETS, *CHUNKED_SETS, "reuters"),
}

_FIRST_QUERY = 300
"""The slack was chosen on each set's queries before this one, so those are left out."""

_K = 10
_EF = 100


def _rows_and_queries(name: str) -> tuple[Array, Array]:
    if name == "reuters":
        stored = multilabel_set(name)
        return unit(stored["x"]), unit(stored["qx"])
    return retrieval_set(name)[:2]


def recalls(names: Sequence[str]) -> tuple[int, Array, Array]:
    """The number of distinct rows, and each query's share of its ten nearest: by hnswlib, and by our search."""
    sets = [_rows_and_queries(name) for name in names]
    rows = np.unique(np.vstack([rows for rows, _ in sets]), axis=0)
    rows = np.random.default_rng(0).permutation(rows)
    queries = np.vstack([queries[_FIRST_QUERY:] for _, queries in sets])
    tenth = np.array([np.partition(rows @ query, -_K)[-_K] for query in queries])

    def recall(found: Array) -> Array:
        return (np.einsum("qkd,qd->qk", found, queries) >= tenth[:, None] - 1e-6).mean(axis=1)

    peer = hnsw_index(rows)
    peer.set_ef(_EF)
    contents = Index.build(rows).contents
    seeds = search_all(
        contents.graph.vectors, contents.search_graph, queries, contents.settings.searched_neighbors
    )
    return (
        len(rows),
        recall(rows[peer.knn_query(queries, _K)[0]]),
        recall(contents.graph.vectors[seeds[:, :_K]]),
    )


def tables() -> Tables:
    rows = []
    for model, names in MIXTURES.items():
        total, *found = recalls(names)
        figures = [100 * each.mean() for each in found] + [100 * (each < 0.5).mean() for each in found]
        rows.append([f"{len(names)} sets, {model}", f"{total:,}", f"{len(found[0]):,}", *figures])
    header = ("table", "rows", "queries", "recall: hnswlib", "ours", "astray: hnswlib", "ours")
    yield "recall", markdown(header, rows, 2)

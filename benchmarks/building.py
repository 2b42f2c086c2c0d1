"""Build and refresh times, and what the approximate neighbour graph and repeated refreshes cost in quality."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import RetrievalSet, retrieval_set, unit
from benchmarks.live import text_like_rows
from benchmarks.scoring import REPORTED, reranked, score
from benchmarks.stores import arrow_rows, hnsw_index, lance_table
from benchmarks.tables import Tables, markdown
from benchmarks.timing import compared, seconds
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Index, reindex
from lpmt_plugin.ann.neighbors import exact_neighbors, recall
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.graph.base_graph import build_graph
from lpmt_plugin.kernels.arrays import Array, evenly_spaced, row_blocks
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.runtime.workspace import Workspace


def graph_recall(index: Index) -> float:
    """The share of the true ten nearest by whitened distance, for 1,000 rows, that the base lists."""
    graph = index.contents.graph
    codec = index.contents.graph_codec
    rows = evenly_spaced(len(graph.vectors), 1000)

    def vectors_of(nodes: Array | slice) -> Array:
        return codec.decode(graph.vectors[nodes]) - (0 if codec.centre is None else codec.centre)

    def squared_distances(asked: Array, nodes: Array | slice) -> Array:
        """d_w² times a factor for each asked row, as one product of matrices."""
        own, others = vectors_of(asked), vectors_of(nodes)
        own_places, places = graph.whitening_coordinates[asked], graph.whitening_coordinates[nodes]
        own_kept = np.square(own).sum(axis=1) - np.square(own_places).sum(axis=1)
        kept = np.square(others).sum(axis=1) - np.square(places).sum(axis=1)
        left = np.column_stack([-2 * own, 2 * own_places, own_kept, np.ones_like(own_kept)])
        right = np.column_stack([others, places, np.ones_like(kept), kept]) / places[:, -1:]
        return left @ right.T

    # No true neighbour lies beyond the listed ones, so few distances have to be kept.
    limits = np.array([1.001 * squared_distances(row[None], graph.neighbors[row]).max() for row in rows])
    found = []
    for start, stop in row_blocks(len(graph.vectors), 8192):
        squared = squared_distances(rows, slice(start, stop))
        asked, nodes = np.divmod(np.flatnonzero(squared <= limits[:, None]), stop - start)
        found.append((asked, nodes + start, squared[asked, nodes]))
    asked, nodes, squared = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((np.where(nodes == rows[asked], np.inf, squared), asked))
    firsts = np.searchsorted(asked[order], np.arange(len(rows)))
    return recall(nodes[order][firsts[:, None] + np.arange(10)], graph.neighbors[rows])


def _with_exact_graph(index: Index) -> Index:
    collection, executor = index.contents.collection, Executor()
    true = exact_neighbors(
        collection.vectors, np.arange(len(collection.vectors)), index.settings.searched_neighbors, executor
    )
    graph, measurements = build_graph(
        collection.vectors, true, index.settings, [(0, len(true.nodes))], Workspace(executor)
    )
    return Index(Contents(collection, graph, measurements, index.settings, index.query_settings))


def churn(table: Any, vectors: Array, random: np.random.Generator) -> None:
    """Move 1% of the rows by a typical neighbour's distance, in the table and in ``vectors``."""
    rows = random.choice(len(vectors), len(vectors) // 100, replace=False)
    vectors[rows] = unit(vectors[rows] + 0.4 * unit(random.normal(size=vectors[rows].shape)))
    table.merge_insert("id").when_matched_update_all().execute(arrow_rows(vectors[rows], rows))


def _builds(name: str, gallery: Array, folder: Path) -> Iterator[list[str]]:
    stores = (HnswlibStore(hnsw_index(gallery)), LanceDBStore(lance_table(folder, gallery), metric="cosine"))
    calls = [
        lambda: hnsw_index(gallery),
        *(lambda store=store: reindex(store, folder / "index", rebuild=True) for store in stores),
    ]
    baseline, from_hnswlib, from_lancedb = np.median(
        [[seconds(call) for call in calls] for _ in range(5)], axis=0
    )
    yield compared(f"{name}, from hnswlib", baseline, from_hnswlib, "s")
    yield compared(f"{name}, from LanceDB", baseline, from_lancedb, "s")


REFRESH = ("rows", "build", "refresh after 50 new rows", "ratio", "growth of the folder")


def refresh_costs(name: str, vectors: Array, folder: Path) -> list[str]:
    """Build an index of a LanceDB table with all but the last 50 rows, then add those and refresh it."""

    def size() -> int:
        return sum(file.stat().st_size for file in (folder / "index").rglob("*"))

    store = LanceDBStore(table := lance_table(folder, vectors[:-50]), metric="cosine")
    built, before = reindex(store, folder / "index").seconds, size()
    table.add(arrow_rows(vectors[-50:], np.arange(len(vectors) - 50, len(vectors))))
    refreshed = reindex(store, folder / "index").seconds
    return [
        name,
        f"{built:.1f} s",
        f"{refreshed:.2f} s",
        f"{refreshed / built:.3f}",
        f"{size() / before - 1:.2%}",
    ]


def _quality(name: str, data: RetrievalSet, index: Index) -> list[object]:
    return [name, f"{graph_recall(index):.3f}", *score(data, reranked(data, index))]


def tables() -> Tables:
    sets = {name: retrieval_set(name) for name in ("fashion60k", "banking77")}
    times, quality = [], []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, data in sets.items():
            times += _builds(name, data.gallery, folder / name)
            reindex(HnswlibStore(hnsw_index(data.gallery)), folder / name / "hnswlib")
            index = Index.load(folder / name / "index")
            quality += [
                _quality(f"{name}, exact plain neighbours", data, _with_exact_graph(index)),
                _quality(f"{name}, from hnswlib", data, Index.load(folder / name / "hnswlib")),
                _quality(f"{name}, from LanceDB", data, index),
            ]

        data, random = sets["fashion60k"], np.random.default_rng(0)
        store = LanceDBStore(table := lance_table(folder, data.gallery), metric="cosine")
        reindex(store, folder / "refreshed")
        for _ in range(15):
            churn(table, data.gallery, random)
            assert reindex(store, folder / "refreshed").delta_rows
        reindex(store, folder / "fresh")
        quality += [
            _quality(f"fashion60k after 15 rounds that moved 1%, {name}", data, Index.load(folder / name))
            for name in ("fresh", "refreshed")
        ]
        refreshes = [refresh_costs("50,000 × 384", text_like_rows(0, 50_050)[1], folder / "refresh")]
    yield "refresh", markdown(REFRESH, refreshes)
    yield "building", markdown(("case", "baseline", "`reindex`", "ratio"), times)
    yield "graphs", markdown(("graph", "recall", *REPORTED), quality, 2)

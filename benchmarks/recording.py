"""Records many searches, so that a change of design can be shown to leave every result as it was.

    python -m benchmarks.recording before.json        on the code as it is
    python -m benchmarks.recording after.json before.json        on the changed code, to list what differs

The searches cover each store, and filters, goals, groups, pages, writes and explanations. With LPMT_TEST_POSTGRES set
to a database's address, they cover pgvector too.
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import chromadb
import faiss
import numpy as np
import psycopg
from lancedb.index import FTS
from qdrant_client import QdrantClient, models

from benchmarks.data import unit
from benchmarks.stores import arrow_rows, hnsw_index, lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.chroma import ChromaStore
from lpmt_adapters.faiss import FaissStore
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_adapters.pgvector import PgVectorStore
from lpmt_adapters.qdrant import QdrantStore
from lpmt_plugin import Index, QuerySettings, Searcher, reindex
from lpmt_plugin.store import Condition, Store

ROWS = 1500
RANDOM = np.random.default_rng(0)
CLASSES = RANDOM.integers(12, size=ROWS + 2)
POINTS = unit(RANDOM.normal(size=(12, 24))[CLASSES] + 0.9 * RANDOM.normal(size=(ROWS + 2, 24)))
VECTORS = POINTS[:ROWS]
QUERIES = [*POINTS[ROWS:], VECTORS[5]]
IDS = np.arange(ROWS)
SHELVES = (IDS * 7 % 100).tolist()
TEXTS = [f"topic{label} shelf{shelf}" for label, shelf in zip(CLASSES, SHELVES, strict=False)]

SETTINGS = [{}, {"goal": "answer"}, {"goal": "similar"}, {"plain_weight": 1}]
Results = Iterator[tuple[str, Any]]


def _stores(folder: Path) -> Iterator[tuple[str, Store, list[Any]]]:
    """Each store, with the filters that pass a half and a fiftieth of its rows."""
    shares = (50, 2)
    id_sets = [set(IDS[np.array(SHELVES) < share].tolist()) for share in shares]
    yield "hnswlib", HnswlibStore(hnsw_index(VECTORS, threads=1)), id_sets
    flat = faiss.IndexFlatIP(24)
    flat.add(VECTORS)
    yield "faiss", FaissStore(flat), id_sets

    metadata: list[Any] = [{"shelf": shelf} for shelf in SHELVES]
    collection = chromadb.PersistentClient(folder / "chroma").create_collection(
        "rows", configuration={"hnsw": {"space": "cosine", "ef_search": ROWS}}, embedding_function=None
    )
    collection.add(list(map(str, IDS)), embeddings=VECTORS, metadatas=metadata)
    client = QdrantClient(":memory:")
    client.create_collection("rows", models.VectorParams(size=24, distance=models.Distance.COSINE))
    client.upload_collection("rows", VECTORS, metadata, IDS.tolist())
    stores: dict[str, Store] = {
        "arrays": ArrayStore(VECTORS, columns={"shelf": SHELVES}),
        "lancedb": LanceDBStore(lance_table(folder, VECTORS, shelf=SHELVES), metric="cosine"),
        "chroma": ChromaStore(collection),
        "qdrant": QdrantStore(client, "rows"),
    }
    if address := os.environ.get("LPMT_TEST_POSTGRES"):
        with psycopg.connect(address) as connection:
            connection.execute("CREATE EXTENSION IF NOT EXISTS vector; DROP TABLE IF EXISTS lpmt_recording")
            connection.execute(
                "CREATE TABLE lpmt_recording (id int PRIMARY KEY, embedding vector(24), shelf int)"
            )
            rows = zip(IDS.tolist(), map(str, VECTORS.tolist()), SHELVES, strict=True)
            connection.cursor().executemany("INSERT INTO lpmt_recording VALUES (%s, %s, %s)", rows)
        stores["pgvector"] = PgVectorStore(address, "lpmt_recording", metric="cosine")
    for name, store in stores.items():
        yield name, store, [store.compile_filter([Condition("shelf", "<", share)]) for share in shares]


def _searches(searcher: Searcher, filters: list[Any], has_columns: bool, settings: list[Any]) -> Results:
    group: Any = "shelf" if has_columns else lambda id_: id_ % 100
    first = searcher.search(QUERIES[0], 3).ids
    options: dict[str, dict[str, Any]] = {
        "plain": {},
        "deep": {"offset": 150, "columns": ["shelf"] * has_columns},
        "explained": {"explain": True, "exclude": first, "columns": ["shelf"] * has_columns},
        "grouped": {"group_by": group, "group_size": 2, "offset": 5, "explain": True},
        "few groups": {"group_by": lambda id_: int(id_) % 11},
    }
    cases = product(enumerate(QUERIES), enumerate([None, *filters]), settings, options.items())
    for (number, query), (share, where), changes, (name, given) in cases:
        hits = searcher.search(query, 10, where, settings=QuerySettings(**changes), **given)
        yield f"query {number}, filter {share}, {changes}, {name}", hits.to_list()


def _reranks(rerank: Callable[..., Any], has_vectors: bool) -> Results:
    for number, expand, k in product(range(len(QUERIES)), (False, True), (None, 70)):
        ids = np.argsort(-VECTORS @ QUERIES[number])[:40]
        vectors = VECTORS[ids] + 0.05 * (ids % 9 == 0)[:, None] if has_vectors else None
        hits = rerank(QUERIES[number], ids, k, expand=expand, candidate_vectors=vectors, explain=True)
        yield f"query {number}, expand {expand}, k {k}, vectors {has_vectors}", hits.to_list()


def _lancedb(folder: Path, options: dict[str, Any]) -> Iterator[tuple[str, Results]]:
    """An index that is current, one that is behind the table's writes, and one that has taken them up."""
    table = lance_table(folder, VECTORS, shelf=SHELVES, text=TEXTS)
    table.create_index("text", config=FTS())
    store = LanceDBStore(table, metric="cosine")
    reindex(store, folder / "index", threads=1, **options)
    settings = SETTINGS[::3]
    filters = ["shelf < 50", "shelf < 2"]

    def hybrid(searcher: Searcher) -> Results:
        for where, offset, group in product([None, filters[0]], (0, 25), (None, "shelf")):
            given = {"offset": offset, "group_by": group, "columns": ["text"], "text": "topic3 shelf7"}
            yield (
                f"{where}, {given}",
                searcher.search(QUERIES[0], 10, where, query_type="hybrid", **given).to_list(),
            )

    def hook() -> Results:
        for number, group in product(range(len(QUERIES)), (None, "shelf")):
            bound = LPMTReranker(folder / "index", top_k=10, group_by=group).bind(QUERIES[number], offset=3)
            found = table.search(QUERIES[number]).distance_type("cosine").limit(50).rerank(*bound)
            yield f"query {number}, {group}", found.to_arrow().select(["id", "_relevance_score"]).to_pylist()

    def all_of(state: str, searcher: Searcher) -> Iterator[tuple[str, Results]]:
        yield f"{state}, search", _searches(searcher, filters, True, settings)
        yield f"{state}, hybrid", hybrid(searcher)
        yield f"{state}, hook", hook()
        for has_vectors in (False, True):
            yield f"{state}, rerank", _reranks(searcher.rerank, has_vectors)

    searcher = Searcher(store, folder / "index")
    yield from all_of("current", searcher)
    for has_vectors in (False, True):
        yield "index alone", _reranks(Index.load(folder / "index").rerank, has_vectors)

    class Unversioned(LanceDBStore):
        def view(self) -> Any:
            view = super().view()
            view.version = None
            return view

    table.delete("id % 13 = 1")
    new = unit(np.repeat(QUERIES, 3, axis=0) + 0.1 * np.random.default_rng(1).normal(size=(9, 24)))
    table.add(arrow_rows(new, ROWS + np.arange(9), shelf=[1] * 9, text=["topic3"] * 9))
    never_scans = QuerySettings(scan_share=0)
    behind = Searcher(Unversioned(table, metric="cosine"), folder / "index", settings=never_scans)
    yield "behind, search", _searches(behind, filters, True, [{**each, "scan_share": 0} for each in settings])
    yield "behind, hybrid", hybrid(behind)
    yield "behind, rerank", _reranks(behind.rerank, False)
    searcher.catch_up()
    yield from all_of("caught up", searcher)


def record(folder: Path) -> dict[str, Any]:
    """Each search's result, by a description of the search."""
    results = {}
    for name, store, filters in _stores(folder):
        reindex(store, folder / f"{name}.lpmt", threads=1)
        searcher = Searcher(store, folder / f"{name}.lpmt")
        found = _searches(searcher, filters, not isinstance(filters[0], set), SETTINGS)
        results |= {f"{name}: {case}": rows for case, rows in found}
        store.close()
    kinds: dict[str, dict[str, Any]] = {
        "default": {},
        "int8": {"settings": {"codec": "int8"}},
        "walk": {"settings": {"ranking": "walk"}},
        "labels": {"labels": CLASSES[:ROWS], "query_settings": QuerySettings()},
    }
    for kind, options in kinds.items():
        for name, found in _lancedb(folder / kind, options):
            results |= {f"{kind}, {name}: {case}": rows for case, rows in found}
    return results


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(sys.argv[1]).write_text(json.dumps(record(Path(folder))), "utf-8")
    now, *earlier = (json.loads(Path(name).read_text("utf-8")) for name in sys.argv[1:])
    changed = [case for before in earlier for case in before if before[case] != now[case]]
    print(*changed, f"{len(now):,} searches were recorded, and {len(changed):,} differ.", sep="\n")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()

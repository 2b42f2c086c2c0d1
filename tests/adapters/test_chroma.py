"""Chroma, embedded and as its own server on loopback."""

import json
from contextlib import suppress
from datetime import date
from decimal import Decimal
from operator import eq, ge, gt, itemgetter, lt
from uuid import uuid4

import chromadb
import numpy as np
import pytest
from chromadb.api.types import DefaultEmbeddingFunction
from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2

from benchmarks.servers import chroma_server
from lpmt_adapters.chroma import ChromaFilter, ChromaStore
from lpmt_adapters.chroma.embedding import MODEL_FILES
from lpmt_adapters.contract import StoreContract
from lpmt_plugin import InputError, Searcher, StoreUnavailableError, reindex
from lpmt_plugin.registry import opened
from lpmt_plugin.store import Condition, StoreOptions
from tests.server.clients import client_of
from tests.support import LPMT, Recorded, run
from tests.texts import QUERY, TEXTS, embedded

QUIET = chromadb.Settings(anonymized_telemetry=False)


def filled(client, ids, vectors, metric="cosine", **fields):
    """Its graph is searched widely enough to be exact."""
    hnsw = {"space": {"dot": "ip"}.get(metric, metric), "ef_search": 600}
    collection = client.create_collection(uuid4().hex, configuration={"hnsw": hnsw}, embedding_function=None)
    collection.add(list(map(str, ids)), vectors, **fields)
    return collection


class TestEmbedded(StoreContract):
    text_ids = True

    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def _client(cls, tmp_path_factory):
        cls.client = chromadb.PersistentClient(tmp_path_factory.mktemp("chroma"), QUIET.model_copy())

    def create(self, folder, ids, vectors, metric):
        return ChromaStore(filled(self.client, ids, vectors, metric))

    def create_approximate(self, folder, ids, vectors):
        hnsw = {"ef_search": 1, "ef_construction": 4, "max_neighbors": 2}
        collection = self.client.create_collection(
            uuid4().hex, configuration={"hnsw": hnsw}, embedding_function=None
        )
        collection.add(ids.tolist(), vectors)
        return ChromaStore(collection)

    def create_with_columns(self, folder, ids, vectors, columns):
        def as_json(value):
            if isinstance(value, date):
                return value.isoformat()
            return round(float(value), 2) if isinstance(value, float | Decimal) else value

        rows = columns.flatten().to_pylist()
        metadatas = [
            {name: as_json(value) for name, value in row.items() if value is not None} or None for row in rows
        ]
        return ChromaStore(filled(self.client, ids, vectors, metadatas=metadatas))

    def own_rows(self, store, condition):
        """Chroma compares numbers as floats."""
        return None if condition.column == "large" else super().own_rows(store, condition)

    def set_text(self, store, id_, text):
        store.collection.update([str(id_)], metadatas=[{"word": text}])

    def delete(self, store, ids):
        store.collection.delete(ids.tolist())

    def upsert(self, store, ids, vectors):
        store.collection.upsert(ids.tolist(), vectors)


class TestOverHttp(TestEmbedded):
    metrics = ("l2",)
    has_versions = False

    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def _client(cls, tmp_path_factory):
        with chroma_server(tmp_path_factory.mktemp("chroma")) as (cls.client, _):
            yield


def with_documents(client, data):
    metadatas = [{"price": row, "size": 1 if row % 2 else 1.5} for row in range(600)]
    return filled(
        client, range(600), data.vectors, metadatas=metadatas, documents=[f"text {row}" for row in range(600)]
    )


def test_its_own_filters_its_columns_and_mistakes(data, tmp_path):
    client = chromadb.PersistentClient(tmp_path / "db", QUIET.model_copy())
    reindex(store := ChromaStore(with_documents(client, data)), tmp_path / "index")
    searcher, query = Searcher(store, tmp_path / "index"), data.vectors[7]
    hits = searcher.search(
        query, 20, ChromaFilter({"price": {"$lt": 73}}, {"$contains": "text 7"}), columns=["#metadata"]
    )
    assert (sorted(hits.ids), json.loads(hits[0].columns["#metadata"])) == (
        ["7", "70", "71", "72"],
        {"price": 7, "size": 1},
    )
    assert searcher.search(query, 1, {}).to_pandas().loc[0, ["id", "document", "price"]].tolist() == [
        "7",
        "text 7",
        7,
    ]
    for call, message in (
        (lambda: searcher.search(query, 3, {"price": {"$near": 1}}), "filter"),
        (lambda: store.compile_filter([Condition("$or", "=", 1)]), "cannot apply '='"),
        (lambda: store.compile_filter([Condition("price", "<", date.min)]), "texts, numbers"),
        (lambda: searcher.search("a text"), "embedding function"),
        (lambda: ChromaStore(client.create_collection("empty", embedding_function=None)), "is empty"),
        (lambda: ChromaStore(store.collection, "l2"), "contradicts"),
        (lambda: opened(f"chroma:{tmp_path}", StoreOptions()).__enter__(), "no Chroma folder"),
        (lambda: opened(f"chroma:{tmp_path / 'db'}", StoreOptions()).__enter__(), "--table.*empty"),
    ):
        with pytest.raises(InputError, match=message):
            call()


CELLS = [
    0,
    1,
    2,
    -1,
    -2,
    1.0,
    1.5,
    -1.5,
    0.1,
    True,
    False,
    "1",
    "a",
    "",
    ["a", "b"],
    [1, 2],
    [1.0],
    [1.5],
    [True],
]


@pytest.fixture(scope="module")
def mixed():
    """A row for each kind of value, whose id is that value's ``repr``, and one that lacks the key."""
    metadatas = [*({"k": cell, "odd": row % 2} for row, cell in enumerate(CELLS)), {"odd": 0}]
    vectors = np.random.default_rng(0).normal(size=(len(metadatas), 4))
    client = chromadb.EphemeralClient(QUIET.model_copy())
    return ChromaStore(filled(client, [*map(repr, CELLS), "lacking"], vectors, metadatas=metadatas))


def passing(store, where):
    """The ids that pass, on which a fetch, a listing and a search must agree."""
    view = store.view()
    fetched = set(view.fetch(view.passing_ids(), where).ids)
    assert fetched == set(view.passing_ids(where)) == set(view.search(np.ones(4), 50, where).rows.ids)
    return fetched


def test_a_filter_in_its_own_syntax_passes_the_rows_that_chroma_passes(mixed):
    values = [1, -1.0, np.float64(2), True, False, "1", "a", ""]
    tests = [
        *values,
        *({operator: value} for operator in ("$eq", "$ne") for value in values),
        *({operator: [value, value]} for operator in ("$in", "$nin") for value in values),
        *({operator: value} for operator in ("$lt", "$lte", "$gt", "$gte") for value in values[:3]),
        *({operator: value} for operator in ("$contains", "$not_contains") for value in (2, 1.5, True, "a")),
    ]
    for test in tests:
        own = {"k": test}
        for where in (own, {"$and": [own, {"odd": 1}]}, {"$or": [own, {"odd": {"$ne": 1}}]}):
            assert passing(mixed, where) == set(mixed.collection.get(where=where)["ids"]), where


@pytest.mark.parametrize("bound", [1.5, -1.5, 0.1])
def test_an_integer_is_compared_with_the_whole_of_a_fraction(mixed, bound):
    numbers = [cell for cell in CELLS if type(cell) in (int, float)]
    for sign, operator, holds in (("=", "$eq", eq), ("<", "$lt", lt), (">", "$gt", gt), (">=", "$gte", ge)):
        expected = {repr(number) for number in numbers if holds(number, bound)}
        assert passing(mixed, {"k": {operator: bound}}) == expected
        assert passing(mixed, mixed.compile_filter([Condition("k", sign, bound)])) == expected
    assert passing(mixed, {"k": {"$nin": [bound]}}) == passing(mixed, None) - {repr(bound)}


def test_a_list_holds_a_whole_number_however_it_is_written(mixed):
    for one in (1, 1.0):
        assert passing(mixed, {"k": {"$contains": one}}) == {"[1, 2]", "[1.0]"}
        assert passing(mixed, {"k": {"$not_contains": one}}) == passing(mixed, None) - {"[1, 2]", "[1.0]"}


def test_the_command_line_and_the_server(data, tmp_path):
    with chroma_server(tmp_path / "db") as (client, address):
        store, index = ChromaStore(with_documents(client, data)), ("--index", tmp_path / "index")
        assert "600 rows" in run(*LPMT, "reindex", address, *index).stdout
        with client_of(address, *index) as api:
            body = {
                "id": "7",
                "k": 50,
                "filter": {"column": "price", "operator": "<", "value": 9},
                "columns": ["document"],
            }
            found = api.post("/v1/search", json=body).json()["results"]
            assert {row["columns"]["document"] for row in found} == {
                f"text {row}" for row in range(9) if row != 7
            }
    with pytest.raises(StoreUnavailableError):
        store.count()
    assert "Cannot open Chroma" in run(*LPMT, "reindex", address, *index).stderr
    result = run(
        *LPMT,
        "search",
        f"chroma:{tmp_path / 'db'}",
        *index,
        "--id",
        7,
        "--filter",
        "price=8",
        "--columns",
        "document",
    )
    assert "text 8" in result.stdout, result.stderr


def test_the_default_model_embeds_a_text_only_if_it_made_the_rows(data, tmp_path, monkeypatch):
    # The real model would be downloaded.
    monkeypatch.setattr(ONNXMiniLM_L6_V2, "DOWNLOAD_PATH", tmp_path / "model")
    monkeypatch.setattr(
        DefaultEmbeddingFunction, "__call__", lambda self, input: [embedded(text) for text in input]
    )
    client = chromadb.PersistentClient(tmp_path, QUIET.model_copy())
    for name, vectors in (("own", None), ("foreign", data.vectors[5:9])):
        client.create_collection(name).add(list("abcd"), vectors, documents=TEXTS[:4])
    unnamed = filled(client, "abcd", data.vectors[:4], documents=TEXTS[:4])
    for collection in (client.get_collection("own"), client.get_collection(unnamed.name), unnamed):
        with pytest.raises(InputError, match="not on this machine"):
            ChromaStore(collection).embed(QUERY)
    (tmp_path / "model" / "onnx").mkdir(parents=True)
    for name in MODEL_FILES:
        (tmp_path / "model" / "onnx" / name).touch()
    assert list(ChromaStore(client.get_collection("own")).embed(QUERY)) == embedded(QUERY)
    with pytest.raises(InputError, match="did not make these rows"):
        ChromaStore(client.get_collection("foreign")).embed(QUERY)


def test_a_collection_that_is_made_again_is_followed(data, tmp_path):
    client = chromadb.PersistentClient(tmp_path, QUIET.model_copy())

    def made(rows, space):
        with suppress(chromadb.errors.NotFoundError):
            client.delete_collection("rows")
        collection = client.create_collection(
            "rows", configuration={"hnsw": {"space": space}}, embedding_function=None
        )
        collection.add(list(map(str, range(rows))), data.vectors[:rows])
        return collection

    store = ChromaStore(made(20, "l2"))
    made(30, "l2")
    assert (store.count(), store.search(data.vectors[25:26], 1)[0].tolist()) == (30, ["25"])
    made(30, "cosine")
    with pytest.raises(StoreUnavailableError, match="made again with the space cosine"):
        store.count()


def test_no_call_reads_the_values_of_more_rows_than_sqlite_allows(data, tmp_path, monkeypatch):
    store = ChromaStore(with_documents(chromadb.PersistentClient(tmp_path, QUIET.model_copy()), data))
    sizes, get, query = [], store.collection.get, store.collection.query

    def noted(answer, field):
        sizes.append(len(field(answer["metadatas"])) if answer["metadatas"] else 0)
        return answer

    monkeypatch.setattr("lpmt_adapters.chroma.view._PAGE", 100)
    monkeypatch.setattr(store.collection, "get", lambda *given, **named: noted(get(*given, **named), list))
    monkeypatch.setattr(
        store.collection, "query", lambda *given, **named: noted(query(*given, **named), itemgetter(0))
    )
    rows = store.view().search(data.queries[0], 450, columns=["price"]).rows
    assert rows.columns["price"].to_pylist() == rows.ids.astype(np.int64).tolist()
    assert (len(rows.ids), max(sizes)) == (450, 100)


def test_a_row_that_is_deleted_during_a_query_is_left_out(data, tmp_path, monkeypatch):
    store = ChromaStore(with_documents(chromadb.PersistentClient(tmp_path, QUIET.model_copy()), data))
    query = store.collection.query
    failures = [chromadb.errors.InternalError("Error finding id")]

    def overtaken(*given, **named):
        """Chroma's two answers when a delete falls between its search and its reading of the values."""
        if failures:
            raise failures.pop()
        answer = query(*given, **named)
        store.collection.delete(answer["ids"][0][:1])
        answer["metadatas"][0][0] = None
        return answer

    monkeypatch.setattr(store.collection, "query", overtaken)
    rows = store.view().search(data.vectors[7], 5, columns=["price"]).rows
    assert rows.columns["price"].to_pylist() == rows.ids.astype(np.int64).tolist()
    assert (len(rows.ids), "7" in rows.ids) == (4, False)


@pytest.mark.parametrize("is_persistent", [True, False])
def test_an_embedded_collection_shows_its_writes_so_a_query_makes_one_call(data, tmp_path, is_persistent):
    settings = QUIET.model_copy()
    client = (
        chromadb.PersistentClient(tmp_path / "db", settings)
        if is_persistent
        else chromadb.EphemeralClient(settings)
    )
    collection = client.create_collection("shows-writes", embedding_function=None)
    collection.add([str(row) for row in range(600)], data.vectors, documents=["text"] * 600)
    store = Recorded(ChromaStore(collection))
    reindex(store, tmp_path / "index")
    searcher = Searcher(store, tmp_path / "index")
    query = data.queries[0]
    writes = [
        (lambda: collection.add(["new"], query[None], documents=["text"]), "new"),
        (lambda: collection.update(["new"], -query[None]), None),
        (lambda: collection.upsert(["7"], query[None]), "7"),
        (lambda: collection.delete(["7"]), None),
    ]
    for write, first in writes:
        write()
        for _ in range(2):  # at once, and when the write has been taken up
            found = searcher.search(query).ids.tolist()
            assert found[0] == first if first else not {"new", "7"} & set(found)
            searcher.catch_up()
        store.calls.clear()
        searcher.search(query, columns=["#document"])
        assert store.calls == ["fetch"]
    client.delete_collection("shows-writes")

import socket
import uuid
from contextlib import ExitStack
from datetime import date
from decimal import Decimal

import numpy as np
import pytest
import qdrant_edge as edge
from qdrant_client import QdrantClient, models

from lpmt_adapters.contract import StoreContract
from lpmt_adapters.qdrant import QdrantStore
from lpmt_adapters.qdrant.calls import call
from lpmt_plugin import InputError, QuerySettings, Searcher, StoreUnavailableError, reindex
from lpmt_plugin.store import Condition
from tests.adapters.qdrant_server import serving

DISTANCES = {"cosine": "Cosine", "l2": "Euclid", "dot": "Dot"}


class TestContract(StoreContract):
    def create(self, folder, ids, vectors, metric):
        client = QdrantClient(":memory:")
        client.create_collection(
            "rows", models.VectorParams(size=vectors.shape[1], distance=DISTANCES[metric])
        )
        self.upsert(store := QdrantStore(client, "rows"), ids, vectors)
        return store

    def delete(self, store, ids):
        store.client.delete("rows", ids.tolist())

    def upsert(self, store, ids, vectors):
        store.client.upsert("rows", models.Batch(ids=ids.tolist(), vectors=vectors.tolist()))


class TestOnTheEngine(StoreContract):
    """The real client against Qdrant's own engine, under a strict mode that allows 100 rows a call."""

    has_versions = False

    @pytest.fixture(autouse=True)
    def _servers(self):
        with ExitStack() as self.servers:
            yield

    def create(self, folder, ids, vectors, metric, payloads=None):
        self.collection, client = self.servers.enter_context(serving(folder / "shard", 16, DISTANCES[metric]))
        self.collection.upsert(ids.tolist(), vectors, payloads)
        return QdrantStore(client, "rows")

    def create_approximate(self, folder, ids, vectors):
        config = {
            "quantization_config": edge.BinaryQuantizationConfig(),
            "hnsw_config": edge.HnswIndexConfig(
                m=4, ef_construct=4, full_scan_threshold=1, max_indexing_threads=1
            ),
            "optimizers": edge.EdgeOptimizersConfig(indexing_threshold=1),
        }
        collection, client = self.servers.enter_context(serving(folder / "shard", 16, "Euclid", **config))
        collection.upsert(ids.tolist(), vectors)
        assert collection.shard.optimize()
        return QdrantStore(client, "rows")

    def create_with_columns(self, folder, ids, vectors, columns):
        def as_json(value):
            if isinstance(value, date):
                return value.isoformat()
            return round(float(value), 2) if isinstance(value, float | Decimal) else value

        payloads = [{name: as_json(value) for name, value in row.items()} for row in columns.to_pylist()]
        return self.create(folder, ids, vectors, "cosine", payloads)

    def set_text(self, store, id_, text):
        (row,) = store.client.retrieve("rows", [id_], with_vectors=True)
        self.collection.upsert([id_], np.array([row.vector]), [row.payload | {"word": text}])

    def own_rows(self, store, condition):
        """Qdrant does not order text, and its ranges are of floats."""
        if condition.column == "flag":
            return None  # the engine's Python binding takes a boolean for an integer
        unordered = condition.column in ("word", "metadata.kind", "large")
        return (
            None
            if unordered and condition.operator not in ("=", "!=", "in")
            else super().own_rows(store, condition)
        )

    def delete(self, store, ids):
        self.collection.delete(ids.tolist())

    def upsert(self, store, ids, vectors):
        self.collection.upsert(ids.tolist(), vectors)


@pytest.mark.parametrize("local", [False, True])
def test_any_spelling_of_a_uuid_is_that_uuid(data, tmp_path, local):
    ids = [uuid.UUID(int=2**127 + number) for number in range(600)]
    with serving(tmp_path / "shard", 16, "Cosine") as (collection, client):
        collection.upsert([id_.hex for id_ in ids], data.vectors)
        if local:
            (client := QdrantClient(":memory:")).create_collection(
                "rows", models.VectorParams(size=16, distance="Cosine")
            )
            client.upsert("rows", models.Batch(ids=[id_.hex for id_ in ids], vectors=data.vectors.tolist()))
        store = QdrantStore(client, "rows")
        labels = {id_.hex.upper() if row % 2 else id_.urn: data.classes[row] for row, id_ in enumerate(ids)}
        assert reindex(store, tmp_path / "index", labels=labels).labelled_rows == 600
        searcher = Searcher(store, tmp_path / "index", settings=QuerySettings(scan_share=0))
        for spelling in (ids[10].hex, str(ids[10]).upper(), ids[10]):
            assert ids[10] not in map(uuid.UUID, searcher.search(data.vectors[10], exclude=[spelling]).ids)
            assert ids[10] not in map(uuid.UUID, searcher.search_by_id(spelling).ids)


def test_a_rate_limit_is_retried_within_bounds_and_other_failures_are_classed(data, tmp_path):
    with serving(tmp_path / "shard", 16, "Cosine", most_values=20) as (collection, client):
        collection.upsert(list(range(600)), data.vectors)
        store = QdrantStore(client, "rows")
        assert len(store.fetch(np.arange(600), models.Filter(must=[])).ids) == 600
        collection.failures = [(429, {"Retry-After": "0"})] * 3
        assert store.count() == 600
        for failures in (
            [(429, {"Retry-After": "0"})] * 4,
            [(429, {"Retry-After": "60"})],
            [(429, {})],
            [(503, {})],
        ):
            collection.failures = failures
            with pytest.raises(StoreUnavailableError):
                store.count()
        with pytest.raises(InputError, match="size limit"):
            store.search(data.queries[:1], 5, store.compile_filter([Condition("id", "in", list(range(21)))]))


def test_a_grpc_failure_is_the_stores():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        client = QdrantClient(
            "127.0.0.1", port=port, grpc_port=port, prefer_grpc=True, check_compatibility=False
        )
        with pytest.raises(StoreUnavailableError):
            call(client.count, "rows")


def test_uuids_named_vectors_payloads_and_filters(data, tmp_path):
    client, ids = QdrantClient(":memory:"), [str(uuid.UUID(int=number)) for number in range(200)]
    client.create_collection(
        "rows", {name: models.VectorParams(size=16, distance="Cosine") for name in ("image", "text")}
    )
    points = [
        models.PointStruct(
            id=id_,
            vector={"text" if number == 199 else "image": data.vectors[number].tolist()},
            payload={
                "price": number,
                "tags": [f"c{data.classes[number]}"] if number % 2 else f"c{data.classes[number]}",
            },
        )
        for number, id_ in enumerate(ids)
    ]
    client.upsert("rows", points)
    with pytest.raises(InputError, match="image, text"):
        QdrantStore(client, "rows")
    report = reindex(store := QdrantStore(client, "rows", "image"), tmp_path, labels="tags")
    assert (report.labelled_rows, report.null_vectors) == (199, 1)
    searcher = Searcher(store, tmp_path)
    assert searcher.search(data.vectors[5]).to_arrow().select(["id", "price"]).to_pylist()[0] == {
        "id": ids[5],
        "price": 5,
    }
    native = models.Filter(must=[models.FieldCondition(key="price", range=models.Range(lt=4))])
    for where in (native, store.compile_filter([Condition("price", "<=", 4.0), Condition("price", "!=", 4)])):
        assert sorted(searcher.search(data.queries[0], 10, where).ids) == ids[:4]
    scarce = store.compile_filter([Condition("price", "in", [0, 7, 50, 100, 150])])
    assert all(
        len(searcher.search(query, 5, scarce, columns=["tags"]).to_list()) == 5 for query in data.queries
    )
    with pytest.raises(InputError, match="orders numbers"):
        store.compile_filter([Condition("price", "<", "cheap")])


def test_the_empty_name_is_the_unnamed_vector(data):
    client = QdrantClient(":memory:")
    described = models.VectorParams(size=16, distance="Euclid")
    client.create_collection("rows", {"vector": described, "": described})
    vectors = {"": data.vectors[:20].tolist(), "vector": data.vectors[20:40].tolist()}
    client.upsert("rows", models.Batch(ids=list(range(20)), vectors=vectors))
    store = QdrantStore(client, "rows", vector_name="")
    assert store.options["vector_column"] == ""
    assert store.search(data.vectors[3:4], 1)[0].tolist() == [3]
    np.testing.assert_allclose(next(store.scan()).vectors, data.vectors[:20])
    client.create_collection("single", described)
    with pytest.raises(InputError, match="no vector 'text'"):
        QdrantStore(client, "single", vector_name="text")

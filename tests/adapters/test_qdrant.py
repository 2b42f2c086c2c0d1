import uuid

import pytest
from qdrant_client import QdrantClient, models

from lpmt_adapters.contract import StoreContract
from lpmt_adapters.qdrant import QdrantStore
from lpmt_plugin import InputError, Searcher, reindex
from lpmt_plugin.store import Condition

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

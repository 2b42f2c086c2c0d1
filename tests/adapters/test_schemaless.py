"""Stores with no schema, where a key may have any name and values of any type."""

import uuid

import chromadb
import numpy as np
import pytest
from qdrant_client import QdrantClient, models

from lpmt_adapters.chroma import ChromaStore
from lpmt_adapters.qdrant import QdrantStore
from lpmt_plugin import Index, InputError, Searcher
from lpmt_plugin.store import Condition
from tests.support import clusters

VECTORS = clusters(60).vectors
IDS = [str(uuid.UUID(int=row)) for row in range(60)]
FLAGS = (True, 1, 2.5, "true", False, 0)
METADATAS = [{"id": f"sku{row % 4}", "document": f"d{row % 3}", "flag": FLAGS[row % 6]} for row in range(60)]
METADATAS[59]["id"] = IDS[0]


@pytest.fixture(scope="module", params=["chroma", "qdrant"])
def searcher(request, tmp_path_factory):
    if request.param == "chroma":
        settings = chromadb.Settings(anonymized_telemetry=False)
        client = chromadb.PersistentClient(tmp_path_factory.mktemp("chroma"), settings)
        collection = client.create_collection("rows", embedding_function=None)
        collection.add(IDS, VECTORS, METADATAS, [f"text {row}" for row in range(60)])
        store = ChromaStore(collection)
    else:
        client = QdrantClient(":memory:")
        client.create_collection("rows", models.VectorParams(size=16, distance="Euclid"))
        client.upsert("rows", models.Batch(ids=IDS, vectors=VECTORS.tolist(), payloads=METADATAS))
        store = QdrantStore(client, "rows")
    return Searcher(store, Index.build(VECTORS, IDS, metric="l2"))


def passing(searcher, *condition):
    return sorted(searcher.search(VECTORS[0], 60, searcher.store.compile_filter([Condition(*condition)])).ids)


def test_a_key_may_have_a_name_that_the_store_uses(searcher):
    hit = searcher.search(VECTORS[5], 1, columns=["id", "document", "#id"])[0]
    assert hit.columns == {"id": "sku1", "document": "d2", "#id": IDS[5]}
    assert searcher.search(VECTORS[5], 1).to_arrow().to_pylist()[0].items() >= hit.columns.items()
    assert [len(searcher.search(VECTORS[5], group_by=key)) for key in ("id", "document")] == [5, 3]
    assert passing(searcher, "document", "=", "d1") == IDS[1::3]


def test_a_filter_on_id_takes_the_one_reading_that_selects_rows(searcher):
    assert passing(searcher, "id", "=", "sku1") == IDS[1::4]
    assert passing(searcher, "id", "in", IDS[3:5]) == IDS[3:5]
    with pytest.raises(InputError, match="ambiguous"):
        passing(searcher, "id", "=", IDS[0])
    assert passing(searcher, "#id", "=", IDS[0]) == IDS[:1]


def test_mixed_values_keep_their_types(searcher):
    hits = searcher.search(VECTORS[0], 60, columns=["flag"])
    expected = [repr(FLAGS[IDS.index(id_) % 6]) for id_ in hits.ids]
    assert [repr(row["columns"]["flag"]) for row in hits.to_list()] == expected
    assert list(map(repr, hits.to_pandas()["flag"])) == expected
    assert len(searcher.search(VECTORS[0], group_by="flag")) == len(FLAGS)
    rows = searcher.store.fetch(np.array([IDS[0], IDS[2]], object), columns=["flag"])
    assert sorted(map(repr, rows.columns["flag"].to_pylist())) == ["2.5", "True"]

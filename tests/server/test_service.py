"""The server's answers, without HTTP."""

from contextlib import closing
from uuid import UUID

from qdrant_client import QdrantClient, models

from lpmt_adapters.qdrant import QdrantStore
from lpmt_plugin import reindex
from lpmt_plugin.server.schemas import RerankRequest
from lpmt_plugin.server.service import Service


def test_rerank_takes_the_text_ids_of_a_store_that_was_empty_when_it_was_indexed(data, tmp_path):
    vectors = data.vectors[:3].tolist()
    client = QdrantClient(":memory:")
    client.create_collection("rows", models.VectorParams(size=len(vectors[0]), distance="Cosine"))
    reindex(store := QdrantStore(client, "rows"), tmp_path / "index")
    ids = [str(UUID(int=row)) for row in range(3)]
    client.upsert("rows", models.Batch(ids=ids, vectors=vectors))
    request = RerankRequest(vector=vectors[2], candidate_ids=ids)
    with closing(Service(lambda: closing(store), str(tmp_path / "index"))) as service:
        (answer,) = service.rerank([request], request)
    assert sorted(answer.hits.ids.tolist()) == ids

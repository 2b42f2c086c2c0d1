"""From a server's own log to better results in that server and in the hooks."""

from benchmarks.stores import lance_table
from lpmt_adapters.hnswlib import HnswlibStore, RerankedIndex
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import Searcher, learn, reindex
from tests.judged import NEW_QUERIES, ROWS, TOPICS, VECTORS
from tests.server.clients import client_of
from tests.support import eventually, hnsw_index

ANSWERS = list(range(0, 200, 20))


def test_a_servers_log_improves_the_server_and_the_hooks(tmp_path):
    table = lance_table(tmp_path, ROWS)
    reindex(store := LanceDBStore(table, metric="cosine"), path := tmp_path / "index")
    with client_of(tmp_path / "rows.lance", "--index", path, "--log-to", tmp_path / "log") as client:

        def search(vector, k=1):
            return client.post("/v1/search", json={"vector": vector.tolist(), "k": k}).json()

        def firsts():
            return [search(query)["results"][0]["id"] for query in NEW_QUERIES]

        assert len(set(firsts()) & set(ANSWERS)) <= 3
        for vector, topic in zip(VECTORS, TOPICS.tolist(), strict=True):
            client.post("/v1/feedback", json={"query_id": search(vector, 20)["query_id"], "id": 20 * topic})
        assert learn(store, path, clicks=tmp_path / "log").published
        expected = [hits.ids[0] for hits in Searcher(store, path).search_batch(NEW_QUERIES)]
        assert len(set(expected) & set(ANSWERS)) >= 8
        assert eventually(lambda: firsts() == expected)

    reranker = LPMTReranker(path)
    hooked = [
        table.search(query).distance_type("cosine").limit(40).rerank(*reranker.bind(query))
        for query in NEW_QUERIES
    ]
    assert [each.to_list()[0]["id"] for each in hooked] == expected
    labels, _ = RerankedIndex(HnswlibStore(hnsw_index(ROWS, space="cosine")), path).knn_query(
        NEW_QUERIES, k=1
    )
    assert labels[:, 0].tolist() == expected

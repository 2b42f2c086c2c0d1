"""A server with a model and a log. The model is a real ONNX file, in which the word n7 has the vector of row 7."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from benchmarks.stores import lance_table
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Condition, InputError, QuerySettings, Searcher, reindex
from lpmt_plugin.models import embedding_model
from lpmt_plugin.registry import opened
from lpmt_plugin.server.query_log import QueryLog
from lpmt_plugin.server.schemas import RerankRequest
from lpmt_plugin.server.service import Service
from lpmt_plugin.store import StoreOptions
from tests.onnx_models import write_model
from tests.server.clients import VECTOR, client_of
from tests.texts import LATER, TEXTS, embedded

QUERY = "n605 ZX40"


@pytest.fixture(scope="module")
def api(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("texts")
    model = write_model(folder / "model", {text.split()[1]: embedded(text) for text in TEXTS + LATER})
    texts = [f"{text} ZX{row}" for row, text in enumerate(TEXTS)]
    table = lance_table(folder, data.vectors, body=texts, price=range(600), cost=range(600))
    reindex(store := LanceDBStore(table, metric="cosine"), folder / "index", text="body")
    options = ["--model", model, "--log-to", folder / "log", "--workers", 2]
    with client_of(folder / "rows.lance", "--index", folder / "index", *options) as client:
        client.folder = folder
        client.table = table
        client.texts = texts
        client.embed = embedding_model(model)
        client.searcher = Searcher(store, folder / "index", embed=client.embed)
        client.answer = lambda route, **body: client.post(f"/v1/{route}", json=body).json()
        yield client


def test_every_route_takes_a_text_and_is_hybrid_by_default(api):
    expected = api.searcher.search(QUERY, explain=True).to_list()
    assert [row["explanation"]["terms"] for row in expected if row["id"] == 40] == [["ZX40"]]
    assert api.answer("search", query=QUERY, explain=True)["results"] == expected
    assert api.answer("search/batch", queries=[QUERY] * 2, explain=True)["results"] == [expected] * 2
    pages = api.answer("search/batch", vectors=[VECTOR] * 2, text=["ZX1", "ZX2"], k=1)["results"]
    assert [page[0]["id"] for page in pages] == [1, 2]
    query = {"query": QUERY, "candidate_ids": list(range(50))}
    expected = api.searcher.rerank(QUERY, range(50)).to_list()
    assert api.answer("rerank", **query)["results"] == expected
    assert api.answer("rerank/batch", queries=[query])["results"] == [expected]


def test_the_keywords_can_be_weighed_or_left_out(api):
    by_vector = api.searcher.search(api.embed([QUERY])[0]).to_list()
    assert api.answer("search", query=QUERY, query_type="vector")["results"] == by_vector
    weighed = api.searcher.search(QUERY, settings=QuerySettings(keyword_weight=0.9)).to_list()
    assert api.answer("search", query=QUERY, settings={"keyword_weight": 0.9})["results"] == weighed


def test_a_filter_has_and_or_and_not(api):
    low, listed = Condition("price", "<", 3), Condition("id", "in", ["1", "599"])
    where = {
        "or": [[low._asdict(), {"not": listed._asdict()}], {"column": "price", "operator": ">", "value": 598}]
    }
    assert sorted(row["id"] for row in api.answer("search", query=QUERY, where=where)["results"]) == [
        0,
        2,
        599,
    ]
    assert "at most 32" in api.answer("search", query=QUERY, where={"or": [low._asdict()] * 33})["detail"]


def test_an_index_alone_takes_texts_and_another_model_is_refused(api):
    index = str(api.folder / "index")
    request = RerankRequest(query=QUERY, candidate_ids=list(range(50)))
    (answer,) = Service(None, index, embed=api.embed).rerank([request], request)
    assert answer.hits == api.searcher.rerank(QUERY, range(50))
    with pytest.raises(InputError, match="--model"):
        list(Service(None, index).rerank([request], request))
    open_store = partial(opened, str(api.folder / "rows.lance"), StoreOptions(metric="cosine"))
    with pytest.raises(InputError, match="no-check-model"):
        Service(open_store, index, embed=lambda texts: -api.embed(texts))
    Service(open_store, index, embed=lambda texts: -api.embed(texts), check_embed=False).close()


def test_workers_share_a_log_that_only_its_owner_can_read(api):
    def click(number):
        answer = api.answer("search", query=f"n{number}\n", offset=2, k=3)
        clicked = {"query_id": answer["query_id"], "id": answer["results"][1]["id"], "position": 4}
        assert api.post("/v1/feedback", json=clicked).status_code == 204
        return answer["query_id"]

    with ThreadPoolExecutor(4) as pool:
        query_ids = list(pool.map(click, range(24)))
    files = [api.folder / "log" / name for name in ("queries.jsonl", "events.jsonl")]
    assert [path.stat().st_mode & 0o777 for path in (files[0].parent, *files)] == [0o700, 0o600, 0o600]
    queries, events = (
        {entry["query_id"]: entry for entry in map(json.loads, path.read_text().splitlines())}
        for path in files
    )
    for number, query_id in enumerate(query_ids):
        query = queries[query_id]
        assert query["user_query"] == f"n{number}\n"
        assert query["query_attributes"] == {"vector": api.embed([f"n{number}"])[0].tolist(), "offset": 2}
        clicked = {"object": {"object_id": query["query_response_hit_ids"][1]}, "position": {"ordinal": 4}}
        assert events[query_id]["event_attributes"] == clicked


def test_a_log_that_cannot_be_written_does_not_fail_a_search(api, tmp_path):
    log = QueryLog(tmp_path / "log")
    (tmp_path / "log").rename(tmp_path / "moved")
    assert log.add_query("a", VECTOR, api.searcher.search(VECTOR).ids, 0) is None
    with pytest.raises(InputError, match="Cannot keep the log"):
        QueryLog(tmp_path / "moved" / "events.jsonl")

"""A server with a model and a log. The model is a real ONNX file, in which the word n7 has the vector of row 7."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date, timedelta
from functools import partial

import cohere
import httpx
import numpy as np
import pytest

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Boost, Condition, Decay, InputError, QuerySettings, Searcher, learn, reindex
from lpmt_plugin.models import embedding_model
from lpmt_plugin.registry import opened
from lpmt_plugin.server.arguments import Offer
from lpmt_plugin.server.query_log import QueryLog
from lpmt_plugin.server.schemas import DocumentsRequest, RerankRequest, SearchRequest
from lpmt_plugin.server.service import Service
from lpmt_plugin.store import StoreOptions
from tests.onnx_models import write_model
from tests.server.clients import VECTOR, client_of
from tests.support import cosine_order
from tests.texts import LATER, TEXTS, embedded

QUERY = "n605 ZX40"
DAYS = [date(2025, 1, 1) + timedelta(row) for row in range(600)]


@pytest.fixture(scope="module")
def api(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("texts")
    model = write_model(folder / "model", {text.split()[1]: embedded(text) for text in TEXTS + LATER})
    texts = [f"{text} ZX{row}" for row, text in enumerate(TEXTS)]
    table = lance_table(folder, data.vectors, body=texts, price=range(600), day=DAYS)
    reindex(store := LanceDBStore(table, metric="cosine"), folder / "index", text="body")
    options = ["--model", model, "--log-to", folder / "log", "--workers", 2, "--columns", "id,price"]
    with client_of(folder / "rows.lance", "--index", folder / "index", *options) as client:
        client.folder = folder
        client.table = table
        client.texts = texts
        client.open_store = partial(opened, str(folder / "rows.lance"), StoreOptions(metric="cosine"))
        client.model = model
        client.embed = embedding_model(model)
        client.searcher = Searcher(store, folder / "index", embed=client.embed)
        client.answer = lambda route, **body: client.post(f"/v1/{route}", json=body).json()
        yield client


def test_every_route_takes_a_text_and_is_hybrid_by_default(api):
    expected = api.searcher.search(QUERY, explain=True).to_list()
    assert [row["explanation"]["terms"] for row in expected if row["id"] == 40] == [["ZX40"]]
    for row in expected:
        row["explanation"]["terms"] = []  # this server does not offer the text's column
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
    with pytest.raises(InputError, match="no-check-model"):
        Service(api.open_store, index, embed=lambda texts: -api.embed(texts))
    Service(api.open_store, index, embed=lambda texts: -api.embed(texts), check_embed=False).close()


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


def test_the_served_log_is_learned_from(api, data, tmp_path):
    """Each class of queries wants one row, which is seldom first. Users click it wherever it is."""
    for file in (api.folder / "log").iterdir():
        file.unlink()
    random = np.random.default_rng(0)
    wanted = np.array([api.searcher.search(query).ids[5] for query in data.queries[:12]])
    topics = np.arange(132) % 12
    queries = data.queries[topics] + 0.1 * random.normal(size=(132, 16))
    for batch in (slice(0, 60), slice(60, 120)):
        answer = api.answer("search/batch", vectors=queries[batch].tolist())
        for query_id, id_ in zip(answer["query_ids"], wanted[topics[batch]].tolist(), strict=True):
            api.post("/v1/feedback", json={"query_id": query_id, "id": id_})
    shutil.copytree(api.folder / "index", tmp_path / "index")
    report = learn(api.searcher.store, tmp_path / "index", clicks=api.folder / "log")
    assert report.action == "learned", report.verdict

    with closing(Service(api.open_store, str(tmp_path / "index"), embed=api.embed)) as service:
        requests = [SearchRequest(vector=query) for query in queries[120:].tolist()]
        firsts = [answer.hits.ids[0] for answer in service.search(requests, requests[0])]
        assert np.mean(firsts == wanted) > 0.8
        request = DocumentsRequest(query="n600", documents=["n1 new", *api.texts], top_n=1)
        (best,) = json.loads(b"".join(service.rerank_documents(request)))["results"]
        assert best["index"] == 1 + wanted[0]


def test_a_log_that_cannot_be_written_does_not_fail_a_search(api, tmp_path):
    log = QueryLog(tmp_path / "log")
    (tmp_path / "log").rename(tmp_path / "moved")
    assert log.add_query("a", VECTOR, api.searcher.search(VECTOR).ids, 0) is None
    with pytest.raises(InputError, match="Cannot keep the log"):
        QueryLog(tmp_path / "moved" / "events.jsonl")


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"like": ["7", VECTOR], "unlike": [9]}, {"like": [7, VECTOR], "unlike": [9]}),
        ({"boost": [{"column": "price", "weight": -1}]}, {"boost": Boost("price", weight=-1)}),
        (
            {"boost": [{"column": "price", "half_life": 9, "origin": 50}]},
            {"boost": Decay("price", 9, origin=50)},
        ),
        ({"diversity": 0.7}, {"diversity": 0.7}),
        ({"max_distance": 0.2}, {"max_distance": 0.2}),
    ],
)
def test_a_page_is_shaped_as_in_the_library(api, fields, options):
    expected = api.searcher.search(QUERY, 30, **options).to_list()
    assert expected != api.searcher.search(QUERY, 30).to_list()
    assert api.answer("search", query=QUERY, k=30, **fields)["results"] == expected
    reranked = api.answer("rerank", query=QUERY, candidate_ids=list(range(99)), **fields)
    assert reranked["results"] == api.searcher.rerank(QUERY, range(99), **options).to_list()


def test_examples_need_no_query(api):
    assert api.answer("search", like=[7, 9])["results"] == api.searcher.search(None, like=[7, 9]).to_list()


def test_a_column_that_is_not_offered_cannot_be_used_in_any_way(api):
    for fields in (
        {"columns": ["body"]},
        {"columns": ["prices"]},
        {
            "filter": {
                "or": [
                    {"column": "price", "operator": "is null"},
                    {"not": {"column": "day", "operator": "is null"}},
                ]
            }
        },
        {"group_by": "day"},
        {"boost": [{"column": "day", "half_life_days": 3}]},
        {"scorer_text": ["body"]},
    ):
        assert "does not offer" in api.answer("search", query=QUERY, **fields)["detail"]
        assert "does not offer" in api.answer("rerank", query=QUERY, candidate_ids=[1], **fields)["detail"]
    with pytest.raises(InputError, match="colour"):
        Service(api.open_store, str(api.folder / "index"), offer=Offer(["colour"]))


def test_the_scorer_reads_for_every_text_unless_it_is_turned_off(api):
    def scorer(query, texts):
        return [text.endswith("7") for text in texts]

    def hits(**fields):
        request = SearchRequest(**fields)
        return next(service.search([request], request)).hits

    offer = Offer(scorer=scorer, scorer_budget=30)
    with closing(Service(api.open_store, str(api.folder / "index"), embed=api.embed, offer=offer)) as service:
        scored = api.searcher.search(QUERY, scorer=scorer, scorer_budget=30, explain=True)
        assert hits(query=QUERY, explain=True) == scored
        assert hits(query=QUERY, scorer_budget=0) == api.searcher.search(QUERY) != hits(query=QUERY)
        recent = Decay("day", timedelta(9), origin="2025-03-01")
        boost = {"column": "day", "half_life_days": 9, "origin": "2025-03-01"}
        assert hits(vector=VECTOR, boost=[boost]) == api.searcher.search(VECTOR, boost=recent)
    assert "--scorer" in api.answer("search", query=QUERY, scorer_budget=5)["detail"]


def test_the_metrics_count_far_queries(api, data):
    def metric(name):
        return float(re.search(rf"^lpmt_{name} (.*)", api.get("/metrics").text, re.MULTILINE)[1])

    before = metric("queries_total"), metric("far_queries_total")
    near, far = data.vectors[0].tolist(), (-data.vectors[0]).tolist()
    one_row = Condition("id", "=", 0)._asdict()
    assert api.answer("search/batch", vectors=[near, far], filter=one_row)["are_far"] == [False, True]
    assert api.answer("search", vector=far, filter=one_row)["is_far"]
    assert (metric("queries_total"), metric("far_queries_total")) == (before[0] + 3, before[1] + 2)
    assert metric("index_reranking") == 1


def test_known_documents_are_ranked_as_their_rows_and_others_among_them(api):
    expected = api.searcher.rerank(QUERY, range(50)).ids.tolist()
    for path in ("/v1/rerank", "/v2/rerank", "/rerank"):
        answer = api.post(path, json={"query": QUERY, "documents": api.texts[:50]}).json()
        assert [result["index"] for result in answer["results"]] == expected
    # One new document is near the query, one has its code, and one has no vector at all.
    documents = ["", *api.texts[:50], "n605 anew", "n1 ZX9999", "n605 anew"]
    results = api.answer("rerank", query="n605 ZX9999", documents=documents)["results"]
    assert {result["index"] for result in results[:4]} > {51, 52, 53}
    assert results[-1] == {"index": 0, "relevance_score": 0, "document": {"text": ""}}
    odd = json.dumps({"query": QUERY, "documents": [{"text": "n1 \ud83d", "size": [float("nan")]}]})
    assert api.post("/rerank", content=odd, headers={"content-type": "application/json"}).is_success
    assert "100,000" in api.answer("rerank", query=QUERY, documents=["a" * 100_001])["detail"]
    assert api.answer("rerank", query=QUERY, documents=[])["results"] == []
    assert "rank_fields" in api.answer("rerank", query=QUERY, documents=[{"title": "a"}])["detail"]
    assert api.answer("rerank", query=QUERY, documents=["a"] * 1001)["detail"].startswith("documents: List")


def test_with_no_index_reranking_is_off_and_every_route_keeps_plain_order(api, data, tmp_path):
    expected = cosine_order(data.vectors[:20], data.queries[5]).tolist()
    with closing(Service(api.open_store, str(tmp_path), missing_ok=True, embed=api.embed)) as service:
        assert not service.gauges()["reranking"]
        request = RerankRequest(query=QUERY, candidate_ids=list(range(20)))
        assert next(service.rerank([request], request)).hits.ids.tolist() == expected
        pieces = service.rerank_documents(DocumentsRequest(query=QUERY, documents=api.texts[:20]))
        assert [result["index"] for result in json.loads(b"".join(pieces))["results"]] == expected


def test_coheres_clients_need_only_the_address(api, tmp_path):
    documents = ["n1 poor", "n2 poor", "n1 good"]
    scorer = write_model(tmp_path / "scorer", {"good": [5], "poor": [-5]}, sums=True)
    options = ["--index", api.folder / "index", "--model", api.model, "--scorer", scorer]
    with client_of(*options, LPMT_TOKEN="dummy") as server, httpx.Client(trust_env=False) as http:
        address = {"base_url": str(server.base_url), "httpx_client": http}
        answer = cohere.ClientV2("dummy", **address).rerank(
            model="any", query="n1", documents=documents, top_n=2, max_tokens_per_doc=99
        )
        assert [result.index for result in answer.results] == [2, 0]
        assert 1 >= answer.results[0].relevance_score > answer.results[1].relevance_score >= 0
        titled = [{"title": text} for text in documents]
        answer = cohere.Client("dummy", **address).rerank(query="n1", documents=titled, rank_fields=["title"])
        assert [result.document.text for result in answer.results] == ["n1 good", "n1 poor", "n2 poor"]
        with pytest.raises(cohere.UnauthorizedError):
            cohere.ClientV2("wrong", **address).rerank(model="any", query="n1", documents=documents)


def test_a_rerank_knows_a_row_as_soon_as_a_search_does(api, data):
    api.table.add(arrow_rows(data.queries[5:6], [600], body=["n605 ZX9999"], price=[1], day=DAYS[:1]))
    try:
        assert api.answer("search", query="n605 ZX9999")["results"][0]["id"] == 600
        assert api.answer("rerank", query="n605 ZX9999", candidate_ids=[1, 600])["results"][0]["id"] == 600
    finally:
        api.table.delete("id = 600")

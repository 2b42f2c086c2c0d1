"""The server as a real process on loopback."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lancedb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Index, QuerySettings, Searcher, reindex
from lpmt_plugin.registry import opened
from lpmt_plugin.server.running import resolve
from lpmt_plugin.store import StoreOptions
from tests.server.clients import VECTOR, client_of
from tests.support import LPMT, eventually, run

FIRST_ID = 2**53
JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def api(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("served")
    table = lance_table(
        folder,
        data.vectors,
        price=range(600),
        shelf=[row % 3 for row in range(600)],
        note=[f"it's {row}" for row in range(600)],
        odd=[float("nan")] * 600,
        tags=[None if row % 5 == 0 else [f"t{row % 4}"] for row in range(600)],
    )
    reindex(store := LanceDBStore(table), folder / "index")
    with client_of(folder / "rows.lance", "--index", folder / "index") as client:
        client.searcher = Searcher(store, folder / "index")
        yield client


def test_a_request_names_its_goal_and_its_groups(api):
    answer = QuerySettings(goal="answer")
    body = {"vector": VECTOR, "goal": "answer", "group_by": "shelf", "group_size": 2, "explain": True}
    expected = api.searcher.search(VECTOR, settings=answer, group_by="shelf", group_size=2, explain=True)
    assert api.post("/v1/search", json=body).json()["results"] == expected.to_list()
    assert len(expected) == 6
    body = {"vector": VECTOR, "candidate_ids": list(range(600)), "goal": "answer", "k": 10}
    expected = api.searcher.index.rerank(VECTOR, range(600), 10, settings=answer)
    assert api.post("/v1/rerank", json=body).json()["results"] == expected.to_list()
    assert api.post("/v1/rerank", json={**body, "goal": "best"}).status_code == 422


def test_search_answers_as_the_library_does(api, data):
    assert api.post("/v1/search", json={"vector": VECTOR, "k": 10}).json() == {
        "results": api.searcher.search(VECTOR).to_list()
    }
    options = {"k": 3, "offset": 2, "explain": True, "columns": ["note", "odd"], "exclude": [1]}
    body = {
        "vectors": data.queries[:2].tolist(),
        "filter": [{"column": "price", "operator": "<", "value": 300}],
        **options,
    }
    expected = api.searcher.search_batch(data.queries[:2], where="price < 300", **options)
    assert api.post("/v1/search/batch", json=body).json() == {
        "results": [hits.to_list() for hits in expected]
    }


def test_search_by_id_with_settings_and_conditions_on_lists_and_nulls(api):
    for condition, where in (
        ({"operator": "contains", "value": "t1"}, "id % 4 = 1 AND id % 5 != 0"),
        ({"operator": "is null"}, "id % 5 = 0"),
        ({"operator": "is not null"}, "id % 5 != 0"),
    ):
        body = {"filter": {"column": "tags", **condition}, "settings": {"plain_weight": 0.5}}
        expected = api.searcher.search_by_id(
            5, where=where, settings=QuerySettings(plain_weight=0.5)
        ).to_list()
        assert api.post("/v1/search", json={"id": 5, **body}).json()["results"] == expected
        assert api.post("/v1/search/batch", json={"ids": [5, 6], **body}).json()["results"][0] == expected
    assert [
        api.post("/v1/search", json=body).status_code
        for body in ({"id": 600}, {}, {"id": 1, "vector": VECTOR})
    ] == [400, 422, 422]


def test_schemathesis_finds_no_fault(api, tmp_path):
    # A body can fit the schema and still be refused, as when its vector has another length than the index's.
    options = ["--checks", "all", "--exclude-checks", "positive_data_acceptance", "--max-examples", 25]
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{api.base_url}/openapi.json",
        *options,
    ]
    result = run(*command, "--generation-deterministic", "--phases", "examples,fuzzing", cwd=tmp_path)
    assert result.returncode == 0, result.stdout


def test_a_filters_value_is_never_sql(api):
    for value, ids in (("it's 7", [7]), ("x' OR '1'='1", []), ("\\' OR 1=1 --", [])):
        found = api.post(
            "/v1/search",
            json={"vector": VECTOR, "filter": {"column": "note", "operator": "=", "value": value}},
        )
        assert [row["id"] for row in found.json()["results"]] == ids


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"vector": [float("nan")] * 16}, 422, "NaN"),
        ({"vector": [1, 2]}, 400, "dimension 2"),
        ({"vector": [1e300] * 16}, 400, "larger"),
        ({"vector": ["1"] * 16}, 422, "vector.0"),
        ({"k": 1001}, 422, "1000"),
        ({"limit": 5}, 422, "limit"),
        ({"filter": "price < 3"}, 422, "never SQL"),
        ({"filter": {"column": "1=1) OR (1", "operator": "=", "value": 1}}, 400, "no column"),
        ({"filter": {"column": "price", "operator": "like", "value": 1}}, 422, "operator"),
        ({"filter": {"column": "price", "operator": "<", "value": "cheap"}}, 400, "filter"),
        ({"exclude": ["a"]}, 400, "integers"),
        ({"exclude": list(range(10_001))}, 422, "10000"),
    ],
)
def test_bad_input_is_a_4xx_that_names_the_cause(api, change, status, message):
    response = api.post("/v1/search", content=json.dumps({"vector": VECTOR, **change}), headers=JSON)
    assert (response.status_code, message in response.json()["detail"]) == (status, True), response.text


def test_limits_and_broken_bodies(api):
    assert api.post("/v1/search", content=b" " * 5_000_000, headers=JSON).status_code == 413
    assert api.post("/v1/search", content=iter([b" " * 10**6] * 5), headers=JSON).status_code == 413
    assert "64" in api.post("/v1/search/batch", json={"vectors": [VECTOR] * 65}).json()["detail"]
    assert "Content-Type" in api.post("/v1/search", data={"vector": 1}).json()["detail"]
    for body in (b"", b"{", b"[" * 100_000, b"\xff", b"null"):
        assert api.post("/v1/search", content=body, headers=JSON).status_code in (400, 422)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4)
VALUES = SCALARS | st.lists(SCALARS, max_size=3)
CONDITIONS = st.fixed_dictionaries(
    {
        "column": st.sampled_from(["id", "note", "odd", "vector", "\ud800"]),
        "operator": st.sampled_from(["=", "<", "in"]),
        "value": VALUES,
    }
)
CHANGES = st.dictionaries(
    st.sampled_from(["k", "offset", "exclude", "columns", "vector"]), VALUES, max_size=1
)


@settings(max_examples=200)
@given(st.lists(CONDITIONS, max_size=2), CHANGES, VALUES)
def test_no_input_is_a_500(api, conditions, changes, ids):
    for route, body in (("search", {"filter": conditions, **changes}), ("rerank", {"candidate_ids": ids})):
        response = api.post(f"/v1/{route}", content=json.dumps({"vector": VECTOR, **body}), headers=JSON)
        assert response.status_code in (200, 400, 422), response.text


def test_info_metrics_and_schema(api):
    assert api.get("/healthz").json() == {"status": "ok"}
    assert api.get("/v1/info").json()["rows"] == 600
    assert 'lpmt_requests_total{route="/v1/info",status="200"}' in api.get("/metrics").text
    described = api.get("/openapi.json").json()["components"]["schemas"]
    for name, route in (
        ("Search", "search"),
        ("SearchBatch", "search/batch"),
        ("Rerank", "rerank"),
        ("RerankBatch", "rerank/batch"),
    ):
        # An example fits the schema, so all that is wrong with it is that this index has another dimension.
        assert (
            "dimension 3"
            in api.post(f"/v1/{route}", json=described[f"{name}Request"]["examples"][0]).json()["detail"]
        )


def test_an_index_alone_reranks_behind_a_token(shop):
    query, index = {"vector": VECTOR, "candidate_ids": [5, 9, 200]}, Index.load(shop.path)
    with client_of("--index", shop.path, LPMT_TOKEN="s3cret") as api:
        api.headers["host"] = "shop.example"  # with a token, a proxy may pass on any name
        for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": "Bearer é".encode()}):
            assert api.post("/v1/rerank", json=query, headers=headers).status_code == 401
        assert (api.get("/healthz").status_code, api.get("/metrics").status_code) == (200, 401)
        api.headers["authorization"] = "Bearer s3cret"
        assert (
            api.post("/v1/rerank", json=query).json()["results"]
            == index.rerank(VECTOR, [5, 9, 200]).to_list()
        )
        options = {"k": 7, "expand": True, "explain": True}
        expected = index.rerank(VECTOR, [5, 9, 200], **options).to_list()
        assert (
            api.post("/v1/rerank/batch", json={"queries": [query] * 2, **options}).json()["results"]
            == [expected] * 2
        )
        assert "without a store" in api.post("/v1/search", json={"vector": VECTOR}).json()["detail"]
        taken = run(*LPMT, "serve", "--index", shop.path, "--port", api.base_url.port)
        assert (taken.returncode, "another --port" in taken.stderr) == (1, True)
        api.close()
        api.process.send_signal(signal.SIGINT)
        assert (api.process.wait(20), api.process.stderr.read()) == (0, "")


def test_without_a_token_only_loopback_host_names_are_answered(api):
    for host in ("localhost", "LOCALHOST.:80", "app.localhost", "127.0.0.1:8000", "[::1]:8000"):
        assert api.get("/v1/info", headers={"host": host}).status_code == 200
    for host in ("shop.example", "localhost.example:8000", "127.0.0.1.example", "notlocalhost", "[::1", ""):
        assert api.get("/healthz", headers={"host": host}).status_code == 403
        refusal = api.post("/v1/search", json={"vector": VECTOR}, headers={"host": host})
        assert refusal.status_code == 403
        assert "reverse proxy" in refusal.json()["detail"]


def test_only_loopback_needs_no_permission():
    assert resolve("localhost", 0, may_be_public=False).place[0] == "127.0.0.1"
    assert resolve("0.0.0.0", 0, may_be_public=True).place[0] == "0.0.0.0"  # resolved, never bound


def test_it_follows_generations_and_outlives_its_store(shop):
    with client_of(shop.address, "--index", shop.path) as api, ThreadPoolExecutor(4) as pool:

        def search(_=None):
            return api.post("/v1/search", json={"vector": VECTOR}).status_code

        statuses = pool.map(search, range(200))
        shop.table.delete("id < 10")
        reindex(shop.store, shop.path)
        assert set(statuses) == {200}
        assert api.get("/v1/info").json()["generation"] == 2
        moved = shop.address.rename(shop.address.with_name("away"))
        assert (search(), api.get("/healthz").status_code) == (503, 503)
        assert api.post("/v1/rerank", json={"vector": VECTOR, "candidate_ids": [50]}).status_code == 200
        expanded = api.post("/v1/rerank", json={"vector": VECTOR, "candidate_ids": [50], "expand": True})
        assert expanded.status_code == 503
        moved.rename(shop.address)
        assert (search(), api.get("/healthz").status_code) == (200, 200)


@pytest.fixture(scope="module")
def large_ids(tmp_path_factory, data):
    """A server for a table whose ids JavaScript would round. Tests may delete rows."""
    folder = tmp_path_factory.mktemp("large_ids")
    ids = [FIRST_ID + row for row in range(600)]
    table = lancedb.connect(folder).create_table(
        "rows", arrow_rows(data.vectors, ids, parent=[FIRST_ID + 1] * 600, price=[5] * 600)
    )
    reindex(store := LanceDBStore(table), folder / "index")
    with client_of(folder / "rows.lance", "--index", folder / "index") as client:
        client.table = table
        client.searcher = Searcher(store, folder / "index")
        client.results = lambda route, **body: client.post(f"/v1/{route}", json=body).json()["results"]
        yield client


def test_large_integer_ids_travel_as_text(large_ids):
    results = large_ids.results
    first, second, *others = large_ids.searcher.search(VECTOR).ids.tolist()
    expected = large_ids.searcher.search_by_id(first, exclude=[second]).to_list()
    assert results("search", id=str(first), exclude=[str(second)]) == expected
    assert results("search/batch", ids=[second, str(first)], exclude=[second])[1] == expected
    only = {"column": "id", "operator": "in", "value": [str(second)]}
    (row,) = results("search", vector=VECTOR, filter=only, columns=["parent", "price"], ids_as_text=True)
    assert (row["id"], row["columns"]) == (str(second), {"parent": "9007199254740993", "price": 5})
    texts = list(map(str, others))
    reranked = results("rerank", vector=VECTOR, candidate_ids=texts, explain=True, ids_as_text=True)
    assert {row["id"] for row in reranked} == set(texts)
    assert {type(hop["id"]) for row in reranked for hop in row["explanation"]["hops"]} == {str}


def test_no_route_names_a_deleted_row_and_the_metrics_count_the_delta(large_ids):
    results = large_ids.results
    candidates = large_ids.searcher.search(VECTOR, 30).ids.tolist()
    gone = set(candidates[:3])
    query = {"vector": VECTOR, "candidate_ids": candidates[2:]}
    assert "lpmt_index_delta_bytes 0.0" in large_ids.get("/metrics").text
    large_ids.table.delete(f"id IN {tuple(gone)}")
    for options in ({"k": 10}, {"k": 10, "expand": True, "explain": True}):
        rows = results("rerank", **query, **options)
        (batch,) = results("rerank/batch", queries=[query], **options)
        hops = [hop for row in rows for hop in row.get("explanation", {}).get("hops", ())]
        assert (len(rows), len(batch)) == (10, 10)
        assert gone.isdisjoint(each["id"] for each in rows + batch + hops)
    assert eventually(
        lambda: (
            results("search", vector=VECTOR)
            and "lpmt_index_delta_bytes 12.0" in large_ids.get("/metrics").text
        )
    )


def test_every_kind_of_store_is_served_and_stops_cleanly(address, data, tmp_path):
    store, options = address
    with opened(store, StoreOptions(table=options[1] if options else None)) as rows:
        reindex(rows, tmp_path / "index")
    with client_of(store, "--index", tmp_path / "index") as api:
        body = {
            "vector": data.vectors[8].tolist(),
            "filter": [{"column": "id", "operator": "in", "value": [3, 8]}],
        }
        assert [row["id"] for row in api.post("/v1/search", json=body).json()["results"]] == [8, 3]
        for column, operator, value in (
            ("id", "=", "x"),
            ("id", "in", [1, "x"]),
            ("id", "<", 0.5),
            ("id", "=", "\ud800"),
            ("a\0", "=", True),
        ):
            odd = {**body, "filter": {"column": column, "operator": operator, "value": value}}
            assert api.post("/v1/search", content=json.dumps(odd), headers=JSON).status_code in (
                200,
                400,
                422,
            )
        api.close()
        api.process.terminate()
        assert (api.process.wait(20), api.process.stderr.read()) == (0, "")

"""The server under heavy, stalled and abandoned requests, and in several processes."""

import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import lancedb
import numpy as np
import psutil
import pytest

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Searcher, reindex
from lpmt_plugin.query import page
from lpmt_plugin.server.schemas import LIMITS
from tests.server.clients import VECTOR, client_of
from tests.support import Recorded, clusters, eventually

HEAVY = {"vectors": [VECTOR] * 64, "k": 1000, "offset": 4000, "explain": True}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder, vectors = tmp_path_factory.mktemp("holding"), clusters(5000).vectors
    np.save(folder / "rows.npy", vectors)
    reindex(ArrayStore(vectors), folder / "index")
    return folder / "rows.npy", "--index", folder / "index"


def connect(api, sent):
    connection = socket.create_connection(("127.0.0.1", api.base_url.port), 60)
    connection.sendall(sent)
    return connection


def posted(body):
    text = json.dumps(body)
    head = "POST /v1/search/batch HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    return f"{head}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


def test_only_the_page_gets_columns_and_explanations(shop, data, monkeypatch):
    fetched, made, view = [], [], type(shop.store.view())
    for name, method in (("search", view.search), ("fetch", view.fetch)):

        def counted(*arguments, method=method, **options):
            result = method(*arguments, **options)
            columns = getattr(result, "rows", result).columns
            fetched.append(0 if columns is None or "tags" not in columns.column_names else len(columns))
            return result

        monkeypatch.setattr(view, name, counted)
    kind = page.Explanation
    monkeypatch.setattr(page, "Explanation", lambda *a, **k: made.append(1) or kind(*a, **k))
    searcher = Searcher(Recorded(shop.store), shop.path)
    for where in (None, "price < 95"):
        options = {"where": where, "columns": ["tags"], "explain": True}
        expected = searcher.search(data.queries[0], 503, **options).to_list()[500:]
        fetched.clear()
        made.clear()
        assert searcher.search(data.queries[0], 3, offset=500, **options).to_list() == expected
        assert (sum(fetched), len(made)) == (3, 3)


def test_stalled_clients_are_dropped_and_block_nobody(rows):
    with client_of(*rows) as api, ExitStack() as stack:
        stalled = [
            stack.enter_context(connect(api, sent))
            for sent in [b"", b"POST /v1/sea", posted(HEAVY)[:-9]] * (LIMITS["requests"] // 2)
        ]
        assert api.post("/v1/search", json={"vector": VECTOR}).status_code == 200
        assert {connection.recv(1) for connection in stalled} == {b""}


def test_overload_is_a_503_health_answers_and_abandoned_work_stops(rows):
    with client_of(*rows, "--timeout", 3600) as api:
        with ExitStack() as stack:
            for _ in range(30):
                stack.enter_context(connect(api, posted(HEAVY)))
            assert api.get("/healthz").json() == {"status": "ok"}
            refused = api.post("/v1/search", json={"vector": VECTOR})
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")

        def is_idle():
            before = sum(psutil.Process(api.process.pid).cpu_times()[:2])
            time.sleep(0.3)
            return sum(psutil.Process(api.process.pid).cpu_times()[:2]) - before < 0.03

        assert eventually(is_idle)
        assert api.post("/v1/search", json={"vector": VECTOR}).status_code == 200
        statuses = re.findall(r'route="/v1/search/batch",status="(\d+)"', api.get("/metrics").text)
        assert set(statuses) == {"499", "503"}


def test_a_request_that_takes_too_long_is_stopped(rows):
    with client_of(*rows, "--timeout", 0.05) as api:
        response = api.post("/v1/search/batch", json=HEAVY)
        assert (response.status_code, "limit of 0.05 s" in response.json()["detail"]) == (503, True)


def test_health_is_true_while_the_table_is_embedded_anew_or_the_index_damaged(shop):
    with client_of(shop.address, "--index", shop.path) as api:
        wider = clusters(dimension=20)
        table = lancedb.connect(shop.address.parent).create_table(
            "rows", arrow_rows(wider.vectors), mode="overwrite"
        )
        assert api.get("/healthz").status_code == 503
        reindex(LanceDBStore(table), shop.path, rebuild=True)
        assert eventually(lambda: api.get("/healthz").json() == {"status": "ok"})
        assert (
            api.post("/v1/search", json={"vector": wider.vectors[4].tolist()}).json()["results"][0]["id"] == 4
        )
        (file := shop.path / "generation-000002" / "radii.npy").chmod(0o644)
        with file.open("ab") as opened:
            opened.write(b"0")
        assert eventually(lambda: "radii.npy is altered" in api.get("/healthz").text)
        assert api.get("/healthz").status_code >= 500


def test_workers_share_the_index_the_metrics_and_the_log(rows, tmp_path):
    with (tmp_path / "log").open("w") as log, client_of(*rows, "--workers", 2, log=log) as api:

        def maps_the_index(child):
            with suppress(psutil.NoSuchProcess):
                return any(mapped.path.endswith("/vectors.npy") for mapped in child.memory_maps())

        def workers():
            return list(filter(maps_the_index, psutil.Process(api.process.pid).children()))

        def search(_):
            return api.post(
                "/v1/search", json={"vector": VECTOR}, headers={"connection": "close"}
            ).status_code

        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(search, range(40))) == {200}
        assert eventually(lambda: 'route="/v1/search",status="200"} 40.0' in api.get("/metrics").text)
        first, second = workers()
        first.kill()
        assert eventually(lambda: len(workers()) == 2 and first not in workers(), 60)
        api.process.terminate()
        assert (api.process.wait(30), second.is_running()) == (0, False)
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [line["status"] for line in lines if line["path"] == "/v1/search"] == [200] * 40


def test_at_sigterm_each_request_is_answered_or_its_connection_is_refused(rows):
    with client_of(*rows, "--workers", 2) as api, ThreadPoolExecutor(6) as pool:
        statuses = []

        def search_until_refused(connection):
            with httpx.Client(base_url=api.base_url, trust_env=False) as client:
                while True:
                    answer = client.post(
                        "/v1/search", json={"vector": VECTOR}, headers={"connection": connection}
                    )
                    statuses.append(answer.status_code)

        clients = [pool.submit(search_until_refused, kind) for kind in ["keep-alive", "close"] * 3]
        assert eventually(lambda: len(statuses) > 50)
        api.process.terminate()
        assert {type(client.exception(30)) for client in clients} == {httpx.ConnectError}
        assert (set(statuses), api.process.wait(30), api.process.stderr.read()) == ({200}, 0, "")


def test_it_serves_plain_search_and_then_an_index_from_object_storage(s3, data, tmp_path):
    table = lance_table(tmp_path, data.vectors)
    with client_of(tmp_path / "rows.lance", "--index", s3.index, "--missing-ok") as api:

        def gauge(name):
            lines = (line.split() for line in api.get("/metrics").text.splitlines())
            return next((float(line[1]) for line in lines if line[0] == f"lpmt_index_{name}"), None)

        assert "plain order" in api.get("/healthz").json()["warning"]
        assert len(api.post("/v1/search", json={"vector": VECTOR}).json()["results"]) == 10
        reindex(LanceDBStore(table), s3.index)
        assert eventually(lambda: gauge("generation") == 1)
        assert (0 <= gauge("age_seconds") < 600, gauge("delta_rows")) == (True, 0)
        table.add(arrow_rows(data.queries[:3], [600, 601, 602]))
        assert eventually(
            lambda: api.post("/v1/search", json={"id": 600}).is_success and gauge("delta_rows") == 3
        )

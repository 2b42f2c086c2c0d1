"""A fork at any moment leaves a child that can search, catch up and exit."""

import http.client
import http.server
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import pytest

from benchmarks.servers import chroma_server
from tests import forked
from tests.adapters.qdrant_server import serving
from tests.forked import INDEXED, VECTORS, fork_under_load

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture(scope="module")
def run():
    """Calls a function in one other process, under the test's environment variables."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *call: pool.submit(forked.with_environment, dict(os.environ), *call).result()


class KeepingAlive(http.server.BaseHTTPRequestHandler):
    """Passes requests to the S3 server, and keeps the client's connection open, as S3 does and that server does not."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        with closing(http.client.HTTPConnection(self.server.target)) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            answer = connection.getresponse()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name.lower() != "connection":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


@pytest.fixture
def bucket(s3, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), KeepingAlive) as server:
        server.target = s3.endpoint.removeprefix("http://")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield f"s3://{s3.bucket}"
        server.shutdown()


@pytest.mark.parametrize(("kind", "forks"), [("hnswlib", 20), ("faiss", 8), ("lancedb", 4)])
def test_children_work_while_the_parent_writes_and_searches(run, kind, forks, tmp_path):
    assert run(fork_under_load, kind, tmp_path, forks) == [True] * forks


def test_children_have_their_own_connections_to_postgres(run, postgres, tmp_path):
    assert run(fork_under_load, "pgvector", tmp_path, 3, postgres.address) == [True] * 3


def test_children_have_their_own_connections_to_chroma(run, tmp_path):
    with chroma_server(tmp_path / "server") as (_, address):
        assert run(fork_under_load, "chroma", tmp_path, 2, address) == [True] * 2


def test_children_have_their_own_connections_to_qdrant(run, tmp_path):
    with serving(tmp_path / "shard", 16, "Euclid") as (collection, client):
        collection.upsert(list(range(INDEXED)), VECTORS[:INDEXED], None)
        assert run(fork_under_load, "qdrant", tmp_path, 2, client.init_options["url"]) == [True] * 2


def test_a_child_has_its_own_connections_to_a_lancedb_table_in_a_bucket(run, bucket, tmp_path):
    assert run(fork_under_load, "lancedb", tmp_path, 1, f"{bucket}/db") == [True]


def test_embedded_chroma_is_refused_in_a_child(run, tmp_path):
    (report,) = run(fork_under_load, "chroma", tmp_path, 1)
    assert "embedded client does not work in a process that was forked" in report


def test_qdrants_grpc_client_is_refused_in_a_child(run):
    assert "gRPC client is not safe" in run(forked.use_grpc_in_a_child)


def test_a_child_follows_and_publishes_an_index_in_a_bucket(run, bucket):
    assert run(forked.follow_a_bucket, f"{bucket}/rows.lpmt") == (True, True)


def test_a_child_gets_past_locks_that_a_stuck_thread_holds(run):
    found, refusal = run(forked.fork_past_stuck_threads)
    assert found is True
    assert "half written" in refusal

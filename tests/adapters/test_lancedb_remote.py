"""Tables in object storage and on a server. Both listen on loopback, and the credentials are dummies."""

import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import lancedb
import numpy as np
import pytest

from benchmarks.stores import arrow_rows
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_adapters.lancedb.failures import own_errors
from lpmt_plugin import InputError, Searcher, StoreUnavailableError, reindex
from lpmt_plugin.store import Rows


@pytest.fixture
def connect(s3):
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    options = {**keys, "endpoint": s3.endpoint, "region": "us-east-1", "allow_http": "true"}
    return lambda: lancedb.connect(
        f"s3://{s3.bucket}/db", storage_options=options, read_consistency_interval=timedelta(0)
    )


def test_a_table_that_is_dropped_and_made_again_is_seen(connect, data, tmp_path):
    store = LanceDBStore(connect().create_table("rows", arrow_rows(data.vectors)), metric="cosine")
    reindex(store, tmp_path)
    searcher = Searcher(store, tmp_path)
    assert searcher.search(data.vectors[3]).ids[0] == 3
    connect().drop_table("rows")
    connect().create_table("rows", arrow_rows(data.vectors, 1000 + np.arange(600)))
    ids = searcher.search(data.vectors[3]).ids
    assert (ids[0], ids.min() >= 1000) == (1003, True)
    assert reindex(store, tmp_path).added == 600


def test_a_column_is_never_written_onto_other_rows(connect, data):
    store = LanceDBStore(connect().create_table("rows", arrow_rows(data.vectors, price=np.zeros(600))))
    updates = iter([lambda: connect().open_table("rows").update("id = 0", {"price": 1.0})])

    def vectors_of(ids):
        next(updates, lambda: None)()  # the first call comes between reading the ids and adding the column
        return Rows(ids, np.float32(ids)[:, None].repeat(2, axis=1), np.zeros(len(ids), bool))

    try:
        store.write_vector_column("learned", "model", vectors_of)
    except StoreUnavailableError:
        store.write_vector_column("learned", "model", vectors_of)
    rows = connect().open_table("rows").to_arrow().to_pylist()
    assert [row["id"] for row in rows if row["learned"] != [row["id"]] * 2] == []


@pytest.mark.parametrize(("status", "error"), [(503, StoreUnavailableError), (400, InputError)])
def test_a_servers_failure_is_classed_by_its_status(status, error):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200 if "describe" in self.path else status)
            self.end_headers()
            self.wfile.write(json.dumps({"version": 1, "schema": {"fields": []}}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        table = lancedb.connect(
            "db://test",
            api_key="dummy",
            host_override=f"http://127.0.0.1:{server.server_port}",
            client_config={"retry_config": {"retries": 1, "backoff_factor": 0}},
        ).open_table("rows")
        with pytest.raises(error), own_errors("price < 3", table):
            table.search([1.0, 2.0], vector_column_name="vector").where("price < 3").to_arrow()
        server.shutdown()

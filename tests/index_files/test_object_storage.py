"""An index on a real S3 server on loopback."""

import logging
import os
import pickle
import socket
import socketserver
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import BusyError, Index, IndexFileError, InputError, Searcher, reindex
from tests.support import LPMT, cosine_order, eventually, run, same_hits


class Relay(socketserver.ThreadingTCPServer):
    """Passes bytes to the S3 server. It holds back a request that contains ``held``, until ``released``."""

    daemon_threads = True

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), _Passing)
        self.target, self.url = (
            ("127.0.0.1", int(endpoint.rpartition(":")[2])),
            f"http://127.0.0.1:{self.server_address[1]}",
        )
        self.held, self.is_down, self.requests = (), False, 0
        self.holding, self.released = threading.Event(), threading.Event()
        self.edit_request = self.edit_answer = bytes


class _Passing(socketserver.BaseRequestHandler):
    def handle(self):
        relay = self.server
        with socket.create_connection(relay.target) as server, suppress(OSError):
            threading.Thread(target=self._answer, args=(server,), daemon=True).start()
            while (sent := self.request.recv(65536)) and not relay.is_down:
                relay.requests += 1
                if relay.held and all(part in sent[:300] for part in relay.held):
                    relay.holding.set()
                    relay.released.wait(60)
                server.sendall(relay.edit_request(sent))
            self.request.shutdown(socket.SHUT_RDWR)

    def _answer(self, server):
        with suppress(OSError):
            while answer := server.recv(65536):
                self.request.sendall(self.server.edit_answer(answer))
            self.request.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relay(s3):
    with Relay(s3.endpoint) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def objects(s3):
    listed = s3.client.list_objects_v2(Bucket=s3.bucket).get("Contents", [])
    return {each["Key"]: (each["ETag"], each["Size"]) for each in listed}


def folders(s3):
    return {key.split("/")[1] for key in objects(s3)} - {"manifest.json"}


def job_through(relay, s3, vectors, folder):
    np.save(folder / "rows.npy", vectors)
    return subprocess.Popen(
        [*LPMT, "reindex", folder / "rows.npy", "--index", s3.index, "--rebuild"],
        env={**os.environ, "AWS_ENDPOINT_URL": relay.url},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_it_answers_as_a_folder_does(s3, data, tmp_path, monkeypatch):
    store = ArrayStore(data.vectors)
    for path in (s3.index, tmp_path / "local"):
        assert [reindex(store, path).action for _ in range(2)] == ["built", "unchanged"]
    monkeypatch.setenv("LPMT_INDEX_CACHE_DIR", str(tmp_path / "another machine"))
    expected = Searcher(store, tmp_path / "local").search(data.queries[0], 50)
    for path in (s3.index, Path(s3.index), s3.index.replace("s3:", "S3:") + "/"):
        assert same_hits(
            pickle.loads(pickle.dumps(Searcher(store, path))).search(data.queries[0], 50), expected
        )
    Index.load(s3.index, verify=True).save(f"{s3.index}2")
    assert "600" in run(*LPMT, "info", "--index", f"{s3.index}2", "--verify").stdout


def test_a_refresh_uploads_only_its_delta_and_readers_follow(s3, data):
    reindex(ArrayStore(data.vectors[:590]), s3.index)
    before, searcher = objects(s3), Searcher(store := ArrayStore(data.vectors), s3.index)
    reindex(store, s3.index)
    after = objects(s3)
    assert [key for key in before if after[key] != before[key]] == ["rows.lpmt/manifest.json"]
    assert sum(after[key][1] for key in after.keys() - before.keys()) < 0.15 * sum(
        size for _, size in before.values()
    )
    assert eventually(lambda: len(searcher.index) == 600)


def test_of_two_jobs_one_wins_and_the_other_exits_with_3(s3, relay, data, tmp_path):
    for rows in (500, 550):  # with no index yet, and with one
        relay.held = (b"PUT", b"manifest.json")
        relay.holding.clear()
        relay.released.clear()
        with job_through(relay, s3, data.vectors, tmp_path) as loser:
            assert relay.holding.wait(120)
            reindex(ArrayStore(data.vectors[:rows]), s3.index, rebuild=True)
            relay.released.set()
            assert (loser.wait(60), "Another job published" in loser.stderr.read()) == (3, True)
        assert len(Index.load(s3.index, verify=True)) == rows
    assert len(folders(s3)) == 2


def test_a_job_that_is_overtaken_changes_nothing(s3, data):
    def overtake(stage, done, total):
        if (stage, done) == ("links", 0):
            reindex(ArrayStore(data.vectors[:100]), s3.index)

    with pytest.raises(BusyError):
        reindex(ArrayStore(data.vectors), s3.index, progress=overtake)
    assert (len(Index.load(s3.index)), len(folders(s3))) == (100, 1)


def test_a_job_killed_while_it_uploads_leaves_the_index_whole(s3, relay, data, tmp_path):
    reindex(ArrayStore(data.vectors[:590]), s3.index)
    relay.held = (b"PUT", b"/vectors.npy")
    with job_through(relay, s3, data.vectors, tmp_path) as job:
        assert relay.holding.wait(120)
        job.kill()
    first, dead = sorted(folders(s3))
    assert len(Index.load(s3.index, verify=True)) == 590
    reindex(ArrayStore(data.vectors), s3.index)
    assert (first in folders(s3), dead in folders(s3), len(Index.load(s3.index))) == (True, False, 600)
    assert list((tmp_path / "cache" / "jobs").iterdir()) == []


@pytest.mark.parametrize(("keep", "rows", "kept"), [("3600", 300, 3), ("1e-9", 500, 1)])
def test_removing_old_files_breaks_no_download(s3, relay, data, tmp_path, monkeypatch, keep, rows, kept):
    monkeypatch.setenv("LPMT_KEEP_SECONDS", keep)
    reindex(ArrayStore(data.vectors[:300]), s3.index)
    relay.held = (b"/vectors.npy",)
    elsewhere = {
        **os.environ,
        "AWS_ENDPOINT_URL": relay.url,
        "LPMT_INDEX_CACHE_DIR": str(tmp_path / "reader"),
    }
    code = f"import lpmt_plugin; print(len(lpmt_plugin.Index.load({s3.index!r})))"
    with subprocess.Popen([LPMT[0], "-c", code], env=elsewhere, stdout=subprocess.PIPE) as reader:
        assert relay.holding.wait(120)
        for count in (400, 500):
            reindex(ArrayStore(data.vectors[:count]), s3.index, rebuild=True)
        assert len(folders(s3)) == kept
        relay.released.set()
        assert int(reader.stdout.read()) == rows


def test_queries_use_no_network_and_go_on_through_an_outage(s3, relay, data, monkeypatch, caplog):
    reindex(ArrayStore(data.vectors[:590]), s3.index)
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", relay.url)
        searcher = Searcher(store := ArrayStore(data.vectors), s3.index)
    searcher.catch_up()
    expected, relay.held = searcher.search(data.queries[0]), (b"HTTP",)
    assert relay.holding.wait(20)
    requests = relay.requests
    assert same_hits(searcher.search(data.queries[0]), expected)
    assert relay.requests == requests
    relay.is_down = True
    relay.released.set()
    reindex(store, s3.index)
    assert eventually(lambda: "Staying on generation 1" in caplog.text, 60)
    assert same_hits(searcher.search(data.queries[0]), expected)
    relay.is_down = False
    assert eventually(lambda: len(searcher.index) == 600 and searcher.status().problem is None, 60)
    assert [each.levelno for each in caplog.records if each.name == "lpmt_plugin"] == [logging.WARNING]


def test_a_reader_that_may_not_list_the_bucket_waits_for_the_index(s3, relay, data, monkeypatch, caplog):
    """Amazon S3 tells such a reader that a missing key is forbidden."""
    relay.edit_answer = lambda answer: answer.replace(b"HTTP/1.1 404", b"HTTP/1.1 403")
    store = ArrayStore(data.vectors)
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", relay.url)
        for refused in (lambda: Searcher(store, s3.index), lambda: reindex(store, s3.index)):
            with pytest.raises(IndexFileError, match="s3:ListBucket"):
                refused()
        searcher = Searcher(store, s3.index, missing_ok=True)
    assert "s3:ListBucket" in caplog.text
    plain = cosine_order(data.vectors, data.queries[0])[:10]
    assert searcher.search(data.queries[0]).ids.tolist() == plain.tolist()
    reindex(store, s3.index)
    assert eventually(lambda: len(searcher.index) == 600)


def test_wrong_credentials_are_not_taken_for_a_missing_index(s3, relay, data, monkeypatch):
    # The error code replaces words of the same length, since the answer states its length.
    relay.edit_answer = lambda answer: answer.replace(b"HTTP/1.1 404", b"HTTP/1.1 403").replace(
        b"The specified key ", b"InvalidAccessKeyId"
    )
    monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
    with pytest.raises(IndexFileError, match="credentials"):
        Searcher(ArrayStore(data.vectors), s3.index, missing_ok=True)


def test_a_server_that_ignores_conditional_writes_is_refused(s3, relay, index, monkeypatch):
    relay.edit_request = lambda request: request.replace(b"\nif-none-match:", b"\nx-ignored:")
    monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
    with pytest.raises(IndexFileError, match="ignores conditional writes"):
        index.save(s3.index)
    assert objects(s3) == {}


def test_the_cache_is_bounded_and_verified(s3, data, tmp_path, monkeypatch):
    index, cache = Index.build(data.vectors), tmp_path / "cache"
    index.save(s3.index)
    size = sum(file.stat().st_size for file in cache.glob("*.npy"))
    monkeypatch.setenv("LPMT_INDEX_CACHE_GB", str(1.5 * size / 1e9))
    (cache / "mine.npy").touch()
    opened = Index.load(s3.index)
    for name in "ab":
        index.save(s3.index + name)
        Index.load(s3.index + name)
    assert sum(file.stat().st_size for file in cache.glob("*.npy")) <= 1.5 * size
    assert (cache / "mine.npy").exists()
    assert same_hits(*(each.rerank(data.queries[0], range(99)) for each in (opened, index)))

    (key,) = (key for key in objects(s3) if key.startswith("rows.lpmt/") and key.endswith("/vectors.npy"))
    s3.client.put_object(Bucket=s3.bucket, Key=key, Body=bytes(objects(s3)[key][1]))
    with pytest.raises(IndexFileError, match="checksum"):
        Index.load(s3.index)
    s3.client.delete_object(Bucket=s3.bucket, Key=key)
    with pytest.raises(IndexFileError, match=r"vectors\.npy is missing"):
        Index.load(s3.index)
    monkeypatch.setenv("LPMT_INDEX_CACHE_GB", "0.00001")
    with pytest.raises(IndexFileError, match="Raise LPMT_INDEX_CACHE_GB"):
        Index.load(s3.index + "a")


def test_mistakes_are_named_and_other_files_are_left_alone(s3, data):
    store = ArrayStore(data.vectors)
    with pytest.raises(IndexFileError, match="There is no index"):
        Index.load(s3.index)
    with pytest.raises(IndexFileError, match="bucket"):
        reindex(store, "s3://no-such-bucket/rows.lpmt")
    for address in (f"s3://{s3.bucket}", "s3://key:secret@bucket/rows.lpmt"):
        with pytest.raises(InputError, match="BUCKET/PATH") as caught:
            Index.load(address)
        assert "secret" not in str(caught.value)
    s3.client.put_object(Bucket=s3.bucket, Key="rows.lpmt/photo.jpg", Body=b"mine")
    with pytest.raises(IndexFileError, match="not an lpmt index"):
        reindex(store, s3.index)
    assert list(objects(s3)) == ["rows.lpmt/photo.jpg"]

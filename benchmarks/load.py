"""The server under 32 connections on loopback, with jobs publishing meanwhile. The load comes from ``wrk``."""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import urllib.request
from pathlib import Path

from fastapi import FastAPI

from benchmarks.data import retrieval_set
from benchmarks.serving import served
from benchmarks.stores import hnsw_index
from benchmarks.tables import Tables, markdown

idle = FastAPI()


@idle.post("/v1/search")
def nothing() -> None:
    """The baseline: the same framework and the same kind of route, doing nothing."""


_SCRIPT = """
local bodies, turn = {}, 0
function init(arguments) for line in io.lines(arguments[1]) do bodies[#bodies + 1] = line end end
function request()
  turn = turn % #bodies + 1
  return wrk.format("POST", nil, {["Content-Type"] = "application/json"}, bodies[turn])
end
function done(summary, latency)
  local failed = 0
  for _, count in pairs(summary.errors) do failed = failed + count end
  print(summary.requests / summary.duration * 1e6, latency:percentile(50), latency:percentile(99), failed)
end
"""


def _load(name: str, url: str, folder: Path, duration: int, bodies: list[dict[str, object]]) -> list[object]:
    (script := folder / "load.lua").write_text(_SCRIPT)
    (lines := folder / "bodies").write_text("\n".join(map(json.dumps, bodies)))
    command = ["wrk", "-t1", "-c32", f"-d{duration}s", "--timeout", "10s", "-s", script, url, "--", lines]
    rate, median, tail, failed = map(
        float, subprocess.check_output(command, text=True).splitlines()[-1].split()
    )
    return [name, f"{duration} s", f"{rate:,.0f}", median / 1000, tail / 1000, int(failed)]


def _idle_row(folder: Path, bodies: list[dict[str, object]]) -> list[object]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # as lpmt serve does
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "benchmarks.load:idle",
            "--fd",
            str(listener.fileno()),
            "--log-level",
            "error",
        ]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1/search"
                urllib.request.urlopen(url, b"").close()
                return _load("a route that does nothing", url, folder, 15, bodies)
            finally:
                process.terminate()


def tables() -> Tables:
    if shutil.which("wrk") is None:
        raise SystemExit("This benchmark needs wrk: apt install wrk")
    gallery, queries, *_ = retrieval_set("fashion60k")
    hnsw = hnsw_index(gallery)
    searches: list[dict[str, object]] = [{"vector": query, "k": 10} for query in queries.tolist()]
    reranks = [
        {**body, "candidate_ids": ids}
        for body, ids in zip(searches, hnsw.knn_query(queries, 100)[0].tolist(), strict=True)
    ]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        hnsw.save_index(str(folder / "rows.hnsw"))
        place = [str(folder / "rows.hnsw"), "--index", str(folder / "index")]
        job, done = [sys.executable, "-m", "lpmt_plugin", "reindex", *place, "--rebuild"], threading.Event()
        subprocess.check_output(job)

        def publish() -> None:
            while not done.wait(8):
                subprocess.check_output(job)

        rows = [_idle_row(folder, searches)]
        with served(*place) as (url, _):
            rows.append(_load("`/v1/search`, k = 10", f"{url}/v1/search", folder, 15, searches))
            rows.append(_load("`/v1/rerank`, 100 candidates", f"{url}/v1/rerank", folder, 15, reranks))
            (publisher := threading.Thread(target=publish)).start()
            row = _load("", f"{url}/v1/search", folder, 60, searches)
            with urllib.request.urlopen(f"{url}/v1/info") as response:
                published = json.load(response)["generation"] - 1
            done.set()
            publisher.join()
    rows.append([f"`/v1/search` while jobs publish {published} generations", *row[1:]])
    yield "load", markdown(("route", "for", "requests a second", "p50, ms", "p99, ms", "failed"), rows)

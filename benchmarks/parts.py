"""What building in parts costs in quality, and what is left to the job's own process on a Ray cluster."""

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.building import graph_recall
from benchmarks.data import retrieval_set
from benchmarks.fashion import million
from benchmarks.scoring import REPORTED, plain_order, score
from benchmarks.servers import ray_cluster, ray_workers
from benchmarks.tables import Tables, markdown
from benchmarks.timing import apart, peak_memory
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, Searcher, reindex
from lpmt_plugin.ann.beam import search_all
from lpmt_plugin.ann.neighbors import recall
from lpmt_plugin.index_files.addresses import index_location

_PARTS = 8


def _quality(name: str, folder: Path) -> Iterator[list[object]]:
    """Through a ``Searcher``, so that the index's own search graph is measured too."""
    data = retrieval_set(name)
    store = ArrayStore(data.gallery)
    nearest = plain_order(data.gallery, data.queries)[:, :10]
    for parts in (1, _PARTS, 32):
        reindex(store, path := folder / f"{name} {parts}", parts=parts)
        searcher = Searcher(store, path)
        contents = searcher.index.contents
        found = search_all(contents.graph.vectors, contents.search_graph, data.queries, 24)
        search_recall = recall(contents.nodes_of(nearest), found)
        rankings = (hits.ids for hits in searcher.search_batch(data.queries, len(data.gallery)))
        yield [
            name,
            parts,
            f"{graph_recall(searcher.index):.3f}",
            f"{search_recall:.3f}",
            *score(data, rankings),
        ]


def _job(file: Path, address: str | None) -> tuple[float, float, int]:
    """The wall and the CPU seconds of this process, and the memory that it takes beyond what a small build has left."""
    rows = np.load(file, mmap_mode="r")
    if address is not None:
        import ray

        ray.init(address, log_to_driver=False)
    reindex(ArrayStore(rows[:20_000]), file.with_name("small"), ray=address, parts=_PARTS, reset=True)
    store = ArrayStore(rows)
    file.with_name("started").touch()
    before = psutil.Process().memory_info()
    started = time.process_time()
    with peak_memory() as peaks:
        report = reindex(store, file.with_name("ray" if address else "threads"), ray=address, parts=_PARTS)
    return report.seconds, time.process_time() - started, peaks[1] - (before.rss - before.shared)


def _watch_workers(started: Path, ended: threading.Event, spent: dict[int, float]) -> None:
    """Note each worker's CPU seconds once the file ``started`` exists, and kill a busy worker after 20 seconds."""
    while not started.exists():
        if ended.wait(0.05):
            return
    before = {worker.pid: sum(worker.cpu_times()[:2]) for worker in ray_workers()}
    kill_from = time.monotonic() + 20
    while not ended.wait(0.5):
        with suppress(psutil.NoSuchProcess):
            for worker in ray_workers():
                spent[worker.pid] = sum(worker.cpu_times()[:2]) - before.get(worker.pid, 0)
            if time.monotonic() > kill_from and (busy := ray_workers("ray::_task")):
                busy[0].kill()
                kill_from = np.inf
                spent[-busy[0].pid] = 0


def _on_ray(folder: Path) -> list[list[str]]:
    np.save(file := folder / "rows.npy", million()[0])
    spent: dict[int, float] = {}
    ended = threading.Event()
    with ray_cluster(2 * 10**9) as cluster:
        watcher = threading.Thread(target=_watch_workers, args=(folder / "started", ended, spent))
        watcher.start()
        try:
            wall, own, memory = apart(_job, file, cluster.address)
        finally:
            ended.set()
            watcher.join()
    assert min(spent) < 0, "no worker was killed"
    local_wall, local, local_memory = apart(_job, file, None)
    ray_files, local_files = (
        index_location(folder / name).manifest()["files"] for name in ("ray", "threads")
    )
    total = own + sum(spent.values())
    return [
        ["time", f"{local_wall:.0f} s", f"{wall:.0f} s"],
        ["CPU time in all", f"{local:.0f} s", f"{total:.0f} s"],
        ["the share of the job's own process", "100%", f"{own / total:.1%}"],
        ["its memory, bytes a row", f"{local_memory / 1e6:.0f}", f"{memory / 1e6:.0f}"],
        ["graph recall", *(f"{graph_recall(Index.load(folder / name)):.3f}" for name in ("threads", "ray"))],
        ["every file is the same", "", "yes" if ray_files == local_files else "no"],
    ]


def tables() -> Tables:
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in ("fashion60k", "banking77") for row in _quality(name, Path(folder))]
        yield "parts_quality", markdown(("set", "parts", "graph recall", "search recall", *REPORTED), rows, 2)
        yield "parts", markdown(("a million rows in 8 parts", "on threads", "on Ray"), _on_ray(Path(folder)))

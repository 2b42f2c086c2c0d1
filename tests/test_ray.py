"""The build on a real cluster of two nodes on loopback."""

import threading

import numpy as np
import psutil
import pytest

from benchmarks.building import graph_recall
from benchmarks.servers import ray_cluster, ray_workers
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, QuerySettings, reindex
from lpmt_plugin.build import keyword_index
from lpmt_plugin.index_files.addresses import index_location
from tests.support import LPMT, large, run


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster(2 * 10**8) as nodes:
        yield nodes


def checksums(path):
    return index_location(path).manifest()["files"]


def test_ray_writes_the_same_index_as_threads(cluster, tmp_path, monkeypatch):
    vectors, classes, *_ = large()
    monkeypatch.setattr(keyword_index, "_PART_BYTES", 20_000)
    options = {
        "labels": {row: classes[row] for row in range(300)},
        "text": {row: f"class{label} row{row}" for row, label in enumerate(classes)},
        "query_settings": QuerySettings(),
        "parts": 3,
    }
    for name, address in (("threads", None), ("ray", cluster.address)):
        reindex(ArrayStore(vectors), tmp_path / name, ray=address, **options)
    assert checksums(tmp_path / "ray") == checksums(tmp_path / "threads")


def test_a_worker_killed_mid_build_changes_nothing(cluster, tmp_path):
    store, killed, built = ArrayStore(large(20_000).vectors), [], threading.Event()

    def kill_a_busy_worker():
        while not killed and not built.wait(0.02):
            for worker in ray_workers("ray::_task")[:1]:
                worker.kill()
                killed.append(worker.pid)

    def watch(stage, done, total):
        if (stage, done) == ("neighbours", 0):
            threading.Thread(target=kill_a_busy_worker).start()

    try:
        reindex(store, tmp_path / "ray", ray=cluster.address, progress=watch)
    finally:
        built.set()
    reindex(store, tmp_path / "threads", parts=8)
    assert killed
    assert checksums(tmp_path / "ray") == checksums(tmp_path / "threads")


def test_the_command_divides_the_build(cluster, tmp_path):
    np.save(tmp_path / "rows.npy", large().vectors)
    result = run(
        *LPMT, "reindex", tmp_path / "rows.npy", "--index", tmp_path / "index", "--ray", cluster.address
    )
    assert result.returncode == 0, result.stderr
    index = Index.load(tmp_path / "index")
    assert len(index.contents.search_graph.centres) == 8
    assert graph_recall(index) > 0.99
    listening = {
        each.laddr.ip for child in psutil.Process().children(recursive=True) for each in _sockets(child)
    }
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def _sockets(process):
    try:
        return [each for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
    except psutil.NoSuchProcess:
        return []

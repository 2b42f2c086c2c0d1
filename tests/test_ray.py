"""The build on a real cluster of two nodes on loopback."""

import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from benchmarks.building import graph_recall
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import BuildSettings, Index, QuerySettings, reindex
from lpmt_plugin.index_files.addresses import index_location
from tests.support import LPMT, large, run


@pytest.fixture(scope="module")
def cluster():
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        pytest.MonkeyPatch.context() as patch,
    ):
        # Without this file Ray asks the cloud metadata services where it runs, even with usage reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this keeps Ray on loopback
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        try:
            for _ in range(2):
                nodes.add_node(
                    num_cpus=1,
                    node_ip_address="127.0.0.1",
                    include_dashboard=False,
                    object_store_memory=2 * 10**8,
                )
            yield nodes
        finally:
            nodes.shutdown()


def checksums(path):
    return index_location(path).manifest()["files"]


def test_ray_writes_the_same_index_as_threads(cluster, tmp_path):
    vectors, classes, *_ = large(2000)
    labels = {row: classes[row] for row in range(300)}
    for name, address in (("threads", None), ("ray", cluster.address)):
        reindex(
            ArrayStore(vectors), tmp_path / name, labels=labels, query_settings=QuerySettings(), ray=address
        )
    assert checksums(tmp_path / "ray") == checksums(tmp_path / "threads")


def test_a_worker_killed_mid_build_changes_nothing(cluster, tmp_path):
    store, settings, killed = ArrayStore(large(4200).vectors), BuildSettings(transport="exact", links=3), []

    built = threading.Event()

    def kill_a_busy_worker():
        while not killed and not built.wait(0.05):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if "".join(child.cmdline()).startswith("ray::_task"):
                        child.kill()
                        killed.append(child.pid)

    def watch(stage, done, total):
        if (stage, done) == ("links", 0):  # exact transport keeps these tasks busy for seconds
            threading.Thread(target=kill_a_busy_worker).start()

    try:
        reindex(store, tmp_path / "ray", settings=settings, ray=cluster.address, progress=watch)
    finally:
        built.set()
    reindex(store, tmp_path / "threads", settings=settings)
    assert killed
    assert checksums(tmp_path / "ray") == checksums(tmp_path / "threads")


def test_the_command_divides_the_neighbour_search(cluster, tmp_path):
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

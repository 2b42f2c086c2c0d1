"""A Ray cluster and a Chroma server on loopback, as the benchmarks and the tests start them."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from lpmt_plugin.kernels.kernel_cache import cache_folder


@contextmanager
def ray_cluster(object_store_bytes: int) -> Iterator[Any]:
    """Two nodes with one core each."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file Ray asks the cloud metadata services where it runs, even with usage reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = {
            "HOME": home,
            "LPMT_CACHE_DIR": str(cache_folder().parent),  # it would otherwise move with the home
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray on loopback
        }
        with patch.dict(os.environ, environment):
            from ray.cluster_utils import Cluster

            nodes = Cluster()
            try:
                for _ in range(2):
                    nodes.add_node(
                        num_cpus=1,
                        node_ip_address="127.0.0.1",
                        include_dashboard=False,
                        object_store_memory=object_store_bytes,
                    )
                yield nodes
            finally:
                nodes.shutdown()


def ray_workers(title: str = "ray::") -> list[psutil.Process]:
    """The workers of this process's cluster. One that is running a task has the title "ray::_task"."""
    workers = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "".join(child.cmdline()).startswith(title):
                workers.append(child)
    return workers


@contextmanager
def chroma_server(folder: Path) -> Iterator[tuple[Any, str]]:
    """A client, and the server's address."""
    import chromadb

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    program = Path(sys.executable).with_name("chroma")
    command = [program, "run", "--path", folder, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            client = None
            deadline = time.monotonic() + 60
            while client is None and time.monotonic() < deadline:
                time.sleep(0.05)
                with suppress(ValueError):
                    client = chromadb.HttpClient(
                        "127.0.0.1", port, settings=chromadb.Settings(anonymized_telemetry=False)
                    )
            assert client is not None, "the server did not start"
            yield client, f"chroma://127.0.0.1:{port}"
        finally:
            process.kill()

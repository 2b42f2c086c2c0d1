"""What the server records of itself: Prometheus metrics, and the access log."""

import json
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from starlette.types import Scope

SHARED_METRICS = "PROMETHEUS_MULTIPROC_DIR"
"""If this variable names a folder, every worker's counts are kept there and added up."""

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_MOST_WAITING_LINES = 10_000
_GAUGES = {
    "reranking": "1 if results are reranked; 0 if there is no index, or it is too small or set to plain order.",
    "generation": "The generation in use.",
    "rows": "The rows in that generation.",
    "age_seconds": "The time since that generation was published.",
    "delta_rows": "The rows that the delta adds or deletes, with those written since the last job.",
    "delta_bytes": "The size of the delta, with the rows written since the last job.",
    "stale": "1 if the newest generation could not be checked for or opened.",
}


class Records(Collector):
    """``gauges`` gives the index's current figures, by the names in ``_GAUGES``."""

    def __init__(self, gauges: Callable[[], Mapping[str, float]], access_log: bool) -> None:
        self._gauges = gauges
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        own = None if SHARED_METRICS in os.environ else self._registry
        if own is None:
            MultiProcessCollector(self._registry)
        self._requests = Counter("lpmt_requests", "Requests answered.", ["route", "status"], registry=own)
        self._seconds = Histogram(
            "lpmt_request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, registry=own
        )
        self._queries = Counter("lpmt_queries", "Queries answered.", registry=own)
        self._far_queries = Counter("lpmt_far_queries", "Those that lay far from every row.", registry=own)
        self._lines: queue.Queue[str] | None = queue.Queue(_MOST_WAITING_LINES) if access_log else None
        if self._lines is not None:
            threading.Thread(target=_write_lines, args=(self._lines,), name="lpmt-log", daemon=True).start()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, value in self._gauges().items():
            yield GaugeMetricFamily(f"lpmt_index_{name}", _GAUGES[name], value)

    def metrics(self) -> bytes:
        return generate_latest(self._registry)

    def count_query(self, is_far: bool) -> None:
        self._queries.inc()
        self._far_queries.inc(is_far)

    def add(self, scope: Scope, status: int, size: int, seconds: float) -> None:
        # Only known routes become labels, so that clients cannot grow the metrics without bound.
        route = getattr(scope.get("route"), "path", "other")
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)
        if self._lines is not None:
            entry = {
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "client": scope["client"] and scope["client"][0],
                "method": scope["method"],
                "path": scope["path"][:200],
                "status": status,
                "bytes": size,
                "ms": round(1000 * seconds, 2),
            }
            with suppress(queue.Full):  # a reader of the log that stalls must not stop the server
                self._lines.put_nowait(json.dumps(entry) + "\n")

    def flush(self) -> None:
        """Give the log's last lines a moment to be written."""
        deadline = time.monotonic() + 1
        while self._lines is not None and self._lines.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.01)


def _write_lines(lines: "queue.Queue[str]") -> None:
    """Each line is one write, so that those of several workers do not mix."""
    while True:
        with suppress(OSError):
            os.write(sys.stdout.fileno(), lines.get().encode())
        lines.task_done()

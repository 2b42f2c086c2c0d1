"""Runs the server in several processes, which share one listening socket and map the same index files.

uvicorn's own supervisor always runs the plain ``uvicorn.Server``, which drops waiting requests when it stops. It also
cannot say when all workers are ready, and leaves them running if it is killed.
"""

import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, TypeAlias

from lpmt_plugin.errors import LPMTError
from lpmt_plugin.server.records import SHARED_METRICS

Serve: TypeAlias = Callable[[socket.socket, Callable[[], None]], None]
"""Serves a socket until SIGTERM, and calls its second argument once it is ready. It must be picklable."""

_log = logging.getLogger("lpmt_plugin")


def supervise(serve: Serve, listener: socket.socket, count: int, ready: Callable[[], None]) -> None:
    """Keep ``count`` workers running until SIGINT or SIGTERM. A failure to start the first ones is an error."""
    stopping, workers = threading.Event(), []

    def start() -> None:
        # Some stores' libraries do not survive a fork.
        context = multiprocessing.get_context("spawn")
        report, theirs = context.Pipe(duplex=False)
        with theirs:
            workers.append((context.Process(target=_work, args=(serve, listener, theirs)), report))
            workers[-1][0].start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    with tempfile.TemporaryDirectory(prefix="lpmt-metrics-") as folder:
        os.environ[SHARED_METRICS] = folder
        try:
            for _ in range(count):
                start()
            for _, report in workers:
                while not (stopping.is_set() or report.poll(0.2)):
                    pass
                if not stopping.is_set() and (failure := _outcome(report)):
                    raise LPMTError(failure)
            if not stopping.is_set():
                ready()
            while not stopping.wait(1):
                for worker in [each for each in workers if not each[0].is_alive()]:
                    _log.warning("A worker ended with status %s, and is started again.", worker[0].exitcode)
                    workers.remove(worker)
                    start()
        finally:
            # While this copy is open, the system goes on queueing connections that no worker will answer.
            listener.close()
            for process, _ in workers:
                process.terminate()
            for process, _ in workers:
                process.join()


def _outcome(report: Any) -> str | None:
    try:
        return report.recv_bytes().decode(errors="replace") or None
    except EOFError:
        return "A worker ended before it was ready."


def _work(serve: Serve, listener: socket.socket, report: Connection) -> None:
    def follow_the_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        wait([parent.sentinel])
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_the_parent, daemon=True).start()
    try:
        serve(listener, lambda: report.send_bytes(b""))
    except (LPMTError, OSError) as error:
        report.send_bytes(str(error).encode(errors="replace"))
        raise SystemExit(1) from error

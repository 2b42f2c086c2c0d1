"""Runs requests on a few threads, and gives up on those that wait too long, run too long or are abandoned."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from lpmt_plugin.errors import LPMTError, StoreUnavailableError
from lpmt_plugin.server.schemas import LIMITS

_THREADS = 8
"""Enough to overlap calls to a remote store. More would only queue for the interpreter, ahead of the event loop."""

_QUICK_SECONDS = 0.05
_PROBE_SECONDS = 2


class OverloadError(LPMTError):
    """The server cannot answer this request in time."""


class Scheduler:
    """Its methods are called on the event loop."""

    def __init__(self, timeout: float) -> None:
        self._pool = ThreadPoolExecutor(_THREADS, "lpmt-request")
        self._timeout = timeout

    async def run(self, steps: Callable[[], Iterator[bytes]], receive: Receive) -> bytes:
        """Join the pieces of an answer. Between two pieces the work can be stopped."""
        stopped = threading.Event()
        started = time.monotonic()

        def work() -> bytes:
            pieces = []
            for piece in steps():
                if stopped.is_set():
                    break
                pieces.append(piece)
            return b"".join(pieces)

        job = self._pool.submit(work)
        answer: asyncio.Future[Any] = asyncio.wrap_future(job)
        left: asyncio.Future[Any] | None = None
        try:
            # Most requests end at once, and are spared the cost of watching their client.
            await asyncio.wait([answer], timeout=min(_QUICK_SECONDS, self._timeout))
            for limit in (min(LIMITS["queue_seconds"], self._timeout), self._timeout):
                if not answer.done():
                    # The body has been read, so the next message says that the client has left.
                    left = left or asyncio.ensure_future(receive())
                    remaining = max(started + limit - time.monotonic(), 0)
                    await asyncio.wait([answer, left], timeout=remaining, return_when=asyncio.FIRST_COMPLETED)
                    if left.done():
                        raise ClientDisconnect
                    if job.cancel():
                        raise OverloadError("The server is overloaded. Try again shortly.")
            if not answer.done():
                raise OverloadError(
                    f"The request took longer than the limit of {self._timeout:g} s. Send fewer queries at once, "
                    "ask for fewer rows, or try again later."
                )
            return answer.result()
        finally:
            stopped.set()
            for each in (answer, left):
                if each is not None:
                    each.cancel()


class Probe:
    """Runs a check on a thread of its own, so that it answers in time whatever requests or the store are doing."""

    def __init__(self, check: Callable[[], dict[str, str]]) -> None:
        self._check = check
        self._pool = ThreadPoolExecutor(1, "lpmt-probe")
        self._running: Future[dict[str, str]] | None = None

    async def result(self) -> dict[str, str]:
        if self._running is None or self._running.done():
            self._running = self._pool.submit(self._check)
        try:
            return await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(self._running)), _PROBE_SECONDS)
        except TimeoutError:
            raise StoreUnavailableError(f"The store did not answer within {_PROBE_SECONDS} s.") from None

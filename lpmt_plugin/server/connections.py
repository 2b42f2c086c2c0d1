"""Closes the connections of clients that stall, which uvicorn would keep for ever."""

import asyncio
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from lpmt_plugin.server.schemas import LIMITS

_MOST_CONNECTIONS = 4096
_SPARE_DESCRIPTORS = 128


@cache
def most_connections() -> int:
    """As many as leave some file descriptors for the store and the index."""
    with suppress(ImportError):
        import resource

        wanted = _MOST_CONNECTIONS + _SPARE_DESCRIPTORS
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < wanted:
            soft = hard if 0 <= hard < wanted else wanted
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
            return max(soft - _SPARE_DESCRIPTORS, soft // 4)
    return _MOST_CONNECTIONS


class TimedProtocol(HttpToolsProtocol):
    """A client has a fixed time to read an answer and send its next request, however slowly bytes trickle.

    When there are too many connections, the one that has been waited for longest is closed.
    """

    _awaited: ClassVar[dict["TimedProtocol", asyncio.TimerHandle]] = {}

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_clock()
        if len(self.connections) > most_connections():
            next(iter(self._awaited))._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        # A refusal may have been sent before the body had arrived.
        if self.cycle is not None and not self.cycle.response_complete and not self.flow.write_paused:
            self._stop_clock()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._start_clock()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._start_clock()

    def _start_clock(self) -> None:
        self._stop_clock()
        self._awaited[self] = self.loop.call_later(LIMITS["client_seconds"], self._drop)

    def _stop_clock(self) -> None:
        if (timer := self._awaited.pop(self, None)) is not None:
            timer.cancel()

    def _drop(self) -> None:
        self._stop_clock()
        self.transport.abort()

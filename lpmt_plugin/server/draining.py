"""Stops the server so that each request is either answered or refused before it is sent."""

import asyncio
import socket
import time
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn

_PAUSE_SECONDS = 0.1
_IDLE_SECONDS = 1


class DrainingServer(uvicorn.Server):
    """uvicorn alone resets the connections that wait to be accepted, and closes open ones under their next request."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        assert sockets is not None
        self.server_state.default_headers.append((b"connection", b"close"))
        with sockets[0].dup() as listener:
            for server in self.servers:
                server.close()
            # Busy clients queue up meanwhile, so that none connects between the last accept and the close.
            await asyncio.sleep(_PAUSE_SECONDS)
            waiting = _accept_all(listener)
        protocol_class: Any = self.config.http_protocol_class
        protocol = partial(protocol_class, self.config, self.server_state, self.lifespan.state)
        for connection in waiting:
            with suppress(OSError):  # its client has left
                await asyncio.get_running_loop().connect_accepted_socket(protocol, connection)
        deadline = time.monotonic() + _IDLE_SECONDS
        while self.server_state.connections and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        await super().shutdown(sockets)


def _accept_all(listener: socket.socket) -> list[socket.socket]:
    listener.setblocking(False)
    connections = []
    with suppress(OSError):  # none is left, or no file descriptor is
        while True:
            connections.append(listener.accept()[0])
    return connections

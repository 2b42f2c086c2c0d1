"""Listens, serves, and stops cleanly."""

import ipaddress
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import uvicorn

from lpmt_plugin.errors import InputError
from lpmt_plugin.server.app import create_app
from lpmt_plugin.server.connections import TimedProtocol
from lpmt_plugin.server.draining import DrainingServer
from lpmt_plugin.server.query_log import QueryLog
from lpmt_plugin.server.records import Records
from lpmt_plugin.server.service import Service
from lpmt_plugin.server.workers import supervise

_GRACE_SECONDS = 10


class Address(NamedTuple):
    family: socket.AddressFamily
    place: Any


def resolve(host: str, port: int, may_be_public: bool) -> Address:
    """The one address to listen on. It is judged as resolved, so a name cannot pass for loopback."""
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot resolve the host {host!r}: {error}") from error
    family, *_, place = min(found, key=lambda each: each[0])
    if not (may_be_public or ipaddress.ip_address(place[0]).is_loopback):
        raise InputError(
            f"Listening on {place[0]} would let other machines in. Put a bearer token in the environment "
            "variable LPMT_TOKEN, or pass --no-auth to go without."
        )
    return Address(family, place)


@dataclass(frozen=True)
class Server:
    """All that a worker process needs to know."""

    open_service: Callable[[], Service]
    token: str | None = field(repr=False)
    timeout: float
    access_log: bool
    log: QueryLog | None

    def run(self, address: Address, workers: int) -> None:
        """Serve until SIGINT or SIGTERM, then finish the requests under way and return."""
        with socket.socket(address.family) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            # Otherwise an answer's body can wait 40 ms for the client to acknowledge its header.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                listener.bind(address.place)
            except OSError as error:
                raise InputError(
                    f"Cannot listen on port {address.place[1]}: {error.strerror}. Choose another --port."
                ) from error
            host, port = listener.getsockname()[:2]
            line = f"Ready on http://{f'[{host}]' if ':' in host else host}:{port}"
            ready = partial(print, line, file=sys.stderr, flush=True)
            if workers == 1:
                self._serve(listener, ready)
            else:
                supervise(self._serve, listener, workers, ready)

    def _serve(self, listener: socket.socket, ready: Callable[[], None]) -> None:
        with closing(self.open_service()) as service:
            records = Records(service.gauges, self.access_log)
            service.count_query = records.count_query
            is_loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
            config = uvicorn.Config(
                create_app(service, self.token, is_loopback, records, self.timeout, self.log),
                http=TimedProtocol,
                ws="none",
                log_level="warning",
                access_log=False,
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
            server = DrainingServer(config)
            # uvicorn raises the signal again once it has stopped, which would end the process before its clean-up.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, server.handle_exit)
            listener.listen(config.backlog)
            ready()
            server.run([listener])
            records.flush()

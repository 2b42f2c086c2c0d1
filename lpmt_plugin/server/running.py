"""Listens, serves, and stops cleanly."""

import ipaddress
import signal
import socket
import sys
from typing import Any, NamedTuple

import uvicorn
from starlette.types import ASGIApp

from lpmt_plugin.errors import InputError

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


def run(app: ASGIApp, address: Address) -> None:
    """Serve until SIGINT or SIGTERM, then finish the requests under way and return."""
    try:
        listener = socket.create_server(address.place, family=address.family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {address.place[1]}: {error.strerror}. Choose another --port."
        ) from error
    # Otherwise an answer's body can wait 40 ms for the client to acknowledge its header.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, timeout_graceful_shutdown=_GRACE_SECONDS
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again once it has stopped, which would otherwise end the process before its clean-up.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    with listener:
        host, port = listener.getsockname()[:2]
        print(f"Ready on http://{f'[{host}]' if ':' in host else host}:{port}", file=sys.stderr, flush=True)
        server.run([listener])

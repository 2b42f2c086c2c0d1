"""What every request passes first: the checks of its host and token, the limits on size and load, and the records."""

import hmac
import ipaddress
import json
import time
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lpmt_plugin.server.records import Records
from lpmt_plugin.server.schemas import LIMITS

_OPEN_PATHS = ("/healthz", "/openapi.json", "/docs")
_MOST_HELD_BYTES = 16 * LIMITS["body_bytes"]
_CLIENT_LEFT = 499
_EXTRA_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def problem(status: int, detail: Any) -> Response:
    """The answer for any error."""
    return Response(json.dumps({"detail": detail}), status, _EXTRA_HEADERS.get(status), "application/json")


_TOO_LARGE = problem(
    413, f"The body is larger than the limit of {LIMITS['body_bytes']:,} bytes. Send fewer queries at once."
)
_OVERLOADED = problem(503, "The server is overloaded. Try again shortly.")
_NO_TOKEN = problem(401, "The token is missing or wrong. Send the header: Authorization: Bearer TOKEN.")
_FOREIGN_HOST = problem(
    403,
    "This server has no token, so the Host header must be localhost or a loopback address. Behind a reverse proxy, "
    "have the proxy send Host: localhost, or put a token in LPMT_TOKEN.",
)


def _names_loopback(host: str) -> bool:
    """Whether a Host header holds a loopback address, or a name that is reserved for one (RFC 6761)."""
    try:
        name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
        return name.rpartition(".")[2] == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


class Gate:
    """ASGI middleware. A request is refused before its body is parsed, and if possible before it is read."""

    def __init__(self, app: ASGIApp, token: str | None, is_loopback: bool, records: Records) -> None:
        self._app = app
        self._token = token
        # A web page can point its own name at loopback (DNS rebinding), but the browser still sends that name.
        self._checks_host = is_loopback and token is None
        self._records = records
        self._admitted = 0
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        status = 500
        sent = 0

        async def watched(message: Message) -> None:
            nonlocal status, sent
            status = message.get("status", status)
            sent += len(message.get("body", b""))
            await send(message)

        try:
            if (refusal := self._refusal(scope)) is not None or scope["method"] != "POST":
                await (refusal or self._app)(scope, receive, watched)
            elif not await self._post(scope, receive, watched):
                status = _CLIENT_LEFT
        finally:
            self._records.add(scope, status, sent, time.perf_counter() - started)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        # Every browser sends the header, and some health checks do not.
        if self._checks_host and not _names_loopback(headers.get("host", "localhost")):
            return _FOREIGN_HOST
        if self._token is not None and scope["path"] not in _OPEN_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                given.encode("latin-1"), self._token.encode()
            ):
                return _NO_TOKEN
        return _TOO_LARGE if int(headers.get("content-length", 0)) > LIMITS["body_bytes"] else None

    async def _post(self, scope: Scope, receive: Receive, send: Send) -> bool:
        """A request counts towards the load only once its body is here. Returns False if the client left first."""
        messages: list[Message] = []
        size = 0
        admitted = False
        app = self._app

        async def replayed() -> Message:
            return messages.pop(0) if messages else await receive()

        try:
            while app is self._app and (not messages or messages[-1].get("more_body")):
                messages.append(message := await receive())
                if message["type"] == "http.disconnect":
                    return False
                size += len(message["body"])
                self._held_bytes += len(message["body"])
                if size > LIMITS["body_bytes"]:
                    app = _TOO_LARGE
                elif self._held_bytes > _MOST_HELD_BYTES or self._admitted >= LIMITS["requests"]:
                    app = _OVERLOADED
            admitted = app is self._app
            self._admitted += admitted
            await app(scope, replayed, send)
            return True
        except ClientDisconnect:
            return False
        finally:
            self._admitted -= admitted
            self._held_bytes -= size

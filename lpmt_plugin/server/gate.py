"""What every request passes first: the token, the limit on its size, and the metrics."""

import hmac
import time

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lpmt_plugin.server.schemas import LIMITS

_OPEN_PATHS = ("/healthz", "/openapi.json", "/docs")
_TOO_LARGE = (
    f"The body is larger than the limit of {LIMITS['body_bytes']:,} bytes. Send fewer queries at once."
)
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Gate:
    """ASGI middleware. A request is refused before its body is read."""

    def __init__(self, app: ASGIApp, token: str | None, registry: CollectorRegistry) -> None:
        self._app, self._token = app, token
        self._requests = Counter(
            "lpmt_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "lpmt_request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, received = time.perf_counter(), 500, 0

        async def limited() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > LIMITS["body_bytes"]:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (self._refusal(scope) or self._app)(scope, limited, watched)
        finally:
            # Only known routes become labels, so that clients cannot grow the metrics without bound.
            route = getattr(scope.get("route"), "path", "other")
            self._requests.labels(route, status).inc()
            self._seconds.labels(route).observe(time.perf_counter() - started)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if self._token is not None and scope["path"] not in _OPEN_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                given.encode("latin-1"), self._token.encode()
            ):
                detail = "The token is missing or wrong. Send the header: Authorization: Bearer TOKEN."
                return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > LIMITS["body_bytes"]:
            return JSONResponse({"detail": _TOO_LARGE}, 413)
        return None

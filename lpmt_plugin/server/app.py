"""The routes. They are plain functions, which FastAPI runs on threads, so none blocks the event loop."""

import json
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, ProcessCollector, generate_latest

from lpmt_plugin.errors import InputError, LPMTError
from lpmt_plugin.server import schemas
from lpmt_plugin.server.gate import Gate
from lpmt_plugin.server.service import Service

_PROBLEMS = {
    400: "The request cannot be used as given.",
    401: "The token is missing or wrong.",
    413: "The body is too large.",
    422: "The body does not fit the schema, or passes a limit.",
    503: "The store or the index cannot be read now.",
}


def _json(content: Any, status: int = 200) -> Response:
    """Encoded here, on the worker's thread; FastAPI would validate and encode a returned value on the loop."""
    return Response(json.dumps(content, separators=(",", ":")), status, media_type="application/json")


async def _own_error(request: Request, error: Exception) -> Response:
    return _json({"detail": str(error)}, 400 if isinstance(error, InputError) else 503)


async def _invalid_body(request: Request, error: Exception) -> Response:
    """Names each fault without the input, which may be huge, or a NaN that JSON cannot carry."""
    assert isinstance(error, RequestValidationError)
    if isinstance(error.body, bytes):
        return _json(
            {"detail": "The body must be a JSON object, sent with Content-Type: application/json."}, 422
        )
    faults = [
        f"{'.'.join(map(str, each['loc'][1:])) or 'body':.80}: {each['msg']}" for each in error.errors()[:5]
    ]
    return _json(
        {"detail": "; ".join(faults).replace("finite number", "finite number, not NaN or infinity")}, 422
    )


def create_app(service: Service, token: str | None) -> FastAPI:
    app = FastAPI(
        title="lpmt", summary="Reranked vector search.", version=version("lpmt-plugin"), redoc_url=None
    )
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    Gauge("lpmt_index_generation", "The generation in use.", registry=registry).set_function(
        lambda: service.info()["generation"]
    )
    Gauge("lpmt_index_rows", "The rows in that generation.", registry=registry).set_function(
        lambda: service.info()["rows"]
    )
    app.add_middleware(Gate, token=token, registry=registry)
    app.add_exception_handler(LPMTError, _own_error)
    app.add_exception_handler(RequestValidationError, _invalid_body)
    described: dict[str, Any] = {
        "responses": {
            status: {"model": schemas.Problem, "description": text} for status, text in _PROBLEMS.items()
        },
        # The gate checks the token. This only declares it in the schema.
        "dependencies": [Security(HTTPBearer(auto_error=False))] if token else [],
    }

    @app.post("/v1/search", response_model=schemas.Results, **described)
    def search(request: schemas.SearchRequest) -> Response:
        """The best k rows of the store for a vector."""
        return _json({"results": service.search([request.vector], request)[0]})

    @app.post("/v1/search/batch", response_model=schemas.BatchResults, **described)
    def search_batch(request: schemas.SearchBatchRequest) -> Response:
        """The same for several vectors, under one filter."""
        return _json({"results": service.search(request.vectors, request)})

    @app.post("/v1/rerank", response_model=schemas.Results, **described)
    def rerank(request: schemas.RerankRequest) -> Response:
        """Reorder candidates that any engine found. No store is asked."""
        return _json({"results": service.rerank([request], request)[0]})

    @app.post("/v1/rerank/batch", response_model=schemas.BatchResults, **described)
    def rerank_batch(request: schemas.RerankBatchRequest) -> Response:
        """The same for several queries, each with its own candidates."""
        return _json({"results": service.rerank(request.queries, request)})

    @app.get("/v1/info", **described)
    def info() -> dict[str, Any]:
        """The generation in use, its settings, and this server's limits."""
        return service.info()

    @app.get("/healthz", responses={503: described["responses"][503]})
    def health() -> dict[str, str]:
        """200 while the store answers. It needs no token."""
        service.check_store()
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response, **described)
    def metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app

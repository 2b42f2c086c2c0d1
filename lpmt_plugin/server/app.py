"""The routes. Their work runs on threads, so none blocks the event loop."""

from collections.abc import Callable, Iterable
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import Body, FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST

from lpmt_plugin.errors import InputError, LPMTError
from lpmt_plugin.server import responses, schemas
from lpmt_plugin.server.answers import Answer, encoded
from lpmt_plugin.server.gate import Gate, problem
from lpmt_plugin.server.query_log import QueryLog
from lpmt_plugin.server.records import Records
from lpmt_plugin.server.scheduling import Probe, Scheduler
from lpmt_plugin.server.service import Service

_PROBLEMS = {
    400: "The request cannot be used as given.",
    401: "The token is missing or wrong.",
    403: "The server is on loopback with no token, and the Host header names another host.",
    413: "The body is too large.",
    422: "The body does not fit the schema, or passes a limit.",
    503: "The store or the index cannot be read now, or the server is overloaded. See Retry-After.",
}


async def _own_error(request: Request, error: Exception) -> Response:
    return problem(400 if isinstance(error, InputError) else 503, str(error))


async def _invalid_body(request: Request, error: Exception) -> Response:
    """Names each fault without the input, which may be huge, or a NaN that JSON cannot carry."""
    assert isinstance(error, RequestValidationError)
    if isinstance(error.body, bytes):
        return problem(422, "The body must be a JSON object, sent with Content-Type: application/json.")
    faults = []
    for each in error.errors()[:5]:
        path = [str(step) for step in each["loc"][1:] if step not in schemas.RERANK_KINDS]
        faults.append(f"{'.'.join(path) or 'body':.80}: {each['msg']}")
    return problem(422, "; ".join(faults).replace("finite number", "finite number, not NaN or infinity"))


def create_app(
    service: Service,
    token: str | None,
    is_loopback: bool,
    records: Records,
    timeout: float,
    log: QueryLog | None,
) -> FastAPI:
    app = FastAPI(
        title="lpmt", summary="Reranked vector search.", version=version("lpmt-plugin"), redoc_url=None
    )
    scheduler = Scheduler(timeout)
    probe = Probe(service.health)
    app.add_middleware(Gate, token=token, is_loopback=is_loopback, records=records)
    app.add_exception_handler(LPMTError, _own_error)
    app.add_exception_handler(RequestValidationError, _invalid_body)
    described: dict[str, Any] = {
        "responses": {
            status: {"model": responses.Problem, "description": text} for status, text in _PROBLEMS.items()
        },
        # The gate checks the token. This only declares it in the schema.
        "dependencies": [Security(HTTPBearer(auto_error=False))] if token else [],
    }

    async def answer(
        http: Request,
        options: schemas.RankingOptions,
        results: Callable[[], Iterable[Answer]],
        is_batch: bool = False,
    ) -> Response:
        """Encoded on the request's thread; FastAPI would validate and encode a returned value on the loop."""
        body = await scheduler.run(lambda: encoded(results(), options, is_batch, log), http.receive)
        return Response(body, media_type="application/json")

    @app.post("/v1/search", response_model=responses.Results, **described)
    async def search(request: schemas.SearchRequest, http: Request) -> Response:
        """The best k rows of the store for a text or a vector, or for a stored row other than that row."""
        return await answer(http, request, lambda: service.search([request], request))

    @app.post("/v1/search/batch", response_model=responses.BatchResults, **described)
    async def search_batch(request: schemas.SearchBatchRequest, http: Request) -> Response:
        """The same for several texts, vectors or ids, under one filter."""
        return await answer(
            http, request, lambda: service.search(request.each_query(), request), is_batch=True
        )

    @app.post("/rerank", response_model=responses.RankedDocuments, **described)
    @app.post("/v2/rerank", response_model=responses.RankedDocuments, **described)
    async def rerank_documents(request: schemas.DocumentsRequest, http: Request) -> Response:
        """Order documents for a query, as Cohere, Jina and vLLM do. It needs a model."""
        body = await scheduler.run(lambda: service.rerank_documents(request), http.receive)
        return Response(body, media_type="application/json")

    @app.post("/v1/rerank", response_model=responses.Results | responses.RankedDocuments, **described)
    async def rerank(request: Annotated[schemas.AnyRerankRequest, Body()], http: Request) -> Response:
        """Reorder the rows that any engine found, but for deleted ones. With `documents`, it is /v2/rerank."""
        if isinstance(request, schemas.DocumentsRequest):
            return await rerank_documents(request, http)
        return await answer(http, request, lambda: service.rerank([request], request))

    @app.post("/v1/rerank/batch", response_model=responses.BatchResults, **described)
    async def rerank_batch(request: schemas.RerankBatchRequest, http: Request) -> Response:
        """The same for several queries, each with its own candidates."""
        return await answer(http, request, lambda: service.rerank(request.queries, request), is_batch=True)

    @app.post("/v1/feedback", status_code=204, **described)
    def feedback(request: schemas.Feedback) -> None:
        """Log a click on a row, for `lpmt learn`."""
        if log is None:
            raise InputError("This server keeps no log. Start it with --log-to FOLDER.")
        log.add_event(request)

    @app.get("/v1/info", **described)
    def info() -> dict[str, Any]:
        """The generation in use, its settings, and this server's limits."""
        return service.info()

    @app.get("/healthz", responses={503: described["responses"][503]})
    async def health() -> dict[str, str]:
        """200 while the store answers and fits the index. It needs no token, and never waits behind requests."""
        return await probe.result()

    @app.get("/metrics", response_class=Response, **described)
    def metrics() -> Response:
        """Prometheus metrics."""
        return Response(records.metrics(), media_type=CONTENT_TYPE_LATEST)

    return app

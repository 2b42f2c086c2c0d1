"""Requests and responses, with the limits on each."""

from typing import Annotated, Any, Self

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from lpmt_plugin.hits import Reason
from lpmt_plugin.limits import MAX_DIMENSION
from lpmt_plugin.query.request import QueryType
from lpmt_plugin.settings import Goal, QuerySettings
from lpmt_plugin.store import Condition, Operator

LIMITS = {
    "body_bytes": 4 * 2**20,
    "batch": 64,
    "k": 1000,
    "offset": 10_000,
    "candidates": 10_000,
    "conditions": 32,
    "answer_bytes": 64 * 2**20,
    "requests": 256,
    "queue_seconds": 1,
    "client_seconds": 10,
}

Id = int | str
Scalar = bool | Annotated[int, Field(ge=-(2**63), lt=2**64)] | float | str
Vector = Annotated[list[float], Field(max_length=MAX_DIMENSION, fail_fast=True)]
Ids = Annotated[list[Id], Field(max_length=LIMITS["candidates"], fail_fast=True)]
Count = Annotated[int, Field(ge=1, le=LIMITS["k"])]

_VECTOR = [0.12, -0.03, 0.88]


def _example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class FilterCondition(_Request):
    """One test. Its value is always data, never SQL."""

    column: str = Field(max_length=256)
    operator: Operator
    value: Scalar | Annotated[list[Scalar], Field(max_length=LIMITS["candidates"], fail_fast=True)] | None = (
        None
    )

    @model_validator(mode="after")
    def _value_suits_the_operator(self) -> Self:
        if not Condition(self.column, self.operator, self.value).is_well_formed():
            raise ValueError(
                "'in' takes a list, 'is null' and 'is not null' no value, and the others one value"
            )
        return self


def _as_conditions(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("a filter is never SQL; give a list of {column, operator, value}")
    return [value] if isinstance(value, dict) else [] if value is None else value


class Settings(_Request):
    """Query settings for this request. Those that are left out keep the index's values."""

    goal: Goal = QuerySettings.goal
    expansion_weight: Annotated[float, Field(ge=0, le=100)] | None = None
    hop_exponent: Annotated[float, Field(ge=1, le=8)] | None = None
    plain_weight: float = Field(QuerySettings.plain_weight, ge=0, le=1, description="1 gives plain order.")
    guard: bool = QuerySettings.guard
    candidates: int = Field(QuerySettings.candidates, ge=1, le=LIMITS["k"])
    walk_budget: int = Field(QuerySettings.walk_budget, ge=1, le=100)


def _exactly_one(request: BaseModel, *names: str) -> Any:
    if [getattr(request, name) for name in names].count(None) != len(names) - 1:
        raise ValueError(f"give exactly one of {' and '.join(names)}")
    return request


class RankingOptions(_Request):
    """The options of every route. The service passes them on to the library under these names."""

    settings: Settings | None = None
    goal: Goal | None = Field(
        None,
        description="'answer' for one right row, 'similar' for many, or 'balanced'. The index's own by default.",
    )
    explain: bool = False
    ids_as_text: bool = Field(
        False,
        description="Return ids as text, and so also any integer in a column that is beyond 2^53. "
        "JavaScript would round such numbers. A request may always give an integer id as text.",
    )
    offset: int = Field(0, ge=0, le=LIMITS["offset"], description="How many of the best rows to skip.")
    filter: Annotated[
        list[FilterCondition],
        Field(
            max_length=LIMITS["conditions"], description="Tests that a row must all pass. Also named where."
        ),
        BeforeValidator(_as_conditions),
    ] = Field([], validation_alias=AliasChoices("filter", "where"))
    exclude: Ids = Field([], description="Ids never to return.")
    columns: list[str] = Field(
        [], max_length=256, fail_fast=True, description="The rows' own columns to return."
    )
    group_by: str | None = Field(None, max_length=256, description="A column, such as a chunk's document.")
    group_size: Count = Field(1, description="The most rows to return for each value of group_by.")


class SearchOptions(RankingOptions):
    k: Count = 10
    query_type: QueryType = Field("vector", description="'hybrid' adds the store's full-text search.")
    text: str | None = Field(None, max_length=10_000, description="What a hybrid search looks for.")


class SearchRequest(SearchOptions):
    model_config = _example(vector=_VECTOR, k=10, filter=[{"column": "price", "operator": "<", "value": 20}])
    vector: Vector | None = None
    id: Id | None = Field(None, description="Search with this stored row's vector, in place of giving one.")

    @model_validator(mode="after")
    def _has_one_query(self) -> Self:
        return _exactly_one(self, "vector", "id")


class SearchBatchRequest(SearchOptions):
    model_config = _example(vectors=[_VECTOR, _VECTOR[::-1]], k=10)
    vectors: Annotated[list[Vector], Field(max_length=LIMITS["batch"], fail_fast=True)] | None = None
    ids: Annotated[list[Id], Field(max_length=LIMITS["batch"], fail_fast=True)] | None = None

    @model_validator(mode="after")
    def _has_one_kind_of_query(self) -> Self:
        return _exactly_one(self, "vectors", "ids")


class RerankQuery(_Request):
    vector: Vector
    candidate_ids: Ids
    candidate_vectors: (
        Annotated[list[Vector], Field(max_length=LIMITS["candidates"], fail_fast=True)] | None
    ) = Field(None, description="One for each candidate. Needed to rank a row that the index does not know.")


class RerankOptions(RankingOptions):
    k: Count | None = Field(None, description="As many as there are candidates by default.")
    expand: bool = Field(False, description="Also return indexed rows that are reached through the graph.")


class RerankRequest(RerankQuery, RerankOptions):
    model_config = _example(vector=_VECTOR, candidate_ids=[17, 4, 203])


class RerankBatchRequest(RerankOptions):
    model_config = _example(queries=[{"vector": _VECTOR, "candidate_ids": [17, 4, 203]}], k=2)
    queries: list[RerankQuery] = Field(max_length=LIMITS["batch"], fail_fast=True)


class Hop(BaseModel):
    id: Id | None = Field(description="Null for a row that was deleted or does not pass the filter.")
    cost: float


class Explanation(BaseModel):
    rank: int
    plain_rank: int
    reason: Reason = Field(
        description="The row is a close match, came through a chain, or follows by plain distance."
    )
    hops: list[Hop] = Field(description="The cheapest chain found from the query to this row.")


class Result(BaseModel):
    id: Id
    distance: float = Field(description="The rerank score, ascending. It is not a metric.")
    plain_distance: float = Field(description="The distance from the query, as the store reports it.")
    columns: dict[str, Any] | None = None
    explanation: Explanation | None = None


class Results(BaseModel):
    model_config = _example(results=[{"id": 4, "distance": 0.41, "plain_distance": 0.08}])
    results: list[Result]


class BatchResults(BaseModel):
    results: list[list[Result]] = Field(description="One list for each query, in order.")


class Problem(BaseModel):
    detail: str

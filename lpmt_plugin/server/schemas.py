"""Requests and responses, with the limits on each."""

from collections.abc import Iterator
from itertools import repeat
from typing import Annotated, Any, Self, TypeVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PlainValidator, model_validator

from lpmt_plugin.filters import Filter, Operator, conditions_in, filter_from_json
from lpmt_plugin.hits import Reason
from lpmt_plugin.limits import MAX_DIMENSION
from lpmt_plugin.query.request import QueryType
from lpmt_plugin.settings import Goal, QuerySettings

LIMITS = {
    "body_bytes": 4 * 2**20,
    "batch": 64,
    "k": 1000,
    "offset": 10_000,
    "candidates": 10_000,
    "conditions": 32,
    "text_characters": 10_000,
    "answer_bytes": 64 * 2**20,
    "requests": 256,
    "queue_seconds": 1,
    "client_seconds": 10,
}

Id = int | str
Scalar = bool | Annotated[int, Field(ge=-(2**63), lt=2**64)] | float | str
Vector = Annotated[list[float], Field(max_length=MAX_DIMENSION, fail_fast=True)]
Ids = Annotated[list[Id], Field(max_length=LIMITS["candidates"], fail_fast=True)]
Text = Annotated[str, Field(max_length=LIMITS["text_characters"])]
Name = Annotated[str, Field(max_length=256)]
Count = Annotated[int, Field(ge=1, le=LIMITS["k"])]

T = TypeVar("T")
Batch = Annotated[list[T], Field(max_length=LIMITS["batch"], fail_fast=True)]

_VECTOR = [0.12, -0.03, 0.88]


def _example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class FilterCondition(_Request):
    """One test. Its value is always data, never SQL."""

    column: Name
    operator: Operator
    value: Scalar | Annotated[list[Scalar], Field(max_length=LIMITS["candidates"], fail_fast=True)] | None = (
        None
    )


class FilterGroup(_Request):
    """Exactly one of the three. A list of filters also means "and"."""

    all_of: "list[AnyFilter] | None" = Field(None, alias="and")
    any_of: "list[AnyFilter] | None" = Field(None, alias="or")
    opposite: "AnyFilter | None" = Field(None, alias="not")


AnyFilter = FilterCondition | FilterGroup | list[Any]


def _read_filter(value: Any) -> Filter | None:
    if value is None or value == []:
        return None
    where = filter_from_json(value)
    conditions = list(conditions_in(where))
    if len(conditions) > LIMITS["conditions"]:
        raise ValueError(f"a filter may have at most {LIMITS['conditions']} conditions")
    for condition in conditions:
        FilterCondition(**condition._asdict())
    return where


class Settings(_Request):
    """Query settings for this request. Those that are left out keep the index's values."""

    goal: Goal = QuerySettings.goal
    expansion_weight: Annotated[float, Field(ge=0, le=100)] | None = None
    hop_exponent: Annotated[float, Field(ge=1, le=8)] | None = None
    plain_weight: float = Field(QuerySettings.plain_weight, ge=0, le=1, description="1 gives plain order.")
    query_ids: list[str | None] | None = None
    keyword_weight: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None, description="0 orders by vectors, and 1 by keywords. Null works it out for each query."
    )
    guard: bool = QuerySettings.guard
    candidates: int = Field(QuerySettings.candidates, ge=1, le=LIMITS["k"])
    walk_budget: int = Field(QuerySettings.walk_budget, ge=1, le=100)


def _exactly_one(request: BaseModel, *names: str) -> Any:
    if [getattr(request, name) for name in names].count(None) != len(names) - 1:
        raise ValueError(f"give exactly one of {', '.join(names)}")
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
    filter: Annotated[Any, PlainValidator(_read_filter, json_schema_input_type=AnyFilter | None)] = Field(
        None, validation_alias=AliasChoices("filter", "where"), description="Also named where."
    )
    exclude: Ids = Field([], description="Ids never to return.")
    columns: list[Name] = Field(
        [], max_length=256, fail_fast=True, description="The rows' own columns to return."
    )
    group_by: Name | None = Field(None, description="A column, such as a chunk's document.")
    group_size: Count = Field(1, description="The most rows to return for each value of group_by.")
    query_type: QueryType | None = Field(
        None,
        description="'hybrid' also looks for the query's words. It is the default if the index has text.",
    )

    def named_columns(self) -> list[str]:
        """Every column that the request reads, in whatever way."""
        tested = [] if self.filter is None else [each.column for each in conditions_in(self.filter)]
        return [*self.columns, *tested, *([] if self.group_by is None else [self.group_by])]


class Query(_Request):
    query: Text | None = Field(None, description="A text, which the server's model makes into a vector.")
    vector: Vector | None = None
    text: Text | None = Field(None, description="The words to look for, beside a vector or an id.")


class SearchQuery(Query):
    id: Id | None = Field(None, description="Search with this stored row's vector, in place of giving one.")


class SearchOptions(RankingOptions):
    k: Count = 10


class SearchRequest(SearchQuery, SearchOptions):
    model_config = _example(vector=_VECTOR, k=10, filter=[{"column": "price", "operator": "<", "value": 20}])

    @model_validator(mode="after")
    def _has_one_query(self) -> Self:
        return _exactly_one(self, "query", "vector", "id")


class SearchBatchRequest(SearchOptions):
    model_config = _example(vectors=[_VECTOR, _VECTOR[::-1]], k=10)
    queries: Batch[Text] | None = None
    vectors: Batch[Vector] | None = None
    ids: Batch[Id] | None = None
    text: Text | Batch[Text] | None = Field(None, description="The words for all the queries, or for each.")

    @model_validator(mode="after")
    def _has_one_kind_of_query(self) -> Self:
        if isinstance(self.text, list) and len(self.text) != len(
            self.queries or self.vectors or self.ids or ()
        ):
            raise ValueError("give one text, or a text for each query")
        return _exactly_one(self, "queries", "vectors", "ids")

    def each_query(self) -> Iterator[SearchQuery]:
        texts = iter(self.text) if isinstance(self.text, list) else repeat(self.text)
        for name, values in (("query", self.queries), ("vector", self.vectors), ("id", self.ids)):
            for value in values or ():
                yield SearchQuery.model_validate({name: value, "text": next(texts)})


class RerankQuery(Query):
    candidate_ids: Ids
    candidate_vectors: (
        Annotated[list[Vector], Field(max_length=LIMITS["candidates"], fail_fast=True)] | None
    ) = Field(None, description="One for each candidate. Needed to rank a row that the index does not know.")

    @model_validator(mode="after")
    def _has_one_query(self) -> Self:
        return _exactly_one(self, "query", "vector")


class RerankOptions(RankingOptions):
    k: Count | None = Field(None, description="As many as there are candidates by default.")
    expand: bool = Field(False, description="Also return indexed rows that are reached through the graph.")


class RerankRequest(RerankQuery, RerankOptions):
    model_config = _example(vector=_VECTOR, candidate_ids=[17, 4, 203])


class RerankBatchRequest(RerankOptions):
    model_config = _example(queries=[{"vector": _VECTOR, "candidate_ids": [17, 4, 203]}], k=2)
    queries: Batch[RerankQuery]


class Feedback(_Request):
    model_config = _example(query_id="0b0f3c1e-6f0c-4a52-9d4e-5f3a7c2e9b11", id=17)
    query_id: str = Field(max_length=100, description="From the answer that showed the row.")
    id: Annotated[int, Field(ge=-(2**63), lt=2**64)] | Name
    position: int | None = Field(None, ge=1, le=10**6, description="Where the row was shown, from 1.")
    action: str = Field("click", max_length=100)


class Hop(BaseModel):
    id: Id | None = Field(description="Null for a row that was deleted or does not pass the filter.")
    cost: float


class Explanation(BaseModel):
    rank: int
    plain_rank: int
    reason: Reason = Field(
        description="A close match, a chain, plain distance, or the signal that the row owes most to."
    )
    hops: list[Hop] = Field(description="The cheapest chain found from the query to this row.")
    shares: dict[str, float] | None = Field(None, description="Each signal's share, if there are several.")
    terms: list[str] | None = Field(None, description="The query's words that the row has.")


class Result(BaseModel):
    id: Id
    distance: float = Field(description="The rerank score, ascending. It is not a metric.")
    plain_distance: float = Field(description="The distance from the query, as the store reports it.")
    columns: dict[str, Any] | None = None
    explanation: Explanation | None = None


class Results(BaseModel):
    model_config = _example(results=[{"id": 4, "distance": 0.41, "plain_distance": 0.08}])
    results: list[Result]
    query_id: str | None = Field(None, description="For /v1/feedback, if the server keeps a log.")


class BatchResults(BaseModel):
    results: list[list[Result]] = Field(description="One list for each query, in order.")


class Problem(BaseModel):
    detail: str

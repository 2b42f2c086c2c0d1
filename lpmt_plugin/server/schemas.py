"""The requests, with the limits on each."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import repeat
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    model_validator,
)

from lpmt_plugin.errors import InputError
from lpmt_plugin.filters import Filter, Operator, conditions_in, filter_from_json
from lpmt_plugin.limits import MAX_DIMENSION, MAX_EXAMPLES
from lpmt_plugin.query.boosts import Boost, Decay
from lpmt_plugin.query.request import QueryType
from lpmt_plugin.settings import Goal, QuerySettings

LIMITS = {
    "body_bytes": 4 * 2**20,
    "batch": 64,
    "k": 1000,
    "offset": 10_000,
    "candidates": 10_000,
    "conditions": 32,
    "examples": MAX_EXAMPLES,
    "boosts": 8,
    "scorer_budget": 200,
    "documents": 1000,
    "document_characters": 100_000,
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
Names = Annotated[list[Name], Field(max_length=256, fail_fast=True)]
Examples = Annotated[list[Id | Vector], Field(max_length=LIMITS["examples"], fail_fast=True)]
Count = Annotated[int, Field(ge=1, le=LIMITS["k"])]

T = TypeVar("T")
Batch = Annotated[list[T], Field(max_length=LIMITS["batch"], fail_fast=True)]

_VECTOR = [0.12, -0.03, 0.88]


def example(**fields: Any) -> ConfigDict:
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
    are_far: list[bool] | None = Field(
        None, description="Present only if some query lies far from every row."
    )
    query_ids: list[str | None] | None = None
    keyword_weight: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None, description="0 orders by vectors, and 1 by keywords. Null works it out for each query."
    )
    guard: bool = QuerySettings.guard
    candidates: int = Field(QuerySettings.candidates, ge=1, le=LIMITS["k"])
    walk_budget: int = Field(QuerySettings.walk_budget, ge=1, le=100)


class BoostOption(_Request):
    """A boost by a column of numbers. With a half-life, a decay from the origin."""

    column: Name
    weight: float | None = Field(None, description="The exponent on a boost's values; 1 by default.")
    half_life_days: float | None = Field(None, gt=0, le=10**6, description="For a column of dates.")
    half_life: float | None = Field(None, description="For a column of numbers.")
    origin: float | Name | None = Field(None, description="The best value. For dates it is now by default.")

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        is_decay = self.half_life_days is not None or self.half_life is not None or self.origin is not None
        if is_decay and self.weight is not None:
            raise ValueError("a decay takes no weight")
        return _exactly_one(self, "half_life_days", "half_life") if is_decay else self

    def for_library(self) -> Boost | Decay:
        half_life = self.half_life if self.half_life_days is None else timedelta(self.half_life_days)
        if half_life is None:
            return Boost(self.column, weight=1 if self.weight is None else self.weight)
        return Decay(self.column, half_life, origin=self.origin)


def _exactly_one(request: BaseModel, *names: str) -> Any:
    if sum(getattr(request, name) is not None for name in names) != 1:
        raise ValueError(f"give exactly one of {', '.join(names)}")
    return request


class ScorerOptions(_Request):
    scorer_budget: int | None = Field(
        None,
        ge=0,
        le=LIMITS["scorer_budget"],
        description="The rows that the server's scorer reads; 0 for none.",
    )


class RankingOptions(ScorerOptions):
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
    columns: Names = Field([], description="The rows' own columns to return.")
    group_by: Name | None = Field(None, description="A column, such as a chunk's document.")
    group_size: Count = Field(1, description="The most rows to return for each value of group_by.")
    query_type: QueryType | None = Field(
        None,
        description="'hybrid' also looks for the query's words. It is the default if the index has text.",
    )
    like: Examples | None = Field(
        None, description="Right rows, as ids or vectors. With these, no query is needed."
    )
    unlike: Examples | None = Field(None, description="Wrong rows.")
    boost: Annotated[list[BoostOption], Field(max_length=LIMITS["boosts"], fail_fast=True)] = []
    diversity: float | None = Field(None, ge=0, le=1)
    max_distance: float | None = Field(None, description="On the scale of plain_distance.")
    scorer_text: Names = Field([], description="The columns that the scorer reads, in place of the server's.")

    def named_columns(self) -> list[str]:
        """Every column that the request reads, in whatever way."""
        tested = [] if self.filter is None else [each.column for each in conditions_in(self.filter)]
        grouped = [] if self.group_by is None else [self.group_by]
        return [*self.columns, *tested, *grouped, *(each.column for each in self.boost), *self.scorer_text]


class Query(_Request):
    query: Text | None = Field(None, description="A text, which the server's model makes into a vector.")
    vector: Vector | None = None
    text: Text | None = Field(None, description="The words to look for, beside a vector or an id.")


class SearchQuery(Query):
    id: Id | None = Field(None, description="Search with this stored row's vector, in place of giving one.")


class SearchOptions(RankingOptions):
    k: Count = 10


class SearchRequest(SearchQuery, SearchOptions):
    model_config = example(vector=_VECTOR, k=10, filter=[{"column": "price", "operator": "<", "value": 20}])

    @model_validator(mode="after")
    def _has_one_query(self) -> Self:
        is_by_examples = self.like and self.query is None and self.vector is None and self.id is None
        return self if is_by_examples else _exactly_one(self, "query", "vector", "id")


class SearchBatchRequest(SearchOptions):
    model_config = example(vectors=[_VECTOR, _VECTOR[::-1]], k=10)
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
    model_config = example(vector=_VECTOR, candidate_ids=[17, 4, 203])


class RerankBatchRequest(RerankOptions):
    model_config = example(queries=[{"vector": _VECTOR, "candidate_ids": [17, 4, 203]}], k=2)
    queries: Batch[RerankQuery]


class DocumentsRequest(ScorerOptions):
    """The request of Cohere, Jina and vLLM. Their other fields, such as max_tokens_per_doc, are ignored."""

    model_config = ConfigDict(extra="ignore") | example(query="lamp", documents=["A chair.", "A desk lamp."])
    query: Text
    documents: list[str | dict[str, Any]] = Field(max_length=LIMITS["documents"], fail_fast=True)
    top_n: int | None = Field(None, ge=0, description="All the documents by default.")
    rank_fields: Names | None = Field(
        None, description="The keys that hold an object's text; 'text' by default."
    )
    return_documents: bool | None = True
    model: Name | None = Field(None, description="It is only repeated in the answer.")

    def texts(self) -> list[str]:
        keys = dict.fromkeys(self.rank_fields or ["text"])
        texts = []
        for number, document in enumerate(self.documents):
            parts = [document] if isinstance(document, str) else [document.get(key) for key in keys]
            if all(part is None for part in parts):
                raise InputError(
                    f"Document {number} has no {' or '.join(keys):.200}. Name its keys in rank_fields."
                )
            text = "\n".join("" if part is None else str(part) for part in parts)
            if len(text) > (limit := LIMITS["document_characters"]):
                raise InputError(f"Document {number} passes the limit of {limit:,} characters. Split it.")
            texts.append(text.encode(errors="replace").decode())  # a tokenizer fails on half of an emoji
        return texts


RERANK_KINDS = ("by ids", "by documents")
AnyRerankRequest = Annotated[
    Annotated[RerankRequest, Tag(RERANK_KINDS[0])] | Annotated[DocumentsRequest, Tag(RERANK_KINDS[1])],
    Discriminator(lambda body: RERANK_KINDS[isinstance(body, dict) and "documents" in body]),
]


class Feedback(_Request):
    model_config = example(query_id="0b0f3c1e-6f0c-4a52-9d4e-5f3a7c2e9b11", id=17)
    query_id: str = Field(max_length=100, description="From the answer that showed the row.")
    id: Annotated[int, Field(ge=-(2**63), lt=2**64)] | Name
    position: int | None = Field(None, ge=1, le=10**6, description="Where the row was shown, from 1.")
    action: str = Field("click", max_length=100)

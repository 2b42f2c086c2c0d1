"""The forms of the answers, for the OpenAPI schema."""

from typing import Any

from pydantic import BaseModel, Field

from lpmt_plugin.hits import Reason
from lpmt_plugin.server.schemas import Id, example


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
    model_config = example(results=[{"id": 4, "distance": 0.41, "plain_distance": 0.08}])
    results: list[Result]
    is_far: bool = Field(False, description="Present only if the query lies far from every row.")
    query_id: str | None = Field(None, description="For /v1/feedback, if the server keeps a log.")


class BatchResults(BaseModel):
    results: list[list[Result]] = Field(description="One list for each query, in order.")


class RankedDocument(BaseModel):
    index: int = Field(description="The document's position in the request, from 0.")
    relevance_score: float = Field(description="From 0 to 1. It compares the documents of one request only.")
    document: dict[str, Any] | None = None


class RankedDocuments(BaseModel):
    id: str
    model: str | None
    results: list[RankedDocument]


class Problem(BaseModel):
    detail: str

"""``Searcher.explain``: why one row is where it is, or absent."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from lpmt_plugin.hits import Explanation
from lpmt_plugin.inputs.ids import positions_in
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.candidates import match
from lpmt_plugin.query.order import Order, best_rows
from lpmt_plugin.query.page import explanations_of
from lpmt_plugin.query.pipeline import scope_of, signals_in
from lpmt_plugin.query.request import Request, Source
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.walker import Query

DEEPEST = 1000

Status: TypeAlias = Literal[
    "returned",
    "other_page",
    "missing",
    "no_vector",
    "filtered",
    "excluded",
    "too_far",
    "group_full",
    "too_deep",
]

_SENTENCES: dict[Status, str] = {
    "returned": "is on the page",
    "other_page": "is on another page",
    "missing": "is not in the store",
    "no_vector": "has no vector that can be searched",
    "filtered": "does not pass the filter",
    "excluded": "is excluded, or is one of the examples",
    "too_far": "lies beyond max_distance",
    "group_full": "is left out, because better rows have filled its group",
    "too_deep": f"is not among the best {DEEPEST:,} rows",
}


@dataclass(frozen=True)
class Placement:
    """Where a search puts one row. Printed, it is a sentence or two.

    Attributes:
        plain_rank: its place by plain distance among all the rows, from 1.
        explanation: that of ``explain=True``, if the row has a place.
    """

    id: int | str
    status: Status
    plain_distance: float | None = None
    plain_rank: int | None = None
    explanation: Explanation | None = None

    @property
    def rank(self) -> int | None:
        """Its place from 1, or None if no page has it."""
        return None if self.explanation is None else self.explanation.rank

    def __str__(self) -> str:
        text = f"Row {self.id!r} {_SENTENCES[self.status]}"
        if self.explanation is not None:
            text += f", at rank {self.rank:,} (reason: {self.explanation.reason})"
        if self.plain_distance is not None:
            text += (
                f". Its plain distance is {self.plain_distance:.4g}, and its plain rank {self.plain_rank:,}"
            )
        return text + "."


def placement_of(ids: Array, request: Request, source: Source, query: Query | None) -> Placement:
    """Where the request puts the row whose id is the only one of ``ids``."""
    assert source.view is not None
    scope = scope_of(request._replace(k=DEEPEST, offset=0, explain=True), source, query)
    stored = source.view.fetch(ids, vectors=True)
    if len(stored.ids) == 0:
        return Placement(ids.item(), "missing")
    ids = stored.ids[:1]  # as the store spells it
    measured = match(scope.contents, scope.query, stored)
    explanation = None
    status: Status
    if request.where is not None and len(source.view.fetch(ids, request.where).ids) == 0:
        status = "filtered"
    elif ids.item() in scope.excluded_ids:
        status = "excluded"
    elif len(measured.ids) and not scope.is_near(measured.exact)[0]:
        status = "too_far"
    else:
        status, explanation = _ranked(ids, scope)
    if explanation is not None and not request.offset < explanation.rank <= request.end:
        status = "other_page"
    if len(measured.ids) == 0:
        return Placement(ids.item(), "no_vector" if status == "too_deep" else status, explanation=explanation)
    plain_rank = 1 + np.count_nonzero(scope.plain_rivals() < measured.distances[0])
    return Placement(ids.item(), status, float(measured.exact[0]), int(plain_rank), explanation)


def _ranked(ids: Array, scope: Scope) -> tuple[Status, Explanation | None]:
    order = Order(signals_in(scope))
    ungrouped = order.first(DEEPEST)
    ranking = best_rows(lambda depth: ungrouped.pick(slice(depth)), scope)
    place = int(positions_in(ranking.ids, ids)[0])
    explanations = (
        explanations_of(ranking.pick(slice(place, place + 1)), place, order, scope) if place >= 0 else []
    )
    order.close()
    if explanations:
        return "returned", explanations[0]
    return "group_full" if ids.item() in ungrouped.ids.tolist() else "too_deep", None

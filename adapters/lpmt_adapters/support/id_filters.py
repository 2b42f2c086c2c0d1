"""Filters for stores that hold only ids and vectors: a predicate on the id, or a collection of ids."""

import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lpmt_adapters.support.exact import exact_search
from lpmt_plugin import InputError
from lpmt_plugin.extension import Array, as_ids
from lpmt_plugin.inputs.ids import join_ids
from lpmt_plugin.store import LIST_TESTS, OPERATORS, Condition, Junction, Metric, StoreView

COMPARISONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

NEGATIONS = {"!=": "=", "not in": "in", "not contains": "contains"}
"""A row passes one of these if its value is not null and fails the other."""

JUNCTIONS: Mapping[str, Callable[[Any, Any], Any]] = {"and": operator.and_, "or": operator.or_}

FEW_IDS = 2048
"""Up to this many allowed ids, measuring each beats a graph search that must step over all the others."""


class IdFilter(NamedTuple):
    """A checked ``where``."""

    passes: Callable[[Any], Any]
    few: Array | None = None
    """All the allowed ids, if they are known and few."""

    def mask(self, ids: Array) -> Array:
        return np.fromiter(map(self.passes, ids.tolist()), np.bool_, len(ids))


def id_filter(where: Any) -> IdFilter | None:
    if where is None or isinstance(where, IdFilter):
        return where
    if callable(where):
        return IdFilter(partial(_asked, where))
    if isinstance(where, str | bytes) or not isinstance(where, Iterable):
        raise InputError(
            f"This store has no SQL. A filter is a function of the id, or a set of ids; got {where!r:.60}."
        )
    return _listed(where if isinstance(where, set | frozenset | range) else set(as_ids(where).tolist()))


def _listed(ids: Collection[Any]) -> IdFilter:
    return IdFilter(ids.__contains__, as_ids(ids) if len(ids) <= FEW_IDS else None)


def _id_test(column: str, sign: str, value: Any) -> IdFilter:
    refuse_columns([] if column == "id" else [column])
    if sign not in (*COMPARISONS, *LIST_TESTS):
        raise InputError(
            f"This store has only ids, which are never lists or null, so a filter cannot use {sign!r}."
        )
    values = set(value) if sign in LIST_TESTS else {value}
    if not all(type(each) is int for each in values):
        raise InputError(f"This store's ids are integers, so it cannot compare them with {value!r:.60}.")
    if sign == "not in":
        return IdFilter(lambda id_: id_ not in values)
    return _listed(values) if sign in ("=", "in") else IdFilter(lambda id_: COMPARISONS[sign](id_, value))


def _asked(predicate: Callable[[Any], Any], id_: Any) -> bool:
    """A failure in the caller's function must not be taken for one of the store's, or of the index's."""
    try:
        return bool(predicate(id_))
    except Exception as error:
        raise InputError(f"The filter raised {error!r} for the id {id_!r}.") from error


def passing(ids: Array, where: Any) -> Array:
    """Those of ``ids`` that the filter allows."""
    allowed = id_filter(where)
    return ids if allowed is None else ids[allowed.mask(ids)]


class IdOnlyView(StoreView):
    """The part of a view that all stores share which hold only integer ids and vectors, in memory."""

    durable = False
    operators = OPERATORS

    def compile_filter(self, conditions: Sequence[Condition]) -> IdFilter:
        return self.join_filters("and", [_id_test(*condition) for condition in conditions])

    def join_filters(self, junction: Junction, filters: Sequence[IdFilter]) -> IdFilter:
        if len(filters) == 1:
            return filters[0]
        combine = all if junction == "and" else any
        joined = IdFilter(lambda id_: combine(each.passes(id_) for each in filters))
        listed = [each.few for each in filters if each.few is not None]
        if not listed or (junction == "or" and len(listed) < len(filters)):
            return joined
        return _listed({id_ for few in listed for id_ in few.tolist() if joined.passes(id_)})

    def id_filter(self, where: Any) -> Callable[[Array], Array] | None:
        allowed = id_filter(where)
        return allowed and allowed.mask

    def passing_ids(self, where: Any = None) -> Array:
        allowed = id_filter(where)
        if allowed is not None and allowed.few is not None:
            return self.fetch(allowed.few).ids
        return join_ids([passing(batch.ids, allowed) for batch in self.scan()])

    def search_exactly(self, query: Array, k: int, allowed: IdFilter | None, metric: Metric) -> Array:
        """The ids of the nearest rows that a filter allows, by brute force."""
        if allowed is not None and allowed.few is not None:
            return exact_search([self.fetch(allowed.few, vectors=True)], query, k, metric)
        batches = self.scan()
        if allowed is not None:
            batches = (batch._replace(nulls=~allowed.mask(batch.ids)) for batch in batches)
        return exact_search(batches, query, k, metric)


def refuse_columns(names: Sequence[str] | None) -> None:
    if names:
        raise InputError(
            f"There is no column {names[0]!r}: this store holds only ids and vectors. "
            "Give labels as a file or a mapping keyed by id, and filter on 'id'."
        )

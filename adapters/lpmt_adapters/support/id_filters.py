"""Filters for stores that hold only ids and vectors: a predicate on the id, or a collection of ids."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lpmt_adapters.support.exact import exact_search
from lpmt_plugin import InputError
from lpmt_plugin.extension import Array, as_ids
from lpmt_plugin.inputs.ids import join_ids
from lpmt_plugin.store import Condition, Metric, StoreView

COMPARISONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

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
    allowed = where if isinstance(where, set | frozenset | range) else set(as_ids(where).tolist())
    return IdFilter(allowed.__contains__, as_ids(allowed) if len(allowed) <= FEW_IDS else None)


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

    def compile_filter(self, conditions: Sequence[Condition]) -> IdFilter:
        refuse_columns([column for column, _, _ in conditions if column != "id"])
        for _, sign, value in conditions:
            if sign != "in" and sign not in COMPARISONS:
                raise InputError(
                    f"This store has only ids, which are never lists or null, so a filter cannot use {sign!r}."
                )
            if not all(type(each) is int for each in (value if sign == "in" else [value])):
                raise InputError(
                    f"This store's ids are integers, so it cannot compare them with {value!r:.60}."
                )
        sets = [
            set(value) if sign == "in" else {value} for _, sign, value in conditions if sign in ("in", "=")
        ]
        tests = [(COMPARISONS[sign], value) for _, sign, value in conditions if sign not in ("in", "=")]

        def passes(id_: int) -> bool:
            return all(test(id_, value) for test, value in tests)

        listed = id_filter(set(filter(passes, set.intersection(*sets)))) if sets else None
        return listed or IdFilter(passes)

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

"""Gives each filter two forms: Chroma's own, for a search, and a test in Python, for records that have been read.

Chroma's own cannot say everything. It has no test for null, its "not equal" passes a missing key, and it orders only
numbers. It also cuts the fraction off a number before it compares that with an integer, so 1 passes ">= 1.5".
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from chromadb.api.types import validate_where

from lpmt_adapters.chroma.calls import own_errors
from lpmt_adapters.support.id_filters import COMPARISONS, NEGATIONS
from lpmt_adapters.support.own_ids import OWN_ID
from lpmt_plugin import InputError
from lpmt_plugin.store import LIST_TESTS, NULL_TESTS, Condition, Junction

DOCUMENT = "#document"

Record = Mapping[str, Any]
"""A record's metadata, with its id and its text under ``#id`` and ``#document``."""

_NATIVE = {"=": "$eq", "<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte", "contains": "$contains"}
_SIGNS = {"$in": "in"} | {operator: sign for sign, operator in _NATIVE.items()}
_OPPOSITES = {"$ne": "$eq", "$nin": "$in", "$not_contains": "$contains"}
_INCLUSIVE = {"<": "<=", ">": ">="}


class ChromaFilter(NamedTuple):
    """Chroma's two filters, and a set of ids. A row must pass them all."""

    where: dict[str, Any] | None = None
    where_document: dict[str, Any] | None = None
    ids: frozenset[str] | None = None
    passes: Callable[[Record], bool] | None = None
    """A test of one record. It stands for ``where``, and for all of a filter that was compiled from conditions."""
    is_exact: bool = True
    """Whether the first three fields say it all. If not, they only narrow the rows that ``passes`` decides on."""

    @staticmethod
    def of(where: Any) -> "ChromaFilter":
        """Any filter that a caller may give, with ``passes`` filled in if it has a ``where``."""
        if not isinstance(where, ChromaFilter | dict | None):
            raise InputError(
                f'A Chroma filter is a dict, such as {{"year": 2024}}; got {type(where).__name__}.'
            )
        given = where if isinstance(where, ChromaFilter) else ChromaFilter(where)
        if given.passes or not given.where:
            return given
        with own_errors():
            validate_where(given.where)
        return joined("and", [_from_where(given.where), given._replace(where=None)])

    def arguments(self) -> dict[str, Any]:
        return {"where": self.where or None, "where_document": self.where_document or None}


def compile_conditions(conditions: Sequence[Condition]) -> ChromaFilter:
    """``#id`` is the record's id, ``#document`` its text, and any other column a key of its metadata."""
    return joined("and", [_compiled(*condition) for condition in conditions])


def joined(junction: Junction, filters: Sequence[ChromaFilter]) -> ChromaFilter:
    passes = partial(_pass, all if junction == "and" else any, filters)
    is_exact = all(each.is_exact for each in filters)
    tests = [each.where for each in filters if each.where]
    texts = [each.where_document for each in filters if each.where_document]
    listed = [each.ids for each in filters if each.ids is not None]
    if junction == "and":
        ids = frozenset.intersection(*listed) if listed else None
        return ChromaFilter(_joined("$and", tests), _joined("$and", texts), ids, passes, is_exact)
    where = _joined("$or", tests) if len(tests) == len(filters) else None
    return ChromaFilter(where, None, None, passes, is_exact and bool(where) and not (texts or listed))


def _from_where(where: dict[str, Any]) -> ChromaFilter:
    """The two forms of a valid filter in Chroma's own syntax."""
    ((key, test),) = where.items()
    if key in ("$and", "$or"):
        return joined("and" if key == "$and" else "or", [_from_where(each) for each in test])
    ((operator, value),) = test.items() if isinstance(test, dict) else [("$eq", test)]
    if operator not in _OPPOSITES:
        return _compiled(key, _SIGNS[operator], value)
    written = {key: {_OPPOSITES[operator]: value}}
    opposite = _from_where(written)
    # Chroma's negation is right only if the opposite is right as it was written.
    is_exact = opposite.is_exact and opposite.where == written
    return ChromaFilter(where if is_exact else None, passes=partial(_fails, opposite), is_exact=is_exact)


def _compiled(column: str, sign: str, value: Any) -> ChromaFilter:
    if column.startswith(("$", "#")) and column not in (OWN_ID, DOCUMENT):
        raise InputError(f"A Chroma filter cannot apply {sign!r} to {column!r}.")
    values = value if sign in LIST_TESTS else [value]
    if column == OWN_ID:
        values = list(map(str, values))
    elif sign not in NULL_TESTS and not all(isinstance(each, str | int | float) for each in values):
        raise InputError(f"A Chroma filter takes texts, numbers and booleans; got {value!r:.60}.")
    typed = frozenset((_kind(each), each) for each in values)
    test = ChromaFilter(passes=partial(_meets, column, sign, typed))
    if column == OWN_ID and sign in ("=", "in"):
        return test._replace(ids=frozenset(values))
    if (column, sign) == (DOCUMENT, "contains"):
        return test._replace(where_document={"$contains": value})
    if column.startswith("#") or not values:
        return test._replace(is_exact=False)
    if sign == "contains" and _kind(value) is float and abs(value) < 2**53 and value % 1 == 0:
        # In a list, Chroma tells 1 from 1.0.
        return test._replace(where={"$or": [{column: {"$contains": kind(value)}} for kind in (int, float)]})
    if sign != "contains" and any(isinstance(each, float) and each % 1 for each in values):
        # With the bound included, Chroma passes too many rows and never too few.
        test = test._replace(is_exact=False)
        sign = _INCLUSIVE.get(sign, sign)
    if sign == "in":
        # Chroma wants all the values of a list to have one type.
        lists = [[each for each in values if type(each) is kind] for kind in set(map(type, values))]
        return test._replace(where=_joined("$or", [{column: {"$in": each}} for each in lists]))
    if sign in ("=", "contains") or (sign in _NATIVE and _kind(value) is float):
        return test._replace(where={column: {_NATIVE[sign]: value}})
    return test._replace(is_exact=False)


def _kind(value: Any) -> type:
    """Values are compared only within a kind. All numbers are one kind, and booleans another."""
    if isinstance(value, bool):
        return bool
    return float if isinstance(value, int | float) else str


def _pass(combine: Callable[[Any], bool], filters: Sequence[ChromaFilter], record: Record) -> bool:
    return combine(each.passes is None or each.passes(record) for each in filters)


def _fails(opposite: ChromaFilter, record: Record) -> bool:
    return not _pass(all, [opposite], record)


def _meets(column: str, sign: str, typed: frozenset[tuple[type, Any]], record: Record) -> bool:
    """Whether a record meets one condition, whose values each come with their kind."""
    cell = record.get(column)
    if cell is None or sign in NULL_TESTS:
        return sign == ("is null" if cell is None else "is not null")
    if sign in NEGATIONS:
        return not _meets(column, NEGATIONS[sign], typed, record)
    if sign == "contains" and column == DOCUMENT:
        return any(str(value) in cell for _, value in typed)
    if isinstance(cell, list):
        return sign == "contains" and any((_kind(each), each) in typed for each in cell)
    if sign in ("=", "in"):
        return (_kind(cell), cell) in typed
    return sign in COMPARISONS and any(
        kind is _kind(cell) and COMPARISONS[sign](cell, value) for kind, value in typed
    )


def _joined(operator: str, tests: list[Any]) -> Any:
    return {operator: tests} if len(tests) > 1 else next(iter(tests), None)

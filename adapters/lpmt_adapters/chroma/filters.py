"""Turns structured conditions into Chroma's own filter."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lpmt_adapters.support.own_ids import OWN_ID
from lpmt_plugin import InputError
from lpmt_plugin.store import Condition

_OPERATORS = {
    "=": "$eq",
    "!=": "$ne",
    "<": "$lt",
    "<=": "$lte",
    ">": "$gt",
    ">=": "$gte",
    "contains": "$contains",
}


class ChromaFilter(NamedTuple):
    """Chroma's two filters, and the tests of ids that those cannot express. A row must pass them all."""

    where: dict[str, Any] | None = None
    where_document: dict[str, Any] | None = None
    ids: frozenset[str] | None = None
    excluded_ids: frozenset[str] = frozenset()

    @staticmethod
    def of(where: Any) -> "ChromaFilter":
        if not isinstance(where, ChromaFilter | dict | None):
            raise InputError(
                f'A Chroma filter is a dict, such as {{"year": 2024}}; got {type(where).__name__}.'
            )
        return where if isinstance(where, ChromaFilter) else ChromaFilter(where)

    def arguments(self) -> dict[str, Any]:
        return {"where": self.where or None, "where_document": self.where_document or None}

    def allows(self, id_: str) -> bool:
        return id_ not in self.excluded_ids and (self.ids is None or id_ in self.ids)


def compile_conditions(conditions: Sequence[Condition]) -> ChromaFilter:
    """``#id`` is the record's id, ``#document`` its text, and any other column a key of its metadata."""
    tests, texts, allowed, excluded = [], [], [], set[str]()
    for column, sign, value in conditions:
        values = value if sign == "in" else [value]
        if column == OWN_ID and sign == "!=":
            excluded.add(str(value))
        elif column == OWN_ID and sign in ("=", "in"):
            allowed.append(frozenset(map(str, values)))
        elif (column, sign) == ("#document", "contains"):
            texts.append({"$contains": value})
        elif column.startswith(("$", "#")) or sign not in (*_OPERATORS, "in"):
            raise InputError(f"A Chroma filter cannot apply {sign!r} to {column!r}.")
        elif not values:
            allowed.append(frozenset())
        elif sign == "in":
            # Chroma wants all the values of a list to have one type.
            lists = [[each for each in values if type(each) is kind] for kind in set(map(type, values))]
            tests.append(_joined("$or", [{column: {"$in": each}} for each in lists]))
        else:
            tests.append({column: {_OPERATORS[sign]: value}})
    ids = frozenset.intersection(*allowed) if allowed else None
    return ChromaFilter(_joined("$and", tests), _joined("$and", texts), ids, frozenset(excluded))


def _joined(operator: str, tests: list[Any]) -> Any:
    return {operator: tests} if len(tests) > 1 else next(iter(tests), None)

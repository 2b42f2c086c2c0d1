"""The filter language of every store: conditions joined by and, or and not. Values are always data, never code.

Nulls follow SQL: a null passes ``is null`` and no other condition, negated or not. So every condition has an exact
opposite, ``~`` is worked out at once by De Morgan's laws, and a store only ever sees "and" and "or".
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from lpmt_plugin.errors import InputError

Operator: TypeAlias = Literal[
    "=", "!=", "<", ">=", ">", "<=", "in", "not in", "contains", "not contains", "is null", "is not null"
]
"""Each stands beside its opposite. ``contains`` tests a list for one value."""

Junction: TypeAlias = Literal["and", "or"]

OPERATORS: tuple[Operator, ...] = get_args(Operator)
OPPOSITES = {sign: OPERATORS[place ^ 1] for place, sign in enumerate(OPERATORS)}
NULL_TESTS = ("is null", "is not null")
LIST_TESTS = ("in", "not in")

MAX_CONDITIONS = 512
MAX_NESTING = 8

_TOO_DEEP = f"The filter is nested deeper than the limit of {MAX_NESTING} levels."
_NO_TRUTH = "Join conditions with &, | and ~. Python's and, or and not would drop one, so they are refused."


class Condition(NamedTuple):
    """One test in a filter. Join several with ``&``, ``|`` and ``~``, or put them in a list, which means "and"."""

    column: str
    operator: Operator
    value: Any = None

    def __and__(self, other: "Filter") -> "Filter":
        return joined("and", [self, other])

    def __or__(self, other: "Filter") -> "Filter":
        return joined("or", [self, other])

    def __invert__(self) -> "Condition":
        return self._replace(operator=OPPOSITES[self.checked().operator])

    def __bool__(self) -> bool:
        raise InputError(_NO_TRUTH)

    def is_well_formed(self) -> bool:
        """Whether the value is a list for ``in``, nothing for a test for null, and otherwise a single value."""
        if self.operator in NULL_TESTS:
            return self.value is None
        if self.operator in LIST_TESTS:
            return isinstance(self.value, list) and not {type(None), list, dict} & set(map(type, self.value))
        return not isinstance(self.value, list | dict | None)

    def checked(self) -> "Condition":
        """The same condition, with a list for any other collection, and Python's values for NumPy's."""
        column, sign, value = self
        if sign not in OPERATORS:
            raise InputError(f"A filter has no operator {sign!r:.60}. It has: {', '.join(OPERATORS)}.")
        is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes | dict)
        plain = self._replace(value=list(map(_plain, value)) if is_collection else _plain(value))
        if not (isinstance(column, str) and plain.is_well_formed()):
            raise InputError(
                f"Cannot use the filter {self!r:.200}. It needs a column's name. 'in' and 'not in' take a list, "
                "'is null' and 'is not null' no value, and the others one value. No value may be null."
            )
        return plain


@dataclass(frozen=True)
class Group:
    """Filters of which a row must pass all, or one. ``joined`` makes it."""

    junction: Junction
    parts: tuple["Filter", ...]
    nesting: int
    size: int

    def __and__(self, other: "Filter") -> "Filter":
        return joined("and", [self, other])

    def __or__(self, other: "Filter") -> "Filter":
        return joined("or", [self, other])

    def __invert__(self) -> "Filter":
        return joined("or" if self.junction == "and" else "and", [~part for part in self.parts])

    def __bool__(self) -> bool:
        raise InputError(_NO_TRUTH)


Filter: TypeAlias = Condition | Group


def joined(junction: Junction, filters: Iterable[Filter]) -> Filter:
    """One filter from one or more. A group with the same junction is merged in, so a chain does not nest."""
    parts: list[Filter] = []
    for each in filters:
        if not isinstance(each, Filter):
            raise InputError(f"Only conditions can be joined with conditions; got {each!r:.60}.")
        parts += each.parts if isinstance(each, Group) and each.junction == junction else [each]
    groups = [part for part in parts if isinstance(part, Group)]
    nesting = 1 + max((group.nesting for group in groups), default=0)
    size = len(parts) + sum(group.size - 1 for group in groups)
    if nesting > MAX_NESTING:
        raise InputError(_TOO_DEEP)
    if size > MAX_CONDITIONS:
        raise InputError(
            f"The filter passes the limit of {MAX_CONDITIONS:,} conditions. Use 'in' for many values."
        )
    return parts[0] if len(parts) == 1 else Group(junction, tuple(parts), nesting, size)


def as_filter(where: Any) -> Filter | None:
    """``where`` as one filter, if it is written in this language. None if it is a store's own."""
    if isinstance(where, Filter):
        return where
    is_listed = isinstance(where, list | tuple) and where and isinstance(where[0], Filter)
    return joined("and", where) if is_listed else None


def conditions_in(where: Filter) -> Iterator[Condition]:
    if isinstance(where, Condition):
        yield where
    else:
        for part in where.parts:
            yield from conditions_in(part)


def with_conditions(where: Filter, change: Callable[[Condition], Condition]) -> Filter:
    """The same filter, with each condition changed."""
    if isinstance(where, Condition):
        return change(where)
    return joined(where.junction, [with_conditions(part, change) for part in where.parts])


def filter_to_json(where: Filter) -> Any:
    """The form that ``filter_from_json`` reads."""
    if isinstance(where, Condition):
        return where.checked()._asdict()
    parts = list(map(filter_to_json, where.parts))
    return parts if where.junction == "and" else {"or": parts}


def filter_from_json(value: Any, nesting: int = 0) -> Filter:
    """Read ``{"column", "operator", "value"}``, ``{"and": […]}``, ``{"or": […]}``, ``{"not": …}`` or a list."""
    if nesting > MAX_NESTING:
        raise InputError(_TOO_DEEP)
    match {"and": value} if isinstance(value, list) else value:
        case {"and": [_, *_] as parts, **others} if not others:
            return joined(
                "and", [filter_from_json(part, nesting + 1) for part in parts[: MAX_CONDITIONS + 1]]
            )
        case {"or": [_, *_] as parts, **others} if not others:
            return joined("or", [filter_from_json(part, nesting + 1) for part in parts[: MAX_CONDITIONS + 1]])
        case {"not": part, **others} if not others:
            return ~filter_from_json(part, nesting + 1)
        case {"column": _, "operator": _, **others} if others.keys() <= {"value"}:
            return Condition(**value).checked()
    raise InputError(
        f"Cannot read the filter {value!r:.100}. A filter is never SQL. It is {{column, operator, value}}, a list of "
        "filters, {and: [filters]}, {or: [filters]} or {not: filter}, and no list of filters is empty."
    )


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value

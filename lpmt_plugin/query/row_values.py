"""Where an option finds a value for each row: in a column, or from the row's id."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from lpmt_plugin.errors import InputError


class DerivedKey(NamedTuple):
    """A value that is worked out from a column's cell, such as a key within a JSON text."""

    column: str
    value_of: Callable[[Any], Any]


RowValue: TypeAlias = str | DerivedKey | Mapping[Any, Any] | Callable[[Any], Any]
"""A column's name, a key that is derived from a column, or a mapping or a function from the id."""


def check_row_value(name: str, by: object) -> None:
    if not (callable(by) or isinstance(by, DerivedKey | Mapping) or (isinstance(by, str) and by)):
        raise InputError(
            f"{name} must be a column's name, or a mapping or a function of the id; got {by!r:.60}."
        )


def columns_of(sources: Iterable[RowValue]) -> list[str]:
    """The columns that ``values_of`` reads for these."""
    return [by if isinstance(by, str) else by.column for by in sources if isinstance(by, str | DerivedKey)]


def values_of(
    by: RowValue, ids: Callable[[], Iterable[Any]], column: Callable[[str], Iterable[Any]]
) -> list[Any]:
    """Each row's value or None, given ways to read the rows' ids and their cells in a column."""
    if isinstance(by, DerivedKey):
        return list(map(by.value_of, column(by.column)))
    if isinstance(by, str):
        return list(column(by))
    value_of = by.get if isinstance(by, Mapping) else by
    return [None if id_ is None else value_of(id_) for id_ in ids()]

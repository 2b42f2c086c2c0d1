"""Finds a table's id and vector columns, and checks the names that users give."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.tables import missing_column


def require_columns(wanted: Iterable[str], names: Collection[str], holder: str) -> None:
    for name in wanted:
        if name not in names:
            raise missing_column(name, names, holder)


def pick_vector_column(given: str | None, fitting: Sequence[str], names: Collection[str], holder: str) -> str:
    """The column that was named; else the one called ``vector``; else the only one that holds vectors."""
    if given is None and "vector" not in names and len(fitting) > 1:
        raise InputError(
            f"There are several vector columns in {holder}: {', '.join(fitting)}. "
            "Name one with vector_column (--vector-column)."
        )
    name = given or (fitting[0] if fitting and "vector" not in names else "vector")
    require_columns([name], names, holder)
    return name


def arrow_vector_column(given: str | None, schema: pa.Schema, holder: str) -> str:
    """``pick_vector_column`` among the lists of floats."""
    fitting = [
        field.name for field in schema if pa.types.is_floating(getattr(field.type, "value_type", pa.null()))
    ]
    return pick_vector_column(given, fitting, schema.names, holder)


def loose_table(cells: Mapping[str, list[Any]]) -> pa.Table:
    """Python values as Arrow columns, for stores whose values need not have one type.

    Where single values and lists are mixed, as tags often are, all become lists. Any other mix becomes JSON text.
    """

    def column(values: list[Any]) -> pa.Array:
        if any(isinstance(value, list) for value in values):
            values = [value if value is None or isinstance(value, list) else [value] for value in values]
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):
            return pa.array([None if value is None else json.dumps(value, default=str) for value in values])

    return pa.table({name: column(values) for name, values in cells.items()})

"""Columns whose values need not have one type, as in a store with no schema."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lpmt_plugin._util.arrays import Array

if TYPE_CHECKING:
    import pyarrow as pa


def loose_table(cells: Mapping[str, list[Any]]) -> "pa.Table":
    """Python values as Arrow columns.

    Where single values and lists are mixed, as tags often are, all become lists. Any other mix becomes JSON text.
    """
    import pyarrow as pa

    def column(values: list[Any]) -> pa.Array:
        if any(isinstance(value, list) for value in values):
            values = [value if value is None or isinstance(value, list) else [value] for value in values]
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):
            return pa.array([None if value is None else json.dumps(value, default=str) for value in values])

    return pa.table({name: column(values) for name, values in cells.items()})


def joined_tables(tables: "Sequence[pa.Table]") -> "pa.Table":
    """Tables with the same column names, end to end. Each may have given a column another type."""
    import pyarrow as pa

    if all(table.schema == tables[0].schema for table in tables[1:]):
        return tables[0] if len(tables) == 1 else pa.concat_tables(tables)
    names = tables[0].column_names
    return loose_table(
        {name: [cell for table in tables for cell in table[name].to_pylist()] for name in names}
    )


def arrow_numbers(values: Array) -> "pa.Array":
    """An array of numbers as Arrow, without the inference that makes ``pa.array`` slow for a few rows."""
    import pyarrow as pa

    return pa.Array.from_buffers(
        pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values.ravel())]
    )


def take_rows(table: "pa.Table", positions: Array) -> "pa.Table":
    """``table.take(positions)``, with less overhead."""
    import pyarrow.compute as pc

    return pc.call_function("take", [table, arrow_numbers(positions)])

"""Columns whose values need not have one type, as in a store with no schema."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from lpmt_plugin.kernels.arrays import Array

if TYPE_CHECKING:
    import pyarrow as pa


def loose_table(cells: Mapping[str, list[Any]]) -> "pa.Table":
    """Python values as Arrow columns that give the same values back. Only whole numbers beside floats become floats."""
    import pyarrow as pa

    from lpmt_plugin.inputs.mixed_values import mixed_array

    def column(values: list[Any]) -> pa.Array:
        if _have_one_type(values):
            with suppress(pa.ArrowException, OverflowError):
                return pa.array(values)
        return mixed_array(values)

    return pa.table({name: column(values) for name, values in cells.items()})


def _have_one_type(values: list[Any]) -> bool:
    """Arrow itself would take True beside a float for 1.0, also inside a list or a mapping."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {list}:
        return _have_one_type([item for value in values for item in value or ()])
    if kinds == {dict}:
        by_key = defaultdict(list)
        for value in filter(None, values):
            for key, item in value.items():
                by_key[key].append(item)
        return all(map(_have_one_type, by_key.values()))
    return len(kinds) <= 1 or kinds == {int, float}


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

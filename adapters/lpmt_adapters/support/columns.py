"""Finds a table's columns by name or by dotted path, and checks the names that users give."""

from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from lpmt_plugin import InputError
from lpmt_plugin.extension import missing_column


class Field(NamedTuple):
    """A column of an Arrow table, or a field inside one of its structs."""

    path: tuple[str, ...]
    type: pa.DataType


def arrow_fields(schema: Iterable[pa.Field], parent: tuple[str, ...] = ()) -> dict[str, Field]:
    """Every column by its name, then every field of a struct by its dotted path, such as ``metadata.kind``."""
    fields = {".".join((*parent, each.name)): Field((*parent, each.name), each.type) for each in schema}
    for field in list(fields.values()):
        if pa.types.is_struct(field.type):
            for name, inner in arrow_fields(field.type, field.path).items():
                fields.setdefault(name, inner)
    return fields


def arrow_column(table: pa.Table, name: str) -> pa.ChunkedArray | None:
    """The column or struct field with that name, if there is one."""
    if table.schema.get_field_index(name) >= 0:
        return table.column(name)
    field = arrow_fields(table.schema).get(name)
    return field and pc.struct_field(table[field.path[0]], list(field.path[1:]))


def element_type(field: Field) -> pa.DataType:
    """The type of the values in a column of lists, for ``contains``."""
    if not isinstance(field.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        raise not_a_list(".".join(field.path), field.type)
    return field.type.value_type


def not_a_list(name: str, kind: object) -> InputError:
    return InputError(f"The filter 'contains' needs a column of lists, but {name!r} holds {kind}.")


def typed_value(value: Any, kind: pa.DataType) -> Any:
    """A condition's value as SQL reads a literal beside a column of this type.

    19.99 beside a float32 column is the nearest float32, and text beside a date column is a date.
    """
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if is_number and pa.types.is_floating(kind):
        return pa.scalar(float(value)).cast(kind, safe=False)
    if is_number and pa.types.is_decimal(kind):
        return Decimal(repr(value))
    if isinstance(value, str) and pa.types.is_temporal(kind):
        try:
            return pa.scalar(value).cast(kind)
        except pa.ArrowInvalid:
            # Text with no offset means UTC.
            return pa.scalar(value).cast(pa.timestamp("ns")).cast(kind, safe=False)
    return value


def require_columns(wanted: Iterable[str], names: Collection[str], holder: str) -> None:
    for name in wanted:
        if name not in names:
            raise missing_column(name, names, holder)


def pick_vector_column(given: str | None, fitting: Sequence[str], names: Collection[str], holder: str) -> str:
    """The column that was named; else the one called ``vector``; else the only one that holds vectors."""
    # A nested column is taken unasked only if no plain one fits.
    fitting = [name for name in fitting if "." not in name] or fitting
    if given is None and "vector" not in names and len(fitting) > 1:
        raise InputError(
            f"There are several vector columns in {holder}: {', '.join(name or repr(name) for name in fitting)}. "
            "Name one with vector_column (--vector-column)."
        )
    default = fitting[0] if fitting and "vector" not in names else "vector"
    name = default if given is None else given
    require_columns([name], names, holder)
    return name


def arrow_vector_column(given: str | None, schema: pa.Schema, holder: str) -> str:
    """``pick_vector_column`` among the lists of floats."""
    fields = arrow_fields(schema)
    fitting = [
        name
        for name, (_, kind) in fields.items()
        if pa.types.is_floating(getattr(kind, "value_type", pa.null()))
    ]
    return pick_vector_column(given, fitting, fields, holder)

"""Works out a table's ids, dimension and metric."""

from typing import Any

import pyarrow as pa

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.tables import missing_column
from lpmt_plugin.inputs.vectors import arrow_width, as_matrix, check_dimension

ROW_ID = "_rowid"

_RECIPE = (
    "Name an id column with id_column (--id-column). This table's own row ids change on update and on "
    "optimize(), so to add ids run: table.add_columns(pyarrow.table({'id': range(len(table))})), and give each "
    "new row an id from then on."
)


def pick_id_column(table: Any, given: str | None) -> str:
    """The column that was named, or ``id``, or else the row ids if they are stable."""
    schema, name = table.schema, given or "id"
    if name in schema.names:
        kind = schema.field(name).type
        if not (pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string(), pa.string_view())):
            raise InputError(f"Ids must be integers or strings, but the column {name!r} holds {kind}.")
        return name
    missing = missing_column(name, schema.names, f"the table {table.name}")
    if name not in ("id", ROW_ID):
        raise missing
    try:
        # Only a table with stable row ids has this column.
        table.search().select(["_row_created_at_version"]).limit(1).to_arrow()
    except ValueError:
        raise InputError(f"{missing} {_RECIPE}") from None
    return ROW_ID


def vector_dimension(table: Any, column: str) -> int:
    what = f"values of the column {column!r}"
    if (width := arrow_width(table.schema.field(column).type, what)) is not None:
        return check_dimension(width)
    first = table.search().where(f"`{column}` IS NOT NULL").select([column]).limit(1).to_arrow()
    return as_matrix(first[column], None, what)[0].shape[1]


def indexed_metric(table: Any, column: str) -> str | None:
    """The metric of the column's vector index, if it has one."""
    names = [
        index.name for index in table.list_indices() if [c.strip("`") for c in index.columns] == [column]
    ]
    return next(filter(None, (table.index_stats(name).distance_type for name in names)), None)

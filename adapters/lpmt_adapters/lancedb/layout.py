"""Works out a table's ids, dimension, metric and embedding function."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import pyarrow as pa
from lancedb.embeddings import get_registry

from lpmt_adapters.support.columns import arrow_fields
from lpmt_plugin import InputError
from lpmt_plugin.extension import as_matrix, check_dimension, missing_column
from lpmt_plugin.inputs.vectors import arrow_width

ROW_ID = "_rowid"

_FUNCTIONS_KEY = b"embedding_functions"

_RECIPE = (
    "Name an id column with id_column (--id-column). This table's own row ids change on update and on "
    "optimize(), so to add ids run: table.add_columns(pyarrow.table({'id': range(len(table))})), and give each "
    "new row an id from then on."
)


def sql_name(path: tuple[str, ...]) -> str:
    """A column, or a field of a struct, as LanceDB's SQL names it."""
    return ".".join("`" + part.replace("`", "``") + "`" for part in path)


def pick_id_column(table: Any, given: str | None) -> str:
    """The column that was named, or ``id``, or else the row ids if they are stable."""
    fields, name = arrow_fields(table.schema), given or "id"
    if name in fields:
        kind = fields[name].type
        if not (pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string(), pa.string_view())):
            raise InputError(f"Ids must be integers or strings, but the column {name!r} holds {kind}.")
        return name
    missing = missing_column(name, fields, f"the table {table.name}")
    if name not in ("id", ROW_ID):
        raise missing
    try:
        # Only a table with stable row ids has this column.
        table.search().select(["_row_created_at_version"]).limit(1).to_arrow()
    except ValueError:
        raise InputError(f"{missing} {_RECIPE}") from None
    return ROW_ID


def vector_dimension(table: Any, column: str) -> int:
    what, (path, kind) = f"values of the column {column!r}", arrow_fields(table.schema)[column]
    if pa.types.is_fixed_size_list(kind) and kind.value_type == pa.uint8():
        raise InputError(
            f"LanceDB searches the uint8 column {column!r} as packed bits under Hamming distance, which cannot be "
            "reranked. Name a column of floats."
        )
    if (width := arrow_width(kind, what)) is not None:
        return check_dimension(width)
    first = table.search().where(f"{sql_name(path)} IS NOT NULL").select([column]).limit(1).to_arrow()
    return as_matrix(first[column], None, what)[0].shape[1]


def indexed_metric(table: Any, column: str) -> str | None:
    """The metric of the column's vector index, if it has one."""
    names = [
        index.name
        for index in table.list_indices()
        if [c.replace("`", "") for c in index.columns] == [column]
    ]
    return next(filter(None, (table.index_stats(name).distance_type for name in names)), None)


def embedding_function(metadata: Mapping[bytes, bytes] | None, column: str) -> Any:
    """The function that a schema's metadata gives for a vector column, or None."""
    described = (metadata or {}).get(_FUNCTIONS_KEY)
    return described and _parsed_function(described, column)


@lru_cache(maxsize=8)
def _parsed_function(described: bytes, column: str) -> Any:
    """It is kept, since it may load a model."""
    try:
        configuration = get_registry().parse_functions({_FUNCTIONS_KEY: described}).get(column)
    except (KeyError, ValueError) as error:
        raise InputError(
            f"The table's embedding function cannot be made in this process: {error}. "
            "Import the module that registers it, and set the variables that it needs."
        ) from error
    return configuration and configuration.function

"""A PostgreSQL table with a ``vector`` or ``halfvec`` column as a ``VectorStore``."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pgvector import Vector
from psycopg.sql import SQL, Composable, Composed, Identifier

from lpmt_adapters.pgvector.database import Database
from lpmt_adapters.support.columns import loose_table, pick_vector_column, require_columns
from lpmt_plugin._util.arrays import Array
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import ids_of_type
from lpmt_plugin.inputs.vectors import check_dimension
from lpmt_plugin.store import (
    BATCH_ROWS,
    Condition,
    Convention,
    Rows,
    StoreOptions,
    VectorStore,
    checked_metric,
)

_OPERATORS = {"l2": "<->", "cosine": "<=>", "dot": "<#>"}
_CONVENTIONS: Mapping[str, Convention] = {"l2": "euclidean", "cosine": "one_minus_dot", "dot": "negative_dot"}
_OPERATOR_CLASSES = {"l2": "l2", "cosine": "cosine", "ip": "dot"}
_VECTOR_TYPES = ("vector", "halfvec")
_ID_TYPES = {
    "int2": "int8",
    "int4": "int8",
    "int8": "int8",
    "text": "text",
    "varchar": "text",
    "uuid": "uuid",
}
_NATIVE_TYPES = {
    "bool",
    "int2",
    "int4",
    "int8",
    "float4",
    "float8",
    "numeric",
    "text",
    "varchar",
    "date",
    "timestamp",
    "timestamptz",
    "json",
    "jsonb",
}
"""Columns of other types come back as text."""

_COLUMNS = """SELECT attname::text, typname::text, atttypmod FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_INDEXES = """SELECT opcname::text FROM pg_index JOIN pg_opclass ON pg_opclass.oid = indclass[0]
    JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0] WHERE indrelid = to_regclass($1) AND attname = $2"""


class _Bound(NamedTuple):
    """Conditions whose values are sent apart from the SQL."""

    conditions: Sequence[Condition]


class PgVectorStore:
    """Reads a table, and never writes. A filter is an SQL condition, as text or a ``psycopg.sql`` object.

    Args:
        address: a connection URL or string. It is never logged, quoted or stored.
        table: the table's name, or ``schema.name``, in its exact letter case.
        vector_column: ``vector``, or the only column of vectors, by default.
        metric: that of the column's index by default, or l2 if it has none.
    """

    def __init__(
        self,
        address: str,
        table: str,
        id_column: str | None = None,
        vector_column: str | None = None,
        metric: str | None = None,
    ) -> None:
        self._database = Database(address)
        try:
            self._inspect(table, id_column or "id", vector_column, metric)
        except BaseException:
            self.close()
            raise

    def _inspect(self, table: str, id_column: str, vector_column: str | None, metric: str | None) -> None:
        self._table, self._holder = Identifier(*table.split(".", 1)), f"the table {table}"
        described = self._database.rows(_COLUMNS, [self._table.as_string()])
        if not described:
            raise InputError(
                f"There is no table {table!r} in this database. Check its letter case and its schema."
            )
        types = self._types = {name: kind for name, kind, _ in described}
        fitting = [name for name, kind in types.items() if kind in _VECTOR_TYPES]
        self.id_column, self.vector_column = (
            id_column,
            pick_vector_column(vector_column, fitting, types, self._holder),
        )
        require_columns([id_column], types, self._holder)
        if types[id_column] not in _ID_TYPES:
            raise InputError(
                f"Ids must be integers, text or UUIDs, but the column {id_column!r} is {types[id_column]}."
            )
        if self.vector_column not in fitting:
            raise InputError(
                f"The column {self.vector_column!r} is {types[self.vector_column]}, not vector or halfvec."
            )
        self._id_type = _ID_TYPES[types[id_column]]
        self._id_dtype = np.dtype(np.int64 if self._id_type == "int8" else object)
        self._names = {
            "table": self._table,
            "id": Identifier(id_column),
            "id_out": Identifier(id_column) + SQL("::int8" if self._id_type == "int8" else "::text"),
            "vector": Identifier(self.vector_column),
        }
        width = next(width for name, _, width in described if name == self.vector_column)
        if width < 0:
            first = self._database.rows(
                self._sql("SELECT vector_dims({vector}) FROM {table} WHERE {vector} IS NOT NULL LIMIT 1")
            )
            width = first[0][0] if first else 0
        self.dimension = check_dimension(width)

        classes = [
            name for (name,) in self._database.rows(_INDEXES, [self._table.as_string(), self.vector_column])
        ]
        indexed = [
            own
            for key, own in _OPERATOR_CLASSES.items()
            if any(name.endswith(f"_{key}_ops") for name in classes)
        ]
        own = None if metric in indexed or not indexed else indexed[0]
        self.metric = checked_metric(metric or own or "l2", own)
        self.convention = _CONVENTIONS[self.metric]
        self.options: Mapping[str, str] = {
            "table": table,
            "id_column": id_column,
            "vector_column": self.vector_column,
            "metric": self.metric,
        }

    def close(self) -> None:
        self._database.close()

    def count(self) -> int:
        return self._database.rows(self._sql("SELECT count(*) FROM {table}"))[0][0]

    def token(self) -> Hashable:
        """The set of finished transactions. It changes with any write on the server, to this table or another."""
        return self._database.rows("SELECT pg_current_snapshot()::text")[0][0]

    def fingerprint(self) -> str:
        statement = (
            "SELECT to_regclass($1)::oid::text, pg_current_snapshot()::text, "
            "extract(epoch FROM pg_postmaster_start_time())::text"
        )
        return "@".join(
            [
                self.id_column,
                self.vector_column,
                *self._database.rows(statement, [self._table.as_string()])[0],
            ]
        )

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        statement = self._sql(
            "SELECT {fields} FROM {table} AS t ORDER BY t.{id}", fields=self._fields(columns, True)
        )
        for batch in self._database.batches(statement, BATCH_ROWS):
            yield self._rows(batch, columns, True)

    def search(self, queries: Array, k: int, where: Any = None) -> Sequence[Array]:
        test, values = self._where(where, first=3)
        operator, kind = SQL(_OPERATORS[self.metric]), SQL(self._types[self.vector_column])
        distance = self._sql("({vector} {operator} $1::text::{kind})", operator=operator, kind=kind)
        start = self._sql(
            "SELECT {id_out}, {distance} FROM {table} WHERE {vector} IS NOT NULL AND ({test})",
            distance=distance,
            test=test,
        )
        indexed = SQL("{} ORDER BY 2 LIMIT $2").format(start)
        # An iterative scan gives up after hnsw.max_scan_tuples. The sum keeps the planner off the index.
        exact = SQL("{} ORDER BY {} + 0 LIMIT $2").format(start, distance)
        results = []
        for query in queries:
            arguments = [Vector(query).to_text(), k, *values]
            found = self._database.rows(indexed, arguments)
            found = found if len(found) == k else self._database.rows(exact, arguments)
            # A zero vector's cosine distance is NaN.
            nearest = sorted((row for row in found if not np.isnan(row[1])), key=lambda row: row[1])
            results.append(self._ids(nearest))
        return results

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        wanted = ids_of_type(ids, self._id_dtype)[0].tolist()
        if self._id_type != "int8":
            possible = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}" if self._id_type == "uuid" else r"[^\0]*"
            wanted = [id_ for id_ in wanted if re.fullmatch(possible, id_)]
        columns = [name for name in self._types if name != self.vector_column] if columns is None else columns
        test, values = self._where(where, first=2)
        parts = {"fields": self._fields(columns, vectors), "kind": SQL(self._id_type), "test": test}
        statement = self._sql(
            "SELECT {fields} FROM {table} WHERE {id} = ANY($1::{kind}[]) AND ({test})", **parts
        )
        return self._rows(self._database.rows(statement, [wanted, *values]), columns, vectors)

    def compile_filter(self, conditions: Sequence[Condition]) -> Any:
        require_columns([column for column, _, _ in conditions], self._types, self._holder)
        return _Bound(conditions)

    def _sql(self, template: str, **parts: Composable) -> Composed:
        return SQL(template).format(**self._names, **parts)

    def _where(self, where: Any, first: int) -> tuple[Composable, list[Any]]:
        """The condition, and the values of its placeholders, which are numbered from ``first``."""
        if isinstance(where, _Bound):
            forms = {
                "in": "{} = ANY(${})",
                **{sign: f"{{}} {sign} ${{}}" for sign in ("=", "!=", "<", "<=", ">", ">=")},
            }
            numbered = enumerate(where.conditions, start=first)
            tests = [
                SQL(forms[sign]).format(Identifier(column), number) for number, (column, sign, _) in numbered
            ]
            return SQL(" AND ").join([SQL("TRUE"), *tests]), [value for _, _, value in where.conditions]
        if where is not None and not isinstance(where, str | Composable):
            raise InputError(f'A PostgreSQL filter is SQL, such as "price < 20"; got {type(where).__name__}.')
        return where if isinstance(where, Composable) else SQL(where or "TRUE"), []

    def _fields(self, columns: Sequence[str], vectors: bool) -> Composable:
        require_columns(columns, self._types, self._holder)
        fields = [
            self._sql("{id_out}"),
            self._sql("vector_send({vector}::vector)" if vectors else "NULL::bytea"),
        ]
        for name in columns:
            kind = self._types[name]
            as_text = "::text[]" if kind.startswith("_") else "::text"
            fields.append(Identifier(name) + SQL("" if kind.removeprefix("_") in _NATIVE_TYPES else as_text))
        return SQL(", ").join(fields)

    def _ids(self, found: list[Any]) -> Array:
        ids = [row[0] for row in found]
        if None in ids:
            raise InputError("An id is null. Give every row an id.")
        return np.array(ids, self._id_dtype)

    def _rows(self, found: list[Any], columns: Sequence[str], vectors: bool) -> Rows:
        cells = {name: [row[position] for row in found] for position, name in enumerate(columns, start=2)}
        rows = Rows(self._ids(found), columns=loose_table(cells) if columns else None)
        if not vectors:
            return rows
        # The wire form is a 4-byte header, then big-endian float32 values.
        null = bytes(4 + 4 * self.dimension)
        if odd := [row[0] for row in found if len(row[1] or null) != len(null)]:
            raise InputError(
                f"The vector of id {odd[0]!r} does not have dimension {self.dimension}, as the first has."
            )
        values = np.frombuffer(b"".join(row[1] or null for row in found), ">f4").reshape(
            -1, self.dimension + 1
        )
        return rows._replace(
            vectors=values[:, 1:].astype(np.float32), nulls=np.array([not row[1] for row in found], np.bool_)
        )


def open_store(address: str, options: StoreOptions) -> VectorStore:
    """Open ``postgresql://user@host/database``, with the table's name in ``options.table``."""
    if options.table is None:
        raise InputError("Name the PostgreSQL table with --table.")
    return PgVectorStore(address, options.table, options.id_column, options.vector_column, options.metric)

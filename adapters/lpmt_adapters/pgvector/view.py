"""Reads a PostgreSQL relation. Each call is a transaction of its own, so it may see rows newer than the version."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pgvector import Vector
from psycopg.sql import SQL, Composable, Composed, Literal

from lpmt_adapters.pgvector.database import SEARCH_SETTINGS, Database
from lpmt_adapters.pgvector.layout import Layout
from lpmt_adapters.support.columns import not_a_list
from lpmt_adapters.support.id_filters import COMPARISONS
from lpmt_plugin import InputError
from lpmt_plugin.extension import Array, canonical_uuids, ids_of_type, loose_table
from lpmt_plugin.store import (
    BATCH_ROWS,
    NULL_TESTS,
    OPERATORS,
    Changes,
    Condition,
    Junction,
    Matches,
    Rows,
    StoreView,
)

_NATIVE_TYPES = {
    *("bool", "int2", "int4", "int8", "float4", "float8", "numeric", "text", "varchar"),
    *("date", "timestamp", "timestamptz", "json", "jsonb"),
}
"""Columns of other types come back as text."""

_SIGNS = {sign: SQL(sign) for sign in (*COMPARISONS, "in")}


class PgVectorView(StoreView):
    """The version is the relation's files, then ``@``, then the server's set of finished transactions."""

    operators = OPERATORS

    def __init__(self, database: Database, layout: Layout, version: str | None) -> None:
        self._database, self._layout, self.version = database, layout, version
        self._id_dtype = np.dtype(np.int64 if layout.id_type == "int8" else object)

    def count(self) -> int:
        return self._database.rows(self._layout.sql("SELECT count(*) FROM {table}"))[0][0]

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        return self._scan(SQL("ORDER BY 1"), columns)

    def _scan(self, clause: Composable, columns: Sequence[str] = ()) -> Iterator[Rows]:
        fields = self._fields(columns, True)
        statement = self._layout.sql("SELECT {fields} FROM {table} {clause}", fields=fields, clause=clause)
        for batch in self._database.batches(statement, BATCH_ROWS):
            yield self._rows(batch, columns, True)

    def changes(self, since: str) -> Changes | None:
        """Every transaction that had not finished at ``since`` has an id of at least that snapshot's first number."""
        files, _, snapshot = since.rpartition("@")
        files_now, _, now = (self.version or "").rpartition("@")
        if not files or files != files_now:
            return None
        oldest = int(snapshot.partition(":")[0])
        if not 0 <= int(now.partition(":")[0]) - oldest < 2**30:  # a row keeps only 32 bits of the id
            return None
        is_text = self._id_dtype == np.dtype(object)
        joined = "convert_to({id_out}, 'UTF8') || '\\x00'::bytea" if is_text else "int8send({id_out})"
        statement = self._layout.sql(f"SELECT string_agg({joined}, '') FROM {{table}}")
        packed = self._database.rows(statement)[0][0] or b""
        ids = np.array(packed.decode().split("\0")[:-1], object) if is_text else np.frombuffer(packed, ">i8")
        recent = SQL("WHERE age(xmin) <= age({}::xid)").format(Literal(str(oldest % 2**32)))
        return Changes(self._scan(recent), remaining=ids.astype(self._id_dtype))

    def search(
        self, query: Array, k: int, where: Any = None, columns: Sequence[str] = (), vectors: bool = False
    ) -> Matches:
        statement = self._layout.sql(
            "SELECT {fields}, {distance} FROM {table} WHERE {vector} IS NOT NULL AND ({test}\n) "
            "ORDER BY {distance} LIMIT $2",
            fields=self._fields(columns, vectors),
            distance=self._layout.distance,
            test=_test(where),
        )
        found = self._database.rows(statement, [Vector(query).to_text(), k], SEARCH_SETTINGS)
        # A zero vector's cosine distance is NaN.
        found = sorted((row for row in found if row[-1] == row[-1]), key=lambda row: row[-1])
        return Matches(self._rows(found, columns, vectors), np.array([row[-1] for row in found]))

    def passing_ids(self, where: Any = None) -> Array:
        statement = self._layout.sql(
            "SELECT {id_out} FROM {table} WHERE {id} IS NOT NULL AND ({test}\n)", test=_test(where)
        )
        return np.array([id_ for (id_,) in self._database.rows(statement)], self._id_dtype)

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        layout = self._layout
        wanted = ids_of_type(ids, self._id_dtype)[0].tolist()
        if layout.id_type == "uuid":
            wanted = canonical_uuids(wanted)
        elif layout.id_type == "text":
            wanted = [id_ for id_ in wanted if "\0" not in id_]
        if columns is None:
            columns = [name for name in layout.top_columns if name != layout.vector_column]
        parts = {"fields": self._fields(columns, vectors), "kind": SQL(layout.id_type), "test": _test(where)}
        statement = layout.sql(
            "SELECT {fields} FROM {table} WHERE {id} = ANY($1::{kind}[]) AND ({test}\n)", **parts
        )
        return self._rows(self._database.rows(statement, [wanted]), columns, vectors)

    def has_column(self, name: str) -> bool:
        if not (column := self._layout.column(name)).in_json:
            return True
        statement = self._layout.sql("SELECT 1 FROM {table} WHERE {key} IS NOT NULL LIMIT 1", key=column.sql)
        return bool(self._database.rows(statement))

    def compile_filter(self, conditions: Sequence[Condition]) -> Composed:
        """Values are quoted literals, which PostgreSQL types just as it does those in a filter written by hand."""
        return self.join_filters("and", [SQL("TRUE"), *(self._condition(*each) for each in conditions)])

    def join_filters(self, junction: Junction, filters: Sequence[Composable]) -> Composed:
        return SQL(" AND " if junction == "and" else " OR ").join(
            SQL("({})").format(each) for each in filters
        )

    def _condition(self, name: str, sign: str, value: Any) -> Composable:
        if sign.startswith("not "):
            opposite = self._condition(name, sign.removeprefix("not "), value)
            return SQL("{} AND ({}) IS NOT TRUE").format(self._condition(name, "is not null", None), opposite)
        column, values = self._layout.column(name), value if sign == "in" else [value]
        is_json = column.type in ("json", "jsonb")
        if sign in NULL_TESTS:
            held = SQL("NULLIF({}::jsonb, 'null')").format(column.sql) if is_json else column.sql
            return held + SQL(" IS NULL" if sign == "is null" else " IS NOT NULL")
        if sign == "contains":
            if is_json:
                return SQL("{}::jsonb @> {}::jsonb").format(column.sql, Literal(json.dumps([value])))
            if not column.type.startswith("_"):
                raise not_a_list(name, column.type)
            return SQL("{} = ANY({})").format(Literal(value), column.sql)
        if not len(values):
            return SQL("FALSE")
        literals: list[Composable] = [Literal(each) for each in values]
        if column.in_json:
            forms = ("to_jsonb({}::text)" if isinstance(each, str) else "to_jsonb({})" for each in values)
            literals = [SQL(form).format(literal) for form, literal in zip(forms, literals, strict=True)]
        test = SQL("{} {} ({})").format(column.sql, _SIGNS[sign], SQL(", ").join(literals))
        if column.in_json and sign not in ("=", "in"):
            # JSON orders values of different types, and null too, where SQL would not compare them.
            return SQL("{} AND jsonb_typeof({}) = jsonb_typeof({})").format(test, column.sql, literals[0])
        return test

    def _fields(self, columns: Sequence[str], vectors: bool) -> Composable:
        vector = "{extension}.vector_send({vector}::{extension}.vector)" if vectors else "NULL::bytea"
        fields: list[Composable] = [self._layout.sql("{id_out}"), self._layout.sql(vector)]
        for column in map(self._layout.column, columns):
            as_text = "::text[]" if column.type.startswith("_") else "::text"
            fields.append(column.sql + SQL("" if column.type.removeprefix("_") in _NATIVE_TYPES else as_text))
        return SQL(", ").join(fields)

    def _rows(self, found: list[Any], columns: Sequence[str], vectors: bool) -> Rows:
        ids, dimension = [row[0] for row in found], self._layout.dimension
        if None in ids:
            raise InputError("An id is null. Give every row an id.")
        cells = {name: [row[position] for row in found] for position, name in enumerate(columns, start=2)}
        rows = Rows(np.array(ids, self._id_dtype), columns=loose_table(cells) if columns else None)
        if not vectors:
            return rows
        # The wire form is a 4-byte header, then big-endian float32 values.
        null = bytes(4 + 4 * dimension)
        if odd := [row[0] for row in found if len(row[1] or null) != len(null)]:
            raise InputError(
                f"The vector of id {odd[0]!r} does not have dimension {dimension}, as the first has."
            )
        values = np.frombuffer(b"".join(row[1] or null for row in found), ">f4").reshape(-1, dimension + 1)
        return rows._replace(
            vectors=values[:, 1:].astype(np.float32), nulls=np.array([not row[1] for row in found], np.bool_)
        )


def _test(where: Any) -> Composable:
    if where is not None and not isinstance(where, str | Composable):
        raise InputError(f'A PostgreSQL filter is SQL, such as "price < 20"; got {type(where).__name__}.')
    return where if isinstance(where, Composable) else SQL(where or "TRUE")

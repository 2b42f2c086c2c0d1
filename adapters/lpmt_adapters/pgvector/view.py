"""Reads a PostgreSQL relation. Each call is a transaction of its own, so it may see rows newer than the version."""

import json
import math
import time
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
from lpmt_plugin.extension import Array, canonical_uuids, ids_of_type, loose_table, row_blocks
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

_SIGNS = {sign: SQL(sign) for sign in (*COMPARISONS, "in")}


_FEW_ROWS = 128
_REMEMBERED_FILTERS = 1024
_REMEMBERED_SECONDS = 10


class BroadFilters:
    """The filters that lately passed more than a few rows, so that the store is not asked again with each query."""

    def __init__(self) -> None:
        self._seen: dict[str, float] = {}

    def __contains__(self, where: Any) -> bool:
        return time.monotonic() < self._seen.get(repr(where), -math.inf) + _REMEMBERED_SECONDS

    def add(self, where: Any) -> None:
        if len(self._seen) >= _REMEMBERED_FILTERS:
            self._seen = {}
        self._seen[repr(where)] = time.monotonic()


class PgVectorView(StoreView):
    """The version is the relation's files, then ``@``, then the server's set of finished transactions.

    Args:
        written: a test of whether a row may have been written lately. No other row's vector is then read.
    """

    operators = OPERATORS

    def __init__(
        self,
        database: Database,
        layout: Layout,
        broad: BroadFilters,
        version: str | None,
        written: str | None = None,
    ) -> None:
        self._database = database
        self._layout = layout
        self._broad = broad
        self.version = version
        self._written = written
        self._id_dtype = np.dtype(np.int64 if layout.id_type == "int8" else object)

    def count(self) -> int:
        return self._database.rows(self._layout.sql("SELECT count(*) FROM {table}"))[0][0]

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        statement = SQL(
            f"SELECT {self._fields(columns, True)} FROM {self._layout.text('{table}')} ORDER BY 1"
        )
        for batch in self._database.batches(statement, BATCH_ROWS):
            yield self._rows(batch, columns, True)

    def _written_since(self, since: str) -> str | None:
        """SQL for the rows that may have been written after a version, or None if that cannot be told.

        Every transaction that had not finished then has an id of at least that snapshot's first number.
        """
        files, _, snapshot = since.rpartition("@")
        files_now, _, now = (self.version or "").rpartition("@")
        if not files or files != files_now:
            return None
        oldest = int(snapshot.partition(":")[0])
        if not 0 <= int(now.partition(":")[0]) - oldest < 2**30:  # a row keeps only 32 bits of the id
            return None
        return f"age(xmin) <= age('{oldest % 2**32}'::xid)"

    def vouching(self, since: str) -> StoreView:
        return PgVectorView(
            self._database, self._layout, self._broad, self.version, self._written_since(since)
        )

    def changes(self, since: str) -> Changes | None:
        """One pass over the table lists every id, and those of the written rows, which are then fetched."""
        if (written := self._written_since(since)) is None:
            return None
        is_text = self._id_dtype == np.dtype(object)
        joined = "convert_to({id_out}, 'UTF8') || '\\x00'::bytea" if is_text else "int8send({id_out})"
        statement = self._layout.sql(
            f"SELECT string_agg({joined}, ''), string_agg({joined}, '') FILTER (WHERE {written}) FROM {{table}}"
        )
        remaining, ids = (self._unpacked(packed or b"") for packed in self._database.rows(statement)[0])
        ids = np.unique(ids)
        batches = (
            self.fetch(ids[start:stop], vectors=True) for start, stop in row_blocks(len(ids), BATCH_ROWS)
        )
        return Changes(batches, remaining=remaining)

    def _unpacked(self, packed: bytes) -> Array:
        if self._id_dtype == np.dtype(object):
            return np.array(packed.decode().split("\0")[:-1], object)
        return np.frombuffer(packed, ">i8").astype(np.int64)

    def search(
        self, query: Array, k: int, where: Any = None, columns: Sequence[str] = (), vectors: bool = False
    ) -> Matches:
        layout = self._layout
        distance = layout.distance_text
        fields = f"{self._fields(columns, vectors)}, {distance}"
        statement = self._select(fields, "{vector} IS NOT NULL", where, f"ORDER BY {distance} LIMIT $2")
        found = self._database.rows(statement, [Vector(query).to_text(), k], SEARCH_SETTINGS)
        # A zero vector's cosine distance is NaN.
        found = sorted((row for row in found if row[-1] == row[-1]), key=lambda row: row[-1])
        return Matches(self._rows(found, columns, vectors), np.array([row[-1] for row in found]))

    def few_passing(self, where: Any, columns: Sequence[str] = (), vectors: bool = False) -> Rows | None:
        if where in self._broad:
            return None
        statement = self._select(
            self._fields(columns, vectors), "{id} IS NOT NULL", where, f"LIMIT {_FEW_ROWS + 1}"
        )
        if len(found := self._database.rows(statement)) <= _FEW_ROWS:
            return self._rows(found, columns, vectors)
        self._broad.add(where)
        return None

    def _select(self, fields: str, own_test: str, where: Any, ending: str = "") -> Composed:
        """The line break ends any comment in the filter."""
        opening = f"SELECT {fields} FROM {self._layout.text(f'{{table}} WHERE {own_test}')} AND ("
        return Composed([SQL(opening), _test(where), SQL(f"\n) {ending}")])

    def passing_ids(self, where: Any = None) -> Array:
        statement = self._select(self._layout.text("{id_out}"), "{id} IS NOT NULL", where)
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
        statement = self._select(
            self._fields(columns, vectors), f"{{id}} = ANY($1::{layout.id_type}[])", where
        )
        # psycopg takes longer to write a list of numbers than the server does to find their rows.
        listed = f"{{{','.join(map(str, wanted))}}}" if layout.id_type == "int8" else wanted
        return self._rows(self._database.rows(statement, [listed]), columns, vectors)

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

    def _fields(self, columns: Sequence[str], vectors: bool) -> str:
        """The id, the vector and the columns. An empty vector stands for one that is left out, and is not null."""
        vector = "NULL::bytea"
        if vectors:
            vector = self._layout.text("{extension}.vector_send({vector}::{extension}.vector)")
        if vectors and self._written:
            vector = f"CASE WHEN {self._written} THEN {vector} ELSE ''::bytea END"
        return ", ".join([self._layout.text("{id_out}"), vector, *map(self._layout.selected, columns)])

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
        nulls = np.array([not row[1] for row in found], np.bool_)
        unwritten = np.array([row[1] == b"" for row in found], np.bool_) if self._written else None
        return rows._replace(vectors=values[:, 1:].astype(np.float32), nulls=nulls, unwritten=unwritten)


def _test(where: Any) -> Composable:
    if where is not None and not isinstance(where, str | Composable):
        raise InputError(f'A PostgreSQL filter is SQL, such as "price < 20"; got {type(where).__name__}.')
    return where if isinstance(where, Composable) else SQL(where or "TRUE")

"""Works out a relation's columns, and the metric and cast under which its vector index is used."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from psycopg.sql import SQL, Composable, Composed, Identifier, Literal

from lpmt_adapters.pgvector.database import Database
from lpmt_adapters.support.columns import pick_vector_column, require_columns
from lpmt_plugin import InputError
from lpmt_plugin.extension import check_dimension, missing_column
from lpmt_plugin.store import Metric, checked_metric

_OPERATORS = {"l2": "<->", "cosine": "<=>", "dot": "<#>"}
_METRIC_OF_CLASS = {"l2": "l2", "cosine": "cosine", "ip": "dot"}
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
    *("bool", "int2", "int4", "int8", "float4", "float8", "numeric", "text", "varchar"),
    *("date", "timestamp", "timestamptz", "json", "jsonb"),
}
"""Columns of other types come back as text."""

# The columns, then the fields of those with a composite type.
_COLUMNS = """WITH RECURSIVE field AS (
        SELECT ARRAY[attname::text] AS path, atttypid, atttypmod, ARRAY[attnum] AS place FROM pg_attribute
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
    UNION ALL
        SELECT path || inside.attname::text, inside.atttypid, inside.atttypmod, place || inside.attnum
        FROM field JOIN pg_type ON pg_type.oid = field.atttypid JOIN pg_attribute inside ON attrelid = typrelid
        WHERE attnum > 0 AND NOT attisdropped)
    SELECT path, typname::text, nspname::text, atttypmod FROM field JOIN pg_type ON pg_type.oid = atttypid
    JOIN pg_namespace ON pg_namespace.oid = typnamespace ORDER BY cardinality(path), place"""

TREE = """WITH RECURSIVE tree AS (
    SELECT to_regclass($1)::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.to_regclass)"""
"""The relation with all its partitions."""

# For each relation, its kind, and each vector index that uses the column, with whether it is on the bare column.
_INDEXES = f"""{TREE} SELECT relkind::text, opcname::text, indkey[0] = attnum
    FROM tree JOIN pg_class ON pg_class.oid = to_regclass JOIN pg_attribute ON attrelid = pg_class.oid AND attname = $2
    LEFT JOIN (pg_index JOIN pg_opclass ON pg_opclass.oid = indclass[0]
        JOIN pg_am ON pg_am.oid = opcmethod AND amname NOT IN ('btree', 'hash', 'gin', 'brin'))
    ON indrelid = pg_class.oid AND EXISTS (
        SELECT FROM pg_depend WHERE objid = indexrelid AND refobjid = indrelid AND refobjsubid = attnum)"""


class Column(NamedTuple):
    """A column, a field of a composite column, or a key inside a JSON column."""

    sql: Composable
    type: str
    schema: str = ""  # of the type
    width: int = -1
    in_json: bool = False


class Layout:
    """The SQL for one relation's ids, vectors and distances."""

    def __init__(
        self, database: Database, table: str, id_column: str, vector_column: str | None, metric: str | None
    ) -> None:
        self.table, self.holder = Identifier(*table.split(".", 1)), f"the table {table}"
        described = database.rows(_COLUMNS, [self.table.as_string()])
        if not described:
            raise InputError(
                f"There is no table {table!r} in this database. Check its letter case and its schema."
            )
        self.top_columns = [path[0] for path, *_ in described if len(path) == 1]
        self._columns: dict[str, Column] = {}
        for (first, *inner), *kind in described:
            name = SQL(".").join([SQL("({})").format(Identifier(first)), *map(Identifier, inner)])
            self._columns.setdefault(
                ".".join([first, *inner]), Column(name if inner else Identifier(first), *kind)
            )

        fitting = [name for name, column in self._columns.items() if column.type in _VECTOR_TYPES]
        self.id_column = id_column
        self.vector_column = pick_vector_column(vector_column, fitting, self._columns, self.holder)
        require_columns([id_column], self._columns, self.holder)
        self.id, self.vector = self._columns[id_column], self._columns[self.vector_column]
        if self.id.type not in _ID_TYPES:
            raise InputError(
                f"Ids must be integers, text or UUIDs, but the column {id_column!r} is {self.id.type}."
            )
        if self.vector_column not in fitting:
            raise InputError(
                f"The column {self.vector_column!r} is {self.vector.type}, not vector or halfvec."
            )
        self.id_type = _ID_TYPES[self.id.type]
        self._names: Mapping[str, Composable] = {
            "table": self.table,
            "id": self.id.sql,
            "id_out": self.id.sql + SQL("::int8" if self.id_type == "int8" else "::text"),
            "vector": self.vector.sql,
            "extension": Identifier(self.vector.schema),
        }
        self._texts = {name: part.as_string() for name, part in self._names.items()}
        width = self.vector.width
        if width < 0:
            statement = self.sql(
                "SELECT {extension}.vector_dims({vector}) FROM {table} WHERE {vector} IS NOT NULL LIMIT 1"
            )
            width = next((dimension for (dimension,) in database.rows(statement)), 0)
        self.dimension = check_dimension(width)
        self.metric, distance = self._distance(database, metric)
        self.distance_text = distance.as_string()

    def sql(self, template: str, **parts: Composable) -> Composed:
        return SQL(template).format(**self._names, **parts)

    def text(self, template: str) -> str:
        """``sql`` as text, which is far quicker for a statement that every query makes."""
        return template.format_map(self._texts)

    def selected(self, name: str) -> str:
        """The SQL that reads a column."""
        column = self.column(name)
        as_text = "::text[]" if column.type.startswith("_") else "::text"
        return column.sql.as_string() + ("" if column.type.removeprefix("_") in _NATIVE_TYPES else as_text)

    def column(self, name: str) -> Column:
        """The column with that name or dotted path."""
        if name in self._columns:
            return self._columns[name]
        parts = name.split(".")
        for size in range(1, len(parts)):
            outer = self._columns.get(".".join(parts[:size]))
            if outer is not None and outer.type in ("json", "jsonb"):
                keys = SQL(", ").join(map(Literal, parts[size:]))
                return Column(SQL("({}::jsonb #> ARRAY[{}])").format(outer.sql, keys), "jsonb", in_json=True)
        raise missing_column(name, self._columns, self.holder)

    def _distance(self, database: Database, given: str | None) -> tuple[Metric, Composed]:
        """The metric, and the expression for the distance from ``$1`` that lets the planner use an index.

        The planner is asked, because it also sees through views, partitions and casts.
        """
        casts = [None, *(f"{kind}({self.dimension})" for kind in _VECTOR_TYPES)]
        indexed: dict[str, Composed] = {}
        for metric in _OPERATORS:
            for distance in (self._expression(metric, cast) for cast in casts):
                if metric not in indexed and self._uses_index(database, distance):
                    indexed[metric] = distance
        catalogued = database.rows(_INDEXES, [self.table.as_string(), self.vector_column.partition(".")[0]])
        for _, name, is_bare in catalogued:  # a partial index serves only some queries
            if is_bare and (metric := _METRIC_OF_CLASS.get(name.split("_")[-2], "")):
                indexed.setdefault(metric, self._expression(metric, None))
        if given is None and not indexed and any(name or kind not in "rpm" for kind, name, _ in catalogued):
            raise InputError(
                f"The metric of {self.holder} cannot be seen, because it is a view or a foreign table with no index "
                "that a plain search uses, or its index is on another expression. Name it with metric (--metric)."
            )
        own = None if given in indexed else next(iter(indexed), None)
        metric = checked_metric(given or own or "l2", own)
        return metric, indexed.get(metric) or self._expression(metric, None)

    def _expression(self, metric: str, cast: str | None) -> Composed:
        kind = self.sql("{extension}.{kind}", kind=SQL(cast or self.vector.type))
        vector = self.vector.sql if cast is None else SQL("({}::{})").format(self.vector.sql, kind)
        parts = {"left": vector, "sign": SQL(_OPERATORS[metric]), "kind": kind}
        return self.sql("({left} OPERATOR({extension}.{sign}) $1::{kind})", **parts)

    def _uses_index(self, database: Database, distance: Composed) -> bool:
        statement = self.sql(
            "EXPLAIN (FORMAT JSON) SELECT {id} FROM {table} ORDER BY {by} LIMIT 1", by=distance
        )
        settings = ("enable_seqscan = off", "enable_sort = off", "jit = off")
        try:
            return '"Order By"' in json.dumps(database.rows(statement, [str([1] * self.dimension)], settings))
        except InputError:
            return False  # an old pgvector has no halfvec

"""A PostgreSQL table or view with a ``vector`` or ``halfvec`` column as a store."""

from collections.abc import Mapping
from typing import Any

from lpmt_adapters.pgvector.database import Database
from lpmt_adapters.pgvector.layout import TREE, Layout
from lpmt_adapters.pgvector.view import BroadFilters, PgVectorView
from lpmt_plugin import InputError
from lpmt_plugin.store import Convention, Store, StoreOptions, StoreView

_CONVENTIONS: Mapping[str, Convention] = {"l2": "euclidean", "cosine": "one_minus_dot", "dot": "negative_dot"}

# A replica's snapshot does not list the transactions in progress, so it can stay the same while one commits.
_SNAPSHOT = """SELECT extract(epoch FROM pg_postmaster_start_time())::text,
    CASE WHEN NOT pg_is_in_recovery() THEN pg_current_snapshot()::text END"""

# Null unless the rows depend on finished transactions alone. Those of a view, of a foreign table and of a table
# under row-level security may depend on the time, on another server or on the role.
# The columns are part of it, since renaming one changes what is read of every row, and writes none.
_FILES = f"""{TREE} SELECT CASE WHEN bool_and(relkind IN ('r', 'p', 'm') AND NOT row_security_active(oid)) THEN
    md5(string_agg(concat(oid, ' ', relfilenode, ' ', ARRAY(
        SELECT (attnum, attname) FROM pg_attribute WHERE attrelid = oid AND attnum > 0 ORDER BY attnum
    )), ',' ORDER BY oid)) END FROM tree JOIN pg_class ON oid = to_regclass"""


class PgVectorStore(Store):
    """Reads a table or a view, and never writes. A filter is an SQL condition, as text or a ``psycopg.sql`` object.

    A column may be a path into a JSON or composite column, such as ``metadata.kind``.

    Args:
        address: a connection URL or string. It is never logged, quoted or written to an index.
        table: the table's name, or ``schema.name``, in its exact letter case.
        vector_column: ``vector``, or the only column of vectors, by default.
        metric: that of the column's index by default, or l2 for a table that has none.
    """

    def __init__(
        self,
        address: str,
        table: str,
        id_column: str | None = None,
        vector_column: str | None = None,
        metric: str | None = None,
    ) -> None:
        self._address = address
        self._database = Database(address)
        try:
            layout = self._layout = Layout(self._database, table, id_column or "id", vector_column, metric)
        except BaseException:
            self.close()
            raise
        self.id_column = layout.id_column
        self.vector_column = layout.vector_column
        self.uuid_ids = layout.id_type == "uuid"
        self.metric = layout.metric
        self.dimension = layout.dimension
        self.convention = _CONVENTIONS[layout.metric]
        self.options = {
            "table": table,
            "id_column": self.id_column,
            "vector_column": self.vector_column,
            "metric": self.metric,
        }
        self._broad = BroadFilters()
        self._latest: tuple[object, StoreView] = None, PgVectorView(self._database, layout, self._broad, None)

    def __reduce__(self) -> tuple[Any, ...]:
        table = self.options["table"]
        return type(self), (self._address, table, self.id_column, self.vector_column, self.metric)

    def close(self) -> None:
        self._database.close()

    def view(self) -> StoreView:
        """The version changes with any write on the server, to this table or to another."""
        (started, snapshot), (seen, view) = self._database.status(_SNAPSHOT), self._latest
        if (started, snapshot) != seen:
            files = snapshot and self._database.rows(_FILES, [self._layout.table.as_string()])[0][0]
            view = PgVectorView(
                self._database, self._layout, self._broad, files and f"{started} {files}@{snapshot}"
            )
            self._latest = (started, snapshot), view
        return view


def open_store(address: str, options: StoreOptions) -> Store:
    """Open ``postgresql://user@host/database``, with the table's name in ``options.table``."""
    if options.table is None:
        raise InputError("Name the PostgreSQL table with --table.")
    return PgVectorStore(address, options.table, options.id_column, options.vector_column, options.metric)

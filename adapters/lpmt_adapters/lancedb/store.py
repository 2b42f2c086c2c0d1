"""A LanceDB table as a ``VectorStore``."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import reduce
from pathlib import Path
from typing import Any

import lancedb
import numpy as np
import pyarrow as pa
from lancedb.expr import Expr, col, lit

from lpmt_adapters.lancedb import learned_column
from lpmt_adapters.lancedb.handles import follow
from lpmt_adapters.lancedb.layout import ROW_ID, indexed_metric, pick_id_column, vector_dimension
from lpmt_adapters.support.columns import arrow_vector_column, require_columns
from lpmt_adapters.support.exact import exact_search
from lpmt_adapters.support.id_filters import COMPARISONS
from lpmt_plugin._util.arrays import Array
from lpmt_plugin.errors import InputError, LPMTError, StoreUnavailableError
from lpmt_plugin.inputs.ids import as_ids, ids_of_type
from lpmt_plugin.inputs.vectors import as_matrix
from lpmt_plugin.store import (
    BATCH_ROWS,
    Condition,
    Rows,
    StoreOptions,
    VectorStore,
    checked_metric,
    default_convention,
)


@contextmanager
def _own_errors(where: Any = None) -> Iterator[None]:
    try:
        yield
    except LPMTError:
        raise
    except (OSError, ValueError, RuntimeError, pa.ArrowException) as error:
        reason = re.sub(r",? \S+\.rs:\d+:\d+", "", str(error).split("\n")[0])
        if where is not None and not re.search(r"\(IO\)|Not found:|[Oo]bject store", reason):
            raise InputError(f"LanceDB cannot use the filter {str(where)!r:.200}: {reason}") from error
        raise StoreUnavailableError(f"LanceDB could not read the table: {reason}") from error


class LanceDBStore:
    """Wraps a table of LanceDB's synchronous API. A filter is SQL, or a ``lancedb.expr`` expression.

    A local table is always read at its latest version, whoever wrote it. A remote one, or one that is checked out
    at a version, is read as the given handle sees it.

    Args:
        id_column: ``id`` by default. A table without one is keyed by its row ids, if those are stable.
        vector_column: ``vector``, or the only column of vectors, by default.
        metric: that of the table's vector index by default, or LanceDB's default, l2, if it has none.
    """

    def __init__(
        self,
        table: Any,
        id_column: str | None = None,
        vector_column: str | None = None,
        metric: str | None = None,
    ) -> None:
        if not isinstance(table, lancedb.table.Table):
            raise InputError(
                f"Expected a table from lancedb.connect(...).open_table(...); got {type(table).__name__}."
            )
        self.table, self._holder = table, f"the table {table.name}"
        with _own_errors():
            self._handles = follow(table)
            latest = self._handles.current().table
            self.vector_column = arrow_vector_column(vector_column, latest.schema, self._holder)
            self.dimension = vector_dimension(latest, self.vector_column)
            self.id_column = pick_id_column(latest, id_column)
            own, schema = indexed_metric(latest, self.vector_column), latest.schema
        self.metric = checked_metric(metric or own or "l2", own)
        self.convention = default_convention(self.metric)
        self.options: Mapping[str, str] = {
            "id_column": self.id_column,
            "vector_column": self.vector_column,
            "metric": self.metric,
        }
        id_type = pa.uint64() if self.id_column == ROW_ID else schema.field(self.id_column).type
        self._id_dtype = (
            as_ids(pa.array([], id_type)).dtype if pa.types.is_integer(id_type) else np.dtype(object)
        )
        kind = schema.field(self.vector_column).type
        self._searchable = pa.types.is_fixed_size_list(kind) and pa.types.is_floating(kind.value_type)

    def count(self) -> int:
        with _own_errors():
            return self._handles.current().table.count_rows()

    def token(self) -> Hashable:
        return self._handles.current().token

    def fingerprint(self) -> str | None:
        """A table that is dropped and made again repeats its version numbers, but not their times."""
        with _own_errors():
            table = self._handles.current().table
            number = table.version
            times = [
                each["timestamp"].timestamp() for each in table.list_versions() if each["version"] == number
            ]
        return f"{self.id_column},{self.vector_column}@{number}@{times[0]:.6f}" if times else None

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        return self._scan(None, columns)

    def _scan(self, where: Any, columns: Sequence[str] = ()) -> Iterator[Rows]:
        with _own_errors(where):
            query = self._select(self._handles.current().table, columns, vectors=True)
            batches = _filtered(query, where).to_batches(BATCH_ROWS)
            yield self._rows(batches.schema.empty_table(), columns, vectors=True)
            for batch in batches:
                yield self._rows(pa.table(batch), columns, vectors=True)

    def search(self, queries: Array, k: int, where: Any = None) -> Sequence[Array]:
        if not self._searchable:
            # LanceDB searches only fixed-size lists of floats.
            return exact_search(self._scan(where), queries, k, self.metric)
        table = self._handles.current().table
        with _own_errors(where):
            return [self._search(table, query, k, where) for query in queries]

    def _search(self, table: Any, vector: Array, k: int, where: Any) -> Array:
        query = table.search(vector, vector_column_name=self.vector_column).distance_type(self.metric)
        query = _filtered(query.select([self.id_column, "_distance"]).limit(k), where)
        found = query.to_arrow()
        if len(found) < k:
            # An IVF index looks only in the nearest partitions, which may hold fewer than k passing rows.
            found = query.bypass_vector_index().to_arrow()
        return self._ids(found)

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        wanted = ids_of_type(ids, self._id_dtype)[0].tolist()
        with _own_errors(where):
            table = self._handles.current().table
            if columns is None:
                columns = [name for name in table.schema.names if name != self.vector_column]
            query = self._select(table, columns, vectors).where(col(self.id_column).isin(wanted))
            return self._rows(_filtered(query, where).to_arrow(), columns, vectors)

    def compile_filter(self, conditions: Sequence[Condition]) -> Expr:
        with _own_errors():
            names = [*self._handles.current().table.schema.names, self.id_column]
        require_columns([column for column, _, _ in conditions], dict.fromkeys(names), self._holder)
        try:
            tests = [
                col(column).isin(value) if sign == "in" else COMPARISONS[sign](col(column), lit(value))
                for column, sign, value in conditions
            ]
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"The filter's values cannot be used: {error}") from error
        return reduce(lambda left, right: left & right, tests) if tests else lit(True)

    def check_vector_column(self, name: str, model: str) -> None:
        learned_column.check(self._handles.current().table, name, model)

    def write_vector_column(self, name: str, model: str, vectors_of: Callable[[Array], Rows]) -> None:
        with _own_errors():
            learned_column.write(self._handles.current().table, self.id_column, name, model, vectors_of)

    def _select(self, table: Any, columns: Sequence[str], vectors: bool) -> Any:
        if columns:
            require_columns(columns, table.schema.names, self._holder)
        names = [self.id_column, *columns, *[self.vector_column] * vectors]
        return table.search().select(list(dict.fromkeys(names))).limit(None)

    def _ids(self, found: pa.Table) -> Array:
        return as_ids(found[self.id_column]).astype(self._id_dtype, copy=False)

    def _rows(self, found: pa.Table, columns: Sequence[str], vectors: bool) -> Rows:
        what = f"vectors of the column {self.vector_column!r}"
        matrix, nulls = (
            as_matrix(found[self.vector_column], self.dimension, what) if vectors else (None, None)
        )
        return Rows(
            self._ids(found), matrix, nulls, found.select(list(dict.fromkeys(columns))) if columns else None
        )


def _filtered(query: Any, where: Any) -> Any:
    if where is not None and not isinstance(where, str | Expr):
        raise InputError(f'A LanceDB filter is SQL, such as "price < 20"; got {type(where).__name__}.')
    return query if where is None else query.where(where)


def open_store(address: str, options: StoreOptions) -> VectorStore:
    """Open a table by its folder, such as ``db/products.lance`` or ``s3://bucket/db/products.lance``."""
    if "://" in address:
        database, _, name = address.rstrip("/").rpartition("/")
    elif (folder := Path(address).absolute()).is_dir():
        database, name = str(folder.parent), folder.name
    else:
        others = ", ".join(sorted(each.name for each in folder.parent.glob("*.lance"))) or "none"
        raise InputError(f"There is no LanceDB table at {address}. Tables in that folder: {others}.")
    with _own_errors():
        # Otherwise a remote table would stay at the version that it had when it was opened.
        table = lancedb.connect(database, read_consistency_interval=timedelta(0)).open_table(
            name.removesuffix(".lance")
        )
    return LanceDBStore(table, options.id_column, options.vector_column, options.metric)

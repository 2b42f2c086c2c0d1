"""A LanceDB table as a store."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import lancedb
import numpy as np
import pyarrow as pa
from lancedb.background_loop import LOOP

from lpmt_adapters.lancedb import learned_column
from lpmt_adapters.lancedb.failures import own_errors
from lpmt_adapters.lancedb.handles import follow
from lpmt_adapters.lancedb.layout import (
    ROW_ID,
    embedding_function,
    indexed_metric,
    pick_id_column,
    vector_dimension,
)
from lpmt_adapters.lancedb.view import LanceDBView, Layout
from lpmt_adapters.support.columns import arrow_vector_column
from lpmt_plugin import InputError
from lpmt_plugin.extension import Array, as_ids
from lpmt_plugin.store import Rows, Store, StoreOptions, StoreView, checked_metric, default_convention


class LanceDBStore(Store):
    """Wraps a LanceDB ``Table`` or ``AsyncTable``. A filter is SQL, or a ``lancedb.expr`` expression.

    A table is read at its latest version, whoever wrote it. One on a server, on a branch, or checked out at a
    version is read as the given handle sees it. A column may be a field of a struct, such as ``metadata.kind``.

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
        if isinstance(table, lancedb.AsyncTable):
            # LanceDB's synchronous table is itself a wrapper of this kind, with an event loop of its own.
            with own_errors():
                table = LOOP.run(lancedb.table.LanceTable.from_inner(table._inner))
        if not isinstance(table, lancedb.table.Table):
            raise InputError(
                f"Expected a table from lancedb.connect(...).open_table(...); got {type(table).__name__}."
            )
        self.table = table
        holder = f"the table {table.name}"
        with own_errors():
            self._tables = follow(table)
            handle = self._tables.current()
            self.vector_column = arrow_vector_column(vector_column, handle.schema, holder)
            self.dimension = vector_dimension(handle.table, self.vector_column)
            self.id_column = pick_id_column(handle.table, id_column)
            own = indexed_metric(handle.table, self.vector_column)
        self.metric = checked_metric(metric or own or "l2", own)
        self.convention = default_convention(self.metric)
        self.options = {
            "id_column": self.id_column,
            "vector_column": self.vector_column,
            "metric": self.metric,
        }
        id_type = pa.uint64() if self.id_column == ROW_ID else handle.fields[self.id_column].type
        id_dtype = as_ids(pa.array([], id_type)).dtype if pa.types.is_integer(id_type) else np.dtype(object)
        self._layout = Layout(
            holder, self.id_column, id_dtype, self.vector_column, self.dimension, self.metric
        )
        self._view = LanceDBView(handle, self._tables, self._layout)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.table, self.id_column, self.vector_column, self.metric)

    def view(self) -> StoreView:
        with own_errors():
            handle, view = self._tables.current(), self._view
        if handle is not view.handle:
            view = self._view = LanceDBView(handle, self._tables, self._layout)
        return view

    def embed(self, text: str) -> Any:
        function = embedding_function(self._view.handle.schema.metadata, self.vector_column)
        return function.compute_query_embeddings_with_retry(text)[0] if function else super().embed(text)

    def vector_columns_of(self, model: str) -> list[str]:
        with own_errors():
            return learned_column.written_for(self._tables.fixed(), model)

    def check_vector_column(self, name: str, model: str) -> None:
        with own_errors():
            learned_column.check(self._tables.fixed(), name, model)

    def write_vector_column(self, name: str, model: str, vectors_of: Callable[[Array], Rows]) -> None:
        with own_errors():
            learned_column.write(self._tables.fixed(), self.id_column, name, model, vectors_of)


def open_store(address: str, options: StoreOptions) -> Store:
    """Open a table by its folder, such as ``db/products.lance`` or ``s3://bucket/db/products.lance``."""
    if "://" in address:
        database, _, name = address.rstrip("/").rpartition("/")
    elif (folder := Path(address).absolute()).is_dir():
        database, name = str(folder.parent), folder.name
    else:
        others = ", ".join(sorted(each.name for each in folder.parent.glob("*.lance"))) or "none"
        raise InputError(f"There is no LanceDB table at {address}. Tables in that folder: {others}.")
    with own_errors():
        # Otherwise a table on a server would stay at the version that it had when it was opened.
        connection = lancedb.connect(database, read_consistency_interval=timedelta(0))
        table = connection.open_table(name.removesuffix(".lance"))
    return LanceDBStore(table, options.id_column, options.vector_column, options.metric)

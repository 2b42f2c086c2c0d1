"""Reads one version of a LanceDB table."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from lancedb.expr import Expr

from lpmt_adapters.lancedb import fragments
from lpmt_adapters.lancedb.failures import own_errors, reason_of
from lpmt_adapters.lancedb.filters import compile_conditions, id_test, joined, sql_of
from lpmt_adapters.lancedb.full_text import text_indexes, text_query
from lpmt_adapters.lancedb.handles import Handle, LocalTable, RemoteTable
from lpmt_adapters.lancedb.layout import ROW_ID, sql_name
from lpmt_adapters.lancedb.search_options import SearchOptions
from lpmt_adapters.support.columns import Field, require_columns
from lpmt_adapters.support.exact import exact_search
from lpmt_plugin import InputError, StoreUnavailableError
from lpmt_plugin.errors import NoKeywordsError
from lpmt_plugin.extension import Array, as_ids, as_matrix, ids_of_type
from lpmt_plugin.store import (
    BATCH_ROWS,
    OPERATORS,
    TEXT_SCORE,
    Changes,
    Condition,
    Junction,
    Matches,
    Metric,
    Rows,
    StoreView,
    matches_of,
)

_SELECTIVE_SHARE = 0.04
"""If fewer of the rows pass a filter, one search costs less than the fetches that would fill a page."""

_MOST_LISTED_ROWS = 2**17
_COUNTED_FILTERS = 256


class Layout(NamedTuple):
    """What stays the same from one version of the table to the next."""

    holder: str  # how an error names the table
    id_column: str
    id_dtype: np.dtype[Any]
    vector_column: str
    dimension: int
    metric: Metric


class LanceDBView(StoreView):
    operators = OPERATORS

    def __init__(self, handle: Handle, tables: LocalTable | RemoteTable, layout: Layout) -> None:
        self.handle = handle
        self._table = handle.table
        self._tables = tables
        self._layout = layout
        self._fields = dict(handle.fields)
        if layout.id_column == ROW_ID:
            self._fields[ROW_ID] = Field((ROW_ID,), pa.uint64())
        self.version = handle.manifest and handle.manifest.version
        self._options = SearchOptions()
        self._few_pass = lru_cache(_COUNTED_FILTERS)(partial(_few_pass, handle.table))
        if not {layout.id_column, layout.vector_column} <= self._fields.keys():
            raise StoreUnavailableError(f"The id or the vector column is no longer in {layout.holder}.")

    @property
    def _has_id(self) -> str:
        return f"{sql_name(self._fields[self._layout.id_column].path)} IS NOT NULL"

    def is_selective(self, where: Any) -> bool:
        if self._options.nprobes or self._options.maximum_nprobes or self._has_lossy_index:
            return False
        return self._few_pass(sql_of(where))

    def lists_quickly(self, where: Any) -> bool:
        return self._is_small or self._few_pass(sql_of(where))

    @cached_property
    def _is_small(self) -> bool:
        return self.count() <= _MOST_LISTED_ROWS

    @cached_property
    def _has_lossy_index(self) -> bool:
        """Under a selective filter, LanceDB's HNSW index measures every passing row. Other IVF indexes do not."""
        with own_errors():
            kinds = [each.index_type.lower() for each in self._table.list_indices()]
        return any("ivf" in kind and ("hnsw" not in kind or "pq" in kind) for kind in kinds)

    def count(self) -> int:
        with own_errors():
            return self._table.count_rows()

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        return self._scan(None, columns)

    def _scan(self, where: Any, columns: Sequence[str] = ()) -> Iterator[Rows]:
        with own_errors(where, self._table):
            query = self._table.search().select(self._selection(columns, True)).limit(None)
            batches = _filtered(query, where).to_batches(BATCH_ROWS)
            yield self._rows(batches.schema.empty_table(), columns, vectors=True)
            for batch in batches:
                yield self._rows(pa.table(batch), columns, vectors=True)

    def changes(self, since: str) -> Changes | None:
        number = since.partition(":")[0]
        now = self.handle.manifest
        tables = self._tables
        if now is None or not isinstance(tables, LocalTable) or not number.isdigit():
            return None
        try:
            before = fragments.TableVersion.read(tables.versions, int(number))
            old_schema, old = before.parts()
            schema, new = now.parts()
            # Renaming columns changes the vectors and no fragment.
            if before.version != since or old_schema != schema:
                return None
            written, removed = fragments.difference(
                old, new, lambda: tables.fixed(before.number), self._table, self._layout.id_column
            )
        except (OSError, ValueError, RuntimeError):
            return None  # the old version was cleaned up
        # Another row may have a removed row's id. After a compaction, which removes all, they are read anyway.
        twins = [self.fetch(removed, vectors=True)] if 0 < len(removed) <= 1024 else []
        rows = self._scan(f"({written}) AND {self._has_id}") if written else ()
        return Changes(chain(twins, rows), removed)

    def search(
        self, query: Array, k: int, where: Any = None, columns: Sequence[str] = (), vectors: bool = False
    ) -> Matches:
        layout = self._layout
        kind = self._fields[layout.vector_column].type
        if not (pa.types.is_fixed_size_list(kind) and pa.types.is_floating(kind.value_type)):
            # LanceDB searches only fixed-size lists of floats.
            ids = exact_search(self._scan(where), query, k, layout.metric)
            return matches_of(self, ids, columns, vectors)
        with own_errors(where, self._table):
            search = self._table.search(query, vector_column_name=layout.vector_column)
            search = search.select([*self._selection(columns, vectors), "_distance"])
            search = self._options.applied(search.distance_type(layout.metric).limit(k))
            found = _filtered(search, where).to_arrow()
            if found[layout.id_column].null_count:
                found = search.where(self._has_id).to_arrow()
            return Matches(self._rows(found, columns, vectors), found["_distance"].to_numpy())

    def passing_ids(self, where: Any = None) -> Array:
        layout = self._layout
        with own_errors(where, self._table):
            found = _filtered(self._table.search().select([layout.id_column]).limit(None), where).to_arrow()
        return as_ids(found[layout.id_column].drop_null()).astype(layout.id_dtype, copy=False)

    def search_text(self, text: Any, k: int, where: Any = None, columns: Sequence[str] = ()) -> Rows:
        with own_errors():
            indexes = [index for index in self._table.list_indices() if index.index_type == "FTS"]
        indexed = text_indexes(indexes)
        if not indexed:
            raise NoKeywordsError(
                f"A hybrid search needs a full-text index, and {self._layout.holder} has none. "
                "Reindex with text=COLUMN (--text-column), or make one with table.create_fts_index(COLUMN)."
            )
        searched = self._options.fts_columns
        searched = [searched] if isinstance(searched, str) else searched or list(indexed)
        require_columns(searched, indexed, f"the full-text indexes of {self._layout.holder}")
        query = text_query(text, {name: indexed[name] for name in searched})
        selection = list(dict.fromkeys([*self._selection(columns, True), ROW_ID, "_score"]))

        def matches(query: Any) -> pa.Table:
            with own_errors(where, self._table):
                search = self._table.search(query, query_type="fts", fts_columns=list(searched))
                return _filtered(search.select(selection).limit(k), where).to_arrow()

        try:
            found = matches(query)
        except StoreUnavailableError as error:
            matches("word")  # if the table answers this, the fault lies with the query
            message = f"LanceDB cannot search for {text!r:.200}: {reason_of(error.__cause__)}."
            if not all(indexed.values()):
                message += " A phrase needs an index that was made with with_position=True."
            raise InputError(message) from error
        if any(index.num_unindexed_rows for index in indexes):
            # LanceDB then merges two searches, and orders equal scores differently from one call to the next.
            found = found.sort_by([("_score", "descending"), (ROW_ID, "ascending")])
        found = found.filter(found[self._layout.id_column].is_valid())
        return self._rows(found, [*columns, TEXT_SCORE], vectors=True)

    def with_options(self, options: Mapping[str, Any]) -> StoreView:
        self._has_lossy_index  # noqa: B018 - worked out here, so that every copy shares it
        view = copy.copy(self)
        view._options = SearchOptions.checked(options)
        view.has_text_options = view._options.fts_columns is not None
        return view

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        layout = self._layout
        if columns is None:
            columns = [name for name in self.handle.schema.names if name != layout.vector_column]
        wanted = ids_of_type(ids, layout.id_dtype)[0].tolist()
        with own_errors(where, self._table):
            query = self._table.search().select(self._selection(columns, vectors)).limit(None)
            query = query.where(id_test(self._fields[layout.id_column], wanted, isinstance(where, Expr)))
            return self._rows(_filtered(query, where).to_arrow(), columns, vectors)

    def compile_filter(self, conditions: Sequence[Condition]) -> Expr | str:
        require_columns([column for column, _, _ in conditions], self._fields, self._layout.holder)
        return compile_conditions(conditions, self._fields)

    def join_filters(self, junction: Junction, filters: Sequence[Expr | str]) -> Expr | str:
        return joined(junction, filters)

    def _selection(self, columns: Sequence[str], vectors: bool) -> list[str]:
        require_columns(columns, self._fields, self._layout.holder)
        return list(
            dict.fromkeys([self._layout.id_column, *columns, *[self._layout.vector_column] * vectors])
        )

    def _rows(self, found: pa.Table, columns: Sequence[str], vectors: bool) -> Rows:
        layout, matrix, nulls = self._layout, None, None
        if vectors:
            what = f"vectors of the column {layout.vector_column!r}"
            matrix, nulls = as_matrix(found[layout.vector_column], layout.dimension, what)
        ids = as_ids(found[layout.id_column]).astype(layout.id_dtype, copy=False)
        return Rows(ids, matrix, nulls, found.select(list(dict.fromkeys(columns))) if columns else None)


def _few_pass(table: Any, sql: str) -> bool:
    try:
        with own_errors():
            return table.count_rows(sql) <= _SELECTIVE_SHARE * table.count_rows()
    except StoreUnavailableError:
        return False  # the query's next call shows whether the filter or the table is at fault


def _filtered(query: Any, where: Any) -> Any:
    if where is None:
        return query
    # LanceDB joins two filters as text, so a comment at the end must not swallow the closing bracket.
    return query.where(where if isinstance(where, Expr) else f"{sql_of(where)}\n")

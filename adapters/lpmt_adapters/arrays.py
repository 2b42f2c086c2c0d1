"""Vectors in memory, or in files, searched exactly."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lpmt_adapters.support.columns import (
    arrow_column,
    arrow_fields,
    arrow_vector_column,
    element_type,
    require_columns,
    typed_value,
)
from lpmt_adapters.support.exact import exact_search
from lpmt_adapters.support.file_rows import FileRows, unmapped
from lpmt_adapters.support.files import FileStore
from lpmt_adapters.support.id_filters import COMPARISONS, JUNCTIONS, id_filter
from lpmt_plugin import InputError
from lpmt_plugin.extension import Array, as_matrix, ids_for, read_matrix, row_blocks, sort_ids
from lpmt_plugin.inputs.parquet import find_shards, read_parquet
from lpmt_plugin.store import (
    BATCH_ROWS,
    NULL_TESTS,
    OPERATORS,
    Condition,
    Junction,
    Matches,
    Metric,
    Rows,
    Store,
    StoreOptions,
    StoreView,
    checked_metric,
    default_convention,
    matches_of,
)

_POSITION = "_lpmt_position"
"""A column that filters see, with each row's position in the store."""


class ArrayStore(Store):
    """A store that never changes. Do not write to the vectors while it is in use: they are not copied.

    A filter is a function of the id, a set of ids, or a ``pyarrow.compute`` expression on ``id`` and the columns.

    Args:
        vectors: (n, d), as NumPy, lists, an Arrow column or a pandas column.
        ids: unique integers or strings; 0…n−1 by default.
        columns: the rows' other values, as an Arrow table, a data frame or a dict of lists.
    """

    def __init__(
        self, vectors: Any, ids: Any = None, metric: str | None = None, *, columns: Any = None
    ) -> None:
        matrix, nulls = (vectors, None) if isinstance(vectors, FileRows) else as_matrix(vectors)
        ids, own = ids_for(ids, len(matrix)), pa.table({} if columns is None else columns)
        self.metric, self.dimension = checked_metric(metric or "cosine"), matrix.shape[1]
        self.convention, self.options = default_convention(self.metric), {"metric": self.metric}
        if own.num_columns and len(own) != len(ids):
            raise InputError(f"The columns have {len(own):,} rows, but there are {len(ids):,} vectors.")
        table = pa.table({"id": ids, **dict(zip(own.column_names, own.columns, strict=True))})
        self._view = _View(ids, matrix, nulls, table, self.metric)

    def view(self) -> StoreView:
        return self._view


class _View(StoreView):
    durable = False
    operators = OPERATORS

    def __init__(
        self, ids: Array, vectors: Array | FileRows, nulls: Array | None, table: pa.Table, metric: Metric
    ) -> None:
        self._ids, self._vectors, self._nulls, self._metric = ids, vectors, nulls, metric
        self._table, self._fields, self.version = table, arrow_fields(table.schema), uuid4().hex
        self._lookup, self._positions = sort_ids(self._ids)

    def count(self) -> int:
        return len(self._ids)

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        for start, stop in row_blocks(len(self._ids), BATCH_ROWS) or [(0, 0)]:
            yield self._rows(slice(start, stop), columns)

    def search(
        self, query: Array, k: int, where: Any = None, columns: Sequence[str] = (), vectors: bool = False
    ) -> Matches:
        batches = self.scan()
        if where is not None:
            allowed = self._passing(np.arange(len(self._ids)), where)
            blocks = row_blocks(len(allowed), BATCH_ROWS) or [(0, 0)]
            batches = (self._rows(allowed[start:stop]) for start, stop in blocks)
        return matches_of(self, exact_search(batches, query, k, self._metric), columns, vectors)

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        rows = self._lookup.rows_of(ids)
        positions = self._passing(self._positions[rows[rows >= 0]], where)
        return self._rows(positions, self._table.column_names if columns is None else columns, vectors)

    def passing_ids(self, where: Any = None) -> Array:
        return self._ids[self._passing(np.arange(len(self._ids)), where)]

    def id_filter(self, where: Any) -> Callable[[Array], Array]:
        where = where if isinstance(where, pc.Expression) else id_filter(where)

        def mask(ids: Array) -> Array:
            positions = self._positions[self._lookup.rows_of(ids)]
            return np.isin(positions, self._passing(positions, where))

        return mask

    def compile_filter(self, conditions: Sequence[Condition]) -> pc.Expression:
        require_columns([column for column, _, _ in conditions], self._fields, "this store")
        try:
            tests = [self._test(*condition) for condition in conditions]
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise InputError(f"The filter's values cannot be used: {error}") from error
        return self.join_filters("and", [pc.scalar(True), *tests])

    def join_filters(self, junction: Junction, filters: Sequence[pc.Expression]) -> pc.Expression:
        return reduce(JUNCTIONS[junction], filters)

    def _test(self, column: str, sign: str, value: Any) -> pc.Expression:
        path, kind = self._fields[column]
        if sign in NULL_TESTS:
            return pc.field(*path).is_null() if sign == "is null" else pc.field(*path).is_valid()
        if sign.startswith("not "):
            return pc.field(*path).is_valid() & ~self._test(column, sign.removeprefix("not "), value)
        if sign == "contains":
            # An expression cannot look into lists, and the rows never change, so they are listed now.
            wanted = typed_value(value, element_type(self._fields[column]))
            lists = arrow_column(self._table, column)
            rows = pc.list_parent_indices(lists).filter(pc.equal(pc.list_flatten(lists), wanted))
            return pc.field(_POSITION).isin(rows.combine_chunks())
        field = pc.field(*path)
        values = [typed_value(each, kind) for each in (value if sign == "in" else [value])]
        if pa.types.is_float16(kind):  # Arrow cannot compare these
            field = field.cast(pa.float32())
            values = [pa.scalar(each).cast(pa.float32()) for each in values]
        if sign != "in":
            return COMPARISONS[sign](field, values[0])
        return field.isin(pa.array(values)) if values else pc.scalar(False)

    def _rows(self, which: slice | Array, columns: Sequence[str] = (), vectors: bool = True) -> Rows:
        require_columns(columns, self._fields, "this store")
        table = pa.table({name: arrow_column(self._table, name) for name in columns}) if columns else None
        if table is not None:
            table = table[which] if isinstance(which, slice) else table.take(which)
        nulls = None if self._nulls is None else self._nulls[which]
        return Rows(self._ids[which], self._vectors[which] if vectors else None, nulls, table)

    def _passing(self, positions: Array, where: Any) -> Array:
        if not isinstance(where, pc.Expression):
            allowed = id_filter(where)
            return positions if allowed is None else positions[allowed.mask(self._ids[positions])]
        try:
            numbered = self._table.take(positions).append_column(_POSITION, pa.array(positions))
            return numbered.filter(where)[_POSITION].to_numpy()
        except pa.ArrowException as error:
            raise InputError(f"The filter does not fit the columns: {str(error).splitlines()[0]}") from error


def open_npy(address: str, options: StoreOptions) -> Store:
    """A ``.npy``, ``.fvecs`` or ann-benchmarks' HDF5 file, whose ids are its row numbers."""
    return FileStore([Path(address)], partial(_load_matrix, Path(address), options))


def _load_matrix(path: Path, options: StoreOptions) -> Store:
    vectors, own = read_matrix(path, options.vector_column or "train")
    store = ArrayStore(unmapped(path, vectors), metric=options.metric or own)
    if options.vector_column:
        store.options = {**store.options, "vector_column": options.vector_column}
    return store


def open_parquet(address: str, options: StoreOptions) -> Store:
    """A table of vectors, in one file or a folder of shards. Without an id column, ids are row numbers."""
    path = Path(address)
    files = partial(find_shards, path) if path.is_dir() else [path]
    return FileStore(files, partial(_load_parquet, path, options))


def _load_parquet(path: Path, options: StoreOptions) -> Store:
    table = read_parquet(path)
    named = {"vector_column": arrow_vector_column(options.vector_column, table.schema, str(path))}
    if options.id_column or "id" in table.column_names:
        named["id_column"] = options.id_column or "id"
    require_columns(named.values(), arrow_fields(table.schema), str(path))
    ids = arrow_column(table, named["id_column"]) if "id_column" in named else None
    others = table.select([name for name in table.column_names if name != named["vector_column"]])
    store = ArrayStore(arrow_column(table, named["vector_column"]), ids, options.metric, columns=others)
    store.options = {**store.options, **named}
    return store

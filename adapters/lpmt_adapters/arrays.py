"""Vectors in memory, in a ``.npy`` file or in a Parquet file, searched exactly."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128

from lpmt_adapters.support.columns import arrow_vector_column, require_columns
from lpmt_adapters.support.exact import exact_search
from lpmt_adapters.support.files import FileStore
from lpmt_adapters.support.id_filters import COMPARISONS, id_filter
from lpmt_plugin._util.arrays import Array, row_blocks
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import ids_for
from lpmt_plugin.inputs.query_files import load_npy
from lpmt_plugin.inputs.tables import read_parquet
from lpmt_plugin.inputs.vectors import as_matrix
from lpmt_plugin.model.id_table import sort_ids
from lpmt_plugin.store import (
    BATCH_ROWS,
    Condition,
    Rows,
    StoreOptions,
    VectorStore,
    checked_metric,
    default_convention,
)


class ArrayStore:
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
        self._vectors, self._nulls = as_matrix(vectors)
        self._ids = ids_for(ids, len(self._vectors))
        self._lookup, self._positions = sort_ids(self._ids)
        self.metric, self.dimension = checked_metric(metric or "cosine"), self._vectors.shape[1]
        self.convention = default_convention(self.metric)
        self.options: Mapping[str, str] = {"metric": self.metric}
        own = pa.table({} if columns is None else columns)
        if own.num_columns and len(own) != len(self._ids):
            raise InputError(f"The columns have {len(own):,} rows, but there are {len(self._ids):,} vectors.")
        self._table = pa.table({"id": self._ids, **dict(zip(own.column_names, own.columns, strict=True))})

    def count(self) -> int:
        return len(self._ids)

    def token(self) -> Hashable:
        return 0

    def fingerprint(self) -> str:
        digest = xxh3_128(str(self._vectors.dtype).encode())
        for batch in self.scan():
            digest.update(ascii(batch.ids.tolist()).encode())
            for array in (batch.vectors, batch.nulls):
                digest.update(b"" if array is None else array.tobytes())
        return digest.hexdigest()

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        for start, stop in row_blocks(len(self._ids), BATCH_ROWS) or [(0, 0)]:
            yield self._rows(slice(start, stop), columns)

    def search(self, queries: Array, k: int, where: Any = None) -> Sequence[Array]:
        if where is None:
            return exact_search(self.scan(), queries, k, self.metric)
        allowed = self._passing(np.arange(len(self._ids)), where)
        batches = (self._rows(allowed[start:stop]) for start, stop in row_blocks(len(allowed), BATCH_ROWS))
        return exact_search(batches, queries, k, self.metric)

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        rows = self._lookup.rows_of(ids)
        positions = self._passing(self._positions[rows[rows >= 0]], where)
        return self._rows(positions, self._table.column_names if columns is None else columns, vectors)

    def compile_filter(self, conditions: Sequence[Condition]) -> pc.Expression:
        require_columns([column for column, _, _ in conditions], self._table.column_names, "this store")
        try:
            tests = [
                pc.field(column).isin(value) if sign == "in" else COMPARISONS[sign](pc.field(column), value)
                for column, sign, value in conditions
            ]
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise InputError(f"The filter's values cannot be used: {error}") from error
        return reduce(lambda left, right: left & right, tests, pc.scalar(True))

    def _rows(self, which: slice | Array, columns: Sequence[str] = (), vectors: bool = True) -> Rows:
        require_columns(columns, self._table.column_names, "this store")
        table = self._table.select(list(columns)) if columns else None
        if table is not None:
            table = table[which] if isinstance(which, slice) else table.take(which)
        nulls = None if self._nulls is None else self._nulls[which]
        return Rows(self._ids[which], self._vectors[which] if vectors else None, nulls, table)

    def _passing(self, positions: Array, where: Any) -> Array:
        if not isinstance(where, pc.Expression):
            allowed = id_filter(where)
            return positions if allowed is None else positions[allowed.mask(self._ids[positions])]
        try:
            numbered = self._table.take(positions).append_column("_lpmt_position", pa.array(positions))
            return numbered.filter(where)["_lpmt_position"].to_numpy()
        except pa.ArrowException as error:
            raise InputError(f"The filter does not fit the columns: {str(error).splitlines()[0]}") from error


def open_npy(address: str, options: StoreOptions) -> VectorStore:
    """A matrix whose ids are its row numbers."""
    path = Path(address)
    return FileStore([path], lambda: ArrayStore(load_npy(path), metric=options.metric))


def open_parquet(address: str, options: StoreOptions) -> VectorStore:
    """A table with a column of vectors. Without an id column, ids are row numbers."""
    path = Path(address)

    def load() -> ArrayStore:
        table = read_parquet(path)
        named = {"vector_column": arrow_vector_column(options.vector_column, table.schema, str(path))}
        if options.id_column or "id" in table.column_names:
            named["id_column"] = options.id_column or "id"
        require_columns(named.values(), table.column_names, str(path))
        ids = table[named["id_column"]] if "id_column" in named else None
        others = table.drop_columns(named["vector_column"])
        store = ArrayStore(table[named["vector_column"]], ids, options.metric, columns=others)
        store.options = {**store.options, **named}
        return store

    return FileStore([path], load)

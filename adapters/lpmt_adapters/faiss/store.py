"""A FAISS index as a ``VectorStore``."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np
from xxhash import xxh3_128

from lpmt_adapters.faiss.reading import Held, order_added, read_held
from lpmt_adapters.support.files import FileStore
from lpmt_adapters.support.id_filters import (
    IdFilter,
    compile_id_filter,
    id_filter,
    passing,
    refuse_columns,
    search_allowed,
)
from lpmt_adapters.support.locks import SharedLock
from lpmt_plugin._util.arrays import Array, row_blocks
from lpmt_plugin.errors import InputError, StoreUnavailableError
from lpmt_plugin.inputs.ids import ids_for
from lpmt_plugin.inputs.query_files import load_npy
from lpmt_plugin.inputs.vectors import as_queries, check_dimension
from lpmt_plugin.model.id_table import IdTable, sort_ids
from lpmt_plugin.store import (
    BATCH_ROWS,
    Condition,
    Convention,
    Rows,
    StoreOptions,
    VectorStore,
    checked_metric,
)

_METRICS = {faiss.METRIC_L2: "l2", faiss.METRIC_INNER_PRODUCT: "dot"}
_WIDENINGS = 4
"""How often a search that comes back short is made four times wider, before an exact one is used."""


class _Catalogue(NamedTuple):
    token: Hashable
    ids: IdTable
    vectors_of: Callable[[Array], Array]
    """The vectors of some rows of ``ids``."""


class FaissStore:
    """Wraps a FAISS index, and changes nothing in it. A filter is a function of the id, or a set of ids.

    Add and remove rows inside ``with store.writing():``. Inner product counts as dot, so it needs unit vectors.

    Args:
        vectors: the original vectors, which an index that compresses or transforms them cannot give back.
        ids: their ids. By default they are those of the id map, in its order, or else 0…n−1.
    """

    def __init__(self, index: Any, vectors: Any = None, ids: Any = None, metric: str | None = None) -> None:
        if not isinstance(index, faiss.Index) or index.metric_type not in _METRICS:
            raise InputError(
                f"Expected a FAISS index of floats under L2 or inner product; got {type(index).__name__}."
            )
        self.index, self.dimension, own = index, check_dimension(index.d), _METRICS[index.metric_type]
        self.metric = checked_metric("dot" if (metric, own) == ("cosine", "dot") else metric, own)
        self.convention: Convention = "squared" if own == "l2" else "dot"
        self.options: Mapping[str, str] = {"metric": self.metric}
        self._lock, self._writes = SharedLock(), 0
        self._originals = self._keyed(vectors, ids)
        self._known = self._read_catalogue()

    @contextmanager
    def writing(self, vectors: Any = None, ids: Any = None) -> Iterator[Any]:
        """Keep queries out while the block changes the index, and take note of the change.

        A store that has the original vectors needs them again, for all rows as they will be after the block.
        """
        if self._originals is not None and vectors is None:
            raise InputError(
                "This store has the original vectors, so pass the new ones: writing(vectors, ids)."
            )
        with self._lock.alone():
            try:
                yield self.index
                self._originals = self._keyed(vectors, ids)
            finally:
                self._writes += 1

    def _keyed(self, vectors: Any, ids: Any) -> Held | None:
        if vectors is None:
            return None
        matrix = as_queries(vectors, self.dimension, "original vectors")
        ids = order_added(self.index) if ids is None else ids_for(ids, len(matrix))
        if len(ids) != len(matrix):
            raise _mismatch(len(matrix), len(ids))
        return Held(ids, matrix.__getitem__)

    def _read_catalogue(self) -> _Catalogue:
        held, originals = read_held(self.index), self._originals
        table, positions = sort_ids(held.ids)
        vectors_at = held.vectors_at
        if originals is not None:
            given_table, given_positions = sort_ids(originals.ids)
            rows = given_table.rows_of(held.ids[positions])
            if (rows < 0).any():
                raise _mismatch(len(originals.ids), len(table))
            positions, vectors_at = given_positions[rows], originals.vectors_at
        if vectors_at is None:
            raise InputError(
                "This FAISS index compresses or transforms its vectors, so it cannot give them back. "
                "Pass the originals as vectors= (--vectors FILE.npy)."
            )
        return _Catalogue(self.token(), table, lambda rows: vectors_at(positions[rows]))

    def _catalogue(self) -> _Catalogue:
        if self._known.token != self.token():
            self._known = self._read_catalogue()
        return self._known

    def count(self) -> int:
        return self.index.ntotal

    def token(self) -> Hashable:
        return self._writes, self.index.ntotal

    def fingerprint(self) -> str:
        digest = xxh3_128()
        for batch in self.scan():
            digest.update(batch.ids.tobytes())
            digest.update(np.ascontiguousarray(batch.vectors).tobytes())
        return digest.hexdigest()

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        refuse_columns(columns)
        with self._lock:
            catalogue = self._known = self._read_catalogue()
        for start, stop in row_blocks(len(catalogue.ids), BATCH_ROWS):
            with self._lock:
                if self.token() != catalogue.token:
                    raise StoreUnavailableError(
                        "The FAISS index was written while it was being read. Try again."
                    )
                rows = np.arange(start, stop)
                batch = Rows(catalogue.ids.take(rows), catalogue.vectors_of(rows))
            yield batch

    def search(self, queries: Array, k: int, where: Any = None) -> Sequence[Array]:
        allowed = id_filter(where)
        if allowed is not None and allowed.few is not None:
            return search_allowed(self, queries, k, allowed)
        # One at a time, since FAISS rounds a large batch differently.
        return [self._search(query[None], k, allowed) for query in queries.astype(np.float32)]

    def _search(self, query: Array, k: int, allowed: IdFilter | None) -> Array:
        for attempt in range(_WIDENINGS + 1):
            with self._lock:
                total, parameters = self.index.ntotal, None
                if attempt and (lists := faiss.try_extract_index_ivf(self.index)) is not None:
                    parameters = self._probing(min(lists.nlist, lists.nprobe * 4**attempt))
                depth = min(k * 4**attempt, total)
                found = (
                    self.index.search(query, depth, params=parameters)[1][0]
                    if depth
                    else np.empty(0, np.int64)
                )
            found = passing(found[found >= 0], allowed)
            if len(found) >= min(k, total):
                return found[:k]
        return search_allowed(self, query, k, allowed)[0]

    def _probing(self, lists: int) -> Any:
        parameters = faiss.SearchParametersIVF(nprobe=lists)  # type: ignore[call-arg]
        if isinstance(index := faiss.downcast_index(self.index), faiss.IndexRefine):
            return faiss.IndexRefineSearchParameters(k_factor=index.k_factor, base_index_params=parameters)  # type: ignore[call-arg]
        return parameters

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        refuse_columns(columns)
        ids = passing(ids, where)
        with self._lock:
            catalogue = self._catalogue()
            rows = catalogue.ids.rows_of(ids)
            rows = rows[rows >= 0]
            return Rows(catalogue.ids.take(rows), catalogue.vectors_of(rows) if vectors else None)

    def compile_filter(self, conditions: Sequence[Condition]) -> Any:
        return compile_id_filter(conditions)


def _mismatch(vectors: int, rows: int) -> InputError:
    return InputError(
        f"The {vectors:,} original vectors do not match the {rows:,} rows of the FAISS index. "
        "Give a vector for each of its ids."
    )


def open_store(address: str, options: StoreOptions) -> VectorStore:
    """A file from ``faiss.write_index``, with the original vectors in ``options.vectors`` if it needs them."""
    paths = [Path(name).absolute() for name in (address, options.vectors) if name]

    def load() -> FaissStore:
        try:
            index = faiss.read_index(address)
        except (RuntimeError, MemoryError) as error:
            raise InputError(
                f"Cannot read {address} as a FAISS index: it is truncated, or is another kind of file. "
                f"If it is an hnswlib file, name it as hnswlib:{address}."
            ) from error
        return FaissStore(index, load_npy(paths[1]) if options.vectors else None, metric=options.metric)

    return FileStore(paths, load, **({"vectors": str(paths[1])} if options.vectors else {}))

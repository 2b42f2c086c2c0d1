"""A FAISS index as a store."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import faiss
import numpy as np
from xxhash import xxh3_64_hexdigest

from lpmt_adapters.faiss.composition import metric_of, wider_search
from lpmt_adapters.faiss.reading import last_row, order_added, read_held
from lpmt_adapters.support.file_rows import FileRows, unmapped
from lpmt_adapters.support.files import FileStore
from lpmt_adapters.support.id_filters import IdFilter, IdOnlyView, id_filter, passing, refuse_columns
from lpmt_adapters.support.locks import SharedLock
from lpmt_adapters.support.writes import count_writes
from lpmt_plugin import InputError, StoreUnavailableError
from lpmt_plugin.contents.id_table import IdTable
from lpmt_plugin.extension import (
    Array,
    after_fork,
    as_queries,
    check_dimension,
    ids_for,
    read_matrix,
    row_blocks,
    sort_ids,
)
from lpmt_plugin.store import (
    BATCH_ROWS,
    Matches,
    Rows,
    Store,
    StoreOptions,
    StoreView,
    checked_metric,
    matches_of,
)

_WRITES = ("add", "add_with_ids", "add_sa_codes", "remove_ids", "reset", "merge_from", "update_vectors")

_WIDENINGS = 4
"""How often a search that comes back short is made four times wider, before an exact one is used."""


class _Catalogue(NamedTuple):
    version: str
    ids: IdTable
    vectors_of: Callable[[Array], Array]
    """The vectors of some rows of ``ids``."""


class FaissStore(Store):
    """Wraps a FAISS index, and changes nothing in it. A filter is a function of the id, or a set of ids.

    Add and remove rows inside ``with store.writing():``. Inner product counts as dot, so it needs unit vectors.
    An index with ``L2norm`` in front ranks by cosine.

    Args:
        vectors: the original vectors, which an index that compresses or transforms them cannot give back.
        ids: their ids. By default they are those of the id map, in its order, or else 0…n−1.
    """

    def __init__(self, index: Any, vectors: Any = None, ids: Any = None, metric: str | None = None) -> None:
        if not isinstance(index, faiss.Index):
            raise InputError(
                f"Expected a FAISS index of floats under L2 or inner product; got {type(index).__name__}."
            )
        self.index = index
        self.dimension = check_dimension(index.d)
        own, is_product = metric_of(index)
        # On unit vectors the two are one metric.
        self.metric = checked_metric(own if is_product and metric in ("cosine", "dot") else metric, own)
        self.convention = "dot" if is_product else "squared"
        self.options = {"metric": self.metric}
        self._lock = SharedLock()
        self._name = uuid4().hex
        self._counter = count_writes(index, _WRITES)
        self._originals = self._keyed(vectors, ids)
        self._known = self._read_catalogue()
        after_fork(self._use_one_thread)

    def _use_one_thread(self) -> None:
        """In a forked child, OpenMP would wait for ever for the threads that it had in the parent."""
        faiss.omp_set_num_threads(1)

    def __reduce__(self) -> tuple[Any, ...]:
        ids, vectors = self._originals or (None, None)
        return type(self), (self.index, vectors, ids, self.metric)

    def view(self) -> StoreView:
        with self._lock:
            return _View(self, self._version())

    def _version(self) -> str:
        return f"{self._name} {self._counter.writes} {self.index.ntotal} {xxh3_64_hexdigest(last_row(self.index))}"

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
                self._counter.writes += 1

    def _keyed(self, vectors: Any, ids: Any) -> tuple[Array, Array | FileRows] | None:
        if vectors is None:
            return None
        if isinstance(vectors, FileRows):
            as_queries(vectors[:1], self.dimension, "original vectors")
        else:
            vectors = as_queries(vectors, self.dimension, "original vectors")
        ids = order_added(self.index) if ids is None else ids_for(ids, len(vectors))
        if len(ids) != len(vectors):
            raise _mismatch(len(vectors), len(ids))
        return ids, vectors

    def _read_catalogue(self) -> _Catalogue:
        held, originals = read_held(self.index), self._originals
        table, positions = sort_ids(held.ids)
        vectors_at = held.vectors_at
        if originals is not None:
            given_table, given_positions = sort_ids(originals[0])
            rows = given_table.rows_of(held.ids[positions])
            # An index with no ids of its own renumbers its rows when one is removed.
            renumbered = len(rows) < len(originals[0]) and not _keeps_ids(self.index)
            if (rows < 0).any() or renumbered:
                raise _mismatch(len(originals[0]), len(table))
            positions, vectors_at = given_positions[rows], originals[1].__getitem__
        if vectors_at is None:
            raise InputError(
                "This FAISS index compresses or transforms its vectors, so it cannot give them back. "
                "Pass the originals as vectors= (--vectors FILE.npy)."
            )
        return _Catalogue(self._version(), table, lambda rows: vectors_at(positions[rows]))

    def _catalogue(self) -> _Catalogue:
        if self._known.version != self._version():
            self._known = self._read_catalogue()
        return self._known


class _View(IdOnlyView):
    """FAISS has no snapshots, so each call reads the index as it is then."""

    def __init__(self, store: FaissStore, version: str) -> None:
        self._store, self._index, self._lock, self.version = store, store.index, store._lock, version

    def count(self) -> int:
        return self._index.ntotal

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        refuse_columns(columns)
        with self._lock:
            catalogue = self._store._known = self._store._read_catalogue()
        for start, stop in row_blocks(len(catalogue.ids), BATCH_ROWS):
            with self._lock:
                if self._store._version() != catalogue.version:
                    raise StoreUnavailableError(
                        "The FAISS index was written while it was being read. Try again."
                    )
                rows = np.arange(start, stop)
                batch = Rows(catalogue.ids.take(rows), catalogue.vectors_of(rows))
            yield batch

    def search(
        self, query: Array, k: int, where: Any = None, columns: Sequence[str] = (), vectors: bool = False
    ) -> Matches:
        refuse_columns(columns)
        allowed, found = id_filter(where), None
        if allowed is None or allowed.few is None:
            # Some compositions take no search parameters, and FAISS then raises.
            with suppress(RuntimeError):
                found = self._search(query.astype(np.float32)[None], k, allowed)
        ids, distances = found or (self.search_exactly(query, k, allowed, self._store.metric), None)
        return matches_of(self, ids, (), vectors, distances)

    def _search(self, query: Array, k: int, allowed: IdFilter | None) -> tuple[Array, Array] | None:
        for attempt in range(_WIDENINGS + 1):
            with self._lock:
                if (total := self._index.ntotal) == 0:
                    return None
                wider = {"params": wider_search(self._index, 4**attempt)} if attempt else {}
                (distances,), (ids,) = self._index.search(query, min(k * 4**attempt, total), **wider)
            kept = np.flatnonzero(ids >= 0)
            kept = kept if allowed is None else kept[allowed.mask(ids[kept])]
            if len(kept) >= min(k, total):
                return ids[kept[:k]], distances[kept[:k]]
        return None

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        refuse_columns(columns)
        ids = passing(ids, where)
        with self._lock:
            catalogue = self._store._catalogue()
            rows = catalogue.ids.rows_of(ids)
            rows = rows[rows >= 0]
            return Rows(catalogue.ids.take(rows), catalogue.vectors_of(rows) if vectors else None)


def _keeps_ids(index: Any) -> bool:
    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexPreTransform):
        return _keeps_ids(index.index)
    return isinstance(index, faiss.IndexIDMap | faiss.IndexIVF | faiss.IndexShards | faiss.IndexReplicas)


def _mismatch(vectors: int, rows: int) -> InputError:
    return InputError(
        f"The {vectors:,} original vectors do not match the {rows:,} rows of the FAISS index. "
        "Give a vector for each of its ids."
    )


def open_store(address: str, options: StoreOptions) -> Store:
    """A file from ``faiss.write_index``, with the original vectors in ``options.vectors`` if it needs them."""
    paths = [Path(name).absolute() for name in (address, options.vectors) if name]
    named = {"vectors": str(paths[1])} if options.vectors else {}
    return FileStore(paths, partial(_load, paths, options.metric), **named)


def _load(paths: Sequence[Path], metric: str | None) -> Store:
    try:
        index = faiss.read_index(str(paths[0]))
    except (RuntimeError, MemoryError) as error:
        # FAISS's message begins with a C++ function and its place in the source.
        reason = re.sub(r"^Error in .*? at \S+:\d+: ", "", " ".join(str(error).split()))
        raise InputError(
            f"Cannot read {paths[0]} as a FAISS index: {reason:.300}. It may be truncated, be another kind of file, "
            f"or lack a file that it names. If it is an hnswlib file, name it as hnswlib:{paths[0]}."
        ) from error
    originals = unmapped(paths[1], read_matrix(paths[1], "train").vectors) if paths[1:] else None
    return FaissStore(index, originals, metric=metric)

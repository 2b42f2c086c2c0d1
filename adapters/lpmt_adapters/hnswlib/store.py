"""An hnswlib index as a ``VectorStore``."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import hnswlib
import numpy as np
from xxhash import xxh3_128_hexdigest

from lpmt_adapters.hnswlib.journal import journal_of
from lpmt_adapters.support.id_filters import (
    compile_id_filter,
    id_filter,
    passing,
    refuse_columns,
    search_allowed,
)
from lpmt_plugin._util.arrays import Array, row_blocks
from lpmt_plugin.ann.hnsw import HnswCopy, ProximityGraph
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import as_ids, ids_of_type
from lpmt_plugin.inputs.vectors import as_queries, check_dimension
from lpmt_plugin.store import BATCH_ROWS, Condition, Rows, checked_metric, default_convention


class HnswlibStore:
    """Wraps an ``hnswlib.Index``. Its ef and its thread count are used as they are, and never changed.

    hnswlib keeps no record of writes. Make them through this object, or call ``sync`` after making them.
    A filter is a function of the id, or a set of ids.
    """

    def __init__(self, index: hnswlib.Index, metric: str | None = None) -> None:
        if not isinstance(index, hnswlib.Index):
            raise InputError(f"Expected an hnswlib.Index; got {type(index).__name__}.")
        if index.M == 0:
            raise InputError("This hnswlib index is not set up. Call init_index or load_index first.")
        self.index, self.dimension = index, check_dimension(index.dim)
        self.metric = checked_metric(metric, "dot" if index.space == "ip" else index.space)
        self.convention = default_convention(self.metric)
        self.options: Mapping[str, str] = {"metric": self.metric}
        self._journal = journal_of(index)
        self._lock = self._journal.lock

    def add_items(
        self, data: Any, ids: Any = None, num_threads: int = -1, replace_deleted: bool = False
    ) -> None:
        """Add rows, or overwrite those with the same ids, as hnswlib does. The input is checked first."""
        vectors = as_queries(
            [data] if len(data) and np.ndim(data[0]) == 0 else data, self.dimension, "vectors"
        )
        with np.errstate(over="ignore"):
            vectors = vectors.astype(np.float32)
        if not np.isfinite(vectors).all():
            raise InputError("A vector contains NaN or infinity. Correct or remove it.")
        labels = None if ids is None else _labels([ids] if np.isscalar(ids) else ids)
        with self._writing(labels):
            self.index.add_items(vectors, labels, num_threads, replace_deleted)

    def mark_deleted(self, label: int) -> None:
        with self._writing(_labels([label])):
            self.index.mark_deleted(label)

    def unmark_deleted(self, label: int) -> None:
        with self._writing(_labels([label])):
            self.index.unmark_deleted(label)

    def resize_index(self, new_size: int) -> None:
        with self._lock.alone():
            self.index.resize_index(new_size)

    def load_index(self, *arguments: Any, **options: Any) -> None:
        with self._writing(None):
            self.index.load_index(*arguments, **options)

    def sync(self) -> None:
        """Take note of writes that were made on the hnswlib index itself."""
        with self._lock.alone():
            self._journal.forget(self.index.element_count)

    @contextmanager
    def _writing(self, labels: Array | None) -> Iterator[None]:
        try:
            with self._journal.writing(self.index, labels):
                yield
        except RuntimeError as error:
            raise RefusedError(f"hnswlib refused the write: {error}.") from error

    def written_since(self, token: tuple[int, int], ids: Array) -> Array:
        """Which ids may have been written since ``token``. The others need no ``get_items``, which is slow."""
        return self._journal.written_since(self.index, token[0], ids)

    def writes_since(self, token: tuple[int, int]) -> Array | None:
        """The ids written since ``token``, which spares a scan; None if some write was not recorded."""
        return self._journal.writes_since(self.index, token[0])

    def count(self) -> int:
        return self.index.element_count

    def token(self) -> Hashable:
        return self._journal.writes, self.index.element_count

    def _copy(self) -> HnswCopy:
        with self._lock:
            return HnswCopy(self.index)

    def fingerprint(self) -> str:
        return xxh3_128_hexdigest(self._copy().records.view(np.uint8).data)

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        refuse_columns(columns)
        copy = self._copy()
        live = copy.live()
        for start, stop in row_blocks(len(live), BATCH_ROWS) or [(0, 0)]:
            yield Rows(copy.records["label"][live[start:stop]], copy.records["vector"][live[start:stop]])

    def proximity_graph(self) -> tuple[Array, ProximityGraph]:
        """The index's own graph, with the id of each vertex. It spares ``reindex`` building one."""
        copy = self._copy()
        return copy.records["label"].copy(), copy.graph()

    def search(self, queries: Array, k: int, where: Any = None) -> Sequence[Array] | Array:
        allowed = None if where is None else id_filter(where)
        if allowed is None or allowed.few is None:
            try:
                with self._lock:
                    # One thread, since a Python filter is some 70 times slower on two.
                    passes = allowed and allowed.passes
                    return self.index.knn_query(queries, min(k, self.index.element_count + 1), 1, passes)[0]
            except RuntimeError:
                # hnswlib raises when it finds fewer than k rows. Only the queries that did are searched exactly.
                if len(queries) > 1:
                    return [self.search(query[None], k, allowed)[0] for query in queries]
        return search_allowed(self, queries, k, allowed)

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        refuse_columns(columns)
        labels = passing(ids_of_type(ids, np.uint64)[0], where)
        found = [Rows(labels[:0], np.empty((0, self.dimension), np.float32))]
        with self._lock:
            self._read(labels, found)
        held, values, *_ = zip(*found, strict=True)
        return Rows(np.concatenate(held), np.concatenate(values) if vectors else None)

    def _read(self, labels: Array, found: list[Rows]) -> None:
        """One missing label fails a whole call, so a call that fails is made again for each half."""
        with suppress(RuntimeError):
            found.append(Rows(labels, self.index.get_items(labels).reshape(-1, self.dimension)))
            return
        if len(labels) > 1:
            for half in np.array_split(labels, 2):
                self._read(half, found)

    def compile_filter(self, conditions: Sequence[Condition]) -> Any:
        return compile_id_filter(conditions)


class RefusedError(InputError, RuntimeError):
    """Raised where hnswlib raises ``RuntimeError``, so that existing handlers still catch it."""


def _labels(ids: Any) -> Array:
    labels, fits = ids_of_type(as_ids(ids), np.uint64)
    if not fits.all():
        raise InputError("hnswlib ids cannot be negative.")
    return labels

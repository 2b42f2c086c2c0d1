"""An hnswlib index as a store, through which it is also written."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import hnswlib
import numpy as np

from lpmt_adapters.hnswlib.copying import picklable
from lpmt_adapters.hnswlib.journal import journal_of
from lpmt_adapters.hnswlib.view import HnswlibView
from lpmt_plugin import InputError
from lpmt_plugin.extension import Array, as_ids, as_queries, check_dimension, ids_of_type
from lpmt_plugin.store import Store, StoreView, checked_metric, default_convention


class HnswlibStore(Store):
    """Wraps an ``hnswlib.Index``. Its ef and its thread count are used as they are, and never changed.

    Writes through this object keep queries out, and are taken up row by row. One made on the index itself costs a scan.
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
        self.options = {"metric": self.metric}
        self._journal = journal_of(index)
        self._lock, self._view = self._journal.lock, HnswlibView(index, self._journal, self.metric)

    def __copy__(self) -> "HnswlibStore":
        return type(self)(self.index, self.metric)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (picklable(self.index), self.metric)

    def view(self) -> StoreView:
        if self._view.version != self._journal.version(self.index):
            self._view = HnswlibView(self.index, self._journal, self.metric)
        return self._view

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
            if replace_deleted and labels is not None and len(labels) == len(vectors):
                self._replace_deleted(vectors, labels, num_threads)
            else:
                self.index.add_items(vectors, labels, num_threads, replace_deleted)

    def _replace_deleted(self, vectors: Array, labels: Array, num_threads: int) -> None:
        """A label that already has a slot is overwritten there.

        hnswlib would give it a second slot, which either duplicates the label or later erases it from the label table.
        """
        last = len(labels) - 1 - np.unique(labels[::-1], return_index=True)[1]
        vectors, labels = vectors[np.sort(last)], labels[np.sort(last)]
        for label in labels.tolist():
            with suppress(RuntimeError):
                self.index.unmark_deleted(label)
        has_slot = np.isin(labels, self._view.listed(labels).ids)
        for chosen, replacing in ((has_slot, False), (~has_slot, True)):
            if chosen.any():
                self.index.add_items(vectors[chosen], labels[chosen], num_threads, replacing)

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
        """Take note of writes that bypassed the methods of the hnswlib index, as those from C++ do."""
        with self._lock.alone():
            self._journal.forget(self.index)

    @contextmanager
    def _writing(self, labels: Array | None) -> Iterator[None]:
        try:
            with self._journal.writing(self.index, labels):
                yield
        except RuntimeError as error:
            raise RefusedError(f"hnswlib refused the write: {error}.") from error


class RefusedError(InputError, RuntimeError):
    """Raised where hnswlib raises ``RuntimeError``, so that existing handlers still catch it."""


def _labels(ids: Any) -> Array:
    labels, fits = ids_of_type(as_ids(ids), np.uint64)
    if not fits.all():
        raise InputError("hnswlib ids cannot be negative.")
    return labels

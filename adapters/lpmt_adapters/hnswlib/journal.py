"""The record of writes that hnswlib does not keep."""

from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import hnswlib
import numpy as np

from lpmt_adapters.support.locks import SharedLock
from lpmt_plugin._util.arrays import Array


class Journal:
    """Counts writes, and knows the last one to each label, back to the last write that it could not follow."""

    def __init__(self, rows: int) -> None:
        self.lock, self.writes = SharedLock(), 0
        self.forget(rows)

    def forget(self, rows: int) -> None:
        """Any row may have been written."""
        self._known_from, self._rows = self.writes + 1, rows
        self._last_write: dict[int, int] = {}
        self.writes += 1

    @contextmanager
    def writing(self, index: hnswlib.Index, labels: Array | None) -> Iterator[None]:
        """Keep queries out while the block writes these labels; None if they are not known."""
        with self.lock.alone():
            in_step = index.element_count == self._rows
            try:
                yield
            finally:
                if labels is None or not in_step:
                    self.forget(index.element_count)
                else:
                    self._last_write.update(dict.fromkeys(labels.tolist(), self.writes + 1))
                    self.writes, self._rows = self.writes + 1, index.element_count

    def _lost_track(self, index: hnswlib.Index, writes: int) -> bool:
        return writes < self._known_from or index.element_count != self._rows

    def writes_since(self, index: hnswlib.Index, writes: int) -> Array | None:
        with self.lock:
            if self._lost_track(index, writes):
                return None
            return np.array([label for label, last in self._last_write.items() if last > writes], np.uint64)

    def written_since(self, index: hnswlib.Index, writes: int, labels: Array) -> Array:
        with self.lock:
            if self._lost_track(index, writes):
                return np.ones(len(labels), np.bool_)
            return np.array([self._last_write.get(label, 0) > writes for label in labels.tolist()], np.bool_)


_journals: WeakKeyDictionary[hnswlib.Index, Journal] = WeakKeyDictionary()


def journal_of(index: hnswlib.Index) -> Journal:
    """All stores that wrap one index share its journal, so that each sees the others' writes."""
    return _journals.setdefault(index, Journal(index.element_count))

"""The record of writes that hnswlib does not keep."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from uuid import uuid4
from weakref import WeakKeyDictionary

import hnswlib
import numpy as np

from lpmt_adapters.support.locks import SharedLock
from lpmt_plugin.extension import Array


class Journal:
    """Counts writes, and knows the last one to each label, back to the last write that it could not follow."""

    def __init__(self, rows: int) -> None:
        self.lock, self._name, self._writes = SharedLock(), uuid4().hex, 0
        self.forget(rows)

    def forget(self, rows: int) -> None:
        """Any row may have been written."""
        self._known_from, self._rows = self._writes + 1, rows
        self._last_write: dict[int, int] = {}  # oldest first
        self.unlisted: dict[int, Array] = {}
        """The vectors of live labels that hnswlib has lost from its label table, as ``replace_deleted`` can do."""
        self._writes += 1

    def version(self, index: hnswlib.Index) -> str:
        """The row count shows rows that were added to the index directly."""
        return f"{self._name} {self._writes} {index.element_count}"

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
                    self._writes, self._rows = self._writes + 1, index.element_count
                    for label in labels.tolist():
                        self._last_write.pop(label, None)
                        self._last_write[label] = self._writes

    def writes_since(self, index: hnswlib.Index, version: str) -> Array | None:
        """The labels written after ``version``; None if some write was not recorded."""
        name, _, rest = version.partition(" ")
        with self.lock:
            if name != self._name or index.element_count != self._rows:
                return None
            if (writes := int(rest.split()[0])) < self._known_from:
                return None
            later = takewhile(lambda entry: entry[1] > writes, reversed(self._last_write.items()))
            return np.array([label for label, _ in later], np.uint64)


_journals: WeakKeyDictionary[hnswlib.Index, Journal] = WeakKeyDictionary()


def journal_of(index: hnswlib.Index) -> Journal:
    """All stores that wrap one index share its journal, so that each sees the others' writes."""
    return _journals.setdefault(index, Journal(index.element_count))

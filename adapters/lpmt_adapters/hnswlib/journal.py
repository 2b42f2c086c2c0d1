"""The record of writes that hnswlib does not keep."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from uuid import uuid4
from weakref import WeakKeyDictionary

import hnswlib
import numpy as np

from lpmt_adapters.support.locks import SharedLock
from lpmt_adapters.support.writes import count_writes
from lpmt_plugin.extension import Array

_WRITES = ("add_items", "mark_deleted", "unmark_deleted", "init_index", "load_index")


class Journal:
    """Counts writes, and knows the last one to each label, back to the last write that it could not follow."""

    def __init__(self, index: hnswlib.Index) -> None:
        self.lock, self._name, self._writes = SharedLock(), uuid4().hex, 0
        self._counter = count_writes(index, _WRITES)
        self.forget(index)

    def _stamp_of(self, index: hnswlib.Index) -> str:
        """Changes with each write, whether or not it is made through a store."""
        return f"{self._counter.writes} {index.element_count}"

    def forget(self, index: hnswlib.Index) -> None:
        """Any row may have been written."""
        self._known_from = self._writes + 1
        self._stamp = self._stamp_of(index)
        self._last_write: dict[int, int] = {}  # oldest first
        self.unlisted: dict[int, Array] = {}
        """The vectors of live labels that hnswlib has lost from its label table, as ``replace_deleted`` can do."""
        self._writes += 1

    def version(self, index: hnswlib.Index) -> str:
        return f"{self._name} {self._writes} {self._stamp_of(index)}"

    @contextmanager
    def writing(self, index: hnswlib.Index, labels: Array | None) -> Iterator[None]:
        """Keep queries out while the block writes these labels; None if they are not known."""
        with self.lock.alone():
            in_step = self._stamp_of(index) == self._stamp
            try:
                yield
            finally:
                if labels is None or not in_step:
                    self.forget(index)
                else:
                    self._writes += 1
                    self._stamp = self._stamp_of(index)
                    for label in labels.tolist():
                        self._last_write.pop(label, None)
                        self._last_write[label] = self._writes

    def writes_since(self, index: hnswlib.Index, version: str) -> Array | None:
        """The labels written after ``version``; None if some write was not recorded."""
        name, _, rest = version.partition(" ")
        with self.lock:
            if name != self._name or self._stamp_of(index) != self._stamp:
                return None
            if (writes := int(rest.split()[0])) < self._known_from:
                return None
            later = takewhile(lambda entry: entry[1] > writes, reversed(self._last_write.items()))
            return np.array([label for label, _ in later], np.uint64)


_journals: WeakKeyDictionary[hnswlib.Index, Journal] = WeakKeyDictionary()


def journal_of(index: hnswlib.Index) -> Journal:
    """All stores that wrap one index share its journal, so that each sees the others' writes."""
    return _journals.setdefault(index, Journal(index))

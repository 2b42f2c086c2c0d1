"""A FAISS index whose rows have string ids that are kept outside it, as frameworks keep them."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any
from uuid import uuid4

import numpy as np

from lpmt_adapters.faiss.store import FaissStore
from lpmt_adapters.support.id_filters import IdFilter, IdOnlyView, id_filter, refuse_columns
from lpmt_plugin.extension import Array, loose_table
from lpmt_plugin.store import Matches, Rows, Store, StoreView

TEXT_COLUMN = "#text"


class NamedFaissStore(Store):
    """A row keeps its id when FAISS renumbers the others. A filter is a function of that id, or a set of them.

    Args:
        names: gives the id of each of FAISS's own labels. A label that has none is not a row.
        stamp: gives a cheap value that changes when the ids do and the index does not.
        text_of: gives the text of an id, which is the store's only column.
    """

    def __init__(
        self,
        index: Any,
        names: Callable[[], Mapping[int, str]],
        stamp: Callable[[], Hashable],
        text_of: Callable[[str], str],
    ) -> None:
        self._inner, self._names, self._stamp = FaissStore(index), names, stamp
        self.metric, self.dimension = self._inner.metric, self._inner.dimension
        self.convention, self.options = self._inner.convention, self._inner.options
        self._text_of = text_of
        self._latest: tuple[Hashable, StoreView] | None = None

    def view(self) -> StoreView:
        stamp = (inner := self._inner.view()).version, self._stamp()
        if (latest := self._latest) is None or latest[0] != stamp:
            latest = self._latest = stamp, _View(inner, dict(self._names()), self._text_of)
        return latest[1]


class _View(IdOnlyView):
    def __init__(self, inner: StoreView, names: dict[int, str], text_of: Callable[[str], str]) -> None:
        self._text_of = text_of
        self._inner, self._names, self.version = inner, names, uuid4().hex
        self._labels = {name: label for label, name in names.items()}

    def count(self) -> int:
        return len(self._names)

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        for batch in self._inner.scan():
            yield self._named(batch.take(np.flatnonzero(self._on_labels(None).mask(batch.ids))), columns)

    def search(
        self, query: Array, k: int, where: Any = None, columns: Sequence[str] = (), vectors: bool = False
    ) -> Matches:
        rows, distances = self._inner.search(query, k, self._on_labels(where), (), vectors)
        return Matches(self._named(rows, columns), distances)

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        labels = np.array([self._labels[id_] for id_ in ids.tolist() if id_ in self._labels], np.int64)
        return self._named(self._inner.fetch(labels, self._on_labels(where), (), vectors), columns or ())

    def _on_labels(self, where: Any) -> IdFilter:
        allowed, names = id_filter(where), self._names
        return IdFilter(lambda label: label in names and (allowed is None or allowed.passes(names[label])))

    def _named(self, rows: Rows, columns: Sequence[str]) -> Rows:
        refuse_columns([name for name in columns if name != TEXT_COLUMN])
        ids = [self._names[label] for label in rows.ids.tolist()]
        texts = loose_table({TEXT_COLUMN: list(map(self._text_of, ids))}) if columns else None
        return rows._replace(ids=np.array(ids, object), columns=texts)

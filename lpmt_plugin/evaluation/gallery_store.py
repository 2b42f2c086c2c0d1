"""A trial's gallery as a store, so that a ``Searcher`` can run the trial's queries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np

from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.kernels.arrays import Array, row_blocks, smallest
from lpmt_plugin.store import BATCH_ROWS, Condition, Matches, Rows, Store, StoreView, matches_of
from lpmt_plugin.trials.trial import distances_from


class GalleryStore(Store):
    """The rows of ``store`` that are in the gallery. A trial makes many thousands of searches, so they run in memory.

    The search is exact, and the user's store is asked only once which rows pass ``where``, which is
    the only filter that may be used. Columns and full-text matches do come from that store, and so does the search
    if one of the store's own options is given.
    """

    def __init__(self, store: Store, gallery: Collection, held_out: int, where: Any) -> None:
        self.metric = store.metric
        self.dimension = store.dimension
        self.convention = store.convention
        self.options = store.options
        self.uuid_ids = store.uuid_ids
        self._view = GalleryView(store.view(), gallery, held_out, where)

    def view(self) -> "GalleryView":
        return self._view


class GalleryView(StoreView):
    version = "gallery"

    def __init__(self, whole: StoreView, gallery: Collection, held_out: int, where: Any) -> None:
        self._whole = whole
        self._gallery = gallery
        self._held_out = held_out
        self._is_exact = True
        self._every_row = np.ones(len(gallery), np.bool_)
        self._passing = self._every_row
        if where is not None:
            self._passing = np.isin(np.arange(len(gallery)), gallery.ids.rows_of(whole.passing_ids(where)))
        # One query searches several times, with growing limits.
        self._distances = lru_cache(16)(self._measure)

    def passing(self, where: Any) -> Array:
        """A mask of the gallery's rows."""
        return self._every_row if where is None else self._passing

    def count(self) -> int:
        return len(self._gallery)

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        for start, stop in row_blocks(self.count(), BATCH_ROWS):
            yield self.fetch(self._gallery.ids.take(np.arange(start, stop)), None, columns, vectors=True)

    def search(
        self, query: Array, k: int, where: Any = None, columns: Sequence[str] = (), vectors: bool = False
    ) -> Matches:
        if not self._is_exact:
            found = self._whole.search(query, k + self._held_out, where, columns, vectors).rows
            return Matches(self._first_held(found, k))
        rows = np.flatnonzero(self.passing(where))
        nearest = rows[smallest(self._distances(np.asarray(query, np.float64).tobytes())[rows], k)]
        return matches_of(self, self._gallery.ids.take(nearest), columns, vectors)

    def search_text(self, text: Any, k: int, where: Any = None, columns: Sequence[str] = ()) -> Rows:
        return self._first_held(self._whole.search_text(text, k + self._held_out, where, columns), k)

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        rows = self._gallery.ids.rows_of(ids)
        kept = (rows >= 0) & self.passing(where)[rows]
        if columns is None or columns:
            return self._whole.fetch(ids[kept], None, columns, vectors)
        if not vectors:
            return Rows(ids[kept])
        return Rows(ids[kept], self._gallery.space.restore(self._gallery.row_vectors(rows[kept])))

    def passing_ids(self, where: Any = None) -> Array:
        return self._gallery.ids.take(np.flatnonzero(self.passing(where)))

    def id_filter(self, where: Any) -> Callable[[Array], Array]:
        return lambda ids: self.passing(where)[self._gallery.ids.rows_of(ids)]

    def compile_filter(self, conditions: Sequence[Condition]) -> Any:
        return self._whole.compile_filter(conditions)

    def has_column(self, name: str) -> bool:
        return self._whole.has_column(name)

    def with_options(self, options: Mapping[str, Any]) -> StoreView:
        view = copy(self)
        view._whole = self._whole.with_options(options)
        view._is_exact = False
        return view

    def _measure(self, query: bytes) -> Array:
        return distances_from(
            self._gallery, self._gallery.space.prepare_queries(np.frombuffer(query)[None])[0]
        )

    def _first_held(self, found: Rows, k: int) -> Rows:
        return found.take(np.flatnonzero(self._gallery.ids.rows_of(found.ids) >= 0)[:k])

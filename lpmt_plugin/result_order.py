"""``ResultOrder``: what a hook needs, which is to reorder the results of a store's own search."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.errors import InputError, NoIndexError
from lpmt_plugin.index import Index
from lpmt_plugin.inputs.ids import parse_ids, positions_in
from lpmt_plugin.inputs.vectors import as_vector
from lpmt_plugin.query.rank import Scope, rank
from lpmt_plugin.query.verification import source_distances
from lpmt_plugin.settings import QuerySettings, check_kinds
from lpmt_plugin.storage.addresses import StrPath, index_location
from lpmt_plugin.storage.watching import GenerationWatcher
from lpmt_plugin.store import Rows

_COMPARED, _ROUNDING = 16, 0.05
"""A row is a copy of a vector if its distance is at most this share of the median among the best rows."""


class ResultOrder:
    """It is safe to share between threads.

    Args:
        index: an ``Index``, or its folder or address, whose new generations are then taken up as they appear.
        missing_ok: while no index has been built, log a warning and keep the given order.
    """

    def __init__(self, index: Index | StrPath, missing_ok: bool = False) -> None:
        given = self._given = index if isinstance(index, Index) else index_location(index)
        self._missing_ok, stand_in = missing_ok, (lambda: None) if missing_ok else None
        self._watcher = (
            None if isinstance(given, Index) else GenerationWatcher[Index | None](given, Index, stand_in)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return ResultOrder, (self._given, self._missing_ok)

    def _current(self) -> Index | None:
        return self._given if isinstance(self._given, Index) else self._watcher and self._watcher.current()  # type: ignore[return-value]

    @property
    def index(self) -> Index:
        if (index := self._current()) is None:
            raise NoIndexError(f"There is no index at {self._given} yet.")
        return index

    @property
    def dimension(self) -> int | None:
        """The length that a query must have, or None while there is no index."""
        return None if (index := self._current()) is None else index.dimension

    @property
    def store_options(self) -> Mapping[str, str]:
        """The options of the store that was indexed, such as its id column."""
        return {} if (index := self._current()) is None else index._contents.source.options

    def indexed_id(self, name: object) -> int | str | None:
        """The id of the indexed row that ``name`` spells, as a number or as text; None if there is none."""
        index = self._current()
        if index is None or not isinstance(name, int | str | np.integer):
            return None
        with suppress(InputError):
            ids = parse_ids([name], index.id_type == "utf8")
            return ids.tolist()[0] if index._contents.rows_of(ids)[0] >= 0 else None
        return None

    def id_with_vector(self, vector: Any) -> int | str | None:
        """The id of an indexed row that has this vector, but for an embedding model's rounding; or None."""
        if (index := self._current()) is None or len(index) == 0:
            return None
        contents, query = index._contents, index._walker.prepare(as_vector(vector, index.dimension))[0]
        ids = rank(index._walker, query, _COMPARED, index.query_settings, Scope()).ids
        distances = source_distances(contents, query, contents.rows_of(ids))
        return (
            ids.tolist()[distances.argmin()] if distances.min() <= _ROUNDING * np.median(distances) else None
        )

    def __call__(
        self, query: Array, results: Rows, settings: QuerySettings | None = None, k: int | None = None
    ) -> tuple[Array, Array]:
        """The positions of the best k of ``results``, or of all, and their ascending scores.

        ``results`` are in the store's order, with or without vectors. A row that the index does not know keeps its
        place. Rows that repeat an id stay together, and a row whose vector cannot be searched goes last.
        """
        check_kinds(None, settings)
        if (index := self._current()) is None:
            order = np.arange(len(results.ids))[:k]
            return order, order.astype(np.float32)
        hits = index._rank(index._walker.prepare(as_vector(query, index.dimension))[0], results, k, settings)
        ranks = positions_in(hits.ids, results.ids)
        ranks[ranks < 0] = len(hits)
        order = ranks.argsort(kind="stable")[:k]
        return order, np.append(hits.distances, np.float32(np.inf))[ranks[order]]

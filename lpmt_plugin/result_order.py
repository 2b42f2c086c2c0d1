"""``ResultOrder``: what a hook needs, which is to reorder the results of a store's own search."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from lpmt_plugin.contents.space import USABLE
from lpmt_plugin.errors import InputError, NoIndexError
from lpmt_plugin.index import Index
from lpmt_plugin.index_files.addresses import StrPath, index_location
from lpmt_plugin.index_files.watching import GenerationWatcher
from lpmt_plugin.inputs.ids import parse_ids, positions_in
from lpmt_plugin.inputs.vectors import as_matrix, as_vector
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.pipeline import answer
from lpmt_plugin.query.request import Given, Request, Source
from lpmt_plugin.settings import QuerySettings, check_kinds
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
        return {} if (index := self._current()) is None else index.contents.source.options

    @property
    def store_version(self) -> str | None:
        """The version of the store that the index was made from, if that store has lasting versions."""
        return None if (index := self._current()) is None else index.contents.source.version

    def indexed_id(self, name: object) -> int | str | None:
        """The id of the indexed row that ``name`` spells, as a number or as text; None if there is none."""
        index = self._current()
        if index is None or not isinstance(name, int | str | np.integer):
            return None
        with suppress(InputError):
            ids = parse_ids([name], index.id_type == "utf8")
            return ids.tolist()[0] if index.contents.rows_of(ids)[0] >= 0 else None
        return None

    def id_with_vector(self, vector: Any) -> int | str | None:
        """The id of an indexed row that has this vector, but for an embedding model's rounding; or None."""
        if (index := self._current()) is None or len(index) == 0:
            return None
        contents, vectors = index.contents, as_matrix([vector], index.dimension, "candidate vectors")[0]
        if contents.collection.space.prepare(vectors)[1][0] != USABLE:
            return None
        query = index.walker.prepare(vectors)[0]
        ids = answer(Request(_COMPARED, index.query_settings), Source(index.walker), query).ids
        distances = contents.distances_of(contents.rows_of(ids), query.source)
        return (
            ids.tolist()[distances.argmin()] if distances.min() <= _ROUNDING * np.median(distances) else None
        )

    def distances(self, query: Any, ids: Array) -> Array:
        """The Euclidean distance of each indexed row from the query, after both are prepared for the metric."""
        index = self.index
        prepared = index.walker.prepare(as_vector(query, index.dimension))[0]
        return index.contents.distances_of(index.contents.rows_of(ids), prepared.source)

    def has_vectors(self, query: Any, ids: Array, vectors: Any) -> Array:
        """Whether each indexed row has the given vector, but for an embedding model's rounding."""
        contents = self.index.contents
        space, codec = contents.collection.space, contents.collection.codec
        prepared, verdicts = space.prepare(as_matrix(vectors, space.dimension, "candidate vectors")[0])
        is_usable = verdicts == USABLE
        prepared[~is_usable] = 0
        as_indexed = space.restore(codec.decode(codec.encode(prepared)))
        gaps = np.linalg.norm(as_indexed - contents.vectors_of(contents.rows_of(ids)), axis=1) / space.scale
        return is_usable & (gaps <= _ROUNDING * np.median(self.distances(query, ids)))

    def __call__(
        self,
        query: Array,
        results: Rows,
        settings: QuerySettings | None = None,
        k: int | None = None,
        among: tuple[Array, int] | None = None,
    ) -> tuple[Array, Array]:
        """The positions of the best k of ``results``, or of all, and their ascending scores.

        ``results`` are in the store's order, with or without vectors. A row that the index does not know keeps its
        place. Rows that repeat an id stay together, and a row whose vector cannot be searched goes last.

        Args:
            among: if ``results`` are only some of the store's, their ascending places and the number of all. The
                others keep their places, and the positions that are returned count among all.
        """
        check_kinds(None, settings)
        places, count = among or (np.arange(len(results.ids)), len(results.ids))
        if (index := self._current()) is None or len(places) == 0:
            order = np.arange(count)[:k]
            return order, order.astype(np.float32) + 1
        prepared = index.walker.prepare(as_vector(query, index.dimension))[0]
        request = Request(k or count, settings or index.query_settings, given=Given(results))
        hits = answer(request, Source(index.walker), prepared)
        ranks = positions_in(hits.ids, results.ids)
        ranks[ranks < 0] = len(hits)
        order = ranks.argsort(kind="stable")[:k]
        scores = np.append(hits.distances, np.float32(np.inf))[ranks[order]]
        if len(places) < count:
            order, scores = _among_the_others(order, scores, places, count)
        return order[:k], scores[:k]


def _among_the_others(order: Array, scores: Array, places: Array, count: int) -> tuple[Array, Array]:
    """Put a ranking of the rows at ``places`` into those places. Each other row ties with a neighbour."""
    taken = places[: len(order)]
    every_order = np.arange(count)
    every_order[taken] = places[order]
    # Only a copy of the query scores 0, so no other row may tie with one.
    positive = scores[(scores > 0) & np.isfinite(scores)]
    every_score = np.full(count, positive[0] if len(positive) else 1, np.float32)
    every_score[taken] = scores
    return every_order, np.maximum.accumulate(every_score)

"""``ResultOrder``: what a hook needs, which is to reorder the results of a store's own search."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.hits import Explanation, Hits, Hop
from lpmt_plugin.index import Index
from lpmt_plugin.index_files.addresses import StrPath, index_location
from lpmt_plugin.index_files.watching import GenerationWatcher
from lpmt_plugin.inputs.ids import NO_IDS, positions_in
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.examples import example_ids
from lpmt_plugin.query.pipeline import answer
from lpmt_plugin.query.request import Given, Request, Source, search_request
from lpmt_plugin.store import Rows

_EVERY_ROW = 2**62
"""The k of a request that names none."""


class Results(NamedTuple):
    """What a store or a retriever found, in its own order."""

    size: int
    rows: Rows
    """Those results that can be matched with the index, with or without vectors. The others keep their places."""
    places: Array
    """The ascending positions of ``rows`` among all the results."""
    ids: Callable[[], Sequence[Any]]
    """Reads the id of every result, which may be None."""
    column: Callable[[str], Sequence[Any]]
    """Reads every result's value in a column."""
    text_scores: Array | None = None
    """In a hybrid search, the BM25 score of each of ``rows``."""

    def cells(self, name: str) -> dict[Any, Any]:
        """The value of each of ``rows`` in a column, by its id."""
        return dict(zip(self.rows.ids.tolist(), _at(self.column(name), self.places), strict=True))


class Page(NamedTuple):
    """The positions of the results to return, best first, their ascending scores, and any explanations."""

    positions: Array
    scores: Array
    explanations: list[dict[str, Any]] | None


class ResultOrder:
    """It is safe to share between threads.

    Args:
        index: an ``Index``, or its folder or address, whose new generations are then taken up as they appear.
        missing_ok: while no index has been built, log a warning and keep the given order.
    """

    def __init__(self, index: Index | StrPath, missing_ok: bool = False) -> None:
        self._given = index if isinstance(index, Index) else index_location(index)
        self._missing_ok = missing_ok
        if not isinstance(self._given, Index):
            stand_in = (lambda: None) if missing_ok else None
            self._watcher = GenerationWatcher[Index | None](self._given, Index, stand_in)

    def __reduce__(self) -> tuple[Any, ...]:
        return ResultOrder, (self._given, self._missing_ok)

    @property
    def index(self) -> Index | None:
        """The newest generation, or None while there is no index."""
        return self._given if isinstance(self._given, Index) else self._watcher.current()

    @property
    def dimension(self) -> int | None:
        """The length that a query must have, or None while there is no index."""
        return None if (index := self.index) is None else index.dimension

    @property
    def store_options(self) -> Mapping[str, str]:
        """The options of the store that was indexed, such as its id column."""
        return {} if (index := self.index) is None else index.contents.source.options

    @property
    def store_version(self) -> str | None:
        """The version of the store that the index was made from, if that store has lasting versions."""
        return None if (index := self.index) is None else index.contents.source.version

    def request(self, options: Mapping[str, Any], text: str | None = None) -> Request:
        """Check the options of ``Searcher.search`` for a hook. Without ``k``, every result is kept.

        ``text`` is the query's words, if the hook knows them. Only a scorer reads it.
        """
        index = self.index
        others = dict(options)
        k = others.pop("k", None)
        request = search_request(
            None if index is None else index.contents, None, 1 if k is None else k, **others
        )
        if request.store_options:
            raise InputError(f"There is no argument {next(iter(request.store_options))!r}.")
        if request.where is not None or request.columns:
            raise InputError(
                "A reranker only orders the results of another search. Give where and columns to that search."
            )
        if request.text is None:
            request = request._replace(text=text)
        return request._replace(k=_EVERY_ROW) if k is None else request

    def __call__(self, query: Array, results: Results, request: Request) -> Page:
        """The page of ``results`` that ``request`` asks for.

        A row that the index does not know keeps its place. Rows that repeat an id stay together, and a row whose
        vector cannot be searched goes last. Under ``max_distance``, a row whose distance is not known is left out.
        """
        hits = None
        order = np.arange(results.size)
        scores = order.astype(np.float32) + 1
        if (index := self.index) is not None and len(results.places):
            depth = results.size if drops_rows(request) else min(request.end, results.size)
            prepared = index.walker.query_for(query)
            given = Given(results.rows, text_scores=results.text_scores, cells=cache(results.cells))
            # Only the examples are dropped yet, since the results that the index cannot rank count too.
            examples = example_ids(request.like + request.unlike)
            whole = request._replace(k=depth, offset=0, exclude=examples, grouping=None, given=given)
            hits = answer(whole, Source(index.walker), prepared)
            ranks = positions_in(hits.ids, results.rows.ids)
            ranks[ranks < 0] = len(hits)
            order = ranks.argsort(kind="stable")[:depth]
            scores = np.append(hits.distances, np.float32(np.inf))[ranks[order]]
            if len(results.places) < results.size:
                order, scores = _among_the_others(order, scores, results.places, results.size)
        if request.max_distance is not None:
            if index is None:
                raise InputError(
                    "max_distance needs the index to measure the results, and none has been built yet."
                )
            near = results.places[positions_in(NO_IDS if hits is None else hits.ids, results.rows.ids) >= 0]
            scores = scores[np.isin(order, near)]
            order = order[np.isin(order, near)]
        page = _places_on_page(order, results, request)
        explanations = _explanations(order[page], results, hits, request.offset) if request.explain else None
        return Page(order[page], scores[page], explanations)


def drops_rows(request: Request) -> bool:
    """Whether some rows of the ranking are on no page."""
    return request.grouping is not None or len(request.exclude) > 0 or request.max_distance is not None


def _places_on_page(order: Array, results: Results, request: Request) -> Array:
    """Which places of ``order``, a ranking of the results' positions, remain after exclusion, grouping and paging."""
    places = np.arange(len(order))
    if len(request.exclude) and len(order):
        # A framework may hold an integer id as text.
        excluded = set(map(str, request.exclude.tolist()))
        places = np.flatnonzero([str(id_) not in excluded for id_ in _at(results.ids(), order)])
    if request.grouping is not None and len(places):
        remaining = order[places]
        kept = request.grouping.kept(
            lambda: _at(results.ids(), remaining), lambda name: _at(results.column(name), remaining)
        )
        places = places[kept]
    return places[request.offset : request.end]


def _at(values: Sequence[Any], positions: Array) -> list[Any]:
    return [values[position] for position in positions.tolist()]


def _explanations(positions: Array, results: Results, hits: Hits | None, offset: int) -> list[dict[str, Any]]:
    """A chain names only rows among the results, since any other may be deleted or hidden by the search's filter."""
    by_id = {each.id: each for each in (hits and hits.explanations) or ()}
    ids = results.rows.ids.tolist()
    by_position = dict(zip(results.places.tolist(), map(by_id.get, ids), strict=True))
    visible = set(ids)
    explanations = []
    for rank, position in enumerate(positions.tolist(), start=offset + 1):
        if (found := by_position.get(position)) is None:
            found = Explanation("", rank, position + 1, (), "distance")
        else:
            hops = tuple(hop if hop.id in visible else Hop(None, hop.cost) for hop in found.hops)
            # The results that the index could not rank have plain ranks too.
            plain_rank = int(results.places[min(found.plain_rank, len(ids)) - 1]) + 1
            found = replace(found, rank=rank, plain_rank=plain_rank, hops=hops)
        explanations.append(found.to_dict())
    return explanations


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

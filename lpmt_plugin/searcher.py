"""``Searcher``: reranked search over a live store."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any, Concatenate, NamedTuple, ParamSpec

import numpy as np

from lpmt_plugin.build.catching_up import LiveIndex, warm_up
from lpmt_plugin.build.delta import delta_bytes
from lpmt_plugin.build.identity import check_same_space, check_sample
from lpmt_plugin.build.texts import check_text_columns
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.id_table import duplicate_ids
from lpmt_plugin.embedding import Embed, check_is_function, check_model, embedded
from lpmt_plugin.errors import InputError, StoreUnavailableError
from lpmt_plugin.hits import Hits
from lpmt_plugin.index import Index
from lpmt_plugin.index_files.addresses import StrPath, index_location
from lpmt_plugin.index_files.watching import GenerationWatcher
from lpmt_plugin.inputs.ids import as_ids
from lpmt_plugin.inputs.texts import query_texts
from lpmt_plugin.inputs.vectors import as_queries, as_vector, listed_texts
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import check_query_text
from lpmt_plugin.query.batch import in_blocks
from lpmt_plugin.query.pipeline import answer, is_walk_alone
from lpmt_plugin.query.placement import Placement, placement_of
from lpmt_plugin.query.request import Request, Source, excluded_ids, rerank_request, search_request
from lpmt_plugin.query.row_checks import MissingRowsError
from lpmt_plugin.query.walked_pages import walked_pages
from lpmt_plugin.query.walker import Queries, Query
from lpmt_plugin.runtime.forking import DELAY_FORKS
from lpmt_plugin.settings import QuerySettings, check_kinds
from lpmt_plugin.store import Store, check_store, own_filter

P = ParamSpec("P")


class Status(NamedTuple):
    """The state of a ``Searcher``, for monitoring."""

    generation: int | None
    """The generation in use. None for an ``Index`` that was given, and while there is no index."""
    rows: int
    """The rows in the index, with the writes that have been taken up since the last job."""
    delta_rows: int
    """The rows that the delta adds or deletes, saved or not."""
    delta_bytes: int
    """The size of the delta's arrays."""
    problem: Exception | None
    """Why the newest generation is not the one in use, if it is not."""


class _Bound(NamedTuple):
    """One generation of the index, with the store that it follows."""

    opened: Index
    store: Store
    live: LiveIndex

    def begin(self, request: Request) -> tuple[Request, Source]:
        """Take a view of the store, and catch up with it. The request's filter is put into the store's own form."""
        view = self.store.view()
        if request.where is not None:
            request = request._replace(where=own_filter(view, request.where))
        if request.store_options:
            view = view.with_options(request.store_options)
        state = self.live.at(view, request.settings.scan_share)
        version = state.exact_version
        is_current = version is not None and version == view.version
        return request, Source(
            state.walker, self.store, view, is_current, self.live.notice_unindexed_rows, version
        )

    def answer(self, request: Request, vector: Any) -> Hits:
        with DELAY_FORKS:
            request, source = self.begin(request)
            if vector is None:
                return _answer(request, source, None)
            return _answer_all(
                request, source, source.walker.prepare(as_vector(vector, self.store.dimension))
            )[0]


def _takes_options_of(
    builder: Callable[Concatenate[Any, P], Request],
) -> Callable[[Any], Callable[Concatenate["Searcher", P], Hits]]:
    """Shows a method to editors, type checkers and ``help`` with the arguments that it passes on to ``builder``."""

    def signed(method: Any) -> Any:
        own = signature(method)
        _, *passed_on = signature(builder).parameters.values()
        method.__signature__ = own.replace(parameters=[own.parameters["self"], *passed_on])
        return method

    return signed


class Searcher:
    """Searches a store and reranks the results. It is safe to share between threads.

    Rows that are written to the store join the index in memory, so results stay right between runs of ``reindex``.

    Args:
        store: the collection that was indexed.
        index: the index's folder or address, whose new generations are taken up as they appear; or an ``Index``.
        embed: the model for queries that are texts, as a function from a list of texts to their vectors. By default
            it is the store's own embedding function.
        check_embed: if the index has text, refuse an ``embed`` that does not give a few rows their stored vectors.
        settings: replaces the index's own query settings.
        missing_ok: while no index has been built, log a warning and return the store's own order. With None
            for the index, the searcher always returns that order, and logs nothing.
        expect_writes: load the kernels that take up writes now, so that the first write need not wait for them.
            A process that asks a few queries and ends starts sooner without.
    """

    def __init__(
        self,
        store: Store,
        index: StrPath | Index | None,
        *,
        embed: Embed | None = None,
        check_embed: bool = True,
        settings: QuerySettings | None = None,
        missing_ok: bool = False,
        expect_writes: bool = True,
    ) -> None:
        check_store(store)
        check_kinds(None, settings)
        check_is_function(embed)
        self.store = store
        self._embed = embed
        self._options: dict[str, Any] = {
            "embed": embed,
            "check_embed": check_embed,
            "settings": settings,
            "missing_ok": missing_ok,
            "expect_writes": expect_writes,
        }
        if index is None and not missing_ok:
            raise InputError("The index is None. Give its folder or address, or an Index.")
        self._given = index if index is None or isinstance(index, Index) else index_location(index)
        self._watcher: GenerationWatcher[_Bound] | None = None
        # Neither callback may hold this object, or a polling thread would outlive it until the next collection.
        bind = partial(_bind, store, settings, embed if check_embed else None)
        stand_in = partial(_without_an_index, store, settings)
        if self._given is None or isinstance(self._given, Index):
            bound = stand_in() if self._given is None else bind(self._given.contents)
            self._current = lambda: bound
        else:
            self._watcher = GenerationWatcher(self._given, bind, stand_in if missing_ok else None)
            self._current = self._watcher.current
        opened, own, live = self._current()
        with DELAY_FORKS:
            view = own.view()
            warm_up(opened.walker, view, expect_writes)
        live.at(view, opened.query_settings.scan_share, opening=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._options), (self.store, self._given)

    @property
    def index(self) -> Index:
        """The generation in use, as it was saved."""
        return self._current().opened

    def status(self) -> Status:
        """What the searcher holds now. It does not ask the store for new writes."""
        contents = self._current().live.state.walker.contents
        manifest = None if self._watcher is None else self._watcher.manifest
        return Status(
            generation=manifest["generation"] if manifest else None,
            rows=len(contents),
            delta_rows=len(contents.delta),
            delta_bytes=delta_bytes(contents),
            problem=None if self._watcher is None else self._watcher.problem,
        )

    def check_health(self) -> None:
        """Read one row, and raise ``StoreUnavailableError`` unless it is of the kind that the index holds."""
        bound = self._current()
        contents = bound.live.state.walker.contents
        first = contents.collection.ids.take(np.arange(min(len(contents.collection), 1)))
        try:
            with DELAY_FORKS:
                view = bound.store.view()
                view.fetch(first, vectors=True)
                check_text_columns(contents, view)
        except InputError as error:
            raise StoreUnavailableError(f"The store no longer fits the index. {error}") from error

    def catch_up(self) -> None:
        """Wait until every write so far has joined the index, as after a bulk load. Queries never need this."""
        bound = self._current()
        bound.live.catch_up(bound.opened.query_settings.scan_share or 1)

    def embed(self, texts: Sequence[str]) -> Array:
        """The vectors (m, d) that these texts have as queries."""
        return embedded(texts, self._embed, self.store)

    def _vector_of(self, query: Any) -> Any:
        return self.embed([query])[0] if isinstance(query, str) else query

    @_takes_options_of(search_request)
    def search(self, query: Any = None, k: int = 10, where: Any = None, **options: Any) -> Hits:
        """The best k rows for a vector or a text.

        Args:
            where: a filter in the store's own form, such as SQL for LanceDB, or a predicate or a set of ids for
                hnswlib. Rows reached through the graph obey it too.
            columns: the rows' own columns to fetch with the search, for ``hits.to_arrow()``.
            exclude: ids never to return.
            offset: how many of the best rows to skip, for paging.
            goal: "answer" for one right row, "similar" for many, or "balanced". It replaces that of the settings.
            settings: replaces the query settings for this call.
            explain: fill ``hits.explanations``.
            group_by: a column, or a mapping or a function of the id. At most ``group_size`` rows of each value are
                returned, and ``k`` and ``offset`` count the rows that remain.
            query_type: "hybrid" also looks for the query's words, and "vector" does not. By default a search is
                hybrid if the index has keywords and the words are known, or if ``text`` is given with no scorer.
            text: the query's words, if the query is a vector. It may also be a full-text query of the store's
                own, such as LanceDB's ``MatchQuery``.
            scorer: a second stage, whose scores are blended with the ranking. It is a function from the query's words
                and a list of texts to their scores, or a cross-encoder of sentence-transformers or fastembed.
            scorer_budget: the most rows that the scorer reads. It is 20 by default.
            scorer_weight: from 0 for the order without the scorer to 1 for the scorer's own. By default it depends on
                how far a row's score stands out, and on how well the scorer agrees with the ranking.
            scorer_text: the rows' texts for the scorer: a column, several, or a mapping or a function of the id. By
                default they are the index's text columns.
            like: examples of right rows, as ids or vectors. With these, the query may be None.
            unlike: examples of wrong rows. No example that is given by its id is returned.
            boost: a ``Boost``, a ``Decay``, or a list of them.
            diversity: from 0 to 1, how strongly a row is held back for resembling the rows before it.
            max_distance: return no row whose plain distance lies beyond this. For a store that reports similarities,
                it is the least similarity.
            store_options: options of the store's own search, such as LanceDB's ``nprobes``.
        """
        bound = self._current()
        request = search_request(bound.opened.contents, query, k, where, **options)
        return bound.answer(request, self._vector_of(query))

    def explain(self, query: Any, id: int | str, k: int = 10, where: Any = None, **options: Any) -> Placement:
        """Why ``search`` with these arguments puts the row ``id`` where it does, or leaves it out."""
        bound = self._current()
        request = search_request(bound.opened.contents, query, k, where, **options)
        vector = self._vector_of(query)
        with DELAY_FORKS:
            request, source = bound.begin(request)
            return placement_of(as_ids([id]), request, source, source.walker.query_for(vector))

    async def asearch(self, query: Any, k: int = 10, where: Any = None, **options: Any) -> Hits:
        """``search`` on a worker thread, so that the event loop goes on meanwhile."""
        return await asyncio.to_thread(self.search, query, k, where, **options)

    def search_batch(
        self, queries: Any, k: int = 10, where: Any = None, *, threads: int | None = None, **options: Any
    ) -> list[Hits]:
        """``search`` for each of ``queries``, which are a matrix (m, d) or texts, on every core by default.

        ``text`` may be a list, with a text for each vector.
        """
        bound = self._current()
        texts = listed_texts(queries)
        own_texts = texts if options.get("text") is None else query_texts(options["text"])
        if own_texts and options.get("text") is not None:
            options["text"] = own_texts[0]
        request = search_request(bound.opened.contents, texts[0] if texts else None, k, where, **options)
        for text in own_texts:
            check_query_text(text)
        vectors = as_queries(self.embed(texts) if texts else queries, bound.store.dimension)
        if own_texts and len(own_texts) != len(vectors):
            raise InputError(
                f"There are {len(own_texts):,} texts for {len(vectors):,} queries. Give one for each."
            )
        with DELAY_FORKS:
            request, source = bound.begin(request)
            prepared = source.walker.prepare(vectors)

        def block(start: int, stop: int) -> list[Hits]:
            return _answer_all(request, source, prepared.part(start, stop), own_texts[start:stop])

        return in_blocks(block, len(vectors), threads)

    def search_by_id(
        self, id: int | str, k: int = 10, where: Any = None, *, exclude: Any = None, **options: Any
    ) -> Hits:
        """The best k rows for a stored row, other than that row. Takes the options of ``search``."""
        with DELAY_FORKS:
            row = self._current().store.view().fetch(as_ids([id]), vectors=True)
        if row.vectors is None or len(row.ids) == 0 or (row.nulls is not None and row.nulls[0]):
            raise InputError(f"The store has no row with the id {id!r} and a vector.")
        if len(row.ids) > 1:
            raise duplicate_ids(row.ids[1:])
        others = [] if exclude is None else excluded_ids(exclude).tolist()
        return self.search(row.vectors[0], k, where, exclude=[*row.ids.tolist(), *others], **options)

    def rerank(self, query: Any, candidate_ids: Any, k: int | None = None, **options: Any) -> Hits:
        """``Index.rerank``, checked against the store. It also takes ``where``, ``columns`` and a column to group by.

        A row that the store has deleted is never returned, nor named in an explanation. A candidate that is new or
        has changed is ranked by the store's vector, unless ``candidate_vectors`` gives one.
        """
        bound = self._current()
        request = rerank_request(bound.live.state.walker.contents, query, candidate_ids, k, **options)
        return bound.answer(request, self._vector_of(query))


def _answer_all(request: Request, source: Source, queries: Queries, texts: Sequence[str] = ()) -> list[Hits]:
    """A page for each query. ``texts`` are their own words, if they have any."""
    pages: list[Any] = [None] * len(queries.given)
    if is_walk_alone(request, source, queries.at(0)):
        pages = walked_pages(request, source, queries)
    for position, page in enumerate(pages):
        if page is None:
            own = request._replace(text=texts[position]) if texts else request
            pages[position] = _answer(own, source, queries.at(position))
    return pages


def _answer(request: Request, source: Source, query: Query | None) -> Hits:
    try:
        return answer(request, source, query)
    except MissingRowsError:
        # A row was written after the view's version was read, which a store without snapshots allows.
        return answer(request, source._replace(is_current=False, version=None), query)
    except InputError:
        if request.is_hybrid and source.view is not None and not source.is_current:
            check_text_columns(
                source.walker.contents, source.view
            )  # it names the remedy, if that was the cause
        raise


def _bind(
    store: Store, settings: QuerySettings | None, checked_embed: Embed | None, contents: Contents
) -> _Bound:
    collection = contents.collection
    check_same_space(contents, store)
    with DELAY_FORKS:
        view, version = store.view(), None
        if view.durable and contents.source.options == dict(store.options):
            version = contents.source.version
        if version is None or version != view.version:
            check_sample(contents, view)
    if checked_embed is not None:
        check_text_columns(contents, view)
        check_model(checked_embed, contents, store, view)
    if not contents.finds_neighbors:
        # Imported here, since a process that only searches seldom needs the code that builds.
        from lpmt_plugin.build.base import with_search_graph

        contents = with_search_graph(contents)
    collection = replace(collection, space=replace(collection.space, convention=store.convention))
    index = Index(
        replace(contents, collection=collection, query_settings=settings or contents.query_settings)
    )
    return _Bound(index, store, LiveIndex(store, index.walker, version))


def _without_an_index(store: Store, settings: QuerySettings | None) -> _Bound:
    """An index of no rows. Every row of the store is then unindexed, and so keeps its plain place."""
    bound = _bind(
        store, settings, None, Index.build(np.empty((0, store.dimension)), metric=store.metric).contents
    )
    bound.live.follows_writes = False
    return bound

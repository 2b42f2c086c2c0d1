"""``Searcher``: reranked search over a live store."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from lpmt_plugin.build.catching_up import LiveIndex, warm_up
from lpmt_plugin.build.delta import delta_bytes
from lpmt_plugin.build.identity import check_same_space, check_sample
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.id_table import duplicate_ids
from lpmt_plugin.errors import InputError, StoreUnavailableError
from lpmt_plugin.hits import Hits
from lpmt_plugin.index import Index
from lpmt_plugin.index_files.addresses import StrPath, index_location
from lpmt_plugin.index_files.watching import GenerationWatcher
from lpmt_plugin.inputs.ids import NO_IDS, as_ids, join_ids, uuid_spellings
from lpmt_plugin.inputs.vectors import as_queries, as_vector, listed_texts
from lpmt_plugin.kernels.arrays import Array, row_blocks
from lpmt_plugin.limits import MAX_CANDIDATES, MAX_K, checked_count
from lpmt_plugin.query.answering import Search, answer
from lpmt_plugin.query.grouping import GroupBy, Grouping
from lpmt_plugin.query.reranking import Reranking, rerank_with_store
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.runtime.forking import DELAY_FORKS
from lpmt_plugin.settings import QuerySettings, check_kinds
from lpmt_plugin.store import Store, check_store

QueryType: TypeAlias = Literal["vector", "hybrid"]

_NOTHING: Set[int | str] = frozenset()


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


class Searcher:
    """Searches a store and reranks the results. It is safe to share between threads.

    Rows that are written to the store join the index in memory, so results stay right between runs of ``reindex``.

    Args:
        store: the collection that was indexed.
        index: the index's folder or address, whose new generations are taken up as they appear; or an ``Index``.
        settings: replaces the index's own query settings.
        missing_ok: while no index has been built, log a warning and return the store's own order.
    """

    def __init__(
        self,
        store: Store,
        index: StrPath | Index,
        *,
        settings: QuerySettings | None = None,
        missing_ok: bool = False,
    ) -> None:
        check_store(store)
        check_kinds(None, settings)
        self.store, self._settings, self._missing_ok = store, settings, missing_ok
        self._given = index if isinstance(index, Index) else index_location(index)
        self._watcher: GenerationWatcher[_Bound] | None = None
        # Neither callback may hold this object, or a polling thread would outlive it until the next collection.
        bind, stand_in = partial(_bind, store, settings), partial(_without_an_index, store, settings)
        if isinstance(self._given, Index):
            bound = bind(self._given.contents)
            self._current = lambda: bound
        else:
            self._watcher = GenerationWatcher(self._given, bind, stand_in if missing_ok else None)
            self._current = self._watcher.current
        opened, own, live = self._current()
        with DELAY_FORKS:
            view = own.view()
            warm_up(opened.walker, view)
        live.at(view, opened.query_settings.scan_share, opening=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), settings=self._settings, missing_ok=self._missing_ok), (
            self.store,
            self._given,
        )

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
        collection = bound.live.state.walker.contents.collection
        first = collection.ids.take(np.arange(min(len(collection), 1)))
        try:
            with DELAY_FORKS:
                bound.store.view().fetch(first, vectors=True)
        except InputError as error:
            raise StoreUnavailableError(f"The store no longer fits the index. {error}") from error

    def catch_up(self) -> None:
        """Wait until every write so far has joined the index, as after a bulk load. Queries never need this."""
        bound = self._current()
        bound.live.catch_up(bound.opened.query_settings.scan_share or 1)

    def search(
        self,
        query: Any,
        k: int = 10,
        where: Any = None,
        *,
        columns: Sequence[str] | None = None,
        exclude: Any = None,
        offset: int = 0,
        settings: QuerySettings | None = None,
        explain: bool = False,
        group_by: GroupBy | None = None,
        group_size: int = 1,
        query_type: QueryType = "vector",
        text: Any = None,
        **store_options: Any,
    ) -> Hits:
        """The best k rows for a vector, or for a text if the store has an embedding function.

        Args:
            where: a filter in the store's own form, such as SQL for LanceDB, or a predicate or a set of ids for
                hnswlib. Rows reached through the graph obey it too.
            columns: the rows' own columns to fetch with the search, for ``hits.to_arrow()``.
            exclude: ids never to return.
            offset: how many of the best rows to skip, for paging.
            settings: replaces the query settings for this call.
            explain: fill ``hits.explanations``.
            group_by: a column, or a function of the id. At most ``group_size`` rows of each value are returned,
                and ``k`` and ``offset`` count the rows that remain.
            query_type: "hybrid" fuses the reranked rows with those of the store's full-text search.
            text: what a hybrid search looks for, if that is not the query itself. It may also be a full-text
                query of the store's own, such as LanceDB's ``MatchQuery``.
            store_options: options of the store's own search, such as LanceDB's ``nprobes``.
        """
        text = _full_text(query, query_type, text, explain)
        query = self._current().store.embed(query) if isinstance(query, str) else query
        grouping = Grouping.checked(group_by, group_size)
        with DELAY_FORKS:
            search = self._begin(
                k, offset, where, columns, exclude, settings, explain, grouping, store_options
            )
            vectors = as_vector(query, search.store.dimension)
            search = search if text is None else search._replace(text=text)
            return answer(search, vectors[0], search.walker.prepare(vectors)[0])

    async def asearch(self, query: Any, k: int = 10, where: Any = None, **options: Any) -> Hits:
        """``search`` on a worker thread, so that the event loop goes on meanwhile."""
        return await asyncio.to_thread(self.search, query, k, where, **options)

    def search_batch(
        self,
        queries: Any,
        k: int = 10,
        where: Any = None,
        *,
        columns: Sequence[str] | None = None,
        exclude: Any = None,
        offset: int = 0,
        settings: QuerySettings | None = None,
        explain: bool = False,
        group_by: GroupBy | None = None,
        group_size: int = 1,
        query_type: QueryType = "vector",
        threads: int | None = None,
        **store_options: Any,
    ) -> list[Hits]:
        """``search`` for each of ``queries``, which are a matrix (m, d) or texts, on every core by default."""
        texts = listed_texts(queries)
        queries = [self._current().store.embed(each) for each in texts] if texts else queries
        grouping = Grouping.checked(group_by, group_size)
        executor = Executor(threads)
        with DELAY_FORKS:
            search = self._begin(
                k, offset, where, columns, exclude, settings, explain, grouping, store_options
            )
            vectors = as_queries(queries, search.store.dimension)
            prepared = search.walker.prepare(vectors)
        searches = [
            search._replace(text=_full_text(each, query_type, None, explain)) for each in texts or vectors
        ]

        def block(start: int, stop: int) -> list[Hits]:
            with DELAY_FORKS:
                return [answer(searches[i], vectors[i], prepared[i]) for i in range(start, stop)]

        blocks = row_blocks(len(vectors), min(64, len(vectors) // executor.threads) or 1)
        return [hits for part in executor.map("", block, blocks) for hits in part]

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
        others = [] if exclude is None else _excluded_ids(exclude).tolist()
        return self.search(row.vectors[0], k, where, exclude=[*row.ids.tolist(), *others], **options)

    def rerank(
        self,
        query: Any,
        candidate_ids: Any,
        k: int | None = None,
        *,
        expand: bool = False,
        candidate_vectors: Any = None,
        settings: QuerySettings | None = None,
        explain: bool = False,
    ) -> Hits:
        """``Index.rerank``, checked against the store.

        A row that the store has deleted is never returned, nor named in an explanation. A candidate that is new or
        has changed is ranked by the store's vector, unless ``candidate_vectors`` gives one.
        """
        bound = self._current()
        request = Reranking.checked(
            bound.live.state.walker.contents,
            candidate_ids,
            candidate_vectors,
            k,
            settings,
            expand,
            explain,
        )
        vectors = as_vector(query, bound.store.dimension)
        with DELAY_FORKS:
            view = bound.store.view()
            walker, current = bound.live.at(view, request.settings.scan_share)
            return rerank_with_store(walker, walker.prepare(vectors)[0], request, view, current)

    def _begin(
        self,
        k: int,
        offset: int,
        where: Any,
        columns: Sequence[str] | None,
        exclude: Any,
        settings: QuerySettings | None,
        explain: bool,
        grouping: Grouping | None,
        store_options: Mapping[str, Any],
    ) -> Search:
        """Check the arguments, take a view of the store, and catch up with it."""
        bound, k = self._current(), checked_count("k", k, 1, MAX_K)
        if offset:
            k += checked_count("offset", offset, 0, MAX_K - k)
        if settings is None:
            settings = bound.opened.query_settings
        else:
            check_kinds(None, settings)
        if where is not None and isinstance(where, Iterator):
            where = set(where)  # it is read more than once
        if columns is not None:
            columns = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
        view = bound.store.view()
        view = view.with_options(store_options) if store_options else view
        walker, current = bound.live.at(view, settings.scan_share)
        ids, rows = _NOTHING, NO_IDS
        if exclude is not None:
            excluded = _excluded_ids(exclude)
            excluded = join_ids(uuid_spellings(excluded)) if bound.store.uuid_ids else excluded
            rows = walker.contents.rows_of(excluded)
            ids, rows = frozenset(excluded.tolist()), rows[rows >= 0]
        arguments = k, offset, settings, where, columns, ids, rows, explain, grouping
        return Search(view, walker, current, *arguments, bound.store, bound.live)


def _excluded_ids(exclude: Any) -> Array:
    return as_ids(exclude, MAX_CANDIDATES, "There are more excluded ids than the limit of {limit}.")


def _full_text(query: Any, query_type: str, text: Any, explain: bool) -> Any:
    """What the full-text half of a hybrid search looks for; None for a vector search."""
    if query_type == "vector" and text is None:
        return None
    if query_type == "vector":
        raise InputError(
            "text= is for a hybrid search. Add query_type='hybrid', or give the text as the query."
        )
    if query_type != "hybrid":
        raise InputError(
            f"query_type must be 'vector', or 'hybrid' to search the text too; got {query_type!r}."
        )
    if text is None and not isinstance(query, str):
        raise InputError("A hybrid search needs a text. Give it as the query, or as text= beside a vector.")
    if explain:
        raise InputError("A hybrid search has no explanations. Explain its vector search alone.")
    return query if text is None else text


def _bind(store: Store, settings: QuerySettings | None, contents: Contents) -> _Bound:
    collection = contents.collection
    check_same_space(contents, store)
    with DELAY_FORKS:
        view, version = store.view(), None
        if view.durable and contents.source.options == dict(store.options):
            version = contents.source.version
        if version is None or version != view.version:
            check_sample(contents, view)
    collection = replace(collection, space=replace(collection.space, convention=store.convention))
    index = Index(
        replace(contents, collection=collection, query_settings=settings or contents.query_settings)
    )
    return _Bound(index, store, LiveIndex(store, index.walker, version))


def _without_an_index(store: Store, settings: QuerySettings | None) -> _Bound:
    """An index of no rows. Every row of the store is then unindexed, and so keeps its plain place."""
    bound = _bind(store, settings, Index.build(np.empty((0, store.dimension)), metric=store.metric).contents)
    bound.live.follows_writes = False
    return bound

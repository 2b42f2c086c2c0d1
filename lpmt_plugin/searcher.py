"""``Searcher``: reranked search over a live store."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin._util.arrays import Array, row_blocks
from lpmt_plugin._util.executor import Executor
from lpmt_plugin._util.limits import MAX_CANDIDATES, MAX_K, checked_count
from lpmt_plugin.errors import InputError
from lpmt_plugin.hits import Hits
from lpmt_plugin.index import Index, StrPath
from lpmt_plugin.indexing.changes import check_same_space, check_sample
from lpmt_plugin.inputs.ids import as_ids
from lpmt_plugin.inputs.vectors import as_queries, as_vector
from lpmt_plugin.model.contents import Contents
from lpmt_plugin.query.engine import Engine, Query, reports_damage
from lpmt_plugin.query.newcomers import Lookout
from lpmt_plugin.query.vouching import Lag, Request, vouched_search
from lpmt_plugin.settings import QuerySettings, check_kinds
from lpmt_plugin.storage.watching import GenerationWatcher
from lpmt_plugin.store import VectorStore, check_store


class _Bound(NamedTuple):
    opened: Index
    engine: Engine
    indexed_token: Hashable | None
    """The store's token while it holds exactly what was indexed; None if it does not."""
    lookout: Lookout


class Searcher:
    """Searches a store and reranks the results. It is safe to share between threads.

    While the store is as it was indexed, a query costs one small search of the store. After a write, queries
    also check their rows with the store, so results stay right until the next ``reindex``.

    Args:
        store: the collection that was indexed.
        index: the index's folder, whose new generations are taken up as they appear; or an ``Index``.
        settings: replaces the index's own query settings.
    """

    def __init__(
        self, store: VectorStore, index: StrPath | Index, *, settings: QuerySettings | None = None
    ) -> None:
        check_store(store)
        check_kinds(None, settings)
        self.store, self._settings = store, settings
        if isinstance(index, Index):
            bound = self._bind(index._contents)
            self._current = lambda: bound
        else:
            self._current = GenerationWatcher(Path(index), self._bind).current

    def _bind(self, contents: Contents) -> _Bound:
        store, collection = self.store, contents.collection
        check_same_space(collection, store)
        token, indexed = store.token(), contents.source.fingerprint
        if indexed is None or indexed != store.fingerprint() or token != store.token():
            reports_damage(check_sample)(collection, store)
            token = None
        collection = replace(collection, space=replace(collection.space, convention=store.convention))
        index = Index(
            replace(contents, collection=collection, query_settings=self._settings or contents.query_settings)
        )
        return _Bound(index, index._engine, token, Lookout(index._engine, store, token))

    @property
    def index(self) -> Index:
        """The generation in use."""
        return self._current().opened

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
    ) -> Hits:
        """The best k rows for a vector.

        Args:
            where: a filter in the store's own form, such as SQL for LanceDB, or a predicate or a set of ids for
                hnswlib. Rows reached through the graph obey it too.
            columns: the rows' own columns to fetch with the search, for ``hits.to_arrow()``.
            exclude: ids never to return.
            offset: how many of the best rows to skip, for paging.
            settings: replaces the query settings for this call.
            explain: fill ``hits.explanations``.
        """
        bound = self._current()
        request = self._request(bound, k, offset, where, columns, exclude, settings, explain)
        hits = self._search(bound, as_vector(query, bound.engine.collection.space.dimension), request)[0]
        return hits[offset:] if offset else hits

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
        threads: int | None = None,
    ) -> list[Hits]:
        """``search`` for each of ``queries`` (m, d), on every core by default."""
        bound = self._current()
        request = self._request(bound, k, offset, where, columns, exclude, settings, explain)
        matrix, executor = as_queries(queries, bound.opened.dimension), Executor(threads)
        blocks = row_blocks(len(matrix), min(64, len(matrix) // executor.threads) or 1)
        try:
            parts = list(
                executor.map("", lambda start, stop: self._search(bound, matrix[start:stop], request), blocks)
            )
        except InputError:
            # This names a bad query by its place in the whole batch.
            bound.engine.collection.space.prepare_queries(matrix)
            raise
        return [hits[offset:] if offset else hits for part in parts for hits in part]

    def search_by_id(
        self, id: int | str, k: int = 10, where: Any = None, *, exclude: Any = None, **options: Any
    ) -> Hits:
        """The best k rows for a stored row, other than that row. Takes the options of ``search``."""
        ids = as_ids([id])
        row = self.store.fetch(ids, vectors=True)
        if row.vectors is None or len(row.ids) == 0 or (row.nulls is not None and row.nulls[0]):
            raise InputError(f"The store has no row with the id {id!r} and a vector.")
        others = [] if exclude is None else as_ids(exclude).tolist()
        return self.search(row.vectors[0], k, where, exclude=[*ids.tolist(), *others], **options)

    @staticmethod
    def _request(
        bound: _Bound,
        k: int,
        offset: int,
        where: Any,
        columns: Sequence[str] | None,
        exclude: Any,
        settings: QuerySettings | None,
        explain: bool,
    ) -> Request:
        k = checked_count("k", k, 1, MAX_K)
        if offset:
            k += checked_count("offset", offset, 0, MAX_K - k)
        if settings is None:
            settings = bound.engine.contents.query_settings
        else:
            check_kinds(None, settings)
        if where is not None and isinstance(where, Iterator):
            where = set(where)  # it is read more than once
        if isinstance(columns, str):
            columns = [columns]
        if exclude is None:
            return Request(k, settings, where, columns, explain=explain)
        excluded = as_ids(exclude)
        checked_count("The number of excluded ids", len(excluded), 0, MAX_CANDIDATES)
        bound.engine.collection.ids.rows_of(excluded[:1])  # refuses ids of the wrong kind
        return Request(k, settings, where, columns, frozenset(excluded.tolist()), explain)

    @reports_damage
    def _search(self, bound: _Bound, vectors: Array, request: Request) -> list[Hits]:
        engine, store = bound.engine, self.store
        query = engine.prepare(vectors)
        token, lag, results = store.token(), None, None
        if token is None or token != bound.indexed_token:
            newcomers = bound.lookout.newcomers(token, request.settings.scan_share)
            lag = Lag(partial(self._doubts, bound.indexed_token), newcomers)
        elif request.where is None and not request.columns and not request.exclude:
            results = self._trusting_search(engine, vectors, query, request)
        if results is None:
            results = [
                vouched_search(engine, store, vectors[i : i + 1], query.one(i), request, lag)
                for i in range(len(vectors))
            ]
        if request.columns is None:
            for hits in results:
                hits._store = store
        return results

    def _doubts(self, token: Hashable | None, ids: Array) -> Array:
        if token is not None and hasattr(self.store, "written_since"):
            return self.store.written_since(token, ids)
        return np.ones(len(ids), np.bool_)

    def _trusting_search(
        self, engine: Engine, vectors: Array, query: Query, request: Request
    ) -> list[Hits] | None:
        """Answer from the index alone, given a few candidates. None if this request needs the store's order."""
        collection, settings = engine.collection, request.settings
        if len(collection) == 0 or (engine.learned is None and engine.is_plain(settings)):
            return None
        starts = None
        if not engine.finds_starts:
            proposed = self.store.search(vectors, engine.start_count(settings))
            if len({len(ids) for ids in proposed}) > 1:
                return None
            rows = collection.ids.rows_of(np.concatenate(proposed))
            if len(rows) == 0 or -1 in rows.tolist():
                return None
            starts = collection.members.row_nodes.take(rows).reshape(len(vectors), -1)
        return engine.expand(query, starts, request.k, settings, request.explain)

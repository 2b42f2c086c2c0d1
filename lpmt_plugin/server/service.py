"""Answers requests from a store and an index, or from an index alone."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from datetime import datetime
from typing import Any, TypeAlias

import numpy as np

from lpmt_plugin.errors import InputError, LPMTError, NoIndexError, StoreUnavailableError
from lpmt_plugin.hits import Hits
from lpmt_plugin.index import Index
from lpmt_plugin.searcher import Searcher
from lpmt_plugin.server.schemas import LIMITS, RankingOptions, RerankOptions, RerankQuery, SearchOptions
from lpmt_plugin.settings import QuerySettings, updated
from lpmt_plugin.storage import format as index_format
from lpmt_plugin.storage.addresses import index_location
from lpmt_plugin.storage.watching import GenerationWatcher
from lpmt_plugin.store import Condition, Store, VectorStore
from lpmt_plugin.warmup import run_queries

OpenStore: TypeAlias = Callable[[], AbstractContextManager[Store | VectorStore]]

_REOPENING_SECONDS = 1
_FIRST_ROW = np.zeros(1, np.int64)

_log = logging.getLogger("lpmt_plugin")


class Service:
    """Every method blocks, and is safe to call from many threads. Queries are answered one by one, as they are read."""

    def __init__(self, open_store: OpenStore | None, location: str, missing_ok: bool = False) -> None:
        self._open_store, self._location, self._missing_ok = open_store, location, missing_ok
        self._closing, self._reopening, self._reopened = ExitStack(), threading.Lock(), 0.0
        self._searcher: Searcher | None = None
        # Reranking follows the index by itself, so that it goes on while the store is down.
        self._watcher = GenerationWatcher[Index | None](
            index_location(location), Index, (lambda: None) if missing_ok else None
        )
        if open_store is not None:
            self._open(open_store)
        if (index := self._watcher.current()) is not None:
            run_queries(index)

    def close(self) -> None:
        self._closing.close()

    def _open(self, open_store: OpenStore) -> None:
        with ExitStack() as stack:
            self._searcher = Searcher(
                stack.enter_context(open_store()), self._location, missing_ok=self._missing_ok
            )
            self._closing, earlier = stack.pop_all(), self._closing
        earlier.close()

    def _current_searcher(self) -> Searcher:
        """A sound generation that does not fit the store may fit it once it is opened anew, as after re-embedding."""
        if self._searcher is None or self._open_store is None:
            raise InputError("This server was started without a store, so it cannot search. Use /v1/rerank.")
        misfits = isinstance(self._searcher._problem(), InputError | StoreUnavailableError)
        if misfits and self._reopening.acquire(blocking=False):
            try:
                self._watcher.current()
                if self._watcher.problem is None and time.monotonic() > self._reopened + _REOPENING_SECONDS:
                    self._reopened = time.monotonic()
                    self._open(self._open_store)
            except (LPMTError, OSError) as error:
                _log.debug("The store was opened again, to no effect. %s", error)
            finally:
                self._reopening.release()
        return self._searcher

    def search(self, queries: Sequence[Any], options: SearchOptions, by_id: bool = False) -> Iterator[Hits]:
        searcher = self._current_searcher()
        conditions = [Condition(each.column, each.operator, each.value) for each in options.filter]
        shared: dict[str, Any] = {
            **options.model_dump(include={"k", "offset", "columns", "explain", "group_by", "group_size"}),
            "where": searcher.store.compile_filter(conditions) if conditions else None,
            "exclude": options.exclude or None,
            "settings": _settings(searcher.index, options),
        }
        return ((searcher.search_by_id if by_id else searcher.search)(query, **shared) for query in queries)

    def rerank(self, queries: Sequence[RerankQuery], options: RerankOptions) -> Iterator[Hits]:
        if (index := self._watcher.current()) is None:
            raise NoIndexError("There is no index yet, so nothing can be reranked.")
        shared: dict[str, Any] = options.model_dump(include={"k", "expand", "explain"}) | {
            "settings": _settings(index, options)
        }
        return (
            index.rerank(each.vector, each.candidate_ids, candidate_vectors=each.candidate_vectors, **shared)
            for each in queries
        )

    def health(self) -> dict[str, str]:
        """Raises unless a row of the store can be read, and is of the kind that the index holds."""
        index, problem = self._watcher.current(), self._watcher.problem
        if self._searcher is not None:
            searcher = self._current_searcher()
            contents, problem = searcher.index._contents, problem or searcher._problem()
            try:
                searcher.store.fetch(
                    contents.collection.ids.take(_FIRST_ROW[: len(contents.collection)]), vectors=True
                )
            except InputError as error:
                raise StoreUnavailableError(f"The store no longer fits the index. {error}") from error
        elif index is None:
            raise NoIndexError("There is no index yet, so nothing can be reranked.")
        self._watcher.check_files()
        warning = problem or (index is None and "There is no index yet, so results are in plain order.")
        return {"status": "ok"} | ({"warning": str(warning)} if warning else {})

    def info(self) -> dict[str, Any]:
        self._watcher.current()
        summary = (
            index_format.summary(self._watcher.manifest) if self._watcher.manifest else {"generation": None}
        )
        return {**summary, "can_search": self._searcher is not None, "limits": LIMITS}

    def gauges(self) -> dict[str, float]:
        if (info := self.info())["generation"] is None:
            return {"generation": 0}
        changes, stale = info["delta"]["rows"] + info["delta"]["deleted"], self._watcher.problem
        if (searcher := self._searcher) is not None:
            changes, stale = (
                len(searcher._current().live.snapshot.walker.contents.delta),
                stale or searcher._problem(),
            )
        return {
            "generation": info["generation"],
            "rows": info["rows"],
            "age_seconds": time.time() - datetime.fromisoformat(info["created"]).timestamp(),
            "delta_rows": changes,
            "delta_bytes": info["delta"]["bytes"],
            "stale": stale is not None,
        }


def _settings(index: Index, options: RankingOptions) -> QuerySettings | None:
    changes = {} if options.settings is None else options.settings.model_dump(exclude_unset=True)
    changes |= {} if options.goal is None else {"goal": options.goal}
    return updated(index.query_settings, changes) if changes else None


def encoded(results: Iterable[Hits], is_batch: bool) -> Iterator[bytes]:
    """The JSON of an answer, in a piece for each query."""
    size = 0
    yield b'{"results":' + b"[" * is_batch
    for number, hits in enumerate(results):
        # Columns are measured first, since as Python objects they are several times larger.
        _check_size(size + (0 if hits._columns is None else hits._columns.nbytes))
        piece = b"," * (number > 0) + json.dumps(hits.to_list(), separators=(",", ":")).encode()
        _check_size(size := size + len(piece))
        yield piece
    yield b"]" * is_batch + b"}"


def _check_size(size: int) -> None:
    if size > LIMITS["answer_bytes"]:
        raise InputError(
            f"The answer would pass the limit of {LIMITS['answer_bytes']:,} bytes. Ask for fewer rows or columns."
        )

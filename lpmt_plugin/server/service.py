"""Answers requests from a store and an index, or from an index alone."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

from lpmt_plugin.errors import InputError, LPMTError, NoIndexError, StoreUnavailableError
from lpmt_plugin.hits import Hits
from lpmt_plugin.index import Index
from lpmt_plugin.index_files import format as index_format
from lpmt_plugin.index_files.addresses import index_location
from lpmt_plugin.index_files.watching import GenerationWatcher
from lpmt_plugin.searcher import Searcher
from lpmt_plugin.server.ids import read_ids, write_ids_as_text
from lpmt_plugin.server.schemas import LIMITS, RankingOptions, RerankOptions, RerankQuery, SearchOptions
from lpmt_plugin.settings import updated
from lpmt_plugin.store import Condition, Store
from lpmt_plugin.warmup import run_queries

OpenStore: TypeAlias = Callable[[], AbstractContextManager[Store]]

_REOPENING_SECONDS = 1

_log = logging.getLogger("lpmt_plugin")


class Service:
    """Every method blocks, and is safe to call from many threads. Queries are answered one by one, as they are read."""

    def __init__(self, open_store: OpenStore | None, location: str, missing_ok: bool = False) -> None:
        self._open_store = open_store
        self._location = location
        self._missing_ok = missing_ok
        self._closing = ExitStack()
        self._reopening = threading.Lock()
        self._reopened = 0.0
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
            earlier = self._closing
            self._closing = stack.pop_all()
        earlier.close()

    def _current_searcher(self) -> Searcher:
        """A sound generation that does not fit the store may fit it once it is opened anew, as after re-embedding."""
        if self._searcher is None or self._open_store is None:
            raise InputError("This server was started without a store, so it cannot search. Use /v1/rerank.")
        misfits = isinstance(self._searcher.status().problem, InputError | StoreUnavailableError)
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
        shared = _arguments(searcher, options, SearchOptions)
        if by_id:
            ids = read_ids(list(queries), partial(_has_integer_ids, searcher))
            return (searcher.search_by_id(id_, **shared) for id_ in ids)
        return (searcher.search(vector, **shared) for vector in queries)

    def rerank(self, queries: Sequence[RerankQuery], options: RerankOptions) -> Iterator[Hits]:
        if (index := self._watcher.current()) is None:
            raise NoIndexError("There is no index yet, so nothing can be reranked.")
        ranker: Index | Searcher = index if self._searcher is None else self._current_searcher()
        shared = _arguments(ranker, options, RerankOptions)
        has_integer_ids = partial(_has_integer_ids, index if len(index) else ranker)
        for each in queries:
            arguments = each.vector, read_ids(each.candidate_ids, has_integer_ids)
            try:
                yield ranker.rerank(*arguments, candidate_vectors=each.candidate_vectors, **shared)
            except StoreUnavailableError:
                # The index can stand in for the store only if the answer needs no column, and names no row but
                # the client's own.
                if options.expand or options.explain or options.filter or options.columns or options.group_by:
                    raise
                ranker = index
                yield index.rerank(*arguments, candidate_vectors=each.candidate_vectors, **shared)

    def health(self) -> dict[str, str]:
        """Raises unless a row of the store can be read, and is of the kind that the index holds."""
        index = self._watcher.current()
        problem = self._watcher.problem
        if self._searcher is not None:
            searcher = self._current_searcher()
            problem = problem or searcher.status().problem
            searcher.check_health()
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
        gauges = {
            "generation": info["generation"],
            "rows": info["rows"],
            "age_seconds": time.time() - datetime.fromisoformat(info["created"]).timestamp(),
            "delta_rows": info["delta"]["rows"] + info["delta"]["deleted"],
            "delta_bytes": info["delta"]["bytes"],
            "stale": self._watcher.problem is not None,
        }
        if self._searcher is not None:
            status = self._searcher.status()
            gauges["delta_rows"] = status.delta_rows
            gauges["delta_bytes"] = status.delta_bytes
            gauges["stale"] |= status.problem is not None
        return gauges


def _has_integer_ids(ranker: Index | Searcher) -> bool:
    """Only the store can tell while the index has no rows."""
    if isinstance(ranker, Index):
        return ranker.id_type != "utf8"
    if len(ranker.index):
        return _has_integer_ids(ranker.index)
    return any(batch.ids.dtype != object for batch in islice(ranker.store.scan(), 1))


def _arguments(
    ranker: Index | Searcher, options: RankingOptions, kind: type[RankingOptions]
) -> dict[str, Any]:
    """The library's arguments for the fields of ``kind``. Only those that JSON holds in another form are changed."""
    read = partial(read_ids, has_integer_ids=partial(_has_integer_ids, ranker))
    arguments = options.model_dump(include=set(kind.model_fields) - {"filter", "ids_as_text"})
    arguments["exclude"] = read(options.exclude) or None
    if options.settings is not None:
        index = ranker if isinstance(ranker, Index) else ranker.index
        arguments["settings"] = updated(index.query_settings, options.settings.model_dump(exclude_unset=True))
    if isinstance(ranker, Index):
        if options.filter or options.columns or options.group_by:
            raise InputError(
                "This server was started without a store, which filter, columns and group_by need."
            )
    elif options.filter:
        id_column = ranker.store.options.get("id_column", "id")
        conditions = [
            Condition(
                each.column, each.operator, read(each.value) if each.column == id_column else each.value
            )
            for each in options.filter
        ]
        arguments["where"] = ranker.store.compile_filter(conditions)
    return arguments


def encoded(results: Iterable[Hits], is_batch: bool, ids_as_text: bool) -> Iterator[bytes]:
    """The JSON of an answer, in a piece for each query."""
    size = 0
    yield b'{"results":' + b"[" * is_batch
    for number, hits in enumerate(results):
        # Columns are measured first, since as Python objects they are several times larger.
        _check_size(size + hits.column_bytes)
        rows = hits.to_list()
        if ids_as_text:
            for row in rows:
                write_ids_as_text(row)
        piece = b"," * (number > 0) + json.dumps(rows, separators=(",", ":")).encode()
        _check_size(size := size + len(piece))
        yield piece
    yield b"]" * is_batch + b"}"


def _check_size(size: int) -> None:
    if size > LIMITS["answer_bytes"]:
        raise InputError(
            f"The answer would pass the limit of {LIMITS['answer_bytes']:,} bytes. Ask for fewer rows or columns."
        )

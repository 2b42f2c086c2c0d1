"""Answers requests from a store and an index, or from an index alone."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from datetime import datetime
from functools import partial
from typing import Any, TypeAlias

from lpmt_plugin.embedding import Embed
from lpmt_plugin.errors import InputError, LPMTError, NoIndexError, StoreUnavailableError
from lpmt_plugin.hits import Hits
from lpmt_plugin.index import Index
from lpmt_plugin.index_files import format as index_format
from lpmt_plugin.index_files.addresses import index_location
from lpmt_plugin.index_files.watching import GenerationWatcher
from lpmt_plugin.inputs.vectors import as_queries
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.searcher import Searcher
from lpmt_plugin.server.answers import Answer
from lpmt_plugin.server.arguments import Offer, arguments, index_of, text_arguments
from lpmt_plugin.server.documents import Documents
from lpmt_plugin.server.ids import read_ids
from lpmt_plugin.server.schemas import (
    LIMITS,
    DocumentsRequest,
    Query,
    RerankOptions,
    RerankQuery,
    SearchOptions,
    SearchQuery,
)
from lpmt_plugin.store import Store
from lpmt_plugin.warmup import run_queries

OpenStore: TypeAlias = Callable[[], AbstractContextManager[Store]]

_REOPENING_SECONDS = 1

_log = logging.getLogger("lpmt_plugin")


class Service:
    """Every method blocks, and is safe to call from many threads. Queries are answered one by one, as they are read."""

    def __init__(
        self,
        open_store: OpenStore | None,
        location: str,
        *,
        missing_ok: bool = False,
        embed: Embed | None = None,
        check_embed: bool = True,
        offer: Offer | None = None,
    ) -> None:
        self._open_store = open_store
        self._embed = embed
        self._offer = offer or Offer()
        self.count_query: Callable[[bool], None] = lambda is_far: None
        """Called for each query that is answered."""
        self._make_searcher = partial(
            Searcher, index=location, missing_ok=missing_ok, embed=embed, check_embed=check_embed
        )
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
        if self._searcher is not None:
            self._offer.check_names(self._searcher.store)
        if self._offer.scorer is not None:
            self._offer.scorer("A first pair", ["loads the scorer."])
        if embed is not None and (index is not None or open_store is not None):
            self._embedded(["A first text loads the model."])
        if embed is not None and check_embed and open_store is None:
            _log.warning("With no store, nothing checks that the model made the index's vectors.")

    def close(self) -> None:
        self._closing.close()

    def _open(self, open_store: OpenStore) -> None:
        with ExitStack() as stack:
            self._searcher = self._make_searcher(stack.enter_context(open_store()))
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

    def _embedded(self, texts: list[str]) -> Array:
        if self._searcher is not None:
            return self._searcher.embed(texts)
        if self._embed is None:
            raise InputError("The query is a text, but this server has no model. Start it with --model.")
        return as_queries(self._embed(texts), self._index().dimension)

    def _vector_of(self, query: Query) -> Any:
        return query.vector if query.query is None else self._embedded([query.query])[0]

    def _ranker(self) -> Index | Searcher:
        return self._index() if self._searcher is None else self._current_searcher()

    def _answer(self, hits: Hits, index: Index, text: str | None, vector: Any) -> Answer:
        self.count_query(bool(hits.is_far))
        return Answer(self._offer.shown(hits, index), text, vector)

    def search(self, queries: Iterable[SearchQuery], options: SearchOptions) -> Iterator[Answer]:
        self._offer.check(options)
        searcher = self._current_searcher()
        index = searcher.index
        shared = arguments(searcher, options, SearchOptions)
        for each in queries:
            own = shared | text_arguments(index, each, options, self._offer)
            vector = self._vector_of(each)
            if each.id is None:
                hits = searcher.search(vector, **own)
            else:
                hits = searcher.search_by_id(read_ids(each.id, searcher), **own)
            yield self._answer(hits, index, own["text"], vector)

    def rerank(self, queries: Iterable[RerankQuery], options: RerankOptions) -> Iterator[Answer]:
        self._offer.check(options)
        ranker = self._ranker()
        index = index_of(ranker)
        shared = arguments(ranker, options, RerankOptions)
        for each in queries:
            vector = self._vector_of(each)
            candidates = read_ids(each.candidate_ids, ranker)
            own = shared | text_arguments(index, each, options, self._offer)
            own["candidate_vectors"] = each.candidate_vectors
            try:
                hits = ranker.rerank(vector, candidates, **own)
            except StoreUnavailableError:
                # The index can stand in for the store only if the answer needs no column, and names no row but
                # the client's own.
                if options.expand or options.explain or options.named_columns() or "scorer" in own:
                    raise
                ranker = self._index()
                hits = ranker.rerank(vector, candidates, **own)
            yield self._answer(hits, index, own["text"], vector)

    def rerank_documents(self, request: DocumentsRequest) -> Iterator[bytes]:
        """The pieces of the answer. It reads nothing from the store."""
        scorer = self._offer.scorer_arguments(request.scorer_budget, (), has_text=True)
        documents = Documents(index_of(self._ranker()), request)
        (vector,) = self._embedded([request.query])
        yield from documents.embed_unknown(self._embedded)
        hits = documents.ranked(vector, scorer)
        self.count_query(bool(hits.is_far))
        yield documents.encoded(hits)

    def _index(self) -> Index:
        if (index := self._watcher.current()) is None:
            raise NoIndexError("There is no index yet, so nothing can be reranked.")
        return index

    def health(self) -> dict[str, str]:
        """Raises unless a row of the store can be read, and is of the kind that the index holds."""
        index = self._watcher.current()
        problem = self._watcher.problem
        if self._searcher is not None:
            searcher = self._current_searcher()
            problem = problem or searcher.status().problem
            searcher.check_health()
        else:
            self._index()
        self._watcher.check_files()
        warning = problem or (index is None and "There is no index yet, so results are in plain order.")
        return {"status": "ok"} | ({"warning": str(warning)} if warning else {})

    def info(self) -> dict[str, Any]:
        self._watcher.current()
        summary = (
            index_format.summary(self._watcher.manifest) if self._watcher.manifest else {"generation": None}
        )
        return {
            **summary,
            "can_search": self._searcher is not None,
            "has_model": self._embed is not None,
            "has_scorer": self._offer.scorer is not None,
            "offered_columns": self._offer.columns,
            "limits": LIMITS,
        }

    def gauges(self) -> dict[str, float]:
        if (info := self.info())["generation"] is None:
            return {"generation": 0, "reranking": False}
        index = self._index() if self._searcher is None else self._searcher.index
        gauges = {
            "reranking": not index.walker.is_plain(index.query_settings),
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

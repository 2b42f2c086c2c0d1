"""Keeps a searcher for a framework's vector store, and builds its index when there is none."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic, TypeVar

from lpmt_plugin import BusyError, Hit, Index, InputError, QuerySettings, Searcher, reindex
from lpmt_plugin.extension import ForeignIndexError, GroupBy, NoIndexError, ReindexReport, StrPath
from lpmt_plugin.store import Store

T = TypeVar("T")

_NOT_PASSED_ON = {
    "where": "Use filter in LangChain, or filters in LlamaIndex.",
    "columns": "Every result has its text and all its metadata.",
    "explain": "Use a Searcher for explanations.",
    "codec": 'It is a setting of the index: call retriever.reindex(settings={"codec": "int8"}).',
    "score_threshold": "A score orders one query's results, and is no similarity.",
}


class Backend(ABC, Generic[T]):
    """One kind of a framework's vector store, whose results are of type ``T``."""

    columns: tuple[str, ...] = ()
    """Those that ``result`` needs."""

    is_unlocked = False
    """Whether the framework's writes could crash a read on another thread, as with FAISS."""

    @abstractmethod
    def open(self) -> Store | None:
        """The store as it is now; None if it has no rows yet."""

    @abstractmethod
    def where(self, store: Store, given: Any) -> Any:
        """The store's filter for one of the framework's."""

    @abstractmethod
    def group_by(self, key: str) -> GroupBy:
        """What gives a row's value for a key of its metadata."""

    @abstractmethod
    def result(self, hit: Hit) -> T: ...

    def query(self, vector: Any) -> Any:
        """What the framework would search with, given the model's vector."""
        return vector


def pick_backend(
    vectorstore: object, package: str, backends: Mapping[str, Callable[[], Backend[T]]]
) -> Backend[T]:
    """By the names of the object's classes, so that no store's package need be installed but its own."""
    for kind in type(vectorstore).__mro__:
        if kind.__module__.startswith(package) and kind.__name__ in backends:
            return backends[kind.__name__]()
    raise InputError(
        f"LPMTRetriever cannot wrap {type(vectorstore).__name__}. It supports LanceDB, Chroma and FAISS. For another "
        "store, build an Index of its vectors, and rerank its results with LPMTCompressor or LPMTPostprocessor."
    )


def relevance(score: float) -> float:
    """A rerank score as frameworks expect one: from 0 to 1, and higher for a better row."""
    return 1 / (1 + score)


class Retrieval(Generic[T]):
    """It is safe to share between threads, where the framework's store is."""

    def __init__(
        self, backend: Backend[T], path: StrPath, settings: QuerySettings | None, rebuild: bool
    ) -> None:
        self._backend, self._path, self._settings = backend, path, settings
        self._opening, self._rebuild = threading.RLock(), rebuild
        self._searcher: Searcher | None = None
        self.searcher()

    def searcher(self) -> Searcher | None:
        """None until the store has had rows."""
        if self._searcher is None:
            with self._opening:
                if self._searcher is None and (store := self._backend.open()) is not None:
                    if self._rebuild or not self._has_index():
                        # If another process is building the index, plain search serves until it has.
                        with suppress(BusyError):
                            reindex(store, self._path, rebuild=self._rebuild)
                    self._follow(store)
        return self._searcher

    def _has_index(self) -> bool:
        try:
            Index.load(self._path)
        except NoIndexError:
            return False
        return True

    def _follow(self, store: Store) -> None:
        self._searcher = self._caught_up(
            Searcher(store, self._path, settings=self._settings, missing_ok=True)
        )

    def _caught_up(self, searcher: Searcher) -> Searcher:
        """Otherwise a searcher reads the writes on a thread of its own, which may outlast the query."""
        if self._backend.is_unlocked:
            searcher.catch_up()
        return searcher

    def reindex(self, **options: Any) -> ReindexReport:
        with self._opening:
            if (store := self._backend.open()) is None:
                raise InputError(
                    "The vector store is empty, so there is nothing to index. Add documents first."
                )
            try:
                report = reindex(store, self._path, **options)
            except ForeignIndexError:
                if self._searcher is None:
                    raise
                # The index did fit this store, so its rows have been replaced, as LangChain's "overwrite" does.
                old = self._searcher.index
                kept: dict[str, Any] = {"settings": old.settings, "query_settings": old.query_settings}
                options["rebuild"] = True
                report = reindex(store, self._path, **(kept | options))
            self._follow(store)
            return report

    def search(
        self, query: Any, k: int, given_filter: Any, group_by: str | None, **options: Any
    ) -> list[tuple[T, float]]:
        """The framework's own results with their relevance, best first. ``options`` are a searcher's, or a goal."""
        if refused := [name for name in options if name in _NOT_PASSED_ON]:
            raise InputError(f"The retriever takes no {refused[0]!r}. {_NOT_PASSED_ON[refused[0]]}")
        if (searcher := self.searcher()) is None:
            return []
        backend = self._backend
        if (goal := options.pop("goal", None)) is not None:
            options["settings"] = replace(options.get("settings") or searcher.index.query_settings, goal=goal)
        hits = self._caught_up(searcher).search(
            query if isinstance(query, str) else backend.query(query),
            k,
            backend.where(searcher.store, given_filter) if given_filter else None,  # type: ignore[arg-type]
            columns=backend.columns,
            group_by=None if group_by is None else backend.group_by(group_by),
            **options,
        )
        return [(backend.result(hit), relevance(hit.distance)) for hit in hits]

"""Keeps a searcher for a framework's vector store, and builds its index when there is none."""

from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from lpmt_adapters.frameworks.backend import Backend, Restrictions
from lpmt_adapters.support.options import EXPLANATION, with_alias
from lpmt_plugin import BusyError, Index, InputError, QuerySettings, Searcher, reindex
from lpmt_plugin.errors import ForeignIndexError, NoIndexError
from lpmt_plugin.extension import ForkSafeLock, ReindexReport, StrPath, as_ids
from lpmt_plugin.store import Store

T = TypeVar("T")

_NOT_PASSED_ON = {
    "alpha": "A hybrid search fuses its two rankings by reciprocal rank, with equal weights.",
    "codec": 'It is a setting of the index: call retriever.reindex(settings={"codec": "int8"}).',
    "score_threshold": "In LangChain, it needs search_type='similarity_score_threshold'.",
}


class Found(NamedTuple, Generic[T]):
    """One of the framework's own results."""

    result: T
    relevance: float
    id: int | str
    plain_distance: float
    added: dict[str, Any]
    """What to add to its metadata: the columns and the explanation that were asked for."""


def relevance(score: float) -> float:
    """A rerank score as frameworks expect one: from 0 to 1, and higher for a better row."""
    return 1 / (1 + score)


class Retrieval(Generic[T]):
    """It is safe to share between threads, where the framework's store is."""

    def __init__(
        self, backend: Backend[T], path: StrPath, settings: QuerySettings | None, rebuild: bool
    ) -> None:
        self._backend = backend
        self._path = path
        self._settings = settings
        self._rebuild = rebuild
        self._opening = ForkSafeLock()
        self._searcher: Searcher | None = None
        self.searcher()

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens a searcher of its own, for the copy of the store, at its first query."""
        return {**vars(self), "_searcher": None}

    def searcher(self) -> Searcher | None:
        """None until the store has had rows."""
        if self._searcher is None:
            with self._opening:
                if self._searcher is None and (store := self._backend.open()) is not None:
                    if self._rebuild or not self._has_index():
                        # If another process is building the index, plain search serves until it has.
                        with suppress(BusyError):
                            reindex(store, self._path, rebuild=self._rebuild)
                    self._rebuild = False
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
        self, text: str, vector: Any, restrictions: Restrictions, k: int, /, **options: Any
    ) -> list[Found[T]]:
        """The best k results. ``options`` are a searcher's, or those that the backend knows.

        ``vector`` is the embedded text, or the text itself if the store embeds it.
        """
        if refused := [name for name in options if name in _NOT_PASSED_ON]:
            raise InputError(f"The retriever takes no {refused[0]!r}. {_NOT_PASSED_ON[refused[0]]}")
        if (searcher := self.searcher()) is None:
            return []
        backend = self._backend
        store = self._caught_up(searcher).store
        options = with_alias(options, "where", "the framework's filter", restrictions.filter)
        restrictions = restrictions._replace(filter=options.pop("where", None))
        asked = options.pop("columns", None) or []
        asked = [asked] if isinstance(asked, str) else list(asked)
        options = backend.options(store, {"k": k, **options})
        if isinstance(key := options.get("group_by"), str):
            options["group_by"] = backend.group_by(store, key)
        if options.get("query_type") == "hybrid":
            options.setdefault("text", text)
        where = None if restrictions.allow_everything else backend.where(store, restrictions)
        query = vector if isinstance(vector, str) else backend.query(vector)
        found = []
        for hit in searcher.search(query, where=where, columns=[*backend.columns, *asked], **options):
            added = {name: (hit.columns or {})[name] for name in asked}
            if hit.explanation is not None:
                added[EXPLANATION] = hit.explanation.to_dict()
            found.append(
                Found(backend.result(hit), relevance(hit.distance), hit.id, hit.plain_distance, added)
            )
        return found

    def with_vectors(self, found: list[Found[T]]) -> tuple[list[Found[T]], list[list[float]]]:
        """Those of the results that the store still holds, and their vectors."""
        if not found or (searcher := self.searcher()) is None:
            return [], []
        rows = searcher.store.fetch(as_ids([each.id for each in found]), vectors=True)
        assert rows.vectors is not None
        vectors = dict(zip(rows.ids.tolist(), rows.vectors.tolist(), strict=True))
        held = [each for each in found if each.id in vectors]
        return held, [vectors[each.id] for each in held]

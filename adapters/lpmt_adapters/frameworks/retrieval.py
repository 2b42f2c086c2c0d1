"""Keeps a searcher for a framework's vector store, and builds its index when there is none."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

from lpmt_adapters.frameworks.backend import Backend, Restrictions
from lpmt_adapters.frameworks.similarity import Similarity, max_distance_for, rising_with_nearness
from lpmt_adapters.support.options import EXPLANATION, with_alias
from lpmt_plugin import BusyError, Hit, Index, InputError, QuerySettings, Searcher, reindex
from lpmt_plugin.embedding import Embed, check_texts
from lpmt_plugin.errors import ForeignIndexError, NoIndexError
from lpmt_plugin.extension import ForkSafeLock, ReindexReport, StrPath
from lpmt_plugin.limits import checked_number
from lpmt_plugin.query.boosts import checked_boosts
from lpmt_plugin.store import Store

T = TypeVar("T")

_NOT_PASSED_ON = {
    "alpha": "To fix the weight of the keywords, give settings=QuerySettings(keyword_weight=…).",
    "codec": 'It is a setting of the index: call retriever.reindex(settings={"codec": "int8"}).',
    "score_threshold": "LangChain's needs search_type='similarity_score_threshold'. LlamaIndex's is similarity_cutoff.",
}


class Found(NamedTuple, Generic[T]):
    """One of the framework's own results."""

    result: T
    relevance: float
    similarity: float
    added: dict[str, Any]
    """What to add to its metadata: the columns and the explanation that were asked for."""


def relevance(score: float) -> float:
    """A rerank score as frameworks expect one: from 0 to 1, and higher for a better row."""
    return 1 / (1 + score)


class Model(NamedTuple):
    """The framework's embedding model."""

    embed: Embed
    text_of: Callable[[Any], str]
    """What the framework embeds of one of its results."""


def with_diversity(options: Mapping[str, Any], alias: str, weight: Any) -> dict[str, Any]:
    """The options for maximal marginal relevance, whose ``weight`` of relevance is 0.5 by default in the frameworks."""
    if weight is None:
        return {"diversity": 0.5, **options}
    return with_alias(options, "diversity", alias, 1 - checked_number(alias, weight, 0, 1))


def _needs_texts(options: Mapping[str, Any]) -> bool:
    """Whether a search needs the rows' texts in the index. A store's own kind of text query needs none."""
    default = "hybrid" if "text" in options else "vector"
    return options.get("query_type", default) == "hybrid" and isinstance(options.get("text", ""), str)


class Retrieval(Generic[T]):
    """It is safe to share between threads, where the framework's store is.

    Args:
        model: one to check against the stored vectors, before the first search that needs the rows' texts.
        similarity: the framework's own, as a function of the plain distance.
        options: those that most searches will have.
    """

    def __init__(
        self,
        backend: Backend[T],
        path: StrPath,
        settings: QuerySettings | None,
        rebuild: bool,
        model: Model | None,
        similarity: Similarity,
        options: Mapping[str, Any],
    ) -> None:
        self._backend = backend
        self._path = path
        self._settings = settings
        self._rebuild = rebuild
        self._unchecked_model = model
        self._similarity = similarity
        self._opening = ForkSafeLock()
        self._searcher: Searcher | None = None
        self.searcher(_needs_texts(options))

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens a searcher of its own, for the copy of the store, at its first query."""
        return {**vars(self), "_searcher": None}

    def searcher(self, needs_texts: bool = False) -> Searcher | None:
        """None until the store has had rows. If the texts are needed and the index lacks them, they are added."""
        if not self._is_open(needs_texts):
            with self._opening:
                if not self._is_open(needs_texts) and (store := self._backend.open()) is not None:
                    self._open(store, needs_texts)
        if needs_texts and self._unchecked_model and self._searcher and self._searcher.index.has_text:
            self._check(self._unchecked_model, self._searcher)
            self._unchecked_model = None
        return self._searcher

    def _is_open(self, needs_texts: bool) -> bool:
        return self._searcher is not None and (not needs_texts or self._searcher.index.has_text)

    def _open(self, store: Store, needs_texts: bool) -> None:
        if self._rebuild or not self._has_index(needs_texts):
            # If another process is building the index, what there is serves until it has.
            with suppress(BusyError):
                text = self._backend.text_column if needs_texts else None
                self._reindex(store, {"rebuild": self._rebuild, "text": text})
        else:
            self._follow(store)  # a searcher that is open has not yet seen the generation with the texts
        self._rebuild = False
        if self._searcher is None:
            self._follow(store)

    def _has_index(self, needs_texts: bool) -> bool:
        try:
            return Index.load(self._path).has_text or not needs_texts
        except NoIndexError:
            return False

    def _check(self, model: Model, searcher: Searcher) -> None:
        """A searcher's own check would embed the bare texts, but LlamaIndex embeds a node's metadata too."""
        backend = self._backend
        contents = searcher.index.contents
        assert contents.keywords is not None
        ids = contents.ids_of(contents.keywords.sample_rows(contents.live_rows()))
        rows = searcher.store.fetch(ids, None, [backend.text_column, *backend.columns], vectors=True)
        cells = [] if rows.columns is None else rows.columns.to_pylist()
        hits = [Hit(id_, 0, 0, own) for id_, own in zip(rows.ids.tolist(), cells, strict=True)]
        texts = [model.text_of(backend.result(hit)) for hit in hits]
        check_texts(
            lambda some: map(backend.query, model.embed(some)), rows, [texts], contents, searcher.store
        )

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
            return self._reindex(store, options)

    def _reindex(self, store: Store, options: dict[str, Any]) -> ReindexReport:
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
        """The best k results. ``options`` are a searcher's, ``similarity_cutoff``, or those that the backend knows.

        The option ``fetch_k`` is the fewest rows that ``diversity`` picks from.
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
        options = self._by_metadata(store, backend.options(store, {"k": k, **options}))
        similarity = rising_with_nearness(self._similarity, store)
        if (threshold := options.pop("similarity_cutoff", None)) is not None:
            cut_off = max_distance_for(threshold, similarity, store)
            options = with_alias(options, "max_distance", "the framework's threshold", cut_off)
        if (fetch_k := options.pop("fetch_k", None)) is not None:
            settings = options.get("settings", searcher.index.query_settings)
            options["settings"] = replace(settings, candidates=max(fetch_k, settings.candidates))
        if _needs_texts(options):
            searcher = self.searcher(needs_texts=True) or searcher
            if not searcher.index.has_text:  # another process is still adding them
                options["query_type"] = "vector"
        options.setdefault("query_type", "hybrid" if "text" in options else "vector")
        if options["query_type"] == "hybrid" or "scorer" in options:
            options.setdefault("text", text)
        where = None if restrictions.allow_everything else backend.where(store, restrictions)
        query = vector if isinstance(vector, str) else backend.query(vector)
        found = []
        for hit in searcher.search(query, where=where, columns=[*backend.columns, *asked], **options):
            added = {name: (hit.columns or {})[name] for name in asked}
            if hit.explanation is not None:
                added[EXPLANATION] = hit.explanation.to_dict()
            found.append(
                Found(
                    backend.result(hit), relevance(hit.distance), float(similarity(hit.plain_distance)), added
                )
            )
        return found

    def _by_metadata(self, store: Store, options: dict[str, Any]) -> dict[str, Any]:
        """The options, with each name of a column taken as a key of the metadata."""

        def source(key: Any) -> Any:
            return self._backend.metadata_value(store, key) if isinstance(key, str) else key

        changes: dict[str, Any] = {
            name: source(options[name]) for name in ("group_by", "scorer_text") if name in options
        }
        if isinstance(options.get("scorer_text"), list):
            changes["scorer_text"] = list(map(source, options["scorer_text"]))
        if "boost" in options:
            changes["boost"] = [
                replace(each, column=source(each.column)) for each in checked_boosts(options["boost"])
            ]
        if "scorer" in options:
            changes.setdefault("scorer_text", self._backend.text_column)
        return options | changes

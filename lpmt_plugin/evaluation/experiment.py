"""What ``evaluate`` and ``tune`` measure on: a trial whose queries are each run by one ``Searcher.search``."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lpmt_plugin.build.identity import check_same_space, check_sample
from lpmt_plugin.build.keyword_index import merged
from lpmt_plugin.build.snapshot import Snapshot, read_store, reported_scan
from lpmt_plugin.build.texts import indexed_source
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.contents.contents import Contents, Source
from lpmt_plugin.contents.judgements import Judgements
from lpmt_plugin.contents.keywords import Keywords
from lpmt_plugin.embedding import check_is_function, check_model
from lpmt_plugin.errors import InputError
from lpmt_plugin.evaluation.alignment import chance_warning, rows_named
from lpmt_plugin.evaluation.gallery_store import GalleryStore
from lpmt_plugin.evaluation.groups import RowGroups
from lpmt_plugin.evaluation.relevance import Relevance
from lpmt_plugin.evaluation.saved_options import read_page
from lpmt_plugin.evaluation.search_options import SearchOptions, changed, plain_searcher
from lpmt_plugin.index import Index
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.grouping import Grouping
from lpmt_plugin.runtime.executor import Progress
from lpmt_plugin.searcher import Searcher
from lpmt_plugin.settings import QuerySettings
from lpmt_plugin.store import Store, check_store
from lpmt_plugin.trials.bounds import FEWEST_FOR_A_VERDICT
from lpmt_plugin.trials.running import Ranker
from lpmt_plugin.trials.trial import Judgement, Notes, Trial

_NO_RERANKING = QuerySettings(plain_weight=1)


@dataclass(frozen=True)
class Experiment:
    trial: Trial
    store: Store
    """The trial's gallery. For a comparison page's files it is the user's own store, which the page searched."""
    options: SearchOptions
    """Those that were given, and for the rest those that a comparison page saved."""
    searches: list[tuple[Array, dict[str, Any]]]
    """Each query's vector in the store's own coordinates, and its options."""
    most_rows: int
    """The length of a whole ranking. To ask for more would send a grouped search through every row."""
    notes: Notes
    query_texts: dict[int | str, str]
    """By the query's id."""
    query_rows: dict[int | str, int | str]
    """The id of the stored row that a query is, by the query's id."""
    keywords: Keywords | None
    """Those of the gallery's rows, if the searches need the rows' texts."""
    judgements: Judgements | None
    """What the index has learned. None of it comes from the trial's queries."""
    _searchers: dict[Contents | None, Searcher] = field(default_factory=dict, init=False)

    @property
    def is_page(self) -> bool:
        return not isinstance(self.store, GalleryStore)

    @property
    def is_hybrid(self) -> bool:
        """Whether the searches use the index's own keywords."""
        return self.keywords is not None and self.options.uses_keywords

    @property
    def has_more_than_vectors(self) -> bool:
        """Whether the searches use evidence that plain search lacks."""
        return self.is_hybrid or self.judgements is not None or "scorer" in self.options.given

    @cached_property
    def by_vectors(self) -> "Experiment":
        """The same experiment without that evidence."""
        if not self.has_more_than_vectors:
            return self
        return replace(self.with_options(**self.options.plain), keywords=None, judgements=None)

    def with_options(self, **changes: Any) -> "Experiment":
        """The same experiment with other arguments in every search. None removes one."""
        return replace(self, searches=[(vector, changed(own, changes)) for vector, own in self.searches])

    def ranker(self, contents: Contents | None, settings: QuerySettings = _NO_RERANKING) -> Ranker:
        """Without settings the graph is not used. Without contents, the store's own space is searched."""
        if contents not in self._searchers:
            self._searchers[contents] = (
                plain_searcher(self.store) if contents is None else self._open(contents)
            )
        searcher = self._searchers[contents]

        def ranker(query: int, k: int) -> Array:
            vector, options = self.searches[query]
            hits = searcher.search(vector, min(k, self.most_rows), settings=settings, **options)
            rows = self.trial.gallery.ids.rows_of(hits.ids)
            return rows[rows >= 0]  # a row may have been written after the store was scanned

        return ranker

    def _open(self, contents: Contents) -> Searcher:
        contents = replace(contents, judgements=self.judgements)
        if contents.keywords is None:
            contents = replace(contents, keywords=self.keywords)
        if not self.is_page:  # the gallery never changes, so the searcher need not scan it
            contents = replace(contents, source=Source(self.store.view().version, dict(self.store.options)))
        searcher = Searcher(self.store, Index(contents), expect_writes=False)
        searcher.catch_up()
        return searcher


def prepare(
    store: Store, indexed: Contents | None, arguments: Mapping[str, Any], progress: Progress
) -> Experiment:
    """``arguments`` are those of a ``Relevance``, ``check_embed``, and options of the search.

    Files are read and options are tried first, so that a mistake shows before the store is scanned.
    """
    check_store(store)
    if indexed is not None:
        check_same_space(indexed, store)
        check_sample(indexed, store.view())
    if (embed := arguments.get("embed")) is not None:
        check_is_function(embed)
        if indexed is not None and arguments.get("check_embed", True):
            check_model(embed, indexed, store, store.view())
    relevance, given = Relevance.split(store, {**arguments, "check_embed": None})
    page_depth, saved = read_page(relevance.queries, given)
    options = SearchOptions(store, saved | given, indexed is not None and indexed.keywords is not None)
    grouping = Grouping.checked(options.given.get("group_by"), options.given.get("group_size", 1))
    is_page = page_depth is not None and relevance.qrels is not None and not relevance.complete_qrels

    columns = list(dict.fromkeys(relevance.columns + (grouping.columns if grouping else [])))
    has_texts = relevance.queries is not None and any(relevance.queries.texts or ())
    if not has_texts:
        options.for_query(None)  # it refuses options that need a text
    needs_texts = has_texts and (options.uses_keywords or "scorer" in options.given)
    source = indexed_source(indexed) if indexed and needs_texts else None
    scanned = list(dict.fromkeys([*columns, *(source.columns if source else ())]))
    scan = reported_scan(store.view(), scanned, progress)
    space = indexed.collection.space if indexed else None
    snapshot = read_store(store, scan, space, Path(tempfile.gettempdir()), source, columns)
    if len(snapshot.collection) == 0:
        raise InputError("The collection has no row with a vector, so there is nothing to measure.")
    notes = Notes()
    notes.count_of(sum(snapshot.collection.skipped), "Rows that have a null or zero vector, and are left out")

    # A page's judgements name rows, and its ideal ranking holds every marked row.
    groups = RowGroups.of(grouping, snapshot) if grouping and not is_page else None
    trial, query_rows = relevance.trial(snapshot, groups, is_page, notes)
    keywords = _keywords_of(trial.gallery, snapshot)
    trial, judgements = _without_learned_queries(trial, indexed, notes)
    if options.uses_keywords and not has_texts:
        notes.append("The queries have no texts, so the index's keywords are not measured.")
    vectors = dict(zip(trial.query_ids, trial.gallery.space.restore(trial.queries), strict=True))
    texts: dict[int | str, str] = {}
    if (queries := relevance.queries) and queries.vectors is not None:
        vectors.update(zip(queries.ids, queries.vectors, strict=True))  # free of rounding
        texts.update(zip(queries.ids, queries.texts or (), strict=False))
    searches = [
        (vectors[id_], options.for_query(texts.get(id_), _id_if_ignored(trial, query, query_rows.get(id_))))
        for query, id_ in enumerate(trial.query_ids)
    ]
    most_rows = len(trial.gallery)
    if is_page:
        notes.append(
            f"These are a comparison page's files, so the verdict is the page's: nDCG@{page_depth} on the queries "
            "whose first rows differed. Over all queries, a gain or a loss is smaller."
        )
        trial = trial._replace(judged_depth=page_depth)
        return Experiment(
            trial, store, options, searches, most_rows, notes, texts, query_rows, keywords, judgements
        )

    gallery = GalleryStore(store, trial.gallery, len(snapshot.collection) - len(trial.gallery), options.where)
    if options.where is not None:
        notes.append("Only the rows that pass the filter are ranked and counted.")
    if groups is not None:
        groups = groups.among(trial.gallery)
        most_rows = groups.most_rows()
        group_of = groups.by_id().get  # it spares every search a call to the user's store
        searches = [(vector, {**own, "group_by": group_of}) for vector, own in searches]
    trial = _within_reach(trial, gallery.view().passing(options.where), options.excluded, groups)
    if warning := chance_warning(trial):
        # A learned space may find what plain search cannot.
        if trial.tags is None and not (indexed and indexed.learned):
            raise InputError(warning)
        notes.append(warning)
    return Experiment(
        trial, gallery, options, searches, most_rows, notes, texts, query_rows, keywords, judgements
    )


def _keywords_of(gallery: Collection, snapshot: Snapshot) -> Keywords | None:
    """Rows that are held out as queries take their words with them."""
    if snapshot.keywords is None:
        return None
    rows = snapshot.collection.ids.rows_of(gallery.ids.take(np.arange(len(gallery))))
    return Keywords(snapshot.keywords.columns, (merged(snapshot.keywords.segments, rows),))


def _without_learned_queries(
    trial: Trial, indexed: Contents | None, notes: Notes
) -> tuple[Trial, Judgements | None]:
    """The trial and the judgements to measure. An index knows the answers to the queries that it learned from."""
    if indexed is None or indexed.judgements is None:
        return trial, None
    kept = np.flatnonzero(~indexed.has_learned_from(trial.gallery.space.restore(trial.queries)))
    learned = len(trial.queries) - len(kept)
    if learned and len(kept) < FEWEST_FOR_A_VERDICT:
        notes.append(
            f"The index has learned from {learned:,} of these {len(trial.queries):,} queries, so it is measured "
            "without its judgements. To measure those, give other queries."
        )
        return trial, None
    notes.count_of(learned, "Queries that the index has learned from, and are left out")
    ids = [trial.query_ids[query] for query in kept]
    others = trial._replace(
        query_ids=ids, queries=trial.queries[kept], judge=lambda query: trial.judge(kept[query])
    )
    return others, indexed.judgements


def _id_if_ignored(trial: Trial, query: int, own_id: int | str | None) -> int | str | None:
    """A query's own row is excluded from its search if it is ignored, or it would take the place of its group."""
    row = -1 if own_id is None else rows_named(trial.gallery, [str(own_id)])[0]
    return own_id if row >= 0 and trial.judge(query).ignored[row] else None


def _within_reach(trial: Trial, passing: Array, excluded: list[int | str], groups: RowGroups | None) -> Trial:
    """The trial in which nothing counts as missed that the options keep out of every ranking."""
    excluded_rows = rows_named(trial.gallery, list(map(str, excluded)))
    allowed = passing & ~np.isin(np.arange(len(passing)), excluded_rows)
    if not allowed.any():
        raise InputError("No row passes the filter, so there is nothing to measure.")

    def judge(query: int) -> Judgement:
        own = trial.judge(query)
        gains = own.gains * allowed
        judged = None if own.judged is None else own.judged & allowed
        attainable = groups.attainable(gains) if groups else None
        return own._replace(gains=gains, judged=judged, attainable=attainable)

    return trial._replace(judge=judge)

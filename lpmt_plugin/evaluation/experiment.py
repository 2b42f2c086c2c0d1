"""What ``evaluate`` and ``tune`` measure on: a trial whose queries are each run by one ``Searcher.search``."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lpmt_plugin.build.identity import check_same_space, check_sample
from lpmt_plugin.build.snapshot import read_store, reported_scan
from lpmt_plugin.contents.contents import Contents, Source
from lpmt_plugin.errors import InputError
from lpmt_plugin.evaluation.alignment import chance_warning, rows_named
from lpmt_plugin.evaluation.gallery_store import GalleryStore
from lpmt_plugin.evaluation.groups import RowGroups
from lpmt_plugin.evaluation.relevance import Relevance
from lpmt_plugin.evaluation.saved_options import read_page
from lpmt_plugin.evaluation.search_options import SearchOptions, plain_searcher
from lpmt_plugin.index import Index
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.grouping import Grouping
from lpmt_plugin.runtime.executor import Progress
from lpmt_plugin.searcher import Searcher
from lpmt_plugin.settings import QuerySettings
from lpmt_plugin.store import Store, check_store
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
    _searchers: dict[Contents | None, Searcher] = field(default_factory=dict)

    @property
    def is_page(self) -> bool:
        return not isinstance(self.store, GalleryStore)

    def ranker(self, contents: Contents | None, settings: QuerySettings = _NO_RERANKING) -> Ranker:
        """Without settings, it gives plain order in the space of the contents, or without those in the store's."""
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
        if not self.is_page:  # the gallery never changes, so the searcher need not scan it
            contents = replace(contents, source=Source(self.store.view().version, dict(self.store.options)))
        searcher = Searcher(self.store, Index(contents))
        searcher.catch_up()
        return searcher


def prepare(
    store: Store, indexed: Contents | None, arguments: Mapping[str, Any], progress: Progress
) -> Experiment:
    """``arguments`` are those of a ``Relevance``, and options of the search.

    Files are read and options are tried first, so that a mistake shows before the store is scanned.
    """
    check_store(store)
    if indexed is not None:
        check_same_space(indexed, store)
        check_sample(indexed, store.view())
    relevance, given = Relevance.split(store, arguments)
    page_depth, saved = read_page(relevance.queries, given)
    options = SearchOptions(store, saved | given)
    grouping = Grouping.checked(options.given.get("group_by"), options.given.get("group_size", 1))
    is_page = page_depth is not None and relevance.qrels is not None and not relevance.complete_qrels

    columns = list(dict.fromkeys(relevance.columns + (grouping.columns if grouping else [])))
    scan = reported_scan(store.view(), columns, progress)
    space = indexed.collection.space if indexed else None
    snapshot = read_store(store, scan, space, Path(tempfile.gettempdir()))
    if len(snapshot.collection) == 0:
        raise InputError("The collection has no row with a vector, so there is nothing to measure.")
    notes = Notes()
    notes.count_of(sum(snapshot.collection.skipped), "Rows that have a null or zero vector, and are left out")

    # A page's judgements name rows, and its ideal ranking holds every marked row.
    groups = RowGroups.of(grouping, snapshot) if grouping and not is_page else None
    trial, query_rows = relevance.trial(snapshot, groups, is_page, notes)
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
        return Experiment(trial, store, options, searches, most_rows, notes, texts, query_rows)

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
    return Experiment(trial, gallery, options, searches, most_rows, notes, texts, query_rows)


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

"""Turns a store and the user's account of what is relevant into a trial."""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin.build.identity import check_same_space, check_sample
from lpmt_plugin.build.labels import LabelSource
from lpmt_plugin.build.snapshot import Snapshot, read_store, reported_scan
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.errors import InputError
from lpmt_plugin.evaluation.alignment import chance_warning, copied_rows, own_rows
from lpmt_plugin.evaluation.fixed_queries import FixedQueries
from lpmt_plugin.evaluation.judged import judged
from lpmt_plugin.evaluation.query_filters import QueryFilters
from lpmt_plugin.evaluation.query_vectors import read_queries
from lpmt_plugin.evaluation.replay import PAGE_COLUMNS, PageColumns, Replay
from lpmt_plugin.inputs.label_files import TAG_COLUMNS, file_has_column, names_a_file
from lpmt_plugin.inputs.qrels import as_qrels
from lpmt_plugin.inputs.tags import Tags
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import checked_count
from lpmt_plugin.runtime.executor import Progress
from lpmt_plugin.store import Store
from lpmt_plugin.trials.labelled import fixed_set, hold_out
from lpmt_plugin.trials.trial import FEWEST_QUERIES, PAGE, Notes, Trial

_DISTRACTORS = ("0", "0000")


class Prepared(NamedTuple):
    trial: Trial
    notes: Notes
    query_texts: dict[int | str, str]
    """By the query's id."""
    query_rows: dict[int | str, int | str]
    """The id of the stored row that a query is, by the query's id."""
    replay: Replay | None
    """Set for the files that a comparison page saved."""


@dataclass(frozen=True, kw_only=True)
class Relevance:
    """The arguments that ``evaluate`` and ``tune`` share."""

    labels: Any
    label_separator: str | None
    queries: Any
    qrels: Any
    ignore_same: Any
    max_queries: int
    query_labels: Any
    query_groups: Any
    keep_minus_one: bool
    complete_qrels: bool | None
    where: Any

    def prepare(self, store: Store, indexed: Contents | None, progress: Progress) -> Prepared:
        """Files are read first, so that a mistake in one shows before the store is scanned."""
        most, notes = checked_count("max_queries", self.max_queries, FEWEST_QUERIES, 100_000), Notes()
        if self.labels is None if self.qrels is None else self.queries is None:
            raise InputError("Say what is relevant: give labels, or give both queries and qrels.")
        if self.queries is None and not (self.query_labels is None and self.query_groups is None):
            raise InputError("query_labels and query_groups describe a set of queries. Give queries too.")
        if indexed is not None:
            check_same_space(indexed, store)
            check_sample(indexed, store.view())
        labels, groups = self._sources(self.labels, self.ignore_same, store.options.get("id_column", "id"))
        named = [
            each
            for each in (self.labels, self.ignore_same, self.query_labels, self.query_groups)
            if isinstance(each, str)
        ]
        wanted = [*named, *TAG_COLUMNS, *PAGE_COLUMNS]
        given = None if self.queries is None else read_queries(self.queries, store, wanted)
        qrels = None if self.qrels is None else as_qrels(self.qrels)
        saved = PageColumns.of(given)
        filters = QueryFilters(store, self.where, saved.filters)
        page_depth = None if qrels is None or self.complete_qrels else saved.depth

        columns = list(
            dict.fromkeys(name for source in (labels, groups) if source for name in source.columns)
        )
        folder, scan = Path(tempfile.gettempdir()), reported_scan(store.view(), columns, progress)
        snapshot = read_store(store, scan, indexed.collection.space if indexed else None, folder)
        if len(collection := snapshot.collection) == 0:
            raise InputError("The collection has no row with a vector, so there is nothing to measure.")
        notes.count_of(sum(collection.skipped), "Rows that have a null or zero vector, and are left out")
        tags = _tags(labels, snapshot, "labels", notes) if labels else None
        has_junk = bool(labels and labels.minus_ones and groups)
        row_groups = _tags(groups, snapshot, "groups", notes) if groups else None
        if given is None:
            assert tags is not None
            eligible = _without_distractors(tags, notes) if has_junk else None
            trial = hold_out(collection, tags, most, row_groups, folder, notes, eligible)
            texts, rows = {}, {id_: id_ for id_ in trial.query_ids}
        else:
            find_own_rows = copied_rows if page_depth else partial(own_rows, by_vector=qrels is None)
            fixed = FixedQueries.of(collection, given, find_own_rows, notes)
            texts = dict[int | str, str](zip(given.ids, given.texts or (), strict=False))
            rows = {
                id_: collection.id_of(row)
                for id_, row in zip(fixed.queries.ids, fixed.queries.own_rows.tolist(), strict=True)
                if row >= 0
            }
            own_labels, own_groups = self._query_sources()
            pairs = (
                fixed.paired("groups", row_groups, groups, own_groups, "", notes)
                if groups and row_groups
                else None
            )
            if qrels is not None:
                is_complete = bool(self.complete_qrels)
                trial = judged(collection, tags, fixed.queries, qrels, pairs, most, notes, is_complete)
                if self.complete_qrels is False:
                    trial = trial._replace(judged_depth=PAGE)
            else:
                assert tags is not None and labels is not None  # noqa: PT018
                labelled = fixed.paired("labels", tags, labels, own_labels, self.label_separator, notes)
                trial = fixed_set(collection, fixed.queries, labelled, pairs, most, folder, notes)
        if given is not None and page_depth is not None:
            notes.append(
                f"These are a comparison page's files, so the verdict is the page's: nDCG@{page_depth} on the queries "
                "whose first rows differed. Over all queries, a gain or a loss is smaller."
            )
            trial = trial._replace(judged_depth=page_depth)
            return Prepared(trial, notes, texts, rows, Replay(store, trial, filters, given, rows))
        if filters:
            trial = filters.applied(trial)
            notes.append("Only the rows that pass each query's filter are ranked and counted.")
        if warning := chance_warning(trial):
            # A learned space may find what plain search cannot.
            if tags is None and not (indexed and indexed.learned):
                raise InputError(warning)
            notes.append(warning)
        return Prepared(trial, notes, texts, rows, None)

    def _query_sources(self) -> tuple[LabelSource | None, LabelSource | None]:
        """The queries' groups are in a column of the same name as the rows', unless they are given."""
        is_shared = (
            self.query_groups is None
            and isinstance(self.ignore_same, str)
            and not names_a_file(self.ignore_same)
        )
        return self._sources(
            self.query_labels, self.ignore_same if is_shared else self.query_groups, "query_id"
        )

    def _sources(
        self, labels: Any, groups: Any, id_column: str
    ) -> tuple[LabelSource | None, LabelSource | None]:
        """A file of labels may hold the groups too."""
        of_labels = partial(LabelSource, separator=self.label_separator, keep_minus_one=self.keep_minus_one)
        of_groups = partial(LabelSource, separator="", keep_minus_one=True)
        if isinstance(groups, str) and names_a_file(labels) and file_has_column(labels, id_column, groups):
            return (
                of_labels(labels, id_column=id_column, without=groups),
                of_groups(labels, id_column=id_column, only=groups),
            )
        return (
            None if labels is None else of_labels(labels, id_column=id_column),
            None if groups is None else of_groups(groups, id_column=id_column),
        )


def _tags(source: LabelSource, snapshot: Snapshot, what: str, notes: Notes) -> Tags:
    tags = source.tags_for(snapshot)
    notes.count_of(source.unmatched, f"Entries of the {what} whose ids name no row")
    notes.count_of(
        source.repeated, f"Entries of the {what} that name a row again, and are merged with its first"
    )
    notes.count_of(source.minus_ones, "Rows labelled -1, which count as having no label")
    return tags


def _without_distractors(tags: Tags, notes: Notes) -> Array:
    """The rows that can be queries. In Market-1501, which marks junk with −1, identity 0 is all the distractors."""
    distractors = tags.among(list(_DISTRACTORS)).labelled()
    notes.count_of(len(distractors), "Rows labelled 0, which count as distractors and are never queries")
    return np.setdiff1d(tags.labelled(), distractors)

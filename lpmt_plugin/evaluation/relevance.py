"""The user's account of what is relevant, and the trial that it makes of a store."""

import tempfile
from collections.abc import Mapping
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np

from lpmt_plugin.build.labels import LabelSource
from lpmt_plugin.build.snapshot import Snapshot
from lpmt_plugin.embedding import Embed
from lpmt_plugin.errors import InputError
from lpmt_plugin.evaluation.alignment import copied_rows, own_rows
from lpmt_plugin.evaluation.fixed_queries import FixedQueries
from lpmt_plugin.evaluation.groups import RowGroups
from lpmt_plugin.evaluation.judged import judged
from lpmt_plugin.evaluation.query_vectors import read_queries
from lpmt_plugin.evaluation.saved_options import PAGE_COLUMNS
from lpmt_plugin.inputs.label_files import TAG_COLUMNS, file_has_column, names_a_file
from lpmt_plugin.inputs.qrels import as_qrels
from lpmt_plugin.inputs.tags import Tags
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import checked_count
from lpmt_plugin.store import Store
from lpmt_plugin.trials.labelled import fixed_set, hold_out
from lpmt_plugin.trials.trial import FEWEST_QUERIES, PAGE, Notes, Trial

_DISTRACTORS = ("0", "0000")


class Relevance:
    """The arguments that ``evaluate`` and ``tune`` share, with their files read. ``evaluate`` describes them."""

    def __init__(
        self,
        store: Store,
        labels: Any = None,
        label_separator: str | None = None,
        keep_minus_one: bool = False,
        queries: Any = None,
        qrels: Any = None,
        complete_qrels: bool | None = None,
        ignore_same: Any = None,
        query_labels: Any = None,
        query_groups: Any = None,
        max_queries: int = 1000,
        embed: Embed | None = None,
    ) -> None:
        self.max_queries = checked_count("max_queries", max_queries, FEWEST_QUERIES, 100_000)
        if labels is None if qrels is None else queries is None:
            raise InputError("Say what is relevant: give labels, or give both queries and qrels.")
        if queries is None and not (query_labels is None and query_groups is None):
            raise InputError("query_labels and query_groups describe a set of queries. Give queries too.")
        self.label_separator = label_separator
        self.keep_minus_one = keep_minus_one
        self.complete_qrels = complete_qrels
        id_column = store.options.get("id_column", "id")
        self.labels, self.ignore_same = self._sources(labels, ignore_same, id_column)
        self.columns = [name for each in (self.labels, self.ignore_same) if each for name in each.columns]
        """Those that are needed of the store."""
        named = [each for each in (labels, ignore_same, query_labels, query_groups) if isinstance(each, str)]
        wanted = [*named, *TAG_COLUMNS, *PAGE_COLUMNS]
        self.queries = None if queries is None else read_queries(queries, store, wanted, embed)
        self.qrels = None if qrels is None else as_qrels(qrels)
        if query_groups is None and isinstance(ignore_same, str) and not names_a_file(ignore_same):
            query_groups = ignore_same  # the queries' column has the same name as the rows'
        self.query_labels, self.query_groups = self._sources(query_labels, query_groups, "query_id")

    @classmethod
    def split(cls, store: Store, arguments: Mapping[str, Any]) -> "tuple[Relevance, dict[str, Any]]":
        """The relevance that some of the arguments describe, and the others that are not None."""
        others = {name: value for name, value in arguments.items() if value is not None}
        own = {name: others.pop(name) for name in signature(cls).parameters if name in others}
        return cls(store, **own), others

    def trial(
        self, snapshot: Snapshot, groups: RowGroups | None, is_page: bool, notes: Notes
    ) -> tuple[Trial, dict[int | str, int | str]]:
        """The trial; and by the query's id, the id of the stored row that a query is. Qrels may name the ``groups``."""
        most = self.max_queries
        labels = self.labels
        ignore_same = self.ignore_same
        collection = snapshot.collection
        folder = Path(tempfile.gettempdir())
        tags = _tags(labels, snapshot, "labels", notes) if labels else None
        same = _tags(ignore_same, snapshot, "groups", notes) if ignore_same else None
        if self.queries is None:
            assert tags is not None
            eligible = _without_distractors(tags, notes) if labels and labels.minus_ones and same else None
            trial = hold_out(collection, tags, most, notes, same, folder, eligible)
            return trial, {id_: id_ for id_ in trial.query_ids}

        find_own_rows = copied_rows if is_page else partial(own_rows, by_vector=self.qrels is None)
        fixed = FixedQueries.of(collection, self.queries, find_own_rows, notes)
        pairs = None
        if ignore_same and same:
            pairs = fixed.paired("groups", same, ignore_same, self.query_groups, "", notes)
        if self.qrels is None:
            assert tags is not None and labels is not None  # noqa: PT018
            labelled = fixed.paired("labels", tags, labels, self.query_labels, self.label_separator, notes)
            trial = fixed_set(collection, fixed.queries, labelled, pairs, most, folder, notes)
        else:
            is_complete = bool(self.complete_qrels)
            trial = judged(
                collection, tags, fixed.queries, self.qrels, pairs, groups, most, notes, is_complete
            )
            trial = trial._replace(judged_depth=PAGE if self.complete_qrels is False else None)
        stored = zip(fixed.queries.ids, fixed.queries.own_rows.tolist(), strict=True)
        return trial, {id_: collection.id_of(row) for id_, row in stored if row >= 0}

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

"""Turns a store and the user's account of what is relevant into a trial."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lpmt_plugin._util.executor import Progress
from lpmt_plugin._util.limits import checked_count
from lpmt_plugin.building.labels import LabelSource
from lpmt_plugin.building.snapshot import read_store, reported_scan
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.label_files import file_has_column, names_a_file
from lpmt_plugin.inputs.query_files import Qrels, Queries, read_qrels, read_queries
from lpmt_plugin.inputs.vectors import as_queries
from lpmt_plugin.model.contents import Contents
from lpmt_plugin.store import Store
from lpmt_plugin.stores.identity import check_same_space, check_sample
from lpmt_plugin.trials.trial import FEWEST_QUERIES, Trial, hold_out, judged


@dataclass(frozen=True)
class Relevance:
    """The arguments that ``evaluate`` and ``tune`` share."""

    labels: Any
    label_separator: str | None
    queries: Any
    qrels: Any
    ignore_same: Any
    max_queries: int

    def trial(self, store: Store, indexed: Contents | None, progress: Progress) -> Trial:
        """Files are read first, so that a mistake in one shows before the store is scanned."""
        most = checked_count("max_queries", self.max_queries, FEWEST_QUERIES, 100_000)
        if (self.queries is None) != (self.qrels is None) or (self.labels is None and self.qrels is None):
            raise InputError("Say what is relevant: give labels, or give both queries and qrels.")
        if self.ignore_same is not None and self.qrels is not None:
            raise InputError(
                "ignore_same compares held-out rows with the others, so it goes with labels, not qrels."
            )
        if indexed is not None:
            check_same_space(indexed, store)
            check_sample(indexed, store.view())
        labels, groups = self._label_sources(store.options.get("id_column", "id"))
        given = None if self.qrels is None else (_queries(self.queries, store.dimension), _qrels(self.qrels))

        columns = list(
            dict.fromkeys(name for source in (labels, groups) if source for name in source.columns)
        )
        folder = Path(tempfile.gettempdir())
        scan = reported_scan(store.view(), columns, progress)
        snapshot = read_store(store, scan, indexed.collection.space if indexed else None, folder)
        tags = labels.tags_for(snapshot) if labels else None
        if given is not None:
            return judged(snapshot.collection, tags, *given, most)
        assert tags is not None
        return hold_out(
            snapshot.collection, tags, most, groups.tags_for(snapshot) if groups else None, folder
        )

    def _label_sources(self, id_column: str) -> tuple[LabelSource | None, LabelSource | None]:
        labels, name = self.labels, self.ignore_same
        if labels is None:
            return None, None
        if isinstance(name, str) and names_a_file(labels) and file_has_column(labels, id_column, name):
            return (
                LabelSource(labels, self.label_separator, id_column, without=name),
                LabelSource(labels, "", id_column, only=name),
            )
        return LabelSource(labels, self.label_separator, id_column), None if name is None else LabelSource(
            name, "", id_column
        )


def _queries(queries: Any, dimension: int) -> Queries:
    if isinstance(queries, str | os.PathLike):
        return read_queries(queries, dimension)
    by_id = isinstance(queries, Mapping)
    vectors = as_queries(list(queries.values()) if by_id else queries, dimension)
    return Queries([str(id_) for id_ in (queries if by_id else range(len(vectors)))], vectors)


def _qrels(qrels: Any) -> Qrels:
    if isinstance(qrels, str | os.PathLike):
        return read_qrels(qrels)
    try:
        return {
            str(query): {str(row): int(grade) for row, grade in rows.items()} for query, rows in qrels.items()
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError("qrels must be a file, or a mapping such as {query_id: {row_id: grade}}.") from error

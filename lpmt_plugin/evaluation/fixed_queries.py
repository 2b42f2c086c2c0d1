"""A set of queries that the user gave, lined up with a collection and with its labels."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from lpmt_plugin.build.labels import LabelSource
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.errors import InputError
from lpmt_plugin.evaluation.alignment import rows_named
from lpmt_plugin.inputs.label_files import TAG_COLUMNS, tags_of_cells, with_plain_names, without_minus_one
from lpmt_plugin.inputs.query_files import Queries
from lpmt_plugin.inputs.tables import find_column
from lpmt_plugin.inputs.tags import Tags
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.trials.trial import Notes, QuerySet, TagPairs


class FixedQueries(NamedTuple):
    given: Queries
    queries: QuerySet
    positions: Array  # of the distinct queries among those given
    names_other_rows: bool  # whether a query has the id of a row that it is not

    @staticmethod
    def of(
        collection: Collection,
        given: Queries,
        find_own_rows: Callable[[Collection, list[str], Array], Array],
        notes: Notes,
    ) -> "FixedQueries":
        """``find_own_rows`` gives the stored row that each query is, from the queries' ids and vectors."""
        assert given.vectors is not None
        vectors = collection.space.prepare_queries(given.vectors)
        first = dict[str, int]()
        for position, id_ in enumerate(given.ids):
            if not np.array_equal(vectors[position], vectors[first.setdefault(id_, position)]):
                raise InputError(f"Two different queries have the id {id_!r}. Give each its own.")
        notes.count_of(
            len(vectors) - len(first), "Repeats of a query with the same id and vector, which count once"
        )
        ids = list(first)
        positions = np.array(list(first.values()))
        own = find_own_rows(collection, ids, vectors[positions])
        named = rows_named(collection, ids)
        queries = QuerySet([*ids], vectors[positions], own)
        return FixedQueries(given, queries, positions, bool(((named >= 0) & (named != own)).any()))

    def paired(
        self,
        what: Literal["labels", "groups"],
        rows: Tags,
        rows_source: LabelSource,
        own_source: LabelSource | None,
        separator: str | None,
        notes: Notes,
    ) -> TagPairs:
        """The rows' tags with the queries'.

        Those come from their own source, from a column of their table, from the rows that they are, or from the
        entries under their ids in the rows' source.
        """
        given = self.given
        source = own_source or rows_source
        names = source.columns or TAG_COLUMNS * (what == "labels")
        if own_source is not None and not own_source.columns:
            if (tags := own_source.tags_of_queries(given.ids)) is None:
                raise InputError(
                    f"query_{what} must have an entry for each of the {len(given.ids):,} queries."
                )
            notes.count_of(own_source.unmatched, f"Entries of the queries' {what} whose ids name no query")
            notes.count_of(
                own_source.repeated, f"Entries of the queries' {what} that name a query again, and are merged"
            )
        elif name := find_column(given.columns, names):
            tags = tags_of_cells(given.columns[name], given.path, separator)
        elif rows_source.columns and source.columns not in (rows_source.columns, []):
            raise InputError(f"The queries' table has no column {source.columns[0]!r}.")
        elif (self.queries.own_rows >= 0).all():
            return TagPairs(rows, rows.take(self.queries.own_rows))
        elif rows_source.is_keyed and given.has_ids and not self.names_other_rows:
            tags = rows_source.tags_of_queries(given.ids)
        else:
            tags = None
        if tags is not None and not rows_source.keep_minus_one:
            tags, _ = without_minus_one(tags)
        if tags is None or len(tags.labelled()) == 0:
            raise InputError(
                f"The queries have no {what}. Put them in a column of the queries' table that has the name of the "
                f"rows' column, or give query_{what}. On the command line, --query-labels takes a file with both."
            )
        return TagPairs.of(rows, with_plain_names(tags).take(self.positions))

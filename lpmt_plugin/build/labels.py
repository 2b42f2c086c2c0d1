"""Lines labels up with a collection's rows, wherever they came from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lpmt_plugin.build.snapshot import Snapshot
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.contents.contents import LabelColumn
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import whole_number
from lpmt_plugin.inputs.label_files import (
    KeyedTags,
    keyed_tags,
    names_a_file,
    read_labels,
    with_plain_names,
    without_minus_one,
)
from lpmt_plugin.inputs.query_files import QueryNumbers
from lpmt_plugin.inputs.tags import Tags, as_tags
from lpmt_plugin.inputs.written_ids import plain_id, stored_spellings
from lpmt_plugin.kernels.arrays import Array


class LabelSource:
    """The ``labels`` argument: a column's name, a file, a mapping by id, or one entry for each scanned row.

    It is read at once, so that a mistake shows before the store is scanned. ``only`` and ``without`` name a
    column of a file that is, or is not, the one to read. A label of −1 counts as none, unless ``keep_minus_one``.
    """

    def __init__(
        self,
        labels: Any,
        separator: str | None = None,
        id_column: str = "id",
        *,
        only: str | None = None,
        without: str | None = None,
        keep_minus_one: bool = False,
    ) -> None:
        self._separator = separator
        self.keep_minus_one = keep_minus_one
        self.columns: list[str] = []
        self.column: LabelColumn | None = None
        self._given: Tags | KeyedTags | None = None
        if names_a_file(labels):
            self._given = read_labels(labels, id_column, separator, only, without)
        elif isinstance(labels, str):
            self.columns = [labels]
            self.column = LabelColumn(labels, separator, keep_minus_one)
        elif isinstance(labels, Mapping):
            self._given = keyed_tags(labels, list(labels.values()), separator)
        elif getattr(getattr(labels, "index", None), "name", None) == id_column and labels.ndim == 1:
            self._given = keyed_tags(labels.index.tolist(), labels, separator)  # a pandas Series
        else:
            self._given = as_tags(labels, separator)
        self.unmatched = self.repeated = 0
        """Once the tags are placed: how many entries name no row of the collection, and how many name a row again."""
        self.minus_ones = 0
        """Once the tags are placed: how many rows had a label of −1 that was dropped."""

    def tags_of_queries(self, ids: list[str]) -> Tags | None:
        """The tags of queries with these ids, if the labels are keyed by id or have an entry for each."""
        if isinstance(given := self._given, KeyedTags):
            numbers = QueryNumbers(ids).of(given.ids)
            is_numbered = ids == [str(number) for number in range(len(ids))]
            self._count(given.ids, numbers, len(ids) if is_numbered else 0)
            return given.tags.placed(numbers, len(ids))
        return given if given is not None and given.matrix.shape[0] == len(ids) else None

    @property
    def is_keyed(self) -> bool:
        return isinstance(self._given, KeyedTags)

    def tags_for(self, snapshot: Snapshot) -> Tags:
        """The tags of each row of the snapshot's collection."""
        tags = with_plain_names(self._as_given(snapshot))
        if self.keep_minus_one:
            return tags
        tags, self.minus_ones = without_minus_one(tags)
        if self.minus_ones and len(tags.names) < 2:
            raise InputError(
                "A label of -1 counts as no label, and that leaves fewer than two classes. If -1 is a class, as in "
                "labels of -1 and +1, say so with keep_minus_one=True (--keep-minus-one)."
            )
        return tags

    def _as_given(self, snapshot: Snapshot) -> Tags:
        if isinstance(self._given, KeyedTags):
            return self._by_id(self._given, snapshot.collection)
        tags = self._given or as_tags(snapshot.columns.get(self.columns[0], []), self._separator)
        if tags.matrix.shape[0] != snapshot.scanned:
            raise InputError(
                f"There are labels for {tags.matrix.shape[0]:,} rows, but the collection has {snapshot.scanned:,}. "
                "Give one entry a row, null where there is none, or a mapping by id."
            )
        return tags.take(snapshot.scan_positions)

    def _by_id(self, given: KeyedTags, collection: Collection) -> Tags:
        ids = as_stored(given.ids, collection)
        rows = collection.rows_named(ids)
        found = np.flatnonzero(rows >= 0)
        if len(found) == 0:
            held = collection.ids.take(np.arange(min(3, len(collection)))).tolist()
            raise InputError(
                f"None of the labels' ids matches a row. They begin {given.ids[:3]!a}, and the collection's "
                f"begin {held!a}. Ids must be equal exactly: check the id column, that no leading zeros were lost, "
                "and that accents have the same Unicode form."
            )
        self._count(ids, rows, len(collection) * collection.is_numbered())
        return given.tags.placed(rows, len(collection))

    def _count(self, ids: list[str], rows: Array, numbered: int) -> None:
        """``numbered`` is how many rows there are if their ids count from 0, and otherwise 0."""
        self.unmatched = int((rows < 0).sum())
        self.repeated = len(rows) - self.unmatched - len(np.unique(rows[rows >= 0]))
        if self.unmatched and {whole_number(plain_id(id_)) for id_ in ids} == set(range(1, numbered + 1)):
            raise InputError(
                "The labels' ids count from 1, but the vectors are numbered from 0, so each label would go to the "
                "wrong one. Subtract 1 from the labels' ids."
            )


def as_stored(ids: Sequence[str], collection: Collection) -> list[str]:
    """The ids from a file as the collection spells them: 1 where a spreadsheet wrote 1.0."""
    has_text_ids = collection.ids.dtype == object
    return stored_spellings(ids, lambda some: has_text_ids and collection.rows_named(some).max() >= 0)

"""What ``group_by`` means for relevance: qrels may name the groups, and the ideal ranking is grouped too."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from lpmt_plugin.build.snapshot import Snapshot
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.grouping import Grouping


class RowGroups(NamedTuple):
    """The group of each row of a collection, by number. A row that has no value is a group of its own."""

    collection: Collection
    numbers: Array  # (rows,)
    names: list[str]  # of the first groups, which are those that have a value
    size: int

    @staticmethod
    def of(grouping: Grouping, snapshot: Snapshot) -> "RowGroups":
        """The snapshot holds the grouping's columns."""
        collection = snapshot.collection
        keys = grouping.keys(
            collection.ids.take(np.arange(len(collection))).tolist,
            lambda name: map(snapshot.columns[name].__getitem__, snapshot.scan_positions),
        )
        known: dict[Hashable, int] = {}
        numbers = np.array([-1 if key is None else known.setdefault(key, len(known)) for key in keys])
        numbers[numbers < 0] = len(known) + np.arange((numbers < 0).sum())
        return RowGroups(collection, numbers, list(map(str, known)), grouping.size)

    def among(self, gallery: Collection) -> "RowGroups":
        rows = self.collection.ids.rows_of(gallery.ids.take(np.arange(len(gallery))))
        return self._replace(collection=gallery, numbers=self.numbers[rows])

    def by_id(self) -> dict[int | str, int]:
        ids = self.collection.ids.take(np.arange(len(self.numbers)))
        return dict(zip(ids.tolist(), self.numbers.tolist(), strict=True))

    def most_rows(self) -> int:
        """The length of a whole grouped ranking."""
        return int(np.bincount(self.numbers).clip(max=self.size).sum())

    def attainable(self, gains: Array) -> Array:
        """The gains that a grouped ranking can hold: those of the ``size`` best rows of each group."""
        rows = np.flatnonzero(gains > 0)
        rows = rows[np.lexsort((-gains[rows], self.numbers[rows]))]
        groups = self.numbers[rows]
        place_in_group = np.arange(len(rows)) - np.searchsorted(groups, groups)
        return gains[rows[place_in_group < self.size]]

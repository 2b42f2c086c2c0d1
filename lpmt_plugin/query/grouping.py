"""``group_by``: keeps only the first few rows that share a value, such as the chunks of one document."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_K, checked_count
from lpmt_plugin.query.row_values import RowValue, check_row_value, columns_of, values_of

GroupBy: TypeAlias = RowValue


class Grouping(NamedTuple):
    """At most ``size`` rows of each group. A row whose value is null or NaN belongs to no group, and is always kept."""

    by: GroupBy
    size: int

    @staticmethod
    def checked(by: GroupBy | None, size: int) -> "Grouping | None":
        size = checked_count("group_size", size, 1, MAX_K)
        if by is None and size != 1:
            raise InputError("group_size limits the rows of each group, so it needs group_by too.")
        if by is None:
            return None
        check_row_value("group_by", by)
        return Grouping(by, size)

    @property
    def columns(self) -> list[str]:
        """Those that ``keys`` reads."""
        return columns_of([self.by])

    def keys(
        self, ids: Callable[[], Iterable[Any]], column: Callable[[str], Iterable[Any]]
    ) -> list[Hashable]:
        """Each row's group, or None, given ways to read the rows' ids and their values in a column."""
        return [
            value if type(value) in (int, str) else _key(value) for value in values_of(self.by, ids, column)
        ]

    def kept(self, ids: Callable[[], Iterable[Any]], column: Callable[[str], Iterable[Any]]) -> Array:
        """The positions of the ranked rows to keep. The arguments are those of ``keys``."""
        counts: dict[Hashable, int] = {}
        positions = []
        for position, key in enumerate(self.keys(ids, column)):
            counts[key] = count = counts.get(key, 0) + 1
            if key is None or count <= self.size:
                positions.append(position)
        return np.array(positions, np.int64)


def _key(value: Any) -> Hashable:
    if isinstance(value, float) and math.isnan(value):
        return None
    # Python takes True for 1, but they are different values in a store.
    return value if isinstance(value, Hashable) and not isinstance(value, bool) else (repr(value),)

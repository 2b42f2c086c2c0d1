"""The result of a query."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmt_plugin.arrays import Array

if TYPE_CHECKING:
    import pyarrow as pa

    from lpmt_plugin.store import Rows


@dataclass(frozen=True)
class Hop:
    """One transition: the row it arrives at, and its cost before the hop exponent. A typical hop costs 1."""

    id: int | str
    cost: float


@dataclass(frozen=True)
class Explanation:
    """Why a row ranks where it does. Ranks count from 1.

    ``hops`` is the cheapest chain from the query to the row. It is empty if the row was ranked by distance alone.
    """

    id: int | str
    rank: int
    plain_rank: int
    hops: tuple[Hop, ...]


@dataclass(slots=True, eq=False)
class Hits:
    """Ranked rows, best first.

    Attributes:
        ids: int64, uint64, or an object array of ``str``.
        distances: the rerank score, ascending. It orders one query's rows and is not a metric.
        plain_distances: each row's distance from the query in the store's own convention, for thresholds.
        explanations: one for each row, if the query asked for them.
    """

    ids: Array
    distances: Array
    plain_distances: Array
    explanations: list[Explanation] | None = None
    _rows: "Callable[[Array], Rows] | None" = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: slice | Array) -> "Hits":
        """The hits picked by a slice, a mask or an array of positions."""
        explanations = self.explanations and [self.explanations[i] for i in np.arange(len(self))[which]]
        return Hits(
            self.ids[which], self.distances[which], self.plain_distances[which], explanations, self._rows
        )

    def to_list(self) -> list[dict[str, Any]]:
        """``id``, ``distance`` and ``plain_distance`` for each row, as plain Python values."""
        fields = zip(self.ids.tolist(), self.distances.tolist(), self.plain_distances.tolist(), strict=True)
        return [{"id": id_, "distance": distance, "plain_distance": plain} for id_, distance, plain in fields]

    def to_arrow(self) -> "pa.Table":
        """``id``, the rows' own columns, ``_distance`` and ``_plain_distance``.

        The columns are those that the search named. If it named none, all but the vector are fetched now, and a
        row deleted since the search is left out. A column of the store's named ``id`` takes the place of ours.
        """
        import pyarrow as pa

        hits, own = self, {}
        if self._rows is not None and (rows := self._rows(self.ids)).columns is not None:
            position = {id_: number for number, id_ in enumerate(rows.ids.tolist())}
            hits = self[np.array([id_ in position for id_ in self.ids.tolist()], np.bool_)]
            table = rows.columns.take(pa.array([position[id_] for id_ in hits.ids.tolist()], pa.int64()))
            own = dict(zip(table.column_names, table.columns, strict=True))
        ids = pa.array(hits.ids, pa.string() if hits.ids.dtype == object else None)
        return pa.table(
            {"id": ids, **own, "_distance": hits.distances, "_plain_distance": hits.plain_distances}
        )

"""The result of a query."""

import base64
import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmt_plugin._util.arrays import Array

if TYPE_CHECKING:
    import pyarrow as pa

    from lpmt_plugin.store import Rows, VectorStore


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
    _store: "VectorStore | None" = field(default=None, repr=False)
    _columns: "Rows | None" = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: slice | Array) -> "Hits":
        """The hits picked by a slice, a mask or an array of positions."""
        explanations = self.explanations and [self.explanations[i] for i in np.arange(len(self))[which]]
        return Hits(
            self.ids[which],
            self.distances[which],
            self.plain_distances[which],
            explanations,
            self._store,
            self._columns,
        )

    def to_list(self) -> list[dict[str, Any]]:
        """Values that JSON can carry: ``id``, ``distance``, ``plain_distance``, and the ``columns`` and
        ``explanation`` that the search asked for."""
        hits, table = (self, None) if self._columns is None else self._joined(self._columns)
        fields = zip(hits.ids.tolist(), hits.distances.tolist(), hits.plain_distances.tolist(), strict=True)
        rows = [{"id": id_, "distance": distance, "plain_distance": plain} for id_, distance, plain in fields]
        for row, own in zip(rows, () if table is None else table.to_pylist(), strict=False):
            row["columns"] = _json_value(own)
        for row, reason in zip(rows, hits.explanations or (), strict=False):
            row["explanation"] = {
                "rank": reason.rank,
                "plain_rank": reason.plain_rank,
                "hops": [asdict(hop) for hop in reason.hops],
            }
        return rows

    def to_arrow(self) -> "pa.Table":
        """``id``, the rows' own columns, ``_distance`` and ``_plain_distance``.

        The columns are those that the search named. If it named none, all but the vector are fetched now, and a
        row deleted since the search is left out. A column of the store's named ``id`` takes the place of ours.
        """
        import pyarrow as pa

        hits, own, rows = self, {}, self._columns
        if rows is None and self._store is not None:
            rows = self._store.fetch(self.ids, columns=None)
        if rows is not None and rows.columns is not None:
            hits, table = self._joined(rows)
            own = dict(zip(table.column_names, table.columns, strict=True))
        ids = pa.array(hits.ids, pa.string() if hits.ids.dtype == object else None)
        return pa.table(
            {"id": ids, **own, "_distance": hits.distances, "_plain_distance": hits.plain_distances}
        )

    def _joined(self, rows: "Rows") -> tuple["Hits", "pa.Table"]:
        """The hits that are among ``rows``, and their columns in the same order."""
        assert rows.columns is not None
        position = {id_: number for number, id_ in enumerate(rows.ids.tolist())}
        positions = np.array([position.get(id_, -1) for id_ in self.ids.tolist()], np.int64)
        return self[positions >= 0], rows.columns.take(positions[positions >= 0])


def _json_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _json_value(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if value is None or isinstance(value, int | str) else str(value)

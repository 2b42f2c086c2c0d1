"""The result of a query."""

import base64
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, overload

import numpy as np

from lpmt_plugin.errors import InputError, needs_extra
from lpmt_plugin.inputs.columns import arrow_numbers
from lpmt_plugin.inputs.ids import positions_in
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.runtime.forking import DELAY_FORKS

if TYPE_CHECKING:
    import pandas
    import pyarrow as pa

    from lpmt_plugin.store import Store


Reason: TypeAlias = Literal[
    "match", "chain", "distance", "keywords", "feedback", "judgements", "examples", "scorer", "boost"
]


@dataclass(frozen=True)
class Hop:
    """One transition: the row it arrives at, and its cost before the hop exponent. A typical hop costs 1.

    The id is None for a row that was deleted or that does not pass the query's filter.
    """

    id: int | str | None
    cost: float


@dataclass(frozen=True)
class Explanation:
    """Why a row ranks where it does. Ranks count from 1.

    ``reason`` is "match" if the row is there as a close match for the query, "chain" if a chain of similar rows
    brought it, and "distance" if it was ranked by plain distance alone. ``hops`` is the cheapest chain that the walk
    found from the query to the row, and is empty if there is none.

    If the search had more evidence than vectors, ``shares`` gives each signal's share in the evidence for the row, and
    ``reason`` names the largest unless that is "vectors". ``terms`` are the query's words that the row has.
    """

    id: int | str
    rank: int
    plain_rank: int
    hops: tuple[Hop, ...]
    reason: Reason = "chain"
    shares: dict[str, float] = field(default_factory=dict, hash=False)
    terms: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """All but the id, as values that JSON can carry."""
        hops = list(map(asdict, self.hops))
        values = {"rank": self.rank, "plain_rank": self.plain_rank, "reason": self.reason, "hops": hops}
        return values | {"shares": self.shares, "terms": list(self.terms)} if self.shares else values


class Hit(NamedTuple):
    """One row of ``Hits``. ``columns`` and ``explanation`` are None unless the search asked for them."""

    id: int | str
    distance: float
    plain_distance: float
    columns: dict[str, Any] | None = None
    explanation: Explanation | None = None


@dataclass(slots=True, eq=False)
class Hits:
    """Ranked rows, best first. They can be indexed, sliced, iterated, compared, copied and pickled.

    Attributes:
        ids: int64, uint64, or an object array of ``str``.
        distances: the rerank score, ascending. It orders one query's rows and is not a metric.
        plain_distances: each row's distance from the query in the store's own convention, for thresholds.
        explanations: one for each row, if the query asked for them.
        is_far: whether the query's vector lies far from every row that it may return, so that probably none answers it.
    """

    ids: Array
    distances: Array
    plain_distances: Array
    explanations: list[Explanation] | None = None
    _store: "Store | None" = field(default=None, repr=False)
    _columns: "pa.Table | None" = field(default=None, repr=False)
    is_far: bool = False

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, which: int) -> Hit: ...

    @overload
    def __getitem__(self, which: slice | Array) -> "Hits": ...

    def __getitem__(self, which: int | slice | Array) -> "Hit | Hits":
        """One ``Hit`` for a position; ``Hits`` for a slice, a mask or an array of positions."""
        positions = np.arange(len(self))[which]
        if positions.ndim == 0:
            return next(iter(self[positions.reshape(1)]))
        return Hits(
            self.ids[positions],
            self.distances[positions],
            self.plain_distances[positions],
            self.explanations and [self.explanations[i] for i in positions],
            self._store,
            None if self._columns is None else self._columns.take(positions),
            self.is_far,
        )

    def __iter__(self) -> Iterator[Hit]:
        nothing = [None] * len(self)
        columns = nothing if self._columns is None else self._columns.to_pylist()
        numbers = (each.tolist() for each in (self.ids, self.distances, self.plain_distances))
        return map(Hit._make, zip(*numbers, columns, self.explanations or nothing, strict=True))

    def __eq__(self, other: object) -> bool:
        return self.to_list() == other.to_list() if isinstance(other, Hits) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(self.ids.tolist()))

    def __copy__(self) -> "Hits":
        return replace(self)

    def __deepcopy__(self, memo: object) -> "Hits":
        return self[:]

    def __reduce__(self) -> tuple[Any, ...]:
        """The store stays behind, since it may hold connections, a password or the whole collection."""
        numbers = self.ids, self.distances, self.plain_distances
        return Hits, (*numbers, self.explanations, None, self._columns, self.is_far)

    @property
    def column_bytes(self) -> int:
        """The size of the columns that the search asked for."""
        return 0 if self._columns is None else self._columns.nbytes

    def to_list(self) -> list[dict[str, Any]]:
        """Values that JSON can carry: ``id``, ``distance``, ``plain_distance``, and the ``columns`` and
        ``explanation`` that the search asked for."""
        rows = []
        for hit in self:
            row: dict[str, Any] = {
                "id": hit.id,
                "distance": hit.distance,
                "plain_distance": _json_value(hit.plain_distance),
            }
            if hit.columns is not None:
                row["columns"] = _json_value(hit.columns)
            if hit.explanation is not None:
                row["explanation"] = hit.explanation.to_dict()
            rows.append(row)
        return rows

    def to_arrow(self) -> "pa.Table":
        """``id``, the rows' own columns, ``_distance`` and ``_plain_distance``.

        The columns are those that the search named. If it named none, all but the vector are fetched now, and a
        row deleted since the search is left out. Hits that were pickled have only the columns that were named.
        A column of the store's named ``id`` takes the place of ours.
        """
        import pyarrow as pa

        hits, table = self, self._columns
        if table is None and self._store is not None:
            with DELAY_FORKS:
                rows = self._store.view().fetch(self.ids, columns=None)
            if len(rows.ids) > len(set(rows.ids.tolist())):
                repeated = Counter(rows.ids.tolist()).most_common(1)[0][0]
                raise InputError(
                    f"Several rows have the id {repeated!r}, so its columns cannot be fetched after the search. "
                    "Name them with columns=, or remove the extra rows."
                )
            if rows.columns is not None:
                positions = positions_in(rows.ids, self.ids)
                hits, table = self[positions >= 0], rows.columns.take(positions[positions >= 0])
        own = {} if table is None else dict(zip(table.column_names, table.columns, strict=True))
        ids = pa.array(hits.ids, pa.string()) if hits.ids.dtype == object else arrow_numbers(hits.ids)
        scores = {
            "_distance": arrow_numbers(hits.distances),
            "_plain_distance": arrow_numbers(hits.plain_distances),
        }
        columns = {"id": ids, **own, **scores}
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def to_pandas(self) -> "pandas.DataFrame":
        """``to_arrow()`` as a data frame."""
        from lpmt_plugin.inputs.mixed_values import data_frame

        with needs_extra("pandas"):
            return data_frame(self.to_arrow())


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

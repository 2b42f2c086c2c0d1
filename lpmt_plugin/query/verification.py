"""The only caller of a store during a query. It makes at most three calls, and usually one.

For a page far down the ranking, those calls leave the columns out, and one more fetches the page's alone.

When the index is current and there is no filter, the store is asked only for the page's columns. Otherwise one
search proposes a few dozen rows with their columns. A row that is nearer than that search's last hit, and was not
returned, has failed the filter or is gone. Only a row beyond that radius needs a fetch. For a store whose search is
lossy, the radius is 0.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.errors import reports_damage
from lpmt_plugin.inputs.columns import joined_tables, take_rows
from lpmt_plugin.inputs.ids import NO_IDS, join_ids, positions_in
from lpmt_plugin.model.contents import Contents
from lpmt_plugin.query.candidates import Candidates, match
from lpmt_plugin.query.stream import Ranked
from lpmt_plugin.query.walker import Query
from lpmt_plugin.store import Rows, StoreView

if TYPE_CHECKING:
    import pyarrow as pa

FAILS, PASSES, UNKNOWN = range(3)
"""What is known of a row: whether it exists, is unchanged and passes the filter."""

MOST_CALLS = 3

_FIRST_TIER = 40
_FIRST_LEARNED_TIER = 256
"""With ILIA, the store's order says less about which rows are best."""


class Request(NamedTuple):
    """The checked arguments of a search that concern the store."""

    wanted: int  # the rows up to the end of the page, and the excluded ones
    where: Any
    columns: Sequence[str]
    candidates: int
    page: int  # the rows that are returned


def is_shallow(depth: int, page: int) -> bool:
    """Whether reading the columns of ``depth`` rows costs less than a further call for those of a page."""
    return depth <= 8 * page + 64


class Verifier:
    """What the store has said during one query.

    Args:
        vector: the query (d,) as the caller gave it.
        current: whether the index holds exactly the view's rows. If not, rows are compared by their vectors.
        plain: whether the store's own order is the answer.
    """

    def __init__(
        self,
        view: StoreView,
        contents: Contents,
        vector: Array,
        query: Query,
        request: Request,
        current: bool,
        plain: bool,
    ) -> None:
        self._view, self._contents, self._vector, self._query = view, contents, vector, query
        self._request, self._current, self._plain = request, current, plain
        self._parts: list[Rows] = []
        self._early_columns = request.columns if is_shallow(request.wanted, request.page) else ()
        self._verdicts: dict[int, int] = {}
        self._radius = 0.0
        self._first_size = self._found = 0
        self._id_filter = view.id_filter(request.where) if current and request.where is not None else None
        self.calls = 0
        self.proposed: Candidates | None = None
        self.checks_rows = not current or request.where is not None
        if (
            plain
            or not current
            or (self.checks_rows and self._id_filter is None and contents.learned is None)
        ):
            self.propose()

    @property
    def fetches_left(self) -> int:
        """One call is kept for the search, until that is made."""
        return MOST_CALLS - self.calls - (self.proposed is None)

    def starts(self) -> Array:
        """Nodes near the query, for an index that has no quick search of its own."""
        if self._request.where is None:
            rows = self.propose().rows
        else:
            self.calls += 1
            rows = self._contents.rows_of(self._view.search(self._store_query(), _FIRST_TIER).rows.ids)
        return self._contents.nodes_of(rows[rows >= 0][:_FIRST_TIER])

    def propose(self) -> Candidates:
        """The store's nearest rows that pass the filter. Their number doubles in tiers, so that pages agree."""
        if self.proposed is not None:
            return self.proposed
        request, learned = self._request, self._contents.learned is not None
        first = max(
            request.candidates, _FIRST_LEARNED_TIER if learned and request.where is not None else _FIRST_TIER
        )
        size = first
        while 2 * size < 3 * request.wanted:
            size *= 2
        if self._plain and self._current:
            size = request.wanted + self._contents.collection.skipped.zero_vectors
        self.calls += 1
        found, reported = self._view.search(
            self._store_query(), size, request.where, self._early_columns, not self._current
        )
        self._parts.append(found)
        proposed = match(self._contents, self._query, found, reported=reported)
        # Without vectors, a row that the index lacks was written after the view's version was read.
        if self._current and proposed.rows.min(initial=0) < 0:
            proposed = proposed.pick(np.flatnonzero(proposed.rows >= 0))
        proposed = proposed if self._plain else proposed.with_ties_by_id()
        tiers = np.frexp(proposed.positions // first)[1] if learned else proposed.positions
        self.proposed = proposed._replace(tiers=tiers)
        self._record(NO_IDS if self._current else self._contents.rows_of(found.ids), proposed.rows)
        self._radius = self._radius_of(proposed.distances, len(found.ids) < size)
        self._first_size, self._found = first, len(found.ids)
        return self.proposed

    def _radius_of(self, distances: Array, complete: bool) -> float:
        """The distance within which a search returned every passing row."""
        if complete or len(distances) == 0 or self._view.lossy_search:
            return np.inf if complete else 0.0
        return float(distances[-3:].min()) * (1 - 1e-5)  # an approximate index misorders its last hits

    def _store_query(self) -> Array:
        return self._contents.collection.space.for_store(self._vector)

    def _record(self, asked: Array, passed: Array) -> None:
        """Of the rows that were ``asked`` about, only those that ``passed`` do. Earlier verdicts stand."""
        self._verdicts = {
            **dict.fromkeys(asked.tolist(), FAILS),
            **dict.fromkeys(passed.tolist(), PASSES),
            **self._verdicts,
        }

    def known(self, rows: Array, distances: Array) -> Array:
        """The verdict on each row, with no call. ``distances`` are from the query, in the store's space."""
        if not self.checks_rows:
            return np.full(len(rows), PASSES)
        if self._id_filter is not None:
            return self._id_filter(self._contents.ids_of(rows)).astype(np.int8)
        verdict, radius = self._verdicts.get, self._radius
        pairs = zip(rows.tolist(), distances.tolist(), strict=True)
        return np.array(
            [verdict(row, FAILS if distance < radius else UNKNOWN) for row, distance in pairs], np.int8
        )

    def verdicts(self, ranked: Ranked) -> Array:
        """``known`` for the first rows of a query's order."""
        learned = self._contents.learned is not None
        return self.known(
            ranked.rows,
            source_distances(self._contents, self._query, ranked.rows) if learned else ranked.distances,
        )

    def first_tier(self) -> tuple[Array, float] | None:
        """The indexed rows among the search's first hits, and their radius. Both are the same for every page.

        None if there was no search, or if it was not in the graph's space.
        """
        if self.proposed is None or self._contents.learned is not None:
            return None
        first = self.proposed.positions < self._first_size
        radius = self._radius_of(self.proposed.distances[first], self._found < self._first_size)
        return self.proposed.rows[first & (self.proposed.rows >= 0)], radius

    def fetch(self, rows: Array) -> None:
        """Ask the store about rows whose verdict is unknown."""
        self.calls += 1
        request = self._request
        found = self._view.fetch(
            self._contents.ids_of(rows), request.where, self._early_columns, not self._current
        )
        self._parts.append(found)
        self._record(rows, match(self._contents, self._query, found).rows)

    def columns(self, ids: Array) -> "tuple[pa.Table, Array]":
        """The requested columns of the page's rows, and the mask of the rows that the store still has."""
        self._parts = self._parts if self._early_columns else []
        positions = self._positions(ids) if self._parts else np.full(len(ids), -1)
        if not self._parts or -1 in positions.tolist():
            self.calls += 1
            self._parts.append(self._view.fetch(ids[positions < 0], columns=self._request.columns))
            positions = self._positions(ids)
        present = positions >= 0
        return take_rows(joined_tables([part.columns for part in self._parts]), positions[present]), present

    def _positions(self, ids: Array) -> Array:
        parts = self._parts
        return positions_in(parts[0].ids if len(parts) == 1 else join_ids([part.ids for part in parts]), ids)


@reports_damage
def source_distances(contents: Contents, query: Query, rows: Array) -> Array:
    """The distance of each row from the query, in the store's space."""
    return distances_to(contents.vectors, query.source, contents.nodes_of(rows))

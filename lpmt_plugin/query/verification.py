"""Asks the store what one query needs to know, and remembers the answers. The usual query makes one or two calls.

When the index is current and there is no filter, the store is asked only for the page's columns. Otherwise a row
passes if a search or a fetch has returned it, and fails only if a fetch has not. A search is approximate, so a row's
absence from one proves nothing.

For a page far down the ranking of a current index, those calls leave the columns out, and one more fetches the
page's alone.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.errors import reports_damage
from lpmt_plugin.inputs.columns import joined_tables, take_rows
from lpmt_plugin.inputs.ids import NO_IDS, join_ids, positions_in
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.candidates import Candidates, match
from lpmt_plugin.query.store_order import StoreOrder
from lpmt_plugin.query.walker import Query
from lpmt_plugin.store import Matches, Rows, StoreView

if TYPE_CHECKING:
    import pyarrow as pa

FAILS, PASSES, UNKNOWN = range(3)
"""What is known of a row: whether it exists, is unchanged and passes the filter."""

_FIRST_TIER = 40
_FIRST_PLAIN_TIER = 10
"""The default k, so that with reranking off the usual page is the store's own answer."""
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
        self._view = view
        self._contents = contents
        self._vector = vector
        self._query = query
        self._request = request
        self._current = current
        self._plain = plain
        # A row that is checked by its vector must bring its columns along, since another row may have its id.
        reads_early = not current or is_shallow(request.wanted, request.page)
        self._early_columns = request.columns if reads_early else ()
        self._parts: list[Rows] = []
        self._verdicts: dict[int, int] = {}
        self._id_filter = view.id_filter(request.where) if current and request.where is not None else None
        self._tiers: Iterator[Matches] | None = None
        self.fetches = 0
        self.proposed: Candidates | None = None
        """The store's order, as far as it has been read."""
        self.checks_rows = not current or request.where is not None
        self.may_rank_first_tier = self.checks_rows and self._id_filter is None and contents.learned is None
        """Whether the store's search is the cheapest way to find the rows that pass a selective filter."""
        if plain or not current:
            self.propose()

    @property
    def _first_size(self) -> int:
        if self._plain:
            return _FIRST_PLAIN_TIER
        is_wide = self._contents.learned is not None and self._request.where is not None
        return max(self._request.candidates, _FIRST_LEARNED_TIER if is_wide else _FIRST_TIER)

    def starts(self) -> Array:
        """Nodes near the query, for an index that has no quick search of its own."""
        if self._request.where is None:
            rows = self.propose().rows
        else:
            rows = self._contents.rows_of(self._view.search(self._store_query(), _FIRST_TIER).rows.ids)
        return self._contents.nodes_of(rows[rows >= 0][:_FIRST_TIER])

    def _store_query(self) -> Array:
        return self._contents.collection.space.for_store(self._vector)

    def propose(self, count: int | None = None) -> Candidates:
        """At least ``count`` rows of the store's order, if so many pass. By default, enough to fill the page."""
        if self._tiers is None:
            order = StoreOrder(
                view=self._view,
                contents=self._contents,
                query=self._query,
                vector=self._store_query(),
                where=self._request.where,
                columns=self._early_columns,
                current=self._current,
            )
            self._tiers = order.tiers(self._first_size)
        while self.proposed is None or len(self.proposed.ids) < (count or self._request.wanted):
            if (tier := next(self._tiers, None)) is None:
                break
            self._append(tier)
        assert self.proposed is not None
        return self.proposed

    def _append(self, tier: Matches) -> None:
        """Add the next tier to the rows that the store has proposed."""
        found = match(self._contents, self._query, tier.rows, reported=tier.distances)
        # Without vectors, a row that the index lacks was written after the view's version was read.
        if self._current and found.rows.min(initial=0) < 0:
            found = found.pick(np.flatnonzero(found.rows >= 0))
        self._keep_columns(tier.rows, found.positions)
        self._record(NO_IDS if self._current else self._contents.rows_of(tier.rows.ids), found.rows)
        if not self._plain:
            found = found.with_ties_by_id()
        start = 0 if self.proposed is None else len(self.proposed.ids)
        places = np.arange(start, start + len(found.ids))
        # With ILIA, the rows of a tier are sorted again in the learned space.
        tiers = places if self._contents.learned is None else np.full_like(places, start)
        found = found._replace(positions=places, tiers=tiers)
        self.proposed = found if self.proposed is None else self.proposed.followed_by(found)

    def first_tier(self) -> tuple[Array, float]:
        """The indexed rows among the first of the store's order, and their radius. Both are the same for every page."""
        size = self._first_size
        tier = self.propose(size).pick(slice(size))
        rows = tier.rows[tier.rows >= 0]
        if len(tier.ids) < size:
            return rows, np.inf
        # An approximate index misorders its last hits.
        return rows, float(tier.distances[-3:].min()) * (1 - 1e-5)

    @property
    def has_selective_filter(self) -> bool:
        """Whether the store knows that few rows pass, and vouches for its search among them."""
        return self._request.where is not None and self._view.is_selective(self._request.where)

    def _keep_columns(self, rows: Rows, positions: Array) -> None:
        """Remember the columns of the rows that matched, and of no other row that has one of their ids."""
        if rows.columns is not None:
            self._parts.append(rows if len(positions) == len(rows.ids) else rows.take(positions))

    def _record(self, asked: Array, passed: Array) -> None:
        """Of the rows that were ``asked`` about, only those that ``passed`` do. Earlier verdicts stand."""
        self._verdicts = {
            **dict.fromkeys(asked.tolist(), FAILS),
            **dict.fromkeys(passed.tolist(), PASSES),
            **self._verdicts,
        }

    def known(self, rows: Array) -> Array:
        """The verdict on each row, with no call."""
        if not self.checks_rows:
            return np.full(len(rows), PASSES)
        if self._id_filter is not None:
            return self._id_filter(self._contents.ids_of(rows)).astype(np.int8)
        return np.array([self._verdicts.get(row, UNKNOWN) for row in rows.tolist()], np.int8)

    def passes(self, rows: Array) -> Array:
        """The mask of the rows that pass. The store is asked about those whose verdict is unknown."""
        if len(unknown := rows[self.known(rows) == UNKNOWN]):
            self.fetch(unknown)
        return self.known(rows) == PASSES

    def fetch(self, rows: Array) -> None:
        """Ask the store about rows whose verdict is unknown."""
        self.fetches += 1
        ids = self._contents.ids_of(rows)
        found = self._view.fetch(ids, self._request.where, self._early_columns, not self._current)
        matched = self._contents.rows_of(found.ids)
        if found.vectors is not None:
            prepared, verdicts = self._contents.collection.space.prepare_rows(found, strict=False)
            matched[~self._contents.unchanged(matched, prepared, verdicts)] = -1
        self._keep_columns(found, np.flatnonzero(matched >= 0))
        self._record(rows, matched)

    def columns(self, ids: Array) -> "pa.Table | None":
        """The requested columns of the page's rows.

        None if the store was written after its version was read, so that an id no longer names exactly one row.
        """
        positions = self._positions(ids) if self._parts else np.full(len(ids), -1)
        if not self._parts or -1 in positions.tolist():
            missing = ids[positions < 0]
            found = self._view.fetch(missing, self._request.where, self._request.columns)
            if sorted(found.ids.tolist()) != sorted(missing.tolist()):
                return None
            self._parts.append(found)
            positions = self._positions(ids)
        return take_rows(joined_tables([part.columns for part in self._parts]), positions)

    def _positions(self, ids: Array) -> Array:
        parts = self._parts
        return positions_in(parts[0].ids if len(parts) == 1 else join_ids([part.ids for part in parts]), ids)


@reports_damage
def source_distances(contents: Contents, query: Query, rows: Array) -> Array:
    """The distance of each row from the query, in the store's space."""
    return contents.distances_of(rows, query.source)

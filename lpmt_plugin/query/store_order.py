"""The store's own order of the rows that pass a filter, read so that it is complete and its pages join up.

A store's search is approximate. It misses rows, it may come back short, and both its misses and its order of equal
distances change with the limit. So the limit never depends on the page that is wanted:

1. The store is searched with a fixed limit, then with four times that, and so on. Each search adds the rows that the
   earlier ones did not return. Those rows are one *tier*.
2. Once a search comes back short, the store lists the ids that pass the filter. If that search missed any, all
   the remaining rows follow by their exact distance.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lpmt_plugin.inputs.ids import NO_IDS, join_ids
from lpmt_plugin.kernels.arrays import Array, row_blocks
from lpmt_plugin.query.candidates import match
from lpmt_plugin.query.row_checks import RowChecks
from lpmt_plugin.query.walker import Query
from lpmt_plugin.store import BATCH_ROWS, Matches, Rows

_GROWTH = 4


class StoreOrder(NamedTuple):
    """One query, as it is put to a store."""

    checks: RowChecks
    query: Query

    def tiers(self, size: int) -> Iterator[Matches]:
        """Every row that passes, once. The first search asks for ``size`` rows."""
        checks = self.checks
        vector = checks.contents.collection.space.for_store(self.query.given)
        seen: set[int | str] = set()
        while True:
            found = checks.view.search(
                vector, size, checks.where, checks.early_columns, not checks.is_current
            )
            tier = _without(found, seen)
            if len(found.rows.ids) < size:
                break
            yield tier
            seen.update(tier.rows.ids.tolist())
            size *= _GROWTH

        remaining = self._remaining(seen)
        if set(remaining.tolist()) <= set(tier.rows.ids.tolist()):
            yield tier
            return
        while len(remaining):
            yield Matches(self._read(remaining[:size]))
            remaining = remaining[size:]
            size *= _GROWTH

    def _remaining(self, seen: set[int | str]) -> Array:
        """The ids that pass and are not among ``seen``, nearest first."""
        checks = self.checks
        passing = checks.passing_ids
        unseen = passing[_positions_outside(passing, seen)]
        if len(unseen) == 0:
            return NO_IDS
        is_indexed = checks.contents.rows_of(unseen) >= 0
        measured = [match(checks.contents, self.query, Rows(unseen[is_indexed]))]
        if not checks.is_current:
            new = unseen[~is_indexed]
            for start, stop in row_blocks(len(new), BATCH_ROWS):
                rows = checks.view.fetch(new[start:stop], vectors=True)
                measured.append(match(checks.contents, self.query, rows))
        ids = join_ids([each.ids for each in measured])
        return ids[_by_distance_and_id(np.concatenate([each.distances for each in measured]), ids)]

    def _read(self, ids: Array) -> Rows:
        """The rows with these ids, nearest first. A row that has changed is measured anew."""
        checks = self.checks
        if checks.is_current:
            return Rows(ids)
        found = checks.view.fetch(ids, checks.where, checks.early_columns, vectors=True)
        measured = match(checks.contents, self.query, found)
        return found.take(measured.positions[_by_distance_and_id(measured.distances, measured.ids)])


def _without(found: Matches, seen: set[int | str]) -> Matches:
    if not seen:
        return found
    kept = _positions_outside(found.rows.ids, seen)
    return Matches(found.rows.take(kept), None if found.distances is None else found.distances[kept])


def _positions_outside(ids: Array, seen: set[int | str]) -> Array:
    return np.flatnonzero([id_ not in seen for id_ in ids.tolist()])


def _by_distance_and_id(distances: Array, ids: Array) -> Array:
    by_id = np.argsort(ids, kind="stable")
    return by_id[np.argsort(distances[by_id], kind="stable")]

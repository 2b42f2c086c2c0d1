"""Rows that a store or a caller proposes for a query, matched with the rows of the index."""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.space import NOT_UNIT, USABLE
from lpmt_plugin.errors import reports_damage
from lpmt_plugin.inputs.ids import join_ids
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.walker import Query
from lpmt_plugin.store import Rows


class Candidates(NamedTuple):
    """Distinct rows that can be searched, in plain order. An unindexed row keeps its place in this order."""

    ids: Array
    rows: Array  # each one's row in the index, or −1 if it is new or has changed
    distances: (
        Array  # from the query, in the store's space; NaN for an unindexed row whose vector was not given
    )
    positions: Array  # in the rows that were given
    tiers: Array  # ascending; rows that the walk misses are sorted by distance within a tier
    exact: Array  # each one's plain distance as the store reported it, or from its own vector; NaN if neither

    def pick(self, which: slice | Array) -> "Candidates":
        return Candidates(*(field[which] for field in self))

    def followed_by(self, others: "Candidates") -> "Candidates":
        fields = (np.concatenate(pair) for pair in zip(self[1:], others[1:], strict=True))
        return Candidates(join_ids([self.ids, others.ids]), *fields)

    def with_ties_by_id(self) -> "Candidates":
        """Rows at equal distances in the order of their ids, as the walk has them."""
        differs = self.distances[1:] != self.distances[:-1]
        if differs.all():
            return self
        by_id, runs = np.argsort(self.ids, kind="stable"), np.append(0, np.cumsum(differs))
        return self.pick(by_id[np.argsort(runs[by_id], kind="stable")])._replace(positions=self.positions)


@reports_damage
def match(
    contents: Contents, query: Query, given: Rows, strict: bool = False, reported: Array | None = None
) -> Candidates:
    """Keep the given order, the first row with each id, and one tier.

    A row whose vector cannot be searched is left out. With ``strict``, NaN and the like are errors.
    """
    ids, positions = given.ids, np.arange(len(given.ids))
    rows = contents.rows_of(ids)
    if given.vectors is None:
        distances = (
            contents.distances_of(np.maximum(rows, 0), query.source)
            if len(contents)
            else np.zeros(len(ids), np.float32)
        )
        distances[rows < 0] = np.nan
    else:
        prepared, verdicts = contents.collection.space.prepare_rows(given, strict)
        same = contents.unchanged(rows, prepared, verdicts)
        distances = distances_to(prepared, query.exact)
        if given.unwritten is not None:
            vouched = given.unwritten & (rows >= 0)
            same |= vouched
            verdicts[vouched] = USABLE
            distances[vouched] = contents.distances_of(rows[vouched], query.source)
        rows[~same] = -1
        positions = np.flatnonzero((verdicts == USABLE) | (verdicts == NOT_UNIT))
    if reported is None:
        unknown = given.vectors is None
        reported = (
            np.full(len(ids), np.nan) if unknown else contents.collection.space.plain_distances(distances)
        )
    if len(set(ids.tolist())) < len(ids):
        positions = positions[np.sort(np.unique(ids[positions], return_index=True)[1])]
    if len(positions) < len(ids):
        ids, rows, distances = ids[positions], rows[positions], distances[positions]
    return Candidates(ids, rows, distances, positions, np.zeros(len(ids), np.int64), reported[positions])


def in_plain_order(contents: Contents, query: Query, given: Rows, candidates: Candidates) -> Candidates:
    """Sort a caller's candidates by distance in the graph's space, so that the unindexed ones have their places."""
    if given.vectors is None or candidates.rows.min(initial=0) >= 0:
        return candidates
    distances = candidates.distances
    if contents.learned is not None:
        prepared = contents.collection.space.prepare(given.vectors[candidates.positions])[0]
        distances = distances_to(
            contents.graph_codec.encode(contents.learned.encoder.encode(prepared)), query.indexed
        )
    by_id = np.argsort(candidates.ids, kind="stable")
    return candidates.pick(by_id[np.argsort(distances[by_id], kind="stable")])

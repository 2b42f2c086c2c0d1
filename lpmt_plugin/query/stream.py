"""One query's rows in their final order, produced only as far as they are asked for."""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.beam import MISSING, search_all
from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.errors import altered_array, reports_damage
from lpmt_plugin.graph.members import UNLIMITED, Eligible, rows_of_nodes
from lpmt_plugin.inputs.ids import NO_IDS
from lpmt_plugin.kernels.arrays import Array, smallest
from lpmt_plugin.kernels.converted import Converted
from lpmt_plugin.query.routes import BY_DISTANCE_ALONE, Route, route_to
from lpmt_plugin.query.walker import Walker
from lpmt_plugin.ranking.batch import UNPLACED, RankedBatch
from lpmt_plugin.ranking.scratch import Scratch
from lpmt_plugin.settings import QuerySettings

_FIRST_TIER = 32
_WIDEST_BEAM = 2048
"""A beam costs the square of its width, so beyond the widest every node is measured."""

_SPREAD_NODES = 16


class Ranked(NamedTuple):
    """Rows in order, with their ascending scores and their distances in the graph's space."""

    rows: Array
    scores: Array
    distances: Array

    def pick(self, which: slice | Array) -> "Ranked":
        return Ranked(self.rows[which], self.scores[which], self.distances[which])

    def followed_by(self, rows: Array, distances: Array, offset: float, typical_length: float) -> "Ranked":
        """These rows, then others that are scored by their distance alone: ``offset`` + d/d̄."""
        if not np.isfinite(distances).all():
            raise altered_array()
        scores = np.concatenate([self.scores, np.float32(offset) + distances / np.float32(typical_length)])
        # An approximate search may find a nearer row late, and scores must still ascend.
        np.maximum.accumulate(scores, out=scores)
        return Ranked(np.concatenate([self.rows, rows]), scores, np.concatenate([self.distances, distances]))


NOTHING = Ranked(np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.float32))


class Stream:
    """The rows that the walk reaches, and then any others in plain order. The walk is resumed, never repeated.

    Args:
        query: in the graph's space.
        searches_index: whether to go on with the rows that no chain reaches. They are found in tiers whose sizes do
            not depend on how many rows are asked for, so that pages join up.
        most_rows: the most rows that will be asked for. No more are taken from a node of many copies.
    """

    def __init__(
        self, walker: Walker, query: Array, eligible: Eligible, searches_index: bool, most_rows: int
    ) -> None:
        self._walker = walker
        self._query = query
        self._eligible = eligible
        self._searching = searches_index
        self._most_rows = most_rows
        self._scratch: Converted[Scratch] | None = None
        self._walking = False
        self._ranked = NOTHING
        self._walked = 0  # how many of the first rows came from the walk
        self._tier = 0

    def begin_walk(self, settings: QuerySettings, starts: Array, budget: int) -> None:
        """The query will be placed in the graph, near the nodes ``starts``. With reranking off, do nothing."""
        self._blend = self._walker.blend(settings)
        self._budget = budget
        self._starts = starts
        if self._blend.walk_weight:
            self._scratch = self._walker.borrow()
            self._walking = True

    def first(self, depth: int, excluded: Array = NO_IDS) -> Ranked:
        """The first ``depth`` rows that are not among the ``excluded`` ones, or all of them if there are fewer."""
        wanted = depth + len(excluded) if depth else 0
        if self._walking and self._walked < wanted:
            self._walk(wanted)
        while self._searching and len(self._ranked.rows) < wanted:
            self._add_tier()
        if len(excluded):
            return self._ranked.pick(np.flatnonzero(~np.isin(self._ranked.rows[:wanted], excluded))[:depth])
        return self._ranked if len(self._ranked.rows) <= depth else self._ranked.pick(slice(depth))

    def restrict(self, rows: Array, budget: int) -> None:
        """From here on, walk for these rows alone, until ``budget`` nodes are settled."""
        self._budget = budget
        self._eligible = Eligible.of(rows, self._walker.contents.nodes_of(rows))

    def routes(self, rows: Array) -> list[Route]:
        """What gave each of ``rows`` its place. A row that did not come from the walk has no chain."""
        routes = [BY_DISTANCE_ALONE] * len(rows)
        walked = np.flatnonzero(np.isin(rows, self._ranked.rows[: self._walked]))
        for place, node in zip(walked, self._walker.contents.nodes_of(rows[walked]).tolist(), strict=True):
            assert self._scratch is not None
            routes[place] = route_to(self._walker.graph, self._scratch.value, node)
        return routes

    def close(self) -> None:
        if self._scratch is not None:
            self._walker.give_back(self._scratch)

    def rows_within(self, radius: float) -> float:
        """About how many rows lie within a distance of the query, judged from a few nodes all over the graph."""
        nodes = self._walker.graph.nodes
        spread = np.arange(0, nodes, nodes // _SPREAD_NODES or 1, dtype=np.uint32)
        within = np.count_nonzero(distances_to(self._walker.graph.vectors, self._query, spread) < radius)
        return len(self._walker.contents) * max(int(within), 1) / len(spread)

    def _walk(self, depth: int) -> None:
        assert self._scratch is not None
        out = RankedBatch.empty(1, depth)
        ranked = Ranked(out.rows[0], out.scores[0], out.distances[0])
        if found := self._walked:
            for longer, earlier in zip(ranked, self._ranked, strict=True):
                longer[:found] = earlier
        arguments = self._blend, self._query[None], self._starts, (self._budget, self._most_rows)
        self._walker.rank(self._scratch, self._eligible, *arguments, found or UNPLACED, out)
        self._walked = out.counts.item()
        self._walking = self._walked == depth
        self._ranked = ranked if self._walking else ranked.pick(slice(self._walked))

    @reports_damage
    def _add_tier(self) -> None:
        """Add the rows of the nearest nodes by plain distance: four times as many as last time, or all."""
        contents = self._walker.contents
        graph = self._walker.graph
        search_graph = contents.search_graph
        ranked = self._ranked
        self._tier = 4 * self._tier or max(_FIRST_TIER, search_graph.beam_width)
        while self._tier <= len(ranked.rows) // 2:
            self._tier *= 4
        if search_graph.beam_width and self._tier <= _WIDEST_BEAM:
            found = search_all(graph.vectors[0], search_graph, self._query[None], self._tier)[0]
            added = np.arange(len(contents.graph.vectors), graph.nodes, dtype=np.uint32)
            rows, distances = self._nearest_rows(np.concatenate([found[found != MISSING], added]), self._tier)
        else:
            rows, distances = self._nearest_rows(np.arange(graph.nodes, dtype=np.uint32), UNLIMITED)
            self._searching = False
        fresh = ~np.isin(rows, ranked.rows)
        offset = ranked.scores[self._walked - 1] if self._walked else 0
        self._ranked = ranked.followed_by(
            rows[fresh], distances[fresh], offset, contents.measurements.typical_length
        )

    def _nearest_rows(self, nodes: Array, count: int) -> tuple[Array, Array]:
        """Of the rows of ``nodes``, those with the ``count`` nearest vectors, and their distances."""
        contents = self._walker.contents
        near_copies = contents.collection.near_copies
        distances = distances_to(self._walker.graph.vectors, self._query, nodes)
        if len(near_copies.row_slots) == 0:
            needed = self._most_rows + len(self._ranked.rows) + len(contents.delta.deleted)
            nearest = smallest(distances, min(count, needed))
            return rows_of_nodes(self._eligible, nodes[nearest], distances[nearest], self._most_rows)
        # A near-copy may lie nearer than its node, so every row of every node is measured.
        rows, distances = rows_of_nodes(self._eligible, nodes, distances, UNLIMITED)
        distances = near_copies.own_distances(rows, self._query, distances)
        order = np.lexsort((rows, distances))
        kept = order[distances[order] <= np.unique(distances)[:count].max(initial=0)]
        return rows[kept], distances[kept]

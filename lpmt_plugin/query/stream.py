"""One query's rows in their final order, produced only as far as they are asked for."""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.beam import MISSING, search_all
from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.errors import altered_array, reports_damage
from lpmt_plugin.graph.members import UNLIMITED, Eligible, rows_of_nodes
from lpmt_plugin.kernels.arrays import Array, smallest
from lpmt_plugin.kernels.converted import Converted
from lpmt_plugin.query.walker import Walker
from lpmt_plugin.ranking.scoring import Blend
from lpmt_plugin.ranking.scratch import Scratch

_FIRST_TIER, _WIDEST_BEAM = 32, 2048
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
    """The rows that the walk reaches, then optionally all others in plain order. The walk is resumed, never repeated.

    Args:
        scratch: holds the placed query; None leaves the walk out.
        limits: the most nodes that the walk may settle, and the most rows that will be asked for.
        complete: go on with the rows that no chain reaches. They are found in tiers whose sizes do not depend on
            how many rows are asked for, so that pages join up.
    """

    def __init__(
        self,
        walker: Walker,
        scratch: Converted[Scratch] | None,
        query: Array,
        blend: Blend,
        eligible: Eligible,
        limits: tuple[int, int],
        complete: bool,
    ) -> None:
        self._walker, self._scratch, self._complete = walker, scratch, complete
        self._arguments = blend, query, limits
        self._eligible, self._ranked, self._tier = eligible, NOTHING, 0
        self._walking = scratch is not None
        self.walked = 0
        """How many of the first rows came from the walk."""

    def first(self, depth: int) -> Ranked:
        """The first ``depth`` rows, or all of them if there are fewer."""
        if self._walking and self.walked < depth:
            self._walk(depth)
        while self._complete and len(self._ranked.rows) < depth:
            self._add_tier()
        return self._ranked if len(self._ranked.rows) <= depth else self._ranked.pick(slice(depth))

    def restrict(self, rows: Array, budget: int) -> None:
        """From here on, walk for these rows alone, until ``budget`` nodes are settled."""
        blend, query, (_, most) = self._arguments
        self._arguments = blend, query, (budget, most)
        self._eligible = Eligible.of(rows, self._walker.contents.nodes_of(rows))

    def rows_within(self, radius: float) -> float:
        """About how many rows lie within a distance of the query, judged from a few nodes all over the graph."""
        contents, nodes = self._walker.contents, self._walker.graph.nodes
        spread = np.arange(0, nodes, nodes // _SPREAD_NODES or 1, dtype=np.uint32)
        within = np.count_nonzero(
            distances_to(self._walker.graph.vectors, self._arguments[1], spread) < radius
        )
        return len(contents) * max(int(within), 1) / len(spread)

    def _walk(self, depth: int) -> None:
        assert self._scratch is not None
        found = self.walked
        out = np.empty(depth, np.int64), np.empty(depth, np.float32), np.empty(depth, np.float32)
        if found:
            out[0][:found], out[1][:found], out[2][:found] = self._ranked
        found = self._walker.next_rows(self._scratch, self._eligible, self._arguments, found, out)
        self._ranked, self.walked, self._walking = Ranked(*out), found, found == depth
        if found < depth:
            self._ranked = self._ranked.pick(slice(found))

    @reports_damage
    def _add_tier(self) -> None:
        contents, (_, query, (_, most)), ranked = self._walker.contents, self._arguments, self._ranked
        graph, search_graph = self._walker.graph, contents.search_graph
        self._tier = 4 * self._tier or max(_FIRST_TIER, search_graph.beam_width)
        while self._tier <= len(ranked.rows) // 2:
            self._tier *= 4
        nodes = np.arange(len(contents.graph.vectors), graph.nodes, dtype=np.uint32)
        if search_graph.beam_width and self._tier <= _WIDEST_BEAM:
            found = search_all(graph.vectors[0], search_graph, query[None], self._tier)[0]
            nodes, count = np.concatenate([found[found != MISSING], nodes]), self._tier
        else:
            nodes, count, self._complete = np.arange(graph.nodes, dtype=np.uint32), UNLIMITED, False
        distances = distances_to(graph.vectors, query, nodes)
        if len(contents.collection.near_copies.row_slots):
            rows, distances = self._nearest_own(nodes, distances, count)
        else:
            nearest = smallest(distances, min(count, most + len(ranked.rows) + len(contents.delta.deleted)))
            rows, distances = rows_of_nodes(self._eligible, nodes[nearest], distances[nearest], most)
        fresh = ~np.isin(rows, ranked.rows)
        offset = ranked.scores[self.walked - 1] if self.walked else 0
        self._ranked = ranked.followed_by(
            rows[fresh], distances[fresh], offset, contents.measurements.typical_length
        )

    def _nearest_own(self, nodes: Array, distances: Array, count: int) -> tuple[Array, Array]:
        """Of the rows of ``nodes``, those with the ``count`` nearest vectors, and their own distances.

        A near-copy may lie nearer than its node, so every row of every node is measured.
        """
        rows, distances = rows_of_nodes(self._eligible, nodes, distances, UNLIMITED)
        near_copies = self._walker.contents.collection.near_copies
        distances = near_copies.own_distances(rows, self._arguments[1], distances)
        order = np.lexsort((rows, distances))
        kept = order[distances[order] <= np.unique(distances)[:count].max(initial=0)]
        return rows[kept], distances[kept]

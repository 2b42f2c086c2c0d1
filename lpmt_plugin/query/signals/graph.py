"""The signal of the vectors: LPMT's walk, then the other rows in plain order, with unindexed rows in their places.

Beside other signals, a row with a rank from 0 and a score in that ranking gets

    score(i) = a·e^(−its score) + b/(1 + its rank/15)

This falls with every rank, so the order stays as it is wherever the other signals say nothing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.constants import HALVING_RANK
from lpmt_plugin.errors import reports_damage
from lpmt_plugin.graph.members import rows_of_nodes
from lpmt_plugin.hits import Hop
from lpmt_plugin.inputs.ids import positions_in
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_GROUPED_ROWS
from lpmt_plugin.query.candidates import Candidates
from lpmt_plugin.query.filtering import MOST_FAILURES
from lpmt_plugin.query.order import GROWTH, first_depth
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import NO_ROWS, Ranking, Signal, ranking_of
from lpmt_plugin.query.signals.weights import WEIGHTS
from lpmt_plugin.query.stream import Ranked, Stream


class GraphSignal(Signal):
    """The query is placed in the graph once, and each deeper call resumes the one walk.

    Args:
        walks: without the walk, the order is plain.
    """

    name = "vectors"

    def __init__(self, scope: Scope, earlier: Sequence[Signal], walks: bool = True) -> None:
        super().__init__(scope, earlier)
        request = scope.request
        # A pool may be deeper than the page, and groups or a cut-off are read up to their limit.
        is_thinned = request.grouping is not None or request.max_distance is not None
        deepest = GROWTH * (request.end + first_depth(request) + MAX_GROUPED_ROWS * is_thinned)
        most_rows = deepest + len(scope.excluded_rows) + MOST_FAILURES
        walker = scope.source.walker
        self._stream = Stream(walker, scope.query.indexed, scope.eligible, scope.searches_index, most_rows)
        if request.k and walks:
            self._stream.begin_walk(request.settings, scope.starts, scope.budget)
        self._depth = -1
        self._ranking = NO_ROWS

    @staticmethod
    def applies_to(scope: Scope, earlier: Sequence[Signal]) -> bool:
        return scope.request.max_distance is None

    def first(self, depth: int) -> Ranking:
        if depth <= self._depth:
            return self._ranking.pick(slice(depth))
        ranked = self.scope.first_passing(self._stream, depth)
        proposed = self.scope.propose(depth, len(ranked.rows))
        if proposed is not None and len(ranked.rows) < depth:
            ranked = self._followed_by(ranked, proposed, depth)
        # With ILIA, the walk's distances are not in the store's space.
        distances = ranked.distances if self.scope.contents.learned is None else None
        ranking = ranking_of(self.scope, ranked.rows, ranked.scores, distances)
        if proposed is not None:
            ranking = self._with_unindexed_rows(ranking, proposed, depth)
            self._take_exact_distances(ranking, proposed)
        self._depth = depth
        self._ranking = ranking
        return ranking

    def is_far(self) -> bool:
        """Whether the query is far from each of the rows that have been ranked."""
        return self.scope.source.walker.far_test.is_far(self.scope.query.source, self._ranking.distances)

    def scores(self, pool: Ranking, depth: int, so_far: Array) -> Array:
        merits, by_rank = self.standings(pool, depth)
        return WEIGHTS.merit * merits + WEIGHTS.rank * by_rank

    def standings(self, pool: Ranking, depth: int) -> tuple[Array, Array]:
        """The two terms of the score, without their weights. A row past ``depth`` counts as the next one."""
        own = self.first(depth)
        ranks = positions_in(own.ids, pool.ids)
        ranks[ranks < 0] = len(own.ids)
        return np.append(np.exp(-own.scores), 0)[ranks], 1 / (1 + ranks / HALVING_RANK)

    def explained(self, page: Ranking) -> dict[str, Sequence[Any]]:
        routes = self._stream.routes(page.rows)
        names = self._names(sorted({node for _, chain in routes for node, _ in chain[:-1]}))
        hops = [
            tuple(Hop(id_ if node == chain[-1][0] else names.get(node), cost) for node, cost in chain)
            for id_, (_, chain) in zip(page.ids.tolist(), routes, strict=True)
        ]
        return {"hops": hops, "reason": [route.reason for route in routes]}

    def close(self) -> None:
        self._stream.close()

    def _names(self, nodes: list[int]) -> dict[int, int | str]:
        """The id of each node's first row, if an explanation may name that row."""
        contents = self.scope.contents
        no_distances = np.zeros(len(nodes), np.float32)
        rows, _ = reports_damage(rows_of_nodes)(contents.eligible, np.array(nodes), no_distances, 1)
        rows = rows[self.scope.is_visible(rows)]
        return dict(zip(contents.nodes_of(rows).tolist(), contents.ids_of(rows).tolist(), strict=True))

    @reports_damage
    def _followed_by(self, ranked: Ranked, proposed: Candidates, depth: int) -> Ranked:
        """Fill ``depth`` places with the indexed rows that were proposed, and that the walk did not return."""
        contents = self.scope.contents
        returned = {-1, *ranked.rows.tolist()}
        rest = np.array([row not in returned for row in proposed.rows.tolist()], np.bool_)
        rows = proposed.rows[rest]
        distances = proposed.distances[rest]
        if contents.learned is not None:
            nodes = contents.nodes_of(rows)
            distances = distances_to(contents.live_graph.vectors, self.scope.query.indexed, nodes)
        order = np.lexsort((rows, distances, proposed.tiers[rest]))[: depth - len(ranked.rows)]
        offset = ranked.scores.max(initial=0)
        return ranked.followed_by(rows[order], distances[order], offset, contents.measurements.typical_length)

    def _with_unindexed_rows(self, ranking: Ranking, proposed: Candidates, depth: int) -> Ranking:
        """Put each proposed row that the index lacks in its plain place."""
        places = (proposed.rows[:depth] < 0).nonzero()[0]
        if len(places) == 0:
            return ranking
        contents = self.scope.contents
        indexed = len(ranking.rows)
        following = np.minimum(places - np.arange(len(places)), indexed)
        # Such a row is scored by its distance, as far as the scores of the rows around it allow.
        distances = proposed.distances[places]
        scores = np.nan_to_num(distances / contents.measurements.typical_length, nan=1)
        scores = np.minimum(scores, np.append(ranking.scores, np.float32(np.inf))[following])
        plain_distances = contents.collection.space.plain_distances(distances)
        unindexed = Ranking(proposed.ids[places], proposed.rows[places], scores, distances, plain_distances)
        order = np.insert(np.arange(indexed), following, indexed + np.arange(len(places)))
        ranking = Ranking.joined([ranking, unindexed]).pick(order[:depth])
        return ranking._replace(scores=np.maximum.accumulate(ranking.scores))

    def _take_exact_distances(self, ranking: Ranking, proposed: Candidates) -> None:
        """Codes give only rounded distances, and the store's own order goes with the store's own numbers."""
        if len(proposed.ids) and (self.scope.source.walker.lossy or self.scope.follows_store):
            places = positions_in(proposed.ids, ranking.ids)
            exact = proposed.exact[places]
            np.copyto(ranking.plain_distances, exact, where=(places >= 0) & ~np.isnan(exact))

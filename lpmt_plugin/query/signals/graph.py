"""The signal of the vectors: LPMT's walk, then the other rows in plain order, with unindexed rows in their places."""

import numpy as np

from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.errors import reports_damage
from lpmt_plugin.inputs.ids import positions_in
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_GROUPED_ROWS
from lpmt_plugin.query.candidates import Candidates
from lpmt_plugin.query.filtering import MOST_FAILURES
from lpmt_plugin.query.routes import Route
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, Signal
from lpmt_plugin.query.stream import Ranked, Stream


class GraphSignal(Signal):
    """The query is placed in the graph once, and each deeper call resumes the one walk."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        request = scope.request
        # A fusion reads up to twice as deep as the page, and a grouped search up to its limit.
        deepest = 2 * (request.end + MAX_GROUPED_ROWS * (request.grouping is not None))
        most_rows = deepest + len(scope.excluded_rows) + MOST_FAILURES
        walker = scope.source.walker
        self._stream = Stream(walker, scope.query.indexed, scope.eligible, scope.searches_index, most_rows)
        if request.k:
            self._stream.begin_walk(request.settings, scope.starts, scope.budget)
        self._depth = -1
        self._ranking: Ranking

    def first(self, depth: int) -> Ranking:
        if depth <= self._depth:
            return self._ranking.pick(slice(depth))
        ranked = self.scope.first_passing(self._stream, depth)
        proposed = self.scope.propose(depth, len(ranked.rows))
        if proposed is not None and len(ranked.rows) < depth:
            ranked = self._followed_by(ranked, proposed, depth)
        # With ILIA, the walk's distances are not in the store's space.
        distances = ranked.distances if self.scope.contents.learned is None else None
        ranking = self.ranking_of(ranked.rows, ranked.scores, distances)
        if proposed is not None:
            ranking = self._with_unindexed_rows(ranking, proposed, depth)
            self._take_exact_distances(ranking, proposed)
        self._depth = depth
        self._ranking = ranking
        return ranking

    def routes(self, rows: Array) -> list[Route]:
        return self._stream.routes(rows)

    def close(self) -> None:
        self._stream.close()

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

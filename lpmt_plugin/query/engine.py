"""Queries in terms of ids and the user's vectors. ``Index`` and ``Searcher`` both stand on it."""

from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, ParamSpec, TypeVar

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.errors import damaged
from lpmt_plugin.hits import Explanation, Hits, Hop
from lpmt_plugin.model.contents import Contents
from lpmt_plugin.query.candidates import Candidates
from lpmt_plugin.query.rescoring import Chain, rescore
from lpmt_plugin.query.walker import Walker
from lpmt_plugin.settings import QuerySettings

P = ParamSpec("P")
T = TypeVar("T")

NO_NODES = np.empty(0, np.uint32)


def reports_damage(function: Callable[P, T]) -> Callable[P, T]:
    """A number out of range can only have come from an index file, since all input is checked first."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except IndexError as error:
            raise damaged("one of its arrays was altered; `lpmt info --verify` shows which") from error

    return guarded


class Query(NamedTuple):
    """Prepared queries, each (m, ·): in the store's space, and in the graph's."""

    source: Array
    indexed: Array

    def one(self, position: int) -> "Query":
        return Query(self.source[position : position + 1], self.indexed[position : position + 1])


def _budget(settings: QuerySettings, candidates: int) -> int:
    return settings.walk_budget * (candidates + 8)


class Engine:
    """Immutable, and safe to share between threads."""

    def __init__(self, contents: Contents) -> None:
        self.contents, self.collection, self.learned = contents, contents.collection, contents.learned
        self.walker = Walker(contents)
        self.finds_starts = self.learned is not None or self.walker.search_graph.beam_width > 0
        """Whether a query needs no candidates from a store that is as it was indexed."""
        self._row_nodes = self.collection.members.row_nodes

    def prepare(self, queries: Array) -> Query:
        source = self.collection.space.prepare_queries(queries)
        return Query(source, self.encode(source))

    def encode(self, source: Array) -> Array:
        """Prepared vectors in the graph's space. One at a time, since a matrix product rounds by batch size."""
        if self.learned is None:
            return source
        encoder = self.learned.encoder
        return np.concatenate(
            [np.empty((0, encoder.dimension), np.float32), *(encoder.encode(row[None]) for row in source)]
        )

    def is_plain(self, settings: QuerySettings) -> bool:
        return self.walker.blend(settings).walk_weight == 0

    def start_count(self, settings: QuerySettings) -> int:
        """How many candidates a query needs, whatever its k."""
        return max(settings.candidates, self.contents.settings.region_neighbors)

    def nodes_of(self, ids: Array) -> Array:
        """The nodes of those ids that the index knows."""
        rows = self.collection.ids.rows_of(ids)
        return self._row_nodes.take(rows[rows >= 0])

    def own_starts(self, query: Query) -> Array:
        """One query's start nodes, as ``expand`` finds them when it is given none."""
        return self.walker.nearest(query.indexed[0], self.contents.settings.region_neighbors)

    def starts_or_spread(self, nodes: Array) -> Array:
        """The nodes, or if there are none, some from all over the graph to search from."""
        total = len(self.collection.vectors)
        return nodes if len(nodes) else np.arange(0, total, max(1, total // 256), dtype=np.uint32)

    def expand(
        self, query: Query, starts: Array | None, k: int, settings: QuerySettings, explain: bool = False
    ) -> list[Hits]:
        """For each query, the best k rows of the whole index, walking out from ``starts`` (m, c ≥ 1) if given."""
        blend, space = self.walker.blend(settings), self.collection.space
        if self.learned is not None and blend.walk_weight == 0 and 2 * k < len(self.collection.vectors):
            return [
                self._nearest_learned(query.one(i), k, settings, explain) for i in range(len(query.source))
            ]
        rows, scores, distances, _ = self.walker.top(query.indexed, starts, k, blend)
        if self.learned is not None:
            distances = np.array(
                [self._source_distances(*pair) for pair in zip(query.source, rows, strict=True)]
            )
        # For the whole batch at once, since what is done for each query holds the GIL.
        ids, plain = (
            self.collection.ids.take(rows.ravel()).reshape(rows.shape),
            space.plain_distances(distances),
        )
        results = [Hits(ids[i], scores[i], plain[i]) for i in range(len(rows))]
        for i, hits in enumerate(results if explain else ()):
            own = self.own_starts(query.one(i)) if starts is None else starts[i]
            nodes, budget = self._row_nodes.take(rows[i]), len(self._row_nodes) + 1
            traced = rescore(
                self.walker, query.indexed[i], own, nodes, query.indexed[:0], blend, budget, True
            )
            hits.explanations = self._explain(
                hits.ids, distances[i], self._all_distances(query.source[i]), traced.chains
            )
        return results

    def reach(self, query: Query, starts: Array, k: int, settings: QuerySettings) -> tuple[Array, int]:
        """The ids that ``expand`` gives one query, and the ``steps`` with which ``reorder`` scores them alike."""
        if self.is_plain(settings):
            return self.expand(query, starts[None], k, settings)[0].ids, 0
        rows, _, _, steps = self.walker.top(query.indexed, starts[None], k, self.walker.blend(settings))
        return self.collection.ids.take(rows[0]), steps

    def radius_holding(self, query: Query, nodes: float) -> float:
        """The distance from one query, in the graph's space, within which about that many nodes lie."""
        if nodes >= len(self.collection.vectors):
            return np.inf
        farthest = self.walker.nearest(query.indexed[0], round(nodes))[-1:]
        return distances_to(self.walker.graph.vectors, query.indexed[0], farthest).item()

    def _nearest_learned(self, query: Query, k: int, settings: QuerySettings, explain: bool) -> Hits:
        nodes, members = self.walker.nearest(query.indexed[0], k), self.collection.members
        first = members.node_offsets[nodes].astype(np.int64)
        counts = np.minimum(members.node_offsets[nodes + 1] - first, k)
        positions = np.arange(counts.sum()) + np.repeat(first - np.cumsum(counts) + counts, counts)
        rows = np.sort(members.node_rows[positions]).astype(np.int64)
        candidates = Candidates(self.collection.ids.take(rows), rows, self.collection.vectors[:0])
        return self.reorder(query, candidates, NO_NODES, k, settings, explain, whole_collection=True)

    def reorder(
        self,
        query: Query,
        candidates: Candidates,
        starts: Array,
        k: int,
        settings: QuerySettings,
        explain: bool = False,
        *,
        whole_collection: bool = False,
        steps: int = 0,
    ) -> Hits:
        """The best k of the candidates, for one query.

        Args:
            starts: further nodes near the query, such as those that a filter removed.
            whole_collection: count plain ranks among all rows, not only among the candidates.
            steps: from ``reach``, if that found these candidates. The same walk is then made again.
        """
        ids, rows = candidates.ids, candidates.rows
        by_id = np.arange(len(ids))
        if len(candidates.outsiders):
            by_id = np.argsort(rows < 0, kind="stable")  # outsiders are scored last
            ids, rows = ids[by_id], rows[rows >= 0]
        nodes = self._row_nodes.take(rows)
        starts = starts if steps else self.starts_or_spread(np.concatenate([starts, nodes]))
        budget = steps + _budget(settings, len(ids))
        outsiders, blend = self.encode(candidates.outsiders), self.walker.blend(settings)
        scored = rescore(self.walker, query.indexed[0], starts, nodes, outsiders, blend, budget, explain)

        order = np.lexsort((by_id, scored.distances, scored.scores))[:k]
        plain = scored.distances
        if self.learned is not None:
            plain = np.concatenate(
                [
                    self._source_distances(query.source[0], rows),
                    distances_to(candidates.outsiders, query.source[0]),
                ]
            )
        hits = Hits(
            ids[order],
            scored.scores[order],
            self.collection.space.plain_distances(plain[order]),
        )
        if scored.chains is not None:
            rivals = (
                np.concatenate([self._all_distances(query.source[0]), plain[len(rows) :]])
                if whole_collection
                else plain
            )
            hits.explanations = self._explain(
                hits.ids, plain[order], rivals, [scored.chains[i] for i in order]
            )
        return hits

    @reports_damage
    def order_known(
        self, query: Array, ids: Array, vectors: Array | None, settings: QuerySettings
    ) -> tuple[Array, Array] | None:
        """The positions of some rows in the order that ``reorder`` gives, with their scores, at less cost.

        None unless there are rows, and all are in the index with these vectors.
        """
        collection, rows = self.collection, self.collection.ids.rows_of(ids)
        unknown = (
            -1 in rows.tolist()
            if vectors is None
            else collection.mark_changed(rows, *collection.space.prepare(vectors))
        )
        if unknown or len(rows) == 0:
            return None
        nodes, indexed, budget = (
            self._row_nodes.take(rows),
            self.prepare(query).indexed,
            _budget(settings, len(rows)),
        )
        scores, distances, _ = rescore(
            self.walker, indexed[0], nodes, nodes, indexed[:0], self.walker.blend(settings), budget
        )
        order = np.lexsort((rows, distances, scores))
        return order, scores[order]

    def _source_distances(self, source: Array, rows: Array) -> Array:
        return distances_to(self.collection.vectors, source, self._row_nodes.take(rows))

    def _all_distances(self, source: Array) -> Array:
        return distances_to(self.collection.vectors, source)[self._row_nodes]

    def _explain(
        self, ids: Array, distances: Array, rivals: Array, chains: list[Chain] | None
    ) -> list[Explanation]:
        members, explanations = self.collection.members, []
        plain_ranks = (np.searchsorted(np.sort(rivals), distances) + 1).tolist()
        for rank, (id_, plain_rank, chain) in enumerate(
            zip(ids.tolist(), plain_ranks, chains or [], strict=True), start=1
        ):
            passed = members.node_rows[members.node_offsets[[node for node, _ in chain[:-1]]]].astype(
                np.int64
            )
            stops = [*self.collection.ids.take(passed).tolist(), id_]
            hops = tuple(Hop(stop, cost) for stop, (_, cost) in zip(stops, chain, strict=False))
            explanations.append(Explanation(id_, rank, plain_rank, hops))
        return explanations

"""Drives the query kernels, and owns their scratch memory."""

import numpy as np

from lpmt_plugin._util.arrays import Array, smallest
from lpmt_plugin._util.jit import Kernel, undispatched
from lpmt_plugin.ann.beam import MISSING, BeamScratch, search_all
from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.manifold.attachment import Attachment, StateSettings, attach
from lpmt_plugin.manifold.given import score_nodes
from lpmt_plugin.manifold.links import link_costs
from lpmt_plugin.manifold.scoring import Blend, Scratch, Waiting, collect, rank_queries
from lpmt_plugin.manifold.states import Mixture
from lpmt_plugin.manifold.transport import Transport, exact_costs
from lpmt_plugin.manifold.walk import Walk, hop_table
from lpmt_plugin.model.contents import Contents
from lpmt_plugin.settings import QuerySettings

_WIDEST_BEAM = 2048
"""A beam costs the square of its width, so beyond this every node is measured instead."""


class Walker:
    """Safe to share between threads: each call borrows a scratch set, and there are as many as ever ran at once."""

    def __init__(self, contents: Contents) -> None:
        settings = contents.settings
        self.contents, self.graph, self.members = contents, contents.graph, contents.collection.members
        link_cost = contents.measurements.link_cost(settings)
        self.state_settings = StateSettings(
            settings.graph_neighbors, settings.smoothing_size, settings.reciprocal_weight, link_cost
        )
        self.search_graph = contents.search_graph
        self.exact = settings.transport == "exact"
        self._too_small = len(self.graph.vectors) <= max(settings.smoothing_size, 2)
        self._idle: list[Scratch] = []
        self._rank: Kernel | None = None
        self._score: Kernel | None = None
        self._stored_blend = self._resolve(contents.query_settings)

    def blend(self, settings: QuerySettings) -> Blend:
        """The settings as the kernels take them. A walk weight of 0 stands for plain order."""
        return self._stored_blend if settings is self.contents.query_settings else self._resolve(settings)

    def _resolve(self, settings: QuerySettings) -> Blend:
        measured = self.contents.measurements
        plain_weight = 1.0 if self._too_small else settings.plain_weight
        exponent = float(settings.hop_exponent or measured.hop_exponent)
        return Blend(
            exponent,
            1 - plain_weight,
            plain_weight / measured.typical_length,
            settings.guard,
            hop_table(exponent),
        )

    def borrow(self) -> Scratch:
        """Scratch for one call. After an error, drop it rather than giving it back."""
        try:
            return self._idle.pop()
        except IndexError:
            nodes, settings = len(self.graph.vectors), self.contents.settings
            return Scratch(
                Mixture.for_nodes(nodes),
                Transport.for_states(nodes, settings.state_size),
                Attachment.for_graph(self.graph, settings),
                Walk.for_graph(self.graph),
                Waiting.for_rows(len(self.members.row_nodes)),
                BeamScratch.for_nodes(nodes, self.search_graph.beam_width),
                np.empty(settings.region_neighbors, np.uint32),
            )

    def give_back(self, scratch: Scratch) -> None:
        self._idle.append(scratch)

    def attach(self, scratch: Scratch, vector: Array, starts: Array, beam: int = 1) -> Attachment:
        """Place a vector in the graph. The result lives in ``scratch``, and the next call overwrites it."""
        graph, out = self.graph, scratch.attachment
        attach(graph, self.state_settings, scratch.mixture, scratch.transport, vector, starts, beam, out)
        if self.exact:
            linked = out.near[: len(out.transport)]
            out.transport[:] = exact_costs(
                graph.vectors, out.state_nodes, out.state_mass, graph.state_nodes, graph.state_mass, linked
            )
            link_costs(
                self.state_settings.link_cost, out.transport, out.near_distances, out.one_way, out.link_costs
            )
        return out

    def nearest(self, query: Array, count: int) -> Array:
        """The ``count`` nodes nearest to a vector (d,), by the search_graph if there are any, or else exactly."""
        vectors = self.graph.vectors
        if self.search_graph.beam_width and count <= _WIDEST_BEAM:
            found = search_all(vectors, self.search_graph, query[None], count)[0]
            if found[-1] != MISSING:
                return found
        return smallest(distances_to(vectors, query), count).astype(np.uint32)

    def top(
        self, queries: Array, starts: Array | None, k: int, blend: Blend
    ) -> tuple[Array, Array, Array, int]:
        """The rows, scores and distances (m, min(k, rows)) of the best of the whole index, and a bound on the
        steps that the last query's walk took.

        Args:
            queries: (m, d) float32, C-ordered.
            starts: (m, c ≥ 1) uint32, C-ordered; or None for the index to find them.
        """
        shape = (len(queries), min(k, len(self.members.row_nodes)))
        rows, scores, distances = (
            np.empty(shape, np.int64),
            np.empty(shape, np.float32),
            np.empty(shape, np.float32),
        )
        if blend.walk_weight == 0:
            rows[:] = -1
            unfilled, steps = rows.size, 0
        else:
            if starts is None and self.search_graph.beam_width and not self.exact:
                starts = np.empty((shape[0], 0), np.uint32)
            elif starts is None:
                starts = np.array(
                    [self.nearest(query, self.contents.settings.region_neighbors) for query in queries]
                )
            scratch = self.borrow()
            if self.exact:
                unfilled = self._top_exact(scratch, blend, queries, starts, (rows, scores, distances))
            else:
                arguments = (
                    self.graph,
                    self.search_graph,
                    self.state_settings,
                    self.members,
                    scratch,
                    blend,
                    queries,
                    starts,
                    rows,
                    scores,
                    distances,
                )
                self._rank = self._rank or undispatched(rank_queries)
                unfilled = self._rank(*arguments)
            steps = scratch.walk.touched_count.item()
            self._idle.append(scratch)
        if unfilled:
            for i in np.flatnonzero(rows[:, -1] < 0):
                self._fill_in_plain_order(queries[i], rows[i], scores[i], distances[i])
        return rows, scores, distances, steps

    def score(
        self, query: Array, starts: Array, nodes: Array, blend: Blend, budget: int
    ) -> tuple[Array, Array]:
        """The scores and distances of ``nodes``, under relaxed W₁. The types are those that ``top`` takes."""
        scratch, out = self.borrow(), (np.empty(len(nodes), np.float32), np.empty(len(nodes), np.float32))
        arguments = (self.graph, self.state_settings, scratch, blend, query, starts, nodes, budget, *out)
        self._score = self._score or undispatched(score_nodes)
        self._score(*arguments)
        self._idle.append(scratch)
        return out

    def _top_exact(
        self, scratch: Scratch, blend: Blend, queries: Array, starts: Array, out: tuple[Array, ...]
    ) -> int:
        for query, own, *results in zip(queries, starts, *out, strict=True):
            self.attach(scratch, query, own)
            results[0][collect(self.graph, self.members, scratch, blend, query, tuple(results)) :] = -1
        return int((out[0] < 0).sum())

    def _fill_in_plain_order(self, query: Array, rows: Array, scores: Array, distances: Array) -> None:
        """Rows that no chain reaches follow the others, nearest first."""
        found = int((rows >= 0).sum())
        wanted = len(rows) - found
        away = distances_to(self.graph.vectors, query)[self.members.row_nodes]
        away[rows[:found]] = np.inf
        rows[found:] = smallest(away, wanted)
        distances[found:] = away[rows[found:]]
        scores[found:] = (
            scores[:found].max(initial=0) + distances[found:] / self.state_settings.link_cost.typical_length
        )

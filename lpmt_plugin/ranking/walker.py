"""Drives the query kernels, and owns their scratch memory."""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.arrays import Array
from lpmt_plugin.indexing.contents import Contents
from lpmt_plugin.manifold.distances import distances_to
from lpmt_plugin.manifold.links import price
from lpmt_plugin.manifold.query_state import Attachment, Rules, attach
from lpmt_plugin.manifold.scoring import Blend, Scratch, Waiting, collect, rank_queries
from lpmt_plugin.manifold.states import Mixture
from lpmt_plugin.manifold.transport import Transport, exact_costs
from lpmt_plugin.manifold.walk import Walk
from lpmt_plugin.settings import QuerySettings


class Ranked(NamedTuple):
    """The best rows for m queries, each (m, k). Distances are between indexed vectors."""

    rows: Array
    scores: Array
    distances: Array


class Walker:
    """Safe to share between threads: each call borrows a scratch set, and there are as many as ever ran at once."""

    def __init__(self, contents: Contents) -> None:
        settings = contents.settings
        self.contents, self.graph, self.members = contents, contents.graph, contents.collection.members
        tariff = contents.measurements.tariff(settings)
        self.rules = Rules(
            settings.graph_neighbors, settings.smoothing_size, settings.reciprocal_weight, tariff
        )
        self.exact = settings.transport == "exact"
        self._too_small = len(self.graph.vectors) <= max(settings.smoothing_size, 2)
        self._idle: list[Scratch] = []
        self._stored_blend = self._resolve(contents.query_settings)

    def blend(self, settings: QuerySettings) -> Blend:
        """The settings as the kernels take them. A walk weight of 0 stands for plain order."""
        return self._stored_blend if settings is self.contents.query_settings else self._resolve(settings)

    def _resolve(self, settings: QuerySettings) -> Blend:
        measured = self.contents.measurements
        plain_weight = 1.0 if self._too_small else settings.plain_weight
        exponent = float(settings.hop_exponent or measured.hop_exponent)
        return Blend(exponent, 1 - plain_weight, plain_weight / measured.typical_length, settings.guard)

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
            )

    def give_back(self, scratch: Scratch) -> None:
        self._idle.append(scratch)

    def attach(self, scratch: Scratch, vector: Array, starts: Array, beam: int = 1) -> Attachment:
        """Place a vector in the graph. The result lives in ``scratch``, and the next call overwrites it."""
        graph, out = self.graph, scratch.attachment
        attach(graph, self.rules, scratch.mixture, scratch.transport, vector, starts, beam, out)
        if self.exact:
            linked = out.near[: len(out.transport)]
            out.transport[:] = exact_costs(
                graph.vectors, out.state_nodes, out.state_mass, graph.state_nodes, graph.state_mass, linked
            )
            price(self.rules.tariff, out.transport, out.near_distances, out.one_way, out.link_costs)
        return out

    def top(self, queries: Array, starts: Array, k: int, blend: Blend) -> Ranked:
        """The best min(k, rows) rows of the whole index for ``queries`` (m, d), from start nodes (m, c ≥ 1)."""
        shape = (len(queries), min(k, len(self.members.row_nodes)))
        out = Ranked(np.empty(shape, np.int64), np.empty(shape, np.float32), np.empty(shape, np.float32))
        if blend.walk_weight == 0:
            out.rows[:] = -1
            unfilled = out.rows.size
        else:
            scratch = self.borrow()
            if self.exact:
                unfilled = self._top_exact(scratch, blend, queries, starts, out)
            else:
                unfilled = rank_queries(
                    self.graph, self.rules, self.members, scratch, blend, queries, starts, *out
                )
            self._idle.append(scratch)
        if unfilled:
            for i in np.flatnonzero(out.rows[:, -1] < 0):
                self._fill_in_plain_order(queries[i], out.rows[i], out.scores[i], out.distances[i])
        return out

    def _top_exact(self, scratch: Scratch, blend: Blend, queries: Array, starts: Array, out: Ranked) -> int:
        for i, query in enumerate(queries):
            self.attach(scratch, query, starts[i])
            found = collect(
                self.graph, self.members, scratch, blend, query, out.rows[i], out.scores[i], out.distances[i]
            )
            out.rows[i, found:] = -1
        return int((out.rows < 0).sum())

    def _fill_in_plain_order(self, query: Array, rows: Array, scores: Array, distances: Array) -> None:
        """Rows that no chain reaches follow the others, nearest first."""
        found = int((rows >= 0).sum())
        wanted = len(rows) - found
        away = distances_to(self.graph.vectors, query)[self.members.row_nodes]
        away[rows[:found]] = np.inf
        close = np.flatnonzero(~(away > np.partition(away, wanted - 1)[wanted - 1]))
        rows[found:] = close[np.argsort(away[close], kind="stable")[:wanted]]
        distances[found:] = away[rows[found:]]
        scores[found:] = scores[:found].max(initial=0) + distances[found:] / self.rules.tariff.typical_length

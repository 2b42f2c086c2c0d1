"""Drives the query kernels over one state of an index, and owns their scratch memory."""

from functools import cached_property
from typing import Any, NamedTuple, get_args

import numpy as np

from lpmt_plugin.constants import GROUP_WEIGHTS
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.errors import altered_array, reports_damage
from lpmt_plugin.graph.attachment import Attachment, StateSettings
from lpmt_plugin.graph.links import link_costs
from lpmt_plugin.graph.members import Eligible
from lpmt_plugin.graph.transport import exact_costs
from lpmt_plugin.inputs.vectors import as_vector
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.converted import Converted
from lpmt_plugin.kernels.jit import undispatched
from lpmt_plugin.kernels.tables import take
from lpmt_plugin.query.far import FarTest
from lpmt_plugin.ranking.batch import UNPLACED, RankedBatch, rank_by_walk, rank_merged
from lpmt_plugin.ranking.scoring import Blend
from lpmt_plugin.ranking.scratch import QueryInputs, Scratch
from lpmt_plugin.settings import CodecName, QuerySettings, check_together

_SPARE_NODES = 4096
"""Scratch has room for this many nodes more, so that it outlasts many small writes."""

NO_STARTS = np.empty(0, np.uint32)

_RANKING = {
    (codec, ranking): undispatched(function)
    for codec in get_args(CodecName)
    for ranking, function in (("walk", rank_by_walk), ("merged", rank_merged))
}
"""Each codec has kernels of its own, since their arguments differ in type."""


class Query(NamedTuple):
    """One query vector, in each of the forms that it is used in."""

    given: Array  # as the caller gave it, which is how a store takes it
    exact: Array  # prepared for the metric
    source: Array  # that, stored as the rows are; the same with the float32 codec
    indexed: Array  # in the graph's space; the same again without ILIA


class Queries(NamedTuple):
    """The same forms for m queries, each as a matrix."""

    given: Array
    exact: Array
    source: Array
    indexed: Array

    def at(self, position: int) -> Query:
        given, exact, source, indexed = self
        return Query(given[position], exact[position], source[position], indexed[position])

    def part(self, start: int, stop: int) -> "Queries":
        return Queries(*(each[start:stop] for each in self))


class Walker:
    """It is safe to share between threads: each query borrows scratch, and there is as much as was ever in use at once.

    Args:
        earlier: the walker of an earlier state of the index with the same base, whose scratch is then shared.
    """

    def __init__(self, contents: Contents, earlier: "Walker | None" = None) -> None:
        self.contents = contents
        self.graph = contents.live_graph
        self.state_settings = StateSettings.of(contents.settings, contents.measurements)
        self.lossy = contents.collection.codec.lossy
        codec = "int8" if self.lossy else "float32"
        self._rank = _RANKING[codec, contents.settings.ranking]
        self._is_exact = contents.settings.transport == "exact"
        self.ranks_alone = not self._is_exact and contents.learned is None
        """Whether the kernel needs no help: from POT for the transport, or with distances outside ILIA's space."""
        self._too_small = len(contents.graph.vectors) <= max(contents.settings.smoothing_size, 2)
        self._stored_blend = self._resolve(contents.query_settings)
        self.far_test: FarTest = FarTest(contents) if earlier is None else earlier.far_test
        links = len(self.graph.links.targets) + len(self.graph.added_links.targets)
        nodes = max(self.graph.nodes, contents.numbered_rows)
        self._room: tuple[int, int] = (nodes + _SPARE_NODES, links + 64 * _SPARE_NODES)
        self._idle: list[Converted[Scratch]] = []
        if earlier is not None and nodes <= earlier._room[0] and links <= earlier._room[1]:
            self._room = earlier._room
            self._idle = earlier._idle

    @cached_property
    def inputs(self) -> Converted[QueryInputs]:
        contents = self.contents
        search_graph = contents.search_graph.over(contents.graph.vectors)
        near_copies = contents.collection.near_copies
        return Converted.of(
            QueryInputs(self.graph, search_graph, self.state_settings, contents.eligible, near_copies)
        )

    def prepare(self, vectors: Array) -> Queries:
        """Check and prepare queries (m, d)."""
        contents = self.contents
        contents.integrity.check()
        exact = contents.collection.space.prepare_queries(vectors)
        source = contents.collection.codec.encode(exact)
        if contents.learned is None:
            return Queries(vectors, exact, source, source)
        indexed = np.empty((len(exact), contents.graph.vectors.shape[1]), contents.graph.vectors.dtype)
        for position in range(len(exact)):
            indexed[position] = self._learned_vector(exact[position])
        return Queries(vectors, exact, source, indexed)

    def query_for(self, vector: Any) -> Query | None:
        """Check and prepare one query as a caller gives it. None is passed on, since examples may take its place."""
        if vector is None:
            return None
        return self.prepare(as_vector(vector, self.contents.collection.space.dimension)).at(0)

    def _learned_vector(self, exact: Array) -> Array:
        """ILIA encodes one prepared vector (d,) at a time, since it rounds by batch size."""
        contents = self.contents
        assert contents.learned is not None
        # Encoding rounds by more than near-duplicates differ, so a copy of a row takes that row's own search vector.
        if (node := contents.node_with_vector(exact)) >= 0:
            return take(self.graph.vectors, np.array([node]))[0]
        return contents.learned.codec.encode(contents.learned.encoder.encode(exact[None]))[0]

    def is_plain(self, settings: QuerySettings) -> bool:
        """Whether these settings give the order of a plain search of the store."""
        return self.contents.learned is None and (self._too_small or settings.plain_weight == 1)

    def blend(self, settings: QuerySettings) -> Blend:
        return self._stored_blend if settings is self.contents.query_settings else self._resolve(settings)

    def _resolve(self, settings: QuerySettings) -> Blend:
        measured = self.contents.measurements
        check_together(self.contents.settings, settings)
        plain_weight = 1.0 if self._too_small else settings.plain_weight
        if len(self.contents.collection.near_copies.row_slots):
            # A node of near-copies fills several places of a page, so promoting a wrong one costs that much more.
            rows_per_node = len(self.contents.collection) / len(self.contents.graph.vectors)
            plain_weight = 1 - (1 - plain_weight) / rows_per_node**0.5
        exponent = float(settings.hop_exponent or measured.hop_exponent)
        distance_weight = plain_weight / measured.typical_length
        return Blend(
            exponent,
            1 - plain_weight,
            distance_weight,
            settings.guard,
            GROUP_WEIGHTS[settings.goal],
            measured.expansion_weight if settings.expansion_weight is None else settings.expansion_weight,
            float(measured.noise_threshold),
        )

    def borrow(self) -> Converted[Scratch]:
        """Scratch for one query. After an error, drop it and do not give it back."""
        try:
            return self._idle.pop()
        except IndexError:
            return Converted.of(Scratch.for_inputs(self.inputs.value, self.contents.settings, *self._room))

    def give_back(self, scratch: Converted[Scratch]) -> None:
        self._idle.append(scratch)

    def rank(
        self,
        scratch: Converted[Scratch],
        eligible: Eligible,
        blend: Blend,
        queries: Array,
        starts: Array,
        limits: tuple[int, int],
        found: int,
        out: RankedBatch,
    ) -> None:
        """``batch.rank_merged``, or its like for this index. With the exact transport, give one query at a time."""
        arguments = self.inputs, scratch, eligible, blend, queries, starts, limits
        try:
            if self._is_exact and found == UNPLACED:
                self._rank(*arguments, UNPLACED, RankedBatch.empty(1, 0))
                self._use_exact_transport(scratch.value.attachment)
                found = 0
            self._rank(*arguments, found, out)
        except IndexError as error:
            raise altered_array() from error

    def _use_exact_transport(self, placed: Attachment) -> None:
        graph = self.graph
        state = placed.state_nodes, placed.state_mass
        linked = placed.near[: len(placed.transport)]
        placed.transport[:] = exact_costs(graph.points, *state, graph.state_nodes, graph.state_mass, linked)
        lengths = placed.near_distances
        link_costs(
            self.state_settings.link_cost, placed.transport, lengths, placed.one_way, placed.link_costs
        )

    def state_of(self, query: Array) -> tuple[Array, Array]:
        """The nodes and the masses of the state of a vector in the graph's space. A tiny index gives none."""
        if self._too_small:
            return np.empty(0, np.uint32), np.empty(0)
        scratch = self.borrow()
        arguments = self.contents.eligible, self._stored_blend, query[None], NO_STARTS, (0, 0), UNPLACED
        self.rank(scratch, *arguments, RankedBatch.empty(1, 0))
        placed = scratch.value.attachment
        state = placed.state_nodes.copy(), placed.state_mass.copy()
        self.give_back(scratch)
        return state

    @reports_damage
    def vectors_of(self, rows: Array) -> Array:
        """The rows' prepared vectors, as nearly as the codec has kept them."""
        return self.contents.collection.codec.decode(self.contents.stored_vectors(rows))

"""Everything that an index holds, with lookups across its base and its delta."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin.ann.beam import NO_SEARCH_GRAPH, SearchGraph
from lpmt_plugin.ann.codes import Codec
from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.ann.search_graph import is_scanned_quickly
from lpmt_plugin.contents.collection import Collection, content_hashes
from lpmt_plugin.contents.comparison import are_same
from lpmt_plugin.contents.delta import Delta
from lpmt_plugin.contents.judgements import Judgements, are_among
from lpmt_plugin.contents.keywords import Keywords
from lpmt_plugin.contents.space import USABLE
from lpmt_plugin.errors import reports_damage
from lpmt_plugin.graph.base_graph import Graph, Measurements
from lpmt_plugin.graph.live_graph import LiveGraph, added_links
from lpmt_plugin.graph.members import NONE_DELETED, Eligible
from lpmt_plugin.graph.whitening import Whitening
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.kernels.arrays import Array, evenly_spaced, frozen, row_blocks
from lpmt_plugin.kernels.tables import Table, table, take
from lpmt_plugin.settings import BuildSettings, QuerySettings

_NOT_LOOKED_UP = -2


class LabelColumn(NamedTuple):
    """A column of the store that holds labels, and the options with which it is read."""

    name: str
    separator: str | None
    keep_minus_one: bool


class Learned(NamedTuple):
    """The ILIA model, a digest of the labels that it was fitted to, and the parameters that it was fitted with."""

    encoder: SearchEncoder
    labels_digest: str
    parameters: Mapping[str, Any] = {}
    codec: Codec = Codec()  # of the learned vectors
    label_column: LabelColumn | None = None


class Source(NamedTuple):
    """The store that was indexed, and its durable version at the time."""

    version: str | None = None
    options: Mapping[str, str] = {}


class Integrity:
    """Whether an index's arrays are as they were built. This class is for arrays in memory, which always are."""

    damage: str | None = None
    """What has been found to be wrong so far."""

    def check(self) -> None:
        """Raise ``IndexFileError`` if damage has been found. It is cheap enough for every query."""

    def verify(self) -> None:
        """Read every byte now, and raise ``IndexFileError`` if one has changed."""


@dataclass(frozen=True, eq=False)
class Contents:
    """``collection``, ``graph`` and ``search_graph`` are the base.

    With ILIA, ``graph.vectors`` are the learned vectors; otherwise they are ``collection.vectors``.
    """

    collection: Collection
    graph: Graph
    measurements: Measurements
    settings: BuildSettings
    query_settings: QuerySettings
    search_graph: SearchGraph = NO_SEARCH_GRAPH
    learned: Learned | None = None
    source: Source = field(default_factory=Source)
    delta: Delta = None  # type: ignore[assignment]
    integrity: Integrity = field(default_factory=Integrity)
    keywords: Keywords | None = None
    judgements: Judgements | None = None

    def __post_init__(self) -> None:
        if self.delta is None:
            object.__setattr__(self, "delta", Delta.empty(self.collection, self.graph))

    def __len__(self) -> int:
        """The number of rows that are not deleted."""
        return self.numbered_rows - len(self.delta.deleted)

    def __bool__(self) -> bool:
        """An index with no rows is still an index."""
        return True

    @cached_property
    def numbered_rows(self) -> int:
        """The number of rows, deleted ones included."""
        return len(self.collection) + len(self.delta.ids)

    @cached_property
    def finds_neighbors(self) -> bool:
        """Whether the base is searched quickly without a store. A large base of format 1 may not be."""
        shape = len(self.graph.vectors), len(self.graph.whitening_mean)
        has_graph = self.search_graph.beam_width > 0
        return has_graph or self.learned is not None or is_scanned_quickly(*shape)

    @property
    def graph_codec(self) -> Codec:
        return self.collection.codec if self.learned is None else self.learned.codec

    @cached_property
    def whitening(self) -> Whitening:
        axes, mean = self.graph.whitening_axes, self.graph.whitening_mean
        return Whitening.of(axes, mean, self.measurements.whitening_lift, self.graph_codec.centre)

    @cached_property
    @reports_damage
    def live_graph(self) -> LiveGraph:
        links = added_links(len(self.graph.vectors), self.delta.graph)
        return LiveGraph.of(self.graph, self.whitening, self.delta.graph, links)

    @cached_property
    def vectors(self) -> Table:
        """Each node's stored vector, in the store's space."""
        return table(self.collection.vectors, self.delta.vectors)

    @reports_damage
    def vectors_of(self, rows: Array) -> Array:
        """The rows' vectors in the store's own coordinates, as nearly as the codec has kept them."""
        return self.collection.space.restore(self.collection.codec.decode(self.stored_vectors(rows)))

    def stored_vectors(self, rows: Array) -> Array:
        return self.collection.near_copies.own_vectors(rows, take(self.vectors, self.nodes_of(rows)))

    @reports_damage
    def distances_of(self, rows: Array, stored: Array) -> Array:
        """The rows' distances from a stored vector, in the store's space."""
        of_nodes = distances_to(self.vectors, stored, self.nodes_of(rows))
        return self.collection.near_copies.own_distances(rows, stored, of_nodes)

    def node_with_vector(self, prepared: Array) -> int:
        """The node of a row that has exactly the prepared vector (d,), or −1."""
        rows = self.collection.rows_with_vectors(prepared[None])
        if rows[0] >= 0:
            return int(self.nodes_of(rows)[0])
        digest = content_hashes(self.collection.codec.encode(prepared[None]))
        added = np.flatnonzero(self._delta_hashes == digest)
        return len(self.graph.vectors) + int(added[0]) if len(added) else -1

    @cached_property
    def _delta_hashes(self) -> Array:
        return content_hashes(self.delta.vectors)

    @cached_property
    @reports_damage
    def eligible(self) -> Eligible:
        """Every row that is not deleted."""
        deleted = NONE_DELETED
        if len(self.delta.deleted):
            deleted = np.zeros(self.numbered_rows, np.bool_)
            deleted[self.delta.deleted] = True
        added = np.arange(len(self.collection), self.numbered_rows)
        return Eligible.of(added, self.delta.row_nodes, self.collection.members, frozen(deleted))

    @cached_property
    @reports_damage
    def text_statistics(self) -> tuple[int, float]:
        """How many live rows have any term, and their mean number of terms."""
        assert self.keywords is not None
        lengths = np.delete(self.keywords.lengths, self.delta.deleted)
        rows = int(np.count_nonzero(lengths))
        return rows, float(lengths.sum(dtype=np.float64)) / max(rows, 1)

    def text_samples(self) -> dict[int, str]:
        """The keywords' sample texts, but for those of rows that have since been deleted or edited."""
        assert self.keywords is not None
        return {row: text for row, text in self.keywords.samples.items() if row not in self.delta.deleted}

    def has_learned_from(self, queries: Array) -> Array:
        """Whether each of the queries (m, d), as a caller gives them, is one of the judged ones."""
        if self.judgements is None:
            return np.zeros(len(queries), np.bool_)
        return are_among(queries, self.judgements.vectors, self.collection.space)

    def judged_rows(self, slots: Array) -> Array:
        """The row of each of these places in the judgements' ids, or −1 if it is gone or another has taken its id.

        Each is looked up when it is first needed.
        """
        assert self.judgements is not None
        assert self.judgements.signatures is not None
        rows = self._judged_rows.take(slots)
        if len(new := (rows == _NOT_LOOKED_UP).nonzero()[0]):
            rows[new] = self.rows_of(self.judgements.ids.take(slots[new]))
            for start, stop in row_blocks(len(found := new[rows[new] >= 0])):
                places = found[start:stop]
                is_same = self.judgements.signatures.match(slots[places], self.vectors_of(rows[places]))
                rows[places[~is_same]] = -1
            self._judged_rows[slots[new]] = rows[new]
        return rows

    @cached_property
    def _judged_rows(self) -> Array:
        assert self.judgements is not None
        return np.full(len(self.judgements.ids), _NOT_LOOKED_UP)

    def live_rows(self) -> Array:
        deleted = self.eligible.deleted
        return np.flatnonzero(~deleted) if len(deleted) else np.arange(self.numbered_rows)

    def spread_rows(self, most: int) -> Array:
        """At most this many live rows, evenly spaced."""
        return self.live_rows()[evenly_spaced(len(self), most)]

    def rows_of(self, ids: Array) -> Array:
        """The row of each id, or −1 if there is none or it is deleted."""
        rows, deleted = self.collection.ids.rows_of(ids), self.eligible.deleted
        if len(deleted):
            rows[deleted[rows]] = -1
        if self.delta.positions and len(others := np.flatnonzero(rows < 0)):
            positions = np.array([self.delta.positions.get(id_, -1) for id_ in ids[others].tolist()])
            rows[others] = np.where(positions < 0, -1, positions + len(self.collection))
            if len(deleted):
                rows[deleted[rows]] = -1
        return rows

    def last_rows_of(self, ids: Array) -> Array:
        """The newest row of each id, even if it is deleted; or −1 if the index has never had that id."""
        positions = np.array([self.delta.positions.get(id_, -1) for id_ in ids.tolist()], np.int64)
        return np.where(positions < 0, self.collection.ids.rows_of(ids), positions + len(self.collection))

    def ids_of(self, rows: Array) -> Array:
        return self._take(self.collection.ids, self.delta.ids, rows)

    def nodes_of(self, rows: Array) -> Array:
        return self._take(self.collection.members.row_nodes, self.delta.row_nodes, rows)

    @reports_damage
    def _take(self, of_base: Any, of_delta: Array, rows: Array) -> Array:
        if len(of_delta) == 0:
            return of_base.take(rows)
        last = len(of_base) - 1
        values = of_base.take(np.minimum(rows, last))
        if len(added := (rows > last).nonzero()[0]):
            values[added] = of_delta.take(rows.take(added) - len(of_base))
        return values

    @reports_damage
    def unchanged(self, rows: Array, prepared: Array, verdicts: Array) -> Array:
        """Whether each of ``rows``, which may be −1, is indexed with the given vector."""
        same = (rows >= 0) & (verdicts == USABLE)
        given = self.collection.codec.encode(prepared if same.all() else prepared[same])
        same[same] = are_same(self.stored_vectors(rows[same]), given)
        return same

"""Everything that one generation of an index holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lpmt_plugin.ann.beam import NO_SEARCH_GRAPH, SearchGraph
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.manifold.graph import Graph, Measurements
from lpmt_plugin.model.collection import Collection
from lpmt_plugin.settings import BuildSettings, QuerySettings


class Learned(NamedTuple):
    """The ILIA model, and a digest of the labels that it was fitted to."""

    encoder: SearchEncoder
    labels_digest: str


class Source(NamedTuple):
    """The store that was indexed."""

    fingerprint: str | None = None
    options: Mapping[str, str] = {}


@dataclass(frozen=True, eq=False)
class Contents:
    """With ILIA, ``graph.vectors`` are the learned vectors; otherwise they are ``collection.vectors``.

    ``search_graph`` lets the index propose a query's candidates itself: with ILIA, or from a store that lent its graph.
    """

    collection: Collection
    graph: Graph
    measurements: Measurements
    settings: BuildSettings
    query_settings: QuerySettings
    search_graph: SearchGraph = NO_SEARCH_GRAPH
    learned: Learned | None = None
    source: Source = field(default_factory=Source)

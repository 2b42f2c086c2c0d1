"""Everything that one generation of an index holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import hnswlib
import numpy as np

from lpmt_plugin.arrays import Array
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.indexing.collection import Collection
from lpmt_plugin.manifold.distances import distances_to
from lpmt_plugin.manifold.graph import Graph, Measurements
from lpmt_plugin.settings import BuildSettings, QuerySettings

FINDER_EFFORT = 128
"""hnswlib's ef in the learned space. Every k up to this searches alike, so a short page starts a long one."""


class Learned(NamedTuple):
    """The ILIA model, and the approximate index of the vectors that it gave the nodes."""

    encoder: SearchEncoder
    finder: hnswlib.Index
    labels_digest: str

    def nearest(self, vectors: Array, queries: Array, count: int) -> Array:
        """The nodes (m, count) nearest to encoded queries; ``vectors`` are the nodes' learned vectors."""
        count = min(count, len(vectors))
        try:
            return self.finder.knn_query(queries, k=count, num_threads=1)[0].astype(np.uint32)
        except RuntimeError:
            # hnswlib refuses when fewer rows are reachable than were asked for.
            return np.array(
                [np.argsort(distances_to(vectors, query))[:count] for query in queries], np.uint32
            )


class Source(NamedTuple):
    """The store that was indexed."""

    fingerprint: str | None = None
    options: Mapping[str, str] = {}


@dataclass(frozen=True, eq=False)
class Contents:
    """With ILIA, ``graph.vectors`` are the learned vectors; otherwise they are ``collection.vectors``."""

    collection: Collection
    graph: Graph
    measurements: Measurements
    settings: BuildSettings
    query_settings: QuerySettings
    learned: Learned | None = None
    source: Source = field(default_factory=Source)

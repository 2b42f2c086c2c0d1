"""The rows that were added, changed or deleted since an index's base was built."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.graph.base_graph import Graph
from lpmt_plugin.graph.live_graph import DeltaGraph
from lpmt_plugin.kernels.arrays import Array, frozen


@dataclass(frozen=True, eq=False)
class Delta:
    """It is immutable. Its rows are numbered after the base's, in the order in which they arrived.

    A changed row is a deleted row and an added one. A deleted row's node stays in the graph, so walks pass through.
    """

    graph: DeltaGraph
    vectors: Array  # stored as the collection's are; without ILIA these are ``graph.vectors``
    ids: Array  # (r,)
    row_nodes: Array  # (r,) uint32: a node of the base or of the delta
    deleted: Array  # uint32, ascending: rows of the base or of the delta
    positions: dict[Any, int]
    """Each id's last position in ``ids``."""

    @staticmethod
    def of(graph: DeltaGraph, vectors: Array, ids: Array, row_nodes: Array, deleted: Array) -> "Delta":
        return Delta(
            graph, vectors, ids, row_nodes, deleted, dict(zip(ids.tolist(), range(len(ids)), strict=True))
        )

    @staticmethod
    def empty(collection: Collection, base: Graph) -> "Delta":
        none, graph = frozen(np.empty(0, np.uint32)), DeltaGraph(*map(frozen, DeltaGraph.blank(base, 0)))
        return Delta.of(graph, collection.vectors[:0], np.empty(0, collection.ids.dtype), none, none)

    def __len__(self) -> int:
        """The rows added plus the rows deleted."""
        return len(self.ids) + len(self.deleted)

"""Builds hnswlib indexes, and reads their vectors and links at once, 25 times faster than ``get_items``.

The layout is private to hnswlib 0.8. A record of the bottom layer is a link count (2 bytes), flags (2 bytes; bit 0
marks a deleted row), the links, the vector, and the label. An upper layer's record is a count and the links.
"""

from typing import Any, NamedTuple

import hnswlib
import numpy as np
from scipy.sparse import csr_array

from lpmt_plugin.errors import InputError
from lpmt_plugin.kernels.arrays import Array, row_blocks

EF_CONSTRUCTION = 64


class ProximityGraph(NamedTuple):
    """A directed graph in which greedy search from ``entry`` tends to arrive near any query."""

    links: csr_array  # (n, n) bool
    entry: int

    def merged(self, nodes: Array, total: int) -> "ProximityGraph":
        """The graph with vertex i renamed ``nodes[i]``, or dropped if that is −1."""
        kept = np.flatnonzero(nodes >= 0).astype(np.int32)
        rename = csr_array(
            (np.ones(len(kept), np.bool_), (kept, nodes[kept].astype(np.int32))), (len(nodes), total)
        )
        links = rename.T.tocsr() @ self.links @ rename
        return ProximityGraph(
            links, int(nodes[self.entry] if nodes[self.entry] >= 0 else np.diff(links.indptr).argmax())
        )


def record_type(size: int, vector_offset: int, label_offset: int) -> np.dtype[Any]:
    fields = {
        "link_count": (np.uint16, 0),
        "flags": (np.uint8, 2),
        "links": ((np.int32, ((vector_offset - 4) // 4,)), 4),
        "vector": ((np.float32, ((label_offset - vector_offset) // 4,)), vector_offset),
        "label": (np.uint64, label_offset),
    }
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size})


class HnswCopy:
    """An index's contents at one moment. ``records`` includes deleted rows."""

    def __init__(self, index: hnswlib.Index) -> None:
        state = self._state = index.__getstate__()[0]
        layout = record_type(state["size_data_per_element"], state["offset_data"], state["label_offset"])
        if (held := layout["vector"].shape[0]) != index.dim:
            raise InputError(
                f"This hnswlib index was loaded with dim={index.dim}, but its vectors have dimension {held}. "
                f"Load it with dim={held}."
            )
        self.records = np.frombuffer(state["data_level0"], layout, state["cur_element_count"])

    def live(self) -> Array:
        """The positions of the records that are not deleted, by ascending label."""
        live = np.flatnonzero(self.records["flags"] & 1 == 0)
        return live[np.argsort(self.records["label"][live])]

    def graph(self) -> ProximityGraph:
        """The links of all layers as one graph over the records."""
        state, total = self._state, len(self.records)
        upper = np.frombuffer(state["link_lists"], np.int32).reshape(-1, state["size_links_per_element"] // 4)
        owners = np.repeat(np.arange(total, dtype=np.int32), state["element_levels"][:total])
        links = _matrix(
            np.arange(total, dtype=np.int32), self.records["link_count"], self.records["links"], total
        )
        return ProximityGraph(
            links + _matrix(owners, upper[:, 0] & 0xFFFF, upper[:, 1:], total), state["enterpoint_node"]
        )


def _matrix(owners: Array, counts: Array, lists: Array, total: int) -> csr_array:
    targets = lists[np.arange(lists.shape[1]) < counts[:, None]]
    offsets = np.zeros(total + 1, np.int32 if len(targets) < 2**31 else np.int64)
    offsets[1:] = np.bincount(owners, counts, total).cumsum()
    return csr_array((np.ones(len(targets), np.bool_), targets, offsets), shape=(total, total))


def insertion_order(rows: int) -> Array:
    """The order in which to add rows to a graph, if they are numbered so that neighbours lie close together.

    It is a series of sweeps in their order, each of which stays in the cache. Each sweep takes a random sample twice
    the size of the last, which spans the space early as a shuffle would.
    """
    return np.argsort(-np.random.default_rng(0).geometric(0.5, rows), kind="stable")


def build_hnsw_graph(vectors: Array, threads: int, ef_construction: int) -> ProximityGraph:
    """The graph of a new index of ``vectors`` (n ≥ 1, d), with M = 16."""
    index = hnswlib.Index("l2", vectors.shape[1])
    index.init_index(len(vectors), M=16, ef_construction=ef_construction)
    order = insertion_order(len(vectors))
    for start, stop in row_blocks(len(order), 16_384):
        index.add_items(vectors[order[start:stop]], order[start:stop], num_threads=threads)
    copy = HnswCopy(index)
    del index
    graph, labels = copy.graph(), copy.records["label"].astype(np.int64)
    del copy
    return graph.merged(labels, len(vectors))

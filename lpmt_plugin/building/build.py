"""Builds the base of an index from a collection."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np

from lpmt_plugin._util.arrays import Array, row_blocks, stack_rows
from lpmt_plugin._util.executor import Executor, single_threaded_blas
from lpmt_plugin.ann.beam import NO_SEARCH_GRAPH, SearchGraph
from lpmt_plugin.ann.hnsw import ProximityGraph
from lpmt_plugin.ann.neighbors import EXACT_ROWS, Neighbors, find_neighbors
from lpmt_plugin.ann.search_graph import (
    LENT_BEAM_WIDTHS,
    OWN_BEAM_WIDTHS,
    is_scanned_quickly,
    narrowest_beam,
    new_graph,
    search_every_row,
)
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.manifold.graph import build_graph
from lpmt_plugin.model.collection import Collection
from lpmt_plugin.model.contents import Contents, Learned
from lpmt_plugin.settings import BuildSettings, QuerySettings

LentGraph: TypeAlias = Callable[[], tuple[Array, ProximityGraph] | None]
"""``StoreView.proximity_graph``."""

_EF_CONSTRUCTION = 64
# A store usually searches a small table exactly, so every row that the graph misses there is a loss to its user.
_SMALL_EF_CONSTRUCTION, _SMALL_BEAM_WIDTH = 200, 128
# A learned space packs rows with equal tags tightly together, so its graph is built and searched with more care.
_LEARNED_EF_CONSTRUCTION, _LEARNED_BEAM_WIDTH = 100, 128


def learn_vectors(
    collection: Collection, encoder: SearchEncoder, executor: Executor, folder: Path | None = None
) -> Array:
    """The search vector of each node."""
    with single_threaded_blas():
        blocks = executor.map(
            "encoding", _encode_block, row_blocks(len(collection.vectors), 1024), collection.vectors, encoder
        )
        return stack_rows(blocks, encoder.dimension, folder)


def _encode_block(start: int, stop: int, vectors: Array, encoder: SearchEncoder) -> Array:
    return encoder.encode(vectors[start:stop])


def build_contents(
    collection: Collection,
    settings: BuildSettings,
    query_settings: QuerySettings,
    executor: Executor,
    *,
    learned: Learned | None = None,
    lent_graph: LentGraph = lambda: None,
    folder: Path | None = None,
) -> Contents:
    """Run every stage. With ``folder``, the learned vectors are kept in a file there and not in memory."""
    vectors = learn_vectors(collection, learned.encoder, executor, folder) if learned else collection.vectors
    # The lists are handed over with no reference kept, so that they are freed before the costliest stage.
    search_graph, *lists = _search(collection, vectors, settings.searched_neighbors, lent_graph, executor)
    graph, measurements = build_graph(vectors, lists.pop(), settings, executor)
    return Contents(collection, graph, measurements, settings, query_settings, search_graph, learned)


def _search(
    collection: Collection, vectors: Array, count: int, lent_graph: LentGraph, executor: Executor
) -> tuple[SearchGraph, Neighbors]:
    """The search graph, which is the store's own if that is good enough, and each node's neighbours."""
    if is_scanned_quickly(vectors):
        return NO_SEARCH_GRAPH, find_neighbors(vectors, count, executor)
    width: int | None = None
    if vectors is not collection.vectors:
        graph, width = new_graph(vectors, _LEARNED_EF_CONSTRUCTION, executor), _LEARNED_BEAM_WIDTH
    elif (lent := lent_graph()) is not None:
        rows, graph = collection.ids.rows_of(lent[0]), lent[1]
        nodes = np.where(rows < 0, -1, collection.members.row_nodes[rows].astype(np.int64))
        graph, lent = graph.merged(nodes, len(vectors)), None
        width = narrowest_beam(vectors, graph, LENT_BEAM_WIDTHS, executor.local())
    if width is None:
        small = len(vectors) <= EXACT_ROWS
        graph = new_graph(vectors, _SMALL_EF_CONSTRUCTION if small else _EF_CONSTRUCTION, executor)
        widths = [width for width in OWN_BEAM_WIDTHS if width >= small * _SMALL_BEAM_WIDTH]
        width = narrowest_beam(vectors, graph, widths, executor.local()) or widths[-1]
    neighbors, search_graph = search_every_row(vectors, graph, width, count, executor)
    return search_graph, find_neighbors(vectors, count, executor) if len(vectors) <= EXACT_ROWS else neighbors

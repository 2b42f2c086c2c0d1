"""Builds the contents of an index from a collection, reusing what an earlier generation offers."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from lpmt_plugin._util.arrays import Array, row_blocks, stack_rows
from lpmt_plugin._util.executor import Executor, single_threaded_blas
from lpmt_plugin.ann.beam import MISSING, NO_SEARCH_GRAPH, SearchGraph
from lpmt_plugin.ann.hnsw import ProximityGraph, build_hnsw_graph
from lpmt_plugin.ann.neighbors import EXACT_ROWS, Neighbors, find_neighbors
from lpmt_plugin.ann.repair import repair_neighbors
from lpmt_plugin.ann.search_graph import narrowest_beam, search_every_row
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.manifold.graph import build_graph
from lpmt_plugin.model.collection import Collection
from lpmt_plugin.model.contents import Contents, Learned
from lpmt_plugin.settings import BuildSettings, QuerySettings

# No store can search the learned space, so its graph is built and searched with more care.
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
    encoder: SearchEncoder | None = None,
    labels_digest: str = "",
    previous: Contents | None = None,
    proximity_graph: Callable[[], tuple[Array, ProximityGraph]] | None = None,
    folder: Path | None = None,
) -> Contents:
    """Run every stage.

    The neighbour lists come from the cheapest source: the graph that a learned space needs anyway, the store's own
    graph if it is good enough, the lists of ``previous`` repaired, or else a search made for them.
    """
    vectors = collection.vectors if encoder is None else learn_vectors(collection, encoder, executor, folder)
    count, neighbors, search_graph = settings.region_neighbors, None, NO_SEARCH_GRAPH
    if len(vectors) > EXACT_ROWS:
        if encoder is not None:
            neighbors, search_graph = _from_new_roads(vectors, count, executor)
        elif proximity_graph is not None:
            neighbors, search_graph = _from_lent_roads(collection, *proximity_graph(), count, executor)
        if neighbors is None and previous is not None:
            neighbors = _repaired(vectors, collection, previous, count, executor)
    # Handed over with no reference kept, so that the lists are freed before the stage that needs the most memory.
    lists, neighbors = [neighbors or find_neighbors(vectors, count, executor)], None
    graph, measurements = build_graph(vectors, lists.pop(), settings, executor)
    learned = None if encoder is None else Learned(encoder, labels_digest)
    return Contents(collection, graph, measurements, settings, query_settings, search_graph, learned)


def _from_new_roads(vectors: Array, count: int, executor: Executor) -> tuple[Neighbors, SearchGraph]:
    executor.progress("learned index", 0, 1)
    roads = build_hnsw_graph(vectors, executor.threads, _LEARNED_EF_CONSTRUCTION)
    executor.progress("learned index", 1, 1)
    return search_every_row(vectors, roads, _LEARNED_BEAM_WIDTH, count, executor)


def _from_lent_roads(
    collection: Collection, ids: Array, roads: ProximityGraph, count: int, executor: Executor
) -> tuple[Neighbors | None, SearchGraph]:
    rows, vectors = collection.ids.rows_of(ids), collection.vectors
    roads = roads.merged(
        np.where(rows < 0, -1, collection.members.row_nodes[rows].astype(np.int64)), len(vectors)
    )
    beam_width = narrowest_beam(vectors, roads, executor.local())
    return (
        (None, NO_SEARCH_GRAPH)
        if beam_width is None
        else search_every_row(vectors, roads, beam_width, count, executor)
    )


def _repaired(
    vectors: Array, collection: Collection, previous: Contents, count: int, executor: Executor
) -> Neighbors | None:
    """A node is the same as an earlier one if its content hash is, whichever ids now carry it."""
    before, now = (each.row_hashes[each.first_rows()] for each in (previous.collection, collection))
    _, old, new = np.intersect1d(before, now, assume_unique=True, return_indices=True)
    new_node = np.full(len(before), MISSING, np.uint32)
    new_node[old] = new
    return repair_neighbors(vectors, previous.graph.neighbors, new_node, count, executor)

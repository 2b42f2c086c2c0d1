"""Builds the contents of an index from a collection, reusing what an earlier generation offers."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from lpmt_plugin.arrays import Array, row_blocks, stack_rows
from lpmt_plugin.executor import Executor, single_threaded_blas
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.indexing.collection import Collection
from lpmt_plugin.indexing.contents import Contents, Learned
from lpmt_plugin.manifold.beam import MISSING, NO_ROUTES, Routes
from lpmt_plugin.manifold.graph import build_graph
from lpmt_plugin.manifold.hnsw import Roads, build_roads
from lpmt_plugin.manifold.neighbors import EXACT_ROWS, Neighbors, find_neighbors
from lpmt_plugin.manifold.repair import repair_neighbors
from lpmt_plugin.manifold.routing import least_effort, survey
from lpmt_plugin.settings import BuildSettings, QuerySettings

# No store can search the learned space, so its graph is built and searched with more care.
_LEARNED_BUILD_EFFORT, _LEARNED_EFFORT = 100, 128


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
    lend_roads: Callable[[], tuple[Array, Roads]] | None = None,
    folder: Path | None = None,
) -> Contents:
    """Run every stage.

    The neighbour lists come from the cheapest source: the graph that a learned space needs anyway, the store's own
    graph if it is good enough, the lists of ``previous`` repaired, or else a search made for them.
    """
    vectors = collection.vectors if encoder is None else learn_vectors(collection, encoder, executor, folder)
    count, neighbors, routes = settings.region_neighbors, None, NO_ROUTES
    if len(vectors) > EXACT_ROWS:
        if encoder is not None:
            neighbors, routes = _from_new_roads(vectors, count, executor)
        elif lend_roads is not None:
            neighbors, routes = _from_lent_roads(collection, *lend_roads(), count, executor)
        if neighbors is None and previous is not None:
            neighbors = _repaired(vectors, collection, previous, count, executor)
    # Handed over with no reference kept, so that the lists are freed before the stage that needs the most memory.
    lists, neighbors = [neighbors or find_neighbors(vectors, count, executor)], None
    graph, measurements = build_graph(vectors, lists.pop(), settings, executor)
    learned = None if encoder is None else Learned(encoder, labels_digest)
    return Contents(collection, graph, measurements, settings, query_settings, routes, learned)


def _from_new_roads(vectors: Array, count: int, executor: Executor) -> tuple[Neighbors, Routes]:
    executor.progress("learned index", 0, 1)
    roads = build_roads(vectors, executor.threads, _LEARNED_BUILD_EFFORT)
    executor.progress("learned index", 1, 1)
    return survey(vectors, roads, _LEARNED_EFFORT, count, executor)


def _from_lent_roads(
    collection: Collection, ids: Array, roads: Roads, count: int, executor: Executor
) -> tuple[Neighbors | None, Routes]:
    rows, vectors = collection.ids.rows_of(ids), collection.vectors
    roads = roads.merged(
        np.where(rows < 0, -1, collection.members.row_nodes[rows].astype(np.int64)), len(vectors)
    )
    effort = least_effort(vectors, roads, executor.local())
    return (None, NO_ROUTES) if effort is None else survey(vectors, roads, effort, count, executor)


def _repaired(
    vectors: Array, collection: Collection, previous: Contents, count: int, executor: Executor
) -> Neighbors | None:
    """A node is the same as an earlier one if its content hash is, whichever ids now carry it."""
    before, now = (each.row_hashes[each.first_rows()] for each in (previous.collection, collection))
    _, old, new = np.intersect1d(before, now, assume_unique=True, return_indices=True)
    new_node = np.full(len(before), MISSING, np.uint32)
    new_node[old] = new
    return repair_neighbors(vectors, previous.graph.neighbors, new_node, count, executor)

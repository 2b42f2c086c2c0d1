"""Builds the contents of an index from a collection, reusing what an earlier generation offers."""

from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from lpmt_plugin.arrays import Array, row_blocks, stack_rows
from lpmt_plugin.executor import Executor
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.indexing.collection import Collection
from lpmt_plugin.indexing.contents import FINDER_EFFORT, Contents, Learned
from lpmt_plugin.manifold.graph import build_graph
from lpmt_plugin.manifold.neighbors import MISSING, Neighbors, build_hnsw, find_neighbors
from lpmt_plugin.manifold.repair import repair_neighbors
from lpmt_plugin.settings import BuildSettings, QuerySettings


def learn_vectors(
    collection: Collection, encoder: SearchEncoder, executor: Executor, folder: Path | None = None
) -> Array:
    """The search vector of each node."""
    with threadpool_limits(1, "blas"):
        blocks = executor.map(
            "encoding", _encode_block, row_blocks(len(collection.vectors), 1024), collection.vectors, encoder
        )
        return stack_rows(blocks, encoder.dimension, folder)


def _encode_block(start: int, stop: int, vectors: Array, encoder: SearchEncoder) -> Array:
    return encoder.encode(vectors[start:stop])


def index_learned(vectors: Array, encoder: SearchEncoder, labels_digest: str, executor: Executor) -> Learned:
    """Build the approximate index that proposes candidates in the learned space."""
    executor.progress("learned index", 0, 1)
    finder = build_hnsw(vectors, executor.threads, effort=100)
    finder.set_ef(FINDER_EFFORT)
    executor.progress("learned index", 1, 1)
    return Learned(encoder, finder, labels_digest)


def build_contents(
    collection: Collection,
    settings: BuildSettings,
    query_settings: QuerySettings,
    executor: Executor,
    *,
    encoder: SearchEncoder | None = None,
    labels_digest: str = "",
    previous: Contents | None = None,
    folder: Path | None = None,
) -> Contents:
    """Run every stage. The neighbour lists of ``previous`` are repaired if they are in the same space."""
    vectors = collection.vectors if encoder is None else learn_vectors(collection, encoder, executor, folder)
    neighbors = None
    if previous is not None and encoder is (previous.learned and previous.learned.encoder):
        neighbors = _repaired(vectors, collection, previous, settings.region_neighbors, executor)
    if neighbors is None:
        neighbors = find_neighbors(vectors, settings.region_neighbors, executor)
    graph, measurements = build_graph(vectors, neighbors, settings, executor)
    learned = None if encoder is None else index_learned(vectors, encoder, labels_digest, executor)
    return Contents(collection, graph, measurements, settings, query_settings, learned)


def _repaired(
    vectors: Array, collection: Collection, previous: Contents, count: int, executor: Executor
) -> Neighbors | None:
    """A node is the same as an earlier one if its content hash is, whichever ids now carry it."""
    before, now = (each.row_hashes[each.first_rows()] for each in (previous.collection, collection))
    _, old, new = np.intersect1d(before, now, assume_unique=True, return_indices=True)
    new_node = np.full(len(before), MISSING, np.uint32)
    new_node[old] = new
    return repair_neighbors(vectors, previous.graph.neighbors, new_node, count, executor)

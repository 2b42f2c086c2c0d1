"""Builds the base of an index from a collection."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from lpmt_plugin.ann.beam import NO_SEARCH_GRAPH, SearchGraph
from lpmt_plugin.ann.codes import Codec
from lpmt_plugin.ann.hnsw import EF_CONSTRUCTION, ProximityGraph
from lpmt_plugin.ann.neighbors import EXACT_ROWS, Neighbors, find_neighbors
from lpmt_plugin.ann.partition import partition
from lpmt_plugin.ann.search_graph import (
    LENT_BEAM_WIDTHS,
    OWN_BEAM_WIDTHS,
    Effort,
    is_scanned_quickly,
    joined,
    narrowest_beam,
    search_every_row,
    search_new_graph,
)
from lpmt_plugin.build.near_copies import find_families, merge_families
from lpmt_plugin.build.rounding import check_rounding
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.contents.contents import Contents, Learned
from lpmt_plugin.contents.delta import Delta
from lpmt_plugin.graph.base_graph import build_graph, with_codes
from lpmt_plugin.graph.whitening import Whitening
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.kernels.arrays import Array, frozen, row_blocks, stack_rows
from lpmt_plugin.runtime.executor import Executor, single_threaded_blas
from lpmt_plugin.settings import BuildSettings, QuerySettings

LentGraph: TypeAlias = Callable[[], tuple[Array, ProximityGraph] | None]
"""``StoreView.proximity_graph``."""

_EFFORT = Effort(EF_CONSTRUCTION, OWN_BEAM_WIDTHS)
# A store usually searches a small table exactly, so every row that the graph misses there is a loss to its user.
_SMALL_EFFORT = Effort(200, (128, 192))
# A learned space packs rows with equal tags tightly together, so its graph is built and searched with more care.
_LEARNED_EFFORT = Effort(100, (128,))


def learn_vectors(
    collection: Collection, encoder: SearchEncoder, executor: Executor, folder: Path | None = None
) -> Array:
    """The search vector of each node."""
    blocks = row_blocks(len(collection.vectors), 1024)
    with single_threaded_blas():
        tasks = ((collection.vectors[start:stop],) for start, stop in blocks)
        return stack_rows(
            executor.map_small("encoding", encoder.encode, tasks, len(blocks)), encoder.dimension, folder
        )


def build_contents(
    collection: Collection,
    settings: BuildSettings,
    query_settings: QuerySettings,
    executor: Executor,
    learned: Learned | None = None,
    lent_graph: LentGraph | None = None,
    folder: Path | None = None,
    parts: int = 1,
) -> Contents:
    """Run every stage on a float32 collection, and store the result by the settings' codec.

    With ``folder``, learned vectors and codes are kept in files there and not in memory. The neighbour search is
    divided into at most ``parts`` tasks.
    """
    vectors = learn_vectors(collection, learned.encoder, executor, folder) if learned else collection.vectors
    codec = Codec.fit(settings.codec, vectors)
    stored = codec.encode_all(vectors, folder)
    count = settings.searched_neighbors
    # The lists are handed over with no reference kept, so that they are freed before the costliest stage.
    search_graph, *lists = _search(collection, vectors, stored, codec, count, lent_graph, parts, executor)
    may_merge = learned is None and settings.ranking == "merged"
    if may_merge and (families := find_families(vectors, lists[0], executor)) is not None:
        collection = merge_families(collection, families, folder)
        vectors = collection.vectors
        stored = codec.encode_all(vectors, folder)
        search_graph, *lists = _search(collection, vectors, stored, codec, count, None, parts, executor)
    check_rounding(codec, stored, lists[0])
    graph, measurements = build_graph(vectors, lists.pop(), settings, executor)
    contents = Contents(collection, graph, measurements, settings, query_settings, search_graph, learned)
    return stored_by_codec(contents, executor, (codec, stored), folder)


def stored_by_codec(
    contents: Contents,
    executor: Executor,
    encoded: tuple[Codec, Array] | None = None,
    folder: Path | None = None,
) -> Contents:
    """Float32 contents with no delta, in the form that their settings ask for.

    ``encoded`` is the codec of the graph's vectors and its result, if those are at hand.
    """

    def encode(vectors: Array) -> tuple[Codec, Array]:
        codec = Codec.fit(contents.settings.codec, vectors)
        return codec, codec.encode_all(vectors, folder)

    graph, learned = contents.graph, contents.learned
    codec, stored = encoded or encode(graph.vectors)
    if codec.lossy:
        lift = contents.measurements.whitening_lift
        whitening = Whitening.of(graph.whitening_axes, graph.whitening_mean, lift, codec.centre)
        graph = with_codes(graph, stored, whitening, executor)
    if learned is not None:
        learned, (codec, stored) = learned._replace(codec=codec), encode(contents.collection.vectors)
    near_copies = contents.collection.near_copies
    near_copies = near_copies._replace(vectors=frozen(codec.encode_all(near_copies.vectors, folder)))
    collection = replace(contents.collection, vectors=stored, codec=codec, near_copies=near_copies)
    return replace(
        contents, collection=collection, graph=graph, learned=learned, delta=Delta.empty(collection, graph)
    )


def with_search_graph(contents: Contents) -> Contents:
    """The same contents, with a search graph made now. A large base of format 1 may lack one."""
    collection = contents.collection
    vectors = collection.vectors
    count = contents.settings.searched_neighbors
    search_graph, _ = _search(collection, vectors, vectors, Codec(), count, None, 1, Executor())
    return replace(contents, search_graph=search_graph)


def _search(
    collection: Collection,
    vectors: Array,
    stored: Array,
    codec: Codec,
    count: int,
    lent_graph: LentGraph | None,
    most_parts: int,
    executor: Executor,
) -> tuple[SearchGraph, Neighbors]:
    """The search graph, which is the store's own if that is good enough, and each node's neighbours."""
    if is_scanned_quickly(*vectors.shape):
        return NO_SEARCH_GRAPH, find_neighbors(vectors, count, executor)
    small = len(vectors) <= EXACT_ROWS
    is_learned = vectors is not collection.vectors
    parts = partition(vectors, stored, codec, 1 if small else most_parts, executor)
    width = None
    if not is_learned and len(parts.members) == 1 and lent_graph and (lent := lent_graph()) is not None:
        rows = collection.ids.rows_of(lent[0])
        nodes = np.where(rows < 0, -1, collection.members.row_nodes[rows].astype(np.int64))
        graph = lent[1].merged(nodes, len(vectors))
        del lent  # it may be large
        width = narrowest_beam(vectors, graph, LENT_BEAM_WIDTHS, executor)
    if width is None:
        effort = _LEARNED_EFFORT if is_learned else _SMALL_EFFORT if small else _EFFORT
        neighbors, search_graph = search_new_graph(vectors, codec, parts, count, effort, executor)
    else:
        found = search_every_row(vectors, codec, graph, parts.homes == 0, width, count, executor)
        neighbors, search_graph = joined(vectors, parts, iter([found]), executor)
    return search_graph, find_neighbors(vectors, count, executor) if small else neighbors

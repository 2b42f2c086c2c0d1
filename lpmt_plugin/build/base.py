"""Builds the base of an index from a collection."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from lpmt_plugin.ann.axes import locality_order
from lpmt_plugin.ann.beam import NO_SEARCH_GRAPH, SearchGraph
from lpmt_plugin.ann.codes import Codec
from lpmt_plugin.ann.hnsw import EF_CONSTRUCTION, ProximityGraph
from lpmt_plugin.ann.neighbors import EXACT_ROWS, Neighbors, find_neighbors
from lpmt_plugin.ann.partition import Partition, nearest_parts, rows_by_part
from lpmt_plugin.ann.search_graph import (
    LENT_BEAM_WIDTHS,
    OWN_BEAM_WIDTHS,
    Effort,
    is_scanned_quickly,
    narrowest_beam,
    search_parts,
)
from lpmt_plugin.build.near_copies import find_families, merge_families
from lpmt_plugin.build.rounding import check_rounding
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.contents.contents import Contents, Learned
from lpmt_plugin.contents.delta import Delta
from lpmt_plugin.graph.base_graph import build_graph, with_codes
from lpmt_plugin.graph.members import Members
from lpmt_plugin.graph.whitening import Whitening
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.kernels.arrays import Array, offsets_of, row_blocks
from lpmt_plugin.runtime.executor import Block, Executor, Selection, Task, single_threaded_blas
from lpmt_plugin.runtime.workspace import Arrays, Workspace
from lpmt_plugin.settings import BuildSettings, QuerySettings

LentGraph: TypeAlias = Callable[[], tuple[Array, ProximityGraph] | None]
"""``StoreView.proximity_graph``."""

_EFFORT = Effort(EF_CONSTRUCTION, OWN_BEAM_WIDTHS)
# A store usually searches a small table exactly, so every row that the graph misses there is a loss to its user.
_SMALL_EFFORT = Effort(200, (128, 192))
# A learned space packs rows with equal tags tightly together, so its graph is built and searched with more care.
_LEARNED_EFFORT = Effort(100, (128,))


class _Nodes(NamedTuple):
    """A float32 collection whose nodes are numbered part by part, and the vectors that the graph is made of."""

    collection: Collection
    vectors: Array
    partition: Partition


def learn_vectors(collection: Collection, encoder: SearchEncoder, workspace: Workspace) -> Array:
    """The search vector of each node."""
    blocks = row_blocks(len(collection.vectors), 4096) or [(0, 0)]
    with single_threaded_blas():
        return workspace.run(
            "encoding",
            _encode,
            lambda block: (encoder, collection.vectors[slice(*blocks[block])]),
            len(blocks),
        )[0]


def _encode(encoder: SearchEncoder, vectors: Array, executor: Executor) -> Arrays:
    blocks = [encoder.encode(vectors[start:stop]) for start, stop in row_blocks(len(vectors), 1024)]
    return [np.concatenate([np.empty((0, encoder.dimension), np.float32), *blocks])]


def build_contents(
    collection: Collection,
    settings: BuildSettings,
    query_settings: QuerySettings,
    workspace: Workspace,
    learned: Learned | None = None,
    lent_graph: LentGraph | None = None,
    parts: int = 1,
) -> Contents:
    """Run every stage on a float32 collection, in at most ``parts`` parts. The result has the settings' codec."""
    workspace.depend_on(collection.vectors, settings, parts)
    vectors = collection.vectors
    if learned is not None:
        workspace.depend_on(*learned.encoder.arrays().values(), learned.encoder.model.describe())
        vectors = learn_vectors(collection, learned.encoder, workspace)
    codec = Codec.fit(settings.codec, vectors)
    count = settings.searched_neighbors
    nodes = _arranged(collection, vectors, codec, parts, workspace)
    # The lists are handed over with no reference kept, so that they are freed before the costliest stage.
    search_graph, *lists = _search(nodes, codec, count, lent_graph, workspace)
    if learned is None and settings.ranking == "merged":
        families = find_families(nodes.vectors, lists[0], nodes.partition.bounds, workspace)
        if families is not None:
            collection = merge_families(nodes.collection, families, workspace)
            nodes = _arranged(collection, collection.vectors, codec, parts, workspace)
            search_graph, *lists = _search(nodes, codec, count, None, workspace)
    stored = codec.encode_all(nodes.vectors, workspace)
    check_rounding(codec, stored, lists[0])
    graph, measurements = build_graph(nodes.vectors, lists.pop(), settings, nodes.partition.bounds, workspace)
    contents = Contents(
        nodes.collection, graph, measurements, settings, query_settings, search_graph, learned
    )
    return stored_by_codec(contents, workspace, (codec, stored), nodes.partition.bounds)


def _arranged(
    collection: Collection, vectors: Array, codec: Codec, parts: int, workspace: Workspace
) -> _Nodes:
    """Divide the nodes by their ``vectors``, and renumber them so that neighbours tend to lie close in memory."""
    total = len(vectors)
    divided = nearest_parts(vectors, codec, parts, workspace)
    homes = [np.arange(total, dtype=np.uint32)]
    if divided is not None:
        centres, nearest = divided
        homes = rows_by_part(
            (nearest[start:stop, :1] for start, stop in row_blocks(total, 2**16)), len(centres)
        )
    bounds = list(pairwise(offsets_of(list(map(len, homes))).tolist()))

    def task_of(part: int) -> Task:
        return vectors if divided is None else Selection(vectors, homes[part]), homes[part]

    (order,) = workspace.run("ordering", _order_part, task_of, len(homes))

    def reordered(array: Array) -> Array:
        return workspace.convert("ordering", lambda nodes: array.take(nodes, axis=0), order)

    numbers = np.empty(total, np.uint32)
    numbers[order] = np.arange(total, dtype=np.uint32)
    members = Members.of(numbers[collection.members.row_nodes], total)
    ordered = replace(collection, members=members, vectors=reordered(collection.vectors))
    vectors = ordered.vectors if vectors is collection.vectors else reordered(vectors)
    if divided is None:
        return _Nodes(ordered, vectors, Partition.whole(vectors))
    return _Nodes(ordered, vectors, Partition(bounds, centres, reordered(nearest)[:, 1:]))


def _order_part(vectors: Array, nodes: Array, executor: Executor) -> Arrays:
    return [nodes[locality_order(vectors)]]


def stored_by_codec(
    contents: Contents,
    workspace: Workspace,
    encoded: tuple[Codec, Array] | None = None,
    bounds: Sequence[Block] | None = None,
) -> Contents:
    """Float32 contents with no delta, in the form that their settings ask for.

    ``encoded`` is the codec of the graph's vectors and its result, and ``bounds`` are the parts, if those are at hand.
    """

    def encode(vectors: Array) -> tuple[Codec, Array]:
        codec = Codec.fit(contents.settings.codec, vectors)
        return codec, codec.encode_all(vectors, workspace)

    graph, learned = contents.graph, contents.learned
    codec, stored = encoded or encode(graph.vectors)
    if codec.lossy:
        lift = contents.measurements.whitening_lift
        whitening = Whitening.of(graph.whitening_axes, graph.whitening_mean, lift, codec.centre)
        graph = with_codes(graph, stored, whitening, bounds or [(0, len(stored))], workspace)
    if learned is not None:
        learned, (codec, stored) = learned._replace(codec=codec), encode(contents.collection.vectors)
    near_copies = contents.collection.near_copies
    near_copies = near_copies._replace(vectors=codec.encode_all(near_copies.vectors, workspace))
    collection = replace(contents.collection, vectors=stored, codec=codec, near_copies=near_copies)
    return replace(
        contents, collection=collection, graph=graph, learned=learned, delta=Delta.empty(collection, graph)
    )


def with_search_graph(contents: Contents) -> Contents:
    """The same contents, with a search graph made now. A large base of format 1 may lack one."""
    vectors = contents.collection.vectors
    nodes = _Nodes(contents.collection, vectors, Partition.whole(vectors))
    search_graph, _ = _search(
        nodes, Codec(), contents.settings.searched_neighbors, None, Workspace(Executor())
    )
    return replace(contents, search_graph=search_graph)


def _search(
    nodes: _Nodes, codec: Codec, count: int, lent_graph: LentGraph | None, workspace: Workspace
) -> tuple[SearchGraph, Neighbors]:
    """The search graph, which is the store's own if that is good enough, and each node's neighbours."""
    collection, vectors, partition = nodes
    executor = workspace.executor
    if is_scanned_quickly(*vectors.shape):
        return NO_SEARCH_GRAPH, find_neighbors(vectors, count, executor)
    small = len(vectors) <= EXACT_ROWS
    is_learned = vectors is not collection.vectors
    effort = _LEARNED_EFFORT if is_learned else _SMALL_EFFORT if small else _EFFORT
    graph = None
    if not is_learned and len(partition.bounds) == 1 and lent_graph and (lent := lent_graph()) is not None:
        rows = collection.ids.rows_of(lent[0])
        numbers = np.where(rows < 0, -1, collection.members.row_nodes[rows].astype(np.int64))
        graph = lent[1].merged(numbers, len(vectors))
        del lent  # it may be large
        if (width := narrowest_beam(vectors, graph, LENT_BEAM_WIDTHS, executor)) is None:
            graph = None
        else:
            effort = effort._replace(beam_widths=[width])
    neighbors, search_graph = search_parts(vectors, codec, partition, count, effort, workspace, graph)
    return search_graph, find_neighbors(vectors, count, executor) if small else neighbors

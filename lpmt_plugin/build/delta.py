"""Builds the delta: in memory for a searcher that sees writes, and for the job that saves it."""

from dataclasses import replace

import numpy as np

from lpmt_plugin.ann.beam import MISSING, NO_SEARCH_GRAPH, search_all
from lpmt_plugin.ann.hnsw import insertion_order
from lpmt_plugin.build.difference import Difference
from lpmt_plugin.build.keyword_index import merged
from lpmt_plugin.contents.collection import content_hashes
from lpmt_plugin.contents.comparison import are_same
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.delta import Delta
from lpmt_plugin.contents.keywords import Keywords
from lpmt_plugin.contents.postings import Postings
from lpmt_plugin.contents.space import USABLE
from lpmt_plugin.errors import reports_damage
from lpmt_plugin.graph.insertion import insert_nodes
from lpmt_plugin.graph.live_graph import ANCHORS
from lpmt_plugin.kernels.arrays import Array, frozen, join_each, row_blocks
from lpmt_plugin.limits import MAX_DELTA_BYTES, MAX_DELTA_ROWS
from lpmt_plugin.runtime.executor import Executor, Progress

_ROWS_AT_ONCE = 1024


def delta_limit(contents: Contents) -> int:
    """The most rows that the delta may add. A base too small to fill a neighbour list takes none."""
    if len(contents.graph.vectors) <= max(contents.settings.region_neighbors, ANCHORS):
        return 0
    row_bytes = sum(array.itemsize * array.shape[1] for array in contents.delta.graph) + 200
    if contents.learned is not None:
        row_bytes += contents.delta.vectors.itemsize * contents.delta.vectors.shape[1]
    return min(MAX_DELTA_ROWS, MAX_DELTA_BYTES // row_bytes)


def delta_bytes(contents: Contents) -> int:
    """The size of the delta's arrays. A text id counts as its length in UTF-8."""
    delta = contents.delta
    arrays = [*delta.graph, delta.row_nodes, delta.deleted]
    if contents.learned is not None:
        arrays.append(delta.vectors)
    if contents.keywords is not None:
        arrays += [array for segment in contents.keywords.segments[1:] for array in segment]
    is_text = delta.ids.dtype == object
    id_bytes = len("".join(delta.ids).encode(errors="replace")) if is_text else delta.ids.nbytes
    return id_bytes + sum(array.nbytes for array in arrays)


@reports_damage
def apply_difference(contents: Contents, difference: Difference, progress: Progress) -> Contents:
    """The same base, with a delta that also holds the difference. The given contents are not changed."""
    assert difference.ids is not None
    if len(difference.ids) == len(difference.outdated) == 0:
        return contents
    keywords = _with_texts(contents, difference)
    row_nodes = [contents.delta.row_nodes]
    if len(difference.ids):
        contents, nodes = _with_nodes_for(contents, difference.vectors, Executor(1, progress))
        row_nodes.append(nodes)
    before = contents.delta
    ids = np.concatenate([before.ids, difference.ids])
    delta = Delta(
        before.graph,
        before.vectors,
        ids,
        frozen(np.concatenate(row_nodes)),
        frozen(np.sort(np.concatenate([before.deleted, difference.outdated.astype(np.uint32)]))),
        before.positions | dict(zip(difference.ids.tolist(), range(len(before.ids), len(ids)), strict=True)),
    )
    return replace(contents, delta=delta, keywords=keywords)


def _with_texts(contents: Contents, difference: Difference) -> Keywords | None:
    """Where the new rows' texts are not known, only a deleted row that returns with its vector has one."""
    keywords = contents.keywords
    ids = difference.ids
    assert ids is not None
    if keywords is None or len(ids) == 0:
        return keywords
    if difference.texts is not None:
        return keywords.with_rows(Postings.of(difference.texts))
    earlier = contents.last_rows_of(ids)
    returns = contents.unchanged(earlier, difference.vectors, np.full(len(ids), USABLE))
    held = keywords.segments if returns.any() else []
    return keywords.with_rows(merged(held, np.where(returns, earlier, -1)))


def _with_nodes_for(contents: Contents, vectors: Array, executor: Executor) -> tuple[Contents, Array]:
    """The node of each prepared vector: the one that already has that vector, or else a new one."""
    base = contents.graph
    delta = contents.delta
    _, first, groups = np.unique(content_hashes(vectors), return_index=True, return_inverse=True)
    vectors = vectors[first]
    steps = row_blocks(len(vectors), _ROWS_AT_ONCE)
    indexed, nearest = join_each(executor.map("delta", _search_base, steps, contents, vectors), len(vectors))
    vectors = indexed if contents.learned is None else contents.collection.codec.encode(vectors)

    nodes = nearest[:, 0].astype(np.int64)
    nodes[~are_same(contents.collection.vectors[nodes], vectors)] = -1
    # An added node with the same vector made the same search, and so has the same first anchor.
    twins = np.flatnonzero(np.isin(delta.graph.anchors[:, 0], nearest[nodes < 0, 0]))
    node_of = dict(zip(content_hashes(delta.vectors[twins]).tolist(), twins + len(base.vectors), strict=True))
    nodes[nodes < 0] = [node_of.get(digest, -1) for digest in content_hashes(vectors[nodes < 0]).tolist()]
    if len(new := np.flatnonzero(nodes < 0)):
        new = new[np.argsort(nearest[new, 0], kind="stable")][insertion_order(len(new))]
        nodes[new] = len(base.vectors) + len(delta.vectors) + np.arange(len(new))
        graph = insert_nodes(
            base,
            contents.live_graph,
            delta.graph,
            indexed[new],
            nearest[new],
            contents.settings,
            contents.measurements,
            executor,
        )
        own = frozen(np.concatenate([delta.vectors, vectors[new]])) if contents.learned else graph.vectors
        contents = replace(contents, delta=replace(delta, graph=graph, vectors=own))
    return contents, nodes[groups].astype(np.uint32)


def _search_base(start: int, stop: int, contents: Contents, vectors: Array) -> tuple[Array, Array]:
    """Some prepared vectors as the graph stores them, and their nearest nodes of the base."""
    base = contents.graph.vectors
    own = vectors[start:stop]
    indexed = contents.graph_codec.encode(
        own if contents.learned is None else contents.learned.encoder.encode(own)
    )
    count = min(max(contents.settings.searched_neighbors, ANCHORS), len(base))
    nearest = search_all(base, contents.search_graph, indexed, count)
    if len(short := np.flatnonzero(nearest[:, -1] == MISSING)):
        nearest[short] = search_all(base, NO_SEARCH_GRAPH, indexed[short], count)
    return indexed, nearest

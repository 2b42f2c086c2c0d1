"""Divides rows into parts by k-means, and says in which other parts each row's neighbours may lie.

A row's *home* is the part with the nearest centre. The row also *visits* the second nearest part, and any of the next
six whose centre is at most τ times as far as its home's, as in SPANN (Chen et al. 2021). τ is the least factor with
which a sample of rows meets 99.8% of their 16 nearest.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.beam import NO_SEARCH_GRAPH, search_all
from lpmt_plugin.ann.codes import Codec
from lpmt_plugin.ann.neighbors import EXACT_ROWS, exact_neighbors
from lpmt_plugin.kernels.arrays import Array, evenly_spaced, row_blocks
from lpmt_plugin.runtime.executor import Block, Executor, Selection, limited_blas
from lpmt_plugin.runtime.workspace import Workspace

NO_PART = 2**16 - 1

_SAMPLE_PER_PART = 256
_MOST_PARTS_OF_A_ROW = 8
_SAMPLED_ROWS = (128, 2048)
_SAMPLED_PAIRS = 2**27
"""The sample that gives τ is compared with every row, so it is the smaller the more rows there are."""
_COMPARED = 16
_MET_SHARE = 0.998
_BLOCK = 2**15


class Partition(NamedTuple):
    """The parts of n nodes, which are numbered part by part."""

    bounds: list[Block]
    centres: Array  # (parts, d) in the stored form; none if there is one part
    visits: Array  # (n, v) uint16: the other parts that each node visits, padded with NO_PART

    @staticmethod
    def whole(stored: Array) -> "Partition":
        return Partition([(0, len(stored))], stored[:0], np.empty((len(stored), 0), np.uint16))


def nearest_parts(
    vectors: Array, codec: Codec, parts: int, workspace: Workspace
) -> tuple[Array, Array] | None:
    """At most ``parts`` stored centres; and for each row, its home and then its visits. None if one part will do."""
    parts = min(parts, len(vectors) // _SAMPLE_PER_PART)
    if parts < 2 or len(vectors) <= EXACT_ROWS:
        return None
    sample = Selection(vectors, evenly_spaced(len(vectors), _SAMPLE_PER_PART * parts))
    (centres,) = workspace.write("centres", lambda _: _centres(sample, codec, parts, workspace.executor), 1)
    if len(centres) < 2:
        return None
    ((factor,),) = workspace.write(
        "factor", lambda _: _least_factor(vectors, codec, centres, workspace.executor), 1
    )
    blocks = row_blocks(len(vectors), _BLOCK)
    (nearest,) = workspace.run(
        "partition",
        _assign,
        lambda block: (vectors[slice(*blocks[block])], codec, centres, factor),
        len(blocks),
    )
    return centres, nearest


def _centres(sample: Selection, codec: Codec, parts: int, executor: Executor) -> list[Array]:
    return list(executor.map_anywhere(_fit_centres, [(sample, codec, parts)]))


def _fit_centres(sample: Array, codec: Codec, parts: int) -> Array:
    from sklearn.cluster import BisectingKMeans

    # Always splitting the largest cluster gives parts of like sizes. One thread gives the same bits on any machine.
    model = BisectingKMeans(parts, max_iter=20, random_state=0, bisecting_strategy="largest_cluster")
    with limited_blas(1):
        centres = codec.encode(model.fit(sample).cluster_centers_.astype(np.float32))
    # A centre that is nearest to no row would give a part with no entry.
    return centres[np.unique(search_all(centres, NO_SEARCH_GRAPH, codec.encode(sample), 1))]


def _ranked_parts(vectors: Array, codec: Codec, centres: Array) -> tuple[Array, Array]:
    """Each row's nearest parts, and how many times as far as the first each of their centres is."""
    # A query picks its part by the same kernel, so a copy of a row starts in that row's home.
    parts = search_all(
        centres, NO_SEARCH_GRAPH, codec.encode(vectors), min(_MOST_PARTS_OF_A_ROW, len(centres))
    )
    points = codec.decode(centres)
    distances = np.column_stack([np.linalg.norm(vectors - points[each], axis=1) for each in parts.T])
    return parts.astype(np.uint16), distances / distances[:, :1].clip(1e-18)


def _least_factor(vectors: Array, codec: Codec, centres: Array, executor: Executor) -> list[Array]:
    """τ, as an array of one number."""
    rows = evenly_spaced(len(vectors), int(np.clip(_SAMPLED_PAIRS // len(vectors), *_SAMPLED_ROWS)))
    neighbors = exact_neighbors(vectors, rows, _COMPARED, Executor(executor.threads)).nodes
    homes = _ranked_parts(vectors[neighbors.ravel()], codec, centres)[0][:, :1].reshape(*neighbors.shape, 1)
    parts, factors = _ranked_parts(vectors[rows], codec, centres)
    factors[:, :2] = 0
    needed = np.where(parts[:, None] == homes, factors[:, None], np.inf).min(axis=2)
    return [np.quantile(needed, [_MET_SHARE], method="higher")]


def _assign(vectors: Array, codec: Codec, centres: Array, factor: float, executor: Executor) -> list[Array]:
    blocks = [
        _ranked_parts(vectors[start:stop], codec, centres) for start, stop in row_blocks(len(vectors), 512)
    ]
    parts, factors = map(np.concatenate, zip(*blocks, strict=True))
    parts[:, 2:][factors[:, 2:] > factor] = NO_PART
    return [parts]


def rows_by_part(blocks: Iterable[Array], parts: int) -> list[Array]:
    """For each part, the ascending rows that name it, given the blocks of a table of parts padded with ``NO_PART``."""
    pieces: list[list[Array]] = [[np.empty(0, np.uint32)] for _ in range(parts)]
    start = 0
    for block in blocks:
        rows, places = np.nonzero(block != NO_PART)
        keys = np.sort(block[rows, places].astype(np.int64) << 32 | (rows + start))
        keys = keys[np.diff(keys, prepend=-1) > 0]
        firsts = np.flatnonzero(np.diff(keys >> 32, prepend=-1))
        for own in np.split(keys, firsts)[1:]:
            pieces[own[0] >> 32].append(own.astype(np.uint32))
        start += len(block)
    return [np.concatenate(own) for own in pieces]

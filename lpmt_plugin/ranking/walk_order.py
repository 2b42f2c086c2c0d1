"""The "walk" ranking: the walk's cost blended with plain distance, as a stream of rows that can be resumed.

    score(i) = (1 − θ)·T(q, i) + θ·d(q, i)/d̄

The nearest node's score is multiplied by (d₁/d₂)², the clear-winner guard. A node that is no seed counts as at
least as far as the last seed. That is true of an exact search, and it gives a lower bound on every score not yet
seen, so a row can be released as soon as it beats the bound: the top 10 is the start of the top 100.
"""

import numpy as np

from lpmt_plugin.ann.distances import squared_distance
from lpmt_plugin.constants import SETTLED_AT_ONCE
from lpmt_plugin.graph.members import Eligible, may_have_rows, push_rows
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.containers import drop_first, item_of, pack, priority_of, push
from lpmt_plugin.kernels.converted import Converted
from lpmt_plugin.kernels.intrinsics import prefetch
from lpmt_plugin.kernels.jit import checked_kernel, inlined_kernel
from lpmt_plugin.kernels.tables import prefetch_from, row_of
from lpmt_plugin.ranking.scoring import Blend
from lpmt_plugin.ranking.scratch import QueryInputs, Scratch
from lpmt_plugin.ranking.walk import begin, settle_first


@inlined_kernel
def _score(blend: Blend, path: np.float32, distance: np.float32) -> np.floating:
    return blend.walk_weight * path ** np.float32(1 / blend.exponent) + blend.distance_weight * distance


@inlined_kernel
def _counted_distance(seeds: Array, seed_distances: Array, node: int, distance: np.float32) -> np.float32:
    """The distance that enters a node's score."""
    if distance >= seed_distances[-1]:
        return distance
    for j in range(len(seeds)):
        if seeds[j] == node:
            return seed_distances[j]
    return seed_distances[-1]


@checked_kernel
def next_rows(
    inputs: Converted[QueryInputs],
    scratch: Converted[Scratch],
    eligible: Eligible,
    blend: Blend,
    query: Array,
    limits: tuple[int, int],
    found: int,
    out: tuple[Array, Array, Array],
) -> int:
    """Fill the rows, scores and distances of ``out`` from place ``found`` on, and return how many are filled.

    With ``found`` = 0 the walk begins, and otherwise it goes on from the last call. Equal scores go by distance and
    then by row. ``limits`` are the most nodes to settle and the most rows that will ever be asked for.
    """
    graph, (_, attached, walk, waiting, _) = inputs.value.graph, scratch.value
    (budget, most), (rows, scores, distances), progress = limits, out, waiting.progress
    seeds, seed_distances = attached.seeds, attached.seed_distances
    factor = 1.0
    if blend.guard and len(seeds) > 1:
        factor = 0.0 if seed_distances[0] == 0 else (np.float64(seed_distances[0]) / seed_distances[1]) ** 2
    if found == 0:
        progress[0] = begin(graph, walk, attached, blend.exponent)
        progress[1] = progress[2] = progress[3] = progress[4] = progress[5] = 0
    size, queued, settled = progress[0], progress[1], progress[2]
    open_seed, tied, lowest = progress[3], progress[4], progress[5]

    while found < len(rows):
        bound = np.inf
        if size and settled < budget:
            path = priority_of(walk.frontier[0])
            while open_seed < len(seeds) - 1 and walk.path[seeds[open_seed]] < path:
                open_seed += 1
            bound = _score(blend, path, seed_distances[open_seed]) * (factor if open_seed == 0 else 1.0)
        while found < len(rows) and (tied or (queued and priority_of(waiting.heap[0]) < np.float32(bound))):
            if tied:
                rows[found], scores[found] = item_of(waiting.tied[0]), priority_of(lowest)
                distances[found] = priority_of(waiting.tied[0])
                tied, found = drop_first(waiting.tied, tied), found + 1
                continue
            lowest = waiting.heap[0]
            while queued and priority_of(waiting.heap[0]) == priority_of(lowest):
                entry = waiting.entries[item_of(waiting.heap[0])]
                queued = drop_first(waiting.heap, queued)
                tied = push_rows(eligible, item_of(entry), priority_of(entry), most, waiting.tied, tied)
        if size == 0 or settled >= budget:
            break

        # A few nodes are settled before any is measured, so that their vectors arrive from memory meanwhile.
        first = settled
        while size and settled < min(first + min(SETTLED_AT_ONCE, len(rows) - found), budget):
            node = item_of(walk.frontier[0])
            if may_have_rows(eligible, node):
                prefetch_from(graph.vectors, node)
            prefetch(eligible.node_offsets, node)
            waiting.entries[settled] = walk.frontier[0]
            settled += 1
            size = settle_first(graph, walk, size, blend.exponent)
        for place in range(first, settled):
            node, path = item_of(waiting.entries[place]), priority_of(waiting.entries[place])
            if not may_have_rows(eligible, node):
                continue
            distance = np.sqrt(squared_distance(query, row_of(graph.vectors, node)))
            score = _score(blend, path, _counted_distance(seeds, seed_distances, node, distance))
            if not (score < np.inf and distance < np.inf):
                raise IndexError("a stored vector or cost is not a number")
            waiting.entries[place] = pack(distance, node)
            queued = push(waiting.heap, queued, pack(score * (factor if node == seeds[0] else 1.0), place))

    progress[0], progress[1], progress[2] = size, queued, settled
    progress[3], progress[4], progress[5] = open_seed, tied, lowest
    return found

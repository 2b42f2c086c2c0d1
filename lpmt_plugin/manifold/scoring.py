"""Turns a walk into ranked rows.

    score(i) = (1 − θ)·T(q, i) + θ·d(q, i)/d̄

The nearest node's score is multiplied by (d₁/d₂)², the clear-winner guard. A node that is no seed counts as at
least as far as the last seed. That is true of an exact search, and it gives a lower bound on every score not yet
seen, so a row can be released as soon as it beats the bound: the top 10 is the start of the top 100.
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin._util.containers import drop_first, item_of, pack, priority_of, push
from lpmt_plugin._util.jit import checked_kernel, inlined_kernel, kernel, prefetch
from lpmt_plugin.ann.beam import NOBODY, BeamScratch, SearchGraph, search
from lpmt_plugin.ann.distances import prefetch_row, squared_distance
from lpmt_plugin.manifold.attachment import Attachment, StateSettings, attach
from lpmt_plugin.manifold.graph import Graph
from lpmt_plugin.manifold.states import Mixture
from lpmt_plugin.manifold.transport import Transport
from lpmt_plugin.manifold.walk import Walk, begin, settle_first

_STRIDE = 8


class Members(NamedTuple):
    """Which rows each node stands for. Rows are numbered in the order of their ids."""

    row_nodes: Array  # (rows,) uint32
    node_offsets: Array  # (n + 1,) uint32, into node_rows
    node_rows: Array  # (rows,) uint32, ascending within a node


class Blend(NamedTuple):
    """The query settings, resolved."""

    exponent: float  # p
    walk_weight: float  # 1 − θ
    distance_weight: float  # θ/d̄
    guard: bool
    hops: Array  # the table of c^p


class Waiting(NamedTuple):
    """Scratch for nodes that are scored but not yet released."""

    heap: Array  # (n,) int64 of (score, entry)
    entries: Array  # (n,) int64 of (distance, node)
    tied: Array  # (rows,) int64 of (distance, row)

    @staticmethod
    def for_rows(total: int) -> "Waiting":
        return Waiting(np.empty(total, np.int64), np.empty(total, np.int64), np.empty(total, np.int64))


class Scratch(NamedTuple):
    """All that one thread needs to answer queries."""

    mixture: Mixture
    transport: Transport
    attachment: Attachment
    walk: Walk
    waiting: Waiting
    beam_scratch: BeamScratch
    starts: Array  # (k₁,) uint32: what a search of the search_graph found


@kernel
def guard_factor(nearest: float, second: float) -> float:
    """(d₁/d₂)², and 0 for an exact match."""
    return 0.0 if nearest == 0 else (np.float64(nearest) / second) ** 2


@inlined_kernel
def counted_distance(seeds: Array, seed_distances: Array, node: int, distance: np.float32) -> np.float32:
    """The distance that enters a node's score."""
    if distance >= seed_distances[-1]:
        return distance
    for j in range(len(seeds)):
        if seeds[j] == node:
            return seed_distances[j]
    return seed_distances[-1]


@checked_kernel
def _release(
    members: Members, waiting: Waiting, size: int, bound: float, found: int, out: tuple[Array, Array, Array]
) -> tuple[int, int]:
    """Output the rows of the waiting nodes that score below ``bound``; ties go by distance, then row."""
    rows, scores, distances = out
    while size and found < len(rows) and priority_of(waiting.heap[0]) < bound:
        score, tied = priority_of(waiting.heap[0]), 0
        while size and priority_of(waiting.heap[0]) == score:
            entry = waiting.entries[item_of(waiting.heap[0])]
            size, first = drop_first(waiting.heap, size), np.int64(members.node_offsets[item_of(entry)])
            for position in range(first, min(members.node_offsets[item_of(entry) + 1], first + len(rows))):
                tied = push(waiting.tied, tied, pack(priority_of(entry), members.node_rows[position]))
        while tied and found < len(rows):
            rows[found], scores[found], distances[found] = (
                item_of(waiting.tied[0]),
                score,
                priority_of(waiting.tied[0]),
            )
            tied = drop_first(waiting.tied, tied)
            found += 1
    return size, found


@checked_kernel
def collect(
    graph: Graph,
    members: Members,
    scratch: Scratch,
    blend: Blend,
    query: Array,
    out: tuple[Array, Array, Array],
) -> int:
    """Fill rows, scores and distances (k,) with the best for the attached query. Returns how many it reached."""
    walk, waiting, k = scratch.walk, scratch.waiting, len(out[0])
    seeds, seed_distances = scratch.attachment.seeds, scratch.attachment.seed_distances
    root = np.float32(1 / blend.exponent)
    factor = guard_factor(seed_distances[0], seed_distances[1]) if blend.guard and len(seeds) > 1 else 1.0
    size = begin(walk, scratch.attachment, blend.hops)
    found = queued = settled = open_seed = 0
    while size and found < k:
        # A few nodes are settled before any is measured, so that their vectors arrive from memory meanwhile.
        first = settled
        while size and settled < first + min(_STRIDE, k - found):
            node = item_of(walk.frontier[0])
            prefetch_row(graph.vectors, node)
            prefetch(members.node_offsets, node)
            waiting.entries[settled] = walk.frontier[0]
            settled += 1
            size = settle_first(graph, walk, size, blend.hops)
        for entry in range(first, settled):
            node, path = item_of(waiting.entries[entry]), priority_of(waiting.entries[entry])
            prefetch(members.node_rows, members.node_offsets[node])
            distance = np.sqrt(squared_distance(query, graph.vectors[node]))
            counted = counted_distance(seeds, seed_distances, node, distance)
            score = blend.walk_weight * path**root + blend.distance_weight * counted
            waiting.entries[entry] = pack(distance, node)
            queued = push(waiting.heap, queued, pack(score * (factor if node == seeds[0] else 1.0), entry))

        bound = np.inf
        if size:
            path = priority_of(walk.frontier[0])
            while open_seed < len(seeds) - 1 and walk.path[seeds[open_seed]] < path:
                open_seed += 1
            bound = blend.walk_weight * path**root + blend.distance_weight * seed_distances[open_seed]
            bound *= factor if open_seed == 0 else 1.0
        queued, found = _release(members, waiting, queued, np.float32(bound), found, out)
    return found


@checked_kernel
def rank_queries(
    graph: Graph,
    search_graph: SearchGraph,
    state_settings: StateSettings,
    members: Members,
    scratch: Scratch,
    blend: Blend,
    queries: Array,
    starts: Array,
    rows: Array,
    scores: Array,
    distances: Array,
) -> int:
    """``attach`` and ``collect`` for each of ``queries`` (m, d), from start nodes (m, c), or by its own search if c = 0.

    Places that a walk could not fill get row −1. Returns the number of such places.
    """
    unfilled = 0
    for i in range(len(queries)):
        own = starts[i]
        if len(own) == 0:
            own = scratch.starts[
                : search(
                    graph.vectors,
                    search_graph,
                    scratch.beam_scratch,
                    queries[i],
                    search_graph.entry,
                    np.intp(NOBODY),
                    scratch.starts,
                )
            ]
        attach(
            graph,
            state_settings,
            scratch.mixture,
            scratch.transport,
            queries[i],
            own,
            np.intp(1),
            scratch.attachment,
        )
        found = collect(graph, members, scratch, blend, queries[i], (rows[i], scores[i], distances[i]))
        for place in range(found, rows.shape[1]):
            rows[i, place] = -1
            unfilled += 1
    return unfilled

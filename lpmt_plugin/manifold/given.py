"""Scores given nodes by the formula of ``scoring``, where that module finds the best of all."""

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin._util.jit import kernel
from lpmt_plugin.ann.distances import fill_distances
from lpmt_plugin.manifold.attachment import Attachment, StateSettings, attach
from lpmt_plugin.manifold.graph import Graph
from lpmt_plugin.manifold.scoring import Blend, Scratch, counted_distance, guard_factor
from lpmt_plugin.manifold.walk import reach


@kernel
def combine(
    blend: Blend, typical_length: float, query: Attachment, nodes: Array, distances: Array, values: Array
) -> None:
    """Turn each Σ c^p in ``values`` into a score. Those that no chain reached follow the rest, nearest first.

    Entries past the last of ``nodes`` belong to vectors outside the graph, which compete for the guard too.
    """
    nearest, second, winner = query.seed_distances[0], query.seed_distances[1], np.int64(query.seeds[0])
    for distance in distances[len(nodes) :]:
        if distance < nearest:
            nearest, second, winner = distance, nearest, np.int64(-1)
        elif distance > nearest:
            second = min(second, distance)
    factor, worst, root = (
        guard_factor(nearest, second) if blend.guard else 1.0,
        0.0,
        np.float32(1 / blend.exponent),
    )
    for i in range(len(values)):
        if values[i] < np.inf:
            counted, wins = distances[i], distances[i] == nearest
            if i < len(nodes):
                counted, wins = (
                    counted_distance(query.seeds, query.seed_distances, nodes[i], counted),
                    nodes[i] == winner,
                )
            values[i] = (blend.walk_weight * values[i] ** root + blend.distance_weight * counted) * (
                factor if wins else 1.0
            )
            worst = max(worst, values[i])
    for i in range(len(values)):
        if not values[i] < np.inf:
            values[i] = worst + distances[i] / typical_length


@kernel
def score_nodes(
    graph: Graph,
    state_settings: StateSettings,
    scratch: Scratch,
    blend: Blend,
    query: Array,
    starts: Array,
    nodes: Array,
    budget: int,
    scores: Array,
    distances: Array,
) -> None:
    """``attach``, ``reach`` and ``combine`` in one call."""
    attached = scratch.attachment
    fill_distances(graph.vectors, nodes, query, distances)
    attach(graph, state_settings, scratch.mixture, scratch.transport, query, starts, np.intp(1), attached)
    reach(graph, scratch.walk, attached, blend.hops, nodes, budget, scores)
    combine(blend, state_settings.link_cost.typical_length, attached, nodes, distances, scores)

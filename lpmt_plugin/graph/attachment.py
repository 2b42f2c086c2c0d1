"""Gives an unseen vector a state and links it to the graph, without changing the graph.

w_qj = exp(−2·d_w(q,j)² / (r_k(q)·r_k(j))) over the k nearest, times 0.1 where d_w(q,j) > r_k(j)
p̂_q = Σ_j w_qj·p̂_j, restricted to the nearest node and those with d_w(q,j) ≤ r_k₁(j), normalised
p_q ∝ (1 + κ)·p̂_q + Σ over the k₂−1 nearest of (1 + κ·[d_w(q,j) ≤ r_{k₂−1}(j)])·p̂_j
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.beam import NOBODY
from lpmt_plugin.ann.shortlist import Shortlist
from lpmt_plugin.constants import ONE_WAY_AFFINITY
from lpmt_plugin.graph.base_graph import (
    GRAPH_RADIUS,
    LINK_RADIUS,
    REGION_RADIUS,
    SMOOTHING_RADIUS,
    Measurements,
)
from lpmt_plugin.graph.diffusion import LEAST_AFFINITY, LEAST_RADIUS
from lpmt_plugin.graph.links import LinkCost, link_costs
from lpmt_plugin.graph.live_graph import LiveGraph
from lpmt_plugin.graph.states import Mixture, add_local, add_mass, keep_largest
from lpmt_plugin.graph.transport import Transport, relaxed_costs
from lpmt_plugin.graph.whitened_search import Target, search_whitened
from lpmt_plugin.graph.whitening import project
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.jit import checked_kernel
from lpmt_plugin.kernels.tables import prefetch_first, prefetch_from, row_of
from lpmt_plugin.settings import BuildSettings


class StateSettings(NamedTuple):
    """The constants of the build that the state of a query, or of an added row, must share."""

    graph_neighbors: int
    smoothing_size: int
    reciprocal_weight: float
    link_cost: LinkCost
    search_breadth: int

    @staticmethod
    def of(settings: BuildSettings, measurements: Measurements) -> "StateSettings":
        link_cost = measurements.link_cost(settings)
        return StateSettings(
            settings.graph_neighbors,
            settings.smoothing_size,
            settings.reciprocal_weight,
            link_cost,
            settings.search_breadth,
        )


class Attachment(NamedTuple):
    """Where a vector sits in the graph. m is the number of neighbours that a node has."""

    seeds: Array  # uint32, room for m or more: the nearest nodes, by plain distance
    seed_count: Array  # (1,) int64: at least m
    seed_distances: Array  # float32
    near: Array  # (m,) uint32: the nearest nodes by whitened distance; the first ℓ are linked
    near_distances: Array  # (m,) float32
    coordinates: Array  # float32
    state_nodes: Array  # (s,) uint32
    state_mass: Array  # (s,) float32
    transport: Array  # (ℓ,) float32
    one_way: Array  # (ℓ,) bool
    link_costs: Array  # (ℓ,) float32
    region_mass: Array  # (m,) float64: p̂ on ``near``

    @staticmethod
    def for_graph(graph: LiveGraph, settings: BuildSettings) -> "Attachment":
        listed, size = graph.neighbors[0].shape[1], settings.state_size
        links, seeds = (
            min(settings.links, listed),
            listed + settings.searched_neighbors - settings.region_neighbors,
        )
        return Attachment(
            seeds=np.empty(seeds, np.uint32),
            seed_count=np.zeros(1, np.int64),
            seed_distances=np.empty(seeds, np.float32),
            near=np.empty(listed, np.uint32),
            near_distances=np.empty(listed, np.float32),
            coordinates=np.empty(graph.whitening.width, np.float32),
            state_nodes=np.empty(size, np.uint32),
            state_mass=np.empty(size, np.float32),
            transport=np.empty(links, np.float32),
            one_way=np.empty(links, np.bool_),
            link_costs=np.empty(links, np.float32),
            region_mass=np.empty(listed),
        )


@checked_kernel
def fill_region_mass(graph: LiveGraph, settings: StateSettings, mixture: Mixture, out: Attachment) -> None:
    """Set ``out.region_mass`` to p̂_q, from ``out.near`` and its distances."""
    near, distances, mass = out.near, out.near_distances, out.region_mass
    k = min(settings.graph_neighbors, len(near))
    radius = max(np.float64(distances[k - 1]), LEAST_RADIUS)
    # Exponents are taken relative to the largest, or every weight of a far query would underflow.
    largest = -np.inf
    for j in range(k):
        mass[j] = -2 * (distances[j] / radius) * distances[j] / row_of(graph.radii, near[j])[GRAPH_RADIUS]
        largest = max(largest, mass[j])
    count = 0
    for j in range(k):
        weight = max(np.exp(mass[j] - largest), LEAST_AFFINITY)
        if distances[j] > row_of(graph.radii, near[j])[GRAPH_RADIUS]:
            weight *= ONE_WAY_AFFINITY
        count = add_local(mixture, count, graph.neighbors, graph.local_mass, near[j], weight)

    total = 0.0
    for j in range(len(near)):
        count = add_mass(mixture, count, near[j], 0.0)
        in_region = j == 0 or distances[j] <= row_of(graph.radii, near[j])[REGION_RADIUS]
        mass[j] = mixture.mass[mixture.slots[near[j]]] if in_region else 0.0
        total += mass[j]
    for j in range(len(near)):
        mass[j] /= total


@checked_kernel
def smooth_state(
    graph: LiveGraph, settings: StateSettings, mixture: Mixture, count: int, out: Attachment
) -> None:
    """Set the state to p_q. The ``count`` nodes of ``mixture`` already hold (1 + κ)·p̂_q."""
    for j in range(min(settings.smoothing_size - 1, len(out.near))):
        reciprocal = out.near_distances[j] <= row_of(graph.radii, out.near[j])[SMOOTHING_RADIUS]
        weight = 1 + settings.reciprocal_weight * reciprocal
        count = add_local(mixture, count, graph.neighbors, graph.local_mass, out.near[j], weight)
    keep_largest(mixture, count, out.state_nodes, out.state_mass)


@checked_kernel
def attach(
    graph: LiveGraph,
    settings: StateSettings,
    shortlist: Shortlist,
    mixture: Mixture,
    work: Transport,
    query: Array,
    out: Attachment,
) -> None:
    """Fill the rest of ``out`` for the vector ``query`` (d,), given its seeds. Links use the relaxed W₁."""
    seeds = out.seeds[: out.seed_count[0]]
    for node in seeds:
        prefetch_from(graph.whitening_coordinates, node)
        prefetch_from(graph.spreads, node)
    project(graph.whitening, query, out.coordinates)
    target = Target(query, out.coordinates, out.near, out.near_distances)
    search_whitened(
        graph.points,
        (graph.links, graph.added_links),
        settings.search_breadth,
        shortlist,
        np.intp(NOBODY),
        seeds,
        target,
    )
    linked = out.near[: len(out.link_costs)]
    for node in out.near[: max(settings.graph_neighbors, settings.smoothing_size - 1)]:
        prefetch_from(graph.neighbors, node)
        prefetch_from(graph.local_mass, node)
    prefetch_first(graph.radii, out.near)
    prefetch_first(graph.state_nodes, linked)
    prefetch_first(graph.state_mass, linked)

    fill_region_mass(graph, settings, mixture, out)
    count = np.intp(0)
    for j in range(len(out.near)):
        if out.region_mass[j] > 0:
            count = add_mass(
                mixture, count, out.near[j], (1 + settings.reciprocal_weight) * out.region_mass[j]
            )
    smooth_state(graph, settings, mixture, count, out)

    for j in range(len(linked)):
        out.one_way[j] = out.near_distances[j] > row_of(graph.radii, linked[j])[LINK_RADIUS]
    relaxed_costs(
        graph.points,
        work,
        out.state_nodes,
        out.state_mass,
        graph.state_nodes,
        graph.state_mass,
        linked,
        out.transport,
    )
    link_costs(settings.link_cost, out.transport, out.near_distances, out.one_way, out.link_costs)

"""Gives an unseen vector a state, and links it to the graph without entering the graph.

w_qj = exp(−2·d_w(q,j)² / (r_k(q)·r_k(j))) over the k nearest, times 0.1 where d_w(q,j) > r_k(j)
p̂_q = Σ_j w_qj·p̂_j, restricted to the nearest node and those with d_w(q,j) ≤ r_k₁(j), normalised
p_q ∝ (1 + κ)·p̂_q + Σ over the k₂−1 nearest of (1 + κ·[d_w(q,j) ≤ r_{k₂−1}(j)])·p̂_j
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin._util.containers import insert_unique, offer
from lpmt_plugin._util.jit import checked_kernel
from lpmt_plugin.ann.distances import prefetch_row, squared_distance
from lpmt_plugin.manifold.diffusion import LEAST_AFFINITY, LEAST_RADIUS, ONE_WAY_AFFINITY
from lpmt_plugin.manifold.graph import GRAPH_RADIUS, LINK_RADIUS, REGION_RADIUS, SMOOTHING_RADIUS, Graph
from lpmt_plugin.manifold.links import LinkCost, link_costs
from lpmt_plugin.manifold.states import Mixture, add_local, add_mass, keep_largest
from lpmt_plugin.manifold.transport import Transport, relaxed_costs
from lpmt_plugin.manifold.whitening import project, whitened
from lpmt_plugin.settings import BuildSettings


class StateSettings(NamedTuple):
    """The build's constants that a query's state must share."""

    graph_neighbors: int
    smoothing_size: int
    reciprocal_weight: float
    link_cost: LinkCost


class Attachment(NamedTuple):
    """Where a vector sits in the graph. ``attach`` fills it; m is the number of neighbours a node has."""

    seeds: Array  # (m,) uint32: the nearest nodes, by plain distance
    seed_distances: Array  # (m,) float32
    near: Array  # (m,) uint32: the same nodes, by whitened distance; the first ℓ are linked
    near_distances: Array  # (m,) float32
    coordinates: Array  # (r,) float32
    state_nodes: Array  # (s,) uint32
    state_mass: Array  # (s,) float32
    transport: Array  # (ℓ,) float32
    one_way: Array  # (ℓ,) bool
    link_costs: Array  # (ℓ,) float32
    region_mass: Array  # (m,) float64, scratch

    @staticmethod
    def for_graph(graph: Graph, settings: BuildSettings) -> "Attachment":
        listed, size = graph.neighbors.shape[1], settings.state_size
        links = min(settings.links, listed)
        return Attachment(
            seeds=np.empty(listed, np.uint32),
            seed_distances=np.empty(listed, np.float32),
            near=np.empty(listed, np.uint32),
            near_distances=np.empty(listed, np.float32),
            coordinates=np.empty(len(graph.whitening_axes), np.float32),
            state_nodes=np.empty(size, np.uint32),
            state_mass=np.empty(size, np.float32),
            transport=np.empty(links, np.float32),
            one_way=np.empty(links, np.bool_),
            link_costs=np.empty(links, np.float32),
            region_mass=np.empty(listed),
        )


@checked_kernel
def _consider(graph: Graph, seen: Mixture, count: int, query: Array, nodes: Array, out: Attachment) -> int:
    """Offer the nodes not seen yet as seeds, and return how many have been seen."""
    first = count
    for node in nodes:
        if insert_unique(seen.slots, seen.members, count, node) == count:
            seen.mass[count] = 0
            count += 1
    for slot in range(first, min(first + 4, count)):
        prefetch_row(graph.vectors, seen.members[slot])
    for slot in range(first, count):
        if slot + 4 < count:
            prefetch_row(graph.vectors, seen.members[slot + 4])
        distance = np.sqrt(squared_distance(query, graph.vectors[seen.members[slot]]))
        offer(out.seeds, out.seed_distances, min(slot, len(out.seeds)), seen.members[slot], distance)
    return count


@checked_kernel
def _find_seeds(graph: Graph, seen: Mixture, query: Array, starts: Array, beam: int, out: Attachment) -> None:
    """Search from ``starts`` until the lists of the ``beam`` nearest nodes have all been looked at.

    This recovers neighbours that an approximate store missed, and fills the list when the candidates were few
    or were all copies of one vector. ``seen.mass`` marks the nodes whose list has been looked at.
    """
    count = _consider(graph, seen, np.intp(0), query, starts, out)
    position = 0
    while position < min(beam, count, len(out.seeds)):
        node = out.seeds[position]
        position += 1
        if seen.mass[seen.slots[node]] == 0:
            seen.mass[seen.slots[node]] = 1
            count = _consider(graph, seen, count, query, graph.neighbors[node], out)
            position = 0
    if count < len(out.seeds):
        raise IndexError("a neighbour list repeats a node")


@checked_kernel
def _embed(graph: Graph, state_settings: StateSettings, mixture: Mixture, out: Attachment) -> None:
    near, distances = out.near, out.near_distances
    k = min(state_settings.graph_neighbors, len(near))
    radius = max(np.float64(distances[k - 1]), LEAST_RADIUS)
    # Exponents are taken relative to the largest, or every weight of a far query would underflow.
    largest = -np.inf
    for j in range(k):
        out.region_mass[j] = -2 * (distances[j] / radius) * distances[j] / graph.radii[near[j], GRAPH_RADIUS]
        largest = max(largest, out.region_mass[j])
    count = 0
    for j in range(k):
        weight = max(np.exp(out.region_mass[j] - largest), LEAST_AFFINITY)
        if distances[j] > graph.radii[near[j], GRAPH_RADIUS]:
            weight *= ONE_WAY_AFFINITY
        count = add_local(mixture, count, graph.neighbors, graph.local_mass, near[j], weight)

    total = 0.0
    for j in range(len(near)):
        count = add_mass(mixture, count, near[j], 0.0)
        in_region = j == 0 or distances[j] <= graph.radii[near[j], REGION_RADIUS]
        out.region_mass[j] = mixture.mass[mixture.slots[near[j]]] if in_region else 0.0
        total += out.region_mass[j]

    count = 0
    for j in range(len(near)):
        if out.region_mass[j] > 0:
            count = add_mass(
                mixture, count, near[j], (1 + state_settings.reciprocal_weight) * out.region_mass[j] / total
            )
    for j in range(min(state_settings.smoothing_size - 1, len(near))):
        weight = 1 + state_settings.reciprocal_weight * (
            distances[j] <= graph.radii[near[j], SMOOTHING_RADIUS]
        )
        count = add_local(mixture, count, graph.neighbors, graph.local_mass, near[j], weight)
    keep_largest(mixture, count, out.state_nodes, out.state_mass)


@checked_kernel
def attach(
    graph: Graph,
    state_settings: StateSettings,
    mixture: Mixture,
    work: Transport,
    query: Array,
    starts: Array,
    beam: int,
    out: Attachment,
) -> None:
    """Fill ``out`` for the vector ``query`` (d,), given at least one node to start from. Links use relaxed W₁."""
    _find_seeds(graph, mixture, query, starts, beam, out)
    for node in out.seeds:
        prefetch_row(graph.whitening_coordinates, node)
        prefetch_row(graph.radii, node)
        prefetch_row(graph.neighbors, node)
        prefetch_row(graph.local_mass, node)
        prefetch_row(graph.state_nodes, node)
        prefetch_row(graph.state_mass, node)
    project(graph.whitening_axes, query, out.coordinates)
    for j in range(len(out.seeds)):
        distance = whitened(out.seed_distances[j], out.coordinates, graph.whitening_coordinates[out.seeds[j]])
        offer(out.near, out.near_distances, j, out.seeds[j], distance)
    _embed(graph, state_settings, mixture, out)

    linked = out.near[: len(out.link_costs)]
    for j in range(len(linked)):
        out.one_way[j] = out.near_distances[j] > graph.radii[linked[j], LINK_RADIUS]
    relaxed_costs(
        graph.vectors,
        work,
        out.state_nodes,
        out.state_mass,
        graph.state_nodes,
        graph.state_mass,
        linked,
        out.transport,
    )
    link_costs(state_settings.link_cost, out.transport, out.near_distances, out.one_way, out.link_costs)

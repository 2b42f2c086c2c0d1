"""Adds nodes to the delta's graph. The base is never changed.

An added node gets its k₁ nearest among base and delta. Its local distribution is the diffusion's update for one row,
p̂_i = (1 − α)·δ_i + α·p̂_q, with p̂_q as in ``attachment``; a few sweeps let added nodes shape each other's. Its state
and the costs of its links then follow the formulas of the build. An earlier added node whose list gains a new
neighbour is worked out again, so rows that arrive one at a time end up much as if they had arrived together.
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.beam import NOBODY
from lpmt_plugin.ann.shortlist import Shortlist
from lpmt_plugin.graph.attachment import Attachment, StateSettings, fill_region_mass, smooth_state
from lpmt_plugin.graph.base_graph import LINK_RADIUS, Graph, Measurements, radius_ranks
from lpmt_plugin.graph.diffusion import LEAST_RADIUS
from lpmt_plugin.graph.hubness import fill_spreads
from lpmt_plugin.graph.links import link_costs
from lpmt_plugin.graph.live_graph import ANCHORS, DeltaGraph, LiveGraph
from lpmt_plugin.graph.states import MASS_STEPS, Mixture, add_local, store_mass
from lpmt_plugin.graph.transport import Transport, exact_costs, relaxed_costs
from lpmt_plugin.graph.whitened_search import Target, search_whitened
from lpmt_plugin.graph.whitening import Whitening, project, whitened_distances
from lpmt_plugin.kernels.arrays import Array, frozen, row_blocks
from lpmt_plugin.kernels.containers import offer
from lpmt_plugin.kernels.jit import checked_kernel
from lpmt_plugin.kernels.tables import row_of
from lpmt_plugin.settings import BuildSettings

_SWEEPS = 3
_TILE = 32
"""How many new nodes stay in the cache while each earlier one is compared with them."""


class _Work(NamedTuple):
    """Scratch for working out one added node at a time."""

    mixture: Mixture
    transport: Transport
    attachment: Attachment


def insert_nodes(
    base: Graph,
    delta: DeltaGraph,
    vectors: Array,
    nearest: Array,
    settings: BuildSettings,
    measurements: Measurements,
    whitening: Whitening,
) -> DeltaGraph:
    """A new delta with the distinct stored ``vectors`` appended, given their ``nearest`` base nodes (m, ≥ k₁)."""
    first, fresh = len(delta.vectors), DeltaGraph.blank(base, len(vectors))
    fresh = fresh._replace(vectors=vectors, anchors=nearest[:, :ANCHORS])
    out = DeltaGraph(*map(np.concatenate, zip(delta, fresh, strict=True)))
    graph, affected = (
        LiveGraph.of(base, whitening, out),
        np.arange(len(out.vectors)) >= first,
    )
    shortlist = Shortlist.for_nodes(graph.nodes, out.neighbors.shape[1])
    _list_base_neighbors(graph, settings.search_breadth, shortlist, out, first, frozen(nearest))
    for start, stop in row_blocks(len(vectors), _TILE):
        _list_added_neighbors(graph, shortlist, out, first + start, first + stop, affected)

    rows, listed = np.flatnonzero(affected), out.neighbors.shape[1]
    out.radii[rows] = out.distances[rows][:, radius_ranks(settings, listed) - 1].clip(LEAST_RADIUS)
    out.local_mass[rows] = np.eye(1, listed + 1) * (MASS_STEPS if out.local_mass.dtype == np.uint8 else 1)
    if settings.ranking == "merged":
        lists = out.neighbors, out.distances
        fill_spreads(graph.whitening_coordinates, len(base.vectors), rows, *lists, out.spreads)
    constants = StateSettings.of(settings, measurements)
    work = _Work(
        Mixture.for_nodes(graph.nodes),
        Transport.for_states(graph.nodes, settings.state_size),
        Attachment.for_graph(graph, settings),
    )
    _embed(graph, constants, work, settings.diffusion_strength, rows, out)
    _link(graph, constants, settings, work, rows, out)
    return DeltaGraph(*map(frozen, out))


@checked_kernel
def _list_base_neighbors(
    graph: LiveGraph, breadth: int, shortlist: Shortlist, out: DeltaGraph, first: int, nearest: Array
) -> None:
    for row in range(first, len(out.vectors)):
        vector, coordinates = graph.vectors[1][row], graph.whitening_coordinates[1][row]
        project(graph.whitening, vector, out.whitening_coordinates[row])
        target = Target(vector, coordinates, out.neighbors[row], out.distances[row])
        search_whitened(
            graph.points,
            (graph.links, graph.added_links),
            breadth,
            shortlist,
            np.intp(NOBODY),
            nearest[row - first],
            target,
        )


@checked_kernel
def _list_added_neighbors(
    graph: LiveGraph, work: Shortlist, out: DeltaGraph, start: int, stop: int, affected: Array
) -> None:
    """Compare the added nodes ``start:stop`` with every earlier one, and offer each to the other's list."""
    base, listed = len(graph.vectors[0]), out.neighbors.shape[1]
    vectors, coordinates = graph.vectors[1], graph.whitening_coordinates[1]
    for row in range(start, stop):
        work.fresh[row - start] = base + row
    for earlier in range(stop):
        first = max(start, earlier + 1)
        nodes = work.fresh[first - start : stop - start]
        whitened_distances(
            graph.points, nodes, vectors[earlier], coordinates[earlier], work.spare, work.distances
        )
        for row in range(first, stop):
            distance = work.distances[row - first]
            if distance < out.distances[row, listed - 1]:
                offer(out.neighbors[row], out.distances[row], listed, np.uint32(base + earlier), distance)
            if distance < out.distances[earlier, listed - 1]:
                offer(out.neighbors[earlier], out.distances[earlier], listed, np.uint32(base + row), distance)
                affected[earlier] = True


@checked_kernel
def _embed(
    graph: LiveGraph, settings: StateSettings, work: _Work, strength: float, rows: Array, out: DeltaGraph
) -> None:
    """Set the local distributions of ``rows``, and in a last pass their states."""
    own, base = work.attachment, len(graph.vectors[0])
    for sweep in range(_SWEEPS + 1):
        for row in rows:
            for j in range(len(own.near)):
                own.near[j], own.near_distances[j] = out.neighbors[row, j], out.distances[row, j]
            if sweep < _SWEEPS:
                fill_region_mass(graph, settings, work.mixture, own)
                for j in range(len(own.near) + 1):
                    mass = strength * own.region_mass[j - 1] if j else 1 - strength
                    store_mass(out.local_mass[row], j, mass)
                continue
            node, weight = np.uint32(base + row), 1 + settings.reciprocal_weight
            count = add_local(work.mixture, np.intp(0), graph.neighbors, graph.local_mass, node, weight)
            smooth_state(graph, settings, work.mixture, count, own)
            for j in range(len(own.state_nodes)):
                out.state_nodes[row, j] = own.state_nodes[j]
                store_mass(out.state_mass[row], j, own.state_mass[j])


def _link(
    graph: LiveGraph,
    constants: StateSettings,
    settings: BuildSettings,
    work: _Work,
    rows: Array,
    out: DeltaGraph,
) -> None:
    """Link each of ``rows`` with its ℓ nearest, and with the other base neighbours that would have asked for it."""
    neighbors, distances = out.neighbors[rows], out.distances[rows]
    transport, reaches = np.empty(neighbors.shape, np.float32), np.empty(neighbors.shape, np.float32)
    _measure_links(graph, work.transport, rows, out, transport, reaches)
    asks, asked_back = np.arange(neighbors.shape[1]) < settings.links, distances <= reaches
    linked = asks | (asked_back & (neighbors < len(graph.vectors[0])))
    if settings.transport == "exact":
        for row, targets, wanted, costs in zip(rows, neighbors, linked, transport, strict=True):
            state = out.state_nodes[row], out.state_mass[row]
            costs[wanted] = exact_costs(
                graph.points, *state, graph.state_nodes, graph.state_mass, targets[wanted]
            )
    costs = np.empty(transport.size, np.float32)
    link_costs(constants.link_cost, transport.ravel(), distances.ravel(), (asks != asked_back).ravel(), costs)
    out.link_costs[rows] = np.where(linked, costs.reshape(linked.shape), np.inf)


@checked_kernel
def _measure_links(
    graph: LiveGraph, work: Transport, rows: Array, out: DeltaGraph, transport: Array, reaches: Array
) -> None:
    """For each neighbour of each of ``rows``: the relaxed W₁ to it, and its link radius r_ℓ."""
    for i in range(len(rows)):
        nodes, mass, targets = out.state_nodes[rows[i]], out.state_mass[rows[i]], out.neighbors[rows[i]]
        relaxed_costs(
            graph.points, work, nodes, mass, graph.state_nodes, graph.state_mass, targets, transport[i]
        )
        for j in range(len(targets)):
            reaches[i, j] = row_of(graph.radii, targets[j])[LINK_RADIUS]

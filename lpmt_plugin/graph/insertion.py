"""Adds nodes to the delta's graph. The base is never changed.

An added node gets its k₁ nearest among base and delta. Its local distribution is the diffusion's update for one row,
p̂_i = (1 − α)·δ_i + α·p̂_q, with p̂_q as in ``attachment``; a few sweeps let added nodes shape each other's. Its state
and the costs of its links then follow the formulas of the build. An earlier added node whose list gains a new
neighbour is worked out again, so rows that arrive one at a time end up much as if they had arrived together.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lpmt_plugin.graph.attachment import Attachment, StateSettings, fill_region_mass, smooth_state
from lpmt_plugin.graph.base_graph import LINK_RADIUS, Graph, Measurements, radius_ranks
from lpmt_plugin.graph.delta_search import DeltaSearch, list_neighbors
from lpmt_plugin.graph.diffusion import LEAST_RADIUS
from lpmt_plugin.graph.hubness import fill_spreads
from lpmt_plugin.graph.links import link_costs
from lpmt_plugin.graph.live_graph import ANCHORS, DeltaGraph, LiveGraph
from lpmt_plugin.graph.states import MASS_STEPS, Mixture, add_local, store_mass
from lpmt_plugin.graph.transport import Transport, transport_costs
from lpmt_plugin.kernels.arrays import Array, frozen, offsets_of, row_blocks
from lpmt_plugin.kernels.jit import checked_kernel
from lpmt_plugin.kernels.tables import take
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.settings import BuildSettings

_SWEEPS = 3
_STEP = 1024
"""How many nodes one call to a kernel takes, so that the caller can stop between two calls."""


class _Work(NamedTuple):
    """Scratch for working out one added node at a time."""

    mixture: Mixture
    transport: Transport
    attachment: Attachment


def insert_nodes(
    base: Graph,
    earlier: LiveGraph,
    delta: DeltaGraph,
    vectors: Array,
    nearest: Array,
    settings: BuildSettings,
    measurements: Measurements,
    executor: Executor,
) -> DeltaGraph:
    """A new delta with the distinct stored ``vectors`` appended, given their ``nearest`` base nodes (m, ≥ k₁).

    ``earlier`` is the graph of ``base`` and ``delta``. The vectors should come in ``insertion_order``.
    """
    first = len(delta.vectors)
    fresh = DeltaGraph.blank(base, len(vectors))._replace(vectors=vectors, anchors=nearest[:, :ANCHORS])
    out = DeltaGraph(*map(np.concatenate, zip(delta, fresh, strict=True)))
    graph = LiveGraph.of(base, earlier.whitening, out, earlier.added_links)
    listed = out.neighbors.shape[1]

    def in_steps(stage: str, count: int) -> Iterator[tuple[int, int]]:
        steps = row_blocks(count, _STEP)
        return executor.reported(stage, steps, len(steps))

    search = DeltaSearch.for_graph(graph, len(vectors))
    for start, stop in in_steps("delta: neighbours", len(vectors)):
        list_neighbors(graph, search, out, first, start, frozen(nearest[start:stop]))

    rows = np.flatnonzero(search.is_affected)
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
    # Nodes with one anchor lie close together, so in this order their neighbours tend to be in the cache.
    rows = rows[np.argsort(out.anchors[rows, 0], kind="stable")]
    _embed(graph, constants, work, settings.diffusion_strength, rows, out)
    for start, stop in in_steps("delta: links", len(rows)):
        _link(graph, constants, settings, work, rows[start:stop], out)
    return DeltaGraph(*map(frozen, out))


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
    neighbors = out.neighbors[rows]
    distances = out.distances[rows]
    asks = np.arange(neighbors.shape[1]) < settings.links
    asked_back = distances <= take(graph.radii, neighbors.ravel())[:, LINK_RADIUS].reshape(neighbors.shape)
    linked = asks | (asked_back & (neighbors < len(graph.vectors[0])))
    nodes = len(graph.vectors[0]) + rows
    states = graph.state_nodes, graph.state_mass
    offsets = offsets_of(np.count_nonzero(linked, axis=1))
    is_exact = settings.transport == "exact"
    transport = transport_costs(
        graph.points, work.transport, *states, nodes, offsets, neighbors[linked], is_exact
    )
    costs = np.full(neighbors.shape, np.inf, np.float32)
    own = np.empty_like(transport)
    link_costs(
        constants.link_cost, *map(frozen, (transport, distances[linked], (asks != asked_back)[linked])), own
    )
    costs[linked] = own
    out.link_costs[rows] = costs

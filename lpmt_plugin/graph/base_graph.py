"""Runs the index-time stages in order, and holds what a query needs from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.codes import stored_layout
from lpmt_plugin.ann.neighbors import Neighbors, intrinsic_dimension
from lpmt_plugin.constants import (
    EXPANSION_DIMENSION,
    HOP_EXPONENT_RANGE,
    HOP_EXPONENT_SCALE,
    MOST_EXPANSION_WEIGHT,
)
from lpmt_plugin.graph.diffusion import LEAST_RADIUS
from lpmt_plugin.graph.links import LinkCost, link_states
from lpmt_plugin.graph.noise import noise_threshold
from lpmt_plugin.graph.states import MASS_STEPS, embed_states, local_distributions
from lpmt_plugin.graph.whitened_search import project_all
from lpmt_plugin.graph.whitening import Points, Whitening
from lpmt_plugin.graph.whitening_fit import fit_whitening
from lpmt_plugin.kernels.arrays import Array, frozen
from lpmt_plugin.kernels.tables import table
from lpmt_plugin.runtime.executor import Block
from lpmt_plugin.runtime.workspace import Workspace
from lpmt_plugin.settings import BuildSettings

GRAPH_RADIUS, REGION_RADIUS, SMOOTHING_RADIUS, LINK_RADIUS = range(4)
"""The columns of ``Graph.radii``: r_k, r_k₁, r_{k₂−1} and r_ℓ."""


class Graph(NamedTuple):
    """The read-only arrays of an index of n distinct vectors, called nodes."""

    vectors: Array  # (n, d) float32, or their codes
    whitening_axes: Array  # (r, d) float32
    whitening_mean: Array  # (d,) float32
    whitening_coordinates: Array  # (n, r + 1) float32; (n, r) for the "walk" ranking
    neighbors: Array  # (n, k₁) uint32, ordered by whitened distance
    radii: Array  # (n, 4) float32
    spreads: Array  # (n, 2) float32; (n, 0) for the "walk" ranking
    local_mass: Array  # (n, k₁ + 1) float32: p̂; uint8 beside codes
    state_nodes: Array  # (n, s) uint32
    state_mass: Array  # (n, s) float32: p; likewise
    link_offsets: Array  # (n + 1,) int64
    link_targets: Array  # (links,) uint32
    link_costs: Array  # (links,) float32


@dataclass(frozen=True)
class Measurements:
    """The numbers that a build learned from the collection."""

    graph_weights: tuple[float, ...] = (1 / 3, 1 / 3, 1 / 3)
    typical_transport: float = 1.0
    typical_length: float = 1.0
    intrinsic_dimension: float = 1.0
    whitening_lift: float = 0.0
    noise_threshold: float = 0.0

    @property
    def expansion_weight(self) -> float:
        """w = (dimension/11)², at most 8."""
        return min((self.intrinsic_dimension / EXPANSION_DIMENSION) ** 2, MOST_EXPANSION_WEIGHT)

    @property
    def hop_exponent(self) -> float:
        """p = 7.3/√dimension, kept within 1.5 to 6."""
        lowest, highest = HOP_EXPONENT_RANGE
        return min(max(HOP_EXPONENT_SCALE / self.intrinsic_dimension**0.5, lowest), highest)

    def link_cost(self, settings: BuildSettings) -> LinkCost:
        return LinkCost(
            settings.direct_weight, settings.one_way_penalty, self.typical_transport, self.typical_length
        )


def build_graph(
    vectors: Array, plain: Neighbors, settings: BuildSettings, bounds: Sequence[Block], workspace: Workspace
) -> tuple[Graph, Measurements]:
    """Whitening, BCD, LSE and TMT, from distinct ``vectors`` (n, d) and their plain neighbour lists.

    Each stage runs in the parts whose nodes ``bounds`` gives.
    """
    is_merged = settings.ranking == "merged"
    if len(vectors) < 2:
        return _unlinked(vectors, settings), Measurements(whitening_lift=float(is_merged))
    plain = plain.first(settings.searched_neighbors)
    whitening, whitened = fit_whitening(vectors, plain, settings, bounds, workspace)
    neighbors = Neighbors(whitened.nodes, whitened.distances)
    dimension = intrinsic_dimension((neighbors if is_merged else plain).distances)
    nearest = plain.nodes[:, 0].copy()
    del plain

    local, beta = local_distributions(neighbors, bounds, settings, workspace)
    states = embed_states(neighbors.nodes, local, bounds, settings, workspace)
    coordinates = project_all(vectors, whitening, bounds, workspace)
    threshold = noise_threshold(vectors, coordinates, nearest, whitening) if is_merged else 0.0
    points = Points(table(vectors), table(coordinates), whitening.lift)
    links, link_cost = link_states(points, neighbors, states, bounds, settings, workspace)
    columns = radius_ranks(settings, neighbors.nodes.shape[1]) - 1
    radii = workspace.convert("radii", lambda rows: rows[:, columns].clip(LEAST_RADIUS), neighbors.distances)

    arrays = (
        vectors,
        whitening.axes,
        whitening.mean,
        coordinates,
        neighbors.nodes,
        radii,
        whitened.spreads,
        local,
    )
    typical = link_cost.typical_transport, link_cost.typical_length
    measurements = Measurements(tuple(beta.tolist()), *typical, dimension, whitening.lift, threshold)
    return Graph(*map(frozen, (*arrays, *states, *links))), measurements


def with_codes(
    graph: Graph, codes: Array, whitening: Whitening, bounds: Sequence[Block], workspace: Workspace
) -> Graph:
    """The graph with ``codes`` in place of its vectors.

    d_w² is a difference of two close numbers, so the coordinates are worked out again from the rounded vectors.
    """

    def in_steps(mass: Array) -> Array:
        return np.ceil(MASS_STEPS * mass).clip(0, MASS_STEPS).astype(np.uint8)

    return graph._replace(
        vectors=frozen(codes),
        whitening_coordinates=project_all(codes, whitening, bounds, workspace),
        local_mass=workspace.convert("codes", in_steps, graph.local_mass),
        state_mass=workspace.convert("codes", in_steps, graph.state_mass),
    )


def radius_ranks(settings: BuildSettings, listed: int) -> Array:
    """The rank of the neighbour whose distance gives each column of ``Graph.radii``, in lists of ``listed`` nodes."""
    ranks = (settings.graph_neighbors, listed, settings.smoothing_size - 1, settings.links)
    return np.clip(ranks, 1, listed)


def graph_layout(
    nodes: int, dimension: int, rank: int, links: int, settings: BuildSettings
) -> dict[str, tuple[tuple[int, ...], type]]:
    """The shape and type of each array of a ``Graph``."""
    listed, merged = min(settings.region_neighbors, max(nodes - 1, 0)), settings.ranking == "merged"
    width, kind = stored_layout(settings.codec, dimension)
    mass = np.uint8 if kind is np.int8 else np.float32
    return {
        "vectors": ((nodes, width), kind),
        "whitening_axes": ((rank, dimension), np.float32),
        "whitening_mean": ((dimension,), np.float32),
        "whitening_coordinates": ((nodes, rank + merged), np.float32),
        "neighbors": ((nodes, listed), np.uint32),
        "radii": ((nodes, 4), np.float32),
        "spreads": ((nodes, 2 * merged), np.float32),
        "local_mass": ((nodes, listed + 1), mass),
        "state_nodes": ((nodes, settings.state_size), np.uint32),
        "state_mass": ((nodes, settings.state_size), mass),
        "link_offsets": ((nodes + 1,), np.int64),
        "link_targets": ((links,), np.uint32),
        "link_costs": ((links,), np.float32),
    }


def _unlinked(vectors: Array, settings: BuildSettings) -> Graph:
    layout = graph_layout(len(vectors), vectors.shape[1], 0, 0, replace(settings, codec="float32"))
    arrays = {name: frozen(np.zeros(shape, dtype)) for name, (shape, dtype) in layout.items()}
    return Graph(**{**arrays, "vectors": frozen(vectors)})

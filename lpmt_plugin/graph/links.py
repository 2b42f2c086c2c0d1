"""The links of the Thermodynamic Markovian Transition (TMT; Luo et al. 2025), and what each costs.

Every row is linked with its ℓ nearest, both ways. With δ the direct weight,

    c_ij = ((1 − δ)·W₁(p_i, p_j)/c̄ + δ·d_w(i, j)) / d̄,   times the penalty if only one end lists the other

where d̄ is the median length of a link and c̄ = median(W₁)/d̄, so that a typical link costs about 1.
"""

from itertools import starmap
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lpmt_plugin.ann.neighbors import Neighbors
from lpmt_plugin.graph.diffusion import list_matrix, mirror_positions
from lpmt_plugin.graph.transport import Transport, exact_costs, relaxed_costs
from lpmt_plugin.graph.whitening import Points
from lpmt_plugin.kernels.arrays import Array, fill, frozen, row_blocks
from lpmt_plugin.kernels.jit import kernel
from lpmt_plugin.kernels.tables import Table, table
from lpmt_plugin.runtime.executor import Executor, Task
from lpmt_plugin.settings import BuildSettings


class LinkCost(NamedTuple):
    """The constants of a link's cost."""

    direct_weight: float
    one_way_penalty: float
    typical_transport: float  # the median W₁ of a link
    typical_length: float  # d̄


class Links(NamedTuple):
    """A symmetric graph in CSR form. A cost of zero is kept as a link."""

    offsets: Array  # (n + 1,) int64
    targets: Array  # (links,) uint32
    costs: Array  # (links,) float32, before the hop exponent


NO_LINKS = Links(*(frozen(np.zeros(0, kind)) for kind in (np.int64, np.uint32, np.float32)))


@kernel
def link_costs(link_cost: LinkCost, transport: Array, lengths: Array, one_way: Array, out: Array) -> None:
    """Fill ``out`` with the costs c from each link's W₁ and length."""
    for link in range(len(out)):
        cost = (1 - link_cost.direct_weight) * transport[link] / link_cost.typical_transport
        cost += link_cost.direct_weight * lengths[link] / link_cost.typical_length
        out[link] = cost * (link_cost.one_way_penalty if one_way[link] else 1.0)


def link_states(
    vectors: Array,
    coordinates: Array,
    lift: float,
    neighbors: Neighbors,
    state_nodes: Array,
    state_mass: Array,
    settings: BuildSettings,
    executor: Executor,
) -> tuple[Links, LinkCost]:
    """Link the rows and work out each link's cost. Each pair is solved once, by its lower row."""
    lengths, one_way = _pairs(*(each[:, : settings.links] for each in neighbors))
    mirror = mirror_positions(lengths)
    upward = mirror > np.arange(lengths.nnz, dtype=mirror.dtype)
    pair_offsets = np.concatenate(
        [[0], np.add.reduceat(upward, lengths.indptr[:-1], dtype=np.int32).cumsum()]
    )
    targets, pair_lengths = lengths.indices.astype(np.uint32), lengths.data[upward]
    offsets = lengths.indptr.astype(np.int64)
    del lengths

    blocks, upward_targets = row_blocks(len(vectors)), targets[upward]

    def task(start: int, stop: int) -> Task:
        own = pair_offsets[start : stop + 1].astype(np.int64)
        pairs = start, own - own[0], upward_targets[own[0] : own[-1]]
        arrays = (*pairs, vectors, coordinates, state_nodes, state_mass)
        return *(_narrowed(*arrays) if executor.machines else arrays), lift, settings.transport == "exact"

    parts = executor.map_small("links", _transport_block, starmap(task, blocks), len(blocks))
    transport = fill(np.empty_like(pair_lengths), parts)
    link_cost = LinkCost(
        settings.direct_weight, settings.one_way_penalty, _typical(transport), _typical(pair_lengths)
    )

    pair_costs = np.empty_like(transport)
    link_costs(link_cost, transport, pair_lengths, one_way[upward], pair_costs)
    del transport, pair_lengths, one_way
    costs = np.empty(len(targets), np.float32)
    costs[upward] = costs[mirror[upward]] = pair_costs
    return Links(offsets, targets, costs), link_cost


def _pairs(nodes: Array, distances: Array) -> tuple[csr_array, Array]:
    """The lists' lengths as a symmetric matrix, and which of its entries only one end asked for."""
    asked = list_matrix(nodes, np.ones(nodes.shape, np.int8))
    one_way = (asked + asked.T).data == 1
    del asked
    # Sparse operations drop zeros, and a length can round to zero.
    listed = list_matrix(nodes, distances.clip(np.finfo(np.float32).tiny))
    return listed.maximum(listed.T), one_way


def _typical(values: Array) -> float:
    """The median of the positive values, or 1. In small closed clusters most states are identical."""
    positive = values[values > np.finfo(np.float32).tiny]
    return float(np.median(positive)) if len(positive) else 1.0


def _narrowed(
    start: int, offsets: Array, targets: Array, vectors: Array, coordinates: Array, nodes: Array, mass: Array
) -> Task:
    """A block's arguments with only the rows that it reads, renumbered in their order, to send to another machine."""
    owners = np.union1d(np.arange(start, start + len(offsets) - 1), targets)
    read, renumbered = np.unique(nodes[owners], return_inverse=True)
    own_targets, own_nodes = np.searchsorted(owners, targets), renumbered.reshape(len(owners), -1)
    pairs = int(np.searchsorted(owners, start)), offsets, own_targets.astype(np.uint32)
    return *pairs, vectors[read], coordinates[read], own_nodes.astype(np.uint32), mass[owners]


def _transport_block(
    start: int,
    offsets: Array,
    targets: Array,
    vectors: Array,
    coordinates: Array,
    nodes: Array,
    mass: Array,
    lift: float,
    exact: bool,
) -> Array:
    points, states = Points(table(vectors), table(coordinates), lift), (table(nodes), table(mass))
    if exact:
        groups = enumerate(np.split(targets, offsets[1:-1]), start)
        return np.concatenate(
            [exact_costs(points, nodes[row], mass[row], *states, group) for row, group in groups]
        )
    out = np.empty(len(targets), np.float32)
    _relaxed_block(
        start, points, Transport.for_states(len(vectors), nodes.shape[1]), *states, offsets, targets, out
    )
    return out


@kernel
def _relaxed_block(
    start: int,
    points: Points,
    work: Transport,
    nodes: Table,
    mass: Table,
    offsets: Array,
    targets: Array,
    out: Array,
) -> None:
    for row in range(len(offsets) - 1):
        first, last = offsets[row], offsets[row + 1]
        relaxed_costs(
            points,
            work,
            nodes[0][start + row],
            mass[0][start + row],
            nodes,
            mass,
            targets[first:last],
            out[first:last],
        )

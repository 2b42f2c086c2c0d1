"""The links of the Thermodynamic Markovian Transition (TMT; Luo et al. 2025), and what each costs.

Every row is linked with its ℓ nearest, both ways. With δ the direct weight,

    c_ij = ((1 − δ)·W₁(p_i, p_j)/c̄ + δ·d_w(i, j)) / d̄,   times the penalty if only one end lists the other

where d̄ is the median length of a link and c̄ = median(W₁)/d̄, so that a typical link costs about 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lpmt_plugin.ann.neighbors import Neighbors
from lpmt_plugin.graph.diffusion import list_matrix, mirror_positions
from lpmt_plugin.graph.parts import Margins, Part
from lpmt_plugin.graph.transport import Transport, transport_costs
from lpmt_plugin.graph.whitening import Points
from lpmt_plugin.kernels.arrays import Array, fill, frozen, offsets_of, row_blocks
from lpmt_plugin.kernels.jit import kernel
from lpmt_plugin.kernels.tables import table
from lpmt_plugin.runtime.executor import Block, Executor, Task
from lpmt_plugin.runtime.workspace import Arrays, Workspace
from lpmt_plugin.settings import BuildSettings

_MOST_SAMPLED_LINKS = 2**20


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
    points: Points,
    neighbors: Neighbors,
    states: Arrays,
    bounds: Sequence[Block],
    settings: BuildSettings,
    workspace: Workspace,
) -> tuple[Links, LinkCost]:
    """Link the rows and work out each link's cost, given the nodes and the masses of their ``states``."""
    margins = Margins(bounds, neighbors.nodes[:, : settings.links], settings.links)

    def task_of(number: int) -> Task:
        part = margins.part(number).widened(states[0])
        arrays = part.select(points.vectors[0], points.coordinates[0], *neighbors, *states)
        return part, *arrays, points.lift, settings

    degrees, targets, transport, lengths, one_way = workspace.run("links", _link_part, task_of, len(bounds))
    link_cost = LinkCost(
        settings.direct_weight, settings.one_way_penalty, _typical(transport), _typical(lengths)
    )
    blocks = [slice(*block) for block in row_blocks(len(targets), 2**18)]

    def costs_of(number: int) -> Arrays:
        block = blocks[number]
        costs = np.empty_like(transport[block])
        link_costs(link_cost, transport[block], lengths[block], one_way[block], costs)
        return [costs]

    (costs,) = workspace.write("link costs", costs_of, len(blocks))
    return Links(offsets_of(degrees, workspace.folder), targets, costs), link_cost


def _link_part(
    part: Part,
    vectors: Array,
    coordinates: Array,
    nodes: Array,
    distances: Array,
    state_nodes: Array,
    state_mass: Array,
    lift: float,
    settings: BuildSettings,
    executor: Executor,
) -> Arrays:
    """The own rows' numbers of links; and each link's target, W₁, length, and whether only one end asked for it.

    Each pair is solved by its lower row, so two parts give the same cost to a link between them.
    """
    asked = part.renumbered(nodes[:, : settings.links])
    lengths, one_way = _pairs(asked, distances[:, : settings.links])
    own = slice(lengths.indptr[part.start], lengths.indptr[part.stop])
    mirror = mirror_positions(lengths)
    is_solved = np.zeros(lengths.nnz, np.bool_)
    is_solved[np.minimum(mirror[own], np.arange(own.start, own.stop, dtype=mirror.dtype))] = True
    offsets = offsets_of(is_solved)[lengths.indptr]
    targets = lengths.indices.astype(np.uint32)

    shared = offsets, targets[is_solved], vectors, coordinates, part.renumbered(state_nodes), state_mass
    blocks = executor.map(
        "links", _transport_block, row_blocks(part.stop), *shared, lift, settings.transport == "exact"
    )
    transport = np.empty(lengths.nnz, np.float32)
    transport[is_solved] = transport[mirror[is_solved]] = fill(np.empty(offsets[-1], np.float32), blocks)
    degrees = np.diff(lengths.indptr)[part.own].astype(np.uint32)
    return degrees, part.members[targets[own]], transport[own], lengths.data[own], one_way[own]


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
    sample = values[:: len(values) // _MOST_SAMPLED_LINKS + 1]
    positive = sample[sample > np.finfo(np.float32).tiny]
    return float(np.median(positive)) if len(positive) else 1.0


def _transport_block(
    start: int,
    stop: int,
    offsets: Array,
    targets: Array,
    vectors: Array,
    coordinates: Array,
    nodes: Array,
    mass: Array,
    lift: float,
    exact: bool,
) -> Array:
    """W₁ from each of the rows ``start:stop`` to each of its ``targets``."""
    points = Points(table(vectors), table(coordinates), lift)
    states = table(nodes), table(mass)
    targets = targets[offsets[start] : offsets[stop]]
    offsets = offsets[start : stop + 1] - offsets[start]
    work = Transport.for_states(len(vectors), nodes.shape[1])
    return transport_costs(points, work, *states, np.arange(start, stop), offsets, targets, exact)

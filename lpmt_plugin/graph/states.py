"""Locality State Embedding (LSE; Luo et al. 2025): each row becomes a short distribution over rows.

p̂_i = F_i restricted to the reciprocal neighbours R(i, k₁), normalised
p_i ∝ Σ_{j ∈ N(i, k₂−1)} (1 + κ·[j ∈ R(i, k₂−1)])·p̂_j,   the s largest entries kept
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.neighbors import Neighbors, reciprocal
from lpmt_plugin.graph.diffusion import affinity_graphs, diffuse
from lpmt_plugin.graph.parts import Margins, Part, own_part
from lpmt_plugin.kernels.arrays import Array, join_each
from lpmt_plugin.kernels.containers import insert_unique, offer
from lpmt_plugin.kernels.intrinsics import is_integer_array
from lpmt_plugin.kernels.jit import checked_kernel, kernel
from lpmt_plugin.kernels.tables import Table, row_of, table
from lpmt_plugin.runtime.executor import Block, Executor, Task
from lpmt_plugin.runtime.workspace import Arrays, Workspace
from lpmt_plugin.settings import BuildSettings

MASS_STEPS = 255
"""Beside int8 vectors, p̂ and p are stored as uint8, in this many steps. Rounding is up, so that no mass is lost."""


class Mixture(NamedTuple):
    """Scratch for a weighted sum of sparse distributions."""

    slots: Array  # (n,) uint32
    members: Array  # (n,) uint32
    mass: Array  # (n,) float64, by slot

    @staticmethod
    def for_nodes(total: int) -> "Mixture":
        return Mixture(np.empty(total, np.uint32), np.empty(total, np.uint32), np.empty(total))


@checked_kernel
def add_mass(mixture: Mixture, count: int, node: int, mass: float) -> int:
    """Add mass on a node to a mixture of ``count`` nodes, and return the new count."""
    slot = insert_unique(mixture.slots, mixture.members, count, node)
    mixture.mass[slot] = mass + (mixture.mass[slot] if slot < count else 0.0)
    return max(count, slot + 1)


@checked_kernel
def add_local(mixture: Mixture, count: int, neighbors: Table, local: Table, node: int, weight: float) -> int:
    """Add weight·p̂_node, and return the new count."""
    listed, mass = row_of(neighbors, node), row_of(local, node)
    weight /= MASS_STEPS if is_integer_array(mass) else 1
    count = add_mass(mixture, count, node, weight * mass[0])
    for position in range(len(listed)):
        if mass[position + 1] > 0:
            count = add_mass(mixture, count, listed[position], weight * mass[position + 1])
    return count


@kernel
def store_mass(stored: Array, position: int, mass: float) -> None:
    stored[position] = min(np.ceil(MASS_STEPS * mass), MASS_STEPS) if is_integer_array(stored) else mass


@kernel
def keep_largest(mixture: Mixture, count: int, nodes: Array, mass: Array) -> None:
    """Write the heaviest entries, normalised. Unused places get mass 0."""
    for slot in range(count):
        offer(nodes, mass, min(slot, len(nodes)), mixture.members[slot], np.float32(-mixture.mass[slot]))
    kept, total = min(count, len(nodes)), 0.0
    for position in range(kept):
        total += mass[position]
    for position in range(len(nodes)):
        if position < kept:
            mass[position] /= total
        else:
            nodes[position], mass[position] = nodes[0], 0


def local_distributions(
    neighbors: Neighbors, bounds: Sequence[Block], settings: BuildSettings, workspace: Workspace
) -> tuple[Array, Array]:
    """p̂, shape (n, k₁ + 1): the mass on the row itself, then on each of its neighbours. And the graph weights β.

    Each part is diffused together with its margin, and learns its own β. Their mean is returned.
    """
    margins = Margins(bounds, neighbors.nodes, neighbors.nodes.shape[1])

    def task_of(number: int) -> Task:
        part = margins.part(number)
        return part, *part.select(*neighbors), settings

    local, betas = workspace.run("diffusion", _diffuse_part, task_of, len(bounds))
    return local, np.average(betas, axis=0, weights=[stop - start for start, stop in bounds])


def _diffuse_part(
    part: Part, nodes: Array, distances: Array, settings: BuildSettings, executor: Executor
) -> tuple[Array, Array]:
    nodes = part.renumbered(nodes)
    graphs = affinity_graphs(Neighbors(nodes, distances), min(settings.graph_neighbors, nodes.shape[1]))
    schedule = settings.diffusion_strength, settings.diffusion_rounds, settings.diffusion_steps
    similarity, beta = diffuse(graphs, nodes, *schedule, executor)
    del graphs
    local = np.empty((len(nodes), nodes.shape[1] + 1), np.float32)
    dense_row = np.zeros(len(nodes), np.float32)
    _gather(similarity.indptr, similarity.indices, similarity.data, nodes, dense_row, local)
    local[:, 1:] *= reciprocal(nodes, nodes.shape[1])
    local /= local.sum(axis=1, keepdims=True)
    return local[part.own], beta[None]


@kernel
def _gather(
    offsets: Array, columns: Array, values: Array, nodes: Array, dense_row: Array, out: Array
) -> None:
    for row in range(len(nodes)):
        for entry in range(offsets[row], offsets[row + 1]):
            dense_row[columns[entry]] = values[entry]
        out[row, 0] = dense_row[row]
        for position in range(nodes.shape[1]):
            out[row, position + 1] = dense_row[nodes[row, position]]


def embed_states(
    nodes: Array, local: Array, bounds: Sequence[Block], settings: BuildSettings, workspace: Workspace
) -> Arrays:
    """The states p: their nodes (n, s) and masses (n, s), heaviest first."""

    def task_of(number: int) -> Task:
        part = own_part(bounds[number]).widened(nodes[:, : settings.smoothing_size - 1]).widened(nodes)
        return part, *part.select(nodes, local), settings

    return workspace.run("states", _embed_part, task_of, len(bounds))


def _embed_part(
    part: Part, nodes: Array, local: Array, settings: BuildSettings, executor: Executor
) -> Arrays:
    nodes = part.renumbered(nodes)
    is_reciprocal = reciprocal(nodes, min(settings.smoothing_size - 1, nodes.shape[1]))
    weights = 1 + settings.reciprocal_weight * np.hstack([np.ones((len(nodes), 1)), is_reciprocal])
    blocks = executor.map("states", _state_block, part.blocks(), nodes, local, weights, settings.state_size)
    state_nodes, state_mass = join_each(blocks, part.stop - part.start)
    return part.members[state_nodes], state_mass


def _state_block(
    start: int, stop: int, nodes: Array, local: Array, weights: Array, size: int
) -> tuple[Array, Array]:
    out = np.empty((stop - start, size), np.uint32), np.empty((stop - start, size), np.float32)
    _smooth(start, table(nodes), table(local), weights, Mixture.for_nodes(len(nodes)), *out)
    return out


@kernel
def _smooth(
    start: int,
    nodes: Table,
    local: Table,
    weights: Array,
    mixture: Mixture,
    out_nodes: Array,
    out_mass: Array,
) -> None:
    for row in range(start, start + len(out_nodes)):
        count = 0
        for position in range(weights.shape[1]):
            source = np.uint32(row) if position == 0 else nodes[0][row, position - 1]
            count = add_local(mixture, count, nodes, local, source, weights[row, position])
        keep_largest(mixture, count, out_nodes[row - start], out_mass[row - start])

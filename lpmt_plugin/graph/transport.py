"""W₁ between two states, with the distance between their nodes as ground cost: d_w, or d for the "walk" ranking.

Mass that both states share is cancelled first, which leaves W₁ as it is. With remainders a and b,

    exact:    min over couplings π of Σ π_uv·d(u, v)
    relaxed:  max(Σ_u a_u·min_v d(u, v), Σ_v b_v·min_u d(u, v)),  a lower bound
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.distance_table import new_panel, new_table, squared_distance_table
from lpmt_plugin.graph.whitening import Points, whitened_from
from lpmt_plugin.kernels.arrays import Array, aligned, frozen
from lpmt_plugin.kernels.containers import insert_unique
from lpmt_plugin.kernels.intrinsics import is_integer_array
from lpmt_plugin.kernels.jit import checked_kernel, inlined_kernel, kernel
from lpmt_plugin.kernels.lanes import broadcast, first_lane, least, load, maximum, minimum
from lpmt_plugin.kernels.lanes_type import LANES
from lpmt_plugin.kernels.tables import Table, prefetch_from, row_of, take

RESIDUE = 1e-6
"""A remainder below this is rounding, and must not count as a destination."""

_GROUP = 16
"""How many targets share one table of ground distances."""


class Transport(NamedTuple):
    """Scratch for ``relaxed_costs``."""

    slots: Array  # (n,) uint32
    members: Array  # (m,) uint32: the source's nodes, then the others of a group's targets
    ground: Array  # float32, by member and source node: their distance
    damped: Array  # likewise, for the coordinates
    panel: Array
    takers: Array  # (s,) uint32: the members at which a target has more mass than the source
    deficits: Array  # (s,) float32: how much more
    closest: Array  # (s,) float32: from each taker to the nearest node that gives mass
    lengths: Array  # (s,) float32: N(source node)
    surplus: Array  # float32, by source node and padded beyond s: the mass that is left to give
    floor: Array  # as long: 0 where there is some, and otherwise infinity

    @staticmethod
    def for_states(total: int, size: int) -> "Transport":
        most, padded = (_GROUP + 1) * size, (size // LANES + 1) * LANES
        sets = np.empty(total, np.uint32), np.empty(most, np.uint32)
        tables = new_table(most, size), new_table(most, size), new_panel()
        lists = np.empty(size, np.uint32), *np.empty((3, size), np.float32), *aligned((2, padded), np.float32)
        return Transport._make([*sets, *tables, *lists])


@checked_kernel
def _insert_state(points: Points, work: Transport, count: int, nodes: Array, mass: Array) -> int:
    for position in range(len(nodes)):
        if mass[position] > 0 and insert_unique(work.slots, work.members, count, nodes[position]) == count:
            prefetch_from(points.vectors, nodes[position])
            if points.lift > 0:
                prefetch_from(points.coordinates, nodes[position])
            count += 1
    return count


@kernel
def _fill_ground(points: Points, work: Transport, count: int, sources: int) -> None:
    """Set ``work.ground`` for the first ``count`` members, of which the first ``sources`` are the source's."""
    squared_distance_table(points.vectors, work.members[:count], sources, work.panel, work.ground)
    if points.lift == 0:
        for member in range(count):
            for source in range(sources):
                work.ground[member, source] = np.sqrt(work.ground[member, source])
        return
    squared_distance_table(points.coordinates, work.members[:count], sources, work.panel, work.damped)
    for source in range(sources):
        work.lengths[source] = row_of(points.coordinates, work.members[source])[-1]
    for member in range(count):
        length, squared, damped = (
            row_of(points.coordinates, work.members[member])[-1],
            work.ground[member],
            work.damped[member],
        )
        for source in range(sources):
            squared[source] = whitened_from(squared[source], damped[source], length * work.lengths[source])


@inlined_kernel
def _unit_of(mass: Array) -> np.float32:
    """What makes a state sum to 1. One that is stored in whole steps may have a few more or fewer than it should."""
    if not is_integer_array(mass):
        return np.float32(1)
    total = np.float32(0)
    for steps in mass:
        total += np.float32(steps)
    return np.float32(1) / max(total, np.float32(1))


@kernel
def _relaxed_cost(work: Transport, sources: int, source_mass: Array, nodes: Array, mass: Array) -> float:
    source_unit, unit = _unit_of(source_mass), _unit_of(mass)
    for slot in range(sources):
        work.surplus[slot] = source_unit * source_mass[slot]
    for slot in range(sources, len(work.surplus)):
        work.surplus[slot] = 0
    takers = np.uintp(0)
    for position in range(len(nodes)):
        if mass[position] > 0:
            # A node outside the source uses the spare place after the source's, so that no branch is needed.
            slot = work.slots[nodes[position]]
            place = min(np.uintp(slot), np.uintp(sources))
            work.surplus[np.uintp(sources)] = 0
            work.surplus[place] -= unit * mass[position]
            work.takers[takers], work.deficits[takers] = slot, -work.surplus[place]
            work.closest[takers] = np.inf
            takers += np.uintp(work.deficits[takers] > RESIDUE)
    for slot in range(len(work.floor)):
        work.floor[slot] = 0 if work.surplus[slot] > RESIDUE else np.inf
    inflow, outflow, has_givers = 0.0, 0.0, False
    for first in range(0, sources, LANES):
        floor, nearest = load(work.floor, first), broadcast(np.float32(np.inf))
        for taker in range(takers):
            distances = maximum(load(work.ground[work.takers[taker]], first), floor)
            nearest = minimum(distances, nearest)
            work.closest[taker] = min(least(distances), work.closest[taker])
        givers = floor < 1
        has_givers |= givers != 0
        while givers:
            outflow += work.surplus[first + first_lane(givers)] * nearest[first_lane(givers)]
            givers &= givers - 1
    for taker in range(takers):
        inflow += work.deficits[taker] * work.closest[taker]
    return max(inflow, outflow) if has_givers and takers else 0.0


@checked_kernel
def relaxed_costs(
    points: Points,
    work: Transport,
    nodes: Array,
    mass: Array,
    all_nodes: Table,
    all_mass: Table,
    targets: Array,
    out: Array,
) -> None:
    """Set ``out[t]`` to the relaxed W₁ from the state (nodes, mass) to state ``targets[t]`` of the table."""
    for first in range(0, len(targets), _GROUP):
        last = min(first + _GROUP, len(targets))
        sources = count = _insert_state(points, work, np.intp(0), nodes, mass)
        for target in targets[first:last]:
            count = _insert_state(points, work, count, row_of(all_nodes, target), row_of(all_mass, target))
        _fill_ground(points, work, count, sources)
        for position in range(first, last):
            target = targets[position]
            out[position] = _relaxed_cost(
                work, sources, mass, row_of(all_nodes, target), row_of(all_mass, target)
            )


def exact_costs(
    points: Points, nodes: Array, mass: Array, all_nodes: Table, all_mass: Table, targets: Array
) -> Array:
    """The exact W₁ from the state (nodes, mass) to each of ``targets``, by POT's network simplex."""
    import ot

    out, work = np.zeros(len(targets), np.float32), Transport.for_states(0, len(nodes))
    for position, state in enumerate(zip(take(all_nodes, targets), take(all_mass, targets), strict=True)):
        support, slot = np.unique(np.concatenate([nodes, state[0]]), return_inverse=True)
        surplus = np.bincount(slot, np.concatenate([mass / mass.sum(), state[1] / -float(state[1].sum())]))
        gives, takes = surplus > RESIDUE, surplus < -RESIDUE
        if gives.sum() > len(nodes):
            raise IndexError("a state has negative mass")
        if gives.any() and takes.any():
            a, b = surplus[gives], -surplus[takes]
            members = np.concatenate([support[gives], support[takes]]).astype(np.uint32)
            work.members[: len(members)] = members
            _fill_ground(points, work, len(members), len(a))
            costs = work.ground[len(a) : len(members), : len(a)].T.astype(np.float64, order="C")
            out[position] = a.sum() * ot.emd2(a / a.sum(), b / b.sum(), costs)
    return out


def transport_costs(
    points: Points,
    work: Transport,
    nodes: Table,
    mass: Table,
    sources: Array,
    offsets: Array,
    targets: Array,
    is_exact: bool,
) -> Array:
    """W₁ from the state of each ``sources[i]`` to that of each of ``targets[offsets[i]:offsets[i + 1]]``."""
    if is_exact:
        lists = zip(take(nodes, sources), take(mass, sources), np.split(targets, offsets[1:-1]), strict=True)
        return np.concatenate(
            [exact_costs(points, own, weights, nodes, mass, others) for own, weights, others in lists]
        )
    out = np.empty(len(targets), np.float32)
    _relaxed_lists(points, work, nodes, mass, frozen(sources), frozen(offsets), frozen(targets), out)
    return out


@checked_kernel
def _relaxed_lists(
    points: Points,
    work: Transport,
    nodes: Table,
    mass: Table,
    sources: Array,
    offsets: Array,
    targets: Array,
    out: Array,
) -> None:
    for i in range(len(sources)):
        own = slice(offsets[i], offsets[i + 1])
        source = sources[i]
        relaxed_costs(
            points, work, row_of(nodes, source), row_of(mass, source), nodes, mass, targets[own], out[own]
        )

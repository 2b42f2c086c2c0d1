"""The match order: the chance P(i) that each of the query's seeds is its one right answer.

With n(x) = (x − x₁)/(x₁₆ − x₁) over the seeds, where x_j is the j-th smallest value,

    m(i) = n( ⅓·n(d(q,i)² − h(i)/4) + ⅔·n(d_w(q,i)² − h_w(i)/4 − 0.15·s(i)) )          P = softmax(−4·m)

h and h_w discount the collection's hubs. s(i), the mean of d_w(i,j)² over the seeds j, discounts what the seeds have
in common. The plain weight θ mixes n(d²) into m.

Some seeds are *certain*, and come first in plain order: a copy of the query; those that a noisy copy may have
come from; and all of them if the query is far from every row, since the graph then says nothing about where it lies.
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.constants import (
    COPY_RATIO,
    FAR_RATIO,
    HUB_DISCOUNT,
    NOISE_REACH,
    SCALE_RANK,
    SHARED_DISCOUNT,
    SHARPNESS,
    WHITENED_SHARE,
)
from lpmt_plugin.graph.attachment import Attachment
from lpmt_plugin.graph.hubness import PLAIN_SPREAD, WHITENED_SPREAD
from lpmt_plugin.graph.live_graph import LiveGraph
from lpmt_plugin.graph.members import Eligible, prefetch_rows
from lpmt_plugin.graph.near_copies import NearCopies, push_own_rows
from lpmt_plugin.graph.noise import damped_share
from lpmt_plugin.graph.whitening import whitened_distances
from lpmt_plugin.kernels.arrays import Array, aligned
from lpmt_plugin.kernels.containers import insert_sorted, offer, pack, priority_of
from lpmt_plugin.kernels.jit import checked_kernel, inlined_kernel, kernel
from lpmt_plugin.kernels.tables import row_of
from lpmt_plugin.ranking.centroid import Centroid, finish, sum_nodes
from lpmt_plugin.ranking.scoring import Blend


class LiveSeeds(NamedTuple):
    """The seeds that have a row, in plain order. m is the most seeds that a query has."""

    nodes: Array  # (m,) uint32
    distances: Array  # (m,) float32: d
    chances: Array  # (m,) float64: P
    costs: Array  # (3, m) float64, scratch
    measured: Array  # (3, m) float32, scratch
    smallest: Array  # (SCALE_RANK,) float64, scratch

    @staticmethod
    def for_seeds(count: int) -> "LiveSeeds":
        return LiveSeeds(
            nodes=np.empty(count, np.uint32),
            distances=np.empty(count, np.float32),
            chances=np.empty(count),
            costs=np.empty((3, count)),
            measured=np.empty((3, count), np.float32),
            smallest=aligned((SCALE_RANK,), np.float64),
        )


@inlined_kernel
def reference_value(work: LiveSeeds, values: Array) -> float:
    """x₁₆, or the largest of fewer values. ``work.smallest[0]`` is left as x₁."""
    work.smallest[:] = np.inf
    for j in range(len(values)):
        insert_sorted(work.smallest, np.float64(values[j]))
    return work.smallest[min(len(values), SCALE_RANK) - 1]


@kernel
def _normalise(work: LiveSeeds, values: Array) -> None:
    """Replace x with n(x)."""
    spread = max(reference_value(work, values) - work.smallest[0], 1e-30)
    for j in range(len(values)):
        values[j] = (values[j] - work.smallest[0]) / spread


@checked_kernel
def list_matches(
    live: Eligible, near_copies: NearCopies, query: Array, attached: Attachment, spare: Array, out: LiveSeeds
) -> int:
    """Copy the seeds that have a row, and return how many. The old version of an edited row must take no chance.

    A node of near-copies takes the distance of a row that is far nearer than the node, so that a copy is recognised.
    """
    count = np.intp(0)
    prefetch_rows(live, attached.seeds[: attached.seed_count[0]])
    for j in range(attached.seed_count[0]):
        node = attached.seeds[j]
        distance = attached.seed_distances[j]
        if push_own_rows(live, near_copies, query, pack(distance, node), np.intp(1), spare, np.intp(0)):
            own = priority_of(spare[0])
            count = offer(out.nodes, out.distances, count, node, own if 2 * own < distance else distance)
    return int(count)


@checked_kernel
def neighbor_distance(graph: LiveGraph, matches: LiveSeeds, count: int) -> float:
    """r: the mean √h of the first ``count`` matches, which is how far apart the rows around the query lie."""
    total = 0.0
    for j in range(count):
        total += np.sqrt(row_of(graph.spreads, matches.nodes[j])[PLAIN_SPREAD])
    return max(total / max(count, 1), 1e-12)


@checked_kernel
def count_certain(
    graph: LiveGraph, blend: Blend, query: Array, coordinates: Array, matches: LiveSeeds, count: int
) -> tuple[int, bool]:
    """How many of the first ``count`` matches are certain, and whether that is only because the query is far."""
    nearest, distances = matches.nodes[0], matches.distances
    if count == 0:
        return 0, False
    if distances[0] <= COPY_RATIO * distances[min(count - 1, 1)]:
        copies = 1
        while copies < count and distances[copies] == 0:
            copies += 1
        return copies, False
    if count == 1:
        return 1, True
    if not blend.guard:
        return 0, False
    excess = -count * FAR_RATIO * neighbor_distance(graph, matches, count)
    for j in range(count):
        excess += distances[j]
    if excess > 0:
        return count, True
    row = row_of(graph.vectors, nearest)
    share = damped_share(
        graph.whitening, query, coordinates, row, row_of(graph.whitening_coordinates, nearest)
    )
    certain, reach = 0, distances[0] * np.sqrt(1 + NOISE_REACH / len(graph.whitening.mean))
    while share < blend.noise_threshold and certain < count and distances[certain] <= reach:
        certain += 1
    return certain, False


@checked_kernel
def fill_chances(
    graph: LiveGraph,
    blend: Blend,
    centroid: Centroid,
    query: Array,
    own: Array,
    matches: LiveSeeds,
    start: int,
    stop: int,
) -> None:
    """Set P for the matches ``start:stop``, which are not empty. ``own`` are the query's coordinates."""
    nodes, chances = matches.nodes[start:stop], matches.chances[start:stop]
    plain, cost, other = (
        matches.costs[0][start:stop],
        matches.costs[1][start:stop],
        matches.costs[2][start:stop],
    )
    whitened, shared, spare = matches.measured[0], matches.measured[1], matches.measured[2]
    # The mean of d_w(i,j)² over j is a constant plus ‖mean z‖ times the squared distance from the centroid.
    length = finish(graph.whitening, centroid, sum_nodes(graph.points, nodes, centroid))
    whitened_distances(graph.points, nodes, centroid.vector, centroid.coordinates, spare, shared)
    whitened_distances(graph.points, nodes, query, own, spare, whitened)
    for j in range(len(nodes)):
        spreads = row_of(graph.spreads, nodes[j])
        plain[j] = np.float64(matches.distances[start + j]) ** 2
        cost[j] = plain[j] - HUB_DISCOUNT * spreads[PLAIN_SPREAD]
        other[j] = np.float64(whitened[j]) ** 2 - HUB_DISCOUNT * spreads[WHITENED_SPREAD]
        other[j] -= SHARED_DISCOUNT * length * shared[j] ** 2
    for values in (plain, cost, other):
        _normalise(matches, values)
    for j in range(len(nodes)):
        cost[j] += WHITENED_SHARE * (other[j] - cost[j])
        cost[j] += (1 - blend.walk_weight) * (plain[j] - cost[j])
    _normalise(matches, cost)
    total = 0.0
    for j in range(len(nodes)):
        # An exponent that underflowed would lose the order of the last matches.
        chances[j] = np.exp(-SHARPNESS * min(cost[j], 20 + np.log1p(cost[j])))
        total += chances[j]
    if not total < np.inf:
        raise IndexError("a stored vector or spread is not a number")
    for j in range(len(nodes)):
        chances[j] /= total

"""Finds a query's seeds: its nearest nodes in the base and the delta, by plain distance."""

import numpy as np

from lpmt_plugin.ann.distances import fill_distances
from lpmt_plugin.graph.live_graph import LiveGraph
from lpmt_plugin.graph.states import Mixture
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.containers import insert_unique, offer
from lpmt_plugin.kernels.jit import checked_kernel
from lpmt_plugin.kernels.tables import Table, row_of

_UNREAD, _ADDED_LINKS_READ, _ALL_READ = 0.0, 1.0, 2.0


@checked_kernel
def _consider(
    vectors: Table,
    seen: Mixture,
    spare: Array,
    count: int,
    query: Array,
    nodes: Array,
    seeds: Array,
    distances: Array,
) -> int:
    """Offer the nodes that were not seen yet as seeds, and return how many have been seen."""
    first = count
    for node in nodes:
        if insert_unique(seen.slots, seen.members, count, node) == count:
            seen.mass[count] = _UNREAD
            count += 1
    fill_distances(vectors, seen.members[first:count], query, spare)
    for slot in range(first, count):
        offer(seeds, distances, min(slot, len(seeds)), seen.members[slot], spare[slot - first])
    return count


@checked_kernel
def find_seeds(
    graph: LiveGraph, seen: Mixture, spare: Array, query: Array, starts: Array, seeds: Array, distances: Array
) -> int:
    """Fill ``seeds`` and their ``distances`` by a local search from at least one start node, and return how many.

    The search reads the neighbour list of the nearest node, which recovers neighbours that an approximate search
    missed, and further lists while it has too few seeds. It also reads every seed's added links, which is how the
    nodes of the delta are found. ``seen.mass`` records what has been read of each node, and ``spare`` has
    room for a distance to each.
    """
    count = _consider(graph.vectors, seen, spare, np.intp(0), query, starts, seeds, distances)
    added = graph.added_links
    # The starts may be pushed out by added nodes before their turn comes, and one of them may be an anchor.
    for node in starts[: len(seeds) if len(added.offsets) else 0]:
        linked = added.targets[added.offsets[node] : added.offsets[node + 1]]
        seen.mass[seen.slots[node]] = _ADDED_LINKS_READ
        count = _consider(graph.vectors, seen, spare, count, query, linked, seeds, distances)
    position = 0
    while position < min(count, len(seeds) if len(added.offsets) or count < len(seeds) else 1):
        node = seeds[position]
        read = seen.mass[seen.slots[node]]
        if len(added.offsets) and read == _UNREAD:
            seen.mass[seen.slots[node]] = _ADDED_LINKS_READ
            nodes = added.targets[added.offsets[node] : added.offsets[node + 1]]
        elif (position == 0 or count < len(seeds)) and read != _ALL_READ:
            seen.mass[seen.slots[node]] = _ALL_READ
            nodes = row_of(graph.neighbors, node)
        else:
            position += 1
            continue
        count, position = _consider(graph.vectors, seen, spare, count, query, nodes, seeds, distances), 0
    if count < graph.neighbors[0].shape[1]:
        raise IndexError("a neighbour list repeats a node")
    return min(count, len(seeds))

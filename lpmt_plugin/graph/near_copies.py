"""The own vectors of rows that share a node with their near-copies. Such a node lies at their mean."""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.beam import MISSING
from lpmt_plugin.ann.distances import distances_to, squared_distance
from lpmt_plugin.graph.members import UNLIMITED, Eligible, push_rows
from lpmt_plugin.kernels.arrays import Array, frozen
from lpmt_plugin.kernels.containers import item_of, pack, priority_of, rise
from lpmt_plugin.kernels.jit import checked_kernel, inlined_kernel
from lpmt_plugin.kernels.tables import row_of


class NearCopies(NamedTuple):
    """Both arrays are empty if every row has its node's vector, as it has in most collections."""

    vectors: Array  # (m, d), stored as the nodes' vectors are
    row_slots: Array  # uint32 for each row of the base: its place in ``vectors``, or MISSING

    @staticmethod
    def none(stored: Array) -> "NearCopies":
        """Empty arrays that go with vectors of the type and width of ``stored``."""
        return NearCopies(frozen(stored[:0]), frozen(np.empty(0, np.uint32)))

    def own_vectors(self, rows: Array, of_nodes: Array) -> Array:
        """The stored vectors of ``rows``. ``of_nodes`` are those of their nodes, and are overwritten."""
        if len(self.row_slots):
            places, slots = self._find(rows)
            of_nodes[places] = self.vectors[slots]
        return of_nodes

    def own_distances(self, rows: Array, query: Array, of_nodes: Array) -> Array:
        """The distances of ``rows`` from a stored query. ``of_nodes`` are those of their nodes, and are overwritten."""
        if len(self.row_slots):
            places, slots = self._find(rows)
            of_nodes[places] = distances_to(self.vectors, query, slots)
        return of_nodes

    def _find(self, rows: Array) -> tuple[Array, Array]:
        """The places in ``rows`` of those that have a vector of their own, and the slots of those vectors."""
        places = np.flatnonzero((rows >= 0) & (rows < len(self.row_slots)))
        slots = self.row_slots[rows[places]]
        return places[slots != MISSING], slots[slots != MISSING]


@inlined_kernel
def push_own_rows(
    eligible: Eligible, near_copies: NearCopies, query: Array, entry: int, most: int, heap: Array, size: int
) -> int:
    """Push (own distance, row) for at least the ``most`` nearest eligible rows of a node, and return the new size.

    ``entry`` is the node's (distance, node).
    """
    if len(near_copies.row_slots) == 0:
        return push_rows(eligible, item_of(entry), priority_of(entry), most, heap, size)
    added = push_rows(
        eligible, item_of(entry), priority_of(entry), np.intp(UNLIMITED), heap[size:], np.intp(0)
    )
    _measure_own(near_copies, query, heap, size, size + added)
    return size + added


@checked_kernel
def _measure_own(near_copies: NearCopies, query: Array, heap: Array, start: int, stop: int) -> None:
    """Give the near-copies among the keys ``start:stop`` their own distances, and add all to ``heap[:start]``."""
    slots = near_copies.row_slots
    vectors = (near_copies.vectors, near_copies.vectors[:0])
    for place in range(start, stop):
        key = heap[place]
        row = item_of(key)
        if row < len(slots) and slots[row] != MISSING:
            key = pack(np.sqrt(squared_distance(query, row_of(vectors, slots[row]))), row)
        rise(heap, place, key)

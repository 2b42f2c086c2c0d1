"""The state of a best-first search: which nodes it has seen, and the nearest of them in order."""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.kernels.arrays import Array, aligned
from lpmt_plugin.kernels.containers import insert_sorted, item_of, pack, priority_of
from lpmt_plugin.kernels.intrinsics import prefetch
from lpmt_plugin.kernels.jit import inlined_kernel
from lpmt_plugin.kernels.lanes import first_lane, load
from lpmt_plugin.kernels.lanes_type import LANES

EMPTY = 2**63 - 1
"""Fills the places that have no node. It sorts last, and counts as expanded."""

_KEY_LANES = LANES // 2


class Shortlist(NamedTuple):
    """Scratch for a search. A node counts as seen if it bears the current mark, so clearing is rare."""

    marks: Array  # (n + 1,) uint8; the last is the current mark
    fresh: Array  # (n + 1,) uint32: the nodes that are to be measured next
    distances: Array  # (n + 1,) float32: their distances, or the squares of those
    spare: Array  # (n + 1,) float32, free for any caller's intermediate results
    keys: Array  # int64 of (distance, node, whether expanded), ascending

    @staticmethod
    def for_nodes(total: int, width: int) -> "Shortlist":
        lists = (np.empty(total + 1, kind) for kind in (np.uint32, np.float32, np.float32))
        return Shortlist._make(
            [np.zeros(total + 1, np.uint8), *lists, aligned((width + _KEY_LANES,), np.int64)]
        )


@inlined_kernel
def _padded(width: int) -> int:
    return (width + _KEY_LANES - 1) & -_KEY_LANES


@inlined_kernel
def restart(shortlist: Shortlist, width: int) -> None:
    """Begin a search that keeps the ``width`` ≥ 1 nearest nodes."""
    marks = shortlist.marks
    if marks[-1] == 255:
        for node in range(len(marks)):
            marks[node] = 0
    marks[-1] += 1
    for place in range(_padded(width)):
        shortlist.keys[place] = EMPTY


@inlined_kernel
def add_unseen(shortlist: Shortlist, count: int, node: int) -> int:
    """Mark a node, and add it to the ``count`` fresh ones if it had no mark. Returns their number."""
    marks, place = shortlist.marks, np.uintp(node)
    if place >= np.uintp(len(marks) - 1):
        raise IndexError("a node number lies outside the graph")
    mark = marks[np.uintp(len(marks) - 1)]
    shortlist.fresh[np.uintp(count)] = node
    count += marks[place] != mark
    marks[place] = mark
    return count


@inlined_kernel
def admit(
    shortlist: Shortlist, size: int, width: int, reach: float, count: int, offsets: Array, targets: Array
) -> int:
    """Add those of the ``count`` fresh nodes that lie within ``reach`` to the ``size`` listed ones.

    Returns the new size, which is at most ``width``. The links of each added node start to load.
    """
    for first in range(0, count, LANES):
        too_far = load(shortlist.distances, first, count - first) > np.float32(reach)
        taken = ~too_far & ((1 << min(count - first, LANES)) - 1)
        while taken:
            place = np.uintp(first + first_lane(taken))
            node, taken = shortlist.fresh[place], taken & (taken - 1)
            size = min(size + 1, width)
            insert_sorted(
                shortlist.keys[: _padded(size)], pack(shortlist.distances[place], 2 * np.int64(node))
            )
            if node < len(offsets):
                prefetch(targets, offsets[node])
                prefetch(targets, offsets[node] + 15)
    return size


@inlined_kernel
def distance_at(shortlist: Shortlist, place: int) -> np.float32:
    """The distance of a listed node, or infinity for an empty place."""
    key = shortlist.keys[np.uintp(place)]
    return np.float32(np.inf) if key == EMPTY else priority_of(key)


@inlined_kernel
def first_unexpanded(shortlist: Shortlist, limit: int) -> int:
    """The place of the nearest node whose links were not followed yet; ``limit`` or more if none lies before that."""
    for first in range(0, limit, _KEY_LANES):
        unexpanded = (load(shortlist.keys, first) & 1) < 1
        if unexpanded:
            return int(first + first_lane(unexpanded))
    return limit


@inlined_kernel
def node_at(shortlist: Shortlist, place: int) -> int:
    return item_of(shortlist.keys[np.uintp(place)]) >> 1


@inlined_kernel
def set_expanded(shortlist: Shortlist, place: int, expanded: bool) -> None:
    shortlist.keys[np.uintp(place)] = shortlist.keys[np.uintp(place)] & ~1 | expanded

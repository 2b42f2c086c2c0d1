"""The parts in which the local stages run. A task holds a part's own nodes and a *margin* of their neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.partition import NO_PART, rows_by_part
from lpmt_plugin.kernels.arrays import Array, frozen, row_blocks
from lpmt_plugin.runtime.executor import Block, Selection

_BLOCK = 2**14


class Part(NamedTuple):
    """The nodes that a task holds. It numbers them from 0, in the order of their numbers in the whole graph."""

    members: Array  # uint32, ascending
    start: int
    stop: int
    """``members[start:stop]`` are the part's own nodes."""

    @staticmethod
    def of(bounds: Block, members: Array) -> "Part":
        return Part(members, *np.searchsorted(members, bounds).tolist())

    @property
    def own(self) -> slice:
        return slice(self.start, self.stop)

    def blocks(self, size: int = 2048) -> list[Block]:
        """Blocks that cover the own nodes."""
        return [
            (self.start + start, self.start + stop)
            for start, stop in row_blocks(self.stop - self.start, size)
        ]

    def widened(self, lists: Array) -> "Part":
        """With every node that the members name in ``lists`` (n, k)."""
        if len(self.members) == len(lists):
            return self
        is_member = np.zeros(len(lists), np.bool_)
        is_member[self.members] = True
        for start, stop in row_blocks(len(self.members), _BLOCK):
            is_member[lists[self.members[start:stop]]] = True
        first = int(self.members[self.start])
        return Part.of((first, first + self.stop - self.start), np.flatnonzero(is_member).astype(np.uint32))

    def select(self, *arrays: Array) -> list[Array | Selection]:
        """The members' rows of each array, as arguments of a task."""
        return [each if len(each) == len(self.members) else Selection(each, self.members) for each in arrays]

    def renumbered(self, lists: Array) -> Array:
        """The members' lists in the task's numbers. A row names itself in place of a node that is not held."""
        if self.members[-1] == len(self.members) - 1 >= lists.max(initial=0):
            return lists
        places = lists - self.members[self.start] + np.uint32(self.start)
        rows, columns = np.nonzero((places < self.start) | (places >= self.stop))
        others = lists[rows, columns]
        found = np.searchsorted(self.members, others).clip(max=len(self.members) - 1)
        places[rows, columns] = np.where(self.members[found] == others, found, rows)
        return frozen(places)


def own_part(bounds: Block) -> Part:
    """A part with no margin."""
    return Part.of(bounds, np.arange(*bounds, dtype=np.uint32))


class Margins:
    """Gives each part the margin of the nodes that it lists, and of those that list it among their first ``back``."""

    def __init__(self, bounds: Sequence[Block], lists: Array, back: int) -> None:
        self._bounds = bounds
        self._lists = lists
        blocks = (self._other_parts(*block, back) for block in row_blocks(len(lists), _BLOCK))
        self._listers = rows_by_part(blocks if len(bounds) > 1 else (), len(bounds))

    def _other_parts(self, start: int, stop: int, back: int) -> Array:
        stops = np.array([stop for _, stop in self._bounds], np.uint32)
        parts = np.searchsorted(stops, self._lists[start:stop, :back], "right")
        homes = np.searchsorted(stops, np.arange(start, stop), "right")
        return np.where(parts == homes[:, None], NO_PART, parts)

    def part(self, number: int) -> Part:
        listed = own_part(self._bounds[number]).widened(self._lists).members
        members = np.sort(np.concatenate([listed, self._listers[number]]))
        return Part.of(self._bounds[number], members[np.append(True, members[1:] > members[:-1])])

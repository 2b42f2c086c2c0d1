"""Which rows a node stands for. Rows with identical vectors share one node."""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.kernels.arrays import Array, frozen
from lpmt_plugin.kernels.containers import item_of, pack, push
from lpmt_plugin.kernels.intrinsics import prefetch
from lpmt_plugin.kernels.jit import checked_kernel, inlined_kernel

UNLIMITED = 2**62
"""Stands for no limit on a number of rows or nodes."""

_NONE = frozen(np.empty(0, np.uint32))
NONE_DELETED = frozen(np.empty(0, np.bool_))


class Members(NamedTuple):
    """The rows of the base, which are numbered in the order of their ids."""

    row_nodes: Array  # (rows,) uint32
    node_offsets: Array  # (n + 1,) uint32, into node_rows
    node_rows: Array  # (rows,) uint32, ascending within a node

    @staticmethod
    def of(row_nodes: Array, nodes: int) -> "Members":
        offsets = np.zeros(nodes + 1, np.uint32)
        offsets[1:] = np.bincount(row_nodes, minlength=nodes)
        np.cumsum(offsets, out=offsets)
        arrays = (row_nodes, offsets, np.argsort(row_nodes, kind="stable"))
        return Members(*(frozen(array.astype(np.uint32, copy=False)) for array in arrays))


class Eligible(NamedTuple):
    """The rows that a walk may return: those of the base and the listed ones, unless they are deleted."""

    node_offsets: Array  # as in ``Members``; empty to leave the base's rows out
    node_rows: Array
    listed: Array  # int64 of (node, row), ascending
    deleted: Array  # bool for each row; empty if none is

    @staticmethod
    def of(
        rows: Array, nodes: Array, base: Members | None = None, deleted: Array = NONE_DELETED
    ) -> "Eligible":
        listed = nodes.astype(np.int64) << 32 | rows
        listed.sort()
        listed.flags.writeable = False
        return Eligible(*((_NONE, _NONE) if base is None else base[1:]), listed, deleted)


@inlined_kernel
def _first_listed(listed: Array, node: int) -> int:
    low, high = 0, len(listed)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if listed[middle] >> 32 < node else (low, middle)
    return low


@inlined_kernel
def may_have_rows(eligible: Eligible, node: int) -> bool:
    """False for a node that certainly has no eligible row, and so need not be scored."""
    if len(eligible.node_offsets):
        return True
    first = _first_listed(eligible.listed, node)
    return first < len(eligible.listed) and eligible.listed[first] >> 32 == node


@inlined_kernel
def prefetch_rows(eligible: Eligible, nodes: Array) -> None:
    """Start loading what ``push_rows`` will read of the base. The misses for several nodes then overlap."""
    for node in nodes:
        if node < len(eligible.node_offsets):
            prefetch(eligible.node_rows, eligible.node_offsets[node])


@checked_kernel
def push_rows(eligible: Eligible, node: int, priority: float, most: int, heap: Array, size: int) -> int:
    """Push (priority, row) for the first ``most`` eligible rows of a node, and return the heap's new size."""
    full, listed, deleted = size + most, eligible.listed, eligible.deleted
    if node + 1 < len(eligible.node_offsets):
        for position in range(eligible.node_offsets[node], eligible.node_offsets[node + 1]):
            if size == full:
                break
            row = eligible.node_rows[position]
            if len(deleted) == 0 or not deleted[row]:
                size = push(heap, size, pack(priority, row))
    low = _first_listed(listed, node)
    while size < full and low < len(listed) and listed[low] >> 32 == node:
        if len(deleted) == 0 or not deleted[item_of(listed[low])]:
            size = push(heap, size, pack(priority, item_of(listed[low])))
        low += 1
    return size


def rows_of_nodes(eligible: Eligible, nodes: Array, distances: Array, most: int) -> tuple[Array, Array]:
    """At most ``most`` eligible rows of each of ``nodes``, by distance and then by row, and their distances."""
    keys = np.empty(len(eligible.node_rows) + len(eligible.listed), np.int64)
    keys = np.sort(keys[: _push_each(eligible, nodes.astype(np.int64), distances, most, keys)])
    return keys & 0xFFFFFFFF, (keys >> 32).astype(np.int32).view(np.float32)


@checked_kernel
def _push_each(eligible: Eligible, nodes: Array, distances: Array, most: int, heap: Array) -> int:
    size = 0
    for i in range(len(nodes)):
        size = push_rows(eligible, nodes[i], distances[i], most, heap, np.intp(size))
    return size

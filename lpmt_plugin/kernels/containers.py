"""A heap, a sparse set and a short sorted list, on arrays that the caller owns."""

import numpy as np

from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.jit import checked_kernel, inlined_kernel, kernel
from lpmt_plugin.kernels.lanes import broadcast, load, maximum, minimum, shifted, store


@kernel
def pack(priority: float, item: int) -> int:
    """One int64 that sorts by priority, then item. Non-negative floats sort as their bits do."""
    return (np.int64(np.float32(priority).view(np.int32)) << 32) | np.int64(item)  # type: ignore[return-value]


@kernel
def priority_of(key: int) -> np.float32:
    return np.int32(key >> 32).view(np.float32)


@kernel
def item_of(key: int) -> int:
    return key & 0xFFFFFFFF


@kernel
def rise(heap: Array, hole: int, key: int) -> None:
    """Add a key to the min-heap ``heap[:hole]``, which must have room."""
    while hole > 0 and heap[np.uintp((hole - 1) >> 1)] > key:
        heap[np.uintp(hole)] = heap[np.uintp((hole - 1) >> 1)]
        hole = (hole - 1) >> 1
    heap[np.uintp(hole)] = key


@kernel
def push(heap: Array, size: int, key: int) -> int:
    """Add a key to the min-heap ``heap[:size]``, and return the new size."""
    if size == len(heap):
        raise IndexError("the heap is full")
    rise(heap, size, key)
    return size + 1


@kernel
def drop_first(heap: Array, size: int) -> int:
    """Remove ``heap[0]`` from a heap that is not empty, and return the new size.

    The hole sinks to a leaf before the last key rises into it, which needs no unpredictable branch.
    """
    size -= 1
    hole, child = 0, 1
    while child < size:
        child += heap[np.uintp(child + 1)] < heap[np.uintp(child)]
        heap[np.uintp(hole)] = heap[np.uintp(child)]
        hole, child = child, 2 * child + 1
    rise(heap, min(hole, size), heap[size])
    return size


@checked_kernel
def insert_unique(slots: Array, members: Array, count: int, node: int) -> int:
    """Return the node's position in the set ``members[:count]``; a result of ``count`` means it was added.

    ``slots`` has an entry for every node and is never cleared: an entry counts only if ``members`` points
    back at it (Briggs and Torczon 1993).
    """
    slot = slots[node]
    if slot < count and members[slot] == node:
        return np.int64(slot)  # type: ignore[return-value]
    slots[node] = count
    members[count] = node
    return count


@kernel
def offer(items: Array, keys: Array, count: int, item: int, key: float) -> int:
    """Keep the items with the smallest keys in ascending order, ties by item. Returns the new count."""
    position = count
    while position > 0 and (
        key < keys[position - 1] or (key == keys[position - 1] and item < items[position - 1])
    ):
        if position < len(items):
            items[position], keys[position] = items[position - 1], keys[position - 1]
        position -= 1
    if position < len(items):
        items[position], keys[position] = item, key
    return min(count + 1, len(items))


@inlined_kernel
def insert_sorted(keys: Array, key: float) -> None:
    """Add a key to ascending ones of its type, and drop the largest. They fill a whole number of vectors.

    Place i gets max(old_{i−1}, min(old_i, key)), which needs no branch.
    """
    earlier = broadcast(min(keys[0], key))
    for first in range(0, len(keys), len(earlier)):
        old = load(keys, first)
        store(keys, first, maximum(shifted(earlier, old), minimum(key, old)))
        earlier = old

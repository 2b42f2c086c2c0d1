"""Whether a store's vector is still the one that was indexed."""

import numpy as np

from lpmt_plugin.ann.codes import HEADER, check_of, scale_of
from lpmt_plugin.ann.distances import squared_distance
from lpmt_plugin.kernels.arrays import Array, frozen
from lpmt_plugin.kernels.intrinsics import is_integer_array
from lpmt_plugin.kernels.jit import checked_kernel, vector_kernel

_ROUNDING = 5e-7
"""A vector this close to the indexed one, relative to its size, was only normalised again, as Qdrant does."""


def are_same(indexed: Array, given: Array) -> Array:
    """Whether each stored vector of ``indexed`` (m, d) is the one in the same row of ``given``."""
    same = np.empty(len(indexed), np.bool_)
    _compare(frozen(indexed), frozen(given), same)
    return same


@checked_kernel
def _compare(indexed: Array, given: Array, same: Array) -> None:
    for i in range(len(same)):
        same[i] = not _differ(indexed[i], given[i])


@vector_kernel
def _differ(indexed: Array, given: Array) -> bool:
    if is_integer_array(indexed):
        # Rounding may move a few values by one step. The checks show a change that is smaller than a step.
        moved = abs(check_of(indexed) - check_of(given)) * np.sqrt(len(indexed) - HEADER)
        return bool(
            not (moved <= _ROUNDING and squared_distance(indexed, given) <= 8 * scale_of(indexed) ** 2)
        )
    gap = size = np.float32(0)
    for axis in range(len(indexed)):
        gap += abs(indexed[axis] - given[axis])
        size += abs(indexed[axis])
    return bool(not gap <= _ROUNDING * size)

"""A framework's similarity, which is a function of the store's plain distance, and its inverse for thresholds."""

from collections.abc import Callable
from numbers import Real
from typing import TypeAlias

from lpmt_plugin import InputError
from lpmt_plugin.store import Store

Similarity: TypeAlias = Callable[[float], float]

_FARTHEST = 1e30
_HALVINGS = 60


def rising_with_nearness(similarity: Similarity, store: Store) -> Similarity:
    """A framework's formula may take FAISS's inner product for a distance. The product itself is used then."""
    return float if store.convention == "dot" and similarity(0.75) <= similarity(0.25) else similarity


def max_distance_for(threshold: float, similarity: Similarity, store: Store) -> float:
    """The farthest plain distance that reaches the threshold. It bisects, since users may give any similarity."""
    if not isinstance(threshold, Real) or threshold != threshold:
        raise InputError(f"A threshold must be a number; got {threshold!r:.60}.")

    def distance(gap: float) -> float:
        return 1 - gap if store.convention == "dot" else gap

    near = 0.0
    far = 1.0
    while far < _FARTHEST and similarity(distance(far)) >= threshold:
        far *= 2
    for _ in range(_HALVINGS):
        middle = (near + far) / 2
        if similarity(distance(middle)) >= threshold:
            near = middle
        else:
            far = middle
    return distance(near or -1)  # if nothing passed, not even a copy of the query may

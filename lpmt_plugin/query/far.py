"""The distance beyond which a query is far from a row."""

import numpy as np

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.errors import reports_damage
from lpmt_plugin.kernels.arrays import evenly_spaced

_SAMPLED_NODES = 64
_SHARE = 0.7


@reports_damage
def far_distance(contents: Contents) -> float:
    """Between prepared vectors. It is infinite for a collection that is too small to tell."""
    stored = contents.collection.vectors
    if len(stored) < _SAMPLED_NODES:
        return np.inf
    nodes = evenly_spaced(len(stored), _SAMPLED_NODES)
    decode = contents.collection.codec.decode
    vectors = decode(stored[nodes])
    near = np.square(vectors - decode(stored[contents.graph.neighbors[nodes, 0]])).sum(axis=1)
    unrelated = np.square(vectors - np.roll(vectors, _SAMPLED_NODES // 2 - 1, axis=0)).sum(axis=1)
    return float(np.sqrt((1 - _SHARE) * np.median(near) + _SHARE * np.median(unrelated)))

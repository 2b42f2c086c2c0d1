"""Refuses a codec whose rounding would change which rows are neighbours."""

import numpy as np

from lpmt_plugin.ann.codes import Codec
from lpmt_plugin.ann.neighbors import Neighbors
from lpmt_plugin.errors import InputError
from lpmt_plugin.kernels.arrays import Array

_LARGEST_ERROR = 0.1
"""As a share of the distance to a node's last listed neighbour. Text embeddings have about 0.01."""


def check_rounding(codec: Codec, stored: Array, neighbors: Neighbors) -> None:
    """Raise ``InputError`` if a whole list's worth of the ``stored`` nodes are too coarse to be told apart."""
    listed = neighbors.distances.shape[1]
    if not codec.lossy or listed == 0:
        return
    radii = neighbors.distances[:, -1]
    # Rows that are far closer together than most are as good as copies, so their order matters little.
    errors = codec.rounding_errors(stored) / np.maximum(radii, np.median(radii))
    coarse = errors[errors > _LARGEST_ERROR]
    if len(coarse) >= listed:
        raise InputError(
            f"The int8 codec is too coarse for these vectors: it would move {len(coarse):,} of them by about "
            f"{np.median(coarse):.0%} of the distance to their neighbours. A dimension with far larger values than "
            "the others has this effect. Scale that dimension down, or use the float32 codec."
        )

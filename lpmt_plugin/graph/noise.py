"""Recognises a query that is a stored row plus noise. Plain distance is then the best guide to that row.

Rows differ from their neighbours mostly along the whitening's axes, and so do real queries. Noise has no such
preference. With x the nearest row and r = q − x, the damped share is ‖c(r)‖²/‖r‖². If q and x have the same length,
as under cosine, scaling has added a multiple of x to r, and that part is taken out first.
"""

import numpy as np

from lpmt_plugin.ann.codes import scale_of, values_of
from lpmt_plugin.constants import MOST_NOISY_ROWS, NOISE_DEVIATIONS
from lpmt_plugin.graph.whitening import Whitening
from lpmt_plugin.kernels.arrays import Array, evenly_spaced
from lpmt_plugin.kernels.intrinsics import is_integer_array
from lpmt_plugin.kernels.jit import vector_kernel

_SAMPLED_ROWS = 2048


@vector_kernel
def damped_share(
    whitening: Whitening, vector: Array, coordinates: Array, row: Array, row_coordinates: Array
) -> float:
    """The damped share of a stored vector beside a row, given the coordinates of both."""
    squared = along = length = 0.0
    values, row_values, scale, row_scale = values_of(vector), values_of(row), scale_of(vector), scale_of(row)
    for i in range(len(values)):
        own = row_scale * np.float32(row_values[i])
        difference, whole = scale * np.float32(values[i]) - own, own + whitening.centre[i]
        squared += difference * difference
        along += difference * whole
        length += whole * whole
    same_length = abs(squared + 2 * along) < (1e-2 if is_integer_array(row) else 1e-3) * length
    slope, damped = along / length if same_length else 0.0, 0.0
    for m in range(len(whitening.axes)):
        whole = row_coordinates[m] + whitening.centre_coordinates[m]
        damped += (coordinates[m] - row_coordinates[m] - slope * whole) ** 2
    return damped / max(squared - slope * along, 1e-30)


def noise_threshold(vectors: Array, coordinates: Array, nearest: Array, whitening: Whitening) -> float:
    """The damped share below which a difference counts as noise, given each row's ``nearest`` other row.

    It is four standard deviations above the mean for isotropic noise, unless more than a tenth of the rows would then
    count as noisy copies of their nearest. It is 0 if the rows' own differences cannot be told from noise.
    """
    dimension = whitening.axes.shape[1]
    damping = np.square(whitening.axes, dtype=np.float64).sum(axis=1)
    mean = damping.sum() / dimension
    deviation = np.sqrt(2 * max(np.square(damping).sum() / dimension - mean**2, 0) / (dimension + 2))
    own = [
        damped_share(
            whitening, vectors[row], coordinates[row], vectors[nearest[row]], coordinates[nearest[row]]
        )
        for row in evenly_spaced(len(vectors), _SAMPLED_ROWS)
    ]
    if np.median(own) < mean + NOISE_DEVIATIONS / 2 * deviation:
        return 0.0
    return float(min(mean + NOISE_DEVIATIONS * deviation, np.quantile(own, MOST_NOISY_ROWS)))

"""The whitened distance d_w, which damps the directions along which close neighbours differ most.

The map W shrinks r orthogonal axes by factors s_m, and keeps every other direction. With the coordinates
c(x)_m = √(1 − s_m²)·⟨axis_m, x⟩,

    ‖W·(a − b)‖² = d(a, b)² − ‖c(a) − c(b)‖²

so a row needs r numbers, and there is no second copy of the vectors. That is d_w² for the "walk" ranking. The "merged"
ranking also subtracts the collection's mean μ and normalises: z(x) = (W·(x − μ), lift)/N(x), with N(x) the length
of the numerator. N is kept as one more coordinate, and

    d_w(a, b)² = ‖z(a) − z(b)‖² = (‖W·(a − b)‖² − (N(a) − N(b))²) / (N(a)·N(b))
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.codes import scale_of, values_of
from lpmt_plugin.ann.distances import squared_distance, squared_distances
from lpmt_plugin.kernels.arrays import Array, frozen
from lpmt_plugin.kernels.jit import inlined_kernel, kernel, vector_kernel
from lpmt_plugin.kernels.tables import Table, row_of

_LEAST_KEPT = 0.005


class Whitening(NamedTuple):
    """The map as the kernels take it. They see a code as its vector less the codec's centre, and so μ is too."""

    axes: Array  # (r, d) float32: √(1 − s_m²)·axis_m
    mean: Array  # (d,) float32: μ
    mean_coordinates: Array  # (r,) float32: c(μ)
    centre: Array  # (d,) float32: the codec's, or zeros
    centre_coordinates: Array  # (r,) float32
    lift: float  # 0 if the vectors are not normalised

    @staticmethod
    def of(axes: Array, mean: Array, lift: float, centre: Array | None = None) -> "Whitening":
        def with_coordinates(point: Array) -> tuple[Array, Array]:
            return frozen(point), frozen((axes * point).sum(axis=1, dtype=np.float64).astype(np.float32))

        centre = np.zeros_like(mean) if centre is None else centre
        return Whitening(
            frozen(axes), *with_coordinates(mean - centre), *with_coordinates(centre), float(lift)
        )

    @property
    def width(self) -> int:
        """The number of coordinates of a vector."""
        return len(self.axes) + (self.lift > 0)


class Points(NamedTuple):
    """What d_w between any two nodes is worked out from."""

    vectors: Table
    coordinates: Table
    lift: float


@vector_kernel
def _four_dots(values: Array, w: Array, x: Array, y: Array, z: Array) -> tuple[np.float32, ...]:
    a = b = c = d = np.float32(0)
    for i in range(len(values)):
        value = np.float32(values[i])
        a, b, c, d = a + w[i] * value, b + x[i] * value, c + y[i] * value, d + z[i] * value
    return a, b, c, d


@kernel
def set_length(whitening: Whitening, vector: Array, coordinates: Array) -> None:
    """Set the last coordinate to N(vector), given the others."""
    squared = squared_distance(whitening.mean, vector) - squared_distance(
        whitening.mean_coordinates, coordinates
    )
    coordinates[-1] = np.sqrt(max(squared, 0.0) + whitening.lift**2)


@kernel
def project(whitening: Whitening, vector: Array, out: Array) -> None:
    """The coordinates of a vector. Rows and queries share this code, so equal vectors get the very same numbers."""
    axes, last, scale = whitening.axes, len(whitening.axes) - 1, scale_of(vector)
    for m in range(0, len(axes), 4):
        places = m, min(m + 1, last), min(m + 2, last), min(m + 3, last)
        dots = _four_dots(values_of(vector), axes[m], axes[places[1]], axes[places[2]], axes[places[3]])
        for j in range(4):
            out[places[j]] = scale * dots[j]
    if whitening.lift > 0:
        set_length(whitening, vector, out)


@inlined_kernel
def whitened_from(squared: np.float32, damped: np.float32, lengths: np.float32) -> np.float32:
    """d_w from d², the squared distance between the coordinates, and N(a)·N(b).

    No difference is damped below 0.07 of its length. The axes keep to that by themselves; the bound absorbs
    rounding, and keeps rows apart that lie on one ray from the mean.
    """
    return np.sqrt(max(squared - damped, np.float32(_LEAST_KEPT) * squared) / lengths)


@kernel
def whitened_distances(
    points: Points, nodes: Array, vector: Array, coordinates: Array, spare: Array, out: Array
) -> None:
    """Set ``out[j]`` to d_w between node ``nodes[j]`` and a vector with the given coordinates."""
    squared_distances(points.vectors, nodes, vector, out)
    squared_distances(points.coordinates, nodes, coordinates, spare)
    for j in range(len(nodes)):
        lengths = (
            coordinates[-1] * row_of(points.coordinates, nodes[j])[-1] if points.lift > 0 else np.float32(1)
        )
        out[j] = whitened_from(out[j], spare[j], lengths)

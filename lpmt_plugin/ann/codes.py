"""How an index stores its vectors: as they are, or as 8-bit codes in a quarter of the space.

A *code* is a row of int8 that holds a 12-byte header and then d whole numbers u. For the collection's centre m,

    x − m ≈ scale·u          scale = max|x − m| / 127

The header has the scale, ‖u‖², and a *check*: the product of the exact x with a fixed vector of length at most 1.
Two checks differ by no more than their vectors do, so they tell apart rows whose u are equal.

Kernels take a vector in either form, and see a code as the point scale·u. Queries are encoded as rows are.
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.kernels.arrays import Array, evenly_spaced, frozen
from lpmt_plugin.kernels.intrinsics import is_integer_array, read_word, write_word
from lpmt_plugin.kernels.jit import inlined_kernel, kernel, vector_kernel, view_kernel
from lpmt_plugin.runtime.workspace import Workspace

HEADER = 12
_SCALE, _SQUARES, _CHECK = range(3)

_GOLDEN_STEP, _HALF_TURN = 0x9E3779B9, 2**31


class Codec(NamedTuple):
    """Turns prepared float32 vectors into stored ones, and back."""

    centre: Array | None = None  # (d,) float32; None stores float32

    @staticmethod
    def fit(name: str, vectors: Array) -> "Codec":
        """Centring matters because some models give every vector the same few large values."""
        if name == "float32":
            return Codec()
        sample = vectors[evenly_spaced(len(vectors), 1024)]
        return Codec(frozen(np.median(sample, axis=0) if len(sample) else sample.sum(axis=0)))

    @property
    def lossy(self) -> bool:
        return self.centre is not None

    def encode(self, vectors: Array) -> Array:
        """The stored form of vectors (m, d)."""
        if self.centre is None:
            return vectors
        codes = np.empty((len(vectors), HEADER + len(self.centre)), np.int8)
        _encode(frozen(vectors), self.centre, codes)
        return codes

    def encode_all(self, vectors: Array, workspace: Workspace) -> Array:
        """``encode`` for a whole collection."""
        return workspace.convert("codes", self.encode, vectors) if self.lossy else frozen(vectors)

    def decode(self, stored: Array) -> Array:
        """The float32 vectors (m, d) that stored ones stand for."""
        if self.centre is None:
            return stored
        return stored[:, HEADER:] * _scales(stored)[:, None] + self.centre

    def rounding_errors(self, stored: Array) -> Array:
        """About how far each stored vector lies from the one that it stands for: scale·√(d/12) for a code."""
        if self.centre is None:
            return np.zeros(len(stored), np.float32)
        return _scales(stored) * np.sqrt(len(self.centre) / 12)


def _scales(codes: Array) -> Array:
    return codes[:, :4].copy().view(np.float32)[:, 0]


def stored_layout(name: str, dimension: int) -> tuple[int, type]:
    """The width and the type of a matrix of stored vectors."""
    return (dimension, np.float32) if name == "float32" else (HEADER + dimension, np.int8)


@view_kernel
def values_of(vector: Array) -> Array:
    """The numbers that ``scale_of`` multiplies."""
    return vector[HEADER * is_integer_array(vector) :]


@inlined_kernel
def scale_of(vector: Array) -> np.float32:
    return np.int32(read_word(vector, _SCALE)).view(np.float32) if is_integer_array(vector) else np.float32(1)


@inlined_kernel
def check_of(code: Array) -> np.float32:
    return np.int32(read_word(code, _CHECK)).view(np.float32)


@inlined_kernel
def squared_distance_from(a: Array, b: Array, product: int) -> np.float32:
    """‖a − b‖² for two codes, given the product of their u. It is exactly 0 only for equal vectors."""
    first, second, gap = np.float64(scale_of(a)), np.float64(scale_of(b)), check_of(a) - check_of(b)
    squares = first * first * read_word(a, _SQUARES) + second * second * read_word(b, _SQUARES)
    return np.float32(max(squares - 2 * (first * second * product), gap * gap))


@vector_kernel
def _largest_gap(vector: Array, centre: Array) -> np.float32:
    # Non-negative floats sort as their bits do, and a maximum of integers runs on vector instructions.
    bits = np.int32(0)
    for i in range(len(vector)):
        bits = max(bits, np.float32(abs(vector[i] - centre[i])).view(np.int32))
    return np.int32(bits).view(np.float32)


@kernel
def _check(vector: Array) -> np.float32:
    """Each product is exact, and the four sums have a fixed order, so every machine gives the same bits."""
    a = b = c = d = 0.0
    for i in range(len(vector)):
        weight = (((i + 1) * _GOLDEN_STEP) % (2 * _HALF_TURN) - _HALF_TURN) >> 8
        a, b, c, d = b, c, d, a + np.float64(vector[i]) * weight
    return np.float32(((a + b) + (c + d)) / (_HALF_TURN >> 8) / np.sqrt(len(vector)))


@kernel
def _encode(vectors: Array, centre: Array, out: Array) -> None:
    for row in range(len(vectors)):
        vector, code, squares = vectors[row], out[row], np.int32(0)
        scale, values = max(_largest_gap(vector, centre) / np.float32(127), np.float32(1e-30)), code[HEADER:]
        for i in range(len(vector)):
            value = np.int32(np.rint((vector[i] - centre[i]) / scale))
            values[i], squares = value, np.int32(squares + value * value)
        write_word(code, _SCALE, np.float32(scale).view(np.int32))
        write_word(code, _SQUARES, squares)
        write_word(code, _CHECK, np.float32(_check(vector)).view(np.int32))

"""Maps a user's vectors to float32 vectors whose Euclidean distance gives the metric's order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.kernels.arrays import Array, frozen
from lpmt_plugin.kernels.jit import kernel, undispatched
from lpmt_plugin.store import Convention, Metric, Rows

USABLE, ZERO, NOT_UNIT, NOT_FINITE, TOO_LARGE = range(5)
"""What ``Space.prepare`` can say of a row."""

_UNIT_TOLERANCE = 0.01
_LARGEST = 1e15  # its square, summed over every allowed dimension, still fits a float32
_FAR = 16

_FAULTS = {
    ZERO: "is all zeros, which has no direction under the cosine metric",
    NOT_UNIT: "is not of unit length. The dot product is a distance only for unit vectors, and reranking needs "
    "a distance: normalise the vectors, or use the cosine or l2 metric",
    NOT_FINITE: "contains NaN or infinity. Correct or remove it",
    TOO_LARGE: "is over 10¹⁵ times larger than the collection's usual vector. Correct or remove it",
}


def fault(subject: str, verdict: int) -> InputError:
    """The error for a row that ``Space.prepare`` found fault with."""
    return InputError(f"{subject} {_FAULTS[verdict]}.")


@dataclass(frozen=True, eq=False)
class Space:
    """Unit length for cosine and dot; ``(x − centre)/scale`` for l2, in float64 before rounding to float32."""

    metric: Metric
    convention: Convention
    centre: Array  # (d,) float64
    scale: float

    @staticmethod
    def fit(metric: Metric, convention: Convention, sample: Array) -> "Space":
        """Choose the centre and scale from some rows. Data near the origin keeps its zeros and its signs."""
        centre, scale = np.zeros(sample.shape[1]), 1.0
        if metric == "l2" and len(sample := sample[np.isfinite(sample).all(axis=1)].astype(np.float64)):
            middle = np.median(sample, axis=0)
            reach = np.abs(sample - middle).max(axis=1)
            spread = np.median(reach[reach > 0]) if reach.any() else np.abs(middle).max() or 1.0
            centre = middle if np.abs(middle).max() > _FAR * spread else centre
            scale = float(2 ** np.round(np.log2(spread)))
        return Space(metric, convention, frozen(centre), scale)

    @property
    def dimension(self) -> int:
        return len(self.centre)

    def prepare(self, vectors: Array) -> tuple[Array, Array]:
        """The float32 rows, and a verdict on each."""
        out, verdicts = np.empty(vectors.shape, np.float32), np.empty(len(vectors), np.uint8)
        values = np.array(vectors, np.float64, order="C")
        _prepare(values, self.centre, self.scale, self.metric != "l2", self.metric == "dot", out, verdicts)
        return out, verdicts

    def prepare_rows(self, rows: Rows, strict: bool) -> tuple[Array, Array]:
        """``prepare`` for rows of a store. A null vector counts as zero; with ``strict``, other faults are errors."""
        assert rows.vectors is not None
        prepared, verdicts = self.prepare(rows.vectors)
        if rows.nulls is not None:
            verdicts[rows.nulls] = ZERO
        if strict and len(faulty := np.flatnonzero(verdicts > ZERO)):
            raise fault(f"The vector of id {rows.ids[faulty[:1]].tolist()[0]!r}", verdicts[faulty[0]])
        return prepared, verdicts

    def prepare_queries(self, queries: Array) -> Array:
        """The float32 rows, or an error for the first that is unusable."""
        out, verdicts = self.prepare(queries)
        if any(verdicts.tobytes()):
            row = int(np.flatnonzero(verdicts)[0])
            raise fault("The query" if len(queries) == 1 else f"Query {row}", verdicts[row])
        return out

    def for_store(self, query: Array) -> Array:
        """A query (d,) that was accepted by ``prepare_queries``, as values that a store can hold in float32."""
        largest = float(np.abs(query).max())
        if self.metric == "cosine":
            return query if 1e-15 < largest < 1e15 else query / largest
        if largest > float(np.finfo(np.float32).max):
            raise InputError("The query has a value that is too large for a float32. Correct it.")
        return query

    def restore(self, prepared: Array) -> Array:
        """Prepared rows, back in the store's coordinates."""
        return prepared * np.float64(self.scale) + self.centre

    def plain_distances(self, distances: Array) -> Array:
        """Distances between prepared rows, as the store would report them."""
        out = np.empty(len(distances))
        _report(np.ascontiguousarray(distances, np.float32), *self._reported_form, out)
        return out

    @cached_property
    def _reported_form(self) -> tuple[bool, float, float]:
        """Whether the store squares a distance, and then the factor and the offset that it applies."""
        if self.convention in ("euclidean", "squared"):
            squared = self.convention == "squared"
            return squared, float(self.scale) ** (1 + squared), 0.0
        if self.convention == "dot":
            return True, -0.5, 1.0
        return True, 0.5, -1.0 if self.convention == "negative_dot" else 0.0

    def describe(self) -> dict[str, Any]:
        return {"metric": self.metric, "convention": self.convention, "scale": self.scale}


@undispatched
@kernel
def _report(distances: Array, squared: bool, factor: float, offset: float, out: Array) -> None:
    for i in range(len(out)):
        distance = np.float64(distances[i])
        out[i] = (distance * distance if squared else distance) * factor + offset


@undispatched
@kernel
def _prepare(
    rows: Array, centre: Array, scale: float, normalise: bool, must_be_unit: bool, out: Array, verdicts: Array
) -> None:
    for row in range(len(rows)):
        values, factor = rows[row], 1 / scale
        # Four sums in a fixed order: fast, yet the same bits on every machine, which content hashes rely on.
        a = b = c = d = 0.0
        for i in range(len(values)):
            values[i] -= centre[i]
        for i in range(len(values)):
            a, b, c, d = b, c, d, a + (values[i] * factor) ** 2
        length = np.sqrt((a + b) + (c + d))
        verdict = USABLE
        if not 1e-150 < length < _LARGEST:
            largest = 0.0
            for value in values:
                largest = max(largest, abs(value)) if np.isfinite(value) else np.inf
            if largest == np.inf:
                verdict = NOT_FINITE
            elif not normalise:
                verdict = TOO_LARGE if length >= _LARGEST else USABLE
            elif largest < 1e-300:
                verdict = ZERO
            else:
                length = 0.0
                for value in values:
                    length += (value / largest) ** 2
                length = np.sqrt(length) * largest
        if verdict == USABLE and normalise:
            factor = 1 / length
            verdict = NOT_UNIT if must_be_unit and abs(length - 1) > _UNIT_TOLERANCE else USABLE
        for i in range(len(values)):
            out[row, i] = np.float32(values[i] * factor) + np.float32(0)  # adding zero turns −0.0 into 0.0
        verdicts[row] = verdict

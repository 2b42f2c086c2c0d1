"""The keyword index: the terms of every row of the base and the delta."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from lpmt_plugin.contents.postings import Postings, text_hashes
from lpmt_plugin.kernels.arrays import Array, evenly_spaced

_SAMPLES = 8


@dataclass(frozen=True, eq=False)
class Keywords:
    """It is immutable. Its rows are those of the index, deleted ones included."""

    columns: tuple[str, ...]
    """The store's columns that hold the texts. There are none if the texts were given by id."""
    segments: tuple[Postings, ...]
    """The base's rows, and then the delta's in the order in which they arrived."""
    samples: Mapping[int, str] = field(default_factory=dict)
    """If the texts were given by id: those of a few rows, by row, with which a query model is checked."""

    def with_rows(self, added: Postings) -> "Keywords":
        """The same rows, and then the added ones.

        A segment of the delta is joined to the next unless it is more than twice as large. So a query reads few
        segments, and a row is copied only a logarithmic number of times.
        """
        base, *delta = self.segments
        last = added
        while delta and len(delta[-1].lengths) <= 2 * len(last.lengths):
            last = Postings.joined([delta.pop(), last])
        return replace(self, segments=(base, *delta, last))

    @cached_property
    def first_rows(self) -> list[int]:
        """The number of each segment's first row."""
        return [0, *accumulate(len(segment.lengths) for segment in self.segments[:-1])]

    @cached_property
    def lengths(self) -> Array:
        return _end_to_end([segment.lengths for segment in self.segments])

    @cached_property
    def text_hashes(self) -> Array:
        return _end_to_end([segment.text_hashes for segment in self.segments])

    def sample_rows(self, among: Array) -> Array:
        """A few of the given rows that have a text. They are among the shorter ones, which no model cuts off."""
        rows = among[self.lengths[among] > 0]
        rows = rows[evenly_spaced(len(rows), 4 * _SAMPLES)]
        return rows[np.argsort(self.lengths[rows], kind="stable")[:_SAMPLES]]

    def unchanged(self, rows: Array, texts: Sequence[str]) -> Array:
        """Whether each of ``rows``, which may be −1, is indexed with the given text."""
        same = rows >= 0
        same[same] = self.text_hashes[rows[same]] == text_hashes(texts)[same]
        return same


def _end_to_end(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

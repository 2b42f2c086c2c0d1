"""An inverted index of some rows' texts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from lpmt_plugin.contents.terms import HashedTerms
from lpmt_plugin.kernels.arrays import Array, frozen, offsets_of

_MOST_COUNT = np.iinfo(np.uint16).max


def text_hashes(texts: Sequence[str]) -> Array:
    """A uint64 for each text, which shows whether it has changed."""
    return np.array([xxh3_64_intdigest(text.encode(errors="replace")) for text in texts], np.uint64)


class Postings(NamedTuple):
    """For each of t terms, the rows that have it, in no particular order. The r rows are numbered from 0."""

    terms: Array  # (t,) uint64, ascending: the terms' hashes
    offsets: Array  # (t + 1,) int64, into rows and counts
    rows: Array  # uint32
    counts: Array  # uint16: how often the row has the term
    lengths: Array  # (r,) uint32: how many terms a row has, with repeats
    text_hashes: Array  # (r,) uint64

    @staticmethod
    def of(texts: Sequence[str], analysed: HashedTerms | None = None) -> "Postings":
        """A row for each text. ``analysed`` saves work from one call to the next."""
        packed = list(map((HashedTerms() if analysed is None else analysed).of, texts))
        lengths = np.array([len(each) // 8 for each in packed], np.uint32)
        terms, numbers = np.unique(np.frombuffer(b"".join(packed), np.uint64), return_inverse=True)
        rows = np.repeat(np.arange(len(texts)), lengths)
        pairs, counts = np.unique(numbers << 32 | rows, return_counts=True)
        offsets = np.searchsorted(pairs, np.arange(len(terms) + 1) << 32)
        counts = counts.clip(max=_MOST_COUNT).astype(np.uint16)
        return _frozen(terms, offsets, pairs.astype(np.uint32), counts, lengths, text_hashes(texts))

    @staticmethod
    def joined(parts: Sequence["Postings"]) -> "Postings":
        """The rows of all the parts, one part after another."""
        parts = parts or [Postings.of([])]
        lengths = np.concatenate([part.lengths for part in parts])
        hashes = np.concatenate([part.text_hashes for part in parts])
        return _frozen(*Postings.joined_entries(parts), lengths, hashes)

    @staticmethod
    def joined_entries(parts: Sequence["Postings"]) -> tuple[Array, Array, Array, Array]:
        """The terms, offsets, rows and counts of ``joined``."""
        terms = np.unique(np.concatenate([part.terms for part in parts]))
        places = [np.searchsorted(terms, part.terms) for part in parts]
        sizes = np.zeros(len(terms), np.int64)
        for part, place in zip(parts, places, strict=True):
            sizes[place] += np.diff(part.offsets)
        offsets = offsets_of(sizes)
        rows = np.empty(offsets[-1], np.uint32)
        counts = np.empty(offsets[-1], np.uint16)
        next_free = offsets[:-1].copy()
        first_row = 0
        for part, place in zip(parts, places, strict=True):
            own_sizes = np.diff(part.offsets)
            targets = np.repeat(next_free[place] - part.offsets[:-1], own_sizes) + np.arange(len(part.rows))
            rows[targets] = part.rows + first_row
            counts[targets] = part.counts
            next_free[place] += own_sizes
            first_row += len(part.lengths)
        return terms, offsets, rows, counts

    @staticmethod
    def layout(terms: int, entries: int, rows: int) -> dict[str, tuple[tuple[int, ...], type]]:
        """The shape and type of each array."""
        return {
            "terms": ((terms,), np.uint64),
            "offsets": ((terms + 1,), np.int64),
            "rows": ((entries,), np.uint32),
            "counts": ((entries,), np.uint16),
            "lengths": ((rows,), np.uint32),
            "text_hashes": ((rows,), np.uint64),
        }

    def of_terms(self, start: int, stop: int) -> "Postings":
        """The same rows, with only the terms at these places."""
        offsets = self.offsets[start : stop + 1]
        entries = slice(offsets[0], offsets[-1])
        terms = self.terms[start:stop]
        return self._replace(
            terms=terms, offsets=offsets - offsets[0], rows=self.rows[entries], counts=self.counts[entries]
        )

    def spans(self, terms: Array) -> list[slice]:
        """Where ``rows`` and ``counts`` hold each of the given terms."""
        starts = self.offsets[np.searchsorted(self.terms, terms, "left")]
        stops = self.offsets[np.searchsorted(self.terms, terms, "right")]
        return list(map(slice, starts.tolist(), stops.tolist()))


def _frozen(*arrays: Array) -> Postings:
    return Postings(*map(frozen, arrays))

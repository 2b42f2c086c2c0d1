"""Builds the keyword index in parts. Texts are analysed a batch at a time, and merged a range of terms at a time."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from xxhash import xxh3_64

from lpmt_plugin.contents.postings import Postings, text_hashes
from lpmt_plugin.contents.terms import HashedTerms
from lpmt_plugin.kernels.arrays import Array, frozen, offsets_of
from lpmt_plugin.runtime.executor import Executor, Task
from lpmt_plugin.runtime.forking import ForkSafeLock
from lpmt_plugin.runtime.workspace import Arrays, Workspace

_PART_BYTES = 2**23
_MERGED_ENTRIES = 2**19

_SEPARATOR = b"\xff"
"""UTF-8 never has this byte."""

_analysed = HashedTerms()
"""It is shared by the tasks of one process, since most words recur."""

_analysing = ForkSafeLock()
"""The analysis is mostly Python code, so threads that took turns at the GIL would be slower than one."""


class TextSpool:
    """Keeps a scan's texts until they are analysed: in a nameless file in ``folder``, once they are many."""

    def __init__(self, folder: Path | None) -> None:
        most_in_memory, place = (_PART_BYTES, str(folder)) if folder else (0, None)  # 0 is no limit
        self._file = tempfile.SpooledTemporaryFile(most_in_memory, dir=place)  # noqa: SIM115
        self._part_starts = [0]
        self._digest = xxh3_64()

    def add(self, texts: Sequence[str]) -> None:
        for text in texts:
            if self._file.tell() - self._part_starts[-1] >= _PART_BYTES:
                self._part_starts.append(self._file.tell())
            self._file.write(encoded := text.encode(errors="replace") + _SEPARATOR)
            self._digest.update(encoded)

    def analysed(self, workspace: Workspace) -> list[Postings]:
        """The postings of all the texts, in parts. The spool is closed."""
        starts = [*self._part_starts, self._file.tell()]

        def task_of(part: int) -> Task:
            self._file.seek(starts[part])
            return [self._file.read(starts[part + 1] - starts[part])]

        workspace.depend_on(self._digest.digest())
        with closing(self._file):
            sizes, *arrays = workspace.run("keywords", _analyse, task_of, len(self._part_starts))
        _analysed.clear()
        pieces = (np.split(array, own.cumsum()[:-1]) for array, own in zip(arrays, sizes.T, strict=True))
        return [Postings(*part) for part in zip(*pieces, strict=True)]


def _analyse(encoded: bytes, executor: Executor) -> Arrays:
    """The length of each array of the texts' postings, and then those arrays."""
    with _analysing:
        postings = Postings.of([text.decode() for text in encoded.split(_SEPARATOR)[:-1]], _analysed)
    return [np.array([list(map(len, postings))]), *postings]


def merged(parts: Sequence[Postings], rows: Array, workspace: Workspace | None = None) -> Postings:
    """The given distinct ``rows`` of the parts, which are numbered end to end. A row of −1 has an empty text."""
    workspace = workspace or Workspace(Executor(1))
    parts = parts or [Postings.of([])]
    workspace.depend_on(rows)
    first_rows = offsets_of([len(part.lengths) for part in parts])
    new_rows = np.full(first_rows[-1], len(rows), np.uint32)
    new_rows[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    # Terms are hashes, so equal ranges of them hold about equally many entries.
    ranges = sum(len(part.rows) for part in parts) // _MERGED_ENTRIES + 1
    limits = np.array([number * 2**64 // ranges for number in range(1, ranges)], np.uint64)
    places = [np.concatenate([[0], np.searchsorted(part.terms, limits), [len(part.terms)]]) for part in parts]

    def merge_range(number: int) -> Arrays:
        pieces = [part.of_terms(*own[number : number + 2]) for part, own in zip(parts, places, strict=True)]
        terms, offsets, old_rows, counts = Postings.joined_entries(pieces)
        renumbered = new_rows[old_rows]
        kept = renumbered != len(rows)
        sizes = np.diff(offsets - np.searchsorted(np.flatnonzero(~kept), offsets))
        return terms[sizes > 0], sizes[sizes > 0], renumbered[kept], counts[kept]

    terms, sizes, kept_rows, counts = workspace.write("merging keywords", merge_range, ranges)
    lengths = np.concatenate([*(part.lengths for part in parts), np.zeros(1, np.uint32)])[rows]
    hashes = np.concatenate([*(part.text_hashes for part in parts), text_hashes([""])])[rows]
    return Postings(terms, offsets_of(sizes), kept_rows, counts, frozen(lengths), frozen(hashes))

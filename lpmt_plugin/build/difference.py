"""Compares rows of a store with an index, by id, vector and text."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lpmt_plugin.build.texts import TextSource
from lpmt_plugin.contents.collection import Skipped
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.id_table import duplicate_ids
from lpmt_plugin.contents.space import USABLE
from lpmt_plugin.inputs.ids import ids_of_type, join_ids
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.store import Changes, Rows

_ROUNDING = 2**-7
"""The relative precision of bfloat16, the coarsest of the float types that stores offer."""


class ChangeCounts(NamedTuple):
    """How many rows of a store differ from an index's."""

    added: int = 0
    changed: int = 0
    deleted: int = 0


class Difference(NamedTuple):
    """What it takes to bring an index up to date."""

    counts: ChangeCounts
    ids: Array | None  # of the added and changed rows; None if the delta cannot hold them
    vectors: Array  # theirs, prepared
    texts: list[str] | None  # theirs, if they are known
    outdated: Array  # the index's rows that were changed or deleted
    skipped: Skipped
    shares_vectors: bool  # whether the index knows any vector that was read, apart from rounding


def find_difference(
    contents: Contents,
    changes: Changes | Iterable[Rows],
    room: int,
    strict: bool = False,
    text_source: TextSource | None = None,
) -> Difference:
    """Read a store's record of ``changes``, or a whole scan, keeping at most ``room`` vectors in memory.

    With ``strict``, a repeated id or a vector with NaN is an error. Otherwise the last row with an id counts, and a
    row whose vector cannot be searched counts as deleted. With a ``text_source``, whose columns the rows must have,
    a row whose text differs has changed too.
    """
    # A row starts as gone if only being read, or being listed as remaining, shows that it exists.
    gone = np.full(contents.numbered_rows, not isinstance(changes, Changes) or changes.remaining is not None)
    if isinstance(changes, Changes):
        for listed, is_gone in ((changes.removed, True), (changes.remaining, False)):
            if listed is not None:
                rows = contents.rows_of(listed)
                gone[rows[rows >= 0]] = is_gone
    changed = np.zeros_like(gone)
    times_read = np.zeros(len(gone), np.uint8)
    ids = [contents.delta.ids[:0]]
    vectors = [np.empty((0, contents.collection.space.dimension), np.float32)]
    texts: list[str] = []
    written = nulls = unusable = 0
    batches: Iterable[Rows] = changes.written if isinstance(changes, Changes) else changes
    shares_vectors = False
    for batch in batches:
        prepared, verdicts = contents.collection.space.prepare_rows(batch, strict)
        rows = contents.rows_of(batch.ids)
        usable = verdicts == USABLE
        same = contents.unchanged(rows, prepared, verdicts)
        own_texts = None if text_source is None else text_source.texts_of(batch)
        fresh = usable & ~same
        if own_texts is not None:
            assert contents.keywords is not None
            fresh |= usable & ~contents.keywords.unchanged(rows, own_texts)
        known = usable & (rows >= 0)
        gone[rows[~usable & (rows >= 0)]] = True
        gone[rows[known]] = False
        changed[rows[known & fresh]] = True
        np.add.at(times_read, rows[known], np.uint8(1))
        written += int(fresh.sum())
        unusable += int((~usable).sum())
        nulls += 0 if batch.nulls is None else int(batch.nulls.sum())
        if written <= room:
            ids.append(batch.ids[fresh])
            vectors.append(prepared[fresh])
            texts += [own_texts[place] for place in np.flatnonzero(fresh)] if own_texts else []
        shares_vectors = shares_vectors or bool(same.any())
        if not shares_vectors and not isinstance(changes, Changes):
            # Rows may have kept their vectors under new ids, as after FAISS renumbers them.
            shares_vectors = bool((contents.collection.rows_with_vectors(prepared[fresh]) >= 0).any())
            shares_vectors = shares_vectors or _are_rounded(contents, rows[known], prepared[known])

    gone[contents.delta.deleted] = False
    all_ids = join_ids(ids)
    _, last = np.unique(all_ids[::-1], return_index=True)
    kept = len(all_ids) - 1 - last
    if strict and (len(kept) < len(all_ids) or times_read.max(initial=0) > 1):
        repeats = [np.delete(all_ids, kept), contents.ids_of(np.flatnonzero(times_read > 1))]
        raise duplicate_ids(join_ids(repeats))
    counts = ChangeCounts(written - int(changed.sum()), int(changed.sum()), int(gone.sum()))
    return Difference(
        counts,
        _fitting(contents, all_ids[kept]) if written <= room else None,
        np.concatenate(vectors)[kept],
        [texts[place] for place in kept] if texts else None,
        np.flatnonzero(gone | changed),
        Skipped(nulls, unusable - nulls),
        shares_vectors,
    )


def _are_rounded(contents: Contents, rows: Array, prepared: Array) -> bool:
    """Whether most of the rows differ from their indexed vectors only by rounding, as after a cast to float16."""
    if len(rows) == 0:
        return False
    codec = contents.collection.codec
    space = contents.collection.space
    indexed = contents.vectors_of(rows)
    gaps = np.linalg.norm(space.restore(codec.decode(codec.encode(prepared))) - indexed, axis=1)
    return bool(np.mean(gaps < _ROUNDING * np.linalg.norm(indexed - space.centre, axis=1)) > 0.5)


def _fitting(contents: Contents, ids: Array) -> Array | None:
    """The ids in the base's type, or None if that cannot hold them all."""
    fitting, fits = ids_of_type(ids, contents.collection.ids.dtype)
    return fitting if fits.all() else None

"""Follows the ids that several rows have, as a store with no unique key allows."""

from itertools import chain

import numpy as np

from lpmt_plugin.build.difference import Difference
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.inputs.ids import NO_IDS, join_ids, repeated_in
from lpmt_plugin.kernels.arrays import Array, row_blocks
from lpmt_plugin.store import BATCH_ROWS, Changes, StoreView


def with_last_rows(changes: Changes, view: StoreView, repeated: Array) -> Changes:
    """Add the row that is left of each id that is no longer ``repeated``, since the index may hold the other."""
    single = np.setdiff1d(repeated, _repeated_among(view, repeated))
    if len(single) == 0:
        return changes
    return changes._replace(written=chain([view.fetch(single, vectors=True)], changes.written))


def repeated_ids(view: StoreView, contents: Contents, difference: Difference, known: Array) -> Array:
    """The ids that several rows of ``view`` have, given its ``difference`` from the contents and the ``known`` ones.

    The store is asked only about ids that were indexed before, unless the write itself repeated an id.
    """
    written = difference.ids
    assert written is not None
    if difference.counts.added + difference.counts.changed == len(written):
        written = written[contents.rows_of(written) >= 0]
    return _repeated_among(view, np.unique(join_ids([known, written])))


def _repeated_among(view: StoreView, ids: Array) -> Array:
    if len(ids) == 0:
        return NO_IDS
    found = join_ids([view.fetch(ids[start:stop]).ids for start, stop in row_blocks(len(ids), BATCH_ROWS)])
    return repeated_in(found)

"""Checks that an index was built from a given store."""

from lpmt_plugin.build.difference import ChangeCounts, Difference, find_difference
from lpmt_plugin.build.texts import indexed_source
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.space import USABLE
from lpmt_plugin.errors import ForeignIndexError, InputError
from lpmt_plugin.kernels.arrays import evenly_spaced
from lpmt_plugin.store import Rows, Store, StoreView

_FEWEST_TO_JUDGE = 10
"""An index this small can lose all its rows to ordinary writes."""

_SAMPLE = 64


def _foreign(reason: str) -> InputError:
    return ForeignIndexError(
        f"This index was built from another collection: {reason}. Check both paths. "
        "If the collection was replaced on purpose, reindex with rebuild=True (--rebuild)."
    )


def check_same_space(contents: Contents, store: Store) -> None:
    space = contents.collection.space
    if store.dimension != space.dimension:
        raise _foreign(f"it has dimension {space.dimension}, and the store {store.dimension}")
    if store.metric != space.metric:
        raise _foreign(f"its metric is {space.metric}, and the store's is {store.metric}")


def check_overlap(contents: Contents, difference: Difference) -> None:
    """Refuse a store that has rows, none of which has a vector that is in the index."""
    has_rows = difference.counts.added + difference.counts.changed
    if len(contents) >= _FEWEST_TO_JUDGE and has_rows and not difference.shares_vectors:
        raise _foreign("no row has the same id and vector in both, or even the same vector")


def count_changes(contents: Contents, store: Store) -> ChangeCounts:
    """Scan the store, and count the rows added, changed and deleted since the index was saved."""
    check_same_space(contents, store)
    texts = indexed_source(contents)
    scan = store.view().scan(texts.columns if texts else ())
    difference = find_difference(contents, scan, 0, strict=True, text_source=texts)
    check_overlap(contents, difference)
    return difference.counts


def check_sample(contents: Contents, view: StoreView) -> None:
    """``check_overlap`` on a sample from each side, with no scan."""
    if len(contents) == 0:
        return
    rows = contents.live_rows()[evenly_spaced(len(contents), _SAMPLE)]
    vector = contents.vectors_of(rows[:1])[0]
    try:
        if _compared(contents, view.fetch(contents.ids_of(rows), vectors=True)).shares_vectors:
            return
    except InputError:
        pass  # the store may refuse ids of this type, which the search below shows
    theirs = view.search(vector, _SAMPLE, vectors=True).rows
    if len(theirs.ids) and (theirs.ids.dtype == object) != (contents.collection.ids.dtype == object):
        raise _foreign("one has string ids and the other integer ids")
    check_overlap(contents, _compared(contents, theirs))


def _compared(contents: Contents, sample: Rows) -> Difference:
    usable = contents.collection.space.prepare_rows(sample, strict=False)[1] == USABLE
    return find_difference(contents, [sample.take(usable.nonzero()[0])], 0)

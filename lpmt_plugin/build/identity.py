"""Checks that an index was built from a given store, and that judged queries belong with its rows."""

import numpy as np

from lpmt_plugin.build.difference import ChangeCounts, Difference, find_difference
from lpmt_plugin.build.texts import indexed_source
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.space import USABLE
from lpmt_plugin.errors import ForeignIndexError, InputError
from lpmt_plugin.kernels.arrays import Array, evenly_spaced
from lpmt_plugin.store import Rows, Store, StoreView

_FEWEST_TO_JUDGE = 10
"""An index this small can lose all its rows to ordinary writes."""

_SAMPLE = 64

_CHANCE_SHARE = 0.4
"""An unrelated query has half of the rows nearer than a relevant one."""

_CHANCE_VARIANCE = 2.0
"""An unrelated direction has the rows' mean variance, and that of a query from their own model several times more."""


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
    rows = contents.spread_rows(_SAMPLE)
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


def check_judged_vectors(
    contents: Contents, vectors: Array, queries: Array, rows: Array, labels: Array
) -> None:
    """Refuse queries that have nothing to do with the rows. Learning would help their like, and no real query.

    Each judgement has a place in ``vectors``, a row that may be −1, and a label.
    """
    relevant = np.flatnonzero((labels > 0) & (rows >= 0))
    if len(relevant) < _FEWEST_TO_JUDGE:
        return
    relevant = relevant[evenly_spaced(len(relevant), 512)]
    others = contents.vectors_of(contents.spread_rows(512))
    centre = others.mean(axis=0)
    others -= centre
    asked = vectors[queries[relevant]] - centre
    products = asked @ others.T
    asked_squares = np.square(asked).sum(axis=1)
    other_squares = np.square(others).sum(axis=1)
    to_others = asked_squares[:, None] + other_squares - 2 * products
    to_relevant = np.square(contents.vectors_of(rows[relevant]) - centre - asked).sum(axis=1)
    nearer = np.average((to_others < to_relevant[:, None]).mean(axis=1), weights=labels[relevant])
    usual = asked_squares.mean() * other_squares.mean() / len(centre)
    if nearer > _CHANCE_SHARE and np.square(products).mean() < _CHANCE_VARIANCE * usual:
        raise InputError(
            "The judged queries are no nearer to their relevant rows than to any others. Their vectors may come "
            "from another model than the rows', or the ids may not match. Nothing was changed."
        )


def _compared(contents: Contents, sample: Rows) -> Difference:
    usable = contents.collection.space.prepare_rows(sample, strict=False)[1] == USABLE
    return find_difference(contents, [sample.take(usable.nonzero()[0])], 0)

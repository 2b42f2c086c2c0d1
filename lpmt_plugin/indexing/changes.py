"""Whether an index belongs to a store, and how far behind it is."""

from collections.abc import Iterator

from lpmt_plugin._util.arrays import Array, evenly_spaced
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import join_ids
from lpmt_plugin.model.collection import Changes, Collection, compare, usable_rows
from lpmt_plugin.query.candidates import classify
from lpmt_plugin.store import VectorStore

_FEWEST_TO_JUDGE = 10
"""An index this small can lose all its rows to ordinary writes."""


def _foreign(reason: str) -> InputError:
    return InputError(
        f"This index was built from another collection: {reason}. Check both paths. "
        "If the collection was replaced on purpose, reindex with rebuild=True (--rebuild)."
    )


def check_same_space(indexed: Collection, store: VectorStore) -> None:
    space = indexed.space
    if store.dimension != space.dimension:
        raise _foreign(f"it has dimension {space.dimension}, and the store {store.dimension}")
    if store.metric != space.metric:
        raise _foreign(f"its metric is {space.metric}, and the store's is {store.metric}")


def check_overlap(indexed: Collection, changes: Changes) -> None:
    """Refuse a store that has rows, none of which is in the index with the same id and vector."""
    gone = changes.changed + changes.deleted
    if len(indexed) >= _FEWEST_TO_JUDGE and gone == len(indexed) and changes.added + changes.changed:
        raise _foreign("no row has the same id and vector in both")


def check_sample(indexed: Collection, store: VectorStore) -> None:
    """``check_overlap`` on a sample from each side, with no scan."""
    if len(indexed) == 0:
        return
    rows = evenly_spaced(len(indexed), 64)
    theirs = join_ids(list(store.search(indexed.space.restore(indexed.row_vectors(rows[:1])), 64)))
    if len(theirs) and (theirs.dtype == object) != (indexed.ids.dtype == object):
        raise _foreign("one has string ids and the other integer ids")
    sample = classify(indexed, store.fetch(join_ids([indexed.ids.take(rows), theirs]), vectors=True))
    if len(sample.outsiders) == len(sample.ids):
        check_overlap(indexed, Changes(added=len(sample.ids), deleted=len(indexed)))


def count_changes(indexed: Collection, store: VectorStore) -> Changes:
    """Scan the store, and count the rows added, changed and deleted since it was indexed."""
    check_same_space(indexed, store)

    def scanned() -> Iterator[tuple[Array, Array]]:
        for batch in store.scan():
            prepared, usable = usable_rows(batch, indexed.space)
            yield batch.ids[usable], prepared

    changes = compare(indexed, scanned())
    check_overlap(indexed, changes)
    return changes

"""Lets a job read only the rows that have changed, from a store that keeps a record of them."""

from lpmt_plugin.build.difference import Difference, find_difference
from lpmt_plugin.build.repeated_ids import repeated_ids
from lpmt_plugin.build.texts import GivenTexts, TextSource, with_columns
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.errors import store_errors
from lpmt_plugin.inputs.ids import NO_IDS
from lpmt_plugin.store import Store, StoreView


@store_errors()
def recorded_difference(
    contents: Contents, store: Store, view: StoreView, room: int, texts: TextSource | None
) -> Difference | None:
    """The difference since the index was saved, if it fits in ``room`` rows. None if a scan must find it.

    A scan also takes over if the record does not account for every row that the store counts. It then finds the
    cause, such as a repeated id, and counts the rows that have no vector.
    """
    since, options = contents.source
    if since is None or view.version is None or not view.durable or options != dict(store.options):
        return None
    # Texts that are given by id may have changed without a write to the store.
    if isinstance(texts, GivenTexts) or (changes := view.changes(since)) is None:
        return None
    written = with_columns(view, changes.written, texts.columns if texts else ())
    difference = find_difference(contents, changes._replace(written=written), room, text_source=texts)
    if difference.ids is None or any(difference.skipped):
        return None
    # A record may name a row twice.
    counts = difference.counts._replace(added=len(difference.ids) - difference.counts.changed)
    skipped = contents.collection.skipped
    if len(contents) + counts.added - counts.deleted + sum(skipped) != view.count():
        return None
    if len(repeated_ids(view, contents, difference, NO_IDS)):
        return None
    return difference._replace(counts=counts, skipped=skipped)

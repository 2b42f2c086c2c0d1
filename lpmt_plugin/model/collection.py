"""A snapshot of a store's rows: checked, hashed, with identical vectors merged into nodes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from lpmt_plugin._util.arrays import Array, frozen, row_blocks, stack_rows
from lpmt_plugin._util.executor import Progress
from lpmt_plugin._util.limits import MAX_ROWS
from lpmt_plugin.ann.axes import locality_order
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import join_ids
from lpmt_plugin.manifold.scoring import Members
from lpmt_plugin.model.comparison import mark_changed
from lpmt_plugin.model.id_table import IdTable, sort_ids
from lpmt_plugin.model.space import USABLE, ZERO, Space, fault
from lpmt_plugin.store import BATCH_ROWS, Convention, Metric, Rows, VectorStore


class Skipped(NamedTuple):
    """Rows that cannot be searched, and so are not indexed."""

    null_vectors: int = 0
    zero_vectors: int = 0


@dataclass(frozen=True, eq=False)
class Collection:
    """The rows of an index, in the order of their ids, and their distinct vectors."""

    space: Space
    ids: IdTable
    row_hashes: Array  # (rows,) uint64, of each prepared vector
    members: Members
    vectors: Array  # (nodes, d) float32, prepared
    skipped: Skipped

    def __len__(self) -> int:
        return len(self.row_hashes)

    def first_rows(self) -> Array:
        """For each node, its row with the smallest id."""
        return self.members.node_rows[self.members.node_offsets[:-1]].astype(np.int64)

    def id_of(self, row: int) -> int | str:
        return self.ids.take(np.array([row])).tolist()[0]

    def row_vectors(self, rows: Array) -> Array:
        return self.vectors[self.members.row_nodes[rows]]

    def mark_changed(self, rows: Array, prepared: Array, verdicts: Array) -> int:
        """Set to −1 each of ``rows`` whose prepared vector is not the indexed one. Returns how many are now −1."""
        return mark_changed(self.vectors, self.members.row_nodes, prepared, verdicts, rows)


class Snapshot(NamedTuple):
    """A collection, with what is needed to line up labels that came in the order of the scan."""

    collection: Collection
    scan_positions: Array  # (rows,)
    scanned: int
    columns: dict[str, list[Any]]


class Changes(NamedTuple):
    """How a store's rows differ from an index's, by id and content hash."""

    added: int = 0
    changed: int = 0
    deleted: int = 0


def matrix_batches(ids: Array, vectors: Array, nulls: Array | None = None) -> Iterator[Rows]:
    """Rows held in memory, as the batches of a scan."""
    for start, stop in row_blocks(len(vectors), BATCH_ROWS) or [(0, 0)]:
        yield Rows(ids[start:stop], vectors[start:stop], None if nulls is None else nulls[start:stop])


def space_for(
    batches: Iterable[Rows], metric: Metric, convention: Convention, dimension: int
) -> tuple[Space, Iterator[Rows]]:
    """Fit a space to the first rows of a scan, and return it with the whole scan."""
    rest, head, sample = iter(batches), [], [np.empty((0, dimension))]
    for batch in rest:
        assert batch.vectors is not None
        head.append(batch)
        sample.append((batch.vectors if batch.nulls is None else batch.vectors[~batch.nulls])[:512])
        if sum(map(len, sample)) >= 512:
            break
    return Space.fit(metric, convention, np.concatenate(sample)), chain(head, rest)


def content_hashes(prepared: Array) -> Array:
    """A uint64 for each of the prepared vectors (m, d)."""
    return np.fromiter(map(xxh3_64_intdigest, prepared), np.uint64, len(prepared))


def usable_rows(batch: Rows, space: Space) -> tuple[Array, Array]:
    """The prepared vectors of a batch's usable rows, and the mask of those. Other faults are errors."""
    assert batch.vectors is not None
    prepared, verdicts = space.prepare(batch.vectors)
    if batch.nulls is not None:
        verdicts[batch.nulls] = ZERO
    if len(faulty := np.flatnonzero(verdicts > ZERO)):
        raise fault(f"The vector of id {batch.ids[faulty[:1]].tolist()[0]!r}", verdicts[faulty[0]])
    usable = verdicts == USABLE
    return prepared if usable.all() else prepared[usable], usable


def read_snapshot(batches: Iterable[Rows], space: Space, folder: Path | None = None) -> Snapshot:
    """Read a scan. With ``folder``, vectors pass through files there and are never all in memory."""
    ids, masks, hashes = [], [np.empty(0, np.bool_)], [np.empty(0, np.uint64)]
    columns: dict[str, list[Any]] = {}
    nulls = 0

    def prepared_blocks() -> Iterator[Array]:
        nonlocal nulls
        for batch in batches:
            prepared, usable = usable_rows(batch, space)
            ids.append(batch.ids[usable])
            masks.append(usable)
            hashes.append(content_hashes(prepared))
            nulls += 0 if batch.nulls is None else int(batch.nulls.sum())
            for name, cells in ({} if batch.columns is None else batch.columns.to_pydict()).items():
                columns.setdefault(name, []).extend(cells)
            yield prepared

    staged = stack_rows(prepared_blocks(), space.dimension, folder)
    if len(staged) > MAX_ROWS:
        raise InputError(f"The collection has {len(staged):,} rows; the limit is {MAX_ROWS:,}.")
    table, staged_at = sort_ids(join_ids(ids))
    row_hashes, usable = np.concatenate(hashes)[staged_at], np.concatenate(masks)

    _, first_rows, groups = np.unique(row_hashes, return_index=True, return_inverse=True)
    node_sources = locality_order(staged, staged_at[np.sort(first_rows)])
    node_at = np.empty(len(staged), np.uint32)
    node_at[node_sources] = np.arange(len(node_sources))
    members = _members(node_at[staged_at[first_rows]][groups], len(node_sources))
    vectors = _gathered(staged, node_sources, folder)

    skipped = Skipped(nulls, len(usable) - len(staged) - nulls)
    collection = Collection(space, table, frozen(row_hashes), members, vectors, skipped)
    return Snapshot(collection, np.flatnonzero(usable)[staged_at], len(usable), columns)


def read_store(
    store: VectorStore, space: Space | None, columns: Sequence[str], folder: Path, progress: Progress
) -> Snapshot:
    """Scan a store into ``space``, or into one fitted to its first rows."""

    def counted() -> Iterator[Rows]:
        done, total = 0, store.count()
        for batch in store.scan(columns):
            done += len(batch.ids)
            progress("reading", done, max(total, done))
            yield batch

    batches = counted()
    if space is None:
        space, batches = space_for(batches, store.metric, store.convention, store.dimension)
    return read_snapshot(batches, space, folder)


def subset(collection: Collection, rows: Array, folder: Path | None = None) -> Collection:
    """The collection of the given rows, which must ascend."""
    nodes, row_nodes = np.unique(collection.members.row_nodes[rows], return_inverse=True)
    vectors = _gathered(collection.vectors, nodes, folder)
    ids, hashes = sort_ids(collection.ids.take(rows))[0], collection.row_hashes[rows]
    return Collection(collection.space, ids, hashes, _members(row_nodes, len(nodes)), vectors, Skipped())


def _gathered(vectors: Array, rows: Array, folder: Path | None) -> Array:
    blocks = (vectors[rows[start:stop]] for start, stop in row_blocks(len(rows), BATCH_ROWS))
    return stack_rows(blocks, vectors.shape[1], folder)


def _members(row_nodes: Array, nodes: int) -> Members:
    offsets = np.concatenate([[0], np.cumsum(np.bincount(row_nodes, minlength=nodes))])
    arrays = (row_nodes, offsets, np.argsort(row_nodes, kind="stable"))
    return Members(*(frozen(array.astype(np.uint32)) for array in arrays))


def compare(indexed: Collection, parts: Iterable[tuple[Array, Array]]) -> Changes:
    """The changes from ``indexed`` to the rows given as batches of ids and prepared vectors."""
    total = known = differing = 0
    for ids, prepared in parts:
        rows = indexed.ids.rows_of(ids)
        total, known = total + len(ids), known + int((rows >= 0).sum())
        differing += indexed.mark_changed(rows, prepared, np.zeros(len(ids), np.uint8))
    return Changes(total - known, differing - (total - known), len(indexed) - known)


def changes_between(before: Collection, now: Collection) -> Changes:
    """``compare``, where only rows with a new content hash need their vectors read."""
    ids = now.ids.take(np.arange(len(now)))
    rows = before.ids.rows_of(ids)
    same = rows >= 0
    same[same] = before.row_hashes[rows[same]] == now.row_hashes[same]
    others = np.flatnonzero(~same)
    blocks = (others[start:stop] for start, stop in row_blocks(len(others), BATCH_ROWS))
    changes = compare(before, ((ids[block], now.row_vectors(block)) for block in blocks))
    return changes._replace(deleted=changes.deleted - int(same.sum()))

"""Reads a scan of a store into a collection."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin.build.texts import TextSource
from lpmt_plugin.contents.collection import Collection, Skipped, content_hashes
from lpmt_plugin.contents.id_table import sort_ids
from lpmt_plugin.contents.keywords import Keywords
from lpmt_plugin.contents.space import USABLE, Space
from lpmt_plugin.errors import InputError, store_errors
from lpmt_plugin.graph.members import Members
from lpmt_plugin.inputs.ids import join_ids
from lpmt_plugin.kernels.arrays import Array, frozen, row_blocks, stack_rows
from lpmt_plugin.limits import MAX_ROWS
from lpmt_plugin.runtime.executor import Executor, Progress
from lpmt_plugin.runtime.workspace import Workspace
from lpmt_plugin.store import BATCH_ROWS, Convention, Metric, Rows, Store, StoreView, default_convention


class Snapshot(NamedTuple):
    """A collection, with what is needed to line up labels that came in the order of the scan.

    Its nodes are in the order of their first rows.
    """

    collection: Collection
    scan_positions: Array  # (rows,)
    scanned: int
    columns: dict[str, list[Any]]
    keywords: Keywords | None = None


def read_matrix_rows(
    ids: Array, vectors: Array, nulls: Array | None, metric: Metric, texts: TextSource | None = None
) -> Snapshot:
    """Read rows that are held in memory."""
    blocks = row_blocks(len(vectors), BATCH_ROWS) or [(0, 0)]
    parts = (slice(start, stop) for start, stop in blocks)
    scan = (Rows(ids[part], vectors[part], None if nulls is None else nulls[part]) for part in parts)
    space, batches = _fitted_space(scan, metric, default_convention(metric), vectors.shape[1])
    return _read(batches, space, None, texts)


def _fitted_space(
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


def _read(
    batches: Iterable[Rows],
    space: Space,
    folder: Path | None,
    texts: TextSource | None,
    kept_columns: Sequence[str] | None = None,
    workspace: Workspace | None = None,
) -> Snapshot:
    """Read a scan. With ``folder``, vectors pass through files there and are never all in memory."""
    ids, masks, hashes = [], [np.empty(0, np.bool_)], [np.empty(0, np.uint64)]
    columns: dict[str, list[Any]] = {}
    nulls = 0

    def prepared_blocks() -> Iterator[Array]:
        nonlocal nulls
        for batch in batches:
            prepared, verdicts = space.prepare_rows(batch, strict=True)
            usable = verdicts == USABLE
            prepared = prepared if usable.all() else prepared[usable]
            ids.append(batch.ids[usable])
            masks.append(usable)
            hashes.append(content_hashes(prepared))
            nulls += 0 if batch.nulls is None else int(batch.nulls.sum())
            if texts is not None:
                texts.read(batch, folder)
            if batch.columns is not None:
                for name in batch.columns.column_names if kept_columns is None else kept_columns:
                    columns.setdefault(name, []).extend(batch.columns[name].to_pylist())
            yield prepared

    staged = stack_rows(prepared_blocks(), space.dimension, folder)
    if len(staged) > MAX_ROWS:
        raise InputError(f"The collection has {len(staged):,} rows; the limit is {MAX_ROWS:,}.")
    usable = np.concatenate(masks)
    # Each list is emptied once it is joined, since a job on a cluster holds little else.
    ids[:] = [join_ids(ids)]
    table, staged_at = sort_ids(ids.pop())
    staged_at = staged_at.astype(np.uint32)
    hashes[:] = [np.concatenate(hashes)]
    row_hashes = hashes.pop()[staged_at]

    is_first, row_nodes = _distinct(row_hashes)
    sources = staged_at[is_first]
    vectors = staged
    if len(sources) < len(staged) or (sources[1:] < sources[:-1]).any():
        blocks = (staged[sources[start:stop]] for start, stop in row_blocks(len(sources), BATCH_ROWS))
        vectors = stack_rows(blocks, space.dimension, folder)

    skipped = Skipped(nulls, len(usable) - len(staged) - nulls)
    members = Members.of(row_nodes, len(sources))
    collection = Collection(space, table, frozen(row_hashes), members, vectors, skipped)
    scan_positions = np.flatnonzero(usable)[staged_at]
    keywords = None if texts is None else texts.keywords(scan_positions, workspace or Workspace(Executor(1)))
    return Snapshot(collection, scan_positions, len(usable), columns, keywords)


def _distinct(hashes: Array) -> tuple[Array, Array]:
    """Which rows are the first with their hash; and for each row, the rank of that first row among those.

    ``np.unique`` would take twice the memory.
    """
    by_hash = np.argsort(hashes, kind="stable").astype(np.uint32)
    ordered = hashes[by_hash]
    begins = np.ones(len(hashes), np.bool_)
    begins[1:] = ordered[1:] != ordered[:-1]
    del ordered
    first_rows = np.empty_like(by_hash)
    first_rows[by_hash] = by_hash[begins][np.cumsum(begins, dtype=np.int32) - 1]
    is_first = first_rows == np.arange(len(hashes), dtype=np.uint32)
    return is_first, np.cumsum(is_first, dtype=np.uint32)[first_rows] - np.uint32(1)


def reported_scan(view: StoreView, columns: Sequence[str], progress: Progress) -> Iterator[Rows]:
    """A scan that reports its progress."""
    with store_errors():
        done, total = 0, view.count()
        for batch in view.scan(columns):
            done += len(batch.ids)
            progress("reading", done, max(total, done))
            yield batch


def read_store(
    store: Store,
    batches: Iterable[Rows],
    space: Space | None,
    folder: Path | None,
    texts: TextSource | None = None,
    kept_columns: Sequence[str] | None = None,
    workspace: Workspace | None = None,
) -> Snapshot:
    """Read a scan of ``store`` into ``space``, or into a space that is fitted to its first rows.

    The scan must have the columns of ``texts``. The snapshot holds the ``kept_columns``, or by default all.
    The keywords are worked out in the ``workspace``.
    """
    if space is None:
        space, batches = _fitted_space(batches, store.metric, store.convention, store.dimension)
    return _read(batches, space, folder, texts, kept_columns, workspace)

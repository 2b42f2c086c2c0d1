"""Reads an hnswlib index."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import hnswlib
import numpy as np

from lpmt_adapters.hnswlib.journal import Journal
from lpmt_adapters.support.id_filters import IdOnlyView, id_filter, passing, refuse_columns
from lpmt_plugin.ann.hnsw import HnswCopy, ProximityGraph
from lpmt_plugin.extension import Array, ids_of_type, row_blocks
from lpmt_plugin.store import BATCH_ROWS, Changes, Matches, Metric, Rows, matches_of


class HnswlibView(IdOnlyView):
    """hnswlib has no snapshots, so each call reads the index as it is then."""

    def __init__(self, index: hnswlib.Index, journal: Journal, metric: Metric) -> None:
        self._index, self._journal, self._metric = index, journal, metric
        self.version = journal.version(index)

    def count(self) -> int:
        return self._index.element_count

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        refuse_columns(columns)
        records, live = self._live_records()
        for start, stop in row_blocks(len(live), BATCH_ROWS) or [(0, 0)]:
            yield Rows(records["label"][live[start:stop]], records["vector"][live[start:stop]])

    def _live_records(self) -> tuple[Array, Array]:
        """All records, and the position of one for each live label. This also finds the labels that were lost."""
        with self._journal.lock:
            copy = HnswCopy(self._index)
            records = copy.records
            live = copy.live()
            labels = records["label"][live]
            # Lost and doubled labels both come from ``replace_deleted``, and both leave the label table short.
            if len(listed := self._index.get_ids_list()) < len(records):
                lost = live[~np.isin(labels, np.array(listed, np.uint64))]
                self._journal.unlisted = dict(
                    zip(records["label"][lost].tolist(), records["vector"][lost], strict=True)
                )
                doubled = self.listed(np.unique(labels[1:][labels[1:] == labels[:-1]]))
                assert doubled.vectors is not None
                live = live[np.unique(labels, return_index=True)[1]]
                slots = live[np.searchsorted(records["label"][live], doubled.ids)]
                records["vector"][slots] = doubled.vectors
        return records, live

    def changes(self, since: str) -> Changes | None:
        if (labels := self._journal.writes_since(self._index, since)) is None:
            return None
        written = (self.fetch(labels[start:stop], vectors=True) for start, stop in row_blocks(len(labels)))
        return Changes(written, removed=labels)

    def proximity_graph(self) -> tuple[Array, ProximityGraph]:
        with self._journal.lock:
            copy = HnswCopy(self._index)
        return copy.records["label"].copy(), copy.graph()

    def search(
        self, query: Array, k: int, where: Any = None, columns: Sequence[str] = (), vectors: bool = False
    ) -> Matches:
        refuse_columns(columns)
        allowed, labels, distances = id_filter(where), None, None
        if allowed is None or allowed.few is None:
            # hnswlib raises when it finds fewer than k rows. One thread, since a filter is 70 times slower on two.
            with suppress(RuntimeError), self._journal.lock:
                most, passes = min(k, self._index.element_count + 1), allowed and allowed.passes
                labels, distances = (each[0] for each in self._index.knn_query(query, most, 1, passes))
        if labels is None:
            labels = self.search_exactly(query, k, allowed, self._metric)
        found = matches_of(self, labels, (), vectors, distances)
        if len(found.rows.ids) < len(labels) and self.version == self._journal.version(self._index):
            self._live_records()  # the search has met a label that the label table lacks
            found = matches_of(self, labels, (), vectors, distances)
        return found

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        refuse_columns(columns)
        labels = passing(ids_of_type(ids, np.uint64)[0], where)
        with self._journal.lock:
            found, unlisted = self.listed(labels), self._journal.unlisted
        if unlisted and (
            lost := [label for label in np.setdiff1d(labels, found.ids).tolist() if label in unlisted]
        ):
            values = np.vstack([found.vectors, *(unlisted[label] for label in lost)])  # type: ignore[list-item]
            found = Rows(np.concatenate([found.ids, np.array(lost, np.uint64)]), values)
        return found if vectors else Rows(found.ids)

    def listed(self, labels: Array) -> Rows:
        """Those of the labels that ``get_items`` knows. An unknown one fails a whole call, which is then halved."""
        if len(labels):
            with suppress(RuntimeError):
                vectors = np.asarray(self._index.get_items(labels), np.float32)
                return Rows(labels, vectors.reshape(len(labels), -1))
        if len(labels) <= 1:
            return Rows(labels[:0], np.empty((0, self._index.dim), np.float32))
        ids, halves, *_ = zip(*map(self.listed, np.array_split(labels, 2)), strict=True)
        return Rows(np.concatenate(ids), np.concatenate(halves))

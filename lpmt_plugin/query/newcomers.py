"""Finds the rows written since an index with ILIA was built, and searches them in the learned space.

A store can search only the raw space, where a row that shares the query's tags may lie far away.
"""

import logging
import threading
import time
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from lpmt_plugin._util.arrays import Array, row_blocks, smallest
from lpmt_plugin._util.limits import MAX_NEWCOMERS
from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.inputs.ids import NO_IDS, join_ids
from lpmt_plugin.model.collection import content_hashes
from lpmt_plugin.query.candidates import classify
from lpmt_plugin.query.engine import Engine
from lpmt_plugin.store import BATCH_ROWS, Rows, VectorStore

_PATIENCE = 1.0
"""The seconds that a query waits for a scan at most."""

_QUICK = 0.25
"""After a scan that took more seconds than this, queries do not wait for the next."""

_ALLOWANCE = 1.0
"""The seconds of scanning that may be owed, so that a few writes in a row are each seen at once."""

_THREAD = "lpmt-lookout"

_log = logging.getLogger("lpmt_plugin")


class Newcomers(NamedTuple):
    """Rows that were new or changed at the last scan. They are only proposed; the store vouches for each."""

    ids: Array  # (m,)
    hashes: Array  # (m,) uint64, of the prepared vectors
    vectors: Array  # (m, indexed d)

    def within(self, query: Array, radius: float, most: int) -> Array:
        """The ids within ``radius`` of ``query`` (indexed d,): the ``most`` nearest, in order."""
        distances = distances_to(self.vectors, query)
        nearest = smallest(distances, most)
        return self.ids[nearest[distances[nearest] <= radius]]


NO_NEWCOMERS = Newcomers(NO_IDS, np.empty(0, np.uint64), np.empty((0, 0), np.float32))


def _exiting() -> bool:
    """Whether only scans keep the process alive. They are no daemons, which a store's native code may not survive."""
    return all(each.daemon or each.name == _THREAD or not each.is_alive() for each in threading.enumerate())


class Lookout:
    """Keeps one generation's ``Newcomers`` up to date, by scans on a thread of their own. Safe to share."""

    def __init__(self, engine: Engine, store: VectorStore, indexed_token: Hashable | None) -> None:
        self._engine, self._store, self._indexed_token = engine, store, indexed_token
        self._found, self._scanned_token = NO_NEWCOMERS, indexed_token
        self._starting = threading.Lock()
        self._scan: threading.Thread | None = None
        self._awaited_until = self._last_took = self._owed = self._owed_at = 0.0

    def newcomers(self, token: Hashable | None, share: float) -> Newcomers:
        """Those known for a store now at ``token``, with scans taking at most ``share`` of the time."""
        if self._engine.learned is None or share == 0:
            return NO_NEWCOMERS
        if token is not None and token == self._scanned_token:
            return self._found
        with self._starting:
            if self._scan is None or not self._scan.is_alive():
                self._start_if_due(token, share)
            scan, until = self._scan, self._awaited_until
        if scan is not None:
            scan.join(max(until - time.monotonic(), 0))
        return self._found

    def _start_if_due(self, token: Hashable | None, share: float) -> None:
        owed = max(self._owed - share * (time.monotonic() - self._owed_at), 0)
        # With no token there is no sign of a write, so only the first scan is urgent.
        urgent = self._scan is None or token is not None
        if owed > _ALLOWANCE * urgent:
            return
        if self._scan is None:
            # Compiles the scan's kernels, so that this is not counted as scanning.
            collection = self._engine.collection
            rows = np.arange(min(len(collection), 1))
            classify(collection, Rows(collection.ids.take(rows), collection.row_vectors(rows)))
        self._owed, self._owed_at = owed, time.monotonic()
        self._awaited_until = self._owed_at + _PATIENCE * (urgent and self._last_took < _QUICK)
        self._scan = threading.Thread(target=self._run, args=(token,), name=_THREAD, daemon=False)
        self._scan.start()

    def _run(self, token: Hashable | None) -> None:
        try:
            if (found := self._read()) is not None:
                self._found, self._scanned_token = found, token
        except Exception as error:  # no caller is there to raise it to, and the next scan may succeed
            _log.warning("The scan for new rows failed, and will be made again. %s", error)
        finally:
            self._last_took = time.monotonic() - self._owed_at
            self._owed += self._last_took

    def _suspects(self) -> Iterable[Rows]:
        """The rows that may have been written: all of them, unless the store keeps a record."""
        store, token = self._store, self._indexed_token
        written = store.writes_since(token) if token is not None and hasattr(store, "writes_since") else None
        if written is None:
            return store.scan()
        blocks = row_blocks(len(written), BATCH_ROWS)
        return (store.fetch(written[start:stop], vectors=True) for start, stop in blocks)

    def _read(self) -> Newcomers | None:
        encoded = dict(zip(self._found.hashes.tolist(), self._found.vectors, strict=True))
        ids: list[Array] = []
        hashes: list[int] = []
        for batch in self._suspects():
            if _exiting():
                return None
            sorted_out, room = classify(self._engine.collection, batch), MAX_NEWCOMERS - len(hashes)
            ids.append(sorted_out.ids[sorted_out.rows < 0][:room])
            vectors = sorted_out.outsiders[:room]
            for digest, vector in zip(content_hashes(vectors).tolist(), vectors, strict=True):
                hashes.append(digest)
                if digest not in encoded:
                    encoded[digest] = self._engine.encode(vector[None])[0]
            if len(sorted_out.outsiders) > room:
                _log.warning(
                    "Over %d rows are newer than the index, so some may be missed. Reindex.", len(hashes)
                )
                break
        if not hashes:
            return NO_NEWCOMERS
        return Newcomers(
            join_ids(ids), np.array(hashes, np.uint64), np.array([encoded[each] for each in hashes])
        )

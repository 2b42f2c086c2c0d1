"""Keeps a searcher's delta in step with its store, on a thread of its own."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lpmt_plugin.build.delta import apply_difference, delta_limit
from lpmt_plugin.build.difference import Difference, find_difference
from lpmt_plugin.build.repeated_ids import repeated_ids, with_last_rows
from lpmt_plugin.build.texts import indexed_source, with_columns
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.id_table import duplicate_ids
from lpmt_plugin.errors import LPMTError
from lpmt_plugin.inputs.ids import NO_IDS
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_DELTA_ROWS
from lpmt_plugin.query.walker import Walker
from lpmt_plugin.runtime.forking import DELAY_FORKS, ForkSafeLock
from lpmt_plugin.store import Changes, Rows, Store, StoreView

QUERY_WAIT = 0.04
"""The seconds after the start of a catch-up for which queries wait for it. Later ones check their rows instead."""

_OPENING_WAIT = 2.0
"""The same for a searcher that is being opened."""

_RECORD_SHARE = 0.25
"""The share of the time that may be spent reading a store's record of changes. Scans have ``scan_share``."""

_SAVED_SECONDS = 10.0
"""How much idle time counts towards those shares, so that each of several writes in a row is seen at once."""

_THREAD = "lpmt-catch-up"

_warmed: set[tuple[str, str]] = set()

_log = logging.getLogger("lpmt_plugin")


class LiveState(NamedTuple):
    """An index with its delta, and the version of the store whose rows it holds, if that is known."""

    walker: Walker
    version: str | None
    repeated_ids: Array = NO_IDS
    """Ids that several of the store's rows have. While there are any, only its vector shows which row matched."""

    @property
    def exact_version(self) -> str | None:
        """The version, unless the index lacks some of its rows."""
        return None if len(self.repeated_ids) else self.version


class _StoppedError(Exception):
    """The process is ending."""


class LiveIndex:
    """One generation of an index, followed by the writes to its store. It is safe to share between threads."""

    def __init__(self, store: Store, walker: Walker, version: str | None) -> None:
        self._store, self.state = store, LiveState(walker, version)
        self._starting, self._running = ForkSafeLock(), ForkSafeLock()
        self._thread: threading.Thread | None = None
        self._started = self._allowed_from = -np.inf
        self._needs_scan, self.follows_writes = False, True
        self._has_unindexed_rows = False

    def notice_unindexed_rows(self) -> None:
        """Called by a query that met such a row. For a store with no versions, that is the only sign of a write."""
        self._has_unindexed_rows = True

    def at(self, view: StoreView, scan_share: float, opening: bool = False) -> LiveState:
        """The newest state, once it has had a moment to catch up with ``view``."""
        state = self.state
        if state.version is not None and state.version == view.version:
            return state
        # With ILIA the store's search cannot reveal new rows, because it does not search the learned space.
        # Nor does it reveal edited texts. A hybrid query asks for a scan itself, but the first should not need to.
        contents = state.walker.contents
        must_look = contents.learned is not None or (opening and contents.keywords is not None)
        if view.version is not None or self._has_unindexed_rows or must_look:
            wait = _OPENING_WAIT if opening else QUERY_WAIT
            deadline = time.monotonic() + wait
            # A catch-up that was already under way may have read an older version.
            for _ in range(2):
                thread = self._start_if_allowed(view, scan_share)
                if thread is not None and (view.version is not None or opening):
                    thread.join(max(min(self._started + wait, deadline) - time.monotonic(), 0))
                state = self.state
                if state.version == view.version or thread is None or thread.is_alive():
                    break
        return state

    def _start_if_allowed(self, view: StoreView, scan_share: float) -> threading.Thread | None:
        if scan_share == 0 and (view.version is None or self._needs_scan):
            return None
        with self._starting:
            if self._thread is None or not self._thread.is_alive():
                if not self.follows_writes or time.monotonic() < self._allowed_from:
                    return None
                self._started = time.monotonic()
                # It is no daemon, since a store's native code may crash if the process ends under it.
                self._thread = threading.Thread(
                    target=self._run, args=(scan_share,), name=_THREAD, daemon=False
                )
                self._thread.start()
            return self._thread

    def _run(self, scan_share: float) -> None:
        try:
            self.catch_up(scan_share)
        except Exception as error:  # no caller is there to raise it to, and the next attempt may succeed
            self._allowed_from = max(self._allowed_from, time.monotonic() + 1)
            reason = str(error) if isinstance(error, LPMTError) else repr(error)
            _log.warning("Catching up with the store failed, and will be tried again. %s", reason)

    def catch_up(self, scan_share: float) -> None:
        """Take up the store's latest version, however long that takes."""
        with self._running, DELAY_FORKS:
            started = time.monotonic()
            view = self._store.view()
            walker, version, repeated_before = self.state
            if not self.follows_writes or (version is not None and version == view.version):
                return
            self._has_unindexed_rows = False
            changes = None if version is None or view.version is None else view.changes(version)
            if changes is not None:
                changes = with_last_rows(changes, view, repeated_before)
            share = scan_share if changes is None or changes.remaining is not None else _RECORD_SHARE
            # Even with no share, a store in memory is scanned once, or it could never be trusted.
            self._needs_scan = share == 0 and (view.durable or version is not None)
            if self._needs_scan:
                return
            contents = walker.contents
            room = delta_limit(contents) - len(contents.delta.ids)
            try:
                # A store in memory may count the slots of deleted rows, and is quick to read anyway.
                skipped = sum(contents.collection.skipped)
                if changes is not None and view.durable and view.count() - skipped - len(contents) > room:
                    self._outgrow_delta(view)  # the count shows it, so the rows need not be read
                    return
                difference = _difference(contents, view, changes, room)
                saved = 0 if view.version is None else _SAVED_SECONDS
                spent = (time.monotonic() - started) / (share or 1)
                self._allowed_from = max(self._allowed_from, started - saved) + spent
                if difference.ids is None:
                    self._outgrow_delta(view)
                    return
                updated = apply_difference(contents, difference, lambda *_: _between_steps())
            except _StoppedError:
                return
            walker = walker if updated is contents else Walker(updated, walker)
            walker.inputs  # noqa: B018 - worked out here, so that no query pays for it
            repeated = repeated_ids(view, contents, difference, repeated_before)
            if len(repeated) > len(repeated_before):
                _log.warning("%s Until then, queries are slower and reindex fails.", duplicate_ids(repeated))
            self.state = LiveState(walker, view.version, repeated)

    def _outgrow_delta(self, view: StoreView) -> None:
        """Stop following the writes, which the delta cannot hold, unless a new base is needed and is quick to build."""
        contents = self.state.walker.contents
        limit = delta_limit(contents)
        reads_texts = contents.keywords is not None and bool(contents.keywords.columns)
        if reads_texts and limit == 0 and contents.learned is None and view.count() <= MAX_DELTA_ROWS:
            # Imported here, since a process that only searches seldom needs the code that builds.
            from lpmt_plugin.build.regrowing import regrown

            walker = Walker(regrown(contents, self._store, view, lambda *_: _between_steps()))
            self.state = LiveState(walker, view.version)
            return
        self.follows_writes = False
        _log.warning(
            "%s New rows are still found by their vectors%s, but they are not reranked, and queries are slower. "
            "Run reindex.",
            f"The rows written since the index was built pass the delta's limit of {limit:,}."
            if limit
            else "The index has too few rows to take up new ones.",
            "" if contents.keywords is None else ", though not by their words alone",
        )


def _difference(contents: Contents, view: StoreView, changes: Changes | None, room: int) -> Difference:
    """From the store's record of ``changes``, or without one from a scan."""
    texts = indexed_source(contents)
    columns = texts.columns if texts else ()
    if changes is None:
        return find_difference(contents, _in_steps(view.scan(columns)), room, text_source=texts)
    written = _in_steps(with_columns(view, changes.written, columns))
    return find_difference(contents, changes._replace(written=written), room, text_source=texts)


def _between_steps() -> None:
    """Let the process fork, or end."""
    DELAY_FORKS.let_forks_pass()
    # In a forked child, the main thread is the one that forked, and that may have been a daemon.
    if threading.main_thread().is_alive():
        return
    if all(each.daemon or each.name == _THREAD or not each.is_alive() for each in threading.enumerate()):
        raise _StoppedError


def _in_steps(batches: Iterable[Rows]) -> Iterator[Rows]:
    for batch in batches:
        _between_steps()
        yield batch


def warm_up(walker: Walker, view: StoreView, expect_writes: bool) -> None:
    """Pay the costs of a first use now, so that no query waits for them.

    One search makes the store load its own index, and shows at once if it cannot search. If writes are expected, one
    row is also added to a copy of the delta, once a process, which compiles the kernels for that.
    """
    contents = walker.contents
    if len(contents) == 0:
        return
    collection = contents.collection
    vectors = collection.codec.decode(collection.vectors[:2])
    view.search(collection.space.restore(vectors[0]), 1)
    kind = collection.ids.kind, contents.settings.codec
    if expect_writes and delta_limit(contents) and kind not in _warmed:
        moved = vectors.mean(axis=0, keepdims=True) + np.float32(1e-3)
        row = Rows(
            contents.ids_of(contents.live_rows()[:1]), collection.space.restore(moved / np.linalg.norm(moved))
        )
        Walker(apply_difference(contents, find_difference(contents, Changes([row]), 1), lambda *_: None))
        _warmed.add(kind)

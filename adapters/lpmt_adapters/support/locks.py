"""Keeps queries out of an in-memory index while it is written, since neither hnswlib nor FAISS does.

A library's readers-writer lock, such as that of fasteners, would do but for forks. A child would inherit readers
whose threads it does not have, and its first write would wait for them for ever.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lpmt_plugin import StoreUnavailableError
from lpmt_plugin.extension import ForkSafeLock, after_fork
from lpmt_plugin.runtime.forking import DELAY_FORKS, ForkDelay

_DELAY_FORKS_LONGER = ForkDelay(120)
"""A child cannot use an index that is half written, so a fork waits much longer for a write than for a query."""


class SharedLock:
    """``with lock`` admits many readers; ``with lock.alone()`` waits for them, and holds back new ones."""

    def __init__(self) -> None:
        self._gate = ForkSafeLock()
        self._readers: list[int] = []
        self._drained = threading.Event()
        self._writer: int | None = None
        self._is_half_written = False
        after_fork(self._forget_other_threads)

    def _forget_other_threads(self) -> None:
        own = threading.get_ident()
        self._readers = [thread for thread in self._readers if thread == own]
        self._drained = threading.Event()
        self._is_half_written |= self._writer not in (None, own)

    def _check_whole(self) -> None:
        if self._is_half_written:
            raise StoreUnavailableError(
                "This process was forked while another thread was writing to the store's index, so its copy is "
                "half written. Fork after the write, or start the process with 'spawn'."
            )

    def __enter__(self) -> None:
        self._check_whole()
        DELAY_FORKS.__enter__()
        # Readers pass the gate only behind a writer: a contended lock would cost each query a thread switch.
        self._readers.append(threading.get_ident())
        if self._writer is not None:
            self._stop_reading()
            with self._gate:
                self._readers.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        self._stop_reading()
        DELAY_FORKS.__exit__()

    def _stop_reading(self) -> None:
        self._readers.remove(threading.get_ident())
        if self._writer is not None:
            self._drained.set()

    @contextmanager
    def alone(self) -> Iterator[None]:
        self._check_whole()
        with _DELAY_FORKS_LONGER, self._gate:
            outer = self._writer
            self._writer = threading.get_ident()
            try:
                while self._readers:
                    self._drained.wait()
                    self._drained.clear()
                yield
            finally:
                self._writer = outer

"""Keeps queries out of an in-memory index while it is written, since neither hnswlib nor FAISS does."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class SharedLock:
    """``with lock`` admits many readers; ``with lock.alone()`` waits for them, and holds back new ones."""

    def __init__(self) -> None:
        self._gate = threading.Lock()
        self._readers: list[None] = []
        self._drained = threading.Event()
        self._writer_waits = False

    def __enter__(self) -> None:
        # Readers pass the gate only behind a writer: a contended lock would cost each query a thread switch.
        self._readers.append(None)
        if self._writer_waits:
            self.__exit__()
            with self._gate:
                self._readers.append(None)

    def __exit__(self, *_: object) -> None:
        self._readers.pop()
        if self._writer_waits:
            self._drained.set()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._gate:
            self._writer_waits = True
            try:
                while self._readers:
                    self._drained.wait()
                    self._drained.clear()
                yield
            finally:
                self._writer_waits = False

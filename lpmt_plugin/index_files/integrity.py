"""Maps the files of a generation, and makes sure that their bytes are the ones that were published."""

import math
import mmap
import os
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64

from lpmt_plugin.contents.contents import Integrity
from lpmt_plugin.errors import damaged
from lpmt_plugin.index_files.manifest import edge_checksum, file_checksum
from lpmt_plugin.kernels.arrays import Array, frozen

SMALL_INDEX_BYTES = 512 * 2**20
"""An index up to this size is verified before it is used. From the page cache that takes about a tenth of a second."""

OPENING_WAIT = 0.3
"""The seconds for which the opening of a larger index waits for its verification, which then goes on by itself."""

_FILES_WATCHED_A_SECOND = 1000


class MappedFile:
    """One array's file, and ``described``, its entry in the manifest. The mapping outlives the file's removal.

    Opening it checks only its size and its two ends.
    """

    def __init__(self, path: Path, described: Mapping[str, Any]) -> None:
        self.path = path
        self.size: int = described["bytes"]
        self.damage: str | None = None
        """What the last verification found to be wrong."""
        self._described = described
        with path.open("rb") as file:
            self._mapped_status = os.fstat(file.fileno())
            if damage := self._wrong_size(self._mapped_status.st_size):
                raise damaged(damage)
            self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._verified_stamp = self._stamp()
        if edge_checksum(path) != described["edge_checksum"]:
            raise damaged(self._wrong_checksum())

    def array(self) -> Array:
        # By the manifest's account, since NumPy parses a header with ``ast``, which on Python 3.11 can fail when
        # another thread uses it too.
        dtype = np.dtype(self._described["dtype"])
        shape = tuple(self._described["shape"])
        if dtype.kind not in "fiu":
            raise damaged(f"{self.path} does not hold numbers")
        count = math.prod(shape)
        header_bytes = self.size - count * dtype.itemsize
        return frozen(np.frombuffer(self._mapping, dtype, count, header_bytes).reshape(shape))

    def verify(self) -> None:
        """Read every byte, and set ``damage``."""
        stamp = self._stamp()
        try:
            self.damage = self._find_damage()
        except OSError as error:
            self.damage = f"{self.path} cannot be read ({error.strerror})"
        self._verified_stamp = stamp

    def was_rewritten(self) -> bool:
        """Whether the file has been written to in place since it was opened or last verified."""
        return self._stamp() not in (None, self._verified_stamp)

    def _stamp(self) -> tuple[int, int] | None:
        """None if the path no longer leads to the mapped file, so that nothing can write to it."""
        with suppress(OSError):
            status = self.path.stat()
            if os.path.samestat(status, self._mapped_status):
                return status.st_size, status.st_mtime_ns
        return None

    def _find_damage(self) -> str | None:
        # The file is read if it is still there, since a bad sector or a truncation kills whoever reads the mapping.
        with suppress(FileNotFoundError):
            if (stamp := self._stamp()) is not None:
                return self._wrong_size(stamp[0]) or self._compared(file_checksum(self.path))
        return self._wrong_size(self._mapping.size()) or self._compared(xxh3_64(self._mapping).hexdigest())

    def _wrong_size(self, size: int) -> str | None:
        if size == self.size:
            return None
        state = "truncated" if size < self.size else "altered"
        return f"{self.path} is {state}: it has {size:,} bytes instead of {self.size:,}"

    def _compared(self, checksum: str) -> str | None:
        return None if checksum == self._described["checksum"] else self._wrong_checksum()

    def _wrong_checksum(self) -> str:
        return f"{self.path} was altered, and does not match its checksum"


class FileIntegrity(Integrity):
    """Verifies mapped files, and watches for writes to them, which their read-only mode does not deny to root.

    It takes no lock, so a child that is forked at any moment can finish a verification that its parent began.
    """

    def __init__(self, files: Iterable[MappedFile]) -> None:
        self._files = sorted(files, key=lambda file: file.size)
        self._turns = cycle(self._files)
        self._watched = time.monotonic()
        self._verifying_process: int | None = None

    def begin(self) -> None:
        """Verify a small index now, and a large one in the background."""
        if sum(file.size for file in self._files) <= SMALL_INDEX_BYTES:
            self.verify()
        else:
            self._verify_in_background().join(OPENING_WAIT)
            self.check()

    def verify(self) -> None:
        self._verify(self._files)
        self._raise_damage()

    def check(self) -> None:
        if (process := self._verifying_process) is not None and process != os.getpid():
            self._verify_in_background()  # a fork has left the thread behind
        now = time.monotonic()
        # Busy queries take turns to look at the files, so that none pays for more than a few.
        if due := int((now - self._watched) * _FILES_WATCHED_A_SECOND):
            self._watched = now
            if any(file.was_rewritten() for file in islice(self._turns, min(due, len(self._files)))):
                self._verify(file for file in self._files if file.was_rewritten())
        if self.damage is not None:
            self._raise_damage()

    def _verify(self, files: Iterable[MappedFile]) -> None:
        for file in files:
            file.verify()
            self.damage = next((each.damage for each in self._files if each.damage), None)

    def _verify_in_background(self) -> threading.Thread:
        def run() -> None:
            self._verify(self._files)
            self._verifying_process = None

        self._verifying_process = os.getpid()
        thread = threading.Thread(target=run, name="lpmt-verify", daemon=True)
        thread.start()
        return thread

    def _raise_damage(self) -> None:
        if (damage := self.damage) is not None:
            raise damaged(damage)

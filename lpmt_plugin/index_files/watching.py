"""Keeps a long-lived reader on an index's newest generation."""

import atexit
import logging
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from lpmt_plugin.contents.contents import Contents, Integrity
from lpmt_plugin.errors import IndexUnavailableError, LPMTError, NoIndexError, StoreUnavailableError
from lpmt_plugin.index_files import format as index_format
from lpmt_plugin.index_files.location import Location
from lpmt_plugin.index_files.manifest import Manifest
from lpmt_plugin.runtime.environment import number_from_environment
from lpmt_plugin.runtime.forking import ForkSafeLock, after_fork

T = TypeVar("T")

_POLL_SECONDS = 5

_log = logging.getLogger("lpmt_plugin")


class GenerationWatcher(Generic[T]):
    """Holds ``adopt(contents)`` for the newest generation that could be opened.

    A local folder is checked by each query, and one thread opens a new generation while the others go on with the
    old. Object storage is polled by a thread of its own, so no query waits for the network. A generation that cannot
    be opened is logged and passed over, so no query fails for it.

    Args:
        stand_in: gives the value to hold while there is no index yet. Without it, that is an error.
    """

    def __init__(
        self, location: Location, adopt: Callable[[Contents], T], stand_in: Callable[[], T] | None = None
    ) -> None:
        self.location, self._adopt, self._opening = location, adopt, ForkSafeLock()
        self.manifest: Manifest | None = None
        self.problem: Exception | None = None
        """Why the newest generation is not known to be the one in use, if it is not."""
        self._integrity = Integrity()
        self._next_attempt = 0.0
        """When a damaged folder is opened again, since its files may be restored under the same manifest."""
        self._seen: Hashable = location.stamp()
        try:
            self._open()
        except NoIndexError as error:
            if stand_in is None:
                raise
            self._value = stand_in()
            self._seen = None  # a manifest may be there already, with files that cannot be read yet
            _log.warning(
                "There is no index at %s yet, so results are in plain order until there is.%s",
                location,
                f" {error}" if isinstance(error, IndexUnavailableError) else "",
            )
        if location.is_remote:
            self._interval = number_from_environment("LPMT_POLL_SECONDS", _POLL_SECONDS)
            self._start_polling()
            _polled.add(self)
            after_fork(self._start_polling)

    def current(self) -> T:
        if not self.location.is_remote:
            stamp = self.location.stamp()
            if stamp != self._seen or (self._integrity.damage and time.monotonic() > self._next_attempt):
                self._take_up(stamp)
        return self._value

    def check_files(self) -> None:
        """Raise ``IndexFileError`` if the generation in use is known to be damaged."""
        self._integrity.check()

    def _take_up(self, stamp: Hashable) -> None:
        if self._opening.acquire(blocking=False):
            try:
                # No query waits for a poll, and a damaged index must not get a second start unverified.
                self._open(verify=self.location.is_remote or self._integrity.damage is not None)
                self._seen = stamp
            except LPMTError as error:
                # After an outage the generation may be sound, so it is tried again.
                if not isinstance(error, StoreUnavailableError | IndexUnavailableError):
                    self._seen = stamp
                self._report(error)
            finally:
                self._next_attempt = time.monotonic() + _POLL_SECONDS
                self._opening.release()

    def _open(self, verify: bool = False) -> None:
        contents, manifest = index_format.load(self.location, verify)
        self._value, self.manifest, self.problem = self._adopt(contents), manifest, None
        self._integrity = contents.integrity

    def _report(self, error: Exception) -> None:
        if self.problem is None or not isinstance(error, StoreUnavailableError | IndexUnavailableError):
            held = f"generation {self.manifest['generation']}" if self.manifest else "plain order"
            _log.warning("Staying on %s for %s. %s", held, self.location, error)
        self.problem = error.with_traceback(None)

    def _start_polling(self) -> None:
        arguments = weakref.ref(self), self._interval
        self._thread = threading.Thread(target=_poll, args=arguments, name="lpmt-poll", daemon=True)
        self._thread.start()

    def _is_held(self, stamp: Hashable) -> bool:
        """Whether what is in use, which may be no index at all, is what the location has now."""
        if stamp is None or self.manifest is None:
            return stamp is None and self.manifest is None
        return self.location.manifest()["checksum"] == self.manifest["checksum"]

    def _check(self) -> None:
        try:
            # A download can fail for a passing reason, such as a full disk, and a poll costs no query anything.
            stamp = self.location.stamp()
            is_copy_damaged = self._integrity.damage is not None
            if stamp != self._seen or is_copy_damaged or (self.problem and not self._is_held(stamp)):
                self._take_up(stamp)
            else:
                self.problem = None
        except Exception as error:  # no caller is there to raise it to, and the next poll may succeed
            self._report(error)


_polled: weakref.WeakSet[GenerationWatcher[Any]] = weakref.WeakSet()
_exiting = threading.Event()


def _poll(reference: Callable[[], GenerationWatcher[Any] | None], interval: float) -> None:
    """The reference is weak, so the thread ends when its watcher is no longer used."""
    failures = 0
    while not _exiting.wait(interval * min(2**failures, 12)) and (watcher := reference()) is not None:
        watcher._check()
        failures = 0 if watcher.problem is None else min(failures + 1, 4)
        del watcher


@atexit.register
def _stop_polling() -> None:
    """Native code may crash if the interpreter ends under it, so a poll under way gets a moment to finish."""
    _exiting.set()
    for watcher in list(_polled):
        watcher._thread.join(2)

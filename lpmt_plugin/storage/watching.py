"""Keeps a long-lived reader on an index's newest generation."""

import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from lpmt_plugin.errors import LPMTError, StoreUnavailableError
from lpmt_plugin.model.contents import Contents
from lpmt_plugin.storage import format as index_format
from lpmt_plugin.storage.manifest import MANIFEST_FILE

T = TypeVar("T")

_log = logging.getLogger("lpmt_plugin")


class GenerationWatcher(Generic[T]):
    """Holds ``adopt(contents)`` for the newest generation that could be opened.

    One thread opens a new generation while the others go on with the old. One that cannot be opened is logged
    and passed over, so no query fails for it.
    """

    def __init__(self, path: Path, adopt: Callable[[Contents], T]) -> None:
        self._path, self._adopt = path.absolute(), adopt
        self._manifest_file = str(self._path / MANIFEST_FILE)
        self._opening = threading.Lock()
        self._seen = self._stamp()
        self._open()

    def current(self) -> T:
        if (stamp := self._stamp()) != self._seen and self._opening.acquire(blocking=False):
            try:
                self._open()
                self._seen = stamp
            except StoreUnavailableError:
                pass  # the generation may be sound, so it is tried again
            except LPMTError as error:
                self._seen = stamp
                _log.warning(
                    "Staying on generation %d of %s. %s", self.manifest["generation"], self._path, error
                )
            finally:
                self._opening.release()
        return self._value

    def _open(self) -> None:
        contents, manifest = index_format.load(self._path)
        self._value, self.manifest = self._adopt(contents), manifest

    def _stamp(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self._manifest_file)  # noqa: PTH116 - on every query, so no Path is built
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

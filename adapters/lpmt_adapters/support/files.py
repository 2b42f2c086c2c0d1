"""A store that is read whole from files, and read again when they change."""

import copy
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from lpmt_plugin import InputError, StoreUnavailableError
from lpmt_plugin.extension import ForkSafeLock
from lpmt_plugin.store import Store, StoreView

_CLOCK_TICK_NS = 20_000_000


class FileStore(Store):
    """Stands for ``load()``. While the files are missing or half written, the store is unavailable.

    ``paths`` are the files to watch, or a function that lists them.
    """

    def __init__(
        self, paths: Sequence[Path] | Callable[[], Sequence[Path]], load: Callable[[], Store], **options: str
    ) -> None:
        self._paths = paths if callable(paths) else partial(list, paths)
        for path in self._paths():
            if not path.is_file():
                raise InputError(f"There is no file at {path}. Check the path.")
        self._load, self._loading = load, ForkSafeLock()
        stamp, store = self._stamp(), load()
        self.metric, self.dimension, self.convention = store.metric, store.dimension, store.convention
        self.options = {**store.options, **options}
        self._loaded = stamp, self._view_of(store, stamp)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loaded": (None, None)}

    def _stamp(self) -> list[tuple[int, int, int]]:
        return [(each.st_ino, each.st_size, each.st_ctime_ns) for each in map(Path.stat, self._paths())]

    @staticmethod
    def _view_of(store: Store, stamp: list[tuple[int, int, int]]) -> StoreView:
        view = copy.copy(store.view())
        # A second write within one tick of the file system's clock could leave the stamp as it is.
        settled = all(abs(time.time_ns() - changed) > _CLOCK_TICK_NS for *_, changed in stamp)
        view.version, view.durable = str(stamp) if settled else uuid4().hex, True
        return view

    def view(self) -> StoreView:
        try:
            if self._stamp() != self._loaded[0]:
                with self._loading:
                    if (stamp := self._stamp()) != self._loaded[0]:
                        store = self._load()
                        if (store.metric, store.dimension) != (self.metric, self.dimension):
                            raise InputError("it now holds vectors of another dimension or metric.")
                        self._loaded = stamp, self._view_of(store, stamp)
        except (OSError, InputError) as error:
            raise StoreUnavailableError(f"The store's files cannot be read now: {error}") from error
        return self._loaded[1]

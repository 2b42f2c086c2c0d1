"""Pickles an index of either library whole.

Under cosine, chroma-hnswlib keeps each vector's length apart, and its own pickle leaves those out. The copy's
``get_items`` then scales by whatever was in memory. A saved file has the lengths.
"""

import tempfile
from pathlib import Path
from typing import Any

import hnswlib


class _ThroughFile:
    """Unpickles as the index itself."""

    def __init__(self, index: hnswlib.Index) -> None:
        self._index = index

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._index.__getstate__()[0]
        settings = [
            state[name] for name in ("dim", "max_elements", "allow_replace_deleted", "ef", "num_threads")
        ]
        del state
        with tempfile.TemporaryDirectory() as folder:
            self._index.save_index(str(file := Path(folder, "index")))
            return _loaded, (file.read_bytes(), *settings)


def _loaded(saved: bytes, dimension: int, room: int, replaces: bool, ef: int, threads: int) -> hnswlib.Index:
    index = hnswlib.Index("cosine", dimension)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "index")).write_bytes(saved)
        index.load_index(str(file), max_elements=room, allow_replace_deleted=replaces)
    index.set_ef(ef)
    index.set_num_threads(threads)
    return index


def picklable(index: hnswlib.Index) -> object:
    """What to pickle, or to copy deeply, in place of the index."""
    return _ThroughFile(index) if index.space == "cosine" and hasattr(index, "persist_dirty") else index

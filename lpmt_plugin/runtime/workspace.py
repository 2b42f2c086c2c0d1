"""Runs the stages of a build part by part, and keeps their results.

Each part of a stage gives a few arrays, and the stage's result is those arrays laid end to end. In a folder, they are
appended straight to .npy files, and a *journal* gets a line for each finished part. A stage's files are named by a hash
of all that came before it, so a build that is run again takes up exactly those parts that it would work out anew.
"""

import io
import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest

from lpmt_plugin.kernels.arrays import Array, bytes_of, frozen, row_blocks
from lpmt_plugin.runtime.executor import Executor, Task

Arrays: TypeAlias = Sequence[Array]

_HEADER_BYTES = 128
_CONVERTED_ROWS = 4096


class Workspace:
    """With no ``folder``, results are kept in memory. A folder must be this build's alone."""

    def __init__(self, executor: Executor, folder: Path | None = None) -> None:
        self.executor = executor
        self.folder = folder
        self.resumed_parts = 0
        self._history = xxh3_64()
        self._keys: set[str] = set()

    def depend_on(self, *inputs: Any) -> None:
        """Name what the next stages read, other than the results of earlier ones."""
        for each in inputs if self.folder else ():
            self._history.update(bytes_of(each) if isinstance(each, np.ndarray) else repr(each).encode())

    def run(
        self, stage: str, function: Callable[..., Arrays], task_of: Callable[[int], Task], count: int
    ) -> Arrays:
        """The results of ``function(*task_of(part), executor)`` for ``count`` ≥ 1 parts, on any machine.

        A single part runs here and has every thread. Otherwise each has one.
        """

        def results(parts: range) -> Iterator[Arrays]:
            executor = self.executor if count == 1 else Executor(1)
            tasks = ((*task_of(part), executor) for part in parts)
            return (self.executor.map_here if count == 1 else self.executor.map_anywhere)(function, tasks)

        return self._joined(stage, results, count)

    def write(self, stage: str, block_of: Callable[[int], Arrays], count: int) -> Arrays:
        """The results of ``block_of(part)``, which runs here. It is for work that mostly moves data."""
        return self._joined(stage, lambda parts: self.executor.map_here(block_of, zip(parts)), count)

    def convert(self, stage: str, function: Callable[[Array], Array], array: Array) -> Array:
        """``function(array)``, for a function that takes each row by itself."""
        blocks = row_blocks(len(array), _CONVERTED_ROWS) or [(0, 0)]
        return self.write(stage, lambda block: [function(array[slice(*blocks[block])])], len(blocks))[0]

    def _joined(self, stage: str, results: Callable[[range], Iterator[Arrays]], count: int) -> Arrays:
        shown = stage if count > 1 else ""  # a single part reports its own progress
        if self.folder is None:
            parts = list(self.executor.reported(shown, results(range(count)), count))
            joined = parts[0] if count == 1 else map(np.concatenate, zip(*parts, strict=True))
            return list(map(frozen, joined))

        self.depend_on(stage, count)
        self._keys.add(key := self._history.hexdigest())
        files = _StageFiles(self.folder, key, count)
        finished = len(files.journal)
        self.resumed_parts += finished
        if finished < count:
            self._remove_other_files()
            for arrays in self.executor.reported(shown, results(range(finished, count)), count, finished):
                files.append(arrays)
        elif shown:
            self.executor.progress(shown, count, count)
        self.depend_on(files.journal)
        return files.arrays()

    def _remove_other_files(self) -> None:
        """They are left from a build of other rows, or followed from results that are now worked out again."""
        assert self.folder is not None
        self.folder.mkdir(exist_ok=True)
        for file in self.folder.iterdir():
            if file.name.partition(".")[0] not in self._keys:
                file.unlink()


class _Layout(NamedTuple):
    """The type and the shape of what a file holds."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def end(self) -> int:
        return _HEADER_BYTES + math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def header(self) -> bytes:
        """NumPy pads it, so that its length stays the same while rows are appended."""
        header = io.BytesIO()
        described = {"descr": self.dtype, "fortran_order": False, "shape": self.shape}
        np.lib.format.write_array_header_1_0(header, described)
        assert header.tell() == _HEADER_BYTES
        return header.getvalue()


class _StageFiles:
    """The files of one stage. What they already hold is kept if every byte is as the journal says.

    For each file, a part's line gives the type, the shape with that part's rows, and the checksum of those rows.
    """

    def __init__(self, folder: Path, key: str, count: int) -> None:
        self._stem = folder / key
        self.journal: list[str] = []
        self._layouts: list[_Layout] = []
        if not self._take_up(count):
            for file in folder.glob(f"{key}.*"):
                file.unlink()

    def _file(self, suffix: str) -> Path:
        return self._stem.with_suffix(f".{suffix}")

    def _take_up(self, count: int) -> bool:
        with suppress(OSError, ValueError, TypeError):
            lines = self._file("jsonl").read_text("ascii").splitlines(keepends=True)
            entries = list(zip(*map(json.loads, lines), strict=True))
            is_whole = len(lines) == count
            if (
                lines
                and lines[-1].endswith("\n")
                and all(self._is_sound(*each, is_whole) for each in enumerate(entries))
            ):
                self.journal = lines
                self._layouts = [_Layout(own[-1][0], tuple(own[-1][1])) for own in entries]
                return True
        return False

    def _is_sound(self, number: int, entries: Sequence[Any], is_whole: bool) -> bool:
        path = self._file(f"{number}.npy")
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
            for dtype, shape, checksum in entries:
                layout = _Layout(dtype, tuple(shape))
                if (
                    xxh3_64_hexdigest(file.read(layout.end - file.tell())) != checksum
                    or file.tell() != layout.end
                ):
                    return False
        if is_whole:
            return header == layout.header() and path.stat().st_size == layout.end
        return path.stat().st_nlink == 1  # a file that a published index shares must not be written to

    def append(self, arrays: Arrays) -> None:
        """Files are filled with ``write``, since a full disk kills a process that writes through a mapping."""
        self._layouts = self._layouts or [_Layout(array.dtype.str, (0, *array.shape[1:])) for array in arrays]
        entries = []
        for number, array in enumerate(arrays):
            before = self._layouts[number]
            assert before.dtype == array.dtype.str
            after = self._layouts[number] = before._replace(
                shape=(before.shape[0] + len(array), *array.shape[1:])
            )
            content = bytes_of(array)
            path = self._file(f"{number}.npy")
            path.touch()
            with path.open("r+b") as file:
                file.write(after.header())
                file.seek(before.end)
                file.write(content)
                file.truncate()
            entries.append([*after, xxh3_64_hexdigest(content)])
        self.journal.append(json.dumps(entries) + "\n")
        with self._file("jsonl").open("a", encoding="ascii") as journal:
            journal.write(self.journal[-1])

    def arrays(self) -> Arrays:
        return [
            frozen(np.memmap(self._file(f"{number}.npy"), dtype, "r", _HEADER_BYTES, shape))
            for number, (dtype, shape) in enumerate(self._layouts)
        ]


def file_of(array: Array) -> Path | None:
    """The file that holds just this array, if it is a stage's whole result."""
    mapped: Any = array
    while mapped is not None and not isinstance(mapped, np.memmap):
        mapped = getattr(mapped, "base", None)
    if mapped is None or mapped.filename is None or mapped.__array_interface__ != array.__array_interface__:
        return None
    return Path(mapped.filename)

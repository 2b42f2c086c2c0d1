"""Sorted ids with a lookup that works on memory-mapped arrays. A row's number is its id's rank."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from lpmt_plugin.errors import InputError, damaged
from lpmt_plugin.inputs.ids import ids_of_type
from lpmt_plugin.kernels.arrays import Array, frozen
from lpmt_plugin.kernels.jit import kernel


class IntegerIds:
    """int64 or uint64 ids."""

    def __init__(self, values: Array) -> None:
        self._values = frozen(values)
        self.dtype: np.dtype[Any] = values.dtype
        self.kind = values.dtype.name

    def __len__(self) -> int:
        return len(self._values)

    def take(self, rows: Array) -> Array:
        return self._values.take(rows)

    def rows_of(self, ids: Array) -> Array:
        """The row of each id, or −1."""
        rows = np.empty(len(ids), np.int64)
        if ids.dtype == self.dtype:
            _find_integers(self._values, ids.copy(), rows)
            return rows
        rows[:] = -1
        if len(self):
            fitting, fits = ids_of_type(ids, self.dtype)
            rows[fits] = self.rows_of(fitting)
        return rows

    def arrays(self) -> dict[str, Array]:
        return {"ids": self._values}


class TextIds:
    """UTF-8 ids laid end to end. Their byte order is Python's order of strings."""

    dtype: np.dtype[Any] = np.dtype(object)
    kind = "utf8"

    def __init__(self, text: Array, offsets: Array) -> None:
        self._text, self._offsets = frozen(text), frozen(offsets)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def take(self, rows: Array) -> Array:
        text = self._text.data
        spans = zip(self._offsets.take(rows).tolist(), self._offsets.take(rows + 1).tolist(), strict=True)
        try:
            return np.array([str(text[start:stop], "utf-8") for start, stop in spans], object)
        except UnicodeDecodeError as error:
            raise damaged("an id is not UTF-8") from error

    def rows_of(self, ids: Array) -> Array:
        """The row of each id, or −1."""
        rows = np.full(len(ids), -1, np.int64)
        if len(self):
            _find_texts(self._text, self._offsets, *_encode(ids_of_type(ids, object)[0]), rows)
        return rows

    def arrays(self) -> dict[str, Array]:
        return {"ids": self._text, "id_offsets": self._offsets}


IdTable: TypeAlias = IntegerIds | TextIds


def sort_ids(ids: Array) -> tuple[IdTable, Array]:
    """The table, and the position in ``ids`` of each of its rows. Duplicates are refused."""
    order = np.argsort(ids, kind="stable")
    ordered = ids[order]
    if len(repeats := ordered[1:][ordered[1:] == ordered[:-1]]):
        raise duplicate_ids(repeats)
    return packed_ids(ordered), order


def duplicate_ids(repeats: Array) -> InputError:
    return InputError(
        f"Ids must be unique, but {repeats[:1].tolist()[0]!r} is a duplicate ({len(repeats):,} in all). "
        "Remove the extra rows, or use another id column."
    )


def packed_ids(ids: Array) -> IdTable:
    """The ids in their stored form and in the given order. ``rows_of`` works only if that order ascends."""
    return TextIds(*_encode(ids)) if ids.dtype == object else IntegerIds(ids)


def open_ids(kind: str, arrays: Mapping[str, Array]) -> IdTable:
    return TextIds(arrays["ids"], arrays["id_offsets"]) if kind == TextIds.kind else IntegerIds(arrays["ids"])


def _encode(ids: Array) -> tuple[Array, Array]:
    try:
        encoded = [id_.encode() for id_ in ids]
    except UnicodeEncodeError as error:
        raise InputError(f"The id {error.object!a} is not valid Unicode.") from error
    return np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)], dtype=np.int64)


@kernel
def _find_integers(values: Array, wanted: Array, rows: Array) -> None:
    for i in range(len(wanted)):
        rows[i] = -1
        if len(values) == 0 or wanted[i] < values[0]:
            continue
        # Sorted distinct integers rise by at least 1, so this is the last possible place, and for ids with no
        # gaps it is the answer.
        last = np.int64(min(np.uint64(wanted[i] - values[0]), np.uint64(len(values) - 1)))
        low, size = (last, 1) if values[last] == wanted[i] else (0, last + 1)
        while size > 1:
            low += (size >> 1) * (values[low + (size >> 1)] <= wanted[i])
            size -= size >> 1
        if values[low] == wanted[i]:
            rows[i] = low


@kernel
def _find_texts(text: Array, offsets: Array, wanted_text: Array, wanted_offsets: Array, rows: Array) -> None:
    for i in range(len(rows)):
        wanted = wanted_text[wanted_offsets[i] : wanted_offsets[i + 1]]
        low, high = 0, len(offsets) - 1
        while low < high:
            middle = (low + high) >> 1
            held = text[
                offsets[middle] : offsets[middle + 1]
            ]  # a slice is clipped, so bad offsets are harmless
            order = len(held) - len(wanted)
            for position in range(min(len(held), len(wanted))):
                if held[position] != wanted[position]:
                    order = 1 if held[position] > wanted[position] else -1
                    break
            if order == 0:
                rows[i] = middle
                break
            low, high = (middle + 1, high) if order < 0 else (low, middle)

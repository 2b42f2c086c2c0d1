"""Ids as users hold them, turned into int64, uint64 or an object array of ``str``, with nothing rounded."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any
from uuid import UUID

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.lengths import at_most
from lpmt_plugin.inputs.vectors import from_tensor, is_arrow
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_ROWS

NO_IDS = np.empty(0, np.int64)

_ID_TYPES = (np.dtype(np.int64), np.dtype(np.uint64))


def as_ids(
    values: Any, limit: int = MAX_ROWS, refusal: str = "There are more ids than the limit of {limit}."
) -> Array:
    """A one-dimensional array of all integers or all strings. More than ``limit`` are refused, as by ``at_most``."""
    # The usual case comes first, because the general tests cost several microseconds on every rerank.
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype in _ID_TYPES and len(values) <= limit:
        return values
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"Expected a list of ids; got {type(values).__name__}.")
    values = at_most(values, limit, refusal)
    if is_arrow(values):
        if values.null_count:
            raise InputError("An id is null. Give every row an id.")
        values = values.chunk(0) if getattr(values, "num_chunks", 0) == 1 else values
        values = values.to_numpy(zero_copy_only=False)
    if hasattr(values, "__array__"):
        array = np.asarray(from_tensor(values))
        if array.ndim == 2 and len(array) == 1:
            array = at_most(array[0], limit, refusal)
        if array.ndim != 1:
            raise InputError(f"Expected a flat list of ids; got shape {array.shape}.")
        if array.dtype.kind in "iu":
            return array if array.dtype == np.uint64 else array.astype(np.int64, copy=False)
        values = array.tolist()
    return _from_objects(list(values))


def repeated_in(ids: Array) -> Array:
    """Each id that occurs more than once, in ascending order."""
    distinct, counts = np.unique(ids, return_counts=True)
    return distinct[counts > 1]


def ids_for(values: Any, rows: int) -> Array:
    """One id for each of ``rows`` vectors; 0…rows−1 if none are given."""
    if values is None:
        return np.arange(rows)
    ids = as_ids(values, rows, "There are more ids than the {limit} vectors. Give one id a vector.")
    if len(ids) != rows:
        raise InputError(f"There are {len(ids):,} ids for {rows:,} vectors. Give one id a vector.")
    return ids


def _from_objects(items: list[Any]) -> Array:
    kinds = set(map(type, items))
    if items and all(issubclass(kind, str | UUID) for kind in kinds):
        return np.array(items if kinds == {str} else [str(item) for item in items], object)
    if not all(issubclass(kind, int | np.integer) and kind is not bool for kind in kinds):
        found = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise InputError(f"Ids must be all integers or all strings, with no nulls; found {found}.")
    numbers = items if kinds <= {int} else [int(item) for item in items]
    try:
        return np.array(numbers, np.uint64 if numbers and max(numbers) >= 2**63 else np.int64)
    except OverflowError as error:
        raise InputError(
            "Integer ids must all fit int64 or all fit uint64. Use strings for others."
        ) from error


def join_ids(parts: Sequence[Array]) -> Array:
    """Concatenate ids. NumPy alone would turn a mix of int64 and uint64 into floats."""
    filled = [part for part in parts if len(part)] or [*parts[:1]] or [NO_IDS]
    if len({part.dtype for part in filled}) == 1:
        return np.concatenate(filled)
    return _from_objects([item for part in filled for item in part.tolist()])


def ids_of_type(ids: Array, dtype: np.dtype[Any] | type) -> tuple[Array, Array]:
    """The ids that a collection of this id type could hold, in that type, and the mask that picked them."""
    dtype = np.dtype(dtype)
    if len(ids) and (ids.dtype == object) != (dtype == np.dtype(object)):
        held, given = ("strings", "integer") if dtype == np.dtype(object) else ("integers", "string")
        raise InputError(
            f"This collection's ids are {held}, but the {given} {ids[:1].tolist()[0]!r} was given."
        )
    fits = np.ones(len(ids), np.bool_)
    if len(ids) and ids.dtype != dtype:
        limits = np.iinfo(dtype)
        fits = (ids >= limits.min) & (ids <= limits.max)
    return ids[fits].astype(dtype, copy=False), fits


def parse_ids(values: Iterable[Any], as_text: bool) -> Array:
    """Ids that may have passed through a text file, in the collection's own kind."""
    items = as_ids(values).tolist()
    if as_text:
        return np.array([str(item) for item in items], object)
    for item in items:
        if isinstance(item, str) and whole_number(item) is None:
            raise InputError(
                f"The id {item!r} is not a whole number, but this collection's ids are integers. "
                "If a spreadsheet reformatted the ids, format that column as text and export it again."
            )
    return as_ids([int(item) for item in items])


def id_text(value: Any, place: str) -> str:
    """An id from a cell of a table, as text. A data frame turns a column of integers with a gap into floats."""
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 2**53:
        return str(int(value))
    if isinstance(value, bool) or not isinstance(value, str | int | np.integer | UUID) or value == "":
        raise InputError(f"{place} has {value!r:.40} for an id. An id must be a text or a whole number.")
    return str(value)


def whole_number(text: str) -> int | None:
    """The integer that a text spells, or None."""
    return int(text) if re.fullmatch(r"[+-]?[0-9]{1,40}", text) else None


def positions_in(ids: Array, wanted: Array) -> Array:
    """The first position of each of ``wanted`` in a short list of ``ids``, or −1."""
    position = dict(zip(ids.tolist()[::-1], range(len(ids) - 1, -1, -1), strict=True))
    return np.fromiter(map(position.get, wanted.tolist(), repeat(-1)), np.int64, len(wanted))


def first_positions(ids: Array) -> Array:
    """Where each distinct id of a short list first occurs, in ascending order."""
    position = dict(zip(ids.tolist()[::-1], range(len(ids) - 1, -1, -1), strict=True))
    return np.array(sorted(position.values()), np.int64)


def canonical_uuids(texts: Iterable[str]) -> list[str]:
    """Those of the texts that spell a UUID, in the dashed, lower-case form."""
    uuids = []
    for text in texts:
        with suppress(ValueError):
            uuids.append(str(UUID(text)))
    return uuids


def uuid_spellings(ids: Array) -> list[Array]:
    """The ids as given; and string ids also with each UUID in its dashed form, and as bare hexadecimal digits."""
    if ids.dtype != object:
        return [ids]
    uuids = [canonical_uuids([id_]) for id_ in ids]
    dashed = [uuid[0] if uuid else id_ for uuid, id_ in zip(uuids, ids, strict=True)]
    bare = [uuid[0].replace("-", "") if uuid else id_ for uuid, id_ in zip(uuids, ids, strict=True)]
    return [ids, np.array(dashed, object), np.array(bare, object)]

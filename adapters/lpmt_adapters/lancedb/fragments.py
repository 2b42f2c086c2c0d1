"""Finds what changed between two versions of a local table, by comparing the fragments that their manifests list.

A row's address is its fragment's number in the high 32 bits and its place in the low. Fragment numbers are never
reused, but a fragment's rows can be deleted, restored, or have columns rewritten in place.
"""

import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from xxhash import xxh3_64_hexdigest

from lpmt_plugin.extension import Array, as_ids
from lpmt_plugin.inputs.ids import NO_IDS

_FOOTER = struct.Struct("<q4x4s")
_ADDRESS = "_rowaddr"
# Field numbers in Lance's table.proto: of a manifest's schema and fragments, and of a fragment's number and data files.
_SCHEMA, _FRAGMENTS, _NUMBER, _FILES = 1, 2, 1, 2


class TableVersion(NamedTuple):
    """The file that defines one version of a table."""

    number: int
    path: Path
    content: bytes

    @staticmethod
    def read(versions: Path, number: int) -> "TableVersion":
        """Lance names the files so that the newest sorts first; older tables use the plain number."""
        path = versions / f"{2**64 - 1 - number:020}.manifest"
        path = path if path.exists() else versions / f"{number}.manifest"
        return TableVersion(number, path, path.read_bytes())

    @property
    def version(self) -> str:
        """A table that is dropped and made again repeats its numbers, but not its manifests."""
        return f"{self.number}:{xxh3_64_hexdigest(self.content)}"

    @property
    def next_path(self) -> Path:
        counts_down = self.path.stem != str(self.number)
        return self.path.with_stem(f"{2**64 - 2 - self.number:020}" if counts_down else str(self.number + 1))

    def parts(self) -> tuple[list[bytes], set[bytes]]:
        """The record of each field of the schema, and of each fragment."""
        position, magic = _FOOTER.unpack(self.content[-_FOOTER.size :])
        if magic != b"LANC":
            raise ValueError("The manifest is not laid out as expected.")
        (size,) = struct.unpack_from("<I", self.content, position)
        message = self.content[position + 4 : position + 4 + size]
        return _values(message, _SCHEMA), set(_values(message, _FRAGMENTS))


def _values(message: bytes, number: int) -> list[Any]:
    return [
        field.data for field in UnknownFieldSet(Empty.FromString(message)) if field.field_number == number
    ]


def _files_by_number(records: Iterable[bytes]) -> dict[int, list[bytes]]:
    return {next(iter(_values(record, _NUMBER)), 0): _values(record, _FILES) for record in records}


def _within(numbers: Iterable[int]) -> str:
    """SQL for the rows of some fragments."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number:
            runs[-1][1] += 1
        else:
            runs.append([number, number + 1])
    return " OR ".join(f"({_ADDRESS} >= {first << 32} AND {_ADDRESS} < {end << 32})" for first, end in runs)


def difference(
    before: set[bytes], now: set[bytes], open_before: Callable[[], Any], table: Any, id_column: str
) -> tuple[str, Array]:
    """SQL for the rows of ``table`` that may be new or changed, or "" for none; and the ids that were removed."""
    old = _files_by_number(before - now)
    new = _files_by_number(now - before)
    written = {number for number in new if new[number] != old.get(number)}
    if not old:
        return _within(written), NO_IDS
    rows = open_before().search().where(_within(old)).select([id_column, _ADDRESS]).limit(None).to_arrow()
    addresses = rows[_ADDRESS].to_numpy()
    kept = np.empty(0, np.uint64)
    if same_files := new.keys() - written:
        query = table.search().where(_within(same_files)).select([_ADDRESS]).limit(None)
        kept = query.to_arrow()[_ADDRESS].to_numpy()
        written |= set((kept[~np.isin(kept, addresses)] >> np.uint64(32)).tolist())
    return _within(written), as_ids(rows[id_column].filter(~np.isin(addresses, kept)).drop_null())

"""The rows of an index's base: checked, hashed, and with copies merged into nodes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from lpmt_plugin.ann.codes import Codec
from lpmt_plugin.contents.id_table import IdTable
from lpmt_plugin.contents.space import Space
from lpmt_plugin.graph.members import Members
from lpmt_plugin.graph.near_copies import NearCopies
from lpmt_plugin.inputs.ids import parse_ids, uuid_spellings
from lpmt_plugin.kernels.arrays import Array


class Skipped(NamedTuple):
    """Rows that cannot be searched, and so are not indexed."""

    null_vectors: int = 0
    zero_vectors: int = 0


@dataclass(frozen=True, eq=False)
class Collection:
    """The rows of an index, in the order of their ids, and the vectors of their nodes.

    A row's vector is that of its node, unless ``near_copies`` holds one for it.
    """

    space: Space
    ids: IdTable
    row_hashes: Array  # (rows,) uint64, of each prepared vector
    members: Members
    vectors: Array  # (nodes, d), prepared and then stored by the codec
    skipped: Skipped
    codec: Codec = field(default_factory=Codec)
    near_copies: NearCopies = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.near_copies is None:
            object.__setattr__(self, "near_copies", NearCopies.none(self.vectors))

    def __len__(self) -> int:
        return len(self.row_hashes)

    def rows_named(self, values: Iterable[Any]) -> Array:
        """The row, or −1, of each id that came from a file. Any spelling of a UUID names that UUID."""
        rows, *others = map(self.ids.rows_of, uuid_spellings(parse_ids(values, self.ids.dtype == object)))
        for found in others:
            rows = np.where(rows < 0, found, rows)
        return rows

    def is_numbered(self) -> bool:
        """Whether the ids are 0…n−1, as they are for a file that has none."""
        return len(self) > 0 and (self.id_of(0), self.id_of(len(self) - 1)) == (0, len(self) - 1)

    def id_of(self, row: int) -> int | str:
        return self.ids.take(np.array([row])).tolist()[0]

    def rows_with_vectors(self, prepared: Array) -> Array:
        """For each prepared vector (m, d), the first row that has exactly that vector, or −1."""
        if len(self) == 0:
            return np.full(len(prepared), -1)
        hashes = content_hashes(prepared)
        places = np.searchsorted(self.row_hashes, hashes, sorter=self._rows_by_hash)
        rows = self._rows_by_hash[places.clip(max=len(self) - 1)]
        return np.where(self.row_hashes[rows] == hashes, rows, -1)

    @cached_property
    def _rows_by_hash(self) -> Array:
        return np.argsort(self.row_hashes, kind="stable")

    def row_vectors(self, rows: Array) -> Array:
        stored = self.vectors[self.members.row_nodes[rows]]
        return self.codec.decode(self.near_copies.own_vectors(rows, stored))


def content_hashes(prepared: Array) -> Array:
    """A uint64 for each of the prepared vectors (m, d)."""
    return np.fromiter(map(xxh3_64_intdigest, prepared), np.uint64, len(prepared))

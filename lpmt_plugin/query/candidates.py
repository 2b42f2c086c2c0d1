"""Sorts given rows into those that the index knows as they are, and outsiders: new or changed rows."""

from typing import NamedTuple

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import join_ids
from lpmt_plugin.model.collection import Collection
from lpmt_plugin.model.space import NOT_UNIT, USABLE, ZERO, fault
from lpmt_plugin.store import Rows


class Candidates(NamedTuple):
    """Distinct rows in the order of their ids."""

    ids: Array
    rows: Array  # each one's row in the index, or −1 for an outsider
    outsiders: Array  # (o, d): the outsiders' prepared vectors, in order

    def joined(self, other: "Candidates") -> "Candidates":
        """These rows and some that are not among them."""
        if len(self.ids) == 0:
            return other if len(other.ids) else self
        ids, rows = join_ids([self.ids, other.ids]), np.concatenate([self.rows, other.rows])
        order, outsiders = ids.argsort(), np.concatenate([self.outsiders, other.outsiders])
        return Candidates(ids[order], rows[order], outsiders[ids[rows < 0].argsort()])


def classify(collection: Collection, given: Rows, strict: bool = False) -> Candidates:
    """Rows whose vector cannot be searched are left out; with ``strict``, NaN and the like are errors."""
    first = given.ids.argsort(kind="stable")
    ids = given.ids[first]
    if np.count_nonzero(ids[1:] == ids[:-1]):
        ids, first = np.unique(given.ids, return_index=True)
    rows = collection.ids.rows_of(ids)
    if given.vectors is None:
        if len(unknown := ids[rows == -1]):
            raise InputError(
                f"The index does not know the id {unknown[:1].tolist()[0]!r} ({len(unknown):,} unknown in all). "
                "Give the candidates' vectors (candidate_vectors, or select the vector column), or reindex."
            )
        return Candidates(ids, rows, collection.vectors[:0])

    prepared, verdicts = collection.space.prepare(given.vectors[first])
    if given.nulls is not None:
        verdicts[given.nulls[first]] = ZERO
    if collection.mark_changed(rows, prepared, verdicts) == 0:
        return Candidates(ids, rows, prepared[:0])
    if strict and len(faulty := np.flatnonzero(verdicts > ZERO)):
        raise fault(f"The vector of candidate {ids[faulty[:1]].tolist()[0]!r}", verdicts[faulty[0]])
    usable = (verdicts == USABLE) | (verdicts == NOT_UNIT)
    return Candidates(ids[usable], rows[usable], prepared[usable & (rows < 0)])

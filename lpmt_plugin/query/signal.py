"""Step 3: a signal proposes rows within a scope, and scores them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lpmt_plugin.errors import InputError, altered_array
from lpmt_plugin.inputs.ids import join_ids
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.request import Request
from lpmt_plugin.query.routes import Route
from lpmt_plugin.query.scope import Scope


class Ranking(NamedTuple):
    """Rows in order, best first. All fields are aligned."""

    ids: Array
    rows: Array  # each one's row in the index, or −1
    scores: Array  # ascending
    distances: Array  # from the query, between prepared vectors in the store's space; NaN if unknown
    plain_distances: Array  # the same, as the store would report them

    @staticmethod
    def joined(rankings: Sequence["Ranking"]) -> "Ranking":
        ids, *others = zip(*rankings, strict=True)
        return Ranking(join_ids(ids), *map(np.concatenate, others))

    def pick(self, which: slice | Array) -> "Ranking":
        return Ranking(*(field[which] for field in self))


class Signal(ABC):
    """One query's rows in the order of one kind of evidence."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    @staticmethod
    def applies_to(request: Request) -> bool:
        """A signal that does not apply is never made, and so costs nothing."""
        return True

    @abstractmethod
    def first(self, depth: int) -> Ranking:
        """The best ``depth`` rows, or all if there are fewer. A later call goes on from the earlier ones."""

    def ranking_of(self, rows: Array, scores: Array, distances: Array | None = None) -> Ranking:
        """Rows of the index with their ascending scores, and their ``distances`` if those are at hand."""
        contents = self.scope.contents
        if distances is None:
            distances = contents.distances_of(rows, self.scope.query.source)
            if not np.isfinite(distances).all():
                raise altered_array()
        plain_distances = contents.collection.space.plain_distances(distances)
        return Ranking(contents.ids_of(rows), rows, scores, distances, plain_distances)

    def routes(self, rows: Array) -> list[Route]:
        """What gave each of the returned ``rows`` its place."""
        raise InputError("A hybrid search has no explanations. Explain its vector search alone.")

    def close(self) -> None:  # noqa: B027 - most signals hold nothing to release
        """Called once the page is made. It is not called after an error."""

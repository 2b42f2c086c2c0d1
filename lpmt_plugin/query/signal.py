"""What every signal is: it proposes rows within a scope, and adds to the score of any row that is proposed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lpmt_plugin.errors import altered_array
from lpmt_plugin.inputs.ids import NO_IDS, join_ids
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.scope import Scope

LEAST_SCORE = 1e-6
"""Only a copy of the query may score 0."""

_HIGHEST_ODDS = 1e6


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
        ids, rows, scores, distances, plain_distances = self
        return Ranking(ids[which], rows[which], scores[which], distances[which], plain_distances[which])


NO_ROWS = Ranking(NO_IDS, NO_IDS, np.empty(0, np.float32), np.empty(0, np.float32), np.empty(0))


class Signal(ABC):
    """One kind of evidence for one query.

    Args:
        earlier: the signals that apply and stand before this one. A signal may build on their best rows.
    """

    name: ClassVar[str]
    """What an explanation calls its share. Several signals may have one name."""

    def __init__(self, scope: Scope, earlier: Sequence["Signal"]) -> None:
        self.scope = scope
        self.earlier = earlier

    @staticmethod
    @abstractmethod
    def applies_to(scope: Scope, earlier: Sequence["Signal"]) -> bool:
        """A signal that does not apply is never made, and so costs nothing."""

    def first(self, depth: int) -> Ranking:
        """The ``depth`` rows that it proposes, or all if there are fewer. They must be within the scope."""
        return NO_ROWS

    @abstractmethod
    def scores(self, pool: Ranking, depth: int, so_far: Array) -> Array:
        """What it adds for each row of a pool, in which every signal's ``first(depth)`` rows are.

        Higher is better, 0 is no evidence either way, and a unit is a factor of e in a row's odds. ``so_far`` is the
        sum of the earlier signals.
        """

    def explained(self, page: Ranking) -> dict[str, Sequence[Any]]:
        """Fields of an ``Explanation``, each with a value for every row of the page."""
        return {}

    def close(self) -> None:  # noqa: B027 - most signals hold nothing to release
        """Called once the page is made. It is not called after an error."""


def ranking_of(scope: Scope, rows: Array, scores: Array, distances: Array | None = None) -> Ranking:
    """Rows of the index with their ascending scores, and their ``distances`` if those are at hand."""
    contents = scope.contents
    if distances is None:
        distances = contents.distances_of(rows, scope.query.source)
        if not np.isfinite(distances).all():
            raise altered_array()
    plain_distances = contents.collection.space.plain_distances(distances)
    return Ranking(contents.ids_of(rows), rows, scores, distances, plain_distances)


def odds_of(weight: float) -> float:
    """w/(1 − w), but finite. At a weight of 1, the other signals only order the rows that tie in the weighted one."""
    return weight / max(1 - weight, 1 / _HIGHEST_ODDS)


def spread_of(totals: Array) -> float:
    """The standard deviation of the best 20 totals. In this unit, a weight suits any set of earlier signals."""
    return float(np.sort(totals)[-20:].std())


def within_cut_off(scope: Scope, ranking: Ranking) -> Ranking:
    """Those rows that are known to lie within ``max_distance``."""
    return (
        ranking
        if scope.request.max_distance is None
        else ranking.pick(scope.is_near(ranking.plain_distances))
    )


def best_of(scope: Scope, rows: Array, scores: Array, depth: int) -> Ranking:
    """The ``depth`` rows with the highest scores, of those live ``rows`` of the index that are within the scope."""
    best = scope.best(rows, scores, depth)
    return ranking_of(scope, rows[best], -scores[best])

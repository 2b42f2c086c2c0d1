"""A trial: rows to search, some queries, and what is relevant to each query."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.inputs.tags import Tags
from lpmt_plugin.kernels.arrays import Array

FEWEST_QUERIES = 4
"""Two to choose on and two to report on: the least that gives intervals at all."""

PAGE = 10
"""The rows that a user is taken to see."""


class Judgement(NamedTuple):
    """One query's view of the gallery."""

    gains: Array  # (rows,); 0 where a row is not relevant
    ignored: Array  # (rows,) bool: dropped from a ranking before it is scored
    absent: Sequence[float] = ()  # the gains of relevant rows that the collection lacks
    judged: Array | None = None  # (rows,) bool: the rows that have a grade; None if every row's gain is known
    subjects: Array | None = None  # (rows,): with qrels, the row or the group whose grade each row has
    attainable: Array | None = None  # the gains that a grouped ranking can hold; None if it is not grouped

    def is_relevant(self, row: int) -> bool | None:
        """None if the row is unjudged."""
        return bool(self.gains[row] > 0) if self.judged is None or self.judged[row] else None


class Trial(NamedTuple):
    gallery: Collection
    tags: Tags | None  # of the gallery's rows
    query_ids: list[int | str]
    queries: Array  # (m, d), prepared
    judge: Callable[[int], Judgement]
    judged_depth: int | None = None
    """Set if only the first rows of some rankings were judged. A verdict then rests on nDCG at this depth."""

    @property
    def has_unjudged_rows(self) -> bool:
        """False for labels, and for qrels that the user calls complete."""
        return self.judge(0).judged is not None


class QuerySet(NamedTuple):
    """Queries with distinct ids."""

    ids: list[int | str]
    vectors: Array  # (m, d), prepared
    own_rows: Array  # the row of the collection that each query is, or −1


class Notes(list[str]):
    """Sentences on what was left out, merged or matched, each with its count."""

    def count_of(self, count: int | np.integer, what: str) -> None:
        """Add a line such as "Queries that have no judgement, and are left out: 3.", unless the count is 0."""
        if count:
            self.append(f"{what}: {count:,}.")


class TagPairs(NamedTuple):
    """The tags of a collection's rows and of some queries, over one list of names."""

    rows: Tags
    queries: Tags

    @staticmethod
    def of(rows: Tags, queries: Tags) -> "TagPairs":
        names = list(dict.fromkeys(rows.names + queries.names))
        return TagPairs(*(tags if tags.names == names else tags.among(names) for tags in (rows, queries)))

    def shared(self, query: int) -> Array:
        """How many tags each row has in common with a query."""
        matrix = self.queries.matrix
        own = np.zeros(matrix.shape[1], matrix.dtype)
        own[matrix.indices[matrix.indptr[query] : matrix.indptr[query + 1]]] = 1
        return self.rows.matrix @ own

    def overlap(self, query: int) -> Array:
        """The Jaccard overlap of each row's tags with a query's."""
        shared = self.shared(query)
        start, stop = self.queries.matrix.indptr[query : query + 2]
        return shared / np.maximum(np.diff(self.rows.matrix.indptr) + (stop - start) - shared, 1)


def distances_from(collection: Collection, query: Array) -> Array:
    """The distance of every row from a prepared query (d,)."""
    stored = collection.codec.encode(query[None])[0]
    of_nodes = distances_to(collection.vectors, stored)[collection.members.row_nodes]
    return collection.near_copies.own_distances(np.arange(len(collection)), stored, of_nodes)


def sample(among: Array, most: int) -> Array:
    """In random order, so that any slice of the queries is a fair sample too."""
    return np.random.default_rng(0).permutation(among)[:most]


def without_same_group(
    judge_all: Callable[[int], Judgement], groups: TagPairs | None, queries: Array, notes: Notes
) -> tuple[Callable[[int], Judgement], Array, Array]:
    """A judge that ignores the matches in the query's own group, as re-identification does for its own camera.

    With it come the numbers of rows that are relevant to each of ``queries``, before and after.
    """
    before = np.array([np.count_nonzero(judge_all(query).gains) for query in queries], np.int64)
    if groups is None:
        return judge_all, before, before

    def judge(query: int) -> Judgement:
        own = judge_all(query)
        same = (own.gains > 0) & (groups.shared(query) > 0)
        return own._replace(gains=np.where(same, 0, own.gains), ignored=own.ignored | same)

    after = np.array([np.count_nonzero(judge(query).gains) for query in queries], np.int64)
    notes.append(
        f"Matches that are ignored for sharing a group with their query: {(before - after).sum():,}."
    )
    return judge, before, after

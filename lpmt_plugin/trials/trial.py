"""A trial: rows to search, queries that are not among them, and what is relevant to each query."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.building.snapshot import subset
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.query_files import Qrels, Queries
from lpmt_plugin.inputs.tags import Tags
from lpmt_plugin.model.collection import Collection

FEWEST_QUERIES = 4
"""Two to choose on and two to report on: the least that gives intervals at all."""


class Judgement(NamedTuple):
    """One query's view of the gallery."""

    gains: Array  # (rows,); 0 where a row is not relevant
    ignored: Array  # (rows,) bool: dropped from a ranking before it is scored
    absent: Sequence[float] = ()  # the gains of relevant rows that the collection lacks


class Trial(NamedTuple):
    gallery: Collection
    tags: Tags | None  # of the gallery's rows
    query_ids: list[int | str]
    queries: Array  # (m, d), prepared
    judge: Callable[[int], Judgement]


def _sample(among: Array, most: int) -> Array:
    """In random order, so that any slice of the queries is a fair sample too."""
    return np.random.default_rng(0).permutation(among)[:most]


def _overlap(tags: Tags, row: int, others: Tags) -> Array:
    return others.matrix @ tags.matrix[[row]].toarray()[0]


def hold_out(
    collection: Collection, tags: Tags, most: int, groups: Tags | None = None, folder: Path | None = None
) -> Trial:
    """Take up to a fifth of the labelled rows out of the collection, as queries.

    A row's gain is the Jaccard overlap of its tags with the query's. Unlabelled rows are ignored, since nothing is
    known of them, and so are relevant rows that share one of ``groups`` with the query.
    """
    labelled = tags.labelled()
    held = _sample(labelled, min(most, len(labelled) // 5))
    kept = np.setdiff1d(np.arange(len(collection)), held)
    gallery_tags, gallery_groups = tags.take(kept), groups and groups.take(kept)
    sizes = np.diff(tags.matrix.indptr)
    gallery_sizes = sizes[kept]

    def judge(row: int) -> Judgement:
        shared, ignored = _overlap(tags, row, gallery_tags), gallery_sizes == 0
        if groups and gallery_groups:
            ignored |= (shared > 0) & (_overlap(groups, row, gallery_groups) > 0)
        return Judgement(np.where(ignored, 0, shared / (gallery_sizes + sizes[row] - shared)), ignored)

    rows = np.array([row for row in held if judge(row).gains.any()], np.int64)
    if len(rows) < FEWEST_QUERIES:
        raise InputError(
            f"Too few labelled rows to measure on: of {len(labelled):,}, a fifth can be held out, and only "
            f"{len(rows)} of those share a label with a remaining row. At least {FEWEST_QUERIES} must. Label more."
        )
    ids, queries = collection.ids.take(rows).tolist(), collection.row_vectors(rows)
    return Trial(
        subset(collection, kept, folder), gallery_tags, ids, queries, lambda query: judge(rows[query])
    )


def judged(collection: Collection, tags: Tags | None, queries: Queries, qrels: Qrels, most: int) -> Trial:
    """Queries from outside the collection. A row's gain is its grade, and a row without one is not relevant."""
    grades = [{row: grade for row, grade in qrels.get(id_, {}).items() if grade > 0} for id_ in queries.ids]
    usable = _sample(np.flatnonzero([len(each) for each in grades]), most)
    if len(usable) < FEWEST_QUERIES:
        raise InputError(
            f"Only {len(usable)} of the queries have a relevant row in the qrels, and at least {FEWEST_QUERIES} "
            f"must. The queries' ids begin {queries.ids[:3]}, and those in the qrels {list(qrels)[:3]}."
        )
    rows = [collection.rows_named(grades[query]) for query in usable]
    if not any((each >= 0).any() for each in rows):
        raise InputError(
            f"None of the rows in the qrels, such as {next(iter(grades[usable[0]]))!r}, is in the collection. "
            "Check the id column, and that no leading zeros were lost."
        )

    def judge(query: int) -> Judgement:
        gains, known = np.zeros(len(collection)), rows[query] >= 0
        values = np.array(list(grades[usable[query]].values()), np.float64)
        gains[rows[query][known]] = values[known]
        return Judgement(gains, np.zeros(len(collection), np.bool_), values[~known].tolist())

    prepared = collection.space.prepare_queries(queries.vectors)[usable]
    return Trial(collection, tags, [queries.ids[query] for query in usable], prepared, judge)

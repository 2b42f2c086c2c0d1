"""Checks, by the vectors themselves, that ids name the queries and the rows that they are meant to."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import stats

from lpmt_plugin.build.labels import as_stored
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.errors import InputError
from lpmt_plugin.evaluation.groups import RowGroups
from lpmt_plugin.inputs.ids import whole_number
from lpmt_plugin.inputs.qrels import Qrel
from lpmt_plugin.inputs.query_files import QueryNumbers
from lpmt_plugin.kernels.arrays import Array, smallest
from lpmt_plugin.trials.measures import DISCOUNTS
from lpmt_plugin.trials.trial import Notes, QuerySet, Trial, distances_from, sample

_SAMPLE = 200
_DEPTH = 10
_SHIFTS = (0, -1, 1)
_SIGNIFICANCE = 1e-4
_ROUNDING = 0.02
"""Rounding moves a vector by less than this share of the radius that holds the nearest tenth of the rows."""
_FEWEST_FOR_CHANCE = 20
_LEAST_AUC = 0.6


def own_rows(collection: Collection, ids: Sequence[str], vectors: Array, by_vector: bool) -> Array:
    """The stored row that each query is, or −1.

    Queries and rows that are both numbered share ids by accident. So equal ids count only if most such rows are
    among their query's ten nearest. With ``by_vector``, a row with exactly a query's vector counts too.
    """
    rows = rows_named(collection, ids)
    named = sample(np.flatnonzero(rows >= 0), _SAMPLE // 4)
    near = [(own := distances_from(collection, vectors[query])) < own[rows[query]] for query in named]
    if 2 * sum(nearer.sum() < min(_DEPTH, len(collection) / 10) for nearer in near) <= len(named):
        rows[:] = -1
    if by_vector:
        rows = np.where(rows < 0, collection.rows_with_vectors(vectors), rows)
    return rows


def copied_rows(collection: Collection, ids: Sequence[str], vectors: Array) -> Array:
    """The row that has each query's id and, but for rounding, its vector; or −1."""
    rows = rows_named(collection, ids)
    for query in np.flatnonzero(rows >= 0):
        distances = distances_from(collection, vectors[query])
        if distances[rows[query]] > _ROUNDING * np.quantile(distances, 0.1):
            rows[query] = -1
    return rows


def rows_named(collection: Collection, ids: Sequence[str], shift: int = 0) -> Array:
    """The row of each id, or −1 for one that the collection could not hold. ``shift`` is added to numbers."""
    if collection.ids.dtype == object and not shift:
        return collection.rows_named(ids)
    numbers = [whole_number(id_) for id_ in ids]
    rows = np.full(len(ids), -1)
    lowest, highest = (0, 2**64) if collection.ids.dtype == np.uint64 else (-(2**63), 2**63)
    fitting = {i: n + shift for i, n in enumerate(numbers) if n is not None and lowest <= n + shift < highest}
    rows[list(fitting)] = collection.rows_named(fitting.values())
    return rows


class Subjects(NamedTuple):
    """What the qrels may give grades to: the rows, or their groups. Both are numbered from 0."""

    kind: str
    of_rows: Array  # (rows,)
    named: dict[int, Array]  # the one that each judgement names, or −1, by what is added to its id
    is_numbered: bool  # whether their ids count from 0


def aligned(
    collection: Collection, queries: QuerySet, qrels: Sequence[Qrel], groups: RowGroups | None, notes: Notes
) -> tuple[Array, Array, Subjects, bool]:
    """Each judgement's query and subject, or −1; what the subjects are; and whether the queries were renumbered.

    Ids alone may not show whether rows or groups are meant, and qrels often count from 1 where a matrix's rows count
    from 0. So each reading is scored by the DCG@10 of plain search. One that moves a side's numbers by one and is
    clearly better is used if it is just that case. Otherwise the qrels are refused.
    """
    query_names, names, grades = zip(*qrels, strict=True)
    relevant = np.array(grades) > 0
    query_numbers = QueryNumbers(list(map(str, queries.ids)))
    by_query = {shift: query_numbers.of(query_names, shift) for shift in _SHIFTS}
    row_names = as_stored(names, collection)
    by_row = {shift: rows_named(collection, row_names, shift) for shift in _SHIFTS}
    kinds = [Subjects("rows", np.arange(len(collection)), by_row, collection.is_numbered())]
    if groups is not None:
        by_group = {shift: QueryNumbers(groups.names).of(names, shift) for shift in _SHIFTS}
        counts_from_0 = set(groups.names) == set(map(str, range(len(groups.names))))
        kinds.append(Subjects("groups", groups.numbers, by_group, counts_from_0))

    # A query's own row is near it whatever the qrels mean, unless they say that it is the answer.
    own = queries.own_rows.copy()
    own[by_query[0][relevant & (by_query[0] >= 0) & (own[by_query[0]] == by_row[0])]] = -1
    nearest = {}
    for query in sample(np.unique(np.concatenate(list(by_query.values()))).clip(0), _SAMPLE).tolist():
        rows = smallest(distances_from(collection, queries.vectors[query]), _DEPTH + 1)
        nearest[query] = rows[rows != own[query]][:_DEPTH]

    def gains(subjects: Subjects, query_shift: int, shift: int) -> Array:
        pairs = np.column_stack([by_query[query_shift], subjects.named[shift]])
        wanted = set(map(tuple, pairs[relevant].tolist()))
        found = (
            [(query, each) in wanted for each in subjects.of_rows[rows]] for query, rows in nearest.items()
        )
        return np.array([DISCOUNTS[: len(hits)] @ hits for hits in found])

    def fit(subjects: Subjects) -> tuple[float, int]:
        return max(gains(subjects, shift, 0).sum() for shift in _SHIFTS), (subjects.named[0] >= 0).sum()

    subjects = max(kinds, key=fit)
    scores = {shifts: gains(subjects, *shifts) for shifts in product(_SHIFTS, _SHIFTS)}
    rival = max(scores, key=lambda shifts: scores[shifts].sum())
    best = rival if _is_clearly_positive(scores[rival] - scores[0, 0]) else (0, 0)
    sides = (
        ("queries", query_names, queries.ids == [str(number) for number in range(len(queries.ids))]),
        (subjects.kind, row_names, subjects.is_numbered),
    )
    for shift, (side, ids, is_numbered) in zip(best, sides, strict=True):
        if shift == -1 and is_numbered and 0 not in map(whole_number, ids):
            notes.append(
                f"The qrels count the {side} from 1, and the vectors from 0, so 1 was subtracted in all "
                f"{len(qrels):,} judgements."
            )
        elif shift:
            raise InputError(
                f"The qrels' ids of the {side} seem to be off by one: plain search finds far more of the relevant rows "
                f"if 1 is {'added to' if shift > 0 else 'subtracted from'} each. Correct them."
            )
    return by_query[best[0]], subjects.named[best[1]], subjects, best[0] != 0


def _is_clearly_positive(values: Array) -> bool:
    """By a one-sided t test."""
    if len(values) < 2:
        return False
    return bool(values.mean() > stats.t.isf(_SIGNIFICANCE, len(values) - 1) * stats.sem(values))


def chance_warning(trial: Trial) -> str | None:
    """A sentence, if the relevant rows are clearly no nearer to their queries than other rows are."""
    shares = []
    for query in range(min(len(trial.queries), _SAMPLE)):
        distances = distances_from(trial.gallery, trial.queries[query])
        judgement = trial.judge(query)
        relevant = judgement.gains > 0
        others = np.sort(distances[~relevant & ~judgement.ignored])
        if relevant.any() and len(others):
            shares.append(1 - np.searchsorted(others, distances[relevant]).mean() / len(others))
        if len(shares) == _FEWEST_FOR_CHANCE and np.mean(shares) - 2 * stats.sem(shares) > _LEAST_AUC:
            return None
    if len(shares) >= _FEWEST_FOR_CHANCE and np.mean(shares) + stats.sem(shares) < _LEAST_AUC:
        return (
            f"The relevant rows are about as far from their queries as any others: one is nearer than another row "
            f"{np.mean(shares):.0%} of the time, and chance is 50%. Check that queries and rows were embedded by one "
            "model, and that their order and their numbering are those that the labels or the qrels assume."
        )
    return None

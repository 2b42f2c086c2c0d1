"""Checks, by the vectors themselves, that ids name the queries and the rows that they are meant to."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import stats

from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import whole_number
from lpmt_plugin.inputs.qrels import Qrel
from lpmt_plugin.inputs.query_files import QueryNumbers
from lpmt_plugin.kernels.arrays import Array, smallest
from lpmt_plugin.trials.trial import Notes, QuerySet, Trial, sample

_SAMPLE, _DEPTH = 200, 10
_SIGNIFICANCE = 1e-4
_ROUNDING = 0.02
"""Rounding moves a vector by less than this share of the radius that holds the nearest tenth of the rows."""
_FEWEST_FOR_CHANCE, _LEAST_AUC = 20, 0.6


def _distances(collection: Collection, query: Array) -> Array:
    stored = collection.codec.encode(query[None])[0]
    of_nodes = distances_to(collection.vectors, stored)[collection.members.row_nodes]
    return collection.near_copies.own_distances(np.arange(len(collection)), stored, of_nodes)


def own_rows(collection: Collection, ids: Sequence[str], vectors: Array, by_vector: bool) -> Array:
    """The stored row that each query is, or −1.

    Queries and rows that are both numbered share ids by accident. So equal ids count only if most such rows are
    among their query's ten nearest. With ``by_vector``, a row with exactly a query's vector counts too.
    """
    rows = rows_named(collection, ids)
    named = sample(np.flatnonzero(rows >= 0), _SAMPLE // 4)
    near = [(own := _distances(collection, vectors[query])) < own[rows[query]] for query in named]
    if 2 * sum(nearer.sum() < min(_DEPTH, len(collection) / 10) for nearer in near) <= len(named):
        rows[:] = -1
    if by_vector:
        rows = np.where(rows < 0, collection.rows_with_vectors(vectors), rows)
    return rows


def copied_rows(collection: Collection, ids: Sequence[str], vectors: Array) -> Array:
    """The row that has each query's id and, but for rounding, its vector; or −1."""
    rows = rows_named(collection, ids)
    for query in np.flatnonzero(rows >= 0):
        distances = _distances(collection, vectors[query])
        if distances[rows[query]] > _ROUNDING * np.quantile(distances, 0.1):
            rows[query] = -1
    return rows


def rows_named(collection: Collection, ids: Sequence[str], shift: int = 0) -> Array:
    """The row of each id, or −1 for one that the collection could not hold. ``shift`` is added to numbers."""
    if collection.ids.dtype == object and not shift:
        return collection.rows_named(ids)
    numbers, rows = [whole_number(id_) for id_ in ids], np.full(len(ids), -1)
    lowest, highest = (0, 2**64) if collection.ids.dtype == np.uint64 else (-(2**63), 2**63)
    fitting = {i: n + shift for i, n in enumerate(numbers) if n is not None and lowest <= n + shift < highest}
    rows[list(fitting)] = collection.rows_named(fitting.values())
    return rows


def aligned(
    collection: Collection, queries: QuerySet, numbers: QueryNumbers, qrels: Sequence[Qrel], notes: Notes
) -> tuple[Array, Array, bool]:
    """Each judgement's query and row, or −1; and whether the queries were renumbered.

    Qrels often count from 1 where a matrix's rows count from 0. So they are also read with each side's numbers moved
    by one, and each reading is scored by the DCG@10 of plain search. A reading that is clearly better is used if it
    is just that case. Otherwise the qrels are refused.
    """
    query_names, row_names, grades = zip(*qrels, strict=True)
    by_query = {shift: numbers.of(query_names, shift) for shift in (0, -1, 1)}
    by_row = {shift: rows_named(collection, row_names, shift) for shift in (0, -1, 1)}
    readings = [
        pair
        for pair in product(by_query, by_row)
        if by_query[pair[0]].max() >= 0 and by_row[pair[1]].max() >= 0
    ]
    best, relevant = (0, 0), np.array(grades) > 0
    if readings and readings != [best]:
        asked = sample(np.unique(np.concatenate(list(by_query.values()))).clip(0), _SAMPLE)
        nearest = [smallest(_distances(collection, queries.vectors[query]), _DEPTH + 1) for query in asked]
        # A query's own row is near it whatever the qrels mean, unless they say that it is the answer.
        own = queries.own_rows.copy()
        own[by_query[0][relevant & (by_query[0] >= 0) & (own[by_query[0]] == by_row[0])]] = -1
        nearest = [rows[rows != own[query]][:_DEPTH] for query, rows in zip(asked, nearest, strict=True)]

        def gains(reading: tuple[int, int]) -> Array:
            pairs = set(
                zip(
                    by_query[reading[0]][relevant].tolist(),
                    by_row[reading[1]][relevant].tolist(),
                    strict=True,
                )
            )
            return np.array(
                [
                    sum(((query, row) in pairs) / np.log2(rank + 2) for rank, row in enumerate(rows.tolist()))
                    for query, rows in zip(asked.tolist(), nearest, strict=True)
                ]
            )

        scores = {reading: gains(reading) for reading in {best, *readings}}
        rival = max(readings, key=lambda reading: scores[reading].sum())
        best = rival if _is_clearly_positive(scores[rival] - scores[best]) else best
    sides = (
        ("queries", query_names, queries.ids == [str(number) for number in range(len(queries.ids))]),
        ("rows", row_names, collection.is_numbered()),
    )
    for shift, (side, names, is_numbered) in zip(best, sides, strict=True):
        if shift == -1 and is_numbered and 0 not in map(whole_number, names):
            notes.append(
                f"The qrels count the {side} from 1, and the vectors from 0, so 1 was subtracted in all "
                f"{len(qrels):,} judgements."
            )
        elif shift:
            raise InputError(
                f"The qrels' ids of the {side} seem to be off by one: plain search finds far more of the relevant rows "
                f"if 1 is {'added to' if shift > 0 else 'subtracted from'} each. Correct them."
            )
    return by_query[best[0]], by_row[best[1]], best[0] != 0


def _is_clearly_positive(values: Array) -> bool:
    """By a one-sided t test."""
    if len(values) < 2:
        return False
    return bool(values.mean() > stats.t.isf(_SIGNIFICANCE, len(values) - 1) * stats.sem(values))


def chance_warning(trial: Trial) -> str | None:
    """A sentence, if the relevant rows are clearly no nearer to their queries than other rows are."""
    shares = []
    for query in range(min(len(trial.queries), _SAMPLE)):
        distances, judgement = _distances(trial.gallery, trial.queries[query]), trial.judge(query)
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

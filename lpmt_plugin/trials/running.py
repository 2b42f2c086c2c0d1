"""Runs a trial's queries through several ways of ranking, and scores each."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from lpmt_plugin.kernels.arrays import Array, row_blocks
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.trials.bounds import TopRows
from lpmt_plugin.trials.measures import Ideal, score_ranking
from lpmt_plugin.trials.trial import PAGE, Judgement, Trial

Key = TypeVar("Key", bound=Hashable)
Ranker: TypeAlias = Callable[[int, int], Array]
"""Given a query's number and k, the best k rows of the gallery."""

SHOWN = 5
"""How many of each ranking's first rows are kept for the report, unless the trial has a judged depth."""


class Score(NamedTuple):
    """One ranker's result on one query."""

    measures: Array  # ``MEASURES``
    first: list[tuple[int, bool | None]]  # the first rows, and whether each is relevant; None if unjudged
    top: TopRows  # to the trial's judged depth, or a page


class Scores(list[Score]):
    """One ranker's results, one for each query."""

    @property
    def measures(self) -> Array:
        return np.array([each.measures for each in self])

    @property
    def tops(self) -> list[TopRows]:
        return [each.top for each in self]


def ranking(ranker: Ranker, query: int, judgement: Judgement, depth: int) -> Array:
    """The first ``depth`` rows that are not ignored."""
    total = len(judgement.gains)
    counted = int(np.count_nonzero(~judgement.ignored))
    depth = min(depth, counted)
    k = max(depth * total // max(counted, 1), 1)
    while True:
        found = ranker(query, min(k, total))
        rows = found[~judgement.ignored[found]]
        if len(rows) >= depth or len(found) < k or k >= total:
            return rows[:depth]
        k += k // 2 + 8


def run(
    trial: Trial, rankers: Mapping[Key, Ranker], queries: Sequence[int], depth: int, executor: Executor
) -> dict[Key, Scores]:
    """Score each ranker's first ``depth`` rows on the given queries."""

    def one(position: int, _: int) -> list[Score]:
        judgement = trial.judge(queries[position])
        attainable = judgement.gains if judgement.attainable is None else judgement.attainable
        ideal = Ideal.of(np.concatenate([attainable, judgement.absent]))
        rankings = (ranking(ranker, queries[position], judgement, depth) for ranker in rankers.values())
        return [
            Score(
                score_ranking(judgement.gains[rows], ideal),
                [(row, judgement.is_relevant(row)) for row in rows[: trial.judged_depth or SHOWN].tolist()],
                TopRows.of(rows, judgement, ideal, trial.judged_depth or PAGE),
            )
            for rows in rankings
        ]

    by_ranker = zip(*executor.map("queries", one, row_blocks(len(queries), 1)), strict=True)
    return dict(zip(rankers, map(Scores, by_ranker), strict=True))

"""Runs a trial's queries through several ways of ranking, and scores each."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.kernels.arrays import Array, row_blocks, smallest
from lpmt_plugin.query.pipeline import answer
from lpmt_plugin.query.request import Request, Source
from lpmt_plugin.query.walker import NO_STARTS, Walker
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.settings import QuerySettings
from lpmt_plugin.trials.bounds import TopRows
from lpmt_plugin.trials.measures import Ideal, score_ranking
from lpmt_plugin.trials.trial import PAGE, Judgement, Trial

Key = TypeVar("Key", bound=Hashable)
Ranker: TypeAlias = Callable[[int, int], Array]
"""Given a query's number and k, the best k rows of the gallery."""

SHOWN = 5
"""How many of each ranking's first rows are kept for the report, unless the trial has a judged depth."""


class ExactSearch(NamedTuple):
    """A trial in one space: the store's own, or the learned one. Candidates come from an exact search."""

    vectors: Array  # the gallery's nodes
    gallery: Collection
    queries: tuple[Array, Array]  # prepared, and in the graph's space
    starts: Array

    @staticmethod
    def of(
        trial: Trial, nodes: Array, encoder: SearchEncoder | None, candidates: int, executor: Executor
    ) -> "ExactSearch":
        """``nodes`` are the vectors of the graph that will be walked, which may have merged some of the gallery's."""
        vectors = trial.gallery.vectors if encoder is None else nodes
        indexed = trial.queries if encoder is None else encoder.encode(trial.queries)

        def block(start: int, stop: int) -> list[Array]:
            return [smallest(distances_to(nodes, query), candidates) for query in indexed[start:stop]]

        starts = np.concatenate(list(executor.map("candidates", block, row_blocks(len(indexed), 16))))
        return ExactSearch(vectors, trial.gallery, (trial.queries, indexed), starts.astype(np.uint32))

    def plain(self, query: int, k: int) -> Array:
        return smallest(distances_to(self.vectors, self.queries[1][query])[self.gallery.members.row_nodes], k)

    def reranked(self, walker: Walker, settings: QuerySettings) -> Ranker:
        def ranker(query: int, k: int) -> Array:
            exact, encoded = (each[query] for each in self.queries)
            placed = walker.query(exact, exact, encoded)._replace(starts=self.starts[query])
            hits = answer(Request(k, settings), Source(walker), placed)
            return self.gallery.ids.rows_of(hits.ids)

        return ranker


def store_order(trial: Trial) -> Ranker:
    """Plain search in the store's own space."""
    return ExactSearch(trial.gallery.vectors, trial.gallery, (trial.queries, trial.queries), NO_STARTS).plain


class Scores(NamedTuple):
    """One ranker's results, a row for each query."""

    measures: Array  # (m, MEASURES)
    first: list[
        list[tuple[int, bool | None]]
    ]  # the first rows, and whether each is relevant; None if unjudged
    tops: list[TopRows]  # to the trial's judged depth, or a page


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

    def one(position: int, _: int) -> list[tuple[Array, list[tuple[int, bool | None]], TopRows]]:
        judgement = trial.judge(queries[position])
        ideal = Ideal.of(np.concatenate([judgement.gains, judgement.absent]))
        rankings = (ranking(ranker, queries[position], judgement, depth) for ranker in rankers.values())
        return [
            (
                score_ranking(judgement.gains[rows], ideal),
                [(row, judgement.is_relevant(row)) for row in rows[: trial.judged_depth or SHOWN].tolist()],
                TopRows.of(rows, judgement, ideal, trial.judged_depth or PAGE),
            )
            for rows in rankings
        ]

    by_ranker = zip(*executor.map("queries", one, row_blocks(len(queries), 1)), strict=True)
    scores = {}
    for key, results in zip(rankers, by_ranker, strict=True):
        measures, first, tops = zip(*results, strict=True)
        scores[key] = Scores(np.array(measures), list(first), list(tops))
    return scores

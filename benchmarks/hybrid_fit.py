"""Fits the weights of hybrid search to a smoothed nDCG@10 (Qin, Liu and Li 2010), with every set counting equally."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.data import RetrievalSet
from lpmt_plugin import Index
from lpmt_plugin.kernels.arrays import Array, evenly_spaced
from lpmt_plugin.query.order import FIRST_DEPTH, Pool
from lpmt_plugin.query.pipeline import scope_of, signals_in
from lpmt_plugin.query.request import Source, search_request
from lpmt_plugin.query.signals.weights import WEIGHTS, Weights

START = Weights(3, 3, 3, 3, 3, 0, 0, 0)
"""The pools and the feedback are worked out under these weights, which no set has had a say in."""

_MOST_QUERIES = 400
_POOL = 2 * FIRST_DEPTH + 16
_SHARPNESS = 48.0
"""The factor on totals whose weights add up to 1. Otherwise larger weights would gain just by being sharper."""

_PENALTIES = np.array([5e-4] * 5 + [1e-2, 1e-3, 1e-2])
"""On the squared change of each weight from the start."""


@contextmanager
def weighted(weights: Weights) -> Iterator[None]:
    """Every search uses these weights meanwhile."""

    def assign(values: dict[str, float]) -> None:
        for name, value in values.items():
            setattr(WEIGHTS, name, value)

    before = asdict(WEIGHTS)
    assign(asdict(weights))
    try:
        yield
    finally:
        assign(before)


class Examples(NamedTuple):
    """The first pool of each query, padded to one length."""

    features: Array  # (6, queries, rows): distance, merit, rank, BM25, coverage and feedback
    predictors: Array  # (queries, 3)
    queries: Array  # the query of each relevant row
    places: Array  # and its place in the pool
    ideal: Array  # (queries,): the highest DCG@10

    @staticmethod
    def of(data: RetrievalSet, index: Index, texts: Sequence[str]) -> "Examples":
        numbers = np.flatnonzero(data.relevant.any(axis=1))
        numbers = numbers[evenly_spaced(len(numbers), _MOST_QUERIES)]
        features = np.zeros((6, len(numbers), _POOL), np.float32)
        features[0] = -1000
        predictors = np.zeros((len(numbers), 3))
        relevant = np.zeros((len(numbers), _POOL), np.bool_)
        with weighted(START):
            for position, number in enumerate(numbers):
                ids, own, predictors[position] = _pool(index, data.queries[number], texts[number])
                features[:, position, : len(ids)] = own
                relevant[position, : len(ids)] = data.relevant[number, ids]
        best = np.cumsum(1 / np.log2(np.arange(2, 12)))
        return Examples(
            features, predictors, *relevant.nonzero(), best[data.relevant[numbers].sum(1).clip(max=10) - 1]
        )

    def gain(self, values: Array) -> tuple[float, Array]:
        """The smoothed nDCG@10 under these values of the weights, and its gradient."""
        distance, merit, rank, bm25, coverage, feedback = self.features
        odds = np.exp(self.predictors @ values[5:])[:, None]
        share = odds / (1 + odds)
        terms = np.array([merit, rank, odds * bm25, 2 * share * coverage, feedback], np.float32)
        weight_sum = 1 + values[:5].sum()
        sharpness = np.float32(_SHARPNESS / weight_sum)
        totals = sharpness * (distance + np.tensordot(values[:5].astype(np.float32), terms, 1))
        above = expit(totals[self.queries] - totals[self.queries, self.places][:, None])
        ranks = above.sum(axis=1) + 0.5
        within = expit((10.5 - ranks) / 2.5)
        gains = within / np.log2(1 + ranks) / self.ideal[self.queries] / len(self.ideal)

        by_rank = -gains * (1 / (np.log1p(ranks) * (1 + ranks)) + (1 - within) / 2.5)
        by_pair = sharpness * by_rank[:, None].astype(np.float32) * above * (1 - above)
        by_pair[np.arange(len(by_pair)), self.places] -= by_pair.sum(axis=1)
        by_total = np.zeros_like(totals)
        firsts = np.flatnonzero(np.diff(self.queries, prepend=-1))
        by_total[self.queries[firsts]] = np.add.reduceat(by_pair, firsts)
        by_log_odds = (by_total * (values[2] * terms[2] + values[3] * terms[3] * (1 - share))).sum(axis=1)
        by_weight = np.tensordot(terms, by_total, 2) - (by_total * totals).sum() / _SHARPNESS
        return gains.sum(), np.append(by_weight, by_log_odds @ self.predictors)


def _pool(index: Index, vector: Array, text: str) -> tuple[Array, Array, Array]:
    """The ids of a query's first pool, their features, and the predictors of the keywords' weight."""
    request = search_request(index.contents, text, 10)
    signals: Any = signals_in(
        scope_of(request, Source(index.walker), index.walker.prepare(vector[None]).at(0))
    )
    if len(signals) < 4:  # no row has any of its words, so the weights have no say
        return np.empty(0, np.int64), np.empty((6, 0)), np.zeros(3)
    graph, keywords, distance, feedback = signals[:4]
    rows = Pool.of(signals[:4]).ranking
    features = [
        distance.scores(rows, FIRST_DEPTH, None),
        *graph.standings(rows, FIRST_DEPTH),
        *keywords.relative_scores(rows, FIRST_DEPTH),
        feedback.overlaps(rows),
    ]
    graph.close()
    return rows.ids, np.array(features), keywords.predictors


def fit(sets: Sequence[Examples]) -> Weights:
    start = np.array(astuple(START), np.float64)

    def loss(values: Array) -> tuple[float, Array]:
        gains, gradients = zip(*(each.gain(values) for each in sets), strict=True)
        change = values - start
        return _PENALTIES @ change**2 - np.mean(gains), 2 * _PENALTIES * change - np.mean(gradients, axis=0)

    return Weights(
        *minimize(loss, start, jac=True, method="BFGS", options={"gtol": 2e-5}).x.round(2).tolist()
    )

"""Searches for judged queries as if they had not been judged, and scores those searches under any weights."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.judgements import FEATURES, NEIGHBORS, Judgements, Regression
from lpmt_plugin.kernels.arrays import Array, row_blocks, smallest
from lpmt_plugin.query.order import Pool
from lpmt_plugin.query.pipeline import scope_of, signals_in
from lpmt_plugin.query.request import Source, search_request
from lpmt_plugin.query.signals.judgements import COPY, JudgementSignal
from lpmt_plugin.query.walker import Walker
from lpmt_plugin.trials.measures import DISCOUNTS

_POOL = 128
_PADDING = -1e4
_VOTES = 1 + FEATURES.index("votes")


class Searches(NamedTuple):
    """The first pool of each search, padded to one length."""

    features: Array  # (searches, rows, 1 + features): the other signals' total, and then FEATURES
    gains: Array  # (searches, rows): the positive labels, divided by the query's highest DCG@10
    has_judged_row: Array  # (searches,): whether a query that was not held out shares a relevant row

    def pick(self, which: Array) -> "Searches":
        return Searches(*(field[which] for field in self))

    def improvements(self, weights: Array) -> Array:
        """What the weights add to each search's nDCG@10."""
        before = self.features[:, :, 0]
        return self._ndcg(before + self.features[:, :, 1:] @ weights) - self._ndcg(before)

    def _ndcg(self, totals: Array) -> Array:
        best = np.argsort(-totals, axis=1, kind="stable")[:, :10]
        return np.take_along_axis(self.gains, best, axis=1) @ DISCOUNTS[:10]

    def smoothed(self, factors: Array) -> tuple[float, Array]:
        """The mean nDCG@10 with sigmoids for its steps (Qin, Liu and Li 2010), and its gradient in the factors."""
        searches, places = self.gains.nonzero()
        features = self.features.reshape(-1, len(factors))
        halves = (features @ factors.astype(np.float32)).reshape(self.gains.shape) / 2
        signs = np.tanh(halves[searches] - halves[searches, places][:, None])
        ranks = (signs.sum(axis=1) + _POOL + 1) / 2
        within = expit((10.5 - ranks) / 2.5)
        gains = self.gains[searches, places] * within / np.log2(1 + ranks) / len(self.gains)

        by_rank = -gains * (1 / (np.log1p(ranks) * (1 + ranks)) + (1 - within) / 2.5)
        by_pair = by_rank[:, None] * (1 - signs**2) / 4
        pairs = np.arange(len(places))
        by_pair[pairs, places] -= by_pair.sum(axis=1)
        of_search = csr_array((np.ones_like(gains), (searches, pairs)), (len(self.gains), len(pairs)))
        return float(gains.sum()), (of_search @ by_pair).ravel() @ features


def held_out_searches(contents: Contents, queries: Array, is_hybrid: bool) -> tuple[Searches, Searches]:
    """Two searches for each of some judged queries, with an index whose regressions have no weights yet.

    The first lacks the query and its copies. The second lacks its whole group: every query that shares a relevant row.
    """
    judgements = contents.judgements
    assert judgements is not None
    source = Source(Walker(contents))
    features = np.zeros((2, len(queries), _POOL, 1 + len(FEATURES)), np.float32)
    features[..., 0] = _PADDING
    gains = np.zeros(features.shape[:3], np.float32)
    has_judged_row = np.zeros(features.shape[:2], np.bool_)
    texts = judgements.texts.take(queries)
    neighbors = _neighbors(judgements, judgements.regression_for(is_hybrid), queries)
    for number, query in enumerate(queries):
        both, has_judged_row[0, number] = next(neighbors)
        own = slice(*judgements.offsets[query : query + 2])
        rows = contents.judged_rows(judgements.slots[own]).tolist()
        labels = judgements.labels[own].clip(0)
        best = np.sort(labels)[::-1][:10]
        # A query whose best label is doubtful counts for less.
        gain_of = dict(zip(rows, labels * best[0] / (best @ DISCOUNTS[: len(best)]), strict=True))
        request = search_request(contents, texts[number] if is_hybrid else None, 10)
        scope = scope_of(request, source, source.walker.prepare(judgements.vectors[query][None]).at(0))
        earlier = signals_in(scope)
        for kind, nearest in enumerate(both):
            signal = JudgementSignal(scope, earlier, nearest)
            pool = Pool.of([*earlier, signal])
            columns = np.vstack([pool.totals, signal.features(pool.ranking)])
            # A log says nothing of a row that it never showed. To count such rows as wrong would reward the order
            # that made the log, so they count only as the harm that another group's votes can do.
            counts = np.isin(pool.ranking.rows, rows) | (columns[_VOTES] > 0) & (kind == 1)
            kept = np.flatnonzero(counts | (not judgements.showings[own].all()))[:_POOL]
            features[kind, number, : len(kept)] = columns.T[kept]
            gains[kind, number, : len(kept)] = [
                gain_of.get(row, 0) for row in pool.ranking.rows[kept].tolist()
            ]
        for other in earlier:
            other.close()
    alone, by_group = map(Searches, features, gains, has_judged_row)
    return alone, by_group


def _neighbors(
    judgements: Judgements, regression: Regression, queries: Array
) -> Iterator[tuple[Sequence[Array], bool]]:
    """For each query, its nearest others and its nearest outside its group; and whether that group has others."""
    points = regression.points
    relevant = csr_array((judgements.labels > 0, judgements.slots, judgements.offsets))
    by_row = relevant.T.tocsr()
    squares = np.einsum("ij,ij->i", points, points)
    for start, stop in row_blocks(len(queries), 64):
        block = queries[start:stop]
        distances = squares + squares[block, None] - 2 * (points[block] @ points.T)
        for own, in_group in zip(distances, (relevant[block] @ by_row).toarray(), strict=True):
            others = np.flatnonzero(own > COPY)
            choices = others, others[~in_group[others]]
            yield [each[smallest(own[each], NEIGHBORS)] for each in choices], bool(in_group[others].any())

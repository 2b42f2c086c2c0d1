"""Tells judgements that cover only what one ranking showed, as clicks do, from those that were made without it.

Test collections leave most rows unjudged too, but their relevant rows thin out gradually down any ranking, so an
unjudged row can count as not relevant for every ranking alike. A pool ends at a fixed depth of the ranking that it
came from, and then that convention favours this ranking (Buckley and Voorhees 2004).
"""

from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy import stats

from lpmt_plugin._util.arrays import Array, row_blocks
from lpmt_plugin._util.executor import Executor
from lpmt_plugin.trials.measures import Gain
from lpmt_plugin.trials.running import Ranker, ranking
from lpmt_plugin.trials.trial import PAGE, Notes, Trial

_SAMPLE = 500
_POOL_DEPTHS = range(3, 101)
_READ = 150
_SIGNIFICANCE = 1e-3
_MOST_BEYOND = 0.2
"""A log has some rows beyond its depth: from second pages, an approximate search, or a table that has changed."""


class _Places(NamedTuple):
    """Each judgement of some queries."""

    query: Array
    is_relevant: Array
    ranks: Array  # (rankings, judgements), from 1; infinite beyond the rows that were read


def with_pool_depth(trial: Trial, rankers: Sequence[Ranker], executor: Executor, notes: Notes) -> Trial:
    """The trial with a ``judged_depth``, if its judgements are a pool of the first rows of any of the rankers."""
    if trial.judged_depth is not None or trial.judge(0).judged is None:
        return trial
    places = _places(trial, rankers, executor)
    pooled_together = places.ranks.min(axis=0)
    ends = [_end_of_pool(places, ranks, len(trial.gallery)) for ranks in (*places.ranks, pooled_together)]
    depth = min(filter(None, ends), default=None) or _page_that_holds_all(places)
    if depth is None:
        return trial
    notes.append(
        f"The judgements lie within the top {depth} of one side or both, as those of a click log or a shallow pool "
        "do. So an unjudged row may be relevant, and only what holds either way is concluded."
    )
    return trial._replace(judged_depth=min(depth, PAGE))


def _places(trial: Trial, rankers: Sequence[Ranker], executor: Executor) -> _Places:
    def of_query(query: int, _: int) -> _Places:
        judgement = trial.judge(query)
        assert judgement.judged is not None
        rows = np.flatnonzero(judgement.judged & ~judgement.ignored)
        ranks = np.full((len(rankers), len(rows)), np.inf)
        for own, ranker in zip(ranks, rankers, strict=True):
            _, among_judged, places = np.intersect1d(
                rows, ranking(ranker, query, judgement, _READ), return_indices=True
            )
            own[among_judged] = places + 1
        return _Places(np.full(len(rows), query), judgement.gains[rows] > 0, ranks)

    parts = executor.map("coverage", of_query, row_blocks(min(len(trial.queries), _SAMPLE), 1))
    return _Places(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))


def _end_of_pool(places: _Places, ranks: Array, rows: int) -> int | None:
    """The depth at which the judgements stop abruptly, if there is one.

    Complete judgements also stop, at the size of a class. But there each wrong row above a relevant one pushes a
    relevant row beyond that depth, and in a pool it does not.
    """
    surprises = {}
    for depth in _POOL_DEPTHS:
        width = (depth + 2) // 3
        before = np.count_nonzero((ranks > depth - width) & (ranks <= depth))
        after = np.count_nonzero((ranks > depth) & (ranks <= depth + width))
        if depth + width >= rows or 4 * after >= before:
            continue
        # The chance of so steep a fall, if judgements were only half as dense after the depth as before it.
        chance = stats.binom.cdf(after, before + after, 1 / 3)
        beyond = np.count_nonzero(places.is_relevant & (ranks > depth))
        is_confined = beyond <= _MOST_BEYOND * np.count_nonzero(places.is_relevant)
        if chance < _SIGNIFICANCE and is_confined and 2 * beyond < _wrong_rows(places, ranks, depth):
            surprises[depth] = np.count_nonzero(ranks == depth) / (np.count_nonzero(ranks == depth + 1) + 1)
    return max(surprises, key=surprises.__getitem__, default=None)


def _wrong_rows(places: _Places, ranks: Array, depth: int) -> int:
    """How many rows are not known to be relevant, above each query's last judged row within ``depth``."""
    within = ranks <= depth
    last = np.zeros(places.query.max() + 1)
    np.maximum.at(last, places.query[within], ranks[within])
    relevant = np.bincount(places.query[within & places.is_relevant], minlength=len(last))
    return int((last - relevant).clip(0).sum())


def _page_that_holds_all(places: _Places) -> int | None:
    """``PAGE``, if every judged row is on the first page of a ranking that they clearly favour over another.

    A log of one click a query can thin out before the page ends, so that it shows no abrupt stop.
    """
    for own, other in permutations(places.ranks, 2):
        if len(own) and own.max() <= PAGE:
            lead = places.is_relevant * (1 / np.log2(own + 1) - 1 / np.log2(other + 1))
            if len(by_query := np.bincount(places.query, lead)) > 1 and Gain.of(by_query).low > 0:
                return PAGE
    return None

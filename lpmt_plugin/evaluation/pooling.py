"""Tells judgements that cover only what a search showed, as clicks do, from those that were made without it.

Test collections leave most rows unjudged too. But their relevant rows thin out gradually down any ranking, so an
unjudged row can count as not relevant for every ranking alike. A pool ends at some depth of the ranking that it came
from, and then that convention favours this ranking (Buckley and Voorhees 2004).
"""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from lpmt_plugin.kernels.arrays import Array, row_blocks
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.trials.measures import Gain
from lpmt_plugin.trials.running import Ranker, ranking
from lpmt_plugin.trials.trial import PAGE, Notes, Trial

_SAMPLE = 500
_DEEPEST_LOG = 100
_PAGE_LENGTHS = range(3, 31)
_SIGNIFICANCE = 0.01
_MOST_STRAYS = 0.2
"""A log has some rows beyond its depth: from second pages, an approximate search, or a table that has changed."""


def with_pool_depth(
    trial: Trial,
    plain: Ranker,
    others: Sequence[Ranker],
    in_use: Ranker | None,
    executor: Executor,
    notes: Notes,
) -> Trial:
    """The trial with a ``judged_depth``, if its judgements look like a pool of some ranking's first rows.

    Args:
        plain: the store's own order.
        in_use: the one among the ``others`` that the user's index gives, and that could have been logged too.
    """
    if trial.judged_depth is not None or not trial.has_unjudged_rows:
        return trial
    sample = _JudgedRanks(trial, list(dict.fromkeys([plain, *others])), executor)
    depth = sample.depth_of_graded_pool() or sample.depth_of_plain_log(plain)
    if depth is None and in_use is not None:
        depth = sample.depth_of_reranked_log(in_use, plain)
    if depth is None:
        return trial
    notes.append(
        f"The judgements stop near rank {depth} of one side or both, as those of a click log or a shallow pool "
        "do. So an unjudged row may be relevant, and only what holds either way is concluded."
    )
    return trial._replace(judged_depth=min(depth, PAGE))


class _JudgedRanks:
    """Where each ranker puts each judged row or group of some queries: from 1, and infinite beyond ``_DEEPEST_LOG``."""

    def __init__(self, trial: Trial, rankers: Sequence[Ranker], executor: Executor) -> None:
        def of_query(query: int, _: int) -> tuple[Array, Array, Array]:
            judgement = trial.judge(query)
            subjects = judgement.subjects
            assert judgement.judged is not None and subjects is not None  # noqa: PT018
            rows = np.flatnonzero(judgement.judged & ~judgement.ignored)
            graded, one_row = np.unique(subjects[rows], return_index=True)
            ranks = np.full((len(rankers), len(graded)), np.inf)
            for own, ranker in zip(ranks, rankers, strict=True):
                found = ranking(ranker, query, judgement, _DEEPEST_LOG)
                places = np.flatnonzero(judgement.judged[found])
                np.minimum.at(own, np.searchsorted(graded, subjects[found[places]]), places + 1)
            return np.full(len(graded), query), judgement.gains[rows[one_row]] > 0, ranks

        self._query_count = min(len(trial.queries), _SAMPLE)
        parts = executor.map("coverage", of_query, row_blocks(self._query_count, 1))
        queries, is_relevant, ranks = (np.concatenate(field, axis=-1) for field in zip(*parts, strict=True))
        self._queries = queries
        self._is_relevant = is_relevant
        self._ranks = dict(zip(rankers, ranks, strict=True))

    def depth_of_graded_pool(self) -> int | None:
        """Grades of 0 show that someone judged lists. Those were pages, if nearly every row is on some first page."""
        if self._is_relevant.all():
            return None
        best_ranks = np.min(list(self._ranks.values()), axis=0)
        depth = np.quantile(best_ranks, 0.95, method="higher")
        return int(depth) if depth <= PAGE else None

    def depth_of_plain_log(self, plain: Ranker) -> int | None:
        """A ranking that clearly beats plain search on plain search's own log is better, so that needs no depth.

        A good search also has most of its relevant rows on the first few pages. So beyond the first, the judgements
        must also favour plain search, by a standard error (half of the interval's margin).
        """
        ranks = self._ranks[plain]
        deepest = ranks.max(initial=0)
        leads = [self._lead(plain, other) for other, own in self._ranks.items() if (own != ranks).any()]
        if deepest <= PAGE:
            return int(deepest) if any(lead.high >= 0 for lead in leads) else None
        if any(lead.mean > (lead.mean - lead.low) / 2 for lead in leads):
            return int(deepest) if deepest <= _DEEPEST_LOG else _abrupt_end(ranks)
        return None

    def depth_of_reranked_log(self, reranked: Ranker, plain: Ranker) -> int | None:
        """Only one page counts: a ranking that gathers small groups well has all its relevant rows just beyond it."""
        deepest = self._ranks[reranked].max(initial=0)
        return int(deepest) if deepest <= PAGE and self._lead(reranked, plain).low > 0 else None

    def _lead(self, ranker: Ranker, other: Ranker) -> Gain:
        """The gain in DCG of one ranker over another, with unjudged rows as not relevant."""
        own, theirs = (1 / np.log2(self._ranks[each] + 1) for each in (ranker, other))
        return Gain.of(np.bincount(self._queries, self._is_relevant * (own - theirs), self._query_count))


def _abrupt_end(ranks: Array) -> int | None:
    """The depth after which the judged rows stop, but for a few strays; or None if they only thin out."""
    chances = {}
    for depth in _PAGE_LENGTHS:
        width = (depth + 2) // 3
        before = np.count_nonzero((ranks > depth - width) & (ranks <= depth))
        after = np.count_nonzero((ranks > depth) & (ranks <= depth + width))
        # The chance of so steep a fall, if judged rows were only half as dense after the depth as before it.
        chance = stats.binom.cdf(after, before + after, 1 / 3)
        if chance < _SIGNIFICANCE and np.mean(ranks > depth) <= _MOST_STRAYS:
            chances[depth] = chance
    return min(chances, key=chances.__getitem__, default=None)

"""Follows a query's order until enough rows pass the filter."""

import numpy as np

from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.stream import Ranked, Stream
from lpmt_plugin.query.verification import FAILS, PASSES, UNKNOWN, Verifier

MOST_FAILURES = 1024
"""After this many rows have failed, the store's own filtered search is the cheaper way to fill a page."""

_SAMPLED_ROWS, _FEWEST_FAILURES, _FAILURES_PER_PASS = 64, 32, 20
"""A filter is selective near a query if none of the walk's first 64 rows passes it. It is also if the store calls it
selective, and the store's search passes over at least 32 of those rows, and over 20 for each that it returns."""

_MOST_FETCHES = 3

_FEWEST_WORTH_WALKING = 2
"""A walk that is expected to meet fewer passing rows than this could not reorder them."""


def first_passing(stream: Stream, k: int, excluded: Array, verifier: Verifier | None) -> Ranked:
    """The first k rows of the stream that are not ``excluded`` and that pass, or those before the walk gives up."""

    def first(depth: int) -> Ranked:
        ranked = stream.first(depth + len(excluded))
        return (
            ranked.pick(np.flatnonzero(~np.isin(ranked.rows, excluded))[:depth]) if len(excluded) else ranked
        )

    if verifier is None or not verifier.checks_rows:
        return first(k)
    if verifier.may_rank_first_tier and _is_selective(stream.first(_SAMPLED_ROWS), verifier):
        return _first_of_the_tier(stream, *verifier.first_tier(), excluded, k)
    deepest = k + MOST_FAILURES
    depth = min(max(3 * k, _SAMPLED_ROWS), deepest)
    while True:
        ranked = first(depth)
        verdicts = verifier.known(ranked.rows)
        passed, failed = (np.flatnonzero(verdicts == verdict) for verdict in (PASSES, FAILS))
        ends = [*passed[k - 1 : k], *failed[MOST_FAILURES - 1 : MOST_FAILURES]]
        end = min(ends, default=depth - 1) + 1
        deep_enough = bool(ends) or len(verdicts) < depth or depth == deepest
        unknown = np.flatnonzero(verdicts[:end] == UNKNOWN)
        if deep_enough and len(unknown) == 0:
            return ranked.pick(passed[passed < end])
        # An unknown row that comes before a known one was passed over by a search, so it will probably fail.
        examined = 1 + max([-1, *passed[-1:], *failed[-1:]])
        share = (len(passed) + 1) / (examined + 2)
        expected = len(passed) + 0.7 * share * (len(verdicts) - examined)
        # The last fetch has to settle the page, so it waits until the walk is certainly deep enough.
        looks_enough = verifier.fetches < _MOST_FETCHES - 1 and expected >= k
        if deep_enough or looks_enough:
            verifier.fetch(ranked.rows[unknown])
        else:
            depth = min(max(2 * depth, int(1.3 * k / share)), deepest)


def _is_selective(sample: Ranked, verifier: Verifier) -> bool:
    """Whether so few of the walk's first rows pass that the store's search finds the others more cheaply."""
    if len(sample.rows) == 0:
        return False
    if verifier.has_selective_filter:
        returned, radius = verifier.first_tier()
        passes = len(set(returned.tolist()).intersection(sample.rows.tolist()))
        passed_over = int(np.count_nonzero(sample.distances < radius)) - passes
        if passed_over >= max(_FEWEST_FAILURES, _FAILURES_PER_PASS * passes):
            return True
    return PASSES not in verifier.known(sample.rows) and not verifier.passes(sample.rows).any()


def _first_of_the_tier(stream: Stream, passing: Array, radius: float, excluded: Array, k: int) -> Ranked:
    """Under a selective filter, the walk ranks only the rows that the store proposed first.

    Any other row would seldom pass, and asking about it would cost another call. If it does pass, it comes later in
    the store's order.
    """
    allowed, depth = set(passing.tolist()).difference(excluded.tolist()), _SAMPLED_ROWS
    goes_on = MOST_FAILURES * len(passing) >= _FEWEST_WORTH_WALKING * stream.rows_within(radius)
    if goes_on:
        stream.restrict(np.fromiter(allowed, np.int64, len(allowed)), MOST_FAILURES)
    while True:
        ranked = stream.first(depth := depth + k * goes_on)
        kept = np.flatnonzero([row in allowed for row in ranked.rows.tolist()])
        if len(kept) >= k or len(ranked.rows) < depth or not goes_on:
            return ranked.pick(kept[:k])

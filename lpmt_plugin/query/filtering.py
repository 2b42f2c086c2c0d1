"""Follows a query's order until enough rows pass the filter."""

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.query.stream import Ranked, Stream
from lpmt_plugin.query.verification import FAILS, PASSES, SAMPLED_ROWS, UNKNOWN, Verifier

MOST_FAILURES = 1024
"""After this many rows have failed, the store's own filtered search is the cheaper way to fill a page."""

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
    if (selective := verifier.first_tier_if_selective(sample := stream.first(SAMPLED_ROWS))) is not None:
        allowed, share = set(selective[0].tolist()).difference(excluded.tolist()), selective[1]
        if share * MOST_FAILURES < _FEWEST_WORTH_WALKING:
            return sample.pick(np.flatnonzero([row in allowed for row in sample.rows.tolist()])[:k])
        return _first_among(stream, len(sample.rows), allowed, k)
    deepest = k + MOST_FAILURES
    depth = min(max(3 * k, SAMPLED_ROWS), deepest)
    while True:
        ranked = first(depth)
        verdicts = verifier.verdicts(ranked)
        passed, failed = (np.flatnonzero(verdicts == verdict) for verdict in (PASSES, FAILS))
        ends = [*passed[k - 1 : k], *failed[MOST_FAILURES - 1 : MOST_FAILURES]]
        end = min(ends, default=depth - 1) + 1
        deep_enough = bool(ends) or len(verdicts) < depth or depth == deepest
        unknown = np.flatnonzero(verdicts[:end] == UNKNOWN)
        if deep_enough and len(unknown) == 0:
            return ranked.pick(passed[passed < end])
        share = (len(passed) + 1) / (len(passed) + len(failed) + 2)
        # The last fetch has to settle the page, so it waits until the walk is certainly deep enough.
        looks_enough = verifier.fetches_left > 1 and len(passed) + 0.7 * share * len(unknown) >= k
        if deep_enough or looks_enough:
            verifier.fetch(ranked.rows[unknown])
        else:
            depth = min(max(2 * depth, int(1.3 * k / share)), deepest)


def _first_among(stream: Stream, depth: int, allowed: set[int], k: int) -> Ranked:
    """The first k of the ``allowed`` rows, from a stream that has so far given ``depth`` rows of any kind."""
    stream.restrict(np.fromiter(allowed, np.int64, len(allowed)), MOST_FAILURES)
    while True:
        ranked = stream.first(depth := depth + k)
        kept = np.flatnonzero([row in allowed for row in ranked.rows.tolist()])
        if len(kept) >= k or len(ranked.rows) < depth:
            return ranked.pick(kept[:k])

"""Follows a query's order until enough rows pass the filter."""

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.query.stream import Ranked, Stream
from lpmt_plugin.query.verification import FAILS, PASSES, UNKNOWN, Verifier

MOST_FAILURES = 1024
"""After this many rows have failed, the store's own filtered search is the cheaper way to fill a page."""


def first_passing(stream: Stream, k: int, excluded: Array, verifier: Verifier | None) -> Ranked:
    """The first k rows of the stream that are not ``excluded`` and that pass, or those before the walk gives up."""

    def first(depth: int) -> Ranked:
        ranked = stream.first(depth + len(excluded))
        return (
            ranked.pick(np.flatnonzero(~np.isin(ranked.rows, excluded))[:depth]) if len(excluded) else ranked
        )

    if verifier is None or not verifier.checks_rows:
        return first(k)
    deepest = k + MOST_FAILURES
    depth = min(3 * k + 80, deepest)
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
        if verifier.is_selective and len(unknown) == 0:
            # Only the rows of the store's first tier can pass from here on.
            stream.restrict(verifier.first_tier, MOST_FAILURES)
            later = first(depth + len(verifier.first_tier))
            return later.pick(np.flatnonzero(verifier.verdicts(later) == PASSES)[:k])
        share = (len(passed) + 1) / (len(passed) + len(failed) + 2)
        # The last fetch has to settle the page, so it waits until the walk is certainly deep enough.
        if deep_enough or (verifier.fetches_left > 1 and len(passed) + 0.7 * share * len(unknown) >= k):
            verifier.fetch(ranked.rows[unknown])
        else:
            depth = min(2 * depth, deepest)

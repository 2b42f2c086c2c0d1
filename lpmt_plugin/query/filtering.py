"""Follows a walk until enough of its rows pass the store's checks, with as few calls as it can."""

import numpy as np

from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.row_checks import FAILS, PASSES, UNKNOWN, RowChecks
from lpmt_plugin.query.stream import Ranked, Stream

MOST_FAILURES = 1024
"""After this many rows have failed, the store's own filtered search is the cheaper way to fill a page."""

SAMPLED_ROWS = 64
"""This many of the walk's first rows show how selective a filter is near the query."""

_MOST_FETCHES = 3


def first_passing(stream: Stream, k: int, excluded: Array, checks: RowChecks) -> Ranked:
    """The first k rows of the stream that are not ``excluded`` and that pass, or those before the walk gives up."""
    if k == 0 or not checks.are_needed:
        return stream.first(k, excluded)
    deepest = k + MOST_FAILURES
    depth = min(max(3 * k, SAMPLED_ROWS), deepest)
    while True:
        ranked = stream.first(depth, excluded)
        verdicts = checks.known(ranked.rows)
        passed = np.flatnonzero(verdicts == PASSES)
        failed = np.flatnonzero(verdicts == FAILS)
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
        looks_enough = checks.fetches < _MOST_FETCHES - 1 and expected >= k
        if deep_enough or looks_enough:
            checks.fetch(ranked.rows[unknown])
        else:
            depth = min(max(2 * depth, int(1.3 * k / share)), deepest)

"""The scope of a search that needs its store: for a filter, for columns, or because the index is behind."""

import numpy as np

from lpmt_plugin.inputs.ids import NO_IDS
from lpmt_plugin.inputs.texts import column_texts
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.candidates import Candidates, match
from lpmt_plugin.query.filtering import MOST_FAILURES, SAMPLED_ROWS, first_passing
from lpmt_plugin.query.request import Request, Source
from lpmt_plugin.query.row_checks import PASSES, RowChecks
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.store_order import StoreOrder
from lpmt_plugin.query.stream import Ranked, Stream
from lpmt_plugin.query.walker import Query
from lpmt_plugin.store import Matches

_FIRST_TIER = 40
_FIRST_PLAIN_TIER = 10
"""The default k, so that with reranking off the usual page is the store's own answer."""
_FIRST_LEARNED_TIER = 256
"""With ILIA, the store's order says less about which rows are best."""

_POOL_SAMPLE = 3 * _FIRST_TIER

_FEWEST_FAILURES = 32
_FAILURES_PER_PASS = 20

_FEWEST_WORTH_WALKING = 2
"""A walk that is expected to meet fewer passing rows than this could not reorder them."""


class StoreScope(Scope):
    """The store's rows that pass the filter. Its own search proposes those that the walk does not find."""

    checks: RowChecks

    def __init__(self, request: Request, source: Source, query: Query) -> None:
        super().__init__(request, source, query)
        self.checks = RowChecks(request, source)
        self.follows_store = source.walker.is_plain(request.settings)
        is_learned = self.contents.learned is not None
        self.searches_index = is_learned or not (self.checks.are_needed or self.follows_store)
        self._first_size = max(request.settings.candidates, _FIRST_TIER)
        if self.follows_store:
            self._first_size = _FIRST_PLAIN_TIER
        elif is_learned and request.where is not None:
            self._first_size = max(self._first_size, _FIRST_LEARNED_TIER)
        self._tiers = StoreOrder(self.checks, query).tiers(self._first_size)
        self._read: Candidates | None = None
        # The store's search finds the rows that pass cheaply, unless the filter is a test of the id.
        self._is_selective = None if self.checks.need_calls and not is_learned else False
        if self._is_selective is None and request.where is not None and not self.follows_store:
            self._take_all_if_few()

    def _take_all_if_few(self) -> None:
        """If the store gives every row that passes at once, they are the first tier and the last."""
        self.checks.expect(self.request.k)
        if (few := self.checks.few_passing()) is not None:
            self._tiers = iter(())
            self._read = self._matched(Matches(few), is_ordered=False)
            self._first_size = len(few.ids) + 1
            self._is_selective = True

    def first_passing(self, stream: Stream, depth: int) -> Ranked:
        self.checks.expect(depth + len(self.excluded_ids))
        if not self.source.is_current:
            self._read_to(depth + len(self.excluded_ids))
        depth = min(depth, len(self.contents))
        if depth and self._is_selective is None:
            self._is_selective = self._passes_few_of(stream)
        if self._is_selective:
            return self._first_of_the_tier(stream, depth)
        return first_passing(stream, depth, self.excluded_rows, self.checks)

    def propose(self, depth: int, found: int) -> Candidates | None:
        if found < depth and (self.checks.are_needed or not self.searches_index):
            self._read_to(depth + len(self.excluded_ids))
        self.proposed = self._read
        if self._read is not None and self.excluded_ids:
            self.proposed = self._read.pick(self.not_excluded(self._read.ids))
        return self.proposed

    def stored_texts(self, ids: Array) -> list[str] | None:
        if not (names := self.checks.text_columns):
            return None
        # An edit to a text alone leaves no trace in the store's own search, so only a scan can find it.
        self.source.notice_unindexed_rows()
        return column_texts(self.columns(ids, names), names)

    def _read_to(self, count: int) -> Candidates:
        """At least ``count`` rows of the store's order, if so many pass."""
        while self._read is None or len(self._read.ids) < count:
            if (tier := next(self._tiers, None)) is None:
                break
            found = self._matched(tier)
            self._read = found if self._read is None else self._read.followed_by(found)
        assert self._read is not None
        return self._read

    def _matched(self, tier: Matches, is_ordered: bool = True) -> Candidates:
        """The next tier of the store's order, as candidates. What it shows of each row is remembered."""
        is_current = self.source.is_current
        found = match(self.contents, self.query, tier.rows, reported=tier.distances)
        if found.rows.min(initial=0) < 0:
            if is_current:
                # These rows were written after the view's version was read, and have come without their vectors.
                found = found.pick(np.flatnonzero(found.rows >= 0))
            else:
                self.source.notice_unindexed_rows()
        self.checks.keep_columns(tier.rows, found.positions)
        self.checks.record(found.rows, asked=NO_IDS if is_current else self.contents.rows_of(tier.rows.ids))
        if not is_ordered:
            found = found.pick(np.argsort(found.distances, kind="stable"))
        if not self.follows_store:
            found = found.with_ties_by_id()
        start = 0 if self._read is None else len(self._read.ids)
        places = np.arange(start, start + len(found.ids))
        # With ILIA, the rows of a tier are sorted again in the learned space.
        tiers = places if self.contents.learned is None else np.full_like(places, start)
        return found._replace(positions=places, tiers=tiers)

    def _first_tier(self) -> tuple[Array, float]:
        """The indexed rows among the first of the store's order, and their radius. Both are the same for every page."""
        tier = self._read_to(self._first_size).pick(slice(self._first_size))
        rows = tier.rows[tier.rows >= 0]
        if len(tier.ids) < self._first_size:
            return rows, np.inf
        # An approximate index misorders its last hits.
        return rows, float(tier.distances[-3:].min()) * (1 - 1e-5)

    def _passes_few_of(self, stream: Stream) -> bool:
        """Whether the filter is selective near the query, judged from the walk's first rows.

        It is if none of them passes. It also is if the store calls it selective, and the store's search passes over
        at least 32 of them, and over 20 for each that it returns.
        """
        sample = stream.first(SAMPLED_ROWS)
        if len(sample.rows) == 0:
            return False
        if self.checks.is_selective:
            returned, radius = self._first_tier()
            passes = len(set(returned.tolist()).intersection(sample.rows.tolist()))
            passed_over = int(np.count_nonzero(sample.distances < radius)) - passes
            if passed_over >= max(_FEWEST_FAILURES, _FAILURES_PER_PASS * passes):
                return True
        if PASSES in self.checks.known(sample.rows):
            return False
        # A pool needs more rows than the sample holds, and one call can ask about them all.
        asked = stream.first(_POOL_SAMPLE) if self.request.reads_a_pool else sample
        return not self.checks.passes(asked.rows)[:SAMPLED_ROWS].any()

    def _first_of_the_tier(self, stream: Stream, k: int) -> Ranked:
        """Under a selective filter, the walk ranks only the rows that the store proposed first.

        Any other row would seldom pass, and asking about it would cost another call. If it does pass, it comes later
        in the store's order.
        """
        passing, radius = self._first_tier()
        allowed = set(passing.tolist()).difference(self.excluded_rows.tolist())
        goes_on = MOST_FAILURES * len(passing) >= _FEWEST_WORTH_WALKING * stream.rows_within(radius)
        if goes_on:
            stream.restrict(np.fromiter(allowed, np.int64, len(allowed)), MOST_FAILURES)
        depth = SAMPLED_ROWS
        while True:
            depth += k * goes_on
            ranked = stream.first(depth)
            kept = np.flatnonzero([row in allowed for row in ranked.rows.tolist()])
            if len(kept) >= k or len(ranked.rows) < depth or not goes_on:
                return ranked.pick(kept[:k])

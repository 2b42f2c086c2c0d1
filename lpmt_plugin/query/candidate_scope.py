"""The scopes of a rerank, which ranks the candidates that a caller gives."""

from typing import Any

import numpy as np

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.id_table import duplicate_ids
from lpmt_plugin.errors import InputError
from lpmt_plugin.graph.members import UNLIMITED, Eligible
from lpmt_plugin.inputs.ids import NO_IDS, positions_in, repeated_in
from lpmt_plugin.kernels.arrays import Array, smallest
from lpmt_plugin.query.candidates import Candidates, in_plain_order, match
from lpmt_plugin.query.request import Given, Request, Source
from lpmt_plugin.query.row_checks import RowChecks
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.stream import Ranked, Stream
from lpmt_plugin.query.walker import Query
from lpmt_plugin.store import Rows, StoreView


class ExpandedScope(Scope):
    """The candidates, and every other row of the index. The walk starts among the candidates."""

    def __init__(self, request: Request, source: Source, query: Query) -> None:
        super().__init__(request, source, query)
        assert request.given is not None
        contents = self.contents
        view = source.view
        given = request.given
        if request.is_hybrid and given.text_scores is None and not self.uses_own_keywords:
            raise InputError(
                "A rerank can weigh a text only if the index has keywords. Reindex with text= (--text-column)."
            )
        if view is not None and (
            not source.is_current or contents.rows_of(given.rows.ids).min(initial=0) < 0
        ):
            given = _without_deleted_rows(given, view, contents)
        candidates = match(contents, query, given.rows, given.strict)
        unindexed = candidates.ids[candidates.rows < 0]
        if view is None and given.strict and given.rows.vectors is None:
            _refuse_unknown(unindexed, "Give the candidates' vectors (candidate_vectors), or reindex.")
        candidates = in_plain_order(contents, query, given.rows, candidates)
        rows = candidates.rows[candidates.rows >= 0] if len(unindexed) else candidates.rows
        nodes = contents.nodes_of(rows)

        # With ILIA, rows that are near in the store's space may lie anywhere in the graph.
        if not (given.expand and contents.learned is not None):
            self.starts = nodes
        # A candidate that has changed must not also come as the row that it was.
        if len(unindexed):
            outdated = contents.rows_of(unindexed)
            self.excluded_rows = np.concatenate([self.excluded_rows, outdated[outdated >= 0]])
        allowed = candidates.pick(self.not_excluded(candidates.ids)) if self.excluded_ids else candidates
        self.proposed = allowed if view is None else self._passing(allowed, view)
        if self.proposed is not candidates:
            rows = self.proposed.rows[self.proposed.rows >= 0]
            nodes = contents.nodes_of(rows)
        self._indexed = rows
        self._nodes = nodes

    def _passing(self, candidates: Candidates, view: StoreView) -> Candidates:
        """Those that pass the filter. From here on, the store checks any other row that the walk brings in."""
        asked = candidates.rows
        if self.request.where is not None:
            passing = view.fetch(candidates.ids, self.request.where).ids
            candidates = candidates.pick(np.flatnonzero(positions_in(passing, candidates.ids) >= 0))
        self.checks = RowChecks(self.request, self.source)
        self.checks.record(candidates.rows, asked)
        return candidates


class CandidateScope(ExpandedScope):
    """The candidates alone. The walk has a budget for each, and those that it does not reach follow in plain order."""

    searches_index = False
    knows_allowed_rows = True

    def __init__(self, request: Request, source: Source, query: Query) -> None:
        super().__init__(request, source, query)
        assert self.proposed is not None
        self.eligible = Eligible.of(self._indexed, self._nodes)
        self.budget = min(request.settings.walk_budget * (len(self.proposed.ids) + 8), UNLIMITED)

    def first_passing(self, stream: Stream, depth: int) -> Ranked:
        if self.checks is not None:
            self.checks.expect(depth)
        return stream.first(min(depth, len(self._indexed)))

    def allows(self, rows: Array) -> Array:
        return np.isin(rows, self._indexed)

    def search_text(self, text: Any, depth: int) -> tuple[Rows, Array]:
        """The matches among the candidates, which are known only for the query's whole text."""
        given = self.request.given
        assert given is not None
        assert given.text_scores is not None
        matches = np.flatnonzero(given.text_scores > 0) if text == self.request.text else NO_IDS
        best = matches[smallest(-given.text_scores[matches], depth)]
        return given.rows.take(best), given.text_scores[best]

    def plain_rivals(self) -> Array:
        assert self.proposed is not None
        return self.proposed.distances


def _without_deleted_rows(given: Given, view: StoreView, contents: Contents) -> Given:
    rows = given.rows
    stored = view.fetch(rows.ids, vectors=rows.vectors is None)
    is_absent = positions_in(stored.ids, rows.ids) < 0
    is_deleted = is_absent & (contents.last_rows_of(rows.ids) >= 0)
    if rows.vectors is not None:
        return given._replace(rows=rows.take(np.flatnonzero(~is_deleted)))
    remedy = "Nor does the store have it. If it was deleted before the index's last build, leave it out."
    _refuse_unknown(rows.ids[is_absent & ~is_deleted], remedy)
    if len(repeated := repeated_in(stored.ids)):
        raise duplicate_ids(repeated)
    return given._replace(rows=stored, strict=False)


def _refuse_unknown(unknown: Array, remedy: str) -> None:
    """A candidate that has no vector, given or stored, cannot be placed."""
    if len(unknown):
        raise InputError(
            f"The index does not know the id {unknown[:1].tolist()[0]!r} ({len(set(unknown)):,} unknown in all). "
            + remedy
        )

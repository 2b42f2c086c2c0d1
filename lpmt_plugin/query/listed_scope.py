"""The scope of a filtered search in a store that can quickly list the rows that pass.

A search with several signals checks hundreds of rows. One list answers for all of them, and the rest is worked out
within the index, so the store is asked for nothing more but the page's columns.
"""

import numpy as np

from lpmt_plugin.kernels.arrays import Array, frozen, smallest
from lpmt_plugin.query.candidates import Candidates, match
from lpmt_plugin.query.filtering import MOST_FAILURES, SAMPLED_ROWS
from lpmt_plugin.query.request import Request, Source
from lpmt_plugin.query.row_checks import RowChecks
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.stream import Ranked, Stream
from lpmt_plugin.query.walker import Query
from lpmt_plugin.store import Rows

_NODES_PER_PASSING_ROW = 4


class ListedScope(Scope):
    """The walk passes through the rows that fail, as through deleted ones. Those that it misses follow by distance."""

    searches_index = False
    knows_allowed_rows = True

    def __init__(self, request: Request, source: Source, query: Query) -> None:
        super().__init__(request, source, query)
        self.checks = RowChecks(request, source)
        passing = self.checks.listed_rows()
        # The view is a snapshot, so the fetch of the page's columns need not test the filter again.
        self.checks.where = None
        self._fails = np.ones(self.contents.numbered_rows, np.bool_)
        self._fails[passing] = False
        self.eligible = self.eligible._replace(deleted=frozen(self._fails))
        # The walk gives up after about as many failures as in any filtered search, and sooner if few rows pass at all.
        usual = MOST_FAILURES * len(self.contents) // max(len(self.contents) - len(passing), 1)
        self.budget = min(usual, SAMPLED_ROWS + _NODES_PER_PASSING_ROW * len(passing))

    @staticmethod
    def suits(request: Request, source: Source) -> bool:
        """Whether a filtered search takes rows from several lists, all the index's own, and the store lists quickly."""
        contents = source.walker.contents
        is_judged = contents.judgements is not None
        return (
            (request.is_hybrid or is_judged or bool(request.like) or request.max_distance is not None)
            and source.is_current
            and (not request.is_hybrid or source.has_keywords_for(request))
            and contents.learned is None
            and source.view is not None
            and source.view.lists_quickly(request.where)
        )

    def first_passing(self, stream: Stream, depth: int) -> Ranked:
        return stream.first(min(depth, len(self.contents)), self.excluded_rows)

    def propose(self, depth: int, found: int) -> Candidates | None:
        if found >= depth:
            return None
        rows = np.flatnonzero(~self._fails)
        rows = rows[self.allows(rows)]
        nearest = rows[smallest(self.contents.distances_of(rows, self.query.source), depth)]
        return match(self.contents, self.query, Rows(self.contents.ids_of(nearest)))

    def is_visible(self, rows: Array) -> Array:
        return ~self._fails[rows]

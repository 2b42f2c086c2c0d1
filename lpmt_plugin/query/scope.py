"""Step 2: which rows a query may return. The scopes are the only callers of a store during a query."""

from collections.abc import Sequence, Set
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.graph.members import UNLIMITED
from lpmt_plugin.inputs.ids import NO_IDS, join_ids, positions_in, uuid_spellings
from lpmt_plugin.kernels.arrays import Array, smallest
from lpmt_plugin.query.candidates import Candidates
from lpmt_plugin.query.filtering import MOST_FAILURES, first_passing
from lpmt_plugin.query.request import Request, Source
from lpmt_plugin.query.row_checks import RowChecks
from lpmt_plugin.query.row_values import RowValue, values_of
from lpmt_plugin.query.stream import Ranked, Stream
from lpmt_plugin.query.walker import NO_STARTS, Query
from lpmt_plugin.store import Rows

if TYPE_CHECKING:
    import pyarrow as pa


class Scope:
    """Every row of the index but the excluded ones. The other scopes narrow that, or add rows to it."""

    budget = UNLIMITED
    """The most nodes that the walk may settle."""
    searches_index = True
    """Whether rows that the walk does not reach are found by the index's own search. If not, they are proposed."""
    knows_allowed_rows = False
    """Whether ``allows`` is quick for any number of rows, since it asks neither the store nor a filter."""
    follows_store = False
    """Whether the store's own order is the answer."""
    proposed: Candidates | None = None
    """Rows in plain order that follow those of the walk. The unindexed ones among them keep their places."""
    checks: RowChecks | None = None
    """What the store has said of the rows, if it has a say."""
    excluded_ids: Set[int | str] = frozenset()
    excluded_rows: Array = NO_IDS
    starts: Array = NO_STARTS
    """Nodes that are known to be near the query. With none, the index is searched."""

    def __init__(self, request: Request, source: Source, query: Query) -> None:
        self.request = request
        self.source = source
        self.query = query
        self.contents = source.walker.contents
        self.eligible = self.contents.eligible
        if len(request.exclude):
            has_uuids = source.store is not None and source.store.uuid_ids
            ids = join_ids(uuid_spellings(request.exclude)) if has_uuids else request.exclude
            rows = self.contents.rows_of(ids)
            self.excluded_ids = frozenset(ids.tolist())
            self.excluded_rows = rows[rows >= 0]

    def first_passing(self, stream: Stream, depth: int) -> Ranked:
        """The stream's first ``depth`` rows that may be returned. There are fewer if it ends, or is given up."""
        if self.checks is None:
            return stream.first(min(depth, len(self.contents)), self.excluded_rows)
        self.checks.expect(depth)
        return first_passing(stream, min(depth, len(self.contents)), self.excluded_rows, self.checks)

    def propose(self, depth: int, found: int) -> Candidates | None:
        """``proposed``, with enough rows to fill ``depth`` places of which the walk has ``found`` some."""
        return self.proposed

    def plain_rivals(self) -> Array:
        """The distance of each row with which a result competes for its plain rank."""
        indexed = self.contents.distances_of(self.contents.live_rows(), self.query.source)
        if self.proposed is None:
            return indexed
        return np.concatenate([indexed, self.proposed.distances[self.proposed.rows < 0]])

    def allows(self, rows: Array) -> Array:
        """Whether each of the index's live ``rows`` may be returned."""
        is_visible = self.is_visible(rows)
        return is_visible & ~np.isin(rows, self.excluded_rows) if len(self.excluded_rows) else is_visible

    def is_visible(self, rows: Array) -> Array:
        """Whether an explanation may name each of ``rows``, since it exists and passes the filter."""
        return np.ones(len(rows), np.bool_) if self.checks is None else self.checks.passes(rows)

    def best(self, rows: Array, scores: Array, depth: int) -> Array:
        """The positions of the ``depth`` highest scores, among those of the live ``rows`` that may be returned.

        The store is asked about the best rows first. If too many of them fail, it lists the rows that pass.
        """
        if self.knows_allowed_rows:
            places = np.flatnonzero(self.allows(rows))
            return places[smallest(-scores[places], depth)]
        places = np.arange(len(rows))
        can_list = self.checks is not None and self.checks.need_calls and self.request.where is not None
        count = (3 if can_list else 1) * (depth + len(self.excluded_rows))
        while len(places):
            if can_list and self.checks and (self.checks.is_selective or count > 3 * depth + MOST_FAILURES):
                places = np.flatnonzero(np.isin(rows, self.checks.listed_rows()))
                scores = scores[places]
                count = depth + len(self.excluded_rows)
                can_list = False
            best = places[smallest(-scores, count)]
            kept = best[self.allows(rows[best])]
            if len(kept) >= depth or count >= len(places):
                return kept[:depth]
            count *= 4
        return places

    def columns(self, ids: Array, names: Sequence[str]) -> "pa.Table":
        """The named columns of rows that this scope has given."""
        assert self.checks is not None
        return self.checks.columns(ids, names)

    def cells(self, ids: Array, name: str) -> list[Any]:
        """One column of rows that this scope has given."""
        given = self.request.given
        if given is not None and given.cells is not None:
            return list(map(given.cells(name).get, ids.tolist()))
        cells = self.columns(ids, [name])[name].to_pylist()
        assert self.source.view is not None
        if 0 < cells.count(None) == len(cells) and not self.source.view.has_column(name):
            raise InputError(f"No row has a value for {name!r}. Check the name.")
        return cells

    def values(self, by: RowValue, ids: Array) -> list[Any]:
        return values_of(by, ids.tolist, lambda name: self.cells(ids, name))

    def vectors_of(self, ids: Array, rows: Array) -> Array:
        """The prepared vectors of rows that this scope has given. One that is not known is all zeros."""
        if rows.min(initial=0) >= 0:
            return self.source.walker.vectors_of(rows)
        space = self.contents.collection.space
        vectors = np.zeros((len(rows), space.dimension), np.float32)
        vectors[rows >= 0] = self.source.walker.vectors_of(rows[rows >= 0])
        new = np.flatnonzero(rows < 0)
        held = Rows(NO_IDS) if self.request.given is None else self.request.given.rows
        if held.vectors is None and self.source.view is not None:
            held = self.source.view.fetch(ids[new], vectors=True)
        if held.vectors is not None:
            places = positions_in(held.ids, ids[new])
            vectors[new[places >= 0]] = np.nan_to_num(space.prepare(held.vectors[places[places >= 0]])[0])
        return vectors

    def is_near(self, plain_distances: Array) -> Array:
        """Whether each is within ``max_distance``. A store that reports similarities has the nearer rows above it."""
        if (limit := self.request.max_distance) is None:
            return np.ones(len(plain_distances), np.bool_)
        is_similarity = self.contents.collection.space.convention == "dot"
        return plain_distances >= limit if is_similarity else plain_distances <= limit

    @property
    def uses_own_keywords(self) -> bool:
        return self.source.has_keywords_for(self.request)

    def stored_texts(self, ids: Array) -> list[str] | None:
        """The texts that the store has now for rows that this scope has given. None if the index's will do."""
        return None

    def search_text(self, text: Any, depth: int) -> tuple[Rows, Array]:
        """The store's best ``depth`` full-text matches that may be returned, with their vectors; and their scores."""
        assert self.checks is not None
        found, scores = self.checks.search_text(text, depth + len(self.excluded_ids))
        if not self.excluded_ids:
            return found, scores
        kept = self.not_excluded(found.ids)[:depth]
        return found.take(kept), scores[kept]

    def not_excluded(self, ids: Array) -> Array:
        """The positions of those ``ids`` that are not excluded."""
        return np.flatnonzero([id_ not in self.excluded_ids for id_ in ids.tolist()])

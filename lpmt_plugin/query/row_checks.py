"""Asks the store about a query's rows, and remembers the answers. The usual query makes one or two calls.

When the index is current and there is no filter, the store is asked only for the page's columns. Otherwise a row
passes if a search or a fetch has returned it, and fails only if a fetch has not. A search is approximate, so a row's
absence from one proves nothing.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmt_plugin.errors import InputError, NoKeywordsError
from lpmt_plugin.inputs.columns import joined_tables, take_rows
from lpmt_plugin.inputs.ids import NO_IDS, join_ids, positions_in
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.request import Request, Source
from lpmt_plugin.store import TEXT_SCORE, Rows

if TYPE_CHECKING:
    import pyarrow as pa

FAILS, PASSES, UNKNOWN = range(3)
"""What is known of a row: whether it exists, is unchanged and passes the filter."""


class MissingRowsError(InputError):
    """The store does not hold exactly one row for each id of a page."""


class RowChecks:
    """What the store has said during one query."""

    def __init__(self, request: Request, source: Source) -> None:
        assert source.view is not None
        self.view = source.view
        # Codes give only rounded distances, so with those a row's own vector is still wanted.
        self._is_lossy = source.walker.lossy
        if source.version is not None and not (source.is_current or self._is_lossy):
            self.view = source.view.vouching(source.version) or source.view
        self.contents = source.walker.contents
        self.where = request.where
        self.is_current = source.is_current
        self.are_needed = not self.is_current or self.where is not None
        """Whether a row of the index may fail at all."""
        self._id_filter = self.view.id_filter(self.where) if self.is_current and self.are_needed else None
        self.need_calls = self.are_needed and self._id_filter is None
        self.fetches = 0
        self.early_columns: list[str] = []
        """The columns that each call brings along, so that the page needs no call of its own."""
        self.text_columns: Sequence[str] = ()
        """Those that show whether the index's keywords are out of date."""
        if request.is_hybrid and not self.is_current and source.has_keywords_for(request):
            assert self.contents.keywords is not None
            self.text_columns = self.contents.keywords.columns
        self._request = request
        self._listed: Array | None = None
        self._verdicts: dict[int, int] = {}
        self._parts: list[tuple[list[str], Rows]] = []

    def expect(self, depth: int) -> None:
        """Prepare to check about ``depth`` rows. For a page far down, one more call is cheaper than their columns."""
        self.fetches = 0
        is_shallow = depth <= 8 * self._request.k + 64
        # A row that is checked by its vector must bring its columns along, since another row may have its id.
        named = self._request.columns if is_shallow or not self.is_current else None
        self.early_columns = list(
            dict.fromkeys([*(named or ()), *self._request.ranking_columns, *self.text_columns])
        )

    @cached_property
    def is_selective(self) -> bool:
        return self.where is not None and self.view.is_selective(self.where)

    @cached_property
    def passing_ids(self) -> Array:
        return self.view.passing_ids(self.where)

    def few_passing(self) -> Rows | None:
        """Every row that passes the filter, if the store can give them all at once and no id is repeated."""
        found = self.view.few_passing(self.where, self.early_columns, self._is_lossy or not self.is_current)
        if found is None or len(set(found.ids.tolist())) < len(found.ids):
            return None
        self.is_selective = True
        self.passing_ids = found.ids
        return found

    def listed_rows(self) -> Array:
        """The rows of the index whose ids pass the filter. If the index is current, no fetch is needed after this."""
        if self._listed is None:
            rows = self.contents.rows_of(self.passing_ids)
            self._listed = rows[rows >= 0]
        return self._listed

    def record(self, passed: Array, asked: Array = NO_IDS) -> None:
        """Of the rows that were ``asked`` about, only those that ``passed`` do. Earlier verdicts stand."""
        self._verdicts = {
            **dict.fromkeys(asked.tolist(), FAILS),
            **dict.fromkeys(passed.tolist(), PASSES),
            **self._verdicts,
        }

    def known(self, rows: Array) -> Array:
        """The verdict on each row, with no call."""
        if not self.are_needed:
            return np.full(len(rows), PASSES)
        if self._id_filter is not None:
            return self._id_filter(self.contents.ids_of(rows)).astype(np.int8)
        return np.array([self._verdicts.get(row, UNKNOWN) for row in rows.tolist()], np.int8)

    def passes(self, rows: Array) -> Array:
        """The mask of the rows that pass. The store is asked about those whose verdict is unknown."""
        if len(unknown := rows[self.known(rows) == UNKNOWN]):
            if self._listed is not None and self.is_current:
                self.record(unknown[np.isin(unknown, self._listed)], asked=unknown)
            else:
                self.fetch(unknown)
        return self.known(rows) == PASSES

    def fetch(self, rows: Array) -> None:
        """Ask the store about rows whose verdict is unknown."""
        self.fetches += 1
        ids = self.contents.ids_of(rows)
        found = self.view.fetch(ids, self.where, self.early_columns, not self.is_current)
        matched = self.contents.rows_of(found.ids)
        if found.vectors is not None:
            prepared, verdicts = self.contents.collection.space.prepare_rows(found, strict=False)
            same = self.contents.unchanged(matched, prepared, verdicts)
            matched[~(same if found.unwritten is None else same | found.unwritten)] = -1
        self.keep_columns(found, np.flatnonzero(matched >= 0))
        self.record(matched, asked=rows)

    def search_text(self, text: Any, count: int) -> tuple[Rows, Array]:
        """The store's best full-text matches, and their scores."""
        try:
            found = self.view.search_text(text, count, self.where, self.early_columns)
        except NoKeywordsError:
            if self.contents.numbered_rows:
                raise
            found = Rows(NO_IDS)  # the first job has not run yet, and will bring the keywords
        # For a store that reports only an order, these are the scores of a usual query.
        scores = 8 / np.arange(1, len(found.ids) + 1) ** (1 / 6)
        if found.columns is not None:
            if TEXT_SCORE in found.columns.column_names:
                scores = found.columns[TEXT_SCORE].to_numpy()
            found = found._replace(columns=found.columns.select(self.early_columns))
        self.keep_columns(found, np.arange(len(found.ids)))
        return found, scores

    def keep_columns(self, rows: Rows, positions: Array) -> None:
        """Remember the early columns of the rows that matched, and of no other row that has one of their ids."""
        if rows.columns is not None:
            matched = rows if len(positions) == len(rows.ids) else rows.take(positions)
            self._parts.append((self.early_columns, matched))

    def columns(self, ids: Array, names: Sequence[str]) -> "pa.Table":
        """The named columns of the rows with these ids. Only those that no earlier call brought are fetched."""
        parts = [(held, rows) for held, rows in self._parts if set(names).issubset(held)]
        positions = _positions(parts, ids)
        if not parts or -1 in positions.tolist():
            missing = ids[positions < 0]
            wanted = list(dict.fromkeys([*names, *self.early_columns]))
            found = self.view.fetch(missing, self.where, wanted)
            if sorted(found.ids.tolist()) != sorted(missing.tolist()):
                raise MissingRowsError(
                    "The store lacks or repeats an id of this page, so it has no columns for it."
                )
            self._parts.append((wanted, found))
            parts.append((wanted, found))
            positions = _positions(parts, ids)
        tables: list[Any] = [rows.columns for _, rows in parts]
        if any(held != names for held, _ in parts):
            tables = [table.select(names) for table in tables]
        return take_rows(joined_tables(tables), positions)


def _positions(parts: list[tuple[list[str], Rows]], ids: Array) -> Array:
    if not parts:
        return np.full(len(ids), -1)
    held = parts[0][1].ids if len(parts) == 1 else join_ids([rows.ids for _, rows in parts])
    return positions_in(held, ids)

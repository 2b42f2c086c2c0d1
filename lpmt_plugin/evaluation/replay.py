"""Runs the queries that a comparison page saved as the page ran them, so that the rows found are those judged."""

import json
from typing import Any, NamedTuple

from lpmt_plugin.evaluation.query_filters import QueryFilters
from lpmt_plugin.index import Index
from lpmt_plugin.inputs.ids import whole_number
from lpmt_plugin.inputs.nulls import is_null
from lpmt_plugin.inputs.query_files import Queries
from lpmt_plugin.inputs.written_ids import plain_id
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.walker import Walker
from lpmt_plugin.searcher import Searcher
from lpmt_plugin.settings import QuerySettings
from lpmt_plugin.store import Store
from lpmt_plugin.trials.running import Ranker
from lpmt_plugin.trials.trial import PAGE, Trial

PAGE_COLUMNS = ("depth", "filter")


class PageColumns(NamedTuple):
    """What a comparison page saves beside its queries."""

    depth: int | None
    """The rows that each side showed; the fewest, if the files of several pages were joined."""
    filters: dict[int | str, str]
    """JSON texts, by the query's id."""

    @staticmethod
    def of(queries: Queries | None) -> "PageColumns":
        """Another table may have columns of these names, so they count only if they hold what a page writes."""
        columns = {} if queries is None else {name.casefold(): own for name, own in queries.columns.items()}
        if queries is None or "filter" not in columns:
            return PageColumns(None, {})
        depths = [whole_number(plain_id(str(cell))) or 0 for cell in columns.get("depth", [0])]
        is_page = 1 <= min(depths) <= max(depths) <= PAGE
        texts = list(map(_as_text, columns["filter"]))
        if not is_page and not any('"operator"' in text or text.startswith('{"where"') for text in texts):
            return PageColumns(None, {})
        return PageColumns(min(depths) if is_page else None, dict(zip(queries.ids, texts, strict=True)))


def _as_text(cell: Any) -> str:
    if is_null(cell):
        return ""
    return cell if isinstance(cell, str) else json.dumps(cell, default=str)


class Replay:
    """The rankers of a ``ExactSearch``, but through the store's own search and a ``Searcher``.

    Args:
        given: the queries, with their vectors as the page had them.
        own_rows: the id of the stored row that a query is, by the query's id. It is left out of the results.
    """

    def __init__(
        self,
        store: Store,
        trial: Trial,
        filters: QueryFilters,
        given: Queries,
        own_rows: dict[int | str, int | str],
    ) -> None:
        assert given.vectors is not None
        vectors = dict[int | str, Array](zip(given.ids, given.vectors, strict=True))
        self._store = store
        self._gallery = trial.gallery
        self._vectors = [vectors[id_] for id_ in trial.query_ids]
        self._filters = [filters.of(id_) for id_ in trial.query_ids]
        self._excluded = [[own_rows[id_]] if id_ in own_rows else [] for id_ in trial.query_ids]
        self._searchers: dict[Walker, Searcher] = {}

    def plain(self, query: int, k: int) -> Array:
        excluded = self._excluded[query]
        vector = self._gallery.space.for_store(self._vectors[query])
        ids = self._store.view().search(vector, k + len(excluded), self._filters[query]).rows.ids
        return self._rows(ids[[id_ not in excluded for id_ in ids.tolist()]])[:k]

    def reranked(self, walker: Walker, settings: QuerySettings) -> Ranker:
        if walker not in self._searchers:
            self._searchers[walker] = Searcher(self._store, Index(walker.contents))
            self._searchers[walker].catch_up()
        searcher = self._searchers[walker]

        def ranker(query: int, k: int) -> Array:
            excluded = self._excluded[query] or None
            hits = searcher.search(
                self._vectors[query], k, self._filters[query], exclude=excluded, settings=settings
            )
            return self._rows(hits.ids)

        return ranker

    def _rows(self, ids: Array) -> Array:
        """A row that was written after the store was scanned is not in the gallery."""
        rows = self._gallery.ids.rows_of(ids)
        return rows[rows >= 0]

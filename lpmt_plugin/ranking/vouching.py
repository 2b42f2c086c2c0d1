"""The search that asks the store about its rows: under a filter, for columns, or when the store has changed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin.arrays import Array
from lpmt_plugin.hits import Hits
from lpmt_plugin.inputs.ids import NO_IDS, join_ids
from lpmt_plugin.ranking.candidates import Candidates, classify
from lpmt_plugin.ranking.engine import Engine, Query
from lpmt_plugin.settings import QuerySettings
from lpmt_plugin.store import Rows, VectorStore

_DEEPEST_WALK = 2048
"""Past this many rows, or eight times k, the store's own filtered search is the cheaper way to fill a page."""

_FEWEST_PROPOSED = 100
"""How many near rows a changed store is asked for at least. New rows are found among these."""


class Request(NamedTuple):
    """A search's checked arguments."""

    k: int
    settings: QuerySettings
    where: Any = None
    columns: Sequence[str] | None = None
    exclude: frozenset[int | str] = frozenset()
    explain: bool = False


class _Ledger:
    """The rows that the store has vouched for during one query. No id is asked about twice."""

    def __init__(self, store: VectorStore, request: Request, stale: bool) -> None:
        self._store, self._request, self._stale = store, request, stale
        self._asked: set[int | str] = set(request.exclude)
        self._parts: list[Rows] = []

    def ask(self, ids: Array) -> None:
        request = self._request
        ids = np.unique(ids[np.array([id_ not in self._asked for id_ in ids.tolist()], np.bool_)])
        self._asked.update(ids.tolist())
        if not (self._stale or request.where is not None or request.columns):
            self._parts.append(Rows(ids))
        elif len(ids) or not self._parts:
            self._parts.append(self._store.fetch(ids, request.where, request.columns or (), self._stale))

    def rows(self) -> Rows:
        if len(self._parts) == 1:
            return self._parts[0]
        ids, vectors, nulls, columns = zip(*self._parts, strict=True)
        masks = [
            np.zeros(len(part), np.bool_) if mask is None else mask
            for part, mask in zip(ids, nulls, strict=True)
        ]
        table = None
        if columns[0] is not None:
            import pyarrow as pa

            table = pa.concat_tables(columns, promote_options="permissive")
        return Rows(
            join_ids(ids), np.concatenate(vectors) if self._stale else None, np.concatenate(masks), table
        )


def vouched_search(
    engine: Engine, store: VectorStore, vector: Array, query: Query, request: Request, stale: bool
) -> Hits:
    """The best k rows that exist now and pass the filter, for one query ``vector`` (1, d).

    The walk ignores the filter and passes through deleted rows; only its output is checked.
    """
    k, settings, where = request.k, request.settings, request.where
    wanted, ledger = k + len(request.exclude), _Ledger(store, request, stale)
    store_order = engine.is_plain(settings) and engine.learned is None
    proposed = max(_FEWEST_PROPOSED, 2 * wanted)

    near = store.search(vector, proposed if stale else wanted, where)[0] if stale or store_order else NO_IDS
    if store_order or len(engine.collection) == 0:
        ledger.ask(near)
        starts, steps = engine.nodes_of(near), 0
    else:
        count = engine.start_count(settings)
        if engine.finds_starts:
            starts = engine.own_starts(query)
        else:
            unfiltered = near if stale and where is None else store.search(vector, count)[0]
            starts = engine.starts_or_spread(engine.nodes_of(unfiltered[:count]))
        steps, filled = _walk_until_full(engine, ledger, query, starts, request, near, stale)
        if not filled:
            ledger.ask(store.search(vector, max(256, proposed), where)[0])

    rows = ledger.rows()
    candidates = _known(engine, rows)
    hits = engine.reorder(
        query, candidates, starts, k, settings, request.explain, whole_collection=True, steps=steps
    )
    if request.columns:
        hits._columns = rows
    return hits


def _known(engine: Engine, rows: Rows) -> Candidates:
    if rows.vectors is None:
        # A row written since the change token was read waits for the next query.
        rows = Rows(rows.ids[engine.collection.ids.rows_of(rows.ids) >= 0])
    return classify(engine.collection, rows)


def _walk_until_full(
    engine: Engine, ledger: _Ledger, query: Query, starts: Array, request: Request, near: Array, stale: bool
) -> tuple[int, bool]:
    """Walk ever deeper until k of the rows reached are vouched for. Returns its steps, and whether they were."""
    k, total = request.k, len(engine.collection)
    wanted = k + len(request.exclude)
    deepest = min(total, max(_DEEPEST_WALK, 8 * wanted))
    depth = 4 * wanted if request.where is not None else wanted + stale * (wanted // 4 + 4)
    while True:
        depth = min(depth, deepest)
        reached, steps = engine.reach(query, starts, depth, request.settings)
        ledger.ask(join_ids([reached, near]))
        unchanged = _known(engine, ledger.rows()).rows
        passed = int(np.isin(engine.collection.ids.rows_of(reached), unchanged).sum())
        if passed >= k or (depth == total and not stale):
            return steps, True
        if depth == deepest:
            return steps, False
        depth = max(2 * depth, int(1.5 * depth * k / max(passed, 1)))

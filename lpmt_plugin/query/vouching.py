"""The search that asks the store about its rows: under a filter, for columns, or when the store has changed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.hits import Hits
from lpmt_plugin.inputs.ids import NO_IDS, join_ids
from lpmt_plugin.model.collection import Collection
from lpmt_plugin.query.candidates import Candidates, classify
from lpmt_plugin.query.engine import Engine, Query
from lpmt_plugin.query.newcomers import Newcomers
from lpmt_plugin.settings import QuerySettings
from lpmt_plugin.store import Rows, VectorStore

_DEEPEST_WALK = 2048
"""Past this many rows, or eight times k, the store's own filtered search is the cheaper way to fill a page."""

_FEWEST_PROPOSED = 100
"""New rows are found among at least this many near rows. It is the same for each of the first pages, so they agree."""

_MOST_NEWCOMERS = 8192
"""How many new rows, nearest first, one query checks against its filter."""


class Request(NamedTuple):
    """A search's checked arguments."""

    k: int
    settings: QuerySettings
    where: Any = None
    columns: Sequence[str] | None = None
    exclude: frozenset[int | str] = frozenset()
    explain: bool = False


Doubts: TypeAlias = Callable[[Array], Array]
"""Which of some ids may have been written since they were indexed."""


class Lag(NamedTuple):
    """What is known of a store that has changed since it was indexed."""

    doubts: Doubts
    newcomers: Newcomers


class _Ledger:
    """The rows that the store has vouched for during one query. No id is asked about twice."""

    def __init__(
        self, collection: Collection, store: VectorStore, request: Request, doubts: Doubts | None
    ) -> None:
        self._collection, self._store, self._request, self._doubts = collection, store, request, doubts
        self._asked: set[int | str] = set(request.exclude)
        self._fetched: list[Rows] = []
        self.candidates = Candidates(np.empty(0, collection.ids.dtype), NO_IDS, collection.vectors[:0])

    def ask(self, ids: Array) -> None:
        fresh = dict.fromkeys(id_ for id_ in ids.tolist() if id_ not in self._asked)
        self._asked.update(fresh)
        ids = np.array(list(fresh), ids.dtype)
        if self._doubts is not None:
            doubted = self._doubts(ids)
            self._admit(ids[doubted], read_vectors=True)
            ids = ids[~doubted]
        # A row written since the change token was read waits for the next query.
        self._admit(ids[self._collection.ids.rows_of(ids) >= 0], read_vectors=False)

    def ask_until(self, ids: Array, enough: int) -> None:
        """Ask about ever more of ``ids``, in order, until ``enough`` of them are vouched for."""
        asked = passed = 0
        while asked < len(ids) and passed < enough:
            asked = max(enough, 2 * asked)
            self.ask(ids[:asked])
            passed = len(set(self.candidates.ids.tolist()).intersection(ids[:asked].tolist()))

    def _admit(self, ids: Array, read_vectors: bool) -> None:
        if len(ids) == 0:
            return
        rows, where, columns = Rows(ids), self._request.where, self._request.columns
        if read_vectors or where is not None or columns:
            self._fetched.append(rows := self._store.fetch(ids, where, columns or (), read_vectors))
        self.candidates = self.candidates.joined(classify(self._collection, rows))

    def columns(self) -> Rows:
        import pyarrow as pa

        if self._fetched:
            # A store with no schema may type a column differently in each fetch.
            with suppress(pa.ArrowException):
                table = pa.concat_tables(
                    [part.columns for part in self._fetched], promote_options="permissive"
                )
                return Rows(join_ids([part.ids for part in self._fetched]), columns=table)
        return self._store.fetch(self.candidates.ids, columns=self._request.columns)


def vouched_search(
    engine: Engine, store: VectorStore, vector: Array, query: Query, request: Request, lag: Lag | None
) -> Hits:
    """The best k rows that exist now and pass the filter, for one query ``vector`` (1, d).

    The walk ignores the filter and passes through deleted rows; only its output is checked. ``lag`` is None
    for a store that is as it was indexed.
    """
    k, settings, where, stale = request.k, request.settings, request.where, lag is not None
    wanted = k + len(request.exclude)
    ledger = _Ledger(engine.collection, store, request, lag.doubts if lag else None)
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
        steps, passing = _walk_until_full(engine, ledger, query, starts, request, near, stale)
        if not passing:
            ledger.ask(store.search(vector, max(256, proposed), where)[0])
        if lag is not None and len(lag.newcomers.ids):
            radius = engine.radius_holding(query, proposed / passing) if passing else np.inf
            nearby = lag.newcomers.within(query.indexed[0], radius, max(_MOST_NEWCOMERS, proposed))
            ledger.ask_until(nearby, proposed)

    hits = engine.reorder(
        query, ledger.candidates, starts, k, settings, request.explain, whole_collection=True, steps=steps
    )
    if request.columns:
        hits._columns = ledger.columns()
    return hits


def _walk_until_full(
    engine: Engine,
    ledger: _Ledger,
    query: Query,
    starts: Array,
    request: Request,
    near: Array,
    stale: bool,
) -> tuple[int, float]:
    """Walk ever deeper until k of the rows reached are vouched for.

    Returns its steps, and the share of those rows that were; 0 if it gave up.
    """
    k, total = request.k, len(engine.collection)
    wanted = k + len(request.exclude)
    deepest = min(total, max(_DEEPEST_WALK, 8 * wanted))
    depth = 4 * wanted if request.where is not None else wanted + stale * (wanted // 4 + 4)
    while True:
        depth = min(depth, deepest)
        reached, steps = engine.reach(query, starts, depth, request.settings)
        ledger.ask(join_ids([reached, near]))
        unchanged = set(ledger.candidates.ids[ledger.candidates.rows >= 0].tolist())
        passed = len(unchanged.intersection(reached.tolist()))
        if passed >= k or (depth == total and not stale):
            return steps, max(passed, 1) / depth
        if depth == deepest:
            return steps, 0
        depth = max(2 * depth, int(1.5 * depth * k / max(passed, 1)))

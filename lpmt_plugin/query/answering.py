"""Answers one of a searcher's queries: ranked against its store, and then fused or grouped if that was asked for."""

from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin.build.catching_up import LiveIndex
from lpmt_plugin.errors import InputError
from lpmt_plugin.hits import Hits
from lpmt_plugin.inputs.columns import joined_tables, take_rows
from lpmt_plugin.inputs.ids import join_ids, positions_in
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_GROUPED_ROWS
from lpmt_plugin.query.candidates import match
from lpmt_plugin.query.fusion import fused, fusion_depths
from lpmt_plugin.query.grouping import Grouping
from lpmt_plugin.query.rank import Scope, rank
from lpmt_plugin.query.verification import Request, Verifier, is_shallow
from lpmt_plugin.query.walker import NO_STARTS, Query, Walker
from lpmt_plugin.settings import QuerySettings
from lpmt_plugin.store import Store, StoreView

_WHOLE_INDEX = Scope()
_ROWS_PER_GROUP = 6
"""A grouped search first reads this many rows for each that it needs, and then as many times more."""


class Search(NamedTuple):
    """The checked arguments of one call, with the store and the index as they were when it began."""

    view: StoreView
    walker: Walker
    current: bool  # whether the walker holds exactly the view's rows
    k: int  # the offset included
    offset: int
    settings: QuerySettings
    where: Any
    columns: Sequence[str] | None
    excluded_ids: Set[int | str]
    excluded_rows: Array
    explain: bool
    grouping: Grouping | None
    store: Store
    live: LiveIndex
    text: Any = None  # for the full-text half of a hybrid search


def answer(search: Search, vector: Array, query: Query, page: Array | None = None) -> Hits:
    """``page`` gives the places in the ranking to return, if not those from the offset on."""
    if search.grouping is not None:
        return _grouped(search._replace(grouping=None), search.grouping, vector, query)
    view, walker, current, k, offset, settings, where, columns, ids, rows, explain = search[:11]
    contents, scope, starts, verifier = walker.contents, _WHOLE_INDEX, NO_STARTS, None
    page = np.arange(offset, k) if offset and page is None else page
    if search.text is not None:
        return _hybrid(search._replace(text=None), search.text, vector, query, page)
    plain = contents.learned is None and walker.blend(settings).walk_weight == 0
    if not current or where is not None or columns or plain or not contents.finds_neighbors:
        request = Request(
            k + len(ids), where, columns or (), settings.candidates, k if page is None else len(page)
        )
        verifier = Verifier(view, contents, vector, query, request, current, plain)
        starts = starts if plain or contents.finds_neighbors else verifier.starts()
    if verifier is not None or ids:
        scope = Scope(verifier=verifier, excluded_ids=ids, excluded_rows=rows)
    hits = rank(walker, query, k, settings, scope, starts, explain, page)
    if columns is None:
        hits._store = search.store
    if verifier is None:
        return hits

    if not current and verifier.proposed is not None and verifier.proposed.rows.min(initial=0) < 0:
        search.live.has_unindexed_rows = True
    if columns:
        hits._columns = verifier.columns(hits.ids)
        if hits._columns is None:
            # A row was written after the version was read, which a store without snapshots allows.
            return answer(search._replace(current=False), vector, query, page)
    return hits


def _grouped(search: Search, grouping: Grouping, vector: Array, query: Query) -> Hits:
    """Read down the ungrouped order until the page is full. Pages join up, because that order's own do."""
    named, needed = list(search.columns or ()), grouping.columns
    limit = max(search.k, MAX_GROUPED_ROWS)
    deepest = limit + 1  # one more row shows whether any lies past the limit
    depth = min(search.k * _ROWS_PER_GROUP, deepest)
    while True:
        shallow = is_shallow(depth, search.k - search.offset)
        columns = list(dict.fromkeys(named * shallow + needed))
        hits = answer(search._replace(k=depth, offset=0, columns=columns, explain=False), vector, query)
        kept = grouping.kept(hits.ids.tolist, hits._column)[: search.k]
        if len(kept) == search.k or len(hits) < depth:
            break
        if depth == deepest:
            raise InputError(
                f"The best {limit:,} rows, which is the limit for group_by, fill only {len(kept):,} places. "
                "Lower k or offset, raise group_size, or add a filter."
            )
        depth = min(depth * _ROWS_PER_GROUP, deepest)
    for name in needed:
        if 0 < hits._column(name).count(None) == len(hits) and not search.view.has_column(name):
            raise InputError(f"No row has a value for group_by={name!r}. Check the name.")
    page = kept[search.offset :]
    if search.explain or (named and not shallow):
        hits = answer(search._replace(k=int(page.max(initial=0)) + 1, columns=named), vector, query, page)
    else:
        hits = hits[page]
    hits._columns = hits._columns.select(named) if named and hits._columns is not None else None
    hits._store = search.store if search.columns is None else None
    if hits.explanations:
        hits.explanations = [
            replace(each, rank=rank) for rank, each in enumerate(hits.explanations, search.offset + 1)
        ]
    return hits


def _hybrid(search: Search, text: Any, vector: Array, query: Query, page: Array | None) -> Hits:
    """Fuse the reranked rows with the store's full-text matches."""
    depths, excluded, columns = fusion_depths(search.k), search.excluded_ids, search.columns or ()
    ranked = answer(search._replace(k=depths[-1], offset=0), vector, query)
    ids, distances, tables, tiers = [ranked.ids], [ranked.plain_distances], [ranked._columns], []
    # A store orders equal text scores differently from one limit to the next, so each depth is a search of its own.
    for depth in depths:
        matched = search.view.search_text(text, depth + len(excluded), search.where, columns)
        measured = match(search.walker.contents, query, matched)
        distances.append(np.full(len(matched.ids), np.nan))  # a row may match the text and have no vector
        distances[-1][measured.positions] = measured.exact
        ids.append(matched.ids)
        tables.append(matched.columns)
        tiers.append([ranked.ids.tolist(), [id_ for id_ in matched.ids.tolist() if id_ not in excluded]])
    (order, scores), every = fused(tiers, search.k), join_ids(ids)
    positions = positions_in(every, np.array(order, every.dtype))
    hits = Hits(every[positions], scores, np.concatenate(distances)[positions], None, ranked._store)
    hits._columns = take_rows(joined_tables(tables), positions) if columns else None
    return hits if page is None else hits[page[page < len(hits)]]

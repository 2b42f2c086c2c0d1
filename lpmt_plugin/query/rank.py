"""``rank``: the one query path, for searchers, hooks, ``Index.rerank``, the server and evaluation.

place the query → one walk → the rows that may be returned → the rest in plain order → unindexed rows in their places
"""

from collections.abc import Set
from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.errors import altered_array, reports_damage
from lpmt_plugin.graph.members import UNLIMITED, Eligible
from lpmt_plugin.hits import Hits
from lpmt_plugin.inputs.ids import NO_IDS, join_ids, positions_in
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.candidates import Candidates
from lpmt_plugin.query.explanation import BY_DISTANCE_ALONE, explanations, route_to
from lpmt_plugin.query.filtering import MOST_FAILURES, first_passing
from lpmt_plugin.query.stream import Ranked, Stream
from lpmt_plugin.query.verification import Verifier, source_distances
from lpmt_plugin.query.walker import NO_STARTS, Query, Walker
from lpmt_plugin.settings import QuerySettings


class Scope(NamedTuple):
    """Which rows a query may return. The default is every row of the index."""

    candidates: Candidates | None = None
    """Rows that the caller proposes. The unindexed ones among them keep their places."""
    only_candidates: bool = False
    verifier: Verifier | None = None
    """The store, which applies the filter and may propose rows."""
    excluded_ids: Set[int | str] = frozenset()
    excluded_rows: Array = NO_IDS
    """Rows of the index that must not be returned."""


def rank(
    walker: Walker,
    query: Query,
    k: int,
    settings: QuerySettings,
    scope: Scope,
    starts: Array = NO_STARTS,
    explain: bool = False,
    page: Array | None = None,
) -> Hits:
    """The best k rows within ``scope``, or those of them at the ascending places ``page``.

    The walk starts near the nodes ``starts``, or where the index's search ends.
    """
    contents, blend = walker.contents, walker.blend(settings)
    given, only_given, verifier, excluded_ids, excluded = scope
    scratch = walker.borrow() if blend.walk_weight and k else None
    if scratch is not None:
        walker.place(scratch, query.indexed, starts)

    eligible, budget, wanted, complete = contents.eligible, UNLIMITED, min(k, len(contents)), not only_given
    if given is not None and only_given:
        rows = given.rows[given.rows >= 0]
        eligible, wanted = Eligible.of(rows, contents.nodes_of(rows)), min(k, len(rows))
        budget = min(settings.walk_budget * (len(given.rows) + 8), UNLIMITED)
    elif verifier is not None and contents.learned is None:
        complete = verifier.proposed is None and not verifier.checks_rows
    limits = budget, wanted + len(excluded) + MOST_FAILURES
    stream = Stream(walker, scratch, query.indexed, blend, eligible, limits, complete)
    ranked = first_passing(stream, wanted, excluded, verifier) if wanted else stream.first(0)

    if verifier is not None and (verifier.checks_rows or not complete) and len(ranked.rows) < k:
        verifier.propose()
    if verifier is not None:
        given = verifier.proposed
    if given is not None and excluded_ids:
        given = given.pick(np.flatnonzero([id_ not in excluded_ids for id_ in given.ids.tolist()]))
    if given is not None and len(ranked.rows) < k:
        ranked = _followed_by_the_rest(contents, query, ranked, given, k)

    is_plain = scratch is None and contents.learned is None
    ids, rows, scores = contents.ids_of(ranked.rows), ranked.rows, ranked.scores
    distances = source_distances(contents, query, rows) if contents.learned else ranked.distances
    if contents.learned and not np.isfinite(distances).all():
        raise altered_array()
    if given is not None and len(places := np.flatnonzero(given.rows[:k] < 0)):
        order = _with_places_kept(len(rows), places, k)
        ids, rows = join_ids([ids, given.ids[places]])[order], np.append(rows, given.rows[places])[order]
        distances = np.append(distances, given.distances[places])[order]
        # An unindexed row is scored by its distance, as far as the scores of the rows around it allow.
        own = np.nan_to_num(given.distances[places] / contents.measurements.typical_length, nan=1)
        following = np.minimum(places - np.arange(len(places)), len(scores))
        own = np.minimum(own, np.append(scores, np.float32(np.inf))[following])
        scores = np.maximum.accumulate(np.append(scores, own)[order])
    if page is not None:
        page = page[page < len(ids)]
        ids, rows, scores, distances = ids[page], rows[page], scores[page], distances[page]
    hits = Hits(ids, scores, contents.collection.space.plain_distances(distances))
    # Codes give only rounded distances, and the store's own order goes with the store's own numbers.
    if given is not None and len(given.ids) and (walker.lossy or (verifier and is_plain)):
        places = positions_in(given.ids, ids)
        exact = given.exact[places]
        np.copyto(hits.plain_distances, exact, where=(places >= 0) & ~np.isnan(exact))

    if explain:
        walked = np.isin(rows, stream.first(stream.walked).rows)
        nodes = np.full(len(rows), -1)
        nodes[walked] = contents.nodes_of(rows[walked])
        routes = [
            route_to(walker.graph, scratch.value, node)
            if scratch is not None and node >= 0
            else BY_DISTANCE_ALONE
            for node in nodes.tolist()
        ]
        plain_ranks = _plain_ranks(contents, query, distances, given, only_given)
        ranks = np.column_stack([1 + (np.arange(len(ids)) if page is None else page), plain_ranks])
        hits.explanations = explanations(contents, ids, routes, ranks, verifier)
    if scratch is not None:
        walker.give_back(scratch)
    return hits


@reports_damage
def _followed_by_the_rest(
    contents: Contents, query: Query, ranked: Ranked, given: Candidates, k: int
) -> Ranked:
    """Fill the page with the indexed candidates that the walk did not return."""
    returned = {-1, *ranked.rows.tolist()}
    rest = np.array([row not in returned for row in given.rows.tolist()], np.bool_)
    rows, distances, tiers = given.rows[rest], given.distances[rest], given.tiers[rest]
    if contents.learned is not None:
        distances = distances_to(contents.live_graph.vectors, query.indexed, contents.nodes_of(rows))
    order = np.lexsort((rows, distances, tiers))[: k - len(ranked.rows)]
    offset = ranked.scores.max(initial=0)
    return ranked.followed_by(rows[order], distances[order], offset, contents.measurements.typical_length)


def _with_places_kept(indexed: int, places: Array, k: int) -> Array:
    """The order of ``indexed`` rows and then some unindexed ones, in which each of the latter has its own place."""
    return np.insert(
        np.arange(indexed),
        np.minimum(places - np.arange(len(places)), indexed),
        indexed + np.arange(len(places)),
    )[:k]


def _plain_ranks(
    contents: Contents, query: Query, distances: Array, given: Candidates | None, only_given: bool
) -> Array:
    """Where each of ``distances`` falls among the candidates, or among all rows."""
    rivals = [] if only_given else [source_distances(contents, query, contents.live_rows())]
    if given is not None:
        rivals.append(given.distances if only_given else given.distances[given.rows < 0])
    every = np.concatenate(rivals)
    return np.searchsorted(np.sort(every[~(every > distances.max(initial=0))]), distances) + 1

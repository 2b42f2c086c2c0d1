"""Ranks the candidates that a caller proposes: from the index alone, or checked against a store."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.id_table import duplicate_ids
from lpmt_plugin.errors import InputError
from lpmt_plugin.hits import Explanation, Hits
from lpmt_plugin.inputs.ids import NO_IDS, as_ids, positions_in
from lpmt_plugin.inputs.lengths import at_most
from lpmt_plugin.inputs.vectors import as_matrix
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_CANDIDATES, MAX_K, checked_count
from lpmt_plugin.query.candidates import in_plain_order, match
from lpmt_plugin.query.rank import Scope, rank
from lpmt_plugin.query.walker import NO_STARTS, Query, Walker
from lpmt_plugin.settings import QuerySettings, check_kinds
from lpmt_plugin.store import Rows, StoreView


class Reranking(NamedTuple):
    """The checked arguments of one call."""

    given: Rows
    """Without vectors they must be in plain order, for the sake of the unindexed ones."""
    k: int | None
    settings: QuerySettings
    expand: bool = False
    explain: bool = False
    strict: bool = False
    """Whether a vector that cannot be searched is an error. If not, its row is left out."""

    @classmethod
    def checked(
        cls,
        contents: Contents,
        ids: Any,
        vectors: Any,
        k: int | None,
        settings: QuerySettings | None,
        expand: bool,
        explain: bool,
    ) -> "Reranking":
        check_kinds(None, settings)
        given = Rows(as_ids(ids, MAX_CANDIDATES, "There are more candidates than the limit of {limit}."))
        if vectors is not None:
            given = _with_vectors(given.ids, vectors, contents.collection.space.dimension)
        k = None if k is None else checked_count("k", k, 1, max(MAX_K, len(contents)))
        expand = expand and len(given.ids) > 0
        return cls(given, k, settings or contents.query_settings, expand, explain, strict=True)


def _with_vectors(ids: Array, vectors: Any, dimension: int) -> Rows:
    vectors = at_most(
        vectors, len(ids), "There are more candidate vectors than the {limit} ids. Give one for each."
    )
    matrix, nulls = as_matrix(vectors, dimension, "candidate vectors")
    if len(matrix) != len(ids):
        raise InputError(
            f"There are {len(matrix):,} candidate vectors for {len(ids):,} ids. Give one for each."
        )
    return Rows(ids, matrix, nulls)


def refuse_unknown(unknown: Array) -> None:
    """A candidate that has no vector, given or stored, cannot be placed."""
    if len(unknown):
        raise InputError(
            f"The index does not know the id {unknown[:1].tolist()[0]!r} ({len(set(unknown)):,} unknown in all). "
            "Give the candidates' vectors (candidate_vectors), or reindex."
        )


def rerank(walker: Walker, query: Query, request: Reranking, excluded_rows: Array = NO_IDS) -> Hits:
    """The best candidates, and with ``expand`` the rows that the walk reaches, but for ``excluded_rows``."""
    contents = walker.contents
    given = request.given
    candidates = in_plain_order(contents, query, given, match(contents, query, given, request.strict))
    # With ILIA, rows that are near in the store's space may lie anywhere in the graph.
    starts = (
        NO_STARTS
        if request.expand and contents.learned is not None
        else contents.nodes_of(candidates.rows[candidates.rows >= 0])
    )
    changed = contents.rows_of(candidates.ids[candidates.rows < 0])
    scope = Scope(
        candidates, not request.expand, excluded_rows=np.concatenate([changed[changed >= 0], excluded_rows])
    )
    k = len(candidates.ids) if request.k is None else request.k
    return rank(walker, query, k, request.settings, scope, starts, request.explain)


def rerank_with_store(
    walker: Walker, query: Query, request: Reranking, view: StoreView, current: bool
) -> Hits:
    """``rerank``, with no row that the store has deleted.

    Args:
        current: whether the walker holds exactly the view's rows. If so, it speaks for the store.
    """
    contents = walker.contents
    given = request.given
    if request.expand and request.k is None:
        request = request._replace(k=len(set(given.ids.tolist())))
    is_indexed = contents.rows_of(given.ids) >= 0
    if current and is_indexed.all():
        return rerank(walker, query, request)
    stored = view.fetch(given.ids, vectors=given.vectors is None)
    is_absent = positions_in(stored.ids, given.ids) < 0
    is_deleted = is_absent & _was_ever_indexed(contents, given.ids)
    if given.vectors is None:
        refuse_unknown(given.ids[is_absent & ~is_deleted])
        distinct, counts = np.unique(stored.ids, return_counts=True)
        if len(repeated := distinct[counts > 1]):
            raise duplicate_ids(repeated)
        request = request._replace(given=stored, strict=False)
    else:
        request = request._replace(given=given.take(np.flatnonzero(~is_deleted)))
    if current or not (request.expand or request.explain):
        return rerank(walker, query, request)
    return _without_outdated_rows(walker, query, request, view)


def _was_ever_indexed(contents: Contents, ids: Array) -> Array:
    """Whether each id has a row in the index, even one that is marked as deleted."""
    in_delta = np.array([id_ in contents.delta.positions for id_ in ids.tolist()], np.bool_)
    return in_delta | (contents.collection.ids.rows_of(ids) >= 0)


def _without_outdated_rows(walker: Walker, query: Query, request: Reranking, view: StoreView) -> Hits:
    """Ask the store about each row that the graph brings in, and rank again until none of the results is outdated."""
    contents = walker.contents
    checked = set(request.given.ids.tolist())
    outdated: set[int | str] = set()
    while True:
        # The depth grows with the outdated rows that were found, so that a large deletion takes few rounds.
        depth = None if request.k is None else request.k + len(outdated)
        hits = rerank(walker, query, request._replace(k=depth), contents.rows_of(as_ids(outdated)))
        hops = [hop.id for each in hits.explanations or () for hop in each.hops if hop.id is not None]
        if unchecked := {*hits.ids.tolist(), *hops} - checked:
            found = match(contents, query, view.fetch(as_ids(unchecked), vectors=True))
            outdated |= unchecked.difference(found.ids[found.rows >= 0].tolist())
            checked |= unchecked
        hits = hits[: request.k]
        if outdated.isdisjoint(hits.ids.tolist()):
            explanations = hits.explanations and [_hiding(outdated, each) for each in hits.explanations]
            return replace(hits, explanations=explanations)


def _hiding(ids: set[int | str], explanation: Explanation) -> Explanation:
    hops = (replace(hop, id=None) if hop.id in ids else hop for hop in explanation.hops)
    return replace(explanation, hops=tuple(hops))

"""Fits the regressions over an index's judged queries, and measures them on queries that were held out."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from lpmt_plugin.ann.beam import MISSING, NO_SEARCH_GRAPH, SearchGraph, search_all
from lpmt_plugin.ann.hnsw import EF_CONSTRUCTION, build_hnsw_graph
from lpmt_plugin.ann.search_graph import is_scanned_quickly
from lpmt_plugin.build.held_out import Searches, held_out_searches
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.judgements import FEATURES, NEIGHBORS, Judgements, QueryMap, Regression, Signatures
from lpmt_plugin.contents.postings import Postings
from lpmt_plugin.kernels.arrays import Array, evenly_spaced, frozen, row_blocks
from lpmt_plugin.query.signals.judgements import COPY, FAR
from lpmt_plugin.ranking.bm25 import inverse_frequencies
from lpmt_plugin.runtime.executor import Executor, limited_blas
from lpmt_plugin.trials.measures import Gain

FEWEST_QUERIES = 10
_MOST_HELD_OUT = 1000
_FOLDS = 3
_BEAM_WIDTH = 32

_ROWS_IN_CENTRE = 50
"""The centre is the mean of the judged queries and this many rows, since a few queries may all have one topic."""

_UNITS = np.array([1, 5, 5, 1, 1, 5, 1, 5])
_START = np.array([3, 0.5, 1, 0.5, 1, 0.5, 0.3, 1])
_LEAST = np.array([1, 0, 0, 0, 0, 0.2, 0.1, 0])
"""The factors of the other signals and of FEATURES. Spread and objections keep some weight, because held-out queries
cannot show what they are worth for rows that arrive later, or for a query that is asked again."""

_RANGES = {"vector": 1, "hybrid": 2}
"""The other signals span more in a hybrid search. With that divided out, one start suits both kinds."""

_PENALTY = 0.1
_MOST_LOSS = 0.01
"""Of nDCG@10, for searches without a judged row."""


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """What the judgements add to nDCG@10, from 0 to 1, for ``queries`` that were held out.

    ``with_judged_row`` is for those that share a relevant row with another query, and is None if too few do.
    ``without_judged_row`` is for all of them, with every query held out that shares such a row.
    """

    queries: int
    gain: Gain
    with_judged_row: Gain | None
    without_judged_row: Gain
    helps: bool


def with_judgements(
    judgements: Judgements, contents: Contents, executor: Executor
) -> tuple[Judgements, dict[str, HeldOut]]:
    """The judgements with regressions for this index; and their gain by query type, if there are enough to tell."""
    judgements = replace(judgements, signatures=_signatures(judgements, contents))
    maps = _maps(judgements, contents)
    regressions = {kind: _unweighted(judgements, map_, executor) for kind, map_ in maps.items()}
    unweighted = replace(contents, judgements=replace(judgements, regressions=dict(regressions)))

    is_relevant = judgements.labels > 0
    # Queries with the same first relevant row are in one fold.
    answered, firsts = np.unique(judgements.owners()[is_relevant], return_index=True)
    groups = np.unique(judgements.slots[is_relevant][firsts], return_inverse=True)[1]
    # Once nearly every row is some query's answer, or has had its chance in a log, few queries lack a judged row.
    covered = len(np.unique(judgements.slots[is_relevant | (judgements.showings > 0)]))
    exposure = min(4 * (1 - covered / len(contents)), 1)
    has_text = np.array(list(map(bool, judgements.listed_texts())))
    measured = {}
    for kind in maps:
        usable = np.flatnonzero(has_text[answered] | (kind == "vector"))
        usable = usable[evenly_spaced(len(usable), _MOST_HELD_OUT)]
        if len(usable) >= FEWEST_QUERIES:
            executor.progress(f"held-out {kind} searches", 0, 1)
            with limited_blas(executor.threads):
                searches = held_out_searches(unweighted, answered[usable], kind == "hybrid")
                for each in searches:
                    each.features[..., 0] /= _RANGES[kind]
                weights, measured[kind] = _validated(*searches, groups[usable] % _FOLDS, exposure, kind)
            executor.progress(f"held-out {kind} searches", 1, 1)
            if measured[kind].helps:
                regressions[kind] = regressions[kind]._replace(
                    weights=_RANGES[kind] * weights, gain=measured[kind].gain.mean
                )
    return replace(judgements, regressions=regressions), measured


def _signatures(judgements: Judgements, contents: Contents) -> Signatures:
    """An id that has no row takes the first row's signature, so a later row with that id will seldom match."""
    sampled = contents.spread_rows(1024)
    centre = contents.vectors_of(sampled).mean(axis=0).astype(np.float32)
    rows = contents.rows_of(judgements.listed_ids()).clip(0)
    blocks = (contents.vectors_of(rows[start:stop]) for start, stop in row_blocks(len(rows)))
    return Signatures(centre, np.concatenate([Signatures.of(block, centre).signs for block in blocks]))


def _maps(judgements: Judgements, contents: Contents) -> dict[str, QueryMap]:
    """One for each query type that the judgements can be measured for."""
    vectors = judgements.vectors
    rows = contents.vectors_of(contents.spread_rows(1024))
    total = vectors.sum(axis=0, dtype=np.float64) + _ROWS_IN_CENTRE * rows.mean(axis=0)
    centre = total / (len(vectors) + _ROWS_IN_CENTRE)
    usual_length = float(
        np.median(np.linalg.norm(vectors[evenly_spaced(len(vectors), 4096)] - centre, axis=1))
    )
    no_terms = np.empty(0, np.uint64)
    by_vector = QueryMap(centre.astype(np.float32), usual_length or 1.0, no_terms, np.empty(0, np.float32))
    if contents.keywords is None or not judgements.has_texts():
        return {"vector": by_vector}
    postings = Postings.of(judgements.listed_texts())
    idf = inverse_frequencies(np.diff(postings.offsets), len(vectors)).astype(np.float32)
    return {"vector": by_vector, "hybrid": by_vector._replace(terms=postings.terms, idf=idf)}


def _unweighted(judgements: Judgements, map_: QueryMap, executor: Executor) -> Regression:
    points = frozen(np.array(list(map(map_.point, judgements.vectors, judgements.listed_texts()))))
    graph = NO_SEARCH_GRAPH
    if not is_scanned_quickly(*points.shape):
        executor.progress("search graph", 0, 1)
        graph = SearchGraph.of(build_hnsw_graph(points, executor.threads, EF_CONSTRUCTION), _BEAM_WIDTH)
        executor.progress("search graph", 1, 1)
    # A query is far if its gap to the nearest is three times that which nine judged queries in ten stay within.
    sample = points[evenly_spaced(len(points), 256)]
    found = search_all(points, graph, sample, NEIGHBORS)
    squares = np.square(points.take(found, axis=0, mode="clip") - sample[:, None]).sum(axis=2)
    gaps = np.where((squares > COPY) & (found != MISSING), squares / 2, 1).min(axis=1)
    zoom = float(np.clip((1 - FAR) / (3 * np.quantile(gaps, 0.9)), 1, 3))
    return Regression(map_, points, graph, zoom, np.zeros(len(FEATURES)))


def _validated(
    alone: Searches, by_group: Searches, folds: Array, exposure: float, kind: str
) -> tuple[Array, HeldOut]:
    """The weights; and their gain, for which each fold is searched with weights that were fitted to the others."""
    weights, caution = _safe_weights(alone, by_group, exposure, kind)
    gains = np.zeros((2, len(folds)))
    for fold in np.unique(folds):
        others = folds != fold
        own = _fitted(alone.pick(others), by_group.pick(others), caution)
        gains[:, ~others] = [searches.pick(~others).improvements(own) for searches in (alone, by_group)]
    gain = Gain.of(gains[0])
    return weights, HeldOut(
        queries=len(folds),
        gain=gain,
        with_judged_row=Gain.of(gains[0, alone.has_judged_row]) if alone.has_judged_row.sum() > 1 else None,
        without_judged_row=Gain.of(gains[1]),
        helps=bool(weights.any() and gain.low > 0),
    )


def _safe_weights(alone: Searches, by_group: Searches, exposure: float, kind: str) -> tuple[Array, float]:
    """The weights of the least caution at which searches without a judged row lose little, or zeros; and that caution.

    They may lose ``_MOST_LOSS``, or a quarter of what the others gain if that is less. It is found by bisection.
    """
    best = np.zeros(len(FEATURES))
    # A sample's loss is noisy, so a search with no keywords to hold up its unjudged rows always has some caution.
    low = max(2 * exposure * (kind == "vector"), 1 / 8)
    high = 32.0
    for _ in range(5):
        middle = (low * high) ** 0.5
        weights = _fitted(alone, by_group, exposure * middle)
        allowed = np.clip(alone.improvements(weights).mean() / 4, 0, _MOST_LOSS)
        if -exposure * by_group.improvements(weights).mean() <= allowed:
            best = weights
            high = middle
        else:
            low = middle
    return best, exposure * high


def _fitted(alone: Searches, by_group: Searches, caution: float) -> Array:
    """The weights with the highest smoothed nDCG@10, in which each search of ``by_group`` counts ``caution`` times.

    With few queries they stay near their start.
    """
    penalty = _PENALTY / max(len(alone.gains), 1)

    def loss(values: Array) -> tuple[float, Array]:
        gain, gradient = alone.smoothed(values * _UNITS)
        group_gain, group_gradient = by_group.smoothed(values * _UNITS)
        change = values - _START
        slope = 2 * penalty * change - (gradient + caution * group_gradient) * _UNITS
        return penalty * (change @ change) - gain - caution * group_gain, slope

    bounds = [(least, None) for least in _LEAST]
    values = minimize(loss, _START, jac=True, bounds=bounds, options={"maxfun": 60, "ftol": 1e-5}).x
    return (values * _UNITS)[1:] / values[0]

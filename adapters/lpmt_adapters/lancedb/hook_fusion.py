"""Joins the two searches of a hybrid query for the hook, so that LanceDB's pages join up.

For a page at an offset, LanceDB asks each search for limit + offset rows. If those were all ranked, each page would be
cut from another ranking. So only the first `limit` rows of each are, and the others follow in the order of their ranks.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from lancedb.rerankers import RRFReranker

from lpmt_adapters.lancedb.layout import ROW_ID
from lpmt_plugin.extension import Array, as_ids
from lpmt_plugin.inputs.columns import take_rows
from lpmt_plugin.inputs.ids import positions_in
from lpmt_plugin.query.text_matches import UNLISTED_SHARE

RELEVANCE = "_relevance_score"

_DAMPING = 60


def with_ties_by_row_id(results: pa.Table, column: str, direction: str) -> pa.Table:
    """LanceDB orders equal scores differently from one limit to the next."""
    if len(results) == 0 or column not in results.schema.names:
        return results
    return results.sort_by([(column, direction), (ROW_ID, "ascending")])


def joined(
    vector_results: pa.Table, fts_results: pa.Table, limit: int, return_score: str
) -> tuple[pa.Table, int]:
    """The rows of both searches, and how many of them are within the limit. A higher offset only adds rows at the end.

    Their order is LanceDB's own, by reciprocal rank fusion. It stands wherever the index has no say.
    """
    rankings = [_row_ids(vector_results), _row_ids(fts_results)]
    relevance: dict[int, float] = {}
    for ranking in rankings:
        for rank, row in enumerate(ranking[:limit], start=1):
            relevance[row] = relevance.get(row, 0) + 1 / (_DAMPING + rank)
    within_limit = len(relevance)
    for place in range(limit, max(map(len, rankings))):
        for ranking in rankings:
            if place < len(ranking):
                relevance.setdefault(ranking[place], 1 / (_DAMPING + place + 1))
    rows = sorted(relevance, key=lambda row: -relevance[row])
    # LanceDB's own fusion joins the two tables' columns.
    table = RRFReranker(return_score=return_score).rerank_hybrid("", vector_results, fts_results)
    return take_rows(table, positions_in(as_ids(table[ROW_ID]), as_ids(rows))), within_limit


def text_scores(
    rows: pa.Table, fts_results: pa.Table, limit: int, original: Mapping[int, float] | None
) -> Array:
    """The BM25 score of each of ``rows``. It is estimated for one that is not among the first ``limit`` matches.

    ``original`` holds the scores as they were before LanceDB rescaled them, if it did.
    """
    fts_results = fts_results[:limit]
    matched = _row_ids(fts_results)
    if original is None:
        original = dict(zip(matched, fts_results["_score"].to_pylist() if matched else (), strict=True))
    scores = {row: original[row] for row in matched}
    unlisted = UNLISTED_SHARE * min(scores.values()) if len(matched) == limit else 0
    return np.array([scores.get(row, unlisted) for row in _row_ids(rows)], np.float32)


def _row_ids(results: pa.Table) -> list[Any]:
    return results[ROW_ID].to_pylist() if len(results) else []

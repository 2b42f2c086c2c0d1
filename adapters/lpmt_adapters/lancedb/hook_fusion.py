"""Reciprocal rank fusion (Cormack, Clarke and Büttcher 2009) for the hook, made so that LanceDB's pages join up.

    relevance(row) = Σ over the searches that hold the row among their first `limit` of 1 / (60 + its rank)

For a page at an offset, LanceDB asks each search for limit + offset rows. If those all counted, each page would be cut
from another ranking. So the rows past the limit add nothing to a sum, and only follow in the order of their ranks.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from lancedb.rerankers import RRFReranker

from lpmt_adapters.lancedb.layout import ROW_ID
from lpmt_plugin.extension import as_ids
from lpmt_plugin.inputs.columns import arrow_numbers, take_rows
from lpmt_plugin.inputs.ids import positions_in

RELEVANCE = "_relevance_score"

_DAMPING = 60


def with_ties_by_row_id(results: pa.Table, column: str, direction: str) -> pa.Table:
    """LanceDB orders equal scores differently from one limit to the next."""
    if len(results) == 0 or column not in results.schema.names:
        return results
    return results.sort_by([(column, direction), (ROW_ID, "ascending")])


def fused(vector_results: pa.Table, fts_results: pa.Table, limit: int, return_score: str) -> pa.Table:
    """The rows of both searches, best first. A higher offset only adds rows at the end."""
    rankings: list[list[Any]] = [
        each[ROW_ID].to_pylist() if len(each) else [] for each in (vector_results, fts_results)
    ]
    relevance: dict[int, float] = {}
    for ranking in rankings:
        for rank, row in enumerate(ranking[:limit], start=1):
            relevance[row] = relevance.get(row, 0) + 1 / (_DAMPING + rank)
    for place in range(limit, max(map(len, rankings))):
        for ranking in rankings:
            if place < len(ranking):
                relevance.setdefault(ranking[place], 1 / (_DAMPING + place + 1))
    rows = sorted(relevance, key=lambda row: -relevance[row])

    # LanceDB's own fusion joins the two tables' columns. Its order and its scores are replaced.
    joined = RRFReranker(return_score=return_score).rerank_hybrid("", vector_results, fts_results)
    ordered = take_rows(joined.drop_columns(RELEVANCE), positions_in(as_ids(joined[ROW_ID]), as_ids(rows)))
    scores = np.array([relevance[row] for row in rows], np.float32)
    return ordered.append_column(RELEVANCE, arrow_numbers(scores))

"""``diversity=``: maximal marginal relevance (Carbonell and Goldstein 1998), on the pipeline's order.

The first row stays. Each later place goes to the row with the highest

    diversity·(harmonic mean of d(i, j)² over the rows j that are placed) − (1 − diversity)·cost(i)

The row at place n of the order has the n-th smallest squared distance from the query as its cost. The harmonic mean
is about 0 for a copy of any placed row, as the usual minimum is, and otherwise it counts every row of the page.
"""

import numpy as np

from lpmt_plugin.kernels.arrays import Array, row_blocks
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import LEAST_SCORE, Ranking


def diversified(ranking: Ranking, scope: Scope, block: int) -> Ranking:
    """The rows up to the end of the page. Each ``block`` of the ranking is reordered alone, so pages join up."""
    end = scope.request.end
    order = []
    for start, stop in row_blocks(len(ranking.ids), block):
        rows = ranking.pick(slice(start, stop))
        picks = _picks(scope.vectors_of(rows.ids, rows.rows), scope, min(stop, end) - start)
        order += [start + pick for pick in picks]
    picked = ranking.pick(np.array(order, np.int64))
    # A row takes the score of its new place, so that scores still ascend. Only a copy of the query may score 0.
    return picked._replace(
        scores=np.maximum(ranking.scores[: len(order)], picked.scores.clip(max=LEAST_SCORE))
    )


def _picks(vectors: Array, scope: Scope, count: int) -> list[int]:
    diversity = scope.request.diversity
    vectors = vectors - scope.query.exact
    squares = np.einsum("ij,ij->i", vectors, vectors)
    merits = -(1 - diversity) * np.sort(squares)
    crowding = np.zeros(len(vectors))
    picks = [0]
    while len(picks) < count:
        last = picks[-1]
        merits[last] = -np.inf
        gaps = squares + squares[last] - vectors @ (2 * vectors[last])
        crowding += 1 / np.maximum(gaps, 1e-12)
        picks.append(int((merits + diversity * len(picks) / crowding).argmax()))
    return picks

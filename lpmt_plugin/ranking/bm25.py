"""BM25 (Robertson and Zaragoza 2009), in Lucene's form.

    BM25(q, i) = Σ over the query's terms t of  idf(t)·f/(f + k₁·(1 − b + b·L(i)/L̄))
    idf(t) = ln(1 + (N − n(t) + ½)/(n(t) + ½))

f counts the term in row i, and L(i) counts all its terms. N rows have any term, L̄ is their mean L, and n(t) of them
have the term t. A row's *coverage* is the sum of idf(t) over the query's distinct terms that it has.
"""

import numpy as np

from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.jit import checked_kernel

K1 = 1.2
B = 0.75


def inverse_frequencies(rows_with_term: Array, rows: int) -> Array:
    """idf(t) for each n(t), given N."""
    return np.log1p((rows - rows_with_term + 0.5) / (rows_with_term + 0.5))


@checked_kernel
def add_term(
    rows: Array, counts: Array, lengths: Array, mean_length: float, idf: float, repeats: int, out: Array
) -> None:
    """Add a term that the query has ``repeats`` times to the BM25 in ``out[0]``, and to the coverage in ``out[1]``."""
    fixed = np.float32(K1 * (1 - B))
    per_term = np.float32(K1 * B / mean_length)
    weight = np.float32(repeats * idf)
    for position in range(len(rows)):
        row = rows[position]
        count = np.float32(counts[position])
        out[0, row] += weight * count / (count + fixed + per_term * np.float32(lengths[row]))
        out[1, row] += np.float32(idf)

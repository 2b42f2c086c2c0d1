"""The weights of the signals in a hybrid search. They are one setting for all data.

``python -m benchmarks hybrid`` fits them, and docs/hybrid.md has the formula.
"""

from dataclasses import dataclass


@dataclass(slots=True)
class Weights:
    """The unit is one standard deviation of the squared distances from the query to the collection's rows."""

    merit: float = 2.29
    """Of e^(−score) in the graph's ranking, which is high only for a row that stands out as a match."""
    rank: float = 2.62
    """Of 1/(1 + rank/15) in that ranking."""
    bm25: float = 2.94
    """Of a row's BM25 score, as a share of the best."""
    coverage: float = 2.66
    """Of the idf of the terms that a row has, as a share of the best. BM25 alone lets one term make up for another."""
    feedback: float = 3.65
    """Of the overlap between a row's state and those of the best rows."""

    by_best_score: float = 0.07
    """How the log-odds of the keywords' weight grow with the best BM25 score, which is high for rare terms."""
    by_lead: float = 0.43
    """How they grow with the lead of the best match over the tenth."""
    by_length: float = 0.19
    """How they grow with the rows' mean length. One vector keeps little of a long text's detail."""


WEIGHTS = Weights()

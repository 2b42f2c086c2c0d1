"""A gain in nDCG@k between the two extremes of what the unjudged rows could be.

DCG is a sum over rows, so each unjudged row can add between nothing and a known weight to a ranking. This is the
residual of Moffat and Zobel 2008, applied to the difference between two rankings.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.trials.measures import DISCOUNTS, Gain, Ideal, Outcome, outcome
from lpmt_plugin.trials.trial import Judgement

FEWEST_FOR_A_VERDICT = 10
"""As on the comparison page."""


class TopRows(NamedTuple):
    """One query's first k rows under one ranking."""

    length: int
    """Less than k if there are no more rows."""
    ndcg: float
    """With unjudged rows as not relevant."""
    residuals: dict[int, float]
    """What each unjudged row would add to that, if it had the query's highest grade."""

    @staticmethod
    def of(rows: Array, judgement: Judgement, ideal: Ideal, k: int) -> "TopRows":
        """Where no row is known to be relevant, one of grade 1 is taken for the ideal."""
        rows = rows[:k]
        best = ideal.gains[:k] if ideal.relevant else np.ones(1)
        weights = DISCOUNTS[:k] / (best @ DISCOUNTS[: len(best)])
        places = [place for place, row in enumerate(rows) if judgement.is_relevant(row) is None]
        residuals = {int(rows[place]): float(best[0] * weights[place]) for place in places}
        return TopRows(len(rows), float(judgement.gains[rows] @ weights[: len(rows)]), residuals)

    def most_over(self, other: "TopRows") -> float:
        """The difference in nDCG if just those unjudged rows are relevant which this ranking puts higher."""
        lead = sum(max(weight - other.residuals.get(row, 0), 0) for row, weight in self.residuals.items())
        return min(self.ndcg - other.ndcg + lead, 1)


def unjudged_share(tops: Sequence[TopRows]) -> float:
    """The share of all these rows that has no judgement."""
    return sum(len(top.residuals) for top in tops) / max(sum(top.length for top in tops), 1)


class Bounds(NamedTuple):
    """The gain of one ranking over another, if the unjudged rows are all against it, and if they are all for it."""

    least: Gain
    most: Gain

    @staticmethod
    def of(tops: Sequence[TopRows], baseline: Sequence[TopRows]) -> "Bounds":
        pairs = list(zip(tops, baseline, strict=True))
        least = np.array([-other.most_over(own) for own, other in pairs]) + 0.0  # never −0
        return Bounds(Gain.of(least), Gain.of(np.array([own.most_over(other) for own, other in pairs])))

    @property
    def is_exact(self) -> bool:
        """Whether no unjudged row has any bearing on the gain."""
        return self.least == self.most

    def outcome(self, queries: int) -> Outcome:
        """The one that both extremes give, if they agree."""
        least, most = (outcome([gain]) for gain in self)
        return least if least == most and queries >= FEWEST_FOR_A_VERDICT else "undecided"

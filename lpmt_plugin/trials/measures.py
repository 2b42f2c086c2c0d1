"""Retrieval measures for one query, as trec_eval defines them, and paired intervals over many queries."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.special import stdtrit

from lpmt_plugin.errors import InputError
from lpmt_plugin.kernels.arrays import Array

DEPTHS = (1, 5, 10, 20, 50, 100)
MEASURES = ("mAP", *(f"{name}@{depth}" for name in ("nDCG", "P", "R", "hit") for depth in DEPTHS))
HEADLINE = ("mAP", "nDCG@10", "nDCG@100")
"""A verdict rests on these. mAP alone would hide a loss among rows that are relevant in different degrees."""

Outcome: TypeAlias = Literal["helps", "hurts", "mixed", "no clear difference", "undecided"]

_DEPTHS = np.array(DEPTHS)
DISCOUNTS = 1 / np.log2(np.arange(DEPTHS[-1]) + 2)


class Ideal(NamedTuple):
    """What a perfect ranking would hold."""

    relevant: int
    discounted: Array  # its DCG at each of DEPTHS
    gains: Array  # those of its relevant rows, in order

    @staticmethod
    def of(gains: Array) -> "Ideal":
        best = np.sort(gains[gains > 0])[::-1]
        return Ideal(len(best), _at_depths(best, DISCOUNTS), best)


def _at_depths(values: Array, weights: Array | float = 1.0) -> Array:
    head = np.zeros(DEPTHS[-1])
    head[: len(values)] = values[: len(head)]
    return np.cumsum(head * weights)[_DEPTHS - 1]


def score_ranking(gains: Array, ideal: Ideal) -> Array:
    """``MEASURES`` for the gains of the ranked rows. A row is relevant if its gain is above 0.

    AP = Σ over relevant ranks r of P@r, divided by all relevant rows; DCG@k = Σ_{r ≤ k} gain_r / log₂(r + 1).
    A query to which no row is relevant scores 0.
    """
    if ideal.relevant == 0:
        return np.zeros(len(MEASURES))
    relevant = gains > 0
    ranks = np.flatnonzero(relevant) + 1
    average_precision = (np.arange(1, len(ranks) + 1) / ranks).sum() / ideal.relevant
    found = _at_depths(relevant)
    ndcg = _at_depths(gains, DISCOUNTS) / ideal.discounted
    return np.concatenate([[average_precision], ndcg, found / _DEPTHS, found / ideal.relevant, found > 0])


class Gain(NamedTuple):
    """A mean difference from plain search over the same queries, with its 95% interval (paired t)."""

    mean: float
    low: float
    high: float

    @staticmethod
    def of(differences: Array) -> "Gain":
        """From the difference on each of at least two queries."""
        mean = float(differences.mean())
        count = len(differences)
        t_quantile = stdtrit(count - 1, 0.975)
        margin = float(t_quantile * differences.std(ddof=1) / np.sqrt(count))
        return Gain(mean, mean - margin, mean + margin)


def paired_gains(scores: Array, baseline: Array) -> dict[str, Gain]:
    """The gain in each measure, from two tables (queries ≥ 2, ``MEASURES``)."""
    return dict(zip(MEASURES, map(Gain.of, (scores - baseline).T), strict=True))


def outcome(gains: Sequence[Gain]) -> Outcome:
    """A difference is clear if its interval leaves out zero."""
    better = any(gain.low > 0 for gain in gains)
    worse = any(gain.high < 0 for gain in gains)
    if better:
        return "mixed" if worse else "helps"
    return "hurts" if worse else "no clear difference"


def merit(gains: dict[str, Gain], measures: tuple[str, ...] = HEADLINE) -> float:
    """Σ ±√|gain|, which prefers a gain on every measure to a large gain on one."""
    return sum(math.copysign(abs(gains[name].mean) ** 0.5, gains[name].mean) for name in measures)


class Objective(NamedTuple):
    """What a choice of settings is to raise, and the measures that it must not clearly lower."""

    raised: tuple[str, ...] = HEADLINE
    protected: tuple[str, ...] = ("hit@10",)

    @staticmethod
    def checked(measure: str | None, protect_hits: bool) -> "Objective":
        known = {name.lower(): name for name in MEASURES}
        if measure is not None and str(measure).strip().lower() not in known:
            raise InputError(
                f"There is no measure {measure!r}. Use mAP, or nDCG, P, R or hit at a depth of "
                f"{', '.join(map(str, DEPTHS))}, as in hit@5."
            )
        raised = HEADLINE if measure is None else (known[measure.strip().lower()],)
        return Objective(raised) if protect_hits else Objective(raised, ())

    @property
    def measures(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.raised + self.protected))

    def loses(self, gains: dict[str, Gain]) -> bool:
        """Whether a raised measure is lower at all, or a protected one is clearly lower."""
        return any(gains[name].mean < 0 for name in self.raised) or any(
            gains[name].high < 0 for name in self.protected
        )

    def loses_nothing(self, gains: dict[str, Gain]) -> bool:
        return not self.loses(gains)

    def is_met(self, gains: dict[str, Gain]) -> bool:
        return any(gains[name].low > 0 for name in self.raised) and not self.loses(gains)

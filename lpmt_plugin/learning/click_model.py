"""Turns clicks into the chance that a row is relevant, by the position-based model (Craswell et al. 2008).

A result at position r is looked at with chance θ_r, and then clicked with chance α₁ if it is relevant and α₀ if not.
Before any click, the log-odds that it is relevant are a − b·ln r, for its mean r. Unless θ is given, it is r^(−η).

The parameters are those of the greatest posterior. A log reveals η if it shows a row for one query several times,
best of all at several positions. Otherwise η stays near 1, the mean of its prior.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit, log_expit

from lpmt_plugin.errors import InputError
from lpmt_plugin.kernels.arrays import Array

_PRIOR = np.array([1.0, 1.0, -3.0, -1.0, 0.5])
"""The means of η, logit α₁, logit α₀/α₁, a and b. Each has a deviation of 1."""

_MOST_FITTED_PAIRS = 50_000


class Relevance(NamedTuple):
    labels: Array  # of each pair: the chance that it is relevant, or 0 if its clicks speak against that
    position_bias: Array  # θ for the first ten positions


def checked_bias(given: Any) -> Array | None:
    """θ from the first position on, scaled so that its greatest is 1."""
    if given is None:
        return None
    try:
        bias = np.array(given, np.float64)
    except (TypeError, ValueError):
        bias = np.empty(0)
    if bias.ndim != 1 or len(bias) == 0 or not (np.isfinite(bias) & (bias > 0)).all():
        raise InputError(
            "position_bias must list the chance, above 0, that each position is looked at, as in 1, 0.5, 0.3; "
            f"got {given!r:.60}."
        )
    return bias / bias.max()


def relevance_of(pairs: Array, positions: Array, clicked: Array, bias: Array | None) -> Relevance:
    """From each showing's pair of a query and a row, numbered from 0. A given bias's last value holds from there on."""
    distinct, places = np.unique(positions, return_inverse=True)
    counts = csr_array(
        (np.ones(len(pairs), np.float32), (pairs, 2 * places + clicked)), (pairs.max() + 1, 2 * len(distinct))
    )
    log_positions = np.log(np.bincount(pairs, positions) / np.bincount(pairs))

    def looks(values: Array, ranks: Array) -> Array:
        return ranks ** -max(values[0], 0.0) if bias is None else bias[ranks.clip(max=len(bias)) - 1]

    def log_likelihoods(values: Array, own_counts: Array) -> Array:
        """Of each pair's clicks (2, pairs), if it is not relevant and if it is."""
        chances = np.outer(looks(values, distinct), expit(values[1]) * np.array([expit(values[2]), 1]))
        chances = chances.clip(1e-12, 1 - 1e-12)
        return (own_counts @ np.log(np.stack([1 - chances, chances], axis=1)).reshape(-1, 2)).T

    sample = np.random.default_rng(0).permutation(len(log_positions))[:_MOST_FITTED_PAIRS]
    sampled_counts = counts[sample]

    def loss(values: Array) -> float:
        odds = values[3] - values[4] * log_positions[sample]
        joint = log_likelihoods(values, sampled_counts) + log_expit([-odds, odds])
        return (np.square(values - _PRIOR).sum() / 2 - np.logaddexp(*joint).sum()) / len(sample)

    values = minimize(
        loss, _PRIOR, method="L-BFGS-B", options={"ftol": 1e-12, "gtol": 1e-7, "maxiter": 100}
    ).x
    if_not, if_relevant = log_likelihoods(values, counts)
    chances = expit(values[3] - values[4] * log_positions + if_relevant - if_not)
    return Relevance(chances * (if_relevant > if_not), looks(values, np.arange(1, 11)))

"""Decides whether a transform that is learned from some labels may be used.

Held-out rows alone mislead for labels such as clicks. Those mark a few tight groups of rows, so each held-out row lies
beside rows that the model has seen. The model gains on those, and harms the search everywhere else. The labels must
therefore first be shown to cover the collection.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lpmt_plugin.ann.distances import distances_to
from lpmt_plugin.build.base import learn_vectors
from lpmt_plugin.build.learning import FEWEST_LABELLED, fit_encoder
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.inputs.tags import Tags, check_learnable
from lpmt_plugin.kernels.arrays import Array, smallest
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.runtime.workspace import Workspace
from lpmt_plugin.trials.labelled import subset
from lpmt_plugin.trials.measures import HEADLINE, MEASURES, Ideal, outcome, paired_gains, score_ranking
from lpmt_plugin.trials.trial import FEWEST_QUERIES, TagPairs, sample

LEAST_COVERAGE = 2 / 3
"""Below this, models of simulated clicks lowered P@10 more often than they raised it, and by more."""

TOLERATED_LOSS = 0.005
"""Where plain search already follows the labels perfectly, a model can only tie with it."""

_PROBES = 200
_FEWEST_NEIGHBORS = 10
_FOLDS = 5
_ENOUGH_QUERIES = 300
_SAMPLE_SIZES = (4000, 100_000)
"""The labelled rows in a trial. The larger is tried only if the smaller fails, as it may when each tag is rare."""


def objection_to_learning(
    collection: Collection, tags: Tags, parameters: Mapping[str, Any], executor: Executor
) -> str | None:
    """Why ``ILIA(**parameters)`` would not improve search, in a sentence; or None if it would."""
    check_learnable(tags, FEWEST_LABELLED)
    executor.progress("trying the labels", 0, 1)
    if (objection := objection_to_coverage(collection, tags)) is None:
        labelled = tags.labelled()
        for size in sorted({min(size, len(labelled)) for size in _SAMPLE_SIZES}):
            rows = np.sort(sample(labelled, size))
            folds = _fold_scores(collection, tags, rows, parameters, Executor(executor.threads))
            if (objection := _objection_from(_until_clear(folds))) is None:
                break
    executor.progress("trying the labels", 1, 1)
    return objection


def objection_to_coverage(collection: Collection, tags: Tags) -> str | None:
    """A sentence, if the labels cover too little of the collection for held-out rows to vouch for their model."""
    if (share := coverage(collection, tags)) >= LEAST_COVERAGE:
        return None
    return (
        f"They cover only about {share:.0%} of the collection: the labelled rows lie close together, as clicked "
        "rows do, and a model of them would harm the search elsewhere. Label a random sample of the rows."
    )


def coverage(collection: Collection, tags: Tags) -> float:
    """The share of the rows that are of the labelled rows' kinds, or a little more where the sample leaves doubt.

    It is P(labelled) / P(labelled | near a labelled row), as in Elkan and Noto's (2008) estimate of a class's size
    from positive and unlabelled rows. If rows were labelled at random, it is 1. For a row that shares a tag with m
    rows, "near" means the ranks from m/2 to m, which leaves out its copies and the other chunks of its document.
    """
    labelled = tags.labelled()
    if len(labelled) == len(collection):
        return 1.0
    is_labelled = np.isin(np.arange(len(collection)), labelled)
    pairs = TagPairs(tags, tags)
    rates = []
    for row in sample(labelled, _PROBES):
        reach = max(int(np.count_nonzero(pairs.shared(row))), _FEWEST_NEIGHBORS)
        near = smallest(_distances(collection, collection.vectors, row), reach)[reach // 2 :]
        rates.append(is_labelled[near].mean())
    least_rate = np.mean(rates) - 2 * np.std(rates) / np.sqrt(len(rates))
    return float(is_labelled.mean() / max(least_rate, is_labelled.mean()))


def _distances(collection: Collection, vectors: Array, row: int) -> Array:
    """From one row to every row, in the space in which the nodes have these ``vectors``."""
    row_nodes = collection.members.row_nodes
    return distances_to(vectors, vectors[row_nodes[row]])[row_nodes]


def _fold_scores(
    collection: Collection, tags: Tags, rows: Array, parameters: Mapping[str, Any], executor: Executor
) -> Iterator[Array]:
    """Cross-validate on the labelled ``rows``. A fold gives (queries, 3, ``MEASURES``): random, plain, learned order.

    Each row of a fold searches the other ``rows``, with a model that has seen none of the fold's labels.
    """
    gallery = subset(collection, rows)
    own_tags = tags.take(rows)
    pairs = TagPairs(own_tags, own_tags)
    random = np.random.default_rng(0)
    for fold in np.array_split(random.permutation(len(rows)), _FOLDS):
        held = fold[:_ENOUGH_QUERIES]
        seen = rows.copy()
        seen[held] = -1
        training = own_tags.placed(seen, len(collection))
        if not training.tells_rows_apart():
            continue
        encoder = fit_encoder(collection, training, parameters, executor, fewest=_FOLDS)
        learned = learn_vectors(gallery, encoder, Workspace(executor))
        scores = []
        for query in held:
            gains = np.delete(pairs.overlap(query), query)
            if (ideal := Ideal.of(gains)).relevant == 0:
                continue
            orders = [random.permutation(len(gains))]
            for vectors in (gallery.vectors, learned):
                orders.append(np.delete(_distances(gallery, vectors, query), query).argsort())
            scores.append([score_ranking(gains[order], ideal) for order in orders])
        yield np.reshape(scores, (len(scores), 3, len(MEASURES)))


def _until_clear(folds: Iterator[Array]) -> Array:
    """The scores of as many folds as it takes to show a clear gain, or to have enough queries. Each costs a fit."""
    scores = np.empty((0, 3, len(MEASURES)))
    for fold in folds:
        scores = np.concatenate([scores, fold])
        if len(scores) >= _ENOUGH_QUERIES:
            break
        if _objection_from(scores) is None:
            gains = paired_gains(scores[:, 2], scores[:, 1])
            if outcome([gains[name] for name in HEADLINE]) == "helps":
                break
    return scores


def _objection_from(scores: Array) -> str | None:
    if len(scores) < FEWEST_QUERIES:
        return "Too few rows share a label with another row to show that a model of them would help."
    chance, plain, learned = scores.swapaxes(0, 1)
    gains = paired_gains(learned, plain)
    if np.mean([gains[name].mean for name in HEADLINE]) < -TOLERATED_LOSS:
        figures = ", ".join(f"{name} {100 * gains[name].mean:+.1f}" for name in HEADLINE)
        return f"On {len(scores):,} held-out rows, a model of them lost to plain search: {figures}."
    # Labels that the vectors do not predict tie with plain search, yet their model scrambles every other likeness.
    over_chance = paired_gains(learned, chance)
    if all(
        over_chance[name].mean < 2 * (over_chance[name].mean - over_chance[name].low) for name in HEADLINE
    ):
        return (
            f"On {len(scores):,} held-out rows, a model of them was not clearly better than a random order."
        )
    return None

"""Chooses settings on a trial, with plain order as the choice to beat."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lpmt_plugin.build.base import build_contents
from lpmt_plugin.build.learning import fit_encoder
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.contents.contents import Learned
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.tags import Tags
from lpmt_plugin.query.pipeline import answer
from lpmt_plugin.query.request import Request, Source
from lpmt_plugin.query.walker import Walker
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.runtime.workspace import Workspace
from lpmt_plugin.settings import BuildSettings, QuerySettings
from lpmt_plugin.trials.labelled import hold_out, subset
from lpmt_plugin.trials.measures import Gain, Objective, merit, paired_gains
from lpmt_plugin.trials.running import Key, Ranker, run
from lpmt_plugin.trials.trial import Notes, Trial

PLAIN_WEIGHTS = (0.1, 0.4, 0.7, 0.9)
DEPTH = 1000

_SAMPLED = 4000
"""Of the labelled rows, and of the others."""
_HELD_OUT = 500


def choose(
    trial: Trial,
    plain: Ranker,
    options: Mapping[Key, Ranker],
    queries: range,
    objective: Objective,
    executor: Executor,
    accepts: Callable[[Objective, dict[str, Gain]], bool] = Objective.is_met,
) -> Key | None:
    """The option that gains most, among those that are accepted: by default, those that clearly gain."""
    rankers: dict[Key | None, Ranker] = dict([(None, plain), *options.items()])
    scores = run(trial, rankers, queries, DEPTH, executor)
    gains = {key: paired_gains(scores[key].measures, scores[None].measures) for key in options}
    safe = [key for key, gain in gains.items() if accepts(objective, gain)]
    return max(safe, key=lambda key: merit(gains[key], objective.raised), default=None)


def choose_plain_weight(
    collection: Collection,
    tags: Tags,
    parameters: Mapping[str, Any],
    settings: BuildSettings,
    query_settings: QuerySettings,
    executor: Executor,
) -> float:
    """θ for LPMT on top of ILIA, from a second fit on a sample that leaves some labelled rows out."""
    random = np.random.default_rng(0)
    quiet = Executor(executor.threads)
    kinds = tags.labelled(), np.setdiff1d(np.arange(len(collection)), tags.labelled())
    rows = np.sort(np.concatenate([random.permutation(kind)[:_SAMPLED] for kind in kinds]))
    executor.progress("choosing the blend", 0, 1)
    try:
        trial = hold_out(subset(collection, rows), tags.take(rows), _HELD_OUT, Notes())
        assert trial.tags is not None
        encoder = fit_encoder(trial.gallery, trial.tags, parameters, quiet)
    except InputError:
        return 1.0  # too few labels are left over to show a gain
    contents = build_contents(
        trial.gallery, settings, query_settings, Workspace(quiet), learned=Learned(encoder, "")
    )
    walker = Walker(contents)
    prepared = walker.prepare(collection.space.restore(trial.queries))

    def ranker(weight: float) -> Ranker:
        blended = replace(query_settings, plain_weight=weight)
        return lambda query, k: contents.rows_of(
            answer(Request(k, blended), Source(walker), prepared.at(query)).ids
        )

    options = {weight: ranker(weight) for weight in PLAIN_WEIGHTS}
    # Reranking is the default, and a sample this small seldom proves a gain, so only a loss turns it off.
    queries = range(len(trial.queries))
    chosen = choose(trial, ranker(1), options, queries, Objective(), quiet, Objective.loses_nothing)
    executor.progress("choosing the blend", 1, 1)
    return chosen or 1.0

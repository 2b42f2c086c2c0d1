"""``tune``: the best settings for a collection, which may be no reranking at all."""

from dataclasses import replace
from itertools import product
from typing import Any

from lpmt_plugin.ann.neighbors import find_neighbors
from lpmt_plugin.build.base import build_contents, stored_by_codec
from lpmt_plugin.build.blend_choice import PLAIN_WEIGHTS, choose
from lpmt_plugin.build.job import reindex
from lpmt_plugin.build.learning import fit_encoder
from lpmt_plugin.contents.contents import Contents, Learned
from lpmt_plugin.evaluation.contest import Contest
from lpmt_plugin.evaluation.experiment import Experiment, prepare
from lpmt_plugin.evaluation.pooling import with_pool_depth
from lpmt_plugin.evaluation.results import Tuning, unjudged_shares
from lpmt_plugin.graph.base_graph import build_graph
from lpmt_plugin.index import Index
from lpmt_plugin.index_files.addresses import StrPath, index_location
from lpmt_plugin.runtime.executor import Executor, Progress
from lpmt_plugin.runtime.workspace import Workspace
from lpmt_plugin.settings import BuildSettings, QuerySettings, check_together
from lpmt_plugin.store import Store
from lpmt_plugin.trials.measures import Objective
from lpmt_plugin.trials.trial import Trial

SCALES = (1, 0.5, 2)
HOP_EXPONENTS = (None, 1.0, 2.0, 3.0, 5.0)
EXPANSION_WEIGHTS = (0.0, 6.0)
KEYWORD_WEIGHTS = (None, 0.0, 0.15, 0.3, 0.5, 0.7, 0.85)


def tune(
    store: Store,
    path: StrPath,
    *,
    measure: str | None = None,
    protect_hits: bool = True,
    save: bool = True,
    threads: int | None = None,
    progress: Progress | None = None,
    **arguments: Any,
) -> Tuning:
    """Search the goal, the weights, the whitening and the neighbourhood scale, and reindex ``path`` with the best.

    Half of the queries choose, and the other half give the figures. If no setting passes both, the index's own
    stays if it clearly helps on all the queries, and otherwise reranking is turned off. With qrels, that takes
    a clear loss. Judgements that cover only what a search showed, as clicks do, change a setting only if the change
    is right whatever the other rows are.

    For a hybrid search, ``keyword_weight`` is chosen first. It changes only if another value clearly does better.

    Later refreshes keep the choice. The labels only measure, and an index gets no ILIA model from them.

    Args:
        path: the index's folder. It is built if it does not exist.
        measure: the one to raise, such as "hit@5". By default mAP, nDCG@10 and nDCG@100 all count.
        protect_hits: refuse a setting that clearly lowers hit@10.
        save: False only reports the choice.
        arguments: what is relevant, and any options of ``Searcher.search``, both as for ``evaluate``. ``settings``
            takes the place of the index's own query settings, and with ``goal`` no other goal is tried.
    """
    objective = Objective.checked(measure, protect_hits)
    location = index_location(path)
    location.check_own()
    executor = Executor(threads, progress)
    indexed = Index.load(path).contents if location.has_index() else None
    experiment = prepare(store, indexed, arguments, executor.progress)
    trial = experiment.trial
    notes = experiment.notes

    settings = indexed.settings if indexed else BuildSettings()
    own = arguments.get("settings") or (indexed.query_settings if indexed else QuerySettings())
    goal = arguments.get("goal")
    own = replace(own, goal=goal or own.goal)
    check_together(settings, own)
    is_on = own.plain_weight < 1
    usual = settings, own if is_on else replace(own, plain_weight=QuerySettings.plain_weight)
    learned = indexed.learned if indexed else None
    if learned and arguments.get("qrels") is None and trial.tags is not None:
        # The stored model has seen the queries.
        learned = Learned(fit_encoder(trial.gallery, trial.tags, learned.parameters, executor), "")

    builds = _builds(trial, learned, *usual, executor)
    if experiment.is_page and indexed:
        builds[settings] = indexed  # a new build could differ from the one that the page showed
    plain = experiment.ranker(builds[settings], _turned_off(own))
    reranked = experiment.ranker(builds[settings], usual[1])
    in_use = None if indexed is None else reranked if is_on else plain
    store_order = experiment.by_vectors.ranker(None) if learned or experiment.has_more_than_vectors else plain
    trial = with_pool_depth(trial, store_order, [plain, reranked], in_use, executor, notes)
    if trial.judged_depth is not None:
        decisive = f"nDCG@{trial.judged_depth}"
        if measure is not None and objective.raised != (decisive,):
            notes.append(
                f"The judgements can only settle {decisive}, so that is raised in place of {measure}."
            )
        objective = Objective((decisive,), ())
    elif experiment.is_hybrid:
        weight = _keyword_weight(experiment, builds[settings], usual[1], objective, executor)
        own = replace(own, keyword_weight=weight)
        usual = settings, replace(usual[1], keyword_weight=weight)
        plain = experiment.ranker(builds[settings], _turned_off(own))
    if experiment.has_more_than_vectors:
        notes.append(
            "Plain search here means that reranking is off. It keeps any keywords, judgements and scorer."
        )

    tried = [usual]
    if experiment.is_page:  # it may have shown other settings, and only those have all their rows judged
        tried.append((settings, experiment.options.query_settings(usual[1])))
    tried += [(build, varied) for build in builds for varied in _variations(settings, usual[1], goal)]
    rankers = {(build, each): experiment.ranker(builds[build], each) for build, each in dict.fromkeys(tried)}
    decision = Contest(trial, plain, rankers, usual, is_on, objective, executor).decide()
    settings, own = decision.chosen or (settings, replace(own, plain_weight=1))
    if save:
        reindex(store, path, settings=settings, query_settings=own, threads=threads, progress=progress)
    verdict = "\n".join([decision.verdict, *unjudged_shares(decision.methods)])
    return Tuning(settings, own, decision.methods, verdict, save, objective.raised, list(notes))


def _turned_off(settings: QuerySettings) -> QuerySettings:
    return QuerySettings(plain_weight=1, keyword_weight=settings.keyword_weight)


def _keyword_weight(
    experiment: Experiment, contents: Contents, usual: QuerySettings, objective: Objective, executor: Executor
) -> float | None:
    """The weight that clearly beats the usual one on half of the queries, unless it loses on the other half."""
    trial = experiment.trial
    half = len(trial.queries) // 2
    rival = experiment.ranker(contents, usual)
    tried = [replace(usual, keyword_weight=weight) for weight in KEYWORD_WEIGHTS]
    rankers = {each: experiment.ranker(contents, each) for each in tried}
    chosen = choose(trial, rival, rankers, range(half), objective, executor)
    if chosen is not None:
        others = range(half, len(trial.queries))
        chosen = choose(
            trial, rival, {chosen: rankers[chosen]}, others, objective, executor, Objective.loses_nothing
        )
    return (chosen or usual).keyword_weight


def _builds(
    trial: Trial,
    learned: Learned | None,
    settings: BuildSettings,
    query_settings: QuerySettings,
    executor: Executor,
) -> dict[BuildSettings, Contents]:
    """An index at each scale, and with the whitening switched. All share one search graph and one neighbour graph."""
    others = [settings.at_scale(scale) for scale in SCALES]
    if settings.ranking == "merged":
        rank = 0 if settings.whitening_rank else BuildSettings.whitening_rank
        others.append(replace(settings, whitening_rank=rank))
    uncoded = replace(settings, codec="float32")
    workspace = Workspace(executor)
    first = build_contents(trial.gallery, uncoded, query_settings, workspace, learned=learned)
    vectors = first.graph.vectors
    neighbors = find_neighbors(vectors, max(each.searched_neighbors for each in others), executor)
    builds = {settings: replace(first, settings=settings)}
    for each in others:
        if each not in builds:
            graph, measurements = build_graph(vectors, neighbors, each, [(0, len(vectors))], workspace)
            builds[each] = replace(first, graph=graph, measurements=measurements, settings=each)
    return {each: stored_by_codec(contents, workspace) for each, contents in builds.items()}


def _variations(settings: BuildSettings, usual: QuerySettings, only_goal: str | None) -> list[QuerySettings]:
    """For the "merged" ranking, one weight is varied at a time: every combination would be hundreds."""
    if settings.ranking == "walk":
        pairs = product(HOP_EXPONENTS, PLAIN_WEIGHTS)
        return [replace(usual, hop_exponent=exponent, plain_weight=weight) for exponent, weight in pairs]
    defaults = replace(usual, hop_exponent=None, expansion_weight=None, plain_weight=PLAIN_WEIGHTS[0])
    blends = [replace(defaults, plain_weight=weight) for weight in PLAIN_WEIGHTS]
    of_the_walk = [replace(defaults, hop_exponent=exponent) for exponent in HOP_EXPONENTS[2::2]]
    of_the_walk += [replace(defaults, expansion_weight=weight) for weight in EXPANSION_WEIGHTS]
    tried = [
        *(replace(each, goal="balanced") for each in blends + of_the_walk),
        *(replace(each, goal="similar") for each in blends[:2] + of_the_walk),
        *(replace(each, goal="answer") for each in blends[:3]),
    ]
    return [each for each in tried if only_goal in (None, each.goal)]

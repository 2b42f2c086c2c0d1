"""``tune``: the best settings for a collection, which may be no reranking at all."""

from dataclasses import replace
from itertools import product
from typing import Any

from lpmt_plugin.ann.neighbors import find_neighbors
from lpmt_plugin.build.base import learn_vectors, stored_by_codec
from lpmt_plugin.build.blend_choice import PLAIN_WEIGHTS
from lpmt_plugin.build.job import reindex
from lpmt_plugin.build.learning import fit_encoder
from lpmt_plugin.build.near_copies import merge_near_copies
from lpmt_plugin.contents.contents import Contents, Learned
from lpmt_plugin.evaluation.contest import Contest, Setting
from lpmt_plugin.evaluation.pooling import with_pool_depth
from lpmt_plugin.evaluation.relevance import Relevance
from lpmt_plugin.evaluation.replay import Replay
from lpmt_plugin.evaluation.results import Tuning, unjudged_shares
from lpmt_plugin.graph.base_graph import build_graph
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.index import Index
from lpmt_plugin.index_files.addresses import StrPath, index_location
from lpmt_plugin.query.walker import Walker
from lpmt_plugin.runtime.executor import Executor, Progress
from lpmt_plugin.settings import BuildSettings, QuerySettings
from lpmt_plugin.store import Store, check_store
from lpmt_plugin.trials.measures import Objective
from lpmt_plugin.trials.running import ExactSearch, Ranker, store_order
from lpmt_plugin.trials.trial import Trial

SCALES = (1, 0.5, 2)
HOP_EXPONENTS = (None, 1.0, 2.0, 3.0, 5.0)
EXPANSION_WEIGHTS = (0.0, 6.0)


def tune(
    store: Store,
    path: StrPath,
    *,
    labels: Any = None,
    queries: Any = None,
    qrels: Any = None,
    complete_qrels: bool | None = None,
    where: Any = None,
    label_separator: str | None = None,
    keep_minus_one: bool = False,
    ignore_same: Any = None,
    query_labels: Any = None,
    query_groups: Any = None,
    measure: str | None = None,
    protect_hits: bool = True,
    max_queries: int = 1000,
    save: bool = True,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Tuning:
    """Search the goal, the weights, the whitening and the neighbourhood scale, and reindex ``path`` with the best.

    Half of the queries choose, and the other half give the figures. If no setting passes both, the index's own
    stays if it clearly helps on all the queries, and otherwise reranking is turned off. With qrels, that takes
    a clear loss. Judgements that cover only what a search showed, as clicks do, change a setting only if the change
    is right whatever the other rows are.

    Later refreshes keep the choice. What is relevant is given as for ``evaluate``; the labels only measure, and an
    index gets no ILIA model from them.

    Args:
        path: the index's folder. It is built if it does not exist.
        measure: the one to raise, such as "hit@5". By default mAP, nDCG@10 and nDCG@100 all count.
        protect_hits: refuse a setting that clearly lowers hit@10.
        save: False only reports the choice.
    """
    objective = Objective.checked(measure, protect_hits)
    (location := index_location(path)).check_own()
    executor = Executor(threads, progress)
    indexed = Index.load(path).contents if location.has_index() else None
    relevance = Relevance(
        labels=labels,
        label_separator=label_separator,
        keep_minus_one=keep_minus_one,
        queries=queries,
        qrels=qrels,
        complete_qrels=complete_qrels,
        where=where,
        ignore_same=ignore_same,
        query_labels=query_labels,
        query_groups=query_groups,
        max_queries=max_queries,
    )
    check_store(store)
    trial, notes, _, _, replay = relevance.prepare(store, indexed, executor.progress)
    encoder = indexed.learned.encoder if indexed and indexed.learned else None
    if indexed and indexed.learned and qrels is None and trial.tags is not None:
        # The stored model has seen the queries.
        encoder = fit_encoder(trial.gallery, trial.tags, indexed.learned.parameters, executor)
    settings, query_settings = (
        (indexed.settings, indexed.query_settings) if indexed else (BuildSettings(), QuerySettings())
    )
    is_on = query_settings.plain_weight < 1
    blend = query_settings.plain_weight if is_on else QuerySettings().plain_weight
    usual = settings, replace(query_settings, plain_weight=blend)
    plain, options = _options(trial, encoder, *usual, replay, executor)
    if replay and indexed:  # a new build could differ from the one that the page showed
        options[usual] = replay.reranked(Walker(indexed), usual[1])
    in_use = None if indexed is None else options[usual] if is_on else plain
    trial = with_pool_depth(trial, store_order(trial), [plain, options[usual]], in_use, executor, notes)
    if trial.judged_depth is not None:
        decisive = f"nDCG@{trial.judged_depth}"
        if measure is not None and objective.raised != (decisive,):
            notes.append(
                f"The judgements can only settle {decisive}, so that is raised in place of {measure}."
            )
        objective = Objective((decisive,), ())

    decision = Contest(trial, plain, options, usual, is_on, objective, executor).decide()
    settings, query_settings = decision.chosen or (settings, replace(query_settings, plain_weight=1))
    if save:
        reindex(
            store, path, settings=settings, query_settings=query_settings, threads=threads, progress=progress
        )
    verdict = "\n".join([decision.verdict, *unjudged_shares(decision.methods)])
    return Tuning(settings, query_settings, decision.methods, verdict, save, objective.raised, list(notes))


def _options(
    trial: Trial,
    encoder: SearchEncoder | None,
    settings: BuildSettings,
    query_settings: QuerySettings,
    replay: Replay | None,
    executor: Executor,
) -> tuple[Ranker, dict[Setting, Ranker]]:
    """Plain order, and each build under each query setting. All scales are cut from one neighbour graph."""
    gallery, scaled = (
        trial.gallery,
        dict.fromkeys([settings, *(settings.at_scale(scale) for scale in SCALES)]),
    )
    if settings.ranking == "merged":
        scaled[
            replace(settings, whitening_rank=0 if settings.whitening_rank else BuildSettings.whitening_rank)
        ] = None
    vectors = gallery.vectors if encoder is None else learn_vectors(gallery, encoder, executor)
    learned = None if encoder is None else Learned(encoder, "")
    widest = max(each.searched_neighbors for each in scaled)
    neighbors = find_neighbors(vectors, widest, executor)
    if learned is None and settings.ranking == "merged":
        gallery = merge_near_copies(gallery, neighbors.first(settings.searched_neighbors), executor)
    if gallery is not trial.gallery:
        vectors = gallery.vectors
        neighbors = find_neighbors(vectors, widest, executor)
    exact = replay or ExactSearch.of(
        trial, vectors, encoder, max(widest, query_settings.candidates), executor
    )
    plain: Ranker = exact.plain
    options = {}
    for each in scaled:
        graph, measurements = build_graph(vectors, neighbors, each, executor)
        walker = Walker(
            stored_by_codec(
                Contents(gallery, graph, measurements, each, query_settings, learned=learned), executor
            )
        )
        if each == settings:
            options[settings, query_settings] = exact.reranked(walker, query_settings)
            if replay and encoder:
                plain = replay.reranked(walker, replace(query_settings, plain_weight=1))
        for changes in _query_changes(settings):
            varied = replace(query_settings, **changes)
            options[each, varied] = exact.reranked(walker, varied)
    return plain, options


def _query_changes(settings: BuildSettings) -> list[dict[str, Any]]:
    """For the "merged" ranking, one weight is varied at a time: every combination would be hundreds."""
    if settings.ranking == "walk":
        return [
            {"hop_exponent": p, "plain_weight": weight} for p, weight in product(HOP_EXPONENTS, PLAIN_WEIGHTS)
        ]
    defaults = {"hop_exponent": None, "expansion_weight": None, "plain_weight": PLAIN_WEIGHTS[0]}
    of_the_walk: list[dict[str, Any]] = [{"hop_exponent": p} for p in HOP_EXPONENTS[2::2]]
    of_the_walk += [{"expansion_weight": weight} for weight in EXPANSION_WEIGHTS]
    blends = [{"plain_weight": weight} for weight in PLAIN_WEIGHTS]
    tried = {"balanced": blends + of_the_walk, "similar": blends[:2] + of_the_walk, "answer": blends[:3]}
    return [{**defaults, "goal": goal, **change} for goal, changes in tried.items() for change in changes]

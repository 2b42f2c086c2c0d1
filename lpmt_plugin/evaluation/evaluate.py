"""``evaluate``: does reranking help this collection?"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lpmt_plugin.build.base import build_contents
from lpmt_plugin.build.label_check import objection_to_coverage
from lpmt_plugin.build.learning import fit_encoder
from lpmt_plugin.contents.contents import Contents, Learned
from lpmt_plugin.errors import InputError
from lpmt_plugin.evaluation.advice import advise, method_in_use
from lpmt_plugin.evaluation.baselines import baseline_rankers
from lpmt_plugin.evaluation.experiment import Experiment, prepare
from lpmt_plugin.evaluation.pages.cards import CardReader
from lpmt_plugin.evaluation.pooling import with_pool_depth
from lpmt_plugin.evaluation.results import TITLES, Evaluation, MethodResult
from lpmt_plugin.index import Index
from lpmt_plugin.index_files.addresses import StrPath
from lpmt_plugin.limits import MAX_K, checked_count
from lpmt_plugin.runtime.executor import Executor, Progress
from lpmt_plugin.runtime.workspace import Workspace
from lpmt_plugin.settings import BuildSettings, QuerySettings, check_kinds, check_together
from lpmt_plugin.store import Store, StoreView, check_store
from lpmt_plugin.trials.running import Ranker, run
from lpmt_plugin.trials.trial import PAGE

_TIMED_QUERIES = 50
_TIMED_CANDIDATES = 40


def evaluate(
    store: Store,
    *,
    index: StrPath | None = None,
    columns: Sequence[str] | None = None,
    image_columns: Sequence[str] = (),
    row_file: StrPath | None = None,
    learn: bool = True,
    depth: int = 1000,
    settings: BuildSettings | QuerySettings | None = None,
    query_settings: QuerySettings | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    **arguments: Any,
) -> Evaluation:
    """Compare plain search with LPMT and, given labels, with ILIA. Nothing is written.

    Args:
        index: an index whose settings are the ones to measure. With qrels alone, its ILIA model is measured too.
            So are its keywords, if the queries have texts; and its judgements, on queries that it has not learned from.
        columns, image_columns, row_file: what ``html_report`` shows of each row, as for ``compare``.
        learn: False leaves ILIA out.
        depth: how far down each ranking is scored. A comparison page's files are scored to the page's depth.
        settings: those of the build, as in ``reindex``, or those of the queries, as in ``Searcher.search``.
        query_settings: those of the queries, for when ``settings`` has those of the build.
        arguments: those below, and any option of ``Searcher.search`` that decides a ranking, such as ``where``,
            ``goal`` or ``group_by``. Plain search gets the same options, but for a scorer.

    Keyword Args:
        labels: as in ``reindex``. Without qrels, rows that share a tag with a query are relevant to it. Without
            queries, some labelled rows become the queries, and are held out of the graph and of ILIA's fit.
        label_separator, keep_minus_one: as in ``reindex``.
        queries: a file, a table, a matrix, a list of texts, or a mapping from each query's id to its vector or text.
        embed, check_embed: the model for queries that are texts, as for ``Searcher``.
        qrels: a TREC or BEIR file, a table, or ``{query_id: {row_id: grade}}``. With ``group_by``, they may name
            the groups in place of the rows.
        complete_qrels: True counts an unjudged row as not relevant. False gives only a verdict that holds whatever
            the unjudged rows are. By default it is False for qrels that cover only what a search showed, as clicks do.
        ignore_same: a column of the store or of the label file, or values in any form that labels take. A match
            that shares its value with the query is ignored, as for the same camera in re-identification.
        query_labels, query_groups: the given queries' own labels and values of ``ignore_same``, in any form that
            labels take. They are not needed if the queries' table has those columns, or the queries are stored rows.
        max_queries: more queries than this are sampled. It is 1,000 by default.
    """
    if isinstance(settings, QuerySettings):
        if query_settings is not None:
            raise InputError("settings and query_settings are both a QuerySettings. Give only one of them.")
        query_settings = settings
        settings = None
    check_kinds(settings, query_settings)
    check_store(store)
    depth = checked_count("depth", depth, 100, MAX_K)
    executor = Executor(threads, progress)
    indexed = None if index is None else Index.load(index).contents
    reader = CardReader(store, columns, image_columns, row_file)
    experiment = prepare(store, indexed, {**arguments, "settings": query_settings}, executor.progress)
    trial = experiment.trial
    notes = experiment.notes

    settings = settings or (indexed.settings if indexed else BuildSettings())
    query_settings = experiment.options.query_settings(indexed.query_settings if indexed else QuerySettings())
    check_together(settings, query_settings)
    if query_settings.plain_weight == 1:
        query_settings = replace(query_settings, plain_weight=QuerySettings.plain_weight)
        notes.append("The settings turn reranking off, so LPMT is shown with its default blend.")

    if experiment.is_hybrid:
        notes.append("The index has text and the queries have texts, so LPMT is a hybrid search.")

    models: dict[tuple[str, str], Learned | None] = {("plain", "lpmt"): None}
    if learn and (model := _model(experiment, indexed, executor)):
        models["ilia", "ilia+lpmt"] = model
    rankers = {}
    for (alone, reranked), model in models.items():
        if experiment.is_page and indexed and indexed.settings == settings and model is indexed.learned:
            contents = indexed  # a new build could differ from the one that the page showed
        else:
            lent = store.view().proximity_graph
            contents = build_contents(
                trial.gallery, settings, query_settings, Workspace(executor), learned=model, lent_graph=lent
            )
        if model is None:
            simpler = baseline_rankers(experiment, contents, query_settings)
        rankers[alone] = (experiment if model else experiment.by_vectors).ranker(contents)
        rankers[reranked] = experiment.ranker(contents, query_settings)

    latencies = _latencies(store.view(), experiment, rankers)
    if experiment.is_page:
        depth = trial.judged_depth or depth
    others = {name: ranker for name, ranker in rankers.items() if name != "plain"}
    in_use = others.get(method_in_use(indexed))
    trial = with_pool_depth(trial, rankers["plain"], list(others.values()), in_use, executor, notes)
    if trial.judged_depth is not None:
        simpler = {}  # nobody was shown their rows
    scores = run(trial, rankers | simpler, range(len(trial.queries)), depth, executor)
    methods = {
        name: MethodResult.of(
            trial, scores[name], None if name == "plain" else scores["plain"], latencies[name]
        )
        for name in rankers
    }
    baselines = {name: MethodResult.of(trial, scores[name], scores["plain"]) for name in simpler}
    for name in simpler:
        lead = MethodResult.of(trial, scores["lpmt"], scores[name]).headline()
        notes.append(f"The gain of LPMT over {TITLES[name]}: {lead}.")
    if experiment.is_page and all(methods[name].unjudged for name in others):
        notes.append(
            "Reranking gives rows that the page did not show. Check that the index and settings are the page's."
        )
    advice = advise(
        methods, settings, query_settings, indexed, trial.tags is not None, experiment.has_more_than_vectors
    )
    rows = len(trial.gallery)
    result = Evaluation(rows, len(trial.queries), min(depth, rows), methods, list(notes), advice, baselines)

    places = {place for name in methods for places in result.extremes(name).values() for place in places}
    shown = [method.queries[place] for method in methods.values() for place in places]
    cards = reader.read([id_ for query in shown for id_, _ in query.first])
    query_cards = reader.read_queries(
        [query.id for query in shown], experiment.query_texts, experiment.query_rows
    )
    return replace(result, cards=cards, query_cards=query_cards)


def _model(experiment: Experiment, indexed: Contents | None, executor: Executor) -> Learned | None:
    """ILIA on the trial's labels, or without labels the index's own. If no fit is made, the notes say why."""
    trial = experiment.trial
    own = indexed.learned if indexed else None
    if trial.tags is None:
        return own
    if objection := objection_to_coverage(trial.gallery, trial.tags):
        experiment.notes.append(f"ILIA was left out, since `reindex` would not use these labels. {objection}")
        return None
    try:
        return Learned(fit_encoder(trial.gallery, trial.tags, own.parameters if own else {}, executor), "")
    except InputError as error:
        experiment.notes.append(f"ILIA was left out. {error}")
        return None


def _latencies(view: StoreView, experiment: Experiment, rankers: Mapping[str, Ranker]) -> dict[str, float]:
    """Each method's median milliseconds from a query to its top 10, with one search of the store in every one.

    A ``Searcher`` makes that search under a filter, and often spares it otherwise.
    """
    times: dict[str, list[float]] = {name: [] for name in rankers}
    for query, (vector, options) in enumerate(experiment.searches[:_TIMED_QUERIES]):
        for name, ranker in rankers.items():
            started = time.perf_counter()
            view.search(vector, PAGE if name == "plain" else _TIMED_CANDIDATES, options["where"])
            if name != "plain":
                ranker(query, PAGE)
            times[name].append(1000 * (time.perf_counter() - started))
    return {name: float(np.median(each)) for name, each in times.items()}

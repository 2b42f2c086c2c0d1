"""``evaluate``: does reranking help this collection?"""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lpmt_plugin.build.base import build_contents
from lpmt_plugin.build.label_check import objection_to_coverage
from lpmt_plugin.build.learning import fit_encoder
from lpmt_plugin.contents.contents import Contents, Learned
from lpmt_plugin.errors import InputError
from lpmt_plugin.evaluation.advice import advise, method_in_use
from lpmt_plugin.evaluation.pages.cards import CardReader
from lpmt_plugin.evaluation.pooling import with_pool_depth
from lpmt_plugin.evaluation.relevance import Relevance
from lpmt_plugin.evaluation.results import Evaluation, MethodResult
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.index import Index
from lpmt_plugin.index_files.addresses import StrPath
from lpmt_plugin.limits import MAX_K, checked_count
from lpmt_plugin.query.pipeline import answer
from lpmt_plugin.query.request import Request, Source
from lpmt_plugin.query.walker import Walker
from lpmt_plugin.runtime.executor import Executor, Progress
from lpmt_plugin.settings import BuildSettings, QuerySettings, check_kinds, check_together
from lpmt_plugin.store import Store, StoreView, check_store
from lpmt_plugin.trials.running import ExactSearch, Ranker, run
from lpmt_plugin.trials.trial import Notes, Trial

_TIMED_QUERIES, _TIMED_CANDIDATES = 50, 40


def evaluate(
    store: Store,
    *,
    labels: Any = None,
    queries: Any = None,
    qrels: Any = None,
    complete_qrels: bool | None = None,
    where: Any = None,
    index: StrPath | None = None,
    label_separator: str | None = None,
    keep_minus_one: bool = False,
    ignore_same: Any = None,
    query_labels: Any = None,
    query_groups: Any = None,
    columns: Sequence[str] | None = None,
    image_columns: Sequence[str] = (),
    row_file: StrPath | None = None,
    learn: bool = True,
    max_queries: int = 1000,
    depth: int = 1000,
    settings: BuildSettings | None = None,
    query_settings: QuerySettings | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Compare plain search with LPMT and, given labels, with ILIA. Nothing is written.

    Args:
        labels: as in ``reindex``. Without qrels, rows that share a tag with a query are relevant to it. Without
            queries, some labelled rows become the queries, and are held out of the graph and of ILIA's fit.
        label_separator, keep_minus_one: as in ``reindex``.
        queries: a file, a table, a matrix, a list of texts, or a mapping from each query's id to its vector or text.
        qrels: a TREC or BEIR file, a table, or ``{query_id: {row_id: grade}}``.
        complete_qrels: True counts an unjudged row as not relevant. False gives only a verdict that holds whatever
            the unjudged rows are. By default it is False for qrels that cover only what a search showed, as clicks do.
        where: a filter for every query, as for ``compare``. It replaces one that the queries' table has.
        index: an index whose settings are the ones to measure. With qrels alone, its ILIA model is measured too.
        ignore_same: a column of the store or of the label file, or values in any form that labels take. A match
            that shares its value with the query is ignored, as for the same camera in re-identification.
        query_labels, query_groups: the given queries' own labels and values of ``ignore_same``, in any form that
            labels take. They are not needed if the queries' table has those columns, or the queries are stored rows.
        columns, image_columns, row_file: what ``html_report`` shows of each row, as for ``compare``.
        learn: False leaves ILIA out.
        max_queries: more queries than this are sampled.
        depth: how far down each ranking is scored. A comparison page's files are scored to the page's depth.
    """
    check_kinds(settings, query_settings)
    check_store(store)
    depth, executor = checked_count("depth", depth, 100, MAX_K), Executor(threads, progress)
    indexed = None if index is None else Index.load(index).contents
    reader = CardReader(store, columns, image_columns, row_file)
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
    trial, notes, query_texts, query_rows, replay = relevance.prepare(store, indexed, executor.progress)
    settings = settings or (indexed.settings if indexed else BuildSettings())
    query_settings = query_settings or (indexed.query_settings if indexed else QuerySettings())
    check_together(settings, query_settings)
    if query_settings.plain_weight == 1:
        query_settings = replace(query_settings, plain_weight=QuerySettings().plain_weight)
        notes.append("The settings turn reranking off, so LPMT is shown with its default blend.")

    own_encoder = indexed.learned.encoder if indexed and indexed.learned else None
    encoders: dict[tuple[str, str], SearchEncoder | None] = {("plain", "lpmt"): None}
    if learn and (encoder := own_encoder if trial.tags is None else _fitted(trial, indexed, executor, notes)):
        encoders["ilia", "ilia+lpmt"] = encoder

    rankers: dict[str, Ranker] = {}
    walkers: dict[str, tuple[Walker, QuerySettings] | None] = {}
    for (alone, reranked), encoder in encoders.items():
        if replay and indexed and indexed.settings == settings and encoder is own_encoder:
            contents = indexed  # a new build could differ from the one that the page showed
        else:
            learned = None if encoder is None else Learned(encoder, "")
            lent = store.view().proximity_graph
            contents = build_contents(
                trial.gallery, settings, query_settings, executor, learned=learned, lent_graph=lent
            )
        walker = Walker(contents)
        off = replace(query_settings, plain_weight=1)
        exact = replay or _exact_search(trial, contents, query_settings, executor)
        rankers[alone] = replay.reranked(walker, off) if replay and encoder else exact.plain
        rankers[reranked] = exact.reranked(walker, query_settings)
        walkers[alone] = None if encoder is None else (walker, off)
        walkers[reranked] = walker, query_settings
    latencies = _latencies(store.view(), trial, walkers)
    if replay:
        depth = trial.judged_depth or depth
    others = {name: ranker for name, ranker in rankers.items() if name != "plain"}
    in_use = others.get(method_in_use(indexed))
    trial = with_pool_depth(trial, rankers["plain"], list(others.values()), in_use, executor, notes)
    scores = run(trial, rankers, range(len(trial.queries)), depth, executor)
    methods = {
        name: MethodResult.of(trial, own, None if name == "plain" else scores["plain"], latencies[name])
        for name, own in scores.items()
    }
    if replay and all(method.unjudged for name, method in methods.items() if name != "plain"):
        notes.append(
            "Reranking gives rows that the page did not show. Check that the index and settings are the page's."
        )
    advice = advise(methods, settings, query_settings, indexed, fitted=trial.tags is not None)
    result = Evaluation(
        len(trial.gallery), len(trial.queries), min(depth, len(trial.gallery)), methods, list(notes), advice
    )
    places = {place for name in methods for places in result.extremes(name).values() for place in places}
    shown = [method.queries[place] for method in methods.values() for place in places]
    cards = reader.read([id_ for query in shown for id_, _ in query.first])
    asked = [query.id for query in shown]
    return replace(result, cards=cards, query_cards=reader.read_queries(asked, query_texts, query_rows))


def _fitted(trial: Trial, indexed: Contents | None, executor: Executor, notes: Notes) -> SearchEncoder | None:
    """ILIA on the trial's labels, with the index's parameters; or None, with the reason in the notes."""
    assert trial.tags is not None
    if objection := objection_to_coverage(trial.gallery, trial.tags):
        notes.append(f"ILIA was left out, since `reindex` would not use these labels. {objection}")
        return None
    parameters = indexed.learned.parameters if indexed and indexed.learned else {}
    try:
        return fit_encoder(trial.gallery, trial.tags, parameters, executor)
    except InputError as error:
        notes.append(f"ILIA was left out. {error}")
        return None


def _exact_search(
    trial: Trial, contents: Contents, query_settings: QuerySettings, executor: Executor
) -> ExactSearch:
    candidates = max(contents.settings.searched_neighbors, query_settings.candidates)
    nodes = contents.graph_codec.decode(contents.graph.vectors)
    encoder = None if contents.learned is None else contents.learned.encoder
    return ExactSearch.of(trial, nodes, encoder, candidates, executor)


def _latencies(
    view: StoreView, trial: Trial, walkers: dict[str, tuple[Walker, QuerySettings] | None]
) -> dict[str, float]:
    """Each method's median milliseconds from a query to its top 10, with one search of the store in every one.

    A ``Searcher`` makes that search under a filter, and often spares it otherwise.
    """
    times: dict[str, list[float]] = {name: [] for name in walkers}
    for vector in trial.gallery.space.restore(trial.queries[:_TIMED_QUERIES]):
        for name, method in walkers.items():
            started = time.perf_counter()
            view.search(vector, 10 if method is None else _TIMED_CANDIDATES)
            if method is not None:
                walker, settings = method
                answer(Request(10, settings), Source(walker), walker.prepare(vector[None])[0])
            times[name].append(1000 * (time.perf_counter() - started))
    return {name: float(np.median(each)) for name, each in times.items()}

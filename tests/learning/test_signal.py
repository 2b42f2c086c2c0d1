"""What judgements do to a search."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, Searcher, learn, reindex
from lpmt_plugin.build import regression
from lpmt_plugin.build.held_out import held_out_searches
from lpmt_plugin.contents.judgements import FEATURES
from lpmt_plugin.query.pipeline import scope_of, signals_in
from lpmt_plugin.query.request import Source, search_request
from lpmt_plugin.query.signal import ranking_of
from tests.judged import NEW_QUERIES, QRELS, ROW_TEXTS, ROWS, STORE, TOPICS, VECTORS, answered, around


@pytest.mark.parametrize("text", [None, [f"topic{topic}" for topic in range(10)]])
def test_new_queries_find_the_best_answers_of_their_topics(before, after, text):
    assert answered(STORE, before, text=text) <= 3
    assert answered(STORE, after, text=text) >= 9
    assert answered(STORE, pickle.loads(pickle.dumps(after)), text=text) >= 9


def test_the_estimate_is_kernel_ridge_regression(after):
    own = after.contents.judgements.regressions["vector"]
    query = after.walker.prepare(NEW_QUERIES[:1]).at(0)
    scope = scope_of(search_request(after.contents, None, 10), Source(after.walker), query)
    features = signals_in(scope)[-1].features(ranking_of(scope, np.arange(600), np.zeros(600)))

    points = np.array(
        [own.map.point(vector / np.linalg.norm(vector), "") for vector in [*VECTORS, NEW_QUERIES[0]]]
    )
    labels = np.zeros((40, 600))
    labels[np.arange(40), 20 * TOPICS] = 1
    labels[np.arange(40), 20 * TOPICS + 1] = 0.5
    nearest = np.argsort(cdist(points[-1:], points[:-1])[0])[:24]
    model = KernelRidge(0.2, kernel="rbf", gamma=own.zoom).fit(points[nearest], labels[nearest])
    expected = model.predict(points[-1:])[0]
    judged = expected > 0.04  # a row with less may inherit more from a neighbour
    np.testing.assert_allclose(features[FEATURES.index("estimate"), judged], expected[judged], atol=1e-4)


def test_the_gradient_of_the_smoothed_measure(after):
    searches, _ = held_out_searches(after.contents, np.arange(20), False)
    factors = np.linspace(1, 0.2, 8)
    by_differences = approx_fprime(factors, lambda values: searches.smoothed(values)[0], 1e-3)
    np.testing.assert_allclose(searches.smoothed(factors)[1], by_differences, atol=2e-3)


def test_a_query_far_from_every_judged_one_ranks_as_before(before, after):
    far = -VECTORS.mean(axis=0) + 0.1 * around(np.arange(11, 15), 5)
    for text in (None, "item333"):
        was, now = (Searcher(STORE, index).search_batch(far, 50, text=text) for index in (before, after))
        assert [hits.ids.tolist() for hits in now] == [hits.ids.tolist() for hits in was]


def test_filters_candidates_and_pages_hold(after):
    searcher = Searcher(STORE, after)
    query = NEW_QUERIES[3]
    assert searcher.search(query, 1, exclude=[60]).ids.tolist() == [61]
    odd = searcher.search(query, 30, set(range(1, 600, 2))).ids
    assert (odd[0], len(odd), (odd % 2).all()) == (61, 30, True)
    assert after.rerank(query, [65, 66, 61]).ids.tolist() in ([61, 65, 66], [61, 66, 65])
    whole = searcher.search(query, 200).ids.tolist()
    assert searcher.search(query, 20, offset=30).ids.tolist() == whole[30:50]
    assert len(set(whole)) == 200


def test_an_explanation_has_the_share_and_no_judged_query(after):
    hits = Searcher(STORE, after).search(NEW_QUERIES[0], text="topic0", explain=True)
    assert hits.explanations[0].shares["judgements"] > 0.2
    assert "secret" not in json.dumps(hits.to_list())


def test_a_later_row_gains_from_a_judged_neighbour(before, after):
    later = ROWS[:200:20] + 0.05 * np.random.default_rng(6).normal(size=(10, 48))
    store = ArrayStore(np.vstack([ROWS, later]), columns={"text": ROW_TEXTS + [""] * 10})

    def mean_rank(index):
        searcher = Searcher(store, index)
        searcher.catch_up()
        found = searcher.search_batch(NEW_QUERIES, 40)
        return np.mean([hits.ids.tolist().index(600 + topic) for topic, hits in enumerate(found)])

    assert mean_rank(after) < 3 < 10 < mean_rank(before)


def test_a_negative_judgement_lowers_a_row(path, before):
    # Each topic's most central row is what search would put first.
    central = [int(hits.ids[0]) for hits in Searcher(STORE, before).search_batch(around(np.arange(10), 3), 1)]
    ranks = []
    for grade in (None, -1):
        bad = {query: {} if grade is None else {central[topic]: grade} for query, topic in enumerate(TOPICS)}
        learn(STORE, path, queries=VECTORS, qrels={query: bad[query] | QRELS[query] for query in QRELS})
        found = Searcher(STORE, path).search_batch(NEW_QUERIES, 100)
        ranks.append(
            np.mean([hits.ids.tolist().index(row) for row, hits in zip(central, found, strict=True)])
        )
    assert ranks[1] > ranks[0] + 5


def test_a_query_that_is_asked_again_follows_its_own_judgements(learned_path):
    learn(STORE, learned_path, queries=VECTORS[:1], qrels={0: {0: -1, 1: 0, 333: 2, 7: 1}})
    searcher = Searcher(STORE, learned_path)
    found = searcher.search(VECTORS[0]).ids.tolist()
    assert (set(found[:3]) >= {333, 7}, 0 in found) == (True, False)
    assert searcher.search(NEW_QUERIES[1], 1).ids.tolist() == [20]


def test_text_ids_codes_l2_and_a_graph_of_the_queries(tmp_path, monkeypatch):
    monkeypatch.setattr(regression, "is_scanned_quickly", lambda *_: False)
    store = ArrayStore(ROWS + 1000, [f"{row:03}" for row in range(600)], "l2")
    reindex(store, tmp_path, settings={"codec": "int8"})
    qrels = {query: {f"{row:03}": grade for row, grade in rows.items()} for query, rows in QRELS.items()}
    learn(store, tmp_path, queries=VECTORS + 1000, qrels=qrels)
    index = Index.load(tmp_path)
    assert index.contents.judgements.regressions["vector"].graph.beam_width
    assert answered(store, index, NEW_QUERIES + 1000) >= 9
    assert answered(store, Index(replace(index.contents, judgements=None)), NEW_QUERIES + 1000) <= 3
    asked = np.vstack([VECTORS[:2].round(3), NEW_QUERIES[:1]]) + 1000
    assert index.contents.has_learned_from(asked).tolist() == [True, True, False]

"""``evaluate``, ``tune`` and ``compare`` on an index that has learned from judged queries."""

import numpy as np
import pytest

from lpmt_plugin import Index, compare, evaluate, learn, reindex, tune
from tests.judged import NEW_QUERIES, QRELS, QUERIES, STORE, VECTORS, answered

NEW_QRELS = {topic: {20 * topic: 1} for topic in range(10)}
MIXED = {
    "queries": np.concatenate([NEW_QUERIES, VECTORS.round(3)]),
    "qrels": NEW_QRELS | {10 + query: grades for query, grades in QRELS.items()},
    "complete_qrels": True,
}
LEFT_OUT = "Queries that the index has learned from, and are left out: 40."


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    reindex(STORE, folder := tmp_path_factory.mktemp("index"))
    learn(STORE, folder, queries=QUERIES, qrels=QRELS)
    return folder


def test_the_judgements_are_measured_on_other_queries_alone(path):
    result = evaluate(STORE, index=path, depth=100, **MIXED)
    assert result.queries == 10
    assert LEFT_OUT in result.notes
    first_rows = {name: round(10 * method.measures["P@1"]) for name, method in result.compared.items()}
    unlearned = Index.build(next(STORE.scan()).vectors)
    assert first_rows["plain"] == np.sum(np.ravel(STORE.search(NEW_QUERIES, 1)) == 20 * np.arange(10))
    assert first_rows["vectors"] == answered(STORE, unlearned) < answered(STORE, path) == first_rows["lpmt"]


def test_with_no_other_queries_the_judgements_are_left_out(path):
    shared = {"queries": QUERIES, "qrels": QRELS, "complete_qrels": True, "depth": 100}
    result = evaluate(STORE, index=path, **shared)
    assert any("learned from 40 of these 40 queries" in note for note in result.notes)
    assert result.methods["lpmt"].measures == evaluate(STORE, **shared).methods["lpmt"].measures


def test_tune_leaves_them_out_and_keeps_the_judgements(path, tmp_path, monkeypatch):
    monkeypatch.setattr("lpmt_plugin.evaluation.tune.SCALES", ())  # to save time
    Index.load(path).save(tmp_path)
    result = tune(STORE, tmp_path, goal="answer", **MIXED)
    assert LEFT_OUT in result.notes
    assert result.methods["tuned"].measures["P@1"] >= 0.8
    assert answered(STORE, tmp_path) >= 8


def test_compare_counts_them(path):
    notes = compare(STORE, path, queries=np.concatenate([NEW_QUERIES, VECTORS[:3]])).notes
    assert "Queries that the index has learned from, which flatter the reranked side: 3." in notes

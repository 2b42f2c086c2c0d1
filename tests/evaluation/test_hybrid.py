"""``evaluate``, ``tune`` and ``compare`` on an index that has text."""

import json
import re

import bm25s
import numpy as np
import pyarrow as pa
import pytest
from sklearn.preprocessing import minmax_scale, normalize

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import (
    Condition,
    Index,
    InputError,
    QuerySettings,
    Searcher,
    compare,
    evaluate,
    html_report,
    reindex,
    tune,
)
from tests.support import clusters

DATA = clusters()
RANDOM = np.random.default_rng(0)
VECTORS = DATA.vectors[:300]
# A row has words that say nothing of its class, and its length differs from the others' so that few scores tie.
WORDS = [[f"w{word}x" for word in RANDOM.integers(60, size=3 + row % 29)] for row in range(300)]
TEXTS = dict(enumerate(map(" ".join, WORDS)))
STORE = ArrayStore(VECTORS, metric="cosine")

TARGETS = 29 * np.arange(10).repeat(3) + np.tile([2, 3, 4], 10)
QUERY_WORDS = [WORDS[row][:3] for row in TARGETS]
QUERY_TEXTS = list(map(" ".join, QUERY_WORDS))
QUERY_VECTORS = VECTORS[TARGETS] + RANDOM.normal(size=(30, 16)) * VECTORS.std()
QUERIES = pa.table({"vector": list(QUERY_VECTORS), "text": QUERY_TEXTS})
JUDGED = {"qrels": {query: {row: 1} for query, row in enumerate(TARGETS.tolist())}, "complete_qrels": True}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    reindex(STORE, folder := tmp_path_factory.mktemp("index"), text=TEXTS)
    return folder


def mean_ndcg(rankings):
    ranks = [
        list(found[:10]).index(row) for found, row in zip(rankings, TARGETS, strict=True) if row in found[:10]
    ]
    return pytest.approx(np.sum(1 / np.log2(np.add(ranks, 2))) / len(TARGETS), abs=0.003)


def test_hybrid_search_is_measured_beside_baselines_that_are_worked_out_independently(path):
    by_text = dict(zip(QUERY_TEXTS, QUERY_VECTORS, strict=True))
    result = evaluate(
        STORE,
        index=path,
        queries=QUERY_TEXTS,
        embed=lambda texts: map(by_text.get, texts),
        check_embed=False,
        **JUDGED,
    )
    (model := bm25s.BM25(k1=1.2, b=0.75)).index(WORDS, show_progress=False)
    bm25 = np.array([model.get_scores(words) for words in QUERY_WORDS])
    cosines = normalize(QUERY_VECTORS) @ normalize(VECTORS).T
    fused = sum(minmax_scale(each.clip(np.sort(each)[:, [-100]]), axis=1) for each in (bm25, cosines))
    searcher = Searcher(STORE, path)
    rankings = {
        "plain": np.argsort(-cosines),
        "bm25": np.lexsort((-cosines, -bm25)),
        "fusion": np.argsort(-fused),
        "vectors": [hits.ids for hits in searcher.search_batch(QUERY_VECTORS)],
        "lpmt": [hits.ids for hits in searcher.search_batch(QUERY_VECTORS, text=QUERY_TEXTS)],
    }
    measured = {name: method.measures["nDCG@10"] for name, method in result.compared.items()}
    assert measured == {name: mean_ndcg(found) for name, found in rankings.items()}
    assert result.best == "lpmt"
    assert "Min-max fusion" in html_report(result)

    alone = evaluate(STORE, index=path, queries=QUERIES, query_type="vector", depth=100, **JUDGED)
    assert alone.baselines == {}
    assert alone.methods["lpmt"].measures["nDCG@10"] == measured["vectors"]


def test_every_baseline_obeys_filters_and_groups(path):
    options = {"where": lambda id_: id_ % 7 > 0, "group_by": lambda id_: id_ % 6, "depth": 100}
    result = evaluate(STORE, index=path, queries=QUERIES, **options, **JUDGED)
    for method in result.compared.values():
        for query in method.queries:
            assert len({id_ % 6 for id_, _ in query.first if id_ % 7}) == 5


def test_rows_that_are_held_out_take_their_words_with_them(tmp_path):
    labels = np.arange(300) % 10  # the texts give them away, and the vectors do not
    reindex(STORE, tmp_path, text={row: f"kind{label}" for row, label in enumerate(labels)})
    rows = np.arange(0, 300, 13)
    queries = pa.table(
        {"id": rows, "vector": list(VECTORS[rows]), "text": [f"kind{row % 10}" for row in rows]}
    )
    result = evaluate(STORE, index=tmp_path, queries=queries, labels=labels, learn=False, depth=100)
    assert result.rows == 300 - len(rows)
    assert result.baselines["bm25"].measures["mAP"] == 1


def test_tune_changes_the_keywords_weight_only_if_that_proves_better(path, tmp_path, monkeypatch):
    monkeypatch.setattr("lpmt_plugin.evaluation.tune.SCALES", ())  # to save time
    Index.load(path).save(tmp_path)
    by_class = {
        query: np.flatnonzero(DATA.classes[:300] == DATA.classes[row]) for query, row in enumerate(TARGETS)
    }
    judged = {
        "qrels": {query: dict.fromkeys(rows.tolist(), 1) for query, rows in by_class.items()},
        "goal": "answer",
    }
    tune(STORE, tmp_path, queries=QUERIES, **judged)
    assert Index.load(tmp_path).query_settings.keyword_weight in (0, 0.15)  # the words mislead
    assert Index.load(tmp_path).has_text
    unmatched = QUERIES.set_column(1, "text", [["nothing"] * 30])
    assert tune(STORE, path, queries=unmatched, save=False, **judged).query_settings.keyword_weight is None


def test_compare_sets_hybrid_search_against_plain_search(path):
    settings = QuerySettings(plain_weight=1)
    assert compare(STORE, path, queries=QUERIES, settings=settings).differing == 30
    assert compare(STORE, path, queries=QUERIES, settings=settings, query_type="vector").differing == 0


def test_a_pages_files_repeat_its_hybrid_search_and_its_filter(path):
    where = Condition("id", "<", 100) | ~(Condition("id", "<", 200) & Condition("id", "!=", 147))
    page = compare(STORE, path, queries=QUERIES, where=where).html
    cases = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])["cases"]
    shown = {case["query"]["id"]: {id_ for side in case["sides"] for id_ in side} for case in cases}
    assert {id_ for ids in shown.values() for id_ in ids if 100 <= int(id_) < 200} == {"147"}
    qrels = {query: {id_: int(int(id_) in TARGETS) for id_ in ids} for query, ids in shown.items()}
    result = evaluate(
        STORE, index=path, queries=pa.Table.from_pylist([case["query"] for case in cases]), qrels=qrels
    )
    assert [method.unjudged for method in result.compared.values()] == [0, 0]


def test_a_scorer_helps_only_our_side_and_reads_each_pair_once(path):
    answers = {text: TEXTS[row] for text, row in zip(QUERY_TEXTS, TARGETS, strict=True)}
    read = []

    def scorer(query, texts):
        read.extend((query, text) for text in texts)
        return [text == answers[query] for text in texts]

    shared = {"index": path, "queries": QUERIES, "query_type": "vector", "depth": 100, "threads": 1, **JUDGED}
    before = evaluate(STORE, **shared).methods
    after = evaluate(STORE, scorer=scorer, scorer_text=TEXTS, **shared)
    assert len(read) == len(set(read))
    assert after.methods["plain"].measures == before["plain"].measures
    assert after.baselines["vectors"].measures == before["lpmt"].measures
    assert after.methods["lpmt"].measures["nDCG@10"] > before["lpmt"].measures["nDCG@10"] + 0.05


def test_a_hybrid_search_with_no_keywords_is_refused():
    with pytest.raises(InputError, match="needs keywords"):
        evaluate(STORE, queries=QUERIES, query_type="hybrid", **JUDGED)
    with pytest.raises(InputError, match="needs keywords"):
        compare(STORE, queries=QUERIES, query_type="hybrid")

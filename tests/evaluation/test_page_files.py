"""``evaluate`` and ``tune`` on the files that a comparison page saves, and under a filter."""

import json
import re

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score, ndcg_score

from benchmarks.stores import lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import InputError, QuerySettings, compare, evaluate, reindex, tune
from lpmt_plugin.store import Condition
from tests.support import clusters, quietly_tagged

DATA = clusters(spread=1.2, queries=60)
STORE = ArrayStore(DATA.vectors)
FIRST_HALF = [Condition("id", "<", 300)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    reindex(STORE, folder := tmp_path_factory.mktemp("index"))
    return folder


def by_class(query_classes):
    return lambda case, id_: DATA.classes[int(id_)] == query_classes[int(case["query"]["id"])]


def judge(comparison, folder, is_marked=None):
    """The two files of a page whose rows were marked, by default by their class; and each query's gain in nDCG."""
    is_marked = is_marked or by_class(DATA.classes)
    cases = json.loads(re.search(r'type="application/json">(.*?)</script>', comparison.html)[1])["cases"]
    qrels = []
    gains = []
    for case in cases:
        query = case["query"]
        shown = sorted({*case["sides"][0], *case["sides"][1]})
        grades = [int(is_marked(case, id_)) for id_ in shown]
        qrels += [
            {"query_id": query["id"], "doc_id": id_, "relevance": grade}
            for id_, grade in zip(shown, grades, strict=True)
        ]
        scores = [[-side.index(id_) if id_ in side else -99 for id_ in shown] for side in case["sides"]]
        ndcg = [ndcg_score([grades], [side], k=query["depth"]) for side in scores]
        gains.append(ndcg[case["reranked"]] - ndcg[1 - case["reranked"]])
    files = {}
    for name, records in {"queries": [case["query"] for case in cases], "qrels": qrels}.items():
        files[name] = folder / f"{name}.jsonl"
        files[name].write_text("".join(json.dumps(record) + "\n" for record in records))
    return files, gains


def assert_the_pages_verdict(method, gains, k):
    low, high = stats.ttest_1samp(gains, 0).confidence_interval()
    assert method.gains[f"nDCG@{k}"] == pytest.approx((np.mean(gains), low, high))
    assert method.outcome == ("helps" if low > 0 else "hurts" if high < 0 else "no clear difference")
    assert method.unjudged == 0


@pytest.mark.parametrize(
    ("k", "count", "where", "queries"),
    [(5, 12, None, None), (3, 30, FIRST_HALF, None), (10, 40, set(range(0, 600, 7)), DATA.queries)],
)
def test_the_verdict_is_the_pages(path, tmp_path, k, count, where, queries):
    page = compare(STORE, path, k=k, max_queries=count, where=where, queries=queries)
    files, gains = judge(page, tmp_path, None if queries is None else by_class(DATA.query_classes))
    for index in (path, None):
        result = evaluate(STORE, index=index, **files)
        assert_the_pages_verdict(result.methods["lpmt"], gains, k)
        assert (result.depth, "mAP" in result.verdict) == (k, False)


def test_the_files_keep_the_pages_options(path, tmp_path):
    store = ArrayStore(DATA.vectors, columns={"document": np.arange(600) % 40})
    options = {"group_by": "document", "group_size": 2, "goal": "similar", "exclude": range(0, 600, 3)}
    page = compare(store, path, k=10, max_queries=12, settings=QuerySettings(plain_weight=0), **options)
    files, gains = judge(page, tmp_path)
    assert_the_pages_verdict(evaluate(store, index=path, **files).methods["lpmt"], gains, 10)


def test_a_function_is_not_saved_but_can_be_given_again(path, tmp_path):
    page = compare(STORE, path, max_queries=10, group_by=lambda id_: id_ % 20)
    files, gains = judge(page, tmp_path)
    with pytest.raises(InputError, match="'group_by' could not be saved"):
        evaluate(STORE, index=path, **files)
    result = evaluate(STORE, index=path, group_by=lambda id_: id_ % 20, **files)
    assert_the_pages_verdict(result.methods["lpmt"], gains, 5)


@pytest.mark.parametrize(
    ("first", "rest", "message"),
    [
        ({"where": [5]}, {"where": [5]}, "Cannot read the saved filter"),
        ({"goal": "answer"}, {}, "different options"),
    ],
)
def test_saved_options_that_cannot_be_used_are_refused(first, rest, message):
    records = [
        {"id": id_, "vector": vector, "depth": 5, "options": json.dumps(rest if id_ else first)}
        for id_, vector in enumerate(DATA.queries.tolist())
    ]
    with pytest.raises(InputError, match=message):
        evaluate(STORE, queries=pa.Table.from_pylist(records), qrels={0: [1]})


def test_the_verdict_is_the_pages_with_an_ilia_model_and_rows_written_since_the_job(tmp_path):
    vectors, tags, _ = quietly_tagged(600)
    reindex(
        ArrayStore(vectors[:560]),
        path := tmp_path / "index",
        labels=tags[:560],
        query_settings=QuerySettings(),
    )
    store = ArrayStore(vectors[10:], range(10, 600))
    files, gains = judge(compare(store, path, max_queries=15, where=[Condition("id", ">", 200)]), tmp_path)
    assert_the_pages_verdict(evaluate(store, index=path, **files).methods["ilia+lpmt"], gains, 5)


def test_too_few_queries_or_other_settings_get_no_verdict(path, tmp_path):
    files, _ = judge(compare(STORE, path, max_queries=9), tmp_path)
    assert "needs 10 judged queries" in evaluate(STORE, index=path, **files).verdict
    files, _ = judge(compare(STORE, path, max_queries=30), tmp_path)
    result = evaluate(STORE, query_settings=QuerySettings(goal="similar", plain_weight=0), **files)
    assert result.methods["lpmt"].outcome == "undecided"
    assert "rows that the page did not show" in result.notes[-1]


def test_sql_from_a_file_is_not_run_but_can_be_given_again(tmp_path):
    store = LanceDBStore(lance_table(tmp_path, DATA.vectors), metric="cosine")
    files, gains = judge(compare(store, max_queries=10, where="id < 300"), tmp_path)
    with pytest.raises(InputError, match=r"id < 300.*never run"):
        evaluate(store, **files)
    assert_the_pages_verdict(evaluate(store, where="id < 300", **files).methods["lpmt"], gains, 5)


@pytest.mark.parametrize("likes_reranked", [True, False])
def test_tune_follows_the_pages_verdict(path, tmp_path, likes_reranked):
    def is_marked(case, id_):
        return id_ in case["sides"][case["reranked"] if likes_reranked else 1 - case["reranked"]]

    files, _ = judge(compare(STORE, path, max_queries=20), tmp_path, is_marked)
    tuning = tune(STORE, path, save=False, **files)
    assert tuning.query_settings == (QuerySettings() if likes_reranked else QuerySettings(plain_weight=1))
    assert "too few" not in tuning.verdict


def test_a_filter_leaves_out_the_rows_that_fail_it():
    is_relevant = DATA.query_classes[:, None] == DATA.classes
    qrels = {query: np.flatnonzero(row) for query, row in enumerate(is_relevant)}
    similarities = DATA.queries @ (DATA.vectors / np.linalg.norm(DATA.vectors, axis=1, keepdims=True)).T
    expected = np.mean(list(map(average_precision_score, is_relevant[:, :300], similarities[:, :300])))
    result = evaluate(STORE, queries=DATA.queries, qrels=qrels, where=FIRST_HALF)
    assert result.methods["plain"].measures["mAP"] == pytest.approx(expected)
    with pytest.raises(InputError, match="No row passes"):
        evaluate(STORE, queries=DATA.queries, qrels=qrels, where=[Condition("id", "<", 0)])

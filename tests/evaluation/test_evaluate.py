import re

import ir_measures
import numpy as np
import pytest

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import (
    BuildSettings,
    Index,
    InputError,
    QuerySettings,
    Searcher,
    evaluate,
    html_report,
    reindex,
    tune,
)
from tests.support import clusters, cosine_order


def chains(rows=600):
    """Two concentric rings: near rows are often of the other class, and only a walk keeps to one."""
    random, classes = np.random.default_rng(0), np.arange(rows) % 2
    angles = random.uniform(0, 2 * np.pi, rows)
    return ArrayStore(
        (1 + 0.3 * classes[:, None]) * np.column_stack([np.cos(angles), np.sin(angles)]), metric="l2"
    ), classes


def one_relevant_row():
    vectors = clusters(1500, 32).vectors
    queries = vectors[:400] + 1.3 * np.random.default_rng(1).normal(size=(400, 32))
    return ArrayStore(vectors), {"queries": queries, "qrels": {row: {row: 1} for row in range(400)}}


def test_its_figures_are_those_of_real_searches(data, tmp_path):
    store = ArrayStore(data.vectors)
    qrels = {
        str(query): {
            "9999": 2,
            **{str(row): 1 + int(row % 2) for row in np.flatnonzero(data.classes == label)},
        }
        for query, label in enumerate(data.query_classes)
    }
    result = evaluate(store, queries=data.queries, qrels=qrels)
    reindex(store, tmp_path)
    rankings = {
        "plain": [cosine_order(data.vectors, query) for query in data.queries],
        "lpmt": [hits.ids for hits in Searcher(store, tmp_path).search_batch(data.queries, 600)],
    }
    for name, found in rankings.items():
        run = {
            str(query): {str(id_): -float(rank) for rank, id_ in enumerate(ids)}
            for query, ids in enumerate(found)
        }
        expected = ir_measures.calc_aggregate([ir_measures.AP, ir_measures.nDCG @ 10], qrels, run)
        assert result.methods[name].measures["mAP"] == pytest.approx(expected[ir_measures.AP])
        assert result.methods[name].measures["nDCG@10"] == pytest.approx(expected[ir_measures.nDCG @ 10])


def test_held_out_rows_leak_into_nothing(data):
    noise = np.random.default_rng(9).integers(5, size=600)
    result = evaluate(ArrayStore(data.vectors), labels=noise)
    assert (result.rows, result.queries, list(result.methods)) == (
        480,
        120,
        ["plain", "lpmt", "ilia", "ilia+lpmt"],
    )
    assert all(method.measures["P@1"] < 0.35 for method in result.methods.values())


def test_matches_from_the_same_camera_are_ignored(tmp_path):
    random, person, camera = np.random.default_rng(0), np.arange(400) // 10, np.arange(400) % 2
    vectors = random.normal(size=(40, 2, 16))[person, camera] + 0.05 * random.normal(size=(400, 16))
    store = ArrayStore(vectors, columns={"person": person, "camera": camera})
    lines = ["id,Camera,person", *(f"{row},{camera[row]},{person[row]}" for row in range(400))]
    (tmp_path / "labels.csv").write_text("\n".join(lines))

    def first_right(**relevance):
        return evaluate(store, learn=False, **relevance).methods["plain"].measures["P@1"]

    assert first_right(labels="person") > 0.95
    assert (
        first_right(labels="person", ignore_same="camera")
        == first_right(labels=tmp_path / "labels.csv", ignore_same="camera")
        < 0.1
    )


def test_a_gain_is_reported_and_tune_keeps_it_through_a_refresh(tmp_path):
    store, classes = chains()
    result = evaluate(store, labels=classes, learn=False, max_queries=50)
    assert (result.queries, result.best) == (50, "lpmt")
    assert "LPMT helps" in result.verdict
    assert not tune(store, tmp_path / "index", labels=classes, max_queries=8, save=False).saved
    assert not (tmp_path / "index").exists()
    tuning = tune(store, tmp_path / "index", labels=classes, max_queries=60)
    assert tuning.methods["tuned"].gains["mAP"].low > 0.1
    assert (
        reindex(ArrayStore(next(store.scan()).vectors[:590], metric="l2"), tmp_path / "index").deleted == 10
    )
    index = Index.load(tmp_path / "index")
    assert (index.settings, index.query_settings) == (tuning.settings, tuning.query_settings)
    assert (index.settings, index.query_settings) != (BuildSettings(), QuerySettings())


def test_a_loss_is_reported_and_tune_turns_reranking_off(tmp_path):
    store, relevance = one_relevant_row()
    result = evaluate(store, **relevance, query_settings=QuerySettings(guard=False))
    assert (result.methods["lpmt"].outcome, result.best) == ("hurts", "plain")
    assert re.search(r"It lowers .*hit@10", result.verdict)
    assert tune(store, tmp_path, max_queries=120, **relevance).query_settings.plain_weight == 1
    query = relevance["queries"][0]
    assert Searcher(store, tmp_path).search(query).ids.tolist() == store.search(query[None], 10)[0].tolist()


def test_tune_keeps_an_indexs_model(data, tmp_path):
    reindex(store := ArrayStore(data.vectors), tmp_path, labels=data.classes)
    model = Index.load(tmp_path).contents.learned.encoder.digest()
    tune(store, tmp_path, labels=data.classes, max_queries=20)
    assert Index.load(tmp_path).contents.learned.encoder.digest() == model


def test_the_report_stands_alone_and_ids_stay_text(data):
    store = ArrayStore(data.vectors, [f"<script>alert({row})</script>" for row in range(600)])
    page = html_report(evaluate(store, labels=data.classes))
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:", "data:"]


@pytest.mark.parametrize(
    ("relevance", "message"),
    [
        ({}, "Say what is relevant"),
        ({"labels": range(600)}, "share a label"),
        ({"queries": np.ones((9, 16)), "qrels": {"other": {1: 1}}}, "Only 0 of the queries"),
        (
            {"queries": np.ones((9, 16)), "qrels": {query: {7000: 1} for query in range(9)}},
            "None of the rows",
        ),
    ],
)
def test_mistakes_are_named(data, relevance, message):
    with pytest.raises(InputError, match=message):
        evaluate(ArrayStore(data.vectors), **relevance)

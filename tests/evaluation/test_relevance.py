"""Nothing is dropped, merged or matched to the wrong row without a count, and a meaningless trial is refused."""

import json
import re

import ir_measures
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import InputError, compare, evaluate, reindex, tune
from tests.support import clusters, cosine_order

DATA = clusters(classes=12, queries=60)
STORE = ArrayStore(DATA.vectors)
QRELS = [
    (query, row, 1)
    for query, label in enumerate(DATA.query_classes)
    for row in np.flatnonzero(DATA.classes == label).tolist()
]


def measured(store=STORE, **relevance):
    result = evaluate(store, learn=False, **{"queries": DATA.queries, **relevance})
    return result.methods["plain"].measures, "\n".join(result.notes)


@pytest.fixture(scope="module")
def clean():
    measures, notes = measured(qrels=QRELS)
    assert notes == ""
    return measures


@pytest.mark.parametrize(
    ("qrels", "note"),
    [
        ([(query + 1, row + 1, 1) for query, row, _ in QRELS], "count the queries from 1"),
        ([(query, row + 1, 1) for query, row, _ in QRELS], "count the rows from 1"),
        ([(f"{query:03}", row, 1) for query, row, _ in QRELS], "as 007 is to 7: 60."),
        ([*QRELS, *((query, row, 0) for query, row, _ in QRELS[:9])], "highest grade counts: 9."),
        ([*QRELS, ("other", 5, 1)], "were not given, and are left out: 1."),
    ],
)
def test_qrels_that_mean_the_same_give_the_same_figures_and_a_note(clean, qrels, note):
    measures, notes = measured(qrels=qrels)
    assert (measures, note in notes) == (pytest.approx(clean), True), notes


def test_gaps_are_counted_and_scored_as_trec_eval_does():
    qrels = [(query, row, -1 if query == 3 else 1 + row % 3) for query, row, _ in QRELS if query > 1]
    qrels += [(5, 9000, 2), (6, "no number", 1)]
    measures, notes = measured(qrels=qrels)
    for note in (
        "no judgement, and are left out: 2.",
        "score 0: 1.",
        "count as missed: 2.",
        "Negative grades",
    ):
        assert note in notes
    run = {
        str(query): {str(row): -float(rank) for rank, row in enumerate(cosine_order(DATA.vectors, vector))}
        for query, vector in enumerate(DATA.queries)
    }
    theirs = [ir_measures.Qrel(str(query), str(row), grade) for query, row, grade in qrels]
    expected = ir_measures.calc_aggregate([ir_measures.AP, ir_measures.nDCG @ 10], theirs, run)
    assert [measures["mAP"], measures["nDCG@10"]] == pytest.approx(
        [expected[ir_measures.AP], expected[ir_measures.nDCG @ 10]]
    )
    assert "max_queries limits: 48." in measured(qrels=qrels, max_queries=10)[1]


def test_a_fractional_grade_is_not_rounded(clean):
    assert measured(qrels=[(query, row, 0.5) for query, row, _ in QRELS])[0] == pytest.approx(clean)


@pytest.mark.parametrize(
    ("relevance", "message"),
    [
        ({"qrels": [(query, row - 1, 1) for query, row, _ in QRELS]}, "rows seem to be off by one"),
        (
            {"qrels": [(query, row + 9000 * (row > 30), 1) for query, row, _ in QRELS]},
            r"Only \d+ of .* are in the collection",
        ),
        ({"qrels": QRELS, "queries": DATA.queries[:, ::-1]}, "about as far from their queries"),
        (
            {
                "qrels": QRELS,
                "queries": pd.DataFrame({"id": np.arange(60) % 30, "vector": list(DATA.queries)}),
            },
            "Two different queries",
        ),
        ({"labels": dict(enumerate(DATA.classes, 1)), "queries": None}, "count from 1"),
        ({"labels": dict(enumerate(DATA.classes))}, "queries have no labels"),
        ({"labels": DATA.classes, "query_labels": dict(enumerate(DATA.query_classes, 1))}, "count from 1"),
        ({"labels": DATA.classes, "query_labels": [1, 2]}, "each of the 60 queries"),
    ],
)
def test_a_mismatch_is_refused(relevance, message):
    with pytest.raises(InputError, match=message):
        measured(**relevance)


def test_a_missing_file_of_query_labels_is_reported_before_the_store_is_read(tmp_path):
    stages = []
    with pytest.raises(InputError, match=r"Cannot read.*absent\.csv"):
        evaluate(
            STORE,
            labels=DATA.classes,
            queries=DATA.queries,
            query_labels=tmp_path / "absent.csv",
            progress=lambda stage, *_: stages.append(stage),
        )
    assert stages == []


def test_a_querys_own_row_is_ignored_unless_it_is_judged_relevant():
    first = np.random.default_rng(0).normal(size=(200, 16))
    ids = [f"{side}{row}" for side in "ab" for row in range(200)]
    store, queries = (
        ArrayStore(np.vstack([first, first + 0.05]), ids),
        dict(zip(ids[:50], first + 0.001, strict=False)),
    )
    measures, notes = measured(store, queries=queries, qrels={f"a{row}": [f"b{row}"] for row in range(50)})
    assert (measures["P@1"], "own row is ignored as in BEIR: 50." in notes) == (1, True)
    assert measured(store, queries=queries, qrels={id_: [id_] for id_ in queries}) == (
        pytest.approx(measures),
        "",
    )


def test_labels_that_go_unused_are_counted(tmp_path):
    lines = [f"{row},{label if row % 10 else -1}" for row, label in enumerate(DATA.classes[:500])]
    (tmp_path / "labels.csv").write_text("\n".join(["id,label", *lines, "7,extra", "900,1"]))
    notes = measured(labels=tmp_path / "labels.csv", queries=None)[1]
    for note in (
        "name no row: 1.",
        "merged with its first: 1.",
        "labelled -1, which count as having no label: 50.",
        "in every ranking: 150.",
    ):
        assert note in notes
    assert tune(
        STORE, tmp_path / "index", labels=tmp_path / "labels.csv", max_queries=8, save=False
    ).notes == notes.split("\n")
    with pytest.raises(InputError, match="count from 1"):
        reindex(STORE, tmp_path / "index", labels=dict(enumerate(DATA.classes, 1)))


def test_a_fixed_query_set_follows_the_re_identification_protocol(tmp_path):
    person, camera = np.where(np.arange(600) % 9 == 0, -1, DATA.classes + 1), np.arange(600) % 4
    store, asked = ArrayStore(DATA.vectors, columns={"person": person, "camera": camera}), np.arange(60) % 4
    distances, precisions = cdist(DATA.queries, DATA.vectors, "cosine"), []
    for query, label in enumerate(DATA.query_classes + 1):
        kept = (person != -1) & ~((person == label) & (camera == asked[query]))
        precisions.append(average_precision_score(person[kept] == label, -distances[query, kept]))

    table = pd.DataFrame({"vector": list(DATA.queries), "person": DATA.query_classes + 1, "camera": asked})
    table.drop(columns="vector").rename_axis("id").to_csv(tmp_path / "queries.csv")
    for queries in (
        {"queries": table},
        {"query_labels": tmp_path / "queries.csv"},
        {"query_labels": table["person"], "query_groups": asked},
    ):
        measures, notes = measured(store, labels="person", ignore_same="camera", **queries)
        assert (measures["mAP"], "sharing a group" in notes) == (pytest.approx(np.mean(precisions)), True)
    known = ArrayStore(
        DATA.vectors[person > 0], np.flatnonzero(person > 0), columns={"camera": camera[person > 0]}
    )
    qrels = [each for each in QRELS if person[each[1]] > 0]
    assert measured(known, queries=table, qrels=qrels, ignore_same="camera")[0]["mAP"] == pytest.approx(
        np.mean(precisions)
    )


@pytest.mark.parametrize(
    "queries", [pd.DataFrame({"id": range(100, 160)}), DATA.vectors[100:160]], ids=["ids", "vectors"]
)
def test_queries_that_are_stored_rows_never_find_themselves(queries):
    result = evaluate(STORE, labels=np.random.default_rng(9).integers(5, size=600), queries=queries)
    assert (result.rows, result.queries) == (540, 60)
    assert all(method.measures["P@1"] < 0.4 for method in result.methods.values())


def test_a_question_that_has_the_id_of_its_answer_is_not_that_row():
    random = np.random.default_rng(0)
    chunks = np.cumsum(random.normal(size=(300, 16)), axis=0)  # each resembles the next
    store, questions = ArrayStore(chunks, metric="l2"), chunks + 0.3 * random.normal(size=chunks.shape)
    measures, notes = measured(store, queries=questions, qrels={row: [row] for row in range(300)})
    assert (measures["P@1"], notes) == (1, "")
    for queries, is_shown in ((questions, True), (chunks, False)):
        page = compare(store, queries=queries, max_queries=5).html
        cases = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])["cases"]
        assert {case["query"]["id"] in side for case in cases for side in case["sides"]} == {is_shown}


def test_labels_on_the_wrong_rows_are_noted_and_a_series_is_keyed_by_its_ids():
    assert "chance is 50%" in measured(labels=dict(enumerate(DATA.classes[:500], 1)), queries=None)[1]
    shuffled = pd.Series(DATA.classes).rename_axis("id").sample(frac=1, random_state=0)
    assert measured(labels=shuffled, queries=None) == measured(labels=DATA.classes, queries=None)
    notes = measured(
        labels=DATA.classes, query_labels={**dict(enumerate(DATA.query_classes)), "7": 1, 99: 1}
    )[1]
    assert ("name no query: 1." in notes, "are merged: 1." in notes) == (True, True)


def test_when_every_row_is_a_query_a_fifth_are_held_out():
    result = evaluate(STORE, labels=DATA.classes, queries=DATA.vectors, learn=False)
    assert (result.rows, result.queries, "left out of the sample: 480." in result.notes[0]) == (
        480,
        120,
        True,
    )


@pytest.mark.parametrize("stored", ["{}", "{}.0", None], ids=["texts", "decimal texts", "integers"])
def test_ids_that_a_spreadsheet_wrote_as_decimals_name_the_same_rows(clean, tmp_path, stored):
    store = ArrayStore(DATA.vectors, stored and [stored.format(row) for row in range(600)])
    tables = {
        "queries": pd.DataFrame({"id": np.arange(60.0), "vector": DATA.queries.tolist()}),
        "qrels": pd.DataFrame(QRELS, columns=["query_id", "doc_id", "relevance"], dtype=float),
        "labels": pd.DataFrame({"id": np.arange(600.0), "label": DATA.classes}),
        "query_labels": pd.DataFrame({"id": np.arange(60.0), "label": 1.0 * DATA.query_classes}),
        "rows": pd.DataFrame({"id": np.arange(100.0, 110.0)}),
    }
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    queries, qrels, labels, query_labels, rows = (tmp_path / f"{name}.csv" for name in tables)
    expected = (pytest.approx(clean), "")
    assert measured(store, queries=queries, qrels=qrels) == expected
    assert measured(store, queries=queries, labels=labels, query_labels=query_labels) == expected
    assert "taken out of the rows searched: 10." in measured(store, queries=rows, labels=labels)[1]


@pytest.mark.parametrize("id_", ["1.23E+17", "1,23457E+11", "123000000000000000.0"])
def test_an_id_that_may_have_lost_digits_is_refused(id_):
    for relevance in (
        {"qrels": [*QRELS, (0, id_, 1)]},
        {"qrels": [*QRELS, (id_, 0, 1)]},
        {"labels": {"1": "a", id_: "b"}, "queries": None},
    ):
        with pytest.raises(InputError, match="may have lost digits"):
            measured(**relevance)

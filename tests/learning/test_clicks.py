"""Click logs: their forms, and the bias of positions."""

import gzip
import json
import re
import sys

import numpy as np
import pytest

from lpmt_plugin import Index, InputError, learn
from lpmt_plugin.inputs.clicks import as_click_log
from lpmt_plugin.inputs.ubi import UbiLog, ubi_files
from lpmt_plugin.learning.click_model import relevance_of
from tests.judged import STORE, TEXTS, VECTORS, answered, click_table
from tests.support import ROOT, run


def listed(log):
    queries, rows = (np.take(column.names, column.numbers).tolist() for column in log[:2])
    return list(zip(queries, rows, log.positions.tolist(), log.clicked.tolist(), strict=True))


@pytest.mark.parametrize("exponent", [0, 0.5, 1.5])
def test_the_bias_is_estimated_from_a_log_that_never_changes_its_order(exponent):
    random = np.random.default_rng(0)
    pairs = np.arange(4000).repeat(20)
    positions = pairs % 10 + 1
    is_relevant = random.random(4000) < 0.5 / (np.arange(4000) % 10 + 1)
    clicked = random.random(len(pairs)) < np.where(is_relevant[pairs], 0.8, 0.03) / positions**exponent
    labels, bias = relevance_of(pairs, positions, clicked, None)
    np.testing.assert_allclose(bias, 1 / np.arange(1, 11) ** exponent, rtol=0.2)
    assert np.mean((labels > 0.5) == is_relevant) > 0.93


def test_under_a_given_bias_the_same_clicks_mean_more_further_down():
    pairs = np.arange(2).repeat(20)
    labels, bias = relevance_of(pairs, 1 + 4 * pairs, np.arange(40) % 20 < 3, np.array([1, 0.2]))
    assert bias.tolist() == [1] + [0.2] * 9
    assert labels[0] < 0.1 < 0.5 < labels[1]


def test_a_table_of_clicks_is_learned_and_may_grow(path):
    table = click_table()
    learn(STORE, path, queries=VECTORS, clicks=table.take(np.flatnonzero(np.arange(len(table)) % 300 < 100)))
    report = learn(STORE, path, queries=VECTORS, clicks=table.to_pandas())
    assert report.position_bias[9] == pytest.approx(0.1, rel=0.2)
    assert set(Index.load(path).contents.judgements.showings) == {30}
    assert answered(STORE, path) >= 9


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "query_id,doc_id,position,clicked\nq,7,1,0\nq,8,2,1\n"),
        (
            "a.csv",
            "\ufeffClicks in May\n\nQuery ID;Doc-ID;Rank;Clicked\r\nq;7;1,0;FALSE\r\n;;;\r\nq;8;2,0;TRUE\r\n",
        ),
        ("a.txt.gz", "qid docid position click\nq 7 1 no\nq 8 2 yes\n"),
        ("a.jsonl", '{"qid":"q","id":7,"rank":1,"click":false}\n{"QID":"q","id":8,"rank":2.0,"click":true}'),
        ("a.json", '{"qid":["q","q"],"id":{"0":7,"1":8},"rank":[1,2],"click":[0,1]}'),
    ],
)
def test_the_forms_of_a_table(name, text, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    assert listed(as_click_log(tmp_path / name)) == [("q", "7", 1, False), ("q", "8", 2, True)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"position": [1, 0]}, "Data row 2 of the clicks has the position 0"),
        ({"clicked": [1, None]}, "Data row 2 of the clicks has None for clicked"),
        ({"clicked": [1, 3]}, "has 3 for clicked"),
        ({"doc_id": [1, [2, 3]]}, "several values"),
        ({"doc_id": [1]}, "different lengths"),
    ],
)
def test_a_faulty_table_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        as_click_log({"query_id": [0, 0], "doc_id": [1, 2], "position": [1, 2], "clicked": [0, 1]} | changes)


def event(action, search, row, position=None):
    attributes = {"object": {"object_id": row}, "position": position and {"ordinal": position}}
    return {"action_name": action, "query_id": search, "event_attributes": attributes}


def write_lines(file, records, end=""):
    file.write_text("".join(json.dumps(record) + "\n" for record in records) + end)


def test_a_ubi_log_is_read_as_opensearch_and_the_server_write_it(tmp_path):
    queries = [
        {"query_id": "a", "user_query": "tea", "query_response_hit_ids": ["1", "2"]},
        {
            "query_id": "b",
            "user_query": "tea",
            "query_response_hit_ids": ["3"],
            "query_attributes": {"offset": 10},
        },
        {"query_id": "c", "user_query": "jam"},
        {"query_id": "d", "user_query": "ham", "query_response_hit_ids": []},
    ]
    (tmp_path / "ubi_queries.json").write_text(
        json.dumps({"hits": {"hits": [{"_source": q} for q in queries]}})
    )
    events = [
        *[event("click", "a", 2), event("purchase", "a", "2"), event("product_hover", "a", 1)],
        *[
            event("impression", "c", 5, {"index": 1}),
            event("impression", "c", 6, 2),
            event("add_to_cart", "c", 6, 2),
        ],
        *[event("click", "unknown", 1, 1), event("click", "d", "not shown", 1), {"action_name": "login"}],
    ]
    write_lines(tmp_path / "events.jsonl", [{"index": {"_index": "ubi_events"}}, *events], end='{"action_na')
    log = UbiLog(ubi_files(tmp_path))
    assert [(log.texts[int(query)], *rest) for query, *rest in listed(log.click_log(by_query_id=False))] == [
        ("tea", "1", 1, False),
        ("tea", "2", 2, True),
        ("tea", "3", 11, False),
        ("jam", "5", 1, False),
        ("jam", "6", 2, True),
    ]
    write_lines(tmp_path / "events.jsonl", [{"action_name": "click", "query_id": "a", "event_attributes": 5}])
    with pytest.raises(InputError, match=r"Record 1 of .*events.jsonl is neither"):
        UbiLog(ubi_files(tmp_path))


def test_a_ubi_log_is_learned_with_its_own_vectors_or_embedded_texts(path, tmp_path):
    table = click_table(searches=10).to_pandas()
    queries = [
        {
            "query_id": str(search),
            "user_query": TEXTS[search // 10],
            "query_attributes": {"vector": VECTORS[search // 10].tolist()} if search < 200 else {},
            "query_response_hit_ids": rows.tolist(),
        }
        for search, rows in enumerate(table.doc_id.to_numpy().reshape(-1, 10))
    ]
    write_lines(tmp_path / "q.jsonl", queries)
    write_lines(
        tmp_path / "e.jsonl", [event("click", n // 10, row) for n, row in table.doc_id[table.clicked].items()]
    )

    def embed(texts):
        return VECTORS[[TEXTS.index(text) for text in texts]]

    report = learn(
        STORE, path, clicks=(tmp_path / "q.jsonl", tmp_path / "e.jsonl"), embed=embed, check_embed=False
    )
    assert (report.queries, report.judgements, list(report.held_out)) == (40, 400, ["vector", "hybrid"])
    assert answered(STORE, path) >= 8


def test_the_example_goes_from_clicks_to_better_results(tmp_path):
    example = ROOT / "examples/learn_from_clicks.py"
    assert len(example.read_text("utf-8").splitlines()) < 30
    before, after = map(int, re.findall(r"(\d+)%", run(sys.executable, example, cwd=tmp_path).stdout))
    assert after >= before + 30

"""What the comparison page saves of each query, and what the report makes of it."""

import html
import json
import re

import pyarrow as pa
import pytest

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, compare, evaluate, html_report
from lpmt_plugin.evaluation.saved_options import written_options
from lpmt_plugin.store import Condition
from tests.support import clusters

DATA = clusters(spread=1.2)
STORE = ArrayStore(DATA.vectors, columns={"text": [f"about row {row}." for row in range(600)]})


@pytest.fixture(scope="module")
def index():
    return Index.build(DATA.vectors)


def cases_of(comparison):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', comparison.html)[1])["cases"]


@pytest.mark.parametrize(
    ("where", "saved"),
    [
        ([Condition("id", "<", 300)], [{"column": "id", "operator": "<", "value": 300}]),
        (set(range(300)), [{"column": "id", "operator": "in", "value": list(range(300))}]),
        (lambda id_: id_ < 300, None),
    ],
)
def test_the_depth_and_the_filter_go_with_each_query(index, where, saved):
    comparison = compare(STORE, index, k=3, max_queries=3, where=where)
    cases = cases_of(comparison)
    assert len(cases) == 3
    for case in cases:
        assert (case["query"]["depth"], json.loads(case["query"]["options"])) == (3, {"where": saved})
        assert max(int(id_) for side in case["sides"] for id_ in side) < 300
    assert any("cannot be saved" in note for note in comparison.notes) == callable(where)


def test_a_stores_own_filter_is_saved_as_it_is():
    for where in ("kind = 'a \"b\"'", {"price": {"$lt": 20}}):
        assert written_options({"where": where}, STORE) == {"where": where}


def test_a_mapping_by_id_is_not_saved():
    assert written_options({"group_by": {1: "a"}}, STORE) == {"group_by": None}


def test_the_report_shows_a_query_that_is_a_stored_row_by_its_columns(index):
    cases = cases_of(compare(STORE, index, max_queries=20))
    qrels = {
        case["query"]["id"]: {
            id_: int(DATA.classes[int(id_)] == DATA.classes[int(case["query"]["id"])])
            for side in case["sides"]
            for id_ in side
        }
        for case in cases
    }
    result = evaluate(STORE, queries=pa.Table.from_pylist([case["query"] for case in cases]), qrels=qrels)
    page = html.unescape(html_report(result))
    assert result.query_cards
    for id_, card in result.query_cards.items():
        assert card.texts == [("text", f"about row {id_}.")]
        assert f"about row {id_}." in page

"""``evaluate``, ``tune`` and ``compare`` under the options of a search, against real searches scored by ir_measures."""

import json
import re

import ir_measures
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lancedb.index import FTS, IvfFlat
from typer.testing import CliRunner

from benchmarks.stores import lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Index, InputError, QuerySettings, Searcher, compare, evaluate, tune
from lpmt_plugin.cli import app
from tests.support import clusters, cosine_order

DATA = clusters(spread=1.2, queries=20)
PLAIN = QuerySettings(plain_weight=1)

# A document is five rows of one class. Its number is also the id of some row, as in real collections of chunks.
DOCUMENTS = 1000 * DATA.classes + np.array(
    [(DATA.classes[:row] == label).sum() // 5 for row, label in enumerate(DATA.classes)]
)
DOCUMENTS = np.unique(DOCUMENTS, return_inverse=True)[1]
STORE = ArrayStore(DATA.vectors, columns={"document": DOCUMENTS})
ROW_QRELS = {
    str(query): {str(row): 1 + int(row % 2) for row in np.flatnonzero(DATA.classes == label)}
    for query, label in enumerate(DATA.query_classes)
}
DOCUMENT_QRELS = {
    query: {str(DOCUMENTS[int(row)]): 1 + int(DOCUMENTS[int(row)] % 2) for row in rows}
    for query, rows in ROW_QRELS.items()
}


@pytest.fixture(scope="module")
def index():
    return Index.build(DATA.vectors)


def assert_measures(method, qrels, rankings):
    run = {
        str(query): {str(id_): -float(rank) for rank, id_ in enumerate(ids)}
        for query, ids in enumerate(rankings)
    }
    expected = ir_measures.calc_aggregate([ir_measures.AP, ir_measures.nDCG @ 10], qrels, run)
    assert method.measures["mAP"] == pytest.approx(expected[ir_measures.AP])
    assert method.measures["nDCG@10"] == pytest.approx(expected[ir_measures.nDCG @ 10])


def kept(qrels, keeps):
    return {
        query: {row: grade for row, grade in own.items() if keeps(int(row))} for query, own in qrels.items()
    }


@pytest.mark.parametrize(
    ("options", "keeps"),
    [
        ({"goal": "answer"}, lambda row: True),
        ({"settings": QuerySettings(plain_weight=0.6), "exclude": range(100)}, lambda row: row >= 100),
        ({"where": set(range(0, 600, 3))}, lambda row: row % 3 == 0),
    ],
)
def test_the_figures_are_those_of_searches_with_the_same_options(index, options, keeps):
    result = evaluate(STORE, queries=DATA.queries, qrels=ROW_QRELS, **options)
    found = Searcher(STORE, index).search_batch(DATA.queries, 600, **options)
    assert_measures(result.methods["lpmt"], kept(ROW_QRELS, keeps), [hits.ids for hits in found])
    plain = [filter(keeps, cosine_order(DATA.vectors, query)) for query in DATA.queries]
    assert_measures(result.methods["plain"], kept(ROW_QRELS, keeps), plain)


def test_qrels_may_name_the_documents_of_chunks(index):
    qrels = {
        query: {**own, "599": 1} for query, own in DOCUMENT_QRELS.items()
    }  # a row's id, but no document's
    result = evaluate(STORE, queries=DATA.queries, qrels=qrels, group_by="document")
    found = Searcher(STORE, index).search_batch(DATA.queries, 600, group_by="document")
    assert_measures(result.methods["lpmt"], qrels, [DOCUMENTS[hits.ids] for hits in found])
    plain = [dict.fromkeys(DOCUMENTS[cosine_order(DATA.vectors, query)]) for query in DATA.queries]
    assert_measures(result.methods["plain"], qrels, plain)
    assert "Relevant groups that are not in the collection, and count as missed: 20." in result.notes


def test_with_qrels_of_rows_the_ideal_ranking_is_grouped_too(index):
    qrels = {query: dict.fromkeys(own, 1) for query, own in ROW_QRELS.items()}
    options = {"group_by": lambda id_: DOCUMENTS[id_], "group_size": 2}
    result = evaluate(STORE, queries=DATA.queries, qrels=qrels, **options)
    found = [hits.ids.tolist() for hits in Searcher(STORE, index).search_batch(DATA.queries, 600, **options)]
    # All of a document's rows are equally relevant, so the ideal holds as many as a whole ranking does.
    shown = {query: {row: 1 for row in own if int(row) in found[int(query)]} for query, own in qrels.items()}
    assert_measures(result.methods["lpmt"], shown, found)


def test_clicks_on_documents_are_known_for_clicks():
    pages = [list(dict.fromkeys(DOCUMENTS[cosine_order(DATA.vectors, query)]))[:5] for query in DATA.queries]
    result = evaluate(STORE, queries=DATA.queries, qrels=dict(enumerate(pages)), group_by="document")
    assert result.methods["lpmt"].judged_depth == 5


def test_hybrid_search_and_a_stores_own_options_reach_the_store(tmp_path, index):
    table = lance_table(tmp_path, DATA.vectors, text=[f"word{row % 50}" for row in range(600)])
    table.create_index("text", config=FTS())
    table.create_index("vector", config=IvfFlat(distance_type="cosine", num_partitions=8))
    store = LanceDBStore(table, metric="cosine")
    searcher = Searcher(store, index)
    searcher.catch_up()
    vectors = DATA.queries[:4]
    qrels = {query: ROW_QRELS[query] for query in "0123"}
    queries = pa.table({"vector": list(vectors), "text": [f"word{query}" for query in range(4)]})

    result = evaluate(
        store, queries=queries, qrels=qrels, depth=100, query_type="hybrid", complete_qrels=True
    )
    found = [
        searcher.search(vector, 100, query_type="hybrid", text=f"word{i}").ids
        for i, vector in enumerate(vectors)
    ]
    assert_measures(result.methods["lpmt"], qrels, found)

    exact, probed = (
        evaluate(store, queries=queries, qrels=qrels, depth=100, complete_qrels=True, **options).methods[
            "plain"
        ]
        for options in ({}, {"nprobes": 1})
    )
    assert probed.measures != exact.measures
    assert_measures(
        probed, qrels, [searcher.search(each, 100, settings=PLAIN, nprobes=1).ids for each in vectors]
    )


def test_tune_keeps_to_a_goal_and_measures_the_groups(tmp_path):
    relevance = {"queries": DATA.queries, "qrels": DOCUMENT_QRELS, "group_by": "document"}
    tuning = tune(STORE, tmp_path, goal="answer", settings=QuerySettings(guard=False), **relevance)
    assert (tuning.query_settings.goal, tuning.query_settings.guard) == ("answer", False)
    asked = [query.id for query in tuning.methods["tuned"].queries]
    found = Searcher(STORE, tmp_path).search_batch(
        DATA.queries[list(map(int, asked))], 600, group_by="document"
    )
    qrels = {str(place): DOCUMENT_QRELS[query] for place, query in enumerate(asked)}
    assert_measures(tuning.methods["tuned"], qrels, [DOCUMENTS[hits.ids] for hits in found])


def test_both_sides_of_a_page_have_the_options(index):
    page = compare(STORE, index, queries=DATA.queries, max_queries=5, group_by="document", goal="similar")
    cases = json.loads(re.search(r'type="application/json">(.*?)</script>', page.html)[1])["cases"]
    assert len(cases) == 5
    for case in cases:
        query = DATA.queries[int(case["query"]["id"])]
        order = cosine_order(DATA.vectors, query)
        plain = order[np.sort(np.unique(DOCUMENTS[order], return_index=True)[1])][:5]
        reranked = Searcher(STORE, index).search(query, 5, group_by="document", goal="similar").ids
        assert case["sides"][1 - case["reranked"]] == list(map(str, plain))
        assert case["sides"][case["reranked"]] == list(map(str, reranked))


def test_the_command_takes_the_options_of_search(tmp_path):
    pq.write_table(pa.table({"vector": list(DATA.vectors), "document": DOCUMENTS}), tmp_path / "rows.parquet")
    np.save(tmp_path / "queries.npy", DATA.queries)
    (tmp_path / "qrels.json").write_text(json.dumps(DOCUMENT_QRELS))
    files = [
        tmp_path / "rows.parquet",
        "--queries",
        tmp_path / "queries.npy",
        "--qrels",
        tmp_path / "qrels.json",
    ]
    flags = "--group-by document --group-size 2 --goal similar --filter id<500 --json"
    printed = CliRunner().invoke(app, ["evaluate", *map(str, files), *flags.split()], catch_exceptions=False)
    options = {"group_by": "document", "group_size": 2, "goal": "similar", "where": set(range(500))}
    expected = evaluate(STORE, queries=DATA.queries, qrels=DOCUMENT_QRELS, **options)
    assert json.loads(printed.stdout)["methods"]["lpmt"]["measures"] == expected.methods["lpmt"].measures


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset": 10}, "offset= cannot be measured"),
        ({"goal": "best"}, "goal must be"),
        ({"text": "shoes"}, "a text of its own"),
        ({"group_by": "chapter"}, "no column 'chapter'"),
        ({"group_size": 2}, "needs group_by"),
        ({"embed": "a model's name"}, "must be a function"),
        ({"query_type": "hybrid"}, "needs each query.s text"),
        ({"max_querys": 5}, "no argument 'max_querys'"),
        ({"settings": PLAIN, "query_settings": PLAIN}, "only one"),
    ],
)
def test_an_option_that_cannot_be_measured_is_refused_before_the_scan(options, message):
    stages = []
    with pytest.raises(InputError, match=message):
        evaluate(STORE, labels=DATA.classes, progress=lambda *stage: stages.append(stage), **options)
    assert stages == []


def test_a_searcher_goes_without_an_index_only_if_that_is_asked_for():
    found = Searcher(STORE, None, missing_ok=True).search(DATA.queries[0]).ids
    assert found.tolist() == cosine_order(DATA.vectors, DATA.queries[0])[:10].tolist()
    with pytest.raises(InputError, match="The index is None"):
        Searcher(STORE, None)

"""No verdict and no setting rests on rows that nobody judged."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, QuerySettings, Searcher, evaluate, html_report, reindex, tune
from lpmt_plugin.trials.bounds import TopRows
from lpmt_plugin.trials.measures import Ideal
from lpmt_plugin.trials.trial import Judgement
from tests.support import clusters, cosine_order

DATA = clusters(spread=1.0, queries=80)
STORE = ArrayStore(DATA.vectors)
IS_RELEVANT = DATA.query_classes[:, None] == DATA.classes
PLAIN = np.array([cosine_order(DATA.vectors, query) for query in DATA.queries])


def clicks(shown, chance=1.0):
    """Each relevant row that was shown is clicked with the ``chance`` of its position."""
    is_seen = np.random.default_rng(0).random(shown.shape) < chance
    return {query: rows[IS_RELEVANT[query, rows] & is_seen[query]] for query, rows in enumerate(shown)}


def evaluated(qrels, **options):
    return evaluate(STORE, queries=DATA.queries, qrels=qrels, depth=100, threads=1, **options)


@given(st.permutations(range(6)), st.lists(st.sampled_from([0, 1, None]), min_size=6, max_size=6))
def test_the_bound_is_the_best_case_over_all_grades_of_the_unjudged_rows(order, grades):
    is_judged = np.array([grade is not None for grade in grades])
    known = np.array([grade or 0 for grade in grades], float)
    judgement = Judgement(known, np.zeros(6, bool), judged=is_judged)
    sides = np.array(order[:3]), np.arange(3)
    discounts = 1 / np.log2(np.arange(3) + 2)
    leads = [
        (gains[sides[0]] - gains[sides[1]]) @ discounts
        for gains in np.array(list(product(*([0, 1] if grade is None else [grade] for grade in grades))))
    ]
    ideal = discounts[: max(int(known.sum()), 1)].sum()
    first, second = (TopRows.of(rows, judgement, Ideal.of(known), 3) for rows in sides)
    assert first.most_over(second) == pytest.approx(min(max(leads) / ideal, 1))


@pytest.mark.parametrize(
    "log",
    [
        clicks(PLAIN[:, :10]),
        clicks(PLAIN[:, :3]),
        clicks(PLAIN[:, [*range(10), 200]], 0.5),
        clicks(PLAIN[:, :20], 1 / np.arange(1, 21)),
        {query: rows[:1] for query, rows in clicks(PLAIN[:, :10]).items()},
        {
            query: {row: int(IS_RELEVANT[query, row]) for row in rows}
            for query, rows in enumerate(PLAIN[:, :5])
        },
    ],
    ids=["top 10", "top 3", "with strays", "biased by position", "one click", "graded"],
)
def test_judgements_of_what_plain_search_showed_give_no_verdict(log):
    result = evaluated(log)
    lpmt = result.methods["lpmt"]
    assert lpmt.gains["nDCG@10"].high < 0, "these judgements would mislead"
    assert (lpmt.outcome, lpmt.table_gains) == ("undecided", {})
    assert f"LPMT {lpmt.unjudged:.0%}" in result.verdict
    assert "Change nothing yet" in result.verdict


def test_the_unjudged_share_is_that_of_real_searches(tmp_path):
    log = clicks(PLAIN[:, :10])
    reindex(STORE, tmp_path)
    pages = Searcher(STORE, tmp_path).search_batch(DATA.queries, 10)
    unjudged = [~np.isin(pages[query].ids, rows) for query, rows in log.items() if len(rows)]
    assert evaluated(log).methods["lpmt"].unjudged == pytest.approx(np.mean(unjudged))
    assert evaluated(log, complete_qrels=True).methods["lpmt"].outcome == "hurts"


def test_clicks_on_reranked_pages_do_not_confirm_the_reranking(tmp_path):
    reindex(STORE, tmp_path)
    shown = np.array([hits.ids for hits in Searcher(STORE, tmp_path).search_batch(DATA.queries, 10)])
    assert evaluated(clicks(shown), index=tmp_path).methods["lpmt"].outcome == "undecided"
    assert evaluated(clicks(shown), complete_qrels=False).methods["lpmt"].outcome == "undecided"


def test_complete_qrels_of_small_groups_are_not_taken_for_clicks():
    data = clusters(classes=100, queries=100, spread=0.5)
    qrels = {query: np.flatnonzero(data.classes == label) for query, label in enumerate(data.query_classes)}
    result = evaluate(ArrayStore(data.vectors), queries=data.queries, qrels=qrels, threads=1)
    assert (result.methods["lpmt"].outcome, result.methods["lpmt"].judged_depth) == ("helps", None)


@pytest.mark.parametrize("share", [1, 0.3])
def test_qrels_that_were_made_without_the_search_get_a_verdict_however_sparse(share):
    lpmt = evaluated(clicks(PLAIN, share)).methods["lpmt"]
    assert (lpmt.outcome, lpmt.judged_depth) == ("helps", None)


@pytest.mark.parametrize("weight", [0.3, 1])
def test_tune_changes_nothing_on_clicks(tmp_path, weight):
    reindex(STORE, tmp_path, query_settings={"plain_weight": weight})
    tuning = tune(
        STORE, tmp_path, queries=DATA.queries, qrels=clicks(PLAIN[:, :10]), max_queries=24, threads=1
    )
    assert "too few to change a setting" in tuning.verdict
    assert Index.load(tmp_path).query_settings == QuerySettings(plain_weight=weight)


def test_the_report_on_clicks_shows_no_loss_that_rests_on_unjudged_rows():
    page = html_report(evaluated(clicks(PLAIN[:, :10])))
    assert "Too little has been judged" in page
    assert "<img" not in page
    assert 'aria-label="not judged"' not in page
    assert 'class="worse"' not in page

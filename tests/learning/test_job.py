"""``learn``'s guards, and how judgements live with the table."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import ortho_group

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, InputError, Searcher, learn, reindex
from tests.judged import (
    NEW_QUERIES,
    QRELS,
    QUERIES,
    ROW_TEXTS,
    ROWS,
    STORE,
    TEXTS,
    TOPICS,
    VECTORS,
    answered,
    around,
    click_table,
)

ROTATION = ortho_group.rvs(48, random_state=0)


def manifest_of(path):
    return (path / "manifest.json").read_bytes()


def test_the_report_measures_what_new_queries_gain(path):
    report = learn(STORE, path, queries=VECTORS, qrels=QRELS)
    assert (report.action, report.generation, report.queries, report.judgements) == ("learned", 2, 40, 80)
    (held_out,) = report.held_out.values()
    assert held_out.with_judged_row.low > 0.5
    assert abs(held_out.without_judged_row.mean) < 0.02
    # Weights that were fitted without texts serve a hybrid search too.
    assert answered(STORE, path, text=[f"topic{topic}" for topic in range(10)]) >= 8


@pytest.mark.parametrize(
    ("queries", "qrels", "reason"),
    [
        (VECTORS, {query: [20 * topic + query // 10] for query, topic in enumerate(TOPICS)}, "no clear"),
        (VECTORS[[0, 1] * 20], {query: [20 * (query % 2)] for query in range(40)}, "too few"),
        (VECTORS[:9], QRELS, "too few"),
    ],
)
def test_judgements_that_do_not_help_are_not_published(path, queries, qrels, reason):
    manifest = manifest_of(path)
    report = learn(STORE, path, queries=queries, qrels=qrels)
    assert (report.action, report.published, report.queries) == ("rejected", False, 0)
    assert reason in report.verdict
    assert manifest_of(path) == manifest


def test_judgements_that_spoil_the_earlier_ones_are_not_published(learned_path):
    spoiled = np.flatnonzero(TOPICS >= 5).tolist()
    qrels = QRELS | {
        query: dict.fromkeys(QRELS[query], 0) | {20 * TOPICS[query] + 2 + query // 10: 1} for query in spoiled
    }
    report = learn(STORE, learned_path, queries=QUERIES, qrels=qrels)
    assert (report.action, report.judgements) == ("rejected", 80)
    assert "spoil" in report.verdict


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"qrels": QRELS | {0: [0, 600]}}, "unknown row ids: 1 of 21, such as '600'"),
        ({"qrels": QRELS | {0: ["zero"]}}, "unknown row ids"),
        ({"qrels": {query + 1: rows for query, rows in QRELS.items()}}, "unknown query ids"),
        ({"qrels": {0: [600]}, "skip_unknown": True}, "No judgement names"),
        ({"qrels": QRELS, "queries": pa.concat_tables([QUERIES, QUERIES[:1]])}, "'0' is repeated"),
        ({"qrels": QRELS, "queries": VECTORS @ ROTATION}, "another model"),
        ({"qrels": QRELS, "queries": VECTORS[:, :5]}, "dimension"),
        ({"qrels": QRELS, "queries": TEXTS}, "no embedding function"),
        ({"qrels": QRELS, "queries": None}, "Give the queries too"),
        ({"clicks": click_table(lambda position: 0, 1)}, "no clicks on the 400 results"),
        ({"clicks": click_table(searches=1), "position_bias": [1, 0]}, "position_bias must"),
        ({"qrels": QRELS, "position_bias": [1]}, "Give clicks too"),
        ({"forget": ["never asked"], "queries": None}, "none of the queries"),
        ({}, "Give one of"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(learned_path, arguments, message):
    manifest = manifest_of(learned_path)
    with pytest.raises(InputError, match=message):
        learn(STORE, learned_path, **{"queries": QUERIES} | arguments)
    assert manifest_of(learned_path) == manifest


def test_queries_that_all_have_one_answer(path, before):
    queries = around(np.zeros(12, int), 8)
    assert learn(STORE, path, queries=queries, qrels={query: [0] for query in range(12)}).published
    was, now = (
        Searcher(STORE, index).search(NEW_QUERIES[0], 20).ids.tolist().index(0) for index in (before, path)
    )
    assert now < was


def test_learning_again_adds_and_nothing_counts_twice(path, after):
    assert learn(STORE, path, queries=QUERIES[:30], qrels=QRELS).queries == 30
    report = learn(
        STORE, path, queries=QUERIES[25:], qrels=QRELS | {39: {**QRELS[39], 999: 1}}, skip_unknown=True
    )
    assert (report.queries, report.judgements) == (40, 80)
    assert "Unknown row ids, whose judgements were left out: 1." in report.notes
    for query in NEW_QUERIES[:3]:
        assert Searcher(STORE, path).search(query) == Searcher(STORE, after).search(query)
    again = learn(STORE, path, queries=QUERIES, qrels=QRELS)
    assert (again.action, again.generation) == ("unchanged", report.generation)


def test_forgotten_queries_leave_the_ranking_and_then_the_disk(learned_path, before):
    def stored():
        return b"".join(file.read_bytes() for file in learned_path.rglob("*.npy"))

    reindex(STORE, learned_path, rebuild=True)  # which puts the judgements in the base's folder
    assert learn(STORE, learned_path, forget=TEXTS[:40:10]).queries == 36
    assert learn(STORE, learned_path, forget=VECTORS[1:40:10]).queries == 32
    assert 8 <= answered(STORE, learned_path) <= 9
    assert b"secret10 " not in stored()
    assert b"secret12 " in stored()
    assert learn(STORE, learned_path, forget=True).queries == 0
    assert Searcher(STORE, learned_path).search(NEW_QUERIES[5]) == Searcher(STORE, before).search(
        NEW_QUERIES[5]
    )
    assert learn(STORE, learned_path, forget=True).action == "unchanged"


def test_refreshes_compactions_and_rebuilds_keep_the_judgements_of_live_rows(learned_path):
    kept = np.arange(1, 600)
    store = ArrayStore(ROWS[kept], kept, columns={"text": ROW_TEXTS[1:]})
    for options in ({}, {"compact": True}, {"rebuild": True}):
        reindex(store, learned_path, **options)
        assert answered(store, learned_path) == 9
        assert Searcher(store, learned_path).search(NEW_QUERIES[0], 1).ids.tolist() == [1]
    assert learn(store, learned_path, queries=around([1], 7), qrels={0: [20]}).judgements == 80 - 4 + 1
    reindex(store, learned_path, drop_judgements=True)
    assert Index.load(learned_path).contents.judgements is None


def test_a_change_of_model_embeds_the_texts_again_or_drops_nothing(learned_path):
    def embed(texts):
        return VECTORS[[TEXTS.index(text) for text in texts]] @ ROTATION

    store = ArrayStore(ROWS @ ROTATION, columns={"text": ROW_TEXTS})
    manifest = manifest_of(learned_path)
    with pytest.raises(InputError, match="cannot be kept: most of the store's vectors have changed"):
        reindex(store, learned_path, rebuild=True)
    with pytest.raises(InputError, match="ids are now of another type"):
        reindex(ArrayStore(ROWS, ROW_TEXTS, columns={"text": ROW_TEXTS}), learned_path, rebuild=True)
    with pytest.raises(InputError, match="another model"):
        reindex(store, learned_path, rebuild=True, embed=lambda texts: embed(texts) @ ROTATION)
    assert manifest_of(learned_path) == manifest
    assert (
        "40 judged queries were embedded again"
        in reindex(store, learned_path, rebuild=True, embed=embed).notes[0]
    )
    assert answered(store, learned_path, NEW_QUERIES @ ROTATION) >= 9

    learn(store, learned_path, queries=around([1], 7) @ ROTATION, qrels={0: [20]})
    with pytest.raises(InputError, match="1 of the 41 have no text"):
        reindex(STORE, learned_path, rebuild=True, embed=embed)


def test_damaged_judgements_are_not_dropped_unasked(learned_path):
    (file,) = learned_path.rglob("judged_labels.npy")
    file.unlink()
    with pytest.raises(InputError, match="their files are damaged"):
        reindex(STORE, learned_path, rebuild=True)
    assert reindex(STORE, learned_path, drop_judgements=True).rows == 600


def test_judgements_survive_a_small_edit_but_do_not_pass_to_other_rows(learned_path):
    edited = ROWS + np.float32(0.05) * (np.arange(600) % 20 == 0)[:, None]
    assert answered(*_after_job(learned_path, edited)) >= 9
    # As after a removal from a store whose ids are positions, each judged id now names a row of the next topic.
    store, index = _after_job(learned_path, edited[20:])
    for hits in Searcher(store, index).search_batch(NEW_QUERIES[1:], 40, explain=True, threads=1):
        assert [each.id for each in hits.explanations if each.reason == "judgements"] == []
    assert set(index.contents.judged_rows(np.arange(20))) == {-1}


def _after_job(path, vectors):
    store = ArrayStore(vectors, columns={"text": ROW_TEXTS[: len(vectors)]})
    reindex(store, path, threads=1)
    return store, Index.load(path)

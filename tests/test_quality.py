"""The quality that the docs claim, on the benchmark data."""

from functools import cache

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from benchmarks import ilia_folds
from benchmarks.codec import codec_scores
from benchmarks.data import NEURAL_SETS, SEVEN_SETS, multilabel_set, retrieval_set, unit
from benchmarks.ilia_search import reuters_scores
from benchmarks.near_copies import document_gains, with_copies
from benchmarks.quality import NEURAL, RUN_HERE, SEVEN, quoted
from benchmarks.recall import MIXTURES, recalls
from benchmarks.routes import lancedb_scores, noisy_copy_gains
from benchmarks.scoring import REPORTED, plain_order, reranked, score
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import ILIA, Index, Searcher, evaluate

pytestmark = pytest.mark.data


@cache
def built(name):
    return Index.build(retrieval_set(name).gallery)


def means_and_gains(names, goal="balanced", k=None):
    """Our mean of each measure, its mean gain over plain search, and each set's gain in nDCG@10."""
    sets = [retrieval_set(name) for name in names]
    ours = np.array(
        [
            score(data, reranked(data, built(name), k, goal=goal))
            for name, data in zip(names, sets, strict=True)
        ]
    )
    gains = ours - [score(data, plain_order(data.gallery, data.queries)) for data in sets]
    return *(dict(zip(REPORTED, each.mean(axis=0), strict=True)) for each in (ours, gains)), gains[:, 1]


def test_the_seven_sets():
    means, gains, each = means_and_gains(SEVEN_SETS)
    assert means["mAP"] >= 67
    assert means["nDCG@10"] >= 77.5
    assert gains["hit@10"] >= -0.5
    assert each.min() > 0.5


def test_the_neural_sets():
    _, gains, each = means_and_gains(NEURAL_SETS)
    assert gains["nDCG@10"] >= 2.2
    assert gains["mAP"] >= 5.8
    assert gains["hit@10"] >= -0.5
    assert each.min() > 0.5


def test_the_neural_sets_when_the_goal_is_an_answer():
    _, gains, _ = means_and_gains(NEURAL_SETS, "answer", 10)
    assert gains["hit@10"] >= 1
    assert gains["nDCG@10"] >= 0.7


@pytest.mark.parametrize("name", ["cisi", "cranfield", "orl"])
def test_int8_keeps_the_quality(name):
    full, coded, error = codec_scores(name)
    assert coded >= full - 0.3
    assert error < 0.005


@pytest.mark.parametrize("name", ["squad_sent", "digits"])
def test_noisy_copies_find_their_rows_as_in_plain_search(name):
    assert min(noisy_copy_gains(name)) > -1


@pytest.mark.parametrize(("name", "noise"), [("cisi", 0.35), ("toollens", 0.7)])
def test_near_copies_do_not_cost_the_gain(name, noise):
    assert min(document_gains(with_copies(retrieval_set(name), noise))) > 1


def test_the_search_of_a_mixed_table_is_as_reliable_as_hnswlibs():
    _, theirs, ours = recalls(MIXTURES["e5-small-v2"])
    assert ours.mean() >= theirs.mean()
    assert ours.min() >= 0.5
    assert ours.mean() > 0.998


def test_lancedb_and_the_hook_give_the_quality_of_the_whole_ranking(tmp_path):
    _, whole, searcher, hook = lancedb_scores("abtbuy", tmp_path)
    assert [searcher, hook] == pytest.approx([whole, whole], abs=0.3)


@pytest.mark.parametrize(("suite", "name"), [(SEVEN, "orl"), (SEVEN, "cranfield"), (NEURAL, "cisi")])
def test_our_peers_match_the_reference_figures(suite, name):
    data = retrieval_set(name)
    for method, key in RUN_HERE.values():
        if (expected := quoted(suite, key)) is not None:
            ours = score(data, method(data.gallery, data.queries))
            assert ours[:3] == pytest.approx(expected[suite.sets.index(name), :3], abs=0.05)


def test_ilia_passes_the_paper_on_emotions():
    means = ilia_folds.fold_means("emotions", ILIA())
    for voter in ("BRKNN, k = 20", "MLKNN, k = 10"):
        assert means[voter]["average_precision"] > ilia_folds.PAPER[voter, "paper: ILIA"][1]


@pytest.mark.parametrize(("share", "least"), [(1, 0.88), (0.1, 0.835)])
def test_ilia_on_reuters_in_lancedb(share, least):
    ndcg, duplicate_first, _ = reuters_scores(share)
    assert ndcg >= least
    assert duplicate_first >= 0.985


def test_evaluate_reports_the_loss_on_raw_reuters_that_scikit_learn_measures():
    stored = multilabel_set("reuters")
    rows, labels = unit(stored["x"]), 1.0 * stored["Y"]
    queries, wanted = unit(stored["qx"][:1000]), 1.0 * stored["qY"][:1000]
    shared = wanted @ labels.T
    overlaps = shared / (wanted.sum(axis=1)[:, None] + labels.sum(axis=1) - shared)

    store = ArrayStore(rows)
    merits = np.zeros_like(overlaps)
    for own, hits in zip(merits, Searcher(store, Index.build(rows)).search_batch(queries), strict=True):
        own[hits.ids] = np.arange(10, 0, -1)
    plain = ndcg_score(overlaps, queries @ rows.T, k=10, ignore_ties=True)
    gain = ndcg_score(overlaps, merits, k=10, ignore_ties=True) - plain
    assert -0.02 < gain < -0.005

    result = evaluate(store, labels=labels, queries=queries, query_labels=wanted, learn=False)
    assert result.methods["plain"].measures["nDCG@10"] == pytest.approx(plain, abs=0.001)
    assert result.methods["lpmt"].gains["nDCG@10"].mean == pytest.approx(gain, abs=0.002)
    assert (result.methods["lpmt"].outcome, result.best) == ("mixed", "plain")

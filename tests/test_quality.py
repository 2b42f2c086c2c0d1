"""The quality targets, on the benchmark data."""

from functools import cache

import numpy as np
import pytest

from benchmarks import ilia_folds
from benchmarks.codec import codec_scores
from benchmarks.data import NEURAL_SETS, SEVEN_SETS, retrieval_set
from benchmarks.ilia_search import reuters_scores
from benchmarks.losses import raw_vectors
from benchmarks.near_copies import document_gains, with_copies
from benchmarks.quality import NEURAL, RUN_HERE, SEVEN, quoted
from benchmarks.recall import MIXTURES, recalls
from benchmarks.routes import lancedb_scores, noisy_copy_gains
from benchmarks.scoring import REPORTED, plain_order, reranked, score
from lpmt_plugin import ILIA, Index, QuerySettings, evaluate

pytestmark = pytest.mark.data


@cache
def built(name):
    return Index.build(retrieval_set(name).gallery)


def means_and_gains(names, goal="balanced", k=None):
    """Our mean of each measure, its mean gain over plain search, and each set's gain in nDCG@10."""
    sets, settings = [retrieval_set(name) for name in names], QuerySettings(goal=goal)
    ours = np.array(
        [
            score(data, reranked(data, built(name), k, settings=settings))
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
    assert each.min() > 0


def test_the_neural_sets():
    _, gains, each = means_and_gains(NEURAL_SETS)
    assert gains["nDCG@10"] >= 1.8
    assert gains["mAP"] >= 4.5
    assert gains["hit@10"] >= -0.5
    assert each.min() > -0.2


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


@pytest.mark.parametrize(("share", "target"), [(1, 0.86), (0.1, 0.82)])
def test_ilia_on_reuters_in_lancedb(share, target):
    ndcg, duplicate_first, _ = reuters_scores(share)
    assert ndcg >= target
    assert duplicate_first >= 0.95


def test_the_loss_on_raw_reuters_is_reported():
    store, relevance = raw_vectors("reuters")
    result = evaluate(store, learn=False, **relevance)
    assert (result.methods["lpmt"].outcome, result.best) == ("mixed", "plain")

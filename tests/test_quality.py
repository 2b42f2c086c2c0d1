"""The quality targets, on the benchmark data."""

import numpy as np
import pytest

from benchmarks import ilia_folds
from benchmarks.data import SEVEN_SETS, retrieval_set
from benchmarks.ilia_search import reuters_scores
from benchmarks.losses import raw_vectors
from benchmarks.quality import RUN_HERE, quoted
from benchmarks.scoring import plain_order, reranked, score
from lpmt_plugin import ILIA, Index, evaluate, tune

pytestmark = pytest.mark.data


def test_the_seven_sets():
    sets = [retrieval_set(name) for name in SEVEN_SETS]
    ours = np.array([score(data, reranked(data, Index.build(data.gallery))) for data in sets])
    assert (ours.mean(axis=0) >= [65.3, 76.3, 80.6]).all()
    assert (ours[:, 0] > [score(data, plain_order(data.gallery, data.queries))[0] for data in sets]).all()


@pytest.mark.parametrize("name", ["orl", "cranfield"])
def test_our_peers_match_the_reference_figures(name):
    data = retrieval_set(name)
    for method, key in RUN_HERE.values():
        if key:
            assert score(data, method(data.gallery, data.queries)) == pytest.approx(
                quoted(key)[SEVEN_SETS.index(name)], abs=0.05
            )


def test_ilia_passes_the_paper_on_emotions():
    means = ilia_folds.fold_means("emotions", ILIA())
    for voter in ("BRKNN, k = 20", "MLKNN, k = 10"):
        assert means[voter]["average_precision"] > ilia_folds.PAPER[voter, "paper: ILIA"][1]


@pytest.mark.parametrize(("share", "target"), [(1, 0.86), (0.1, 0.82)])
def test_ilia_on_reuters_in_lancedb(share, target):
    ndcg, duplicate_first, _ = reuters_scores(share)
    assert ndcg >= target
    assert duplicate_first >= 0.95


def test_the_loss_on_raw_reuters_is_reported_and_tuned_away(tmp_path):
    store, relevance = raw_vectors("reuters")
    result = evaluate(store, learn=False, **relevance)
    assert (result.methods["lpmt"].outcome, result.best) == ("mixed", "plain")
    gains = tune(store, tmp_path, max_queries=400, **relevance).methods["tuned"].gains
    assert min(gains[name].mean for name in ("mAP", "nDCG@10", "nDCG@100")) >= 0

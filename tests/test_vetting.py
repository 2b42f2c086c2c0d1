"""Labels whose model would harm search are not used."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from benchmarks.data import unit
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import ILIA, Index, QuerySettings, reindex
from lpmt_plugin.build.plan import Plan
from tests.support import cosine_order

PIXELS, DIGITS = load_digits(return_X_y=True)
VECTORS = unit(PIXELS - PIXELS.mean(axis=0))
STORE = ArrayStore(VECTORS[:600])
PLAIN = QuerySettings(plain_weight=1)


def clicks(queries):
    """Each row's tags are the queries that showed it among their first ten, and for which it is the right digit."""
    tags = {}
    for query in range(600, 600 + queries):
        for row in cosine_order(VECTORS[:600], VECTORS[query])[:10]:
            if DIGITS[row] == DIGITS[query]:
                tags.setdefault(int(row), []).append(f"query {query}")
    return tags


def precision(path):
    found = Index.load(path).rerank_batch(VECTORS[-200:], [range(600)] * 200, 10)
    return np.mean([DIGITS[hits.ids] == digit for hits, digit in zip(found, DIGITS[-200:], strict=True)])


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        (clicks(8), "cover only about"),
        (np.random.default_rng(0).integers(3, size=600), "held-out rows"),
    ],
    ids=["clicks", "noise"],
)
def test_harmful_labels_leave_search_as_it_was(labels, reason, tmp_path, monkeypatch, caplog):
    report = reindex(STORE, tmp_path / "tried", labels=labels, query_settings=PLAIN)
    assert (report.uses_ilia, report.labels_used, report.labelled_rows) == (False, False, len(labels))
    assert reason in report.notes[0]
    assert report.notes[0] in caplog.text
    monkeypatch.setattr(Plan, "objection_to", lambda *arguments: None)
    reindex(STORE, tmp_path / "forced", labels=labels, query_settings=PLAIN)
    assert precision(tmp_path / "forced") < precision(tmp_path / "tried") - 0.02


def test_unused_labels_do_not_hide_that_a_rebuild_lost_the_settings(tmp_path):
    reindex(STORE, tmp_path)
    (tmp_path / "manifest.json").unlink()
    (tmp_path / "manifest.json").write_text("{")
    lost, unused = reindex(STORE, tmp_path, labels=clicks(8), rebuild=True).notes
    assert "settings that were not given are the defaults" in lost
    assert "The labels were not used" in unused


def test_a_model_that_loses_on_held_out_rows_is_not_used():
    # One pair of landmarks cannot tell ten digits apart.
    poor = ILIA(landmarks=2, max_basis=0)
    with pytest.warns(UserWarning, match="lost to plain search"):
        assert not Index.build(VECTORS[:300], labels=DIGITS[:300], ilia=poor).uses_ilia


def test_a_small_sample_of_true_labels_is_used_and_outlasts_harmful_ones(tmp_path):
    sample = {row: DIGITS[row] for row in range(0, 600, 7)}
    assert reindex(STORE, tmp_path, labels=sample, query_settings=PLAIN).uses_ilia
    before = Index.load(tmp_path).encode(VECTORS[-1])
    assert "keeps its earlier ILIA model" in reindex(STORE, tmp_path, labels=clicks(8)).notes[0]
    assert np.array_equal(Index.load(tmp_path).encode(VECTORS[-1]), before)

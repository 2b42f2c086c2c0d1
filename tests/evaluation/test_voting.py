import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import make_multilabel_classification

from lpmt_plugin import BRKNN, MLKNN, TagSuggester, label_measures
from tests.reference import ilia as dense
from tests.support import clusters


@pytest.mark.parametrize(("voter", "literal"), [(BRKNN(7), dense.brknn), (MLKNN(7), dense.mlknn)])
def test_voters_equal_their_literal_forms(voter, literal):
    rows, labels = make_multilabel_classification(120, 8, allow_unlabeled=False, random_state=0)
    rows = rows + np.random.default_rng(0).normal(0, 0.1, rows.shape)
    expected = np.array([literal(rows[:100], labels[:100], query, 7) for query in rows[100:]])
    np.testing.assert_allclose(
        voter.fit(rows[:100], labels[:100]).predict_proba(rows[100:]), expected, atol=1e-9
    )
    assert np.array_equal(voter.predict(rows[100:]), expected >= 0.5)


@pytest.mark.parametrize("voter", [None, MLKNN()])
def test_tags_are_suggested_by_name(data, voter):
    tags = [f"class {label}|group {label % 2}" if row % 3 else None for row, label in enumerate(data.classes)]
    suggester = TagSuggester(data.vectors, tags, voter=voter)
    for query, label in zip(data.queries[:5], data.query_classes, strict=False):
        assert {tag for tag, score in suggester.suggest(query) if score >= 0.5} == {
            f"class {label}",
            f"group {label % 2}",
        }


def test_the_six_measures_on_a_case_worked_by_hand():
    measures = label_measures([[1, 0, 0], [0, 1, 1]], [[0.9, 0.2, 0.1], [0.6, 0.7, 0.3]])
    expected = {
        "hamming_loss": 1 / 3,
        "ranking_loss": 1 / 4,
        "coverage": 1 / 3,
        "average_precision": 11 / 12,
        "macro_f1": 5 / 9,
        "macro_auc": 1,
    }
    assert measures == pytest.approx(expected)


@pytest.mark.parametrize("voter", [MLKNN, BRKNN])
def test_a_row_of_zeros_votes_for_no_label_and_an_unlabelled_row_does_not_vote(voter):
    vectors, classes, queries, query_classes = clusters(spread=0.3)
    truth, expected = (each[:, None] == np.arange(2) for each in (classes, query_classes))
    for labels in (truth, truth.astype(int).tolist(), csr_array(truth)):
        assert np.array_equal(voter().fit(vectors, labels).predict(queries), expected)
    for labels in (
        np.where(classes[:, None] < 2, truth, np.nan),
        [each if each < 2 else None for each in classes],
    ):
        assert voter().fit(vectors, labels).predict(queries).any(axis=1).all()

import ir_measures
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lpmt_plugin.trials.measures import MEASURES, Gain, Ideal, Objective, paired_gains, score_ranking

THEIRS = [ir_measures.parse_measure(name.replace("mAP", "AP").replace("hit", "Success")) for name in MEASURES]


@given(
    st.lists(st.sampled_from([0, 0, 0, 1, 2, 3]), min_size=1, max_size=150).filter(any), st.integers(1, 150)
)
def test_they_agree_with_ir_measures(grades, depth):
    qrels = {"q": {str(row): grade for row, grade in enumerate(grades)}}
    run = {"q": {str(row): -float(row) for row in range(min(depth, len(grades)))}}
    expected, gains = ir_measures.calc_aggregate(THEIRS, qrels, run), np.array(grades, float)
    np.testing.assert_allclose(
        score_ranking(gains[:depth], Ideal.of(gains)), [expected[each] for each in THEIRS], atol=1e-9
    )


def test_intervals_agree_with_scipy():
    after, before = np.random.default_rng(0).random((2, 30, len(MEASURES)))
    expected = stats.ttest_rel(after[:, 0], before[:, 0]).confidence_interval()
    assert paired_gains(after, before)["mAP"][1:] == pytest.approx(tuple(expected))


def test_a_choice_may_not_clearly_lower_the_hit_rate():
    gains = dict.fromkeys(MEASURES, Gain(0.02, 0.01, 0.03))
    fewer_hits = gains | {"hit@10": Gain(-0.02, -0.03, -0.01)}
    assert Objective.checked(None, True).is_met(gains | {"hit@10": Gain(-0.01, -0.03, 0.01)})
    assert not Objective.checked(None, True).is_met(fewer_hits)
    assert not Objective.checked("HIT@5", True).is_met(fewer_hits)
    assert Objective.checked(None, False).is_met(fewer_hits)
    assert Objective.checked("hit@5", True).is_met(gains | {"mAP": Gain(-0.02, -0.03, -0.01)})
    assert not Objective.checked("hit@5", True).is_met(gains | {"hit@5": Gain(0.01, -0.01, 0.03)})

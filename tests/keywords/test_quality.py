"""The quality of hybrid search that the docs claim, on a part of the benchmark data."""

import pytest

from benchmarks.hybrid import TextSet

pytestmark = pytest.mark.data


@pytest.mark.parametrize(
    ("name", "least_gain"), [("nfcorpus", 2.5), ("cranfield_e5", 4), ("cranfield_chunks", 2)]
)
def test_hybrid_search_beats_every_plain_fusion(tmp_path, name, least_gain):
    texts = TextSet(name, tmp_path)
    assert texts.ndcg(texts.ours()) >= least_gain + max(map(texts.ndcg, texts.baselines().values()))


def test_codes_are_found_and_the_delta_costs_little(tmp_path):
    texts = TextSet("cranfield_e5", tmp_path)
    assert min(texts.codes_found()) >= 99
    assert texts.ndcg(texts.with_a_delta()) >= texts.ndcg(texts.ours()) - 0.5

"""What the "merged" ranking promises under every goal, and that an index keeps the ranking that it has."""

import shutil

import numpy as np
import pytest

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import BuildSettings, Index, InputError, QuerySettings, Searcher, reindex
from tests.support import ROOT, clusters, cosine_order, same_hits

GOALS = ("balanced", "answer", "similar")


@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize("goal", GOALS)
def test_the_invariants(data, metric, goal):
    store, settings = ArrayStore(data.vectors, metric=metric), QuerySettings(goal=goal)
    searcher = Searcher(store, Index.build(data.vectors, metric=metric), settings=settings)
    for query in data.queries:
        whole = searcher.search(query, 600)
        assert sorted(whole.ids) == list(range(600))
        assert (np.diff(whole.distances) >= 0).all()
        assert all(same_hits(searcher.search(query, k), whole[:k]) for k in (1, 10, 25, 100))
        plain = searcher.search(query, 50, settings=QuerySettings(goal=goal, plain_weight=1))
        assert plain.ids.tolist() == store.search(query[None], 50)[0].tolist()
    assert [hits.ids[0] for hits in searcher.search_batch(data.vectors, 1)] == list(range(600))


def test_a_far_query_keeps_plain_order():
    vectors = clusters(spread=0.05).vectors
    searcher = Searcher(ArrayStore(vectors), Index.build(vectors))
    for query in np.random.default_rng(1).normal(size=(20, 16)):
        assert searcher.search(query, 20).ids.tolist() == cosine_order(vectors, query)[:20].tolist()


@pytest.mark.parametrize("goal", GOALS)
def test_only_a_copy_has_the_best_score(goal):
    vectors = clusters(spread=0.05).vectors
    searcher = Searcher(ArrayStore(vectors), Index.build(vectors), settings=QuerySettings(goal=goal))
    assert searcher.search(vectors[7]).distances[0] == 0
    nearly = searcher.search(vectors[7] + 1e-3)
    assert nearly.ids[0] == 7
    assert 0 < nearly.distances[0] < 0.1 < nearly.distances[1]
    for query in np.random.default_rng(1).normal(size=(5, 16)):
        far = searcher.search(query, explain=True)
        assert far.distances[0] > 2
        assert (np.diff(far.distances) > 0).all()
        assert {(each.reason, each.hops) for each in far.explanations} == {("distance", ())}


def test_a_row_that_the_index_lacks_has_the_best_score_only_if_it_is_a_copy(data):
    index, query = Index.build(data.vectors), data.queries[0]
    for first, is_copy in ((query, True), (query + 0.1, False)):
        given = np.vstack([first, data.vectors[:20]])
        hits = index.rerank(query, [-1, *range(20)], candidate_vectors=given)
        assert (hits.ids[0], hits.distances[0] == 0) == (-1, is_copy)


def test_a_deleted_row_takes_no_chance_from_the_others(data, tmp_path):
    query, answer = data.queries[0], QuerySettings(goal="answer")
    reindex(
        ArrayStore(
            np.vstack([data.vectors, (query + data.vectors[cosine_order(data.vectors, query)[0]]) / 2])
        ),
        tmp_path,
    )
    store = ArrayStore(data.vectors)
    assert reindex(store, tmp_path).delta_rows == 1
    hits = Searcher(store, tmp_path).search(query, 23, settings=answer)
    assert np.exp(-hits.distances).sum() == pytest.approx(1, abs=1e-4)


def test_rows_on_one_ray_from_the_mean_stay_apart():
    """Normalising alone would lay a line's rows on top of each other."""
    line = np.linspace(0, 1, 500)[:, None] * np.ones(8) + 1e-4 * np.random.default_rng(0).normal(
        size=(500, 8)
    )
    searcher = Searcher(ArrayStore(line, metric="l2"), Index.build(line, metric="l2"))
    for row in (20, 250, 480):
        assert np.abs(searcher.search((line[row] + line[row + 1]) / 2).ids - row).max() <= 10


@pytest.mark.parametrize("factor", [1e3, 1e10])
def test_an_outlier_does_not_take_the_gain_away(factor):
    vectors, classes, queries, wanted = clusters(600, 32, 30, spread=1.6, queries=100)

    def precision():
        found = Searcher(ArrayStore(vectors, metric="l2"), Index.build(vectors, metric="l2")).search_batch(
            queries, 20
        )
        return np.mean([classes[hits.ids] == label for hits, label in zip(found, wanted, strict=True)])

    before = precision()
    vectors[0] *= factor
    assert precision() == pytest.approx(before, abs=0.02)


def test_an_index_keeps_its_ranking_until_it_is_rebuilt(tmp_path):
    path = shutil.copytree(ROOT / "tests/index_files/fixtures/format-1/plain", tmp_path / "index")
    vectors, _, queries, _ = clusters(60, dimension=8, classes=3, queries=3)
    vectors[1] = vectors[0]
    store, before = ArrayStore(vectors, 10 * np.arange(60), "l2"), Index.load(path)
    with pytest.raises(InputError, match="--rebuild"):
        Searcher(store, path).search(queries[0], settings=QuerySettings(goal="answer"))
    with pytest.raises(InputError, match="--rebuild"):
        reindex(store, path, query_settings={"goal": "answer"})
    for settings in ({"links": 9}, {"links": 10}):
        assert reindex(store, path, settings=settings).action == "refreshed"
    after = Index.load(path)
    assert after.settings == BuildSettings(ranking="walk", whitening_rank=16)
    for query in queries:
        old, new = (each.rerank(query, [0], 60, expand=True) for each in (before, after))
        assert old.ids.tolist() == new.ids.tolist()
        np.testing.assert_allclose(old.distances, new.distances, rtol=1e-4)
    asked = shutil.copytree(path, tmp_path / "asked")
    reindex(store, asked, settings=BuildSettings(ranking="merged"))
    assert Index.load(asked).settings == BuildSettings()
    reindex(store, path, rebuild=True)
    assert Index.load(path).settings.ranking == "merged"


@pytest.mark.parametrize("goal", ["Answer ", None, ["answer"]])
def test_an_unknown_goal_is_refused(goal):
    with pytest.raises(InputError, match="goal must be 'balanced', 'answer' or 'similar'"):
        QuerySettings(goal=goal)

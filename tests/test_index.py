import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from lpmt_plugin import BuildSettings, Index, InputError, QuerySettings
from tests.support import clusters, cosine_order, same_hits


def top(index, vectors, query, k, **options):
    return index.rerank(query, cosine_order(vectors, query)[:20], k, expand=True, **options)


@pytest.mark.parametrize("expand", [False, True])
def test_a_result_is_the_same_alone_batched_threaded_and_reloaded(index, data, tmp_path, expand):
    candidates = [cosine_order(data.vectors, query)[:50] for query in data.queries]
    alone = [index.rerank(*pair, expand=expand) for pair in zip(data.queries, candidates, strict=True)]
    index.save(tmp_path / "año 2026")
    loaded = Index.load(tmp_path / "año 2026")
    with ThreadPoolExecutor(8) as pool:
        threaded = list(
            pool.map(lambda *pair: loaded.rerank(*pair, expand=expand), [*data.queries] * 8, candidates * 8)
        )
    assert all(map(same_hits, alone, index.rerank_batch(data.queries, candidates, expand=expand)))
    assert all(map(same_hits, alone * 8, threaded))
    assert isinstance(loaded.contents.graph.vectors.base.base.obj, mmap.mmap)


@given(st.integers(0, 23), st.integers(1, 600), st.floats(0, 1), st.floats(1, 8))
def test_a_short_ranking_starts_a_long_one(index, data, number, k, weight, exponent):
    settings = QuerySettings(plain_weight=weight, hop_exponent=exponent)
    short, whole = (
        top(index, data.vectors, data.queries[number], each, settings=settings) for each in (k, 600)
    )
    assert same_hits(short, whole[:k])
    assert sorted(whole.ids) == list(range(600))
    assert (np.diff(whole.distances) >= 0).all()


def test_reordering_returns_exactly_the_candidates_in_any_order(index, data):
    candidates = np.random.default_rng(0).choice(600, 40, replace=False)
    hits = index.rerank(data.queries[0], candidates)
    assert sorted(hits.ids) == sorted(candidates)
    assert same_hits(hits, index.rerank(data.queries[0], [*candidates[::-1], *candidates[:5]]))
    np.testing.assert_allclose(
        hits.plain_distances, cdist(data.queries[:1], data.vectors[hits.ids], "cosine")[0], atol=1e-6
    )
    assert (
        len(index.rerank(data.queries[0], [])) == len(index.rerank(data.queries[0], [], 5, expand=True)) == 0
    )


def test_a_plain_weight_of_one_gives_plain_order(index, data):
    plain = index.with_query_settings(QuerySettings(plain_weight=1))
    for query in data.queries:
        expected = cosine_order(data.vectors, query)[:100].tolist()
        assert (
            top(plain, data.vectors, query, 100).ids.tolist()
            == plain.rerank(query, sorted(expected)).ids.tolist()
            == expected
        )
        assert top(index, data.vectors, query, 100).ids.tolist() != expected


@pytest.mark.parametrize(
    ("metric", "factor", "shift"), [("cosine", 2.0**60, 0), ("l2", 1e-12, 0), ("l2", 3e12, 0), ("l2", 1, 1e7)]
)
def test_scale_and_shift_keep_the_order(data, metric, factor, shift):
    vectors, queries = data.vectors.astype(np.float64), data.queries.astype(np.float64)
    before, after = Index.build(vectors, metric=metric), Index.build(vectors * factor + shift, metric=metric)
    for query in queries:
        assert (
            before.rerank(query, range(600), 10).ids.tolist()
            == after.rerank(query * factor + shift, range(600), 10).ids.tolist()
        )


def test_a_stored_vector_finds_itself_first(index, data):
    assert [top(index, data.vectors, vector, 3).ids[0] for vector in data.vectors] == list(range(600))


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 5, 17])
@pytest.mark.parametrize(
    "settings", [BuildSettings(), BuildSettings(smoothing_size=1), BuildSettings.published()]
)
def test_tiny_collections(data, tmp_path, rows, settings):
    Index.build(data.vectors[:rows], settings=settings).save(tmp_path)
    hits = Index.load(tmp_path).rerank(data.vectors[0], range(min(rows, 1)), 50, expand=True, explain=True)
    assert sorted(hits.ids) == list(range(rows))
    assert hits.ids[:1].tolist() == [0][:rows]


def test_a_vector_stored_2000_times(data):
    vectors = np.concatenate([data.vectors, np.repeat(data.vectors[:1], 2000, axis=0)])
    hits = Index.build(vectors).rerank(data.vectors[0], range(700, 720), 2010, expand=True)
    assert hits.ids[:2001].tolist() == [0, *range(600, 2600)]
    assert (data.classes[hits.ids[2001:]] == data.classes[0]).all()


def test_disconnected_clusters_follow_in_plain_order():
    vectors, classes, queries, wanted = clusters(120, classes=4, spread=0.01)
    hits = top(Index.build(vectors), vectors, queries[0], 120)
    own = np.sum(classes == wanted[0])
    assert (classes[hits.ids[:own]] == wanted[0]).all()
    assert hits.ids[own:].tolist() == cosine_order(vectors, queries[0])[own:].tolist()


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_float_types_and_the_input_is_not_changed(data, dtype):
    vectors = np.asfortranarray(data.vectors.astype(np.float16), dtype)
    before = vectors.copy()
    expected = Index.build(vectors.astype(np.float32)).rerank(vectors[3].astype(np.float32), range(99))
    assert same_hits(Index.build(vectors).rerank(vectors[3], range(99)), expected)
    assert np.array_equal(vectors, before)


def test_the_published_preset_ranks_by_class(data):
    index = Index.build(
        data.vectors[:200], settings=BuildSettings.published(), query_settings=QuerySettings.published()
    )
    found = [top(index, data.vectors[:200], query, 10) for query in data.queries]
    assert (
        np.mean(
            [data.classes[hits.ids] == wanted for hits, wanted in zip(found, data.query_classes, strict=True)]
        )
        > 0.9
    )


def test_an_unknown_candidate_keeps_its_plain_place(data):
    unknown = np.arange(600) % 20 == 0
    partial = Index.build(data.vectors[~unknown], np.flatnonzero(~unknown))
    for query in data.queries:
        ids = cosine_order(data.vectors, query)[:100]
        hits = partial.rerank(query, ids[::-1], candidate_vectors=data.vectors[ids[::-1]])
        assert hits.ids[unknown[ids]].tolist() == ids[unknown[ids]].tolist()
        assert hits.ids[:20].tolist() != ids[:20].tolist()
        assert (np.diff(hits.distances) >= 0).all()
    with pytest.raises(InputError, match="does not know the id 20"):
        partial.rerank(data.queries[0], [1, 20])


def test_explanations_add_up_to_the_score_of_the_walk(data):
    index = Index.build(data.vectors, settings=BuildSettings(ranking="walk"))
    settings, query = QuerySettings(plain_weight=0, hop_exponent=2, guard=False), data.queries[0]
    hits = top(index, data.vectors, query, 40, settings=settings, explain=True)
    plain = cosine_order(data.vectors, query).tolist()
    for rank, (reason, id_, score) in enumerate(
        zip(hits.explanations, hits.ids, hits.distances, strict=True), start=1
    ):
        assert (reason.id, reason.hops[-1].id, reason.rank, reason.plain_rank) == (
            id_,
            id_,
            rank,
            plain.index(id_) + 1,
        )
        assert np.linalg.norm([hop.cost for hop in reason.hops]) == pytest.approx(score, rel=1e-4)
    assert max(len(reason.hops) for reason in hits.explanations) > 2


def with_value(vectors, value):
    changed = vectors.copy()
    changed[7, 2] = value
    return changed


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index, x: Index.build(with_value(x, np.nan)), "id 7 contains NaN"),
        (lambda index, x: Index.build(with_value(x, np.inf), metric="l2"), "id 7 contains NaN or infinity"),
        (lambda index, x: Index.build(x, [1] * 600), "1 is a duplicate"),
        (lambda index, x: Index.build(x, range(5)), "5 ids for 600"),
        (lambda index, x: Index.build(x, metric="dot"), "only for unit vectors"),
        (lambda index, x: Index.build(x, metric="manhattan"), "'cosine', 'l2' or 'dot'"),
        (lambda index, x: Index.build(x.reshape(200, 3, 16)), "multivector"),
        (lambda index, x: Index.build(np.ones((2, 20_000))), "limit"),
        (lambda index, x: index.rerank(x[0, :5], [1]), "dimension 5"),
        (lambda index, x: index.rerank(with_value(x, np.nan)[7], [1]), "NaN"),
        (lambda index, x: index.rerank(0 * x[0], [1]), "all zeros"),
        (lambda index, x: index.rerank("shoes", [1]), "not text"),
        (lambda index, x: index.rerank(x[0], ["1"]), "ids are integers"),
        (lambda index, x: index.rerank(x[0], [1], 0), "k must be"),
        (lambda index, x: index.rerank(x[0], [1], 10**9), "limit"),
        (lambda index, x: index.rerank(x[0], np.zeros(2_000_000, int)), "limit"),
        (lambda index, x: index.rerank(x[0], [1], settings=BuildSettings()), "QuerySettings"),
        (lambda index, x: QuerySettings(plain_weight=2), "from 0 to 1"),
        (lambda index, x: BuildSettings(links=40), "cannot exceed"),
    ],
)
def test_mistakes_are_named(index, data, call, message):
    with pytest.raises(InputError, match=message):
        call(index, data.vectors)

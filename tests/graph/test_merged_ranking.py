"""Each stage of the "merged" ranking against the dense equations, under both metrics."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from lpmt_plugin import BuildSettings, Index, QuerySettings
from lpmt_plugin.ann.neighbors import recall
from lpmt_plugin.graph import whitening_fit
from lpmt_plugin.graph.noise import damped_share
from lpmt_plugin.graph.whitened_search import whiten
from tests.reference import lpmt, merged

ROWS, RANK = 120, 5


def stretched_cloud(rows, dimension=20):
    """One cloud, off the origin, whose first axes are the longest."""
    return np.random.default_rng(1).normal(size=(rows, dimension)) * np.geomspace(3, 0.7, dimension) + 1


@pytest.fixture(scope="module", params=["cosine", "l2"])
def built(request):
    points = stretched_cloud(ROWS + 12)
    with pytest.MonkeyPatch.context() as patch:
        # The dense equations need exact lists, so the search for them starts from every other row.
        others = merged.others_in_order(points[:ROWS]).astype(np.uint32)
        patch.setattr(whitening_fit, "whiten", lambda vectors, _, *rest: whiten(vectors, others, *rest))
        index = Index.build(points[:ROWS], metric=request.param, settings=BuildSettings(whitening_rank=RANK))
    contents = index.contents
    assert contents.nodes_of(np.arange(ROWS)).tolist() == list(range(ROWS))
    vectors = contents.graph.vectors.astype(np.float64)
    whitening = merged.Whitening(vectors, RANK, 2)
    z = whitening(vectors)
    prepared = contents.collection.space.prepare_queries(points[ROWS:].astype(np.float32))
    return SimpleNamespace(
        index=index,
        contents=contents,
        vectors=vectors,
        whitening=whitening,
        z=z,
        dense=lpmt.Graph(cdist(z, z)),
        queries=list(zip(points[ROWS:], prepared.astype(np.float64), strict=True)),
    )


def test_neighbours_are_the_nearest_of_the_whitened_vectors(built):
    graph, measured = built.contents.graph, built.contents.measurements
    assert (graph.neighbors == merged.others_in_order(built.z)[:, :16]).all()
    assert (graph.neighbors != merged.others_in_order(built.vectors)[:, :16]).mean() > 0.5
    np.testing.assert_allclose(graph.radii[:, 1], lpmt.radius(built.dense.distances, 16), rtol=1e-4)
    assert measured.whitening_lift == pytest.approx(built.whitening.lift, rel=1e-4)
    assert measured.intrinsic_dimension == pytest.approx(merged.intrinsic_dimension(built.z), rel=1e-3)


def test_a_real_build_finds_nearly_all_of_the_whitened_neighbours():
    points = stretched_cloud(1500)
    contents = Index.build(points, settings=BuildSettings(whitening_rank=RANK)).contents
    vectors = contents.graph.vectors.astype(np.float64)
    true = merged.others_in_order(merged.Whitening(vectors, RANK, 2)(vectors))[:, :10]
    assert recall(true, merged.others_in_order(vectors)[:, :16]) < 0.95
    assert recall(true, contents.graph.neighbors) > 0.98


def test_spreads(built):
    np.testing.assert_allclose(
        built.contents.graph.spreads, merged.spreads(built.vectors, built.z), rtol=1e-4
    )


def test_links_are_those_of_the_whitened_vectors(built):
    graph = built.contents.graph
    links = csr_array((graph.link_costs, graph.link_targets, graph.link_offsets), shape=(ROWS, ROWS))
    np.testing.assert_allclose(links.toarray(), built.dense.costs, atol=1e-3)


def test_the_damped_share(built):
    graph = built.contents.graph
    for a, b in zip(range(10), range(10, 20), strict=True):
        pair = [table[row] for row in (a, b) for table in (graph.vectors, graph.whitening_coordinates)]
        expected = built.whitening.damped_share(built.vectors[a], built.vectors[b])
        assert damped_share(built.contents.whitening, *pair) == pytest.approx(expected, rel=1e-3)


def ordinary_queries(built):
    """Those with no certain match, which the equations below leave out."""
    threshold, kept = built.contents.measurements.noise_threshold, []
    for given, query in built.queries:
        nearest = built.vectors[np.linalg.norm(built.vectors - query, axis=1).argmin()]
        if built.whitening.damped_share(query, nearest) > threshold:
            kept.append((given, query, built.whitening(query)))
    assert len(kept) >= 8
    return kept


@pytest.mark.parametrize("plain_weight", [0, 0.1, 0.6])
def test_the_match_order(built, plain_weight):
    settings = QuerySettings(goal="answer", plain_weight=plain_weight)
    for given, query, query_z in ordinary_queries(built):
        chance = merged.chances(built.vectors, built.z, query, query_z, plain_weight)
        hits = built.index.rerank(given, range(ROWS), settings=settings)
        np.testing.assert_allclose(np.exp(-hits.distances[:24]), chance[hits.ids[:24]], rtol=2e-3)
        assert (hits.ids[24:] == np.argsort(np.linalg.norm(built.vectors - query, axis=1))[24:]).all()


@pytest.mark.parametrize(("weight", "plain_weight"), [(0, 0), (0.8, 0.1), (2.3, 0.1), (5, 0.5)])
def test_the_group_order(built, weight, plain_weight):
    settings = QuerySettings(
        guard=False, hop_exponent=2, expansion_weight=weight, plain_weight=plain_weight, walk_budget=1000
    )
    for given, query, query_z in ordinary_queries(built):
        walked = lpmt.walk(built.dense, np.linalg.norm(built.z - query_z, axis=1), 2)
        expected = merged.group_order(built.vectors, built.z, query, query_z, walked, weight, plain_weight)
        # Two costs that differ by rounding alone may change places.
        assert (built.index.rerank(given, range(ROWS), settings=settings).ids == expected).mean() > 0.96


@pytest.mark.parametrize(("goal", "group_weight"), [("balanced", 0.2), ("similar", 1)])
def test_the_merge_and_its_explanations(built, goal, group_weight):
    dimension, reasons = merged.intrinsic_dimension(built.z), set()
    exponent, weight = np.clip(7.3 / np.sqrt(dimension), 1.5, 6), (dimension / 11) ** 2
    for given, query, query_z in ordinary_queries(built):
        walked = lpmt.walk(built.dense, np.linalg.norm(built.z - query_z, axis=1), exponent)
        order = merged.group_order(built.vectors, built.z, query, query_z, walked, weight, 0.1)
        chance = merged.chances(built.vectors, built.z, query, query_z, 0.1)
        scores, matched = merged.merged(chance, order, group_weight)
        settings = QuerySettings(goal=goal)
        hits = built.index.rerank(given, range(ROWS), 40, expand=True, settings=settings, explain=True)
        assert hits.ids.tolist() == np.argsort(scores)[:40].tolist()
        np.testing.assert_allclose(hits.distances, scores[hits.ids], atol=2e-3)
        own = [each.reason for each in hits.explanations]
        assert own == ["match" if each else "chain" for each in matched[hits.ids]]
        reasons.update(own)
    assert "chain" in reasons
    assert goal == "similar" or "match" in reasons

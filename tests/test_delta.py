"""The delta on disk: what a refresh writes, when it compacts, and how added rows join the graph."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_plugin import BuildSettings, Index, QuerySettings, Searcher, reindex
from tests.reference import lpmt as dense
from tests.reference import merged
from tests.support import LPMT, clusters, hnsw_index, large, run


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_a_refresh_writes_only_the_delta_until_that_is_compacted(tmp_path):
    vectors = large(12_000).vectors
    reindex(ArrayStore(vectors[:9000]), tmp_path)
    built = size_of(tmp_path)
    for rows in (9050, 9100, 9150):
        assert reindex(ArrayStore(vectors[:rows]), tmp_path).delta_rows == rows - 9000
    assert size_of(tmp_path) < 1.05 * built
    assert len(list(tmp_path.glob("generation-*"))) == 3
    described = json.loads(run(*LPMT, "info", tmp_path, "--json").stdout)
    assert (described["rows"], described["delta"]["rows"], described["delta"]["bytes"] > 0) == (
        9150,
        150,
        True,
    )
    found = Searcher(ArrayStore(vectors[:9150]), tmp_path).search_batch(vectors[8900:9150], 1)
    assert [hits.ids[0] for hits in found] == list(range(8900, 9150))
    assert reindex(ArrayStore(vectors[:9150]), tmp_path, compact=True).delta_rows == 0
    report = reindex(ArrayStore(vectors), tmp_path)
    assert (report.action, report.added, report.delta_rows) == ("refreshed", 2850, 0)


@pytest.mark.parametrize("settings", [BuildSettings(), BuildSettings.published()])
def test_a_topic_that_arrives_later_has_a_graph_of_its_own(tmp_path, settings):
    vectors, classes, queries, wanted = clusters(classes=8, spread=0.9, queries=200)
    early = np.flatnonzero(classes != 0)
    reindex(ArrayStore(vectors[early], early), tmp_path, settings=settings)
    store = ArrayStore(vectors)
    assert reindex(store, tmp_path).delta_rows == 600 - len(early)
    asked = queries[wanted == 0]
    ours = np.mean([classes[hits.ids] == 0 for hits in Searcher(store, tmp_path).search_batch(asked, 40)])
    assert ours > np.mean(classes[store.search(asked, 40)] == 0)


@pytest.mark.parametrize("ranking", ["merged", "walk"])
def test_added_nodes_follow_the_dense_equations(tmp_path, ranking):
    vectors = clusters(140, classes=3, spread=1.2).vectors
    for rows in (120, 140):
        reindex(
            ArrayStore(vectors[:rows], metric="l2"),
            tmp_path,
            settings={"ranking": ranking, "whitening_rank": 0},
        )
    index = Index.load(tmp_path)
    contents, graph, added = index.contents, index.contents.live_graph, index.contents.delta.graph
    points, radii, nodes, mass = (
        np.vstack(each) for each in (graph.vectors, graph.radii, graph.state_nodes, graph.state_mass)
    )
    z = points
    if ranking == "merged":
        z = merged.unit(np.insert(points - points[:120].mean(axis=0), 0, graph.whitening.lift, axis=1))
        np.testing.assert_allclose(added.spreads, merged.spreads(points, z)[120:], rtol=1e-4)
    distances, states = cdist(z, z), np.zeros((140, 140))
    np.add.at(states, (np.arange(140)[:, None], nodes), mass)
    np.testing.assert_allclose(states.sum(axis=1), 1, rtol=1e-5)
    assert added.neighbors.tolist() == distances[120:].argsort(axis=1)[:, 1:17].tolist()

    asks, measured = dense.nearest(distances, 10), contents.measurements
    asks[:120] = (distances[:120] <= radii[:120, 3:]) & dense.nearest(distances, 16).T[:120]
    expected = np.zeros((140, 140))
    for i, j in np.argwhere(asks | asks.T):
        if max(i, j) >= 120:
            cost = 0.7 * dense.relaxed_transport(states[i], states[j], distances) / measured.typical_transport
            cost += 0.3 * distances[i, j] / measured.typical_length
            expected[i, j] = cost * (1 if asks[i, j] and asks[j, i] else 1.2)
    offsets, targets, costs = graph.added_links
    links = csr_array((np.nan_to_num(costs, posinf=0), targets, offsets), (140, 140)).toarray()
    np.testing.assert_allclose(links, expected, atol=1e-3)

    # A walk crosses base and delta alike: the scores are shortest paths over both, from the query's own links.
    links[:120, :120] = csr_array(graph.links[::-1], (120, 120)).toarray()
    settings, links = QuerySettings(hop_exponent=1, plain_weight=0, guard=False), np.pad(links, (0, 1))
    if ranking == "merged":
        settings = replace(settings, expansion_weight=0)
    hits = index.rerank(vectors[130] + 0.3, [0], 140, expand=True, settings=settings, explain=True)
    node_of = dict(zip(range(140), contents.nodes_of(contents.rows_of(np.arange(140))), strict=True))
    for reason in hits.explanations:
        links[-1, node_of[reason.hops[0].id]] = reason.hops[0].cost
    walked = dijkstra(csr_array(links), indices=140)
    paths = [walked[node_of[id_]] for id_ in hits.ids]
    np.testing.assert_allclose(hits.distances if ranking == "walk" else np.sort(paths), paths, rtol=1e-3)


def test_rows_with_a_known_vector_share_its_node(tmp_path):
    vectors = clusters().vectors
    reindex(ArrayStore(vectors[:590]), tmp_path)
    for copies in (1, 2):
        store = ArrayStore(np.vstack([vectors, *[vectors[[0, 595, 595]]] * copies]))
        reindex(store, tmp_path)
    assert len(Index.load(tmp_path).contents.delta.vectors) == 10
    assert Searcher(store, tmp_path).search(vectors[595], 5).ids.tolist() == [595, 601, 602, 604, 605]


def test_a_bulk_write_finds_its_neighbours_with_no_comparison_of_all_pairs(tmp_path):
    vectors = large(9000).vectors
    by_topic = vectors[np.argsort(vectors[:, 0])]  # the base then knows one corner of the rows
    reindex(store := HnswlibStore(hnsw_index(by_topic[:500], spare=9000)), tmp_path)
    searcher = Searcher(store, tmp_path)
    for written in (np.arange(500, 9000, 2), np.arange(501, 9000, 2)):
        store.add_items(by_topic[written], written)
        searcher.catch_up()
    assert searcher.status().delta_rows == 8500
    graph = searcher._current().live.state.walker.graph
    points, axes = np.vstack(graph.vectors), graph.whitening.axes
    damping = sqrtm(np.eye(24) - axes.T @ axes).real
    z = merged.unit(np.insert((points - graph.whitening.mean) @ damping, 0, graph.whitening.lift, axis=1))
    true = cdist(z[500::17], z).argsort(axis=1)[:, 1:11]
    assert (true[:, :, None] == graph.neighbors[1][::17, None]).any(axis=2).mean() > 0.98
    assert [hits.ids[0] for hits in searcher.search_batch(by_topic, 1)] == list(range(9000))

"""Each sparse stage of the "walk" ranking against the dense equations."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from lpmt_plugin import BuildSettings, Index, QuerySettings
from lpmt_plugin.ann.neighbors import find_neighbors
from lpmt_plugin.graph.diffusion import affinity_graphs, diffuse, graph_weights
from lpmt_plugin.graph.transport import exact_costs
from lpmt_plugin.graph.whitening_fit import fit_whitening
from lpmt_plugin.kernels.arrays import frozen
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.runtime.workspace import Workspace
from tests.reference import lpmt as dense
from tests.support import clusters

ROWS = 120
POINTS = frozen(clusters(ROWS, classes=3, spread=1.2).vectors)


def spread_out(nodes, mass):
    rows = np.zeros((len(nodes), ROWS))
    np.add.at(rows, (np.arange(len(nodes))[:, None], nodes), mass)
    return rows


@pytest.fixture(scope="module")
def built():
    """An index, and the whole dense pipeline on the same vectors."""
    index = Index.build(POINTS, metric="l2", settings=BuildSettings(ranking="walk", whitening_rank=0))
    graph = index.contents.graph
    distances = cdist(graph.vectors, graph.vectors)
    return SimpleNamespace(index=index, graph=graph, **vars(dense.Graph(distances)))


def test_diffusion_on_a_full_pattern_solves_the_sylvester_equation():
    points, executor = POINTS[:40], Executor(1)
    neighbors, graphs = find_neighbors(points, 39, executor), list(dense.graphs(cdist(points, points), 6))
    sparse_graphs = affinity_graphs(neighbors, 6)
    np.testing.assert_allclose([graph.toarray() for graph in sparse_graphs], graphs, atol=1e-6)
    f, beta = diffuse(sparse_graphs, neighbors.nodes, 0.8, 8, 80, executor)
    expected = dense.similarity(np.tensordot(beta, graphs, 1), 0.8)
    np.testing.assert_allclose(f.toarray(), expected, atol=1e-6)
    np.testing.assert_allclose(beta, dense.graph_weights(dense.roughness(expected, graphs)), atol=1e-4)
    assert np.ptp(beta) > 0.01


@given(st.lists(st.floats(0.01, 100), min_size=2, max_size=5))
def test_graph_weights_agree_with_a_general_solver(roughness):
    np.testing.assert_allclose(
        graph_weights(np.array(roughness)), dense.graph_weights(np.array(roughness)), atol=1e-5
    )


def test_whitening_is_a_linear_map():
    neighbors = find_neighbors(POINTS, 16, Executor())
    _, whitened = fit_whitening(
        POINTS, neighbors, BuildSettings(ranking="walk", whitening_rank=3), [(0, ROWS)], Workspace(Executor())
    )
    mapped = POINTS @ dense.whitening(POINTS.astype(np.float64), 6, 3)
    expected = np.take_along_axis(cdist(mapped, mapped), neighbors.nodes.astype(int), axis=1)
    np.testing.assert_allclose(whitened.distances, np.sort(expected, axis=1), rtol=1e-4)
    assert (whitened.nodes != neighbors.nodes).any()


def test_states_and_links(built):
    graph = built.graph
    np.testing.assert_allclose(built.index.contents.measurements.graph_weights, built.beta, atol=1e-4)
    own_then_neighbours = np.column_stack([np.arange(ROWS), graph.neighbors])
    np.testing.assert_allclose(spread_out(own_then_neighbours, graph.local_mass), built.local, atol=1e-5)
    np.testing.assert_allclose(spread_out(graph.state_nodes, graph.state_mass), built.states, atol=1e-5)
    links = csr_array((graph.link_costs, graph.link_targets, graph.link_offsets), shape=(ROWS, ROWS))
    np.testing.assert_allclose(links.toarray(), built.costs, atol=1e-3)


def test_exact_transport_is_the_linear_programme_and_bounds_the_relaxed(built):
    graph = built.graph
    for row in range(0, ROWS, 15):
        targets = graph.neighbors[row, :10]
        live, state = built.index.contents.live_graph, (graph.state_nodes[row], graph.state_mass[row])
        ours = exact_costs(live.points, *state, live.state_nodes, live.state_mass, targets)
        expected = [
            dense.exact_transport(built.states[row], built.states[other], built.distances)
            for other in targets
        ]
        np.testing.assert_allclose(ours, expected, atol=1e-4)
        assert (built.transport[row, targets] <= ours + 1e-4).all()


@pytest.mark.parametrize(("exponent", "weight"), [(1, 0.5), (2, 0.1), (4.5, 0)])
def test_a_query_scores_as_by_dijkstra_on_the_dense_graph(built, exponent, weight):
    settings = QuerySettings(hop_exponent=exponent, plain_weight=weight, walk_budget=1000)
    for query in clusters(ROWS, classes=3, spread=1.2).queries[:6]:
        away = cdist(built.index.contents.collection.space.prepare_queries(query[None]), built.graph.vectors)[
            0
        ]
        near, walked = np.argsort(away), dense.walk(built, away, exponent)
        expected = (1 - weight) * walked + weight * away / built.units[1]
        expected[near[0]] *= (away[near[0]] / away[near[1]]) ** 2

        best = built.index.rerank(query, np.argsort(away)[:20], 30, expand=True, settings=settings)
        np.testing.assert_allclose(best.distances, np.sort(expected)[:30], rtol=1e-3)
        everything = built.index.rerank(query, range(ROWS), settings=settings)
        np.testing.assert_allclose(everything.distances, expected[everything.ids], rtol=1e-3)

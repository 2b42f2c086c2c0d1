from itertools import pairwise

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from lpmt_plugin.ann.beam import SearchGraph, search_all
from lpmt_plugin.ann.codes import Codec
from lpmt_plugin.ann.hnsw import build_hnsw_graph
from lpmt_plugin.ann.neighbors import find_neighbors
from lpmt_plugin.ann.partition import NO_PART, Partition, nearest_parts
from lpmt_plugin.ann.search_graph import (
    LENT_BEAM_WIDTHS,
    Effort,
    narrowest_beam,
    search_parts,
)
from lpmt_plugin.kernels.arrays import frozen
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.runtime.workspace import Workspace
from tests.support import large

POINTS = frozen(large().vectors)
NOISE = frozen(np.random.default_rng(0).standard_normal((9000, 128), np.float32))


def recall(vectors, nodes):
    true = NearestNeighbors(n_neighbors=nodes.shape[1], algorithm="kd_tree").fit(vectors).kneighbors()[1]
    return (true[:, :, None] == nodes[:, None]).any(axis=2).mean()


def test_small_sets_are_exact_even_in_a_tight_far_cluster():
    vectors = frozen(np.concatenate([POINTS[:300], 100 + POINTS[:300] / 100]))
    assert recall(vectors, find_neighbors(vectors, 16, Executor()).nodes) == 1


def test_large_sets_are_nearly_exact():
    assert recall(POINTS, find_neighbors(POINTS, 16, Executor()).nodes) > 0.995


@pytest.mark.parametrize("count", [2, 16])
def test_a_graph_built_in_parts_is_searched_as_one(count):
    centres, nearest = nearest_parts(POINTS, Codec(), count, Workspace(Executor()))
    order = np.argsort(nearest[:, 0], kind="stable")
    points = frozen(POINTS[order])
    bounds = list(pairwise([0, *np.bincount(nearest[:, 0]).cumsum().tolist()]))
    parts = Partition(bounds, centres, nearest[order, 1:])
    neighbors, search_graph = search_parts(
        points, Codec(), parts, 16, Effort(64, [24]), Workspace(Executor())
    )
    assert recall(points, neighbors.nodes) > 0.99
    assert lost_rows(points, search_graph) == []
    queries = frozen(large().queries)
    true = NearestNeighbors(n_neighbors=10).fit(points).kneighbors(queries)[1]
    found = search_all(points, search_graph, queries, 10)
    assert (true[:, :, None] == found[:, None]).any(axis=2).mean() > 0.99


def test_rows_visit_more_parts_where_their_neighbours_are_spread_over_more():
    visits = []
    for points in (POINTS, frozen(NOISE[:, :16])):
        centres, nearest = nearest_parts(points, Codec(), 16, Workspace(Executor()))
        expected = NearestNeighbors(n_neighbors=8).fit(centres).kneighbors(points)[1]
        assert ((nearest == expected) | (nearest == NO_PART)).mean() > 0.999
        assert np.bincount(nearest[:, 0]).max() < 3 * len(points) / 16
        visits.append((nearest[:, 1:] != NO_PART).sum(axis=1))
    assert visits[0].min() == 1
    assert visits[1].mean() > 1.5 * visits[0].mean()


def searched(vectors, graph, count):
    whole = Partition.whole(vectors)
    return search_parts(vectors, Codec(), whole, count, Effort(64, [24]), Workspace(Executor()), graph)


def lost_rows(vectors, search_graph):
    return np.flatnonzero(
        search_all(vectors, search_graph, vectors, 1)[:, 0] != np.arange(len(vectors))
    ).tolist()


def test_searching_for_every_row_makes_cut_off_rows_reachable():
    graph = build_hnsw_graph(POINTS, 1, 48)
    cut_off = np.setdiff1d(np.arange(0, len(POINTS), 90), graph.entry)
    graph.links.data[np.isin(graph.links.indices, cut_off)] = False
    graph.links.eliminate_zeros()
    neighbors, search_graph = searched(POINTS, graph, 16)
    assert recall(POINTS, neighbors.nodes) > 0.98
    assert lost_rows(POINTS, search_graph) == []


@pytest.mark.parametrize("count", [8, 40])
def test_mending_one_search_leads_no_other_astray(count):
    graph = build_hnsw_graph(NOISE, 1, 16)
    assert len(lost_rows(NOISE, SearchGraph.of(graph, count + 1))) > 1000
    assert lost_rows(NOISE, searched(NOISE, graph, count)[1]) == []


def test_a_graph_that_is_hard_to_search_is_not_trusted():
    assert narrowest_beam(NOISE, build_hnsw_graph(NOISE, 1, 32), LENT_BEAM_WIDTHS, Executor()) is None
    assert narrowest_beam(POINTS, build_hnsw_graph(POINTS, 1, 32), LENT_BEAM_WIDTHS, Executor()) == 24


def test_the_beam_widens_for_queries_that_are_unlike_the_rows():
    """Such a query lies at almost the same distance from many rows, so a narrow beam stops too soon."""
    queries = frozen(2 * np.random.default_rng(1).standard_normal((100, 128), np.float32))
    true = NearestNeighbors(n_neighbors=10).fit(NOISE).kneighbors(queries)[1]
    search_graph = searched(NOISE, build_hnsw_graph(NOISE, 1, 64), 16)[1]

    def found(graph):
        return (true[:, :, None] == search_all(NOISE, graph, queries, 10)[:, None]).any(axis=2).mean()

    assert found(search_graph._replace(slack=0.0)) < 0.7
    assert found(search_graph) > 0.99

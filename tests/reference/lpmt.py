"""LPMT's equations, literally, on dense n×n matrices. It imports nothing from the package."""

import numpy as np
from scipy.linalg import solve_sylvester
from scipy.optimize import linprog, minimize
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist


def nearest(distances, k):
    """Whether j is one of i's k nearest others."""
    others = distances + np.diag(np.full(len(distances), np.inf))
    return others <= np.sort(others, axis=1)[:, [k - 1]]


def radius(distances, k):
    return np.sort(distances, axis=1)[:, k]


def reciprocal(distances, k):
    return (nearest(distances, k) & nearest(distances, k).T) | np.eye(len(distances), dtype=bool)


def whitening(vectors, k, rank, regulariser=0.1):
    """The matrix that shrinks the leading directions of the differences between reciprocal neighbours."""
    first, second = np.nonzero(np.triu(reciprocal(cdist(vectors, vectors), k), 1))
    differences = vectors[first] - vectors[second]
    energy, axes = np.linalg.eigh(differences.T @ differences)
    energy, axes = energy[::-1] + regulariser * energy[-1], axes[:, ::-1]
    return axes * np.sqrt(np.minimum(energy[rank] / energy, 1))


def graphs(distances, k):
    scale = radius(distances, k)
    for factor in (2**-0.5, 1, 2**0.5):
        weights = np.exp(-2 * distances**2 / np.outer(scale, scale)) * nearest(distances, round(k * factor))
        weights = 0.9 * np.minimum(weights, weights.T) + 0.1 * np.maximum(weights, weights.T)
        degree = weights.sum(axis=1)
        yield weights / np.sqrt(np.outer(degree, degree))


def similarity(mixed, alpha):
    """The F with F = (α/2)(A·F + F·A) + (1 − α)·I."""
    identity = np.eye(len(mixed))
    half = (identity - alpha * mixed) / 2
    return solve_sylvester(half, half, (1 - alpha) * identity)


def graph_weights(roughness):
    """The β on the simplex that minimises β·H + ½λ‖β‖², with λ = mean(H)."""
    scaled, count = roughness / roughness.mean(), len(roughness)
    constraint = {"type": "eq", "fun": lambda beta: beta.sum() - 1}
    start, bounds = np.full(count, 1 / count), [(0, 1)] * count
    return minimize(
        lambda beta: beta @ scaled + beta @ beta / 2, start, bounds=bounds, constraints=constraint, tol=1e-14
    ).x


def roughness(f, each_graph):
    return np.array([np.sum(f * f) - np.sum(f * (s @ f + f @ s)) / 2 for s in each_graph])


def masked_diffusion(each_graph, pattern, alpha, rounds, steps):
    identity = f = np.eye(len(pattern))
    beta = np.full(len(each_graph), 1 / len(each_graph))
    for turn in range(rounds):
        beta = graph_weights(roughness(f, each_graph)) if turn else beta
        mixed = np.tensordot(beta, each_graph, 1)
        for _ in range(steps):
            f = pattern * (alpha / 2 * (mixed @ f + f @ mixed) + (1 - alpha) * identity)
    return f, beta


def normalised(rows):
    return rows / rows.sum(axis=-1, keepdims=True)


def largest(rows, size):
    return normalised(rows * (rows >= np.sort(rows, axis=-1)[..., [-size]]))


def states(f, distances, region, smoothing, kappa, size):
    """p̂ and p."""
    local = normalised(f * reciprocal(distances, region))
    around = nearest(distances, smoothing - 1) | np.eye(len(f), dtype=bool)
    return local, largest((around * (1 + kappa * reciprocal(distances, smoothing - 1))) @ local, size)


def query_state(to_query, distances, local, k, region, smoothing, kappa, size):
    order = np.argsort(to_query)
    rank = np.argsort(order)
    weights = np.exp(-2 * to_query**2 / (to_query[order[k - 1]] * radius(distances, k))) * (rank < k)
    weights *= np.where(to_query > radius(distances, k), 0.1, 1)
    own = normalised(
        weights @ local * ((rank == 0) | ((rank < region) & (to_query <= radius(distances, region))))
    )
    around = (rank < smoothing - 1) * (1 + kappa * (to_query <= radius(distances, smoothing - 1)))
    return largest((1 + kappa) * own + around @ local, size)


def exact_transport(a, b, ground):
    """W₁ as a linear programme over couplings."""
    rows, columns = np.flatnonzero(a), np.flatnonzero(b)
    sums = np.vstack(
        [np.kron(np.eye(len(rows)), np.ones(len(columns))), np.kron(np.ones(len(rows)), np.eye(len(columns)))]
    )
    wanted = np.concatenate([normalised(a[rows]), normalised(b[columns])])
    return linprog(ground[np.ix_(rows, columns)].ravel(), A_eq=sums[:-1], b_eq=wanted[:-1]).fun


def relaxed_transport(a, b, ground):
    gives, takes = a - b > 1e-6, b - a > 1e-6
    if not (gives.any() and takes.any()):
        return 0.0
    between = ground[np.ix_(gives, takes)]
    return max((a - b)[gives] @ between.min(axis=1), (b - a)[takes] @ between.min(axis=0))


class Graph:
    """Every stage of the job under the default settings, from the distances between the rows."""

    def __init__(self, distances):
        listed, asked = nearest(distances, 16), nearest(distances, 10)
        pattern, linked = listed | listed.T | np.eye(len(distances), dtype=bool), asked | asked.T
        f, self.beta = masked_diffusion(list(graphs(distances, 6)), pattern, 0.8, 2, 4)
        self.distances, (self.local, self.states) = distances, states(f, distances, 16, 4, 2, 16)
        self.transport = np.zeros(distances.shape)
        self.transport[linked] = [
            relaxed_transport(self.states[i], self.states[j], distances) for i, j in np.argwhere(linked)
        ]
        self.units = np.median(self.transport[self.transport > 0]), np.median(distances[linked])
        self.costs = link_costs(self, self.transport, distances, asked & asked.T) * linked


def link_costs(graph, transport, length, mutual):
    return (0.7 * transport / graph.units[0] + 0.3 * length / graph.units[1]) * np.where(mutual, 1, 1.2)


def walk(graph, to_query, exponent):
    """T for every row, by scipy's Dijkstra."""
    state = query_state(to_query, graph.distances, graph.local, 6, 16, 4, 2, 16)
    near, costs = np.argsort(to_query)[:10], np.pad(graph.costs, (0, 1))
    transport = np.array([relaxed_transport(state, graph.states[row], graph.distances) for row in near])
    costs[-1, near] = link_costs(
        graph, transport, to_query[near], to_query[near] <= radius(graph.distances, 10)[near]
    )
    return dijkstra(csr_array(costs**exponent), indices=len(to_query))[:-1] ** (1 / exponent)

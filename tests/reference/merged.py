"""The "merged" ranking's equations, literally, on explicit whitened vectors. It imports nothing from the package."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def others_in_order(points):
    return np.argsort(cdist(points, points), axis=1)[:, 1:]


def intrinsic_dimension(points):
    radii = np.sort(cdist(points, points), axis=1)[:, 1:17]
    return 1 / np.median(np.log(radii[:, -1:] / radii[:, :-1]).mean(axis=1))


class Whitening:
    """z(x), learned in rounds from the differences between each row and its 4 nearest."""

    def __init__(self, vectors, rank, rounds):
        self.mean, points = vectors.mean(axis=0), vectors
        for _ in range(rounds):
            differences = np.concatenate(vectors[others_in_order(points)[:, :4]] - vectors[:, None])
            energy, axes = np.linalg.eigh(differences.T @ differences / len(differences))
            energy, axes = energy[::-1], axes[:, ::-1]
            closeness = energy.sum() / (2 * vectors.var(axis=0).sum())
            energy = energy + max(energy.mean() / (8 * closeness**2), energy[0] / 100)
            self.matrix = axes * np.sqrt(np.minimum(energy[rank] / energy, 1))
            length = np.sqrt(np.median(np.square((vectors - self.mean) @ self.matrix).sum(axis=1)))
            self.lift = length * (3 / intrinsic_dimension(vectors)) ** 2
            points = self(vectors)

    def __call__(self, vectors):
        return unit(np.insert((vectors - self.mean) @ self.matrix, 0, self.lift, axis=-1))

    def damped_share(self, vector, row):
        same_length = np.isclose(vector @ vector, row @ row, rtol=1e-3)
        rest = vector - row * ((vector @ row) / (row @ row) if same_length else 1)
        return 1 - np.square(rest @ self.matrix).sum() / (rest @ rest)


def spreads(vectors, z):
    """h and h_w, as two columns."""
    nearest = others_in_order(z)[:, :10]
    return np.column_stack(
        [np.square(each[nearest] - each[:, None]).sum(axis=2).mean(axis=1) for each in (vectors, z)]
    )


def sixteenth(values):
    return np.sort(values)[15]


def chances(vectors, z, query, query_z, plain_weight):
    """P for every row."""

    def n(values):
        return (values - values.min()) / (sixteenth(values) - values.min())

    squared = np.square(vectors - query).sum(axis=1)
    seeds = np.argsort(squared)[:24]
    h, h_w = spreads(vectors, z)[seeds].T
    shared = cdist(z[seeds], z[seeds], "sqeuclidean").mean(axis=1)
    whitened = np.square(z[seeds] - query_z).sum(axis=1) - h_w / 4 - 0.15 * shared
    cost = n(squared[seeds] - h / 4) / 3 + 2 * n(whitened) / 3
    out = np.zeros(len(vectors))
    out[seeds] = softmax(-4 * n((1 - plain_weight) * cost + plain_weight * n(squared[seeds])))
    return out


def group_order(vectors, z, query, query_z, walked, weight, plain_weight):
    """The rows that the walk reaches, in the group order."""
    settled = np.argsort(walked)[: np.isfinite(walked).sum()]
    expanded = np.linalg.norm(z - unit(query_z + z[settled[:48]].mean(axis=0)), axis=1)
    plain = np.linalg.norm(vectors - query, axis=1)
    cost = (1 - plain_weight) * (
        walked / sixteenth(walked) + weight * expanded / sixteenth(expanded[settled[:48]])
    )
    cost += plain_weight * (1 + weight) * plain / sixteenth(plain)
    order = []
    for rank in range(len(settled)):
        seen = max(48, 8 * int(np.ceil(np.clip(weight, 1, 3) * (rank + 1) / 8)))
        order.append(min(set(settled[:seen]) - set(order), key=cost.__getitem__))
    return np.array(order)


def merged(chance, order, group_weight):
    """Each row's score, and whether its chance is what places it. A row that neither order has scores infinity."""
    ranks = np.full(len(chance), np.inf)
    ranks[order] = np.arange(len(order))
    group = group_weight / (1 + ranks / 15)
    as_if_deep = chance + group_weight / (1 + 48 / 15)
    promoted = (ranks >= 24) & (as_if_deep > group_weight / (1 + 24 / 15))
    merit = np.where(ranks < 24, chance + group, np.where(promoted, as_if_deep, group))
    with np.errstate(divide="ignore"):
        return -np.log(merit / (1 + group_weight)), promoted | ((ranks < 24) & (chance > group))

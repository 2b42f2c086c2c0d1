"""ILIA's equations and the two voters, literally, with dense matrices and loops."""

import numpy as np
from scipy.linalg import solve_sylvester, sqrtm
from scipy.spatial.distance import cdist


def neighbours(rows, k):
    return np.argsort(cdist(rows, rows) + np.diag(np.full(len(rows), np.inf)), axis=1)[:, :k]


def importances(rows, labels, k, strength):
    """Eqs. 8 and 12."""
    weights = np.zeros((len(rows), len(rows)))
    for i, near in enumerate(neighbours(rows, k)):
        gram = (rows[i] - rows[near]) @ (rows[i] - rows[near]).T
        solved = np.linalg.solve(gram + (1e-3 * np.trace(gram) + 1e-9) * np.eye(k), np.ones(k))
        weights[i, near] = solved / solved.sum()
    error = np.eye(len(rows)) - weights
    return np.linalg.solve(np.eye(len(rows)) + strength * error.T @ error, labels)


def coefficients(kernel, targets, metric, ridge):
    """Eq. 19, as K·Θ + λ·Θ·M⁻¹ = F̂."""
    return solve_sylvester(kernel, ridge * np.linalg.inv(metric), targets)


def scatters(predicted, targets, in_features, in_labels):
    """U and V of Eqs. 21 and 22, with V following Eq. 16."""
    total, k = in_features.shape
    pull, push = (predicted - targets).T @ (predicted - targets) / total, 0
    for i in range(total):
        for gap in (predicted[i] - targets[in_labels[i]], targets[i] - predicted[in_features[i]]):
            push = push + gap.T @ gap / (total * k)
    return pull, push


def fit(kernel, rows, f, k, ridge, gamma, rounds, normalise):
    """Θ, M, and the two sides of Eq. 23 that the last M was solved from."""
    targets = f - f.mean(axis=0)
    identity = metric = np.eye(f.shape[1])
    for _ in range(rounds):
        predicted = kernel @ coefficients(kernel, targets, metric, ridge)
        pull, push = (
            each + gamma * identity
            for each in scatters(predicted, targets, neighbours(rows, k), neighbours(targets, k))
        )
        metric = np.linalg.inv(pull) @ sqrtm(pull @ push).real
        metric *= len(metric) / np.trace(metric) if normalise else 1
    return coefficients(kernel, targets, metric, ridge), metric, pull, push


def brknn(rows, labels, query, k):
    distances = np.linalg.norm(rows - query, axis=1)
    near = np.argsort(distances)[:k]
    return np.average(labels[near], axis=0, weights=1 - distances[near] / distances[near].sum())


def mlknn(rows, labels, query, k):
    counts = labels[neighbours(rows, k)].sum(axis=1)
    seen = labels[np.argsort(np.linalg.norm(rows - query, axis=1))[:k]].sum(axis=0)
    scores = []
    for label in range(labels.shape[1]):
        joint = []
        for value in (1, 0):
            own = counts[labels[:, label] == value, label]
            joint.append(
                (1 + len(own)) / (2 + len(rows)) * (1 + np.sum(own == seen[label])) / (k + 1 + len(own))
            )
        scores.append(joint[0] / sum(joint))
    return scores

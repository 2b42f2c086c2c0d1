"""Predicts a vector's labels from those of its nearest labelled rows."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import metrics
from sklearn.base import BaseEstimator, clone
from sklearn.neighbors import NearestNeighbors

from lpmt_plugin.errors import InputError
from lpmt_plugin.ilia.estimator import ILIA, as_input_errors, check_fitted
from lpmt_plugin.inputs.tags import Tags, check_learnable, is_indicator_matrix, tags_for_rows
from lpmt_plugin.inputs.vectors import as_queries, as_vector
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_TAGS, checked_count


def _voting_rows(labels: Any, tags: Tags) -> Array:
    if not is_indicator_matrix(labels):
        return tags.labelled()
    rows = np.arange(tags.matrix.shape[0])
    return rows if sparse.issparse(labels) else rows[~np.isnan(np.asarray(labels, np.float32)).all(axis=1)]


class _Voter(BaseEstimator):
    n_neighbors: int

    def fit(self, X: Any, y: Any) -> Self:
        """Remember vectors X (n, d) and their labels, in any form that ``ILIA.fit`` takes.

        In a 0/1 matrix, a row of zeros is one to which no label applies, and it votes; a row of NaN is
        unlabelled. In any other form, a row with no label is unlabelled. Unlabelled rows are left out.
        """
        rows = as_queries(X, None, "vectors")
        tags = tags_for_rows(y, len(rows))
        check_learnable(tags, 2)
        used = _voting_rows(y, tags)
        self._count = min(checked_count("n_neighbors", self.n_neighbors, 1, 1000), len(used) - 1)
        with as_input_errors():
            self._finder = NearestNeighbors(n_neighbors=self._count).fit(rows[used])
        self._labels = tags.matrix[used]
        self.label_names_ = np.array(tags.names, object)
        return self

    def predict_proba(self, X: Any) -> Array:
        """A score from 0 to 1 for each row of X and each of ``label_names_``."""
        raise NotImplementedError

    def predict(self, X: Any) -> Array:
        """1 where the score is at least ½."""
        return (self.predict_proba(X) >= 0.5).astype(np.int8)

    def _neighbors(self, X: Any) -> tuple[Array, Array]:
        check_fitted(self, "label_names_")
        with as_input_errors():
            return self._finder.kneighbors(as_queries(X, self._finder.n_features_in_, "vectors"))

    def _votes(self, neighbors: Array, weights: Array) -> sparse.csr_array:
        offsets = np.arange(len(neighbors) + 1) * self._count
        shape = (len(neighbors), self._labels.shape[0])
        return sparse.csr_array((weights.ravel(), neighbors.ravel(), offsets), shape=shape) @ self._labels


class BRKNN(_Voter):
    """Binary relevance kNN: a label's score is the share of neighbours that carry it, weighted by 1 − d/Σd."""

    def __init__(self, n_neighbors: int = 20) -> None:
        self.n_neighbors = n_neighbors

    def predict_proba(self, X: Any) -> Array:
        distances, neighbors = self._neighbors(X)
        weights = (1 - distances / distances.sum(axis=1, keepdims=True, dtype=np.float64).clip(1e-300)).clip(
            1e-12
        )
        return self._votes(neighbors, weights / weights.sum(axis=1, keepdims=True)).toarray()


class MLKNN(_Voter):
    """ML-KNN (Zhang and Zhou 2007): P(label | c of the k neighbours carry it), by Bayes' rule with smoothed counts."""

    def __init__(self, n_neighbors: int = 10, smoothing: float = 1.0) -> None:
        self.n_neighbors = n_neighbors
        self.smoothing = smoothing

    def fit(self, X: Any, y: Any) -> Self:
        if not self.smoothing > 0:
            raise InputError(f"smoothing must be above 0; got {self.smoothing!r}.")
        super().fit(X, y)
        neighbors = self._finder.kneighbors(return_distance=False)
        labels = self._labels
        counts = self._votes(neighbors, np.ones(neighbors.shape))
        carriers = labels.sum(axis=0)
        positive = self._histogram(counts * labels, carriers)
        negative = self._histogram(counts, labels.shape[0]) - positive
        prior = (self.smoothing + carriers) / (2 * self.smoothing + labels.shape[0])
        with_label, without = (
            share * (table + self.smoothing) / (table + self.smoothing).sum(axis=0)
            for share, table in ((prior, positive), (1 - prior, negative))
        )
        self._posterior = with_label / (with_label + without)
        return self

    def _histogram(self, counts: sparse.csr_array, rows: Array | int) -> Array:
        """How many of ``rows`` have each count of each label, shape (k + 1, q). Zeros are not stored."""
        table = np.zeros((self._count + 1, counts.shape[1]))
        np.add.at(table, (counts.data.astype(np.int64), counts.indices), 1)
        table[0] = rows - table[1:].sum(axis=0)
        return table

    def predict_proba(self, X: Any) -> Array:
        neighbors = self._neighbors(X)[1]
        counts = self._votes(neighbors, np.ones(neighbors.shape)).toarray().astype(np.int64)
        return np.take_along_axis(self._posterior, counts, axis=0)


class TagSuggester:
    """Suggests tags for a new vector, by a vote among its neighbours in ILIA's space.

    Args:
        ilia: an ``ILIA`` whose parameters replace the defaults.
        voter: ``BRKNN()`` by default, or an ``MLKNN``.
    """

    def __init__(
        self, vectors: Any, labels: Any, *, ilia: ILIA | None = None, voter: BRKNN | MLKNN | None = None
    ) -> None:
        rows = as_queries(vectors, None, "vectors")
        tags = tags_for_rows(labels, len(rows))
        used = _voting_rows(labels, tags)
        self.ilia = clone(ilia or ILIA()).fit(rows, tags)
        self.voter = clone(voter or BRKNN()).fit(self.ilia.transform(rows[used]), tags.matrix[used])
        self.voter.label_names_ = np.array(tags.names, object)

    def suggest(self, vector: Any, k: int = 5) -> list[tuple[str, float]]:
        """Up to k tags with their scores, best first. A score of ½ or more is a prediction."""
        scores = self.voter.predict_proba(self.ilia.transform(as_vector(vector, self.ilia.n_features_in_)))[0]
        best = np.argsort(-scores, kind="stable")[: checked_count("k", k, 1, MAX_TAGS)]
        return [(self.voter.label_names_[label], float(scores[label])) for label in best if scores[label] > 0]


def label_measures(truth: Any, scores: Any) -> dict[str, float]:
    """The six measures of the ILIA paper, for a 0/1 matrix (m, q) and scores (m, q). A score ≥ ½ predicts a label.

    The three that rank labels skip rows with no label or with all, and the AUC skips such labels. Coverage is
    the steps down the ranking to the last true label, divided by q.
    """
    with as_input_errors():
        truth = np.asarray(truth.toarray() if sparse.issparse(truth) else truth)
        scores = np.asarray(scores)
        if truth.ndim != 2 or truth.shape != scores.shape:
            raise InputError(f"Expected two matrices of one shape; got {truth.shape} and {scores.shape}.")
        rows, labels = (truth.any(axis=axis) & ~truth.all(axis=axis) for axis in (1, 0))
        return {
            "hamming_loss": metrics.hamming_loss(truth, scores >= 0.5),
            "ranking_loss": metrics.label_ranking_loss(truth[rows], scores[rows]),
            "coverage": (metrics.coverage_error(truth[rows], scores[rows]) - 1) / truth.shape[1],
            "average_precision": metrics.label_ranking_average_precision_score(truth[rows], scores[rows]),
            "macro_f1": metrics.f1_score(truth, scores >= 0.5, average="macro", zero_division=0),
            "macro_auc": metrics.roc_auc_score(truth[:, labels], scores[:, labels], average="macro"),
        }

"""``ILIA``, a scikit-learn transformer."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags as EstimatorTags
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import validate_data

from lpmt_plugin.errors import InputError
from lpmt_plugin.ilia import fitting
from lpmt_plugin.ilia.archive import read_archive, write_archive
from lpmt_plugin.ilia.importances import reduce_labels
from lpmt_plugin.ilia.model import KERNELS, SCALINGS, Model
from lpmt_plugin.inputs.tags import check_learnable, tags_for_rows
from lpmt_plugin.inputs.vectors import as_matrix, check_dimension, from_tensor, is_arrow
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.runtime.executor import blas_threads, limited_blas


class _UnfittedError(InputError, NotFittedError):
    """Caught by handlers of either kind."""


class _SparseError(InputError, TypeError):
    """scikit-learn expects a ``TypeError`` here."""


@contextmanager
def as_input_errors() -> Iterator[None]:
    """scikit-learn's complaints about input, as this package's own kind of error."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error


def check_fitted(estimator: object, attribute: str) -> None:
    if not hasattr(estimator, attribute):
        raise _UnfittedError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")


def _dense_columns(vectors: Any) -> Any:
    """A tensor, or an Arrow or pandas column of vectors, as a matrix. scikit-learn judges everything else."""
    if hasattr(vectors, "toarray"):
        raise _SparseError(
            "The features are a sparse matrix, and dense data is required. Call .toarray() first."
        )
    vectors = from_tensor(vectors)
    is_column = getattr(vectors, "ndim", 2) == 1 and vectors.dtype == object
    if not (is_column or (is_arrow(vectors) and hasattr(vectors, "type"))):
        return vectors
    matrix, nulls = as_matrix(vectors)
    if nulls is not None:
        raise InputError(f"The vector in row {np.argmax(nulls)} is null. Remove that row.")
    return matrix


class ILIA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learns from multi-label rows a transform whose Euclidean distance follows their labels.

    z(x) = M^{1/2}·(Θᵀ·κ(basis, x) + f̄), so that ‖z(a) − z(b)‖ is Eq. 25 of Mao, Rui and Zhang, "Implicit
    Relative Labeling-Importance Aware Multi-Label Metric Learning". The defaults tune themselves.

    Args:
        kernel: ``"rbf"``, ``"polynomial"`` or ``"linear"``.
        scaling: ``"unit"``, ``"zscore"``, ``"tfidf"`` or ``"center"``; ``"auto"`` picks among the first three.
        n_neighbors: k, in Eqs. 2, 9 and 16.
        recovery_strength: a = 1/(nμ), how far importances follow the neighbours. It does not depend on n.
        mu: the paper's μ. If given, it replaces ``recovery_strength``.
        eta: the paper's η. None chooses λ = nη by leave-one-out error.
        gamma: γ, the pull of M towards the identity.
        recover_importances: False is the paper's DeV1 ablation.
        learn_metric: False is the paper's DeV2 ablation.
        center_kernel: centre in the kernel's feature space, which gives the regression a true intercept.
        normalize_metric: rescale M to trace q, so that λ keeps its meaning.
        landmarks: how many rows form the basis of a larger set.
        max_basis: up to this many rows, the final Θ uses every row.
        max_rows: a larger set is sampled down to this.
        max_labels: more labels than this are reduced to this many outputs.
        max_iter: the most rounds of the alternation.
        tol: the relative change in M at which it stops.
        random_state: seeds the choice of landmarks and of the sample.

    Attributes:
        label_names_: the labels that were kept.
        fit_rows_: the rows of X that were used.
        metric_: M.
        ridge_: λ.
        n_iter_: the rounds that the alternation took.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "kernel": [StrOptions(set(KERNELS))],
        "scaling": [StrOptions({"auto", *SCALINGS})],
        "recovery_strength": [Interval(Real, 0, None, closed="left")],
        "gamma": [Interval(Real, 0, None, closed="neither")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_basis": [Interval(Integral, 0, None, closed="left")],
        "random_state": ["random_state"],
        **{name: [Interval(Real, 0, None, closed="neither"), None] for name in ("mu", "eta")},
        **{name: [Interval(Integral, 1, None, closed="left")] for name in ("n_neighbors", "max_iter")},
        **{
            name: [Interval(Integral, 2, None, closed="left")]
            for name in ("landmarks", "max_rows", "max_labels")
        },
        **{
            name: ["boolean"]
            for name in ("recover_importances", "learn_metric", "center_kernel", "normalize_metric")
        },
    }

    def __init__(
        self,
        *,
        kernel: str = "rbf",
        scaling: str = "auto",
        n_neighbors: int = 20,
        recovery_strength: float = 0.1,
        mu: float | None = None,
        eta: float | None = None,
        gamma: float = 0.01,
        recover_importances: bool = True,
        learn_metric: bool = True,
        center_kernel: bool = True,
        normalize_metric: bool = True,
        landmarks: int = 2048,
        max_basis: int = 8192,
        max_rows: int = 100_000,
        max_labels: int = 256,
        max_iter: int = 10,
        tol: float = 0.01,
        random_state: int | None = 0,
    ) -> None:
        self.kernel = kernel
        self.scaling = scaling
        self.n_neighbors = n_neighbors
        self.recovery_strength = recovery_strength
        self.mu = mu
        self.eta = eta
        self.gamma = gamma
        self.recover_importances = recover_importances
        self.learn_metric = learn_metric
        self.center_kernel = center_kernel
        self.normalize_metric = normalize_metric
        self.landmarks = landmarks
        self.max_basis = max_basis
        self.max_rows = max_rows
        self.max_labels = max_labels
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The paper's setting: centred features, a polynomial kernel, μ = 10⁻³ and η = γ = 10⁻²."""
        setting = {"kernel": "polynomial", "scaling": "center", "mu": 1e-3, "eta": 1e-2}
        literal = {"center_kernel": False, "normalize_metric": False, "landmarks": 8192, "max_labels": 1024}
        return cls(**{**setting, **literal, **changes})

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to vectors X (n, d) and labels y: a 0/1 matrix, or for each row tags or a class.

        Rows with no label are left out. float64 vectors give a float64 model, and others a float32 one.
        """
        if y is None:
            raise InputError("ILIA requires y to be passed, but the target y is None.")
        with as_input_errors():
            self._validate_params()
            rows = validate_data(self, _dense_columns(X), dtype=[np.float32, np.float64])
        check_dimension(rows.shape[1])
        tags = tags_for_rows(y, len(rows))
        random = check_random_state(self.random_state)
        used = tags.labelled()
        if len(used) > self.max_rows:
            used = np.sort(random.choice(used, self.max_rows, replace=False))
        tags = tags.take(used)
        check_learnable(tags, 3)

        targets, kept, self._label_axes = reduce_labels(tags.matrix, self.max_labels)
        with limited_blas(1 if len(used) <= fitting.SMALL_FIT else blas_threads()):
            fitted = fitting.fit(rows if len(used) == len(rows) else rows[used], targets, self, random)
        self.model_, self._importances, self.metric_, self.ridge_, self.n_iter_ = fitted
        self.label_names_ = np.array([tags.names[column] for column in kept], object)
        self.fit_rows_ = used
        return self

    def transform(self, X: Any) -> Array:
        """z for each row of X: (m, q), one column a label unless the labels were reduced."""
        check_fitted(self, "model_")
        # scikit-learn's validation would take longer than encoding one query.
        is_clean = (
            type(X) is np.ndarray
            and X.dtype.kind == "f"
            and X.shape == (1, self.n_features_in_)
            and np.isfinite(X).all()
        )
        if not is_clean:
            with as_input_errors():
                X = validate_data(self, _dense_columns(X), dtype=[np.float32, np.float64], reset=False)
        return self.model_.from_scaled(self.model_.scale(X))

    def importances(self, rows: Any = None) -> Array:
        """F of Eq. 12: a row for each of ``fit_rows_``, or for the positions ``rows`` in it; a column a label."""
        check_fitted(self, "model_")
        recovered = self._importances if rows is None else self._importances[rows]
        return recovered.copy() if self._label_axes is None else recovered @ self._label_axes

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as one ``.npz`` archive with no pickle in it."""
        check_fitted(self, "model_")
        parameters = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in self.get_params().items()
        }
        if not isinstance(parameters["random_state"], int):
            parameters["random_state"] = None
        description = {
            **self.model_.describe(),
            "parameters": parameters,
            "labels": self.label_names_.tolist(),
            "features": self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None,
            "ridge": self.ridge_,
            "rounds": self.n_iter_,
        }
        arrays = {
            **self.model_.arrays(),
            "importances": self._importances,
            "metric": self.metric_,
            "fit_rows": self.fit_rows_,
        }
        if self._label_axes is not None:
            arrays["label_axes"] = self._label_axes
        write_archive(Path(path), description, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what ``save`` wrote."""
        with read_archive(Path(path)) as (description, arrays):
            ilia = cls(**description["parameters"])
            ilia.model_ = Model.restore(description, arrays)
            ilia.metric_ = arrays["metric"]
            ilia.fit_rows_ = arrays["fit_rows"]
            ilia._importances = arrays["importances"]
            ilia._label_axes = arrays.get("label_axes")
            ilia.ridge_ = description["ridge"]
            ilia.n_iter_ = description["rounds"]
            ilia.label_names_ = np.array(description["labels"], object)
            ilia.n_features_in_ = len(ilia.model_.scaler.mean)
            if description["features"] is not None:
                ilia.feature_names_in_ = np.array(description["features"], object)
        return ilia

    @property
    def _n_features_out(self) -> int:
        return len(self.model_.intercept)

    def __sklearn_tags__(self) -> EstimatorTags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import make_multilabel_classification
from sklearn.utils.estimator_checks import parametrize_with_checks

from lpmt_plugin import ILIA, IndexFileError, InputError
from lpmt_plugin.ilia.metric import solve_metric
from tests.reference import ilia as dense

X, Y = make_multilabel_classification(110, 12, n_classes=5, allow_unlabeled=False, random_state=0)
X = X / 3 + np.random.default_rng(0).normal(0, 0.1, X.shape)
X, Y, NEW = X[:90], Y[:90], X[90:]
KERNELS = {
    "polynomial": lambda a, b: (0.1 * a @ b.T + 10) ** 2,
    "linear": lambda a, b: a @ b.T,
    "rbf": lambda a, b: np.exp(-cdist(a, b, "sqeuclidean") / (2 * b.var(axis=0).sum())),
}


@parametrize_with_checks([ILIA()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("self_tuning", [False, True])
def test_the_fast_route_equals_the_dense_solution(kernel, self_tuning):
    shared = {"kernel": kernel, "n_neighbors": 8, "max_iter": 3, "tol": 0}
    ilia = (ILIA(scaling="center", **shared) if self_tuning else ILIA.paper(**shared)).fit(X, Y)
    rows, new = X - X.mean(axis=0), NEW - X.mean(axis=0)
    f = dense.importances(rows, Y, 8, 0.1 if self_tuning else 1 / (90 * 1e-3))
    np.testing.assert_allclose(ilia.importances(), f, atol=1e-6)

    gram, across = KERNELS[kernel](rows, rows), KERNELS[kernel](new, rows)
    if self_tuning:
        centring = np.eye(90) - 1 / 90
        gram, across = centring @ gram @ centring, (across - gram.mean(axis=0)) @ centring
    theta, metric, pull, push = dense.fit(
        gram, rows, f, 8, ilia.ridge_ if self_tuning else 0.9, 0.01, 3, self_tuning
    )
    np.testing.assert_allclose(ilia.metric_, metric, atol=1e-5)
    solved = solve_metric(pull, push) if self_tuning else ilia.metric_
    np.testing.assert_allclose(solved @ pull @ solved, push, atol=1e-5)  # Eq. 23
    np.testing.assert_allclose(
        pdist(ilia.transform(NEW)), pdist(across @ theta, "mahalanobis", VI=metric), atol=1e-5
    )  # Eq. 25


def test_the_ablations_switch_off_one_part_each():
    first, second = ILIA(recover_importances=False).fit(X, Y), ILIA(learn_metric=False).fit(X, Y)
    assert np.array_equal(first.importances(), Y)
    assert np.array_equal(second.metric_, np.eye(5))
    assert not np.allclose(second.importances(), Y)
    assert not np.allclose(first.metric_, np.eye(5))


def test_landmarks_and_sampling_cap_the_model_and_keep_its_distances():
    rows, labels = make_multilabel_classification(900, 12, n_classes=5, allow_unlabeled=False, random_state=0)
    whole = pdist(ILIA().fit(rows, labels).transform(rows[:99]))
    for options, basis in (({"max_basis": 0, "max_rows": 700}, 100), ({}, 900)):
        capped = ILIA(landmarks=100, **options).fit(rows, labels)
        assert (len(capped.model_.kernel.basis), len(capped.fit_rows_)) == (
            basis,
            options.get("max_rows", 900),
        )
        assert np.corrcoef(pdist(capped.transform(rows[:99])), whole)[0, 1] > 0.9


def test_thousands_of_tags_are_dropped_or_reduced():
    tags = [[f"common {row % 15}", *(f"rare {row} {each}" for each in range(40))] for row in range(90)]
    ilia = ILIA(max_labels=8).fit(X, tags)
    assert sorted(ilia.label_names_) == sorted(f"common {number}" for number in range(15))
    assert (ilia.transform(NEW).shape, ilia.importances().shape) == ((20, 8), (90, 15))


def test_unlabelled_rows_are_left_out():
    labels = sparse.vstack([sparse.csr_array(Y), sparse.csr_array((20, 5))])
    np.testing.assert_array_equal(
        ILIA().fit(np.vstack([X, NEW]), labels).transform(NEW), ILIA().fit(X, Y).transform(NEW)
    )


def test_save_and_load(tmp_path):
    ilia = ILIA(kernel="polynomial").fit(X, [[f"é{label}" for label in np.flatnonzero(row)] for row in Y])
    ilia.save(file := tmp_path / "model")
    loaded = ILIA.load(file)
    assert np.array_equal(loaded.transform(NEW), ilia.transform(NEW))
    assert (loaded.get_params(), loaded.label_names_[0]) == (ilia.get_params(), "é0")
    np.savez(tmp_path / "pickled.npz", description=np.array([print], object))
    file.write_bytes(file.read_bytes()[:-50])
    for damaged in (file, tmp_path / "pickled.npz"):
        with pytest.raises(IndexFileError, match="damaged"):
            ILIA.load(damaged)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ILIA().transform(X), "not fitted"),
        (lambda: ILIA(kernel="cubic").fit(X, Y), "kernel"),
        (lambda: ILIA().fit(np.nan * X, Y), "NaN"),
        (lambda: ILIA().fit(X, 2 * Y), "only 0 and 1"),
        (lambda: ILIA().fit(X, Y).transform(X[:, :3]), "3 features"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()

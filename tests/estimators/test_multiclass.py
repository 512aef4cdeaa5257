"""One against the rest, and Crammer-Singer."""

import numpy as np
import pytest
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multiclass import OneVsRestClassifier

from mercer import SVC

from reference import assert_converged, gram, kkt_gap, solve_qp
from samples import blobs, statlog

METHODS = ["ovr", "crammer_singer"]


@pytest.mark.parametrize("classes", [2, 4])
def test_one_against_the_rest_matches_libsvm(either_solver, classes):
    X, y = blobs(200, classes)
    theirs = OneVsRestClassifier(svm.SVC(tol=1e-8)).fit(X, y)
    ours = SVC(multi_class="ovr", tol=1e-8).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)
    assert_converged(ours, X, y)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("C", [0.05, 1, 200])
def test_crammer_singer_matches_clarabel(kernel, C):
    X, y = blobs(36, 3)
    weights, own = np.linspace(0.5, 2, 36), y == np.arange(3)[:, None]
    model = SVC(multi_class="crammer_singer", kernel=kernel, C=C).fit(X, y, weights)
    K, sums = gram(model, X, X), np.tile(np.eye(36), 3)
    upper, lower = (own * C * weights).ravel(), np.full(108, -np.inf)
    a, minimum = solve_qp(np.kron(np.eye(3), K), ~own.ravel(), sums, np.zeros(36), lower, upper)
    assert model.certificate_.dual_objective == pytest.approx(-minimum, rel=1e-8)
    assert model.certificate_.primal_objective == pytest.approx(-minimum, rel=1e-6)
    np.testing.assert_allclose(model.decision_function(X), K @ a.reshape(3, 36).T, atol=1e-4)


@pytest.mark.parametrize("classes", [2, 5])
def test_linear_crammer_singer_matches_liblinear(classes):
    X, y = blobs(700, classes, width=6)
    ours = SVC(multi_class="crammer_singer", kernel="linear", C=0.1, tol=1e-7).fit(X, y)
    theirs = svm.LinearSVC(
        multi_class="crammer_singer",
        fit_intercept=False,
        C=0.1,
        tol=1e-7,
        random_state=0,
        max_iter=10**6,
    )
    theirs.fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("params", [{"C": 1e4}, {"kernel": "linear", "C": 100}, {"cache_size": 1}])
def test_crammer_singer_on_harder_problems(params):
    X, y = blobs(1200, 4, width=3)
    assert_converged(SVC(multi_class="crammer_singer", **params).fit(X, y), X, y)


def test_crammer_singer_cut_short():
    X, y = blobs(300, 4)
    with pytest.warns(ConvergenceWarning, match="max_iter=50"):
        model = SVC(multi_class="crammer_singer", max_iter=50).fit(X, y)
    assert model.n_iter_.tolist() == [50]
    assert model.certificate_.kkt_gap == pytest.approx(kkt_gap(model, X, y))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("classes", [2, 4])
def test_the_layout_and_the_rule(method, classes):
    X, y = blobs(2000, classes, width=3)
    model = SVC(multi_class=method, kernel="poly", coef0=1, C=0.1).fit(X, y)
    assert model.dual_coef_.shape == (classes, len(model.support_))
    assert model.intercept_.shape == (classes,)
    assert method == "ovr" or not model.intercept_.any()
    values = gram(model, X, model.support_vectors_) @ model.dual_coef_.T + model.intercept_
    np.testing.assert_array_equal(model.predict(X), values.argmax(axis=1))
    if classes == 2:
        values = values[:, 1] - (method == "crammer_singer") * values[:, 0]
    np.testing.assert_allclose(model.decision_function(X), values, atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_a_class_without_weight_never_wins(method):
    X, y = blobs(60, 4)
    grid = np.random.default_rng(0).uniform(-50, 50, (500, 2))
    model = SVC(multi_class=method, kernel="linear").fit(X, y, y != 1)
    without = SVC(multi_class=method, kernel="linear").fit(X[y != 1], y[y != 1])
    np.testing.assert_array_equal(model.predict(grid), without.predict(grid))


def test_the_problems_of_one_against_the_rest_share_kernel_values():
    computed = []

    def kernel(A, B):
        computed.append(len(A) * len(B))
        return rbf_kernel(A, B)

    SVC(kernel=kernel, multi_class="ovr").fit(*blobs(3000, 8, spread=3))
    assert sum(computed) < 1.05 * 3000**2


@pytest.mark.parametrize(
    ("name", "method", "C", "gamma", "correct"),
    [
        ("dna", "ovr", 4, 2**-6, 1136),
        ("dna", "crammer_singer", 2, 2**-6, 1137),
        ("satimage", "ovr", 4, 2, 1834),
        ("satimage", "crammer_singer", 4, 4, 1847),
        ("letter", "crammer_singer", 8, 4, 4889),
    ],
)
def test_published_results(shared_data, name, method, C, gamma, correct):
    X, y, X_test, y_test = statlog(shared_data, name)
    model = SVC(C=C, gamma=gamma, multi_class=method).fit(X, y)
    assert abs((model.predict(X_test) == y_test).sum() - correct) <= 2


def test_crammer_singer_needs_few_steps_where_the_kernel_is_nearly_singular():
    X, y = blobs(600, 4, width=3)
    model = SVC(multi_class="crammer_singer", kernel="linear", C=10).fit(30 * X, y)
    assert_converged(model, 30 * X, y)
    assert model.n_iter_[0] < 500_000

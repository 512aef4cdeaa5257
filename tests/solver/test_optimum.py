"""The optimum, against a general QP solver, LIBSVM and the KKT conditions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_digits

from mercer import SVC, SVR

from reference import assert_optimal, gram, judge, solve_qp
from samples import blobs, mostly_zero, statlog, wave

KERNELS = ["linear", "poly", "rbf"]
pytestmark = pytest.mark.usefixtures("either_solver")


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("C", [0.01, 1, 300])
def test_classifier_matches_clarabel(kernel, C):
    X, y = blobs(60)
    weights, sign = np.linspace(0.5, 2, 60), 2.0 * y - 1
    model = SVC(kernel=kernel, C=C, coef0=1, tol=1e-8).fit(X, y, weights)
    Q = gram(model, X, X) * np.outer(sign, sign)
    alpha, minimum = solve_qp(Q, -np.ones(60), [sign], [0], np.zeros(60), C * weights)
    assert model.certificate_.dual_objective == pytest.approx(-minimum, rel=1e-8)
    assert model.certificate_.primal_objective == pytest.approx(-minimum, rel=1e-6)
    scores = model.decision_function(X) - model.intercept_
    np.testing.assert_allclose(scores, sign * (Q @ alpha), atol=1e-4)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("C", "epsilon"), [(0.05, 0.1), (1, 0), (100, 0.3)])
def test_regression_matches_clarabel(kernel, C, epsilon):
    X, y = wave(50)
    model = SVR(kernel=kernel, C=C, epsilon=epsilon, coef0=1, tol=1e-8).fit(X, y)
    K, sign = gram(model, X, X), np.repeat([1.0, -1.0], 50)
    Q, q = np.block([[K, -K], [-K, K]]), epsilon - np.r_[y, -y]
    _, minimum = solve_qp(Q, q, [sign], [0], np.zeros(100), np.full(100, C))
    assert model.certificate_.dual_objective == pytest.approx(-minimum, rel=1e-8)
    assert_optimal(model, X, y)


def test_without_free_vectors_the_offset_is_the_middle_of_its_range():
    X, y = [[0.0], [1.0], [3.0], [7.0]], [0, 0, 1, 1]
    ours, theirs = (kind(kernel="linear", C=0.001).fit(X, y) for kind in (SVC, svm.SVC))
    assert np.all(np.abs(ours.dual_coef_) == 0.001)
    assert ours.intercept_ == pytest.approx([-0.009 * 7 / 2]) == theirs.intercept_


@st.composite
def problems(draw):
    size, seed = draw(st.integers(4, 400)), draw(st.integers(0, 2**16))
    X, y = blobs(size, draw(st.integers(2, 4)), draw(st.integers(1, 12)), seed=seed)
    if draw(st.booleans()):
        X = X.round()  # duplicates, some with opposite labels
    params = {
        "kernel": draw(st.sampled_from([*KERNELS, "sigmoid"])),
        "C": 10.0 ** draw(st.integers(-3, 3)),
        "tol": 10.0 ** draw(st.integers(-6, -2)),
        "shrinking": draw(st.booleans()),
        "cache_size": draw(st.sampled_from([0.2, 200])),
    }
    return X, y, params, np.random.default_rng(seed)


@given(problems())
def test_kkt_conditions_hold(problem):
    X, y, params, rng = problem
    weights = rng.uniform(0.1, 3, len(y))
    assert_optimal(SVC(**params).fit(X, y, weights), X, y, weights)
    target = y + rng.normal(size=len(y))
    assert_optimal(SVR(**params).fit(X, target, weights), X, target, weights)


@given(problems())
def test_row_order_labels_and_storage_do_not_matter(problem):
    X, y, params, rng = problem
    y, order = y > 0, rng.permutation(len(y))
    params = {"C": min(params["C"], 10), "tol": 1e-9}
    expected = SVC(**params).fit(X, y).decision_function(X)
    for values in (
        SVC(**params).fit(X[order], y[order]).decision_function(X),
        -SVC(**params).fit(X, ~y).decision_function(X),
        SVC(**params).fit(sparse.csr_array(X), y).decision_function(X),
    ):
        np.testing.assert_allclose(values, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("either_solver", "kind", "cache_size"),
    [
        *(("decomposition", kind, size) for kind in ("wide", "sparse") for size in (0.5, 8, 200)),
        *(("one block", "wide", size) for size in (0.5, 8, 200)),
        ("one block", "sparse", 200),  # a smaller cache cannot hold its Gram matrix
    ],
    indirect=["either_solver"],
)
def test_the_row_cache_at_any_size_leads_to_the_optimum(either_solver, kind, cache_size):
    width = 120 if either_solver == "one block" else 300  # wider rows are not made on demand
    X, y = blobs(1500, width=width, spread=8) if kind == "wide" else mostly_zero(1500, 900)
    X = X if kind == "wide" else sparse.csr_array(X)
    assert_optimal(SVC(C=5, cache_size=cache_size).fit(X, y), X, y)


@pytest.mark.parametrize(
    ("name", "C", "gamma", "correct"),
    [("dna", 8, 2**-6, 1132), ("satimage", 16, 1, 1826), ("letter", 16, 4, 4886)],
)
def test_published_results(shared_data, name, C, gamma, correct):
    X, y, X_test, y_test = statlog(shared_data, name)
    model = SVC(C=C, gamma=gamma).fit(X, y)
    assert abs((model.predict(X_test) == y_test).sum() - correct) <= 2


def test_the_result_of_scikit_learns_digits_example():
    """Its data ships with scikit-learn, so this runs where the public data sets are absent."""
    X, y = load_digits(return_X_y=True)
    ours, theirs = (kind(gamma=0.001).fit(X[:898], y[:898]) for kind in (SVC, svm.SVC))
    assert (ours.predict(X[898:]) == y[898:]).sum() == 871
    assert (theirs.predict(X[898:]) == y[898:]).sum() == 871


@pytest.mark.parametrize(
    ("either_solver", "size"),
    [("one block", 2000), ("decomposition", 3000)],
    indirect=["either_solver"],
)
def test_objective_is_no_worse_than_libsvms(either_solver, size):
    X, y = blobs(size, width=6, spread=2)
    ours, theirs = SVC(C=10).fit(X, y), svm.SVC(C=10).fit(X, y)
    theirs.kernel_ = ours.kernel_
    assert ours.certificate_.dual_objective >= judge(theirs, X, y).dual * (1 - 1e-7)
    assert ours.certificate_.primal_objective >= judge(theirs, X, y).dual

"""The nu machines, one-class and the hard margin."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from mercer import SVC, SVR, NuSVC, NuSVR, OneClassSVM

from reference import assert_converged, gram, kkt_gap, solve_qp
from samples import blobs, wave

MACHINES = [
    SVC(),
    SVC(multi_class="ovr"),
    SVC(multi_class="crammer_singer"),
    NuSVC(nu=0.4),
    SVR(),
    NuSVR(),
    OneClassSVM(),
]


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("kind", [NuSVC, NuSVR, OneClassSVM])
@pytest.mark.parametrize("nu", [0.553, 0.811])
def test_matches_libsvm(either_solver, kind, kernel, nu):
    X, y = wave(200, 3) if kind is NuSVR else blobs(210, 3, width=3)
    X += 2
    params = {"nu": nu, "kernel": kernel, "tol": 1e-7}
    ours, theirs = kind(**params).fit(X, y), getattr(svm, kind.__name__)(**params).fit(X, y)
    assert_converged(ours, X, y)
    np.testing.assert_allclose(values(ours, X), values(theirs, X), atol=2e-3, rtol=1e-4)
    np.testing.assert_array_equal(ours.support_, theirs.support_)
    np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=0.02, strict=True)
    np.testing.assert_array_equal(ours.n_support_, theirs.n_support_)


@pytest.mark.parametrize("kind", [NuSVC, NuSVR, OneClassSVM])
def test_objectives_match_clarabel(either_solver, kind):
    X, y = blobs(50)
    weights = np.linspace(0.5, 2, 50)
    model = kind(nu=0.5, tol=1e-8).fit(X, y, weights)
    K, total, sign, q = gram(model, X, X), 0.5 * weights.sum(), 2.0 * y - 1, np.zeros(50)
    if kind is NuSVR:
        K = np.tile(K, (2, 2))
        sign = np.repeat([1.0, -1], 50)
        weights = np.tile(weights, 2)
        q = np.r_[-y, y]
    if kind is OneClassSVM:
        _, minimum = solve_qp(K, q, [np.ones(50)], [total], 0 * weights, weights)
    else:
        sums = [sign, np.abs(sign)], [0, total]
        _, minimum = solve_qp(K * np.outer(sign, sign), q, *sums, 0 * weights, weights)
    assert model.certificate_.dual_objective == pytest.approx(-minimum, rel=1e-7)
    assert model.certificate_.primal_objective == pytest.approx(-minimum, rel=1e-5)


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_large_problems_converge(machine):
    X, y = blobs(4200, 3, width=4, spread=0.8)
    assert_converged(clone(machine).fit(X, y), X, y)


@pytest.mark.parametrize("machine", MACHINES, ids=str)
@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_weight_repeats_the_row(machine, balanced, form):
    X, y = blobs(60, 3)
    weights = np.random.default_rng(0).integers(0, 4, 60)
    machine = clone(machine)
    if balanced and hasattr(machine, "class_weight"):
        machine.set_params(class_weight="balanced")
    weighted = clone(machine).fit(form(X), y, weights)
    repeated = machine.fit(form(X.repeat(weights, axis=0)), y.repeat(weights))
    np.testing.assert_allclose(values(weighted, X), values(repeated, X), atol=1e-7)


def test_class_weights_of_nu_svc_are_sample_weights():
    X, y = blobs()
    by_class = NuSVC(gamma=0.5, class_weight={0: 2}).fit(X, y)
    by_row = NuSVC(gamma=0.5).fit(X, y, 2 - y)
    np.testing.assert_array_equal(by_class.decision_function(X), by_row.decision_function(X))
    assert (
        np.abs(by_row.decision_function(X) - NuSVC(gamma=0.5).fit(X, y).decision_function(X)).max()
        > 0.1
    )


@pytest.mark.parametrize("nu", [0.5, 0.01, 1e-4, 1e-6])
@pytest.mark.parametrize("size", [200, 3000])
def test_one_class_rejects_at_most_nu(nu, size):
    X = np.random.default_rng(0).random((size, 3))
    model = OneClassSVM(nu=nu).fit(X)
    assert_converged(model, X, X[:, 0])
    assert nu - 0.05 <= np.mean(model.predict(X) == -1) <= nu
    np.testing.assert_array_equal(model.predict(X) == 1, model.decision_function(X) >= 0)
    np.testing.assert_allclose(
        model.score_samples(X), gram(model, X, model.support_vectors_) @ model.dual_coef_[0]
    )


def test_one_class_with_nu_of_one_or_identical_rows():
    X = blobs()[0]
    assert np.isfinite(OneClassSVM(nu=1).fit(X).decision_function(X)).all()
    assert np.all(OneClassSVM().fit_predict(np.ones((9, 2))) == 1)


def test_an_infeasible_nu_is_refused_before_any_kernel_value():
    def kernel(A, B):
        raise AssertionError

    X, y = blobs(22)[0], ["a"] * 20 + ["b"] * 2
    with pytest.raises(ValueError, match=r"'a' \(20 rows\) and 'b' \(2 rows\): use nu <= 0.18,"):
        NuSVC(kernel=kernel).fit(X, y)
    assert_converged(NuSVC(nu=2 / 11).fit(X, y), X, y)


def test_a_thin_margin_is_resolved_or_named():
    rng = np.random.default_rng(0)
    X, y, order = rng.normal(size=(200, 2)), rng.random(200) < 0.5, rng.permutation(200)
    with warnings.catch_warnings(record=True, action="always") as caught:
        given, shuffled = (NuSVC(nu=0.1, gamma=0.5).fit(X[r], y[r]) for r in (slice(None), order))
    named = [w for w in caught if "margin has collapsed" in str(w.message)]
    assert len(named) == 2 or np.array_equal(given.predict(X), shuffled.predict(X))
    with pytest.warns(ConvergenceWarning, match="margin has collapsed"):
        assert np.isfinite(NuSVC(nu=0.1, kernel="linear").fit(X, y).decision_function(X)).all()


def test_the_hard_margin(either_solver):
    model = SVC(C=np.inf, kernel="linear").fit([[0], [2]], [0, 1])
    assert (model.coef_.item(), model.intercept_.item()) == pytest.approx((1, -1))
    assert model.certificate_.primal_objective == pytest.approx(0.5)
    thin = SVC(C=np.inf, kernel="linear").fit([[0], [1], [1.001], [2]], [0, 0, 1, 1])
    assert thin.coef_.item() == pytest.approx(2000, rel=1e-3)
    X, y = wave(20)
    assert np.abs(SVR(C=np.inf, epsilon=0.01).fit(X, y).predict(X) - y).max() < 0.011


@pytest.mark.parametrize("method", ["ovo", "ovr", "crammer_singer"])
def test_a_hard_margin_that_does_not_exist(method):
    X, y = blobs(60, 3)
    assert SVC(C=np.inf, gamma=5, multi_class=method).fit(X, y).score(X, y) == 1
    for data in [([[0], [1], [2]], [0, 1, 0]), blobs(3000, 2), (np.r_[X, X[:1]], np.r_[y, 1])]:
        with pytest.raises(ValueError, match="not separable"):
            SVC(C=np.inf, kernel="linear", multi_class=method).fit(*data)
    with pytest.raises(ValueError, match="larger epsilon"):
        SVR(C=np.inf, kernel="linear").fit(X, y)


@st.composite
def awkward_fits(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    size, width = draw(st.sampled_from([2, 3, 5, 20, 90])), draw(st.sampled_from([1, 2, 9]))
    X = rng.normal(size=(size, width))
    X = draw(st.sampled_from([X, X.round(), 0 * X, X[np.arange(size) % 2], X * (X > 1), X + 30]))
    X = X * 10.0 ** draw(st.sampled_from([-6, 0, 0, 2]))
    weights = draw(
        st.sampled_from([np.ones(size), rng.integers(0, 3, size), 10 ** rng.uniform(-4, 3, size)])
    )
    machine = clone(draw(st.sampled_from(MACHINES)))
    params = {
        "kernel": draw(st.sampled_from(["linear", "poly", "rbf", "sigmoid"])),
        "gamma": draw(st.sampled_from(["scale", 0.0, 1e-5, 1.0, 1e3])),
        "C": draw(st.sampled_from([1e-8, 1, 1e4])),
        "nu": draw(st.sampled_from([1e-6, 0.3, 1.0])),
        "epsilon": draw(st.sampled_from([0, 0.1, 100])),
    }
    machine.set_params(**{name: value for name, value in params.items() if hasattr(machine, name)})
    form = draw(st.sampled_from([np.asarray, sparse.csr_array]))
    return machine, form(X), rng.integers(0, 3, size), weights


@settings(max_examples=300)
@given(awkward_fits())
def test_every_fit_converges_or_warns_or_names_the_cause(case):
    model, X, y, weights = case
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            model.fit(X, y, weights)
    except ValueError as error:
        causes = ("got 1 class", "two classes", "zero for every row", "is infeasible")
        if not any(cause in str(error) for cause in causes):
            raise
        return
    assert np.isfinite(values(model, X)).all()
    assert model.certificate_.converged == (not caught)
    if not caught:
        assert kkt_gap(model, X, y, weights) <= model.tol

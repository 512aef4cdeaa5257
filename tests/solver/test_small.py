"""Small problems in float32 and in 16-bit integers, against float64 by the formula."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel

from mercer import SVC, SVR, NuSVC, NuSVR, OneClassSVM, SearchCV
from mercer._solver import dual, local, small, solve
from mercer.kernels import Laplacian

from reference import assert_converged, assert_optimal, judge
from samples import blobs, mostly_zero, wave


@pytest.fixture
def ran(monkeypatch):
    """Put even tiny problems in float32, and note what solves them."""
    monkeypatch.setattr(small, "FLOAT32_FROM", 0)
    monkeypatch.setattr(small, "FLOAT32_WORK", 0)
    found, in_float32, stored_for = set(), small.solve_batch_in_float32, small.stored_for

    def watch_loop(*args):
        found.add("float32")
        return in_float32(*args)

    def watch_matrix(gram, evaluator, *rest):
        found.add("integers" if evaluator is gram.exact.quantised else "stored")
        return stored_for(gram, evaluator, *rest)

    def watch_decomposition(*args):
        found.add("decomposition")
        return dual.BoxDual(*args)

    monkeypatch.setattr(small, "solve_batch_in_float32", watch_loop)
    monkeypatch.setattr(small, "stored_for", watch_matrix)
    monkeypatch.setattr(solve, "BoxDual", watch_decomposition)
    return found


def uneven_classes(size, classes, width, spread=4.0):
    rng = np.random.default_rng(0)
    y = np.r_[
        np.arange(classes), rng.choice(classes, size - classes, p=rng.dirichlet([2] * classes))
    ]
    return (
        rng.normal(size=(classes, width))[y] + spread * rng.normal(size=(size, width))
    ) / width**0.5, y


@pytest.mark.parametrize(
    "params", [{"C": 10}, {"C": 0.1}, {"kernel": "linear"}, {"C": 1e4, "gamma": 1e-4}], ids=str
)
@pytest.mark.parametrize(("classes", "width"), [(2, 200), (3, 131), (14, 150)])
def test_wide_pairs_reach_the_last_digits_from_integers(params, classes, width, ran):
    X, y = uneven_classes(400 + 50 * classes, classes, width)
    weights = np.random.default_rng(1).choice([0, 0.5, 1, 3], y.size)
    weights[:classes] = 1
    model = SVC(**params).fit(X, y, sample_weight=weights)
    assert ran == {"float32", "integers"}
    assert_optimal(model, X, y, weights)
    assert judge(model, X, y, weights).gap < 1e-8


@pytest.mark.parametrize("size", [60, 700])
@pytest.mark.parametrize(
    "estimator",
    [SVC(C=5), NuSVC(nu=0.7, class_weight="balanced"), SVR(), NuSVR(), OneClassSVM(nu=0.2)],
    ids=str,
)
@pytest.mark.parametrize("data", ["narrow", "sparse", "wide"])
def test_every_formulation(estimator, size, data, ran):
    X, y = (
        mostly_zero(size)
        if data == "sparse"
        else blobs(size, width=4 if data == "narrow" else 140, spread=2)
    )
    y = y if isinstance(estimator, SVC | NuSVC) else y + np.random.default_rng(0).normal(size=size)
    assert_converged(estimator.fit(X, y), X, y)
    assert "float32" in ran


@pytest.mark.parametrize("tol", [1e-3, 1e-7, 1e-10])
def test_a_tolerance_below_float32s_error_is_reached(tol, ran):
    X, y = wave(900)
    assert_optimal(SVR(C=10, tol=tol).fit(X, y + 1000), X, y + 1000)
    assert "float32" in ran


@pytest.mark.parametrize("size", [200, 1500])
def test_a_fit_that_runs_out_of_steps_has_a_true_certificate(size, ran):
    X, y = blobs(size, width=3, spread=2)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SVC(max_iter=20).fit(X, y)
    verdict = judge(model, X, y)
    assert ran == {"float32"}
    assert model.n_iter_.tolist() == [20]
    assert model.certificate_.kkt_gap == pytest.approx(verdict.gap, rel=1e-10)
    assert model.certificate_.dual_objective == pytest.approx(verdict.dual, rel=1e-12)


@pytest.mark.parametrize(("spread", "solvers"), [(0.2, set()), (2.0, {"decomposition"})])
def test_a_large_problem_is_handed_on_only_if_it_needs_many_steps(spread, solvers, ran):
    X, y = blobs(7000, width=6, spread=spread)
    assert_optimal(SVC(C=30).fit(X, y), X, y)
    assert ran == {"float32"} | solvers


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_laplacian_kernel(form, either_solver):
    X, y = blobs(1500, width=5, spread=1.5)
    model = SVC(kernel=Laplacian(0.3), C=3).fit(form(X), y)
    stored = SVC(kernel="precomputed", C=3, tol=1e-6).fit(K := laplacian_kernel(X, gamma=0.3), y)
    certificate, optimum = model.certificate_, stored.certificate_.dual_objective
    assert certificate.converged
    assert certificate.dual_objective <= optimum * (1 + 1e-9) <= certificate.primal_objective
    values = (
        K[:, model.support_] @ sparse.csr_array(model.dual_coef_).toarray()[0] + model.intercept_
    )
    np.testing.assert_allclose(model.decision_function(form(X)), values, atol=1e-11)
    np.testing.assert_array_equal(model.predict(form(X)), values > 0)


@pytest.mark.parametrize("cache_size", [0.05, 1, None])
def test_values_within_a_class_serve_all_its_pairs_at_any_cache_size(cache_size):
    X, y = uneven_classes(1200, 25, 130)
    model = SVC(C=3, cache_size=cache_size).fit(X, y)
    assert_optimal(model, X, y)
    alone = SVC(C=3, cache_size=cache_size, n_jobs=1).fit(X, y)
    np.testing.assert_array_equal(alone.dual_coef_, model.dual_coef_)


@pytest.mark.parametrize("estimator", [SVC(C=10), NuSVC(nu=0.3), SVR()], ids=str)
def test_mostly_free_variables_are_one_block(estimator, monkeypatch):
    monkeypatch.setattr(small.SizeLimits, "of", lambda *_: small.SizeLimits(0, 0))
    monkeypatch.setattr(local, "working_set_limit", lambda _: 128)
    sizes, original = [], dual.solve_block
    monkeypatch.setattr(
        dual, "solve_block", lambda *args: sizes.append(args[2].size) or original(*args)
    )
    X, y = blobs(900, width=300, spread=12)
    assert_converged(estimator.fit(X, y), X, y)
    assert max(sizes) == 900


@pytest.mark.parametrize(("classes", "width"), [(2, 200), (9, 200), (9, 20)])
def test_a_column_far_from_zero_spoils_no_fold(classes, width, monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(900) % classes
    X = rng.normal(size=(classes, width))[y] * 3 / width**0.5 + rng.normal(size=(900, width))
    X[:, 0] += 2020

    def results():
        model = SVC(kernel="linear", probability=True, random_state=0).fit(X, y)
        return model.predict_proba(X), SearchCV(SVC(kernel="linear"), {"C": [1]}, cv=3).fit(X, y)

    monkeypatch.setattr(small, "FLOAT32_FROM", 0)
    probabilities, search = results()
    monkeypatch.setattr(small, "FLOAT32_FROM", np.inf)
    expected, exact_search = results()
    np.testing.assert_allclose(probabilities, expected, atol=0.02)
    assert search.best_score_ == pytest.approx(exact_search.best_score_, abs=1.5 / 900)

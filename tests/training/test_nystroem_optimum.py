"""The restricted optimum and its certificate, against Clarabel, scikit-learn and the exact fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from mercer import SVC, SVR, NystroemSVC, NystroemSVR
from mercer._training.nystroem import solving
from mercer._utils.samples import take
from mercer.kernels import (
    RBF,
    BlockFunction,
    Chi2,
    Columns,
    FeatureFunction,
    Laplacian,
    Linear,
    Normalized,
    Polynomial,
    Spectrum,
    Subsequence,
)

from reference import solve_qp
from samples import blobs, mostly_zero, wave


@pytest.fixture(params=["dual", "primal"])
def method(request, monkeypatch):
    """Run a test as small problems are solved, and again as large ones are."""
    if request.param == "primal":
        monkeypatch.setattr(solving, "are_small", lambda layout, *_: layout.sizes < 0)
    return request.param


def restricted_problem(model, X, y, weights=1.0):
    """Return the fitted function's objective, and Clarabel's optimum on the same components."""
    kernel, points = model.kernel_, model.components_
    values, vectors = np.linalg.eigh(kernel(points))
    kept = values > 1e-13 * values[-1]
    features, costs = (
        kernel(X, points) @ (vectors[:, kept] / np.sqrt(values[kept])),
        model.C * weights,
    )
    gram, costs, size = features @ features.T, costs * np.ones(len(y)), len(y)
    if hasattr(model, "classes_"):
        signs = np.where(y == model.classes_[1], 1.0, -1.0)
        losses = np.maximum(1 - signs * model.decision_function(X), 0)
        qp = gram * np.outer(signs, signs), -np.ones(size), signs[None], [0], 0 * costs, costs
    else:
        losses, both = (
            np.maximum(np.abs(y - model.predict(X)) - model.epsilon, 0),
            np.tile(costs, 2),
        )
        sides, linear = np.repeat([1.0, -1.0], size), model.epsilon - np.concatenate([y, -y])
        qp = (
            np.tile(gram, (2, 2)) * np.outer(sides, sides),
            linear,
            sides[None],
            [0],
            0 * both,
            both,
        )
    return model.functions_[0].norm() ** 2 / 2 + costs @ losses, -solve_qp(*qp)[1]


def assert_certified(model, X, y, weights=1.0):
    objective, optimum = restricted_problem(model, X, y, weights)
    certificate, slack = model.certificate_, 1e-7 * optimum + 1e-9
    assert certificate.primal_objective == pytest.approx(objective, abs=slack)
    assert certificate.dual_objective - slack <= optimum <= certificate.primal_objective + slack
    return objective / optimum - 1


@pytest.mark.parametrize("tol", [1e-3, 1e-8])
@pytest.mark.parametrize("seed", range(12))
def test_the_certificate_holds_the_optimum_on_the_components(seed, tol, method):
    rng = np.random.default_rng(seed)
    kind, (X, y) = (
        (NystroemSVR, wave(150, 3, seed)) if seed % 2 else (NystroemSVC, blobs(75, 2, 3, 2, seed))
    )
    weights = rng.choice([0, 0.5, 1, 3], len(y)) if seed % 3 else np.ones(len(y))
    settings = {"C": 10 ** rng.uniform(-2, 3), "gamma": 10 ** rng.uniform(-1, 1), "tol": tol}
    model = kind(**settings, n_components=int(rng.integers(1, 40)), random_state=seed)
    excess = assert_certified(model.fit(X, y, weights), X, y, weights)
    assert model.certificate_.converged
    assert excess <= tol + 1e-7 if method == "primal" else model.certificate_.kkt_gap <= tol
    assert len(model.components_) <= model.n_components
    assert all((X[weights > 0] == point).all(axis=1).any() for point in model.components_)


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_the_certificate_of_a_stopped_fit_holds_too(steps, method):
    X, y = blobs(75, 2, 3, 2)
    with pytest.warns(ConvergenceWarning, match="relative duality gap .* max_iter"):
        model = NystroemSVC(n_components=20, C=30, max_iter=steps, random_state=0).fit(X, y)
    assert not model.certificate_.converged
    assert_certified(model, X, y)


@pytest.mark.parametrize(
    ("ours", "exact", "data"),
    [
        (NystroemSVC(C=3), SVC(C=3), blobs(60, 2, 2, 2)),
        (NystroemSVC(class_weight={1: 3}), SVC(class_weight={1: 3}), blobs(30, 4, 3, 2)),
        (NystroemSVC(multi_class="ovr"), SVC(multi_class="ovr"), blobs(30, 4, 3, 2)),
        (NystroemSVC(kernel="poly", coef0=1), SVC(kernel="poly", coef0=1), blobs(60, 2, 2, 2)),
        (NystroemSVR(C=5), SVR(C=5), wave(120)),
        (NystroemSVR(epsilon=0), SVR(epsilon=0), wave(120, 4)),
    ],
    ids=str,
)
def test_with_every_row_as_a_component_it_is_the_exact_fit(ours, exact, data, method):
    (X, y), shape = (
        data,
        {"decision_function_shape": "ovo"} if getattr(ours, "multi_class", "") == "ovo" else {},
    )
    ours.set_params(n_components=len(y), tol=1e-10, **shape).fit(X, y)
    exact.set_params(tol=1e-10, **shape).fit(X, y)
    values = [getattr(each, "decision_function", each.predict)(X) for each in (ours, exact)]
    np.testing.assert_allclose(*values, atol=1e-4)
    optimum = exact.certificate_.dual_objective
    assert ours.certificate_.dual_objective == pytest.approx(optimum, rel=1e-8)
    assert not hasattr(ours, "validation_curve_")


def test_a_large_problem_is_a_linear_svm_on_the_nystroem_features():
    X, y = blobs(6000, 2, 4, 3)
    model = NystroemSVC(n_components=30, gamma=0.1, tol=1e-7, random_state=0).fit(X, y)
    factor = np.linalg.cholesky(rbf_kernel(model.components_, gamma=0.1))
    features = np.linalg.solve(factor, rbf_kernel(model.components_, X, gamma=0.1)).T
    theirs = svm.SVC(kernel="linear", tol=1e-5).fit(features, y).decision_function(features)
    assert len(y) > solving.LARGEST_SMALL
    np.testing.assert_allclose(model.decision_function(X), theirs, atol=0.01)


def texts(size):
    rng = np.random.default_rng(0)
    y = np.arange(size) % 2
    return ["".join(rng.choice([*"abcdé"[label:]], rng.integers(0, 12))) for label in y], y


def table():
    words, y = texts(120)
    return pd.DataFrame({"word": words, "size": y + wave(120)[0][:, 0]}), y


def positive():
    X, y = blobs(60, 2, 3, 2)
    return np.abs(X), y


KERNELS = {
    "sum": (RBF(0.5) + 0.1 * Linear(), positive),
    "product": (Laplacian(0.5) * Polynomial(2, 0.1, 1), positive),
    "chi2": (Chi2(), positive),
    "low rank": (Linear(), positive),
    "python": (BlockFunction(lambda A, B: rbf_kernel(A, B, gamma=0.5)), positive),
    "feature function": (FeatureFunction(np.cos), positive),
    "sparse": (
        RBF(0.3),
        lambda: (sparse.csr_array(mostly_zero(120, 3000, 0.003)[0]), np.arange(120) % 2),
    ),
    "spectrum": (Normalized(Spectrum(3)), lambda: texts(120)),
    "subsequence": (Subsequence(2), lambda: texts(120)),
    "table": (Columns(Spectrum(2), "word") + Columns(RBF(1), "size"), table),
}


@pytest.mark.parametrize("name", KERNELS)
def test_any_semidefinite_kernel_will_do(name, method):
    kernel, (X, y) = KERNELS[name][0], KERNELS[name][1]()
    model = NystroemSVC(kernel=kernel, n_components=24, tol=1e-6, random_state=0).fit(X, y)
    assert assert_certified(model, X, y) < 1e-5
    assert model.predict(take(X, np.arange(3))).shape == (3,)


def test_a_precomputed_kernel_gives_what_its_function_gives(method):
    X, y = blobs(50, 3, 3, 2)
    gram, settings = rbf_kernel(X, gamma=0.3), {"n_components": 6, "tol": 1e-9, "random_state": 0}
    stored = NystroemSVC(kernel="precomputed", **settings).fit(gram, y)
    computed = NystroemSVC(gamma=0.3, **settings).fit(X, y)
    assert {*map(tuple, X[stored.components_])} == {*map(tuple, computed.components_)}
    np.testing.assert_allclose(
        stored.decision_function(gram), computed.decision_function(X), atol=1e-3
    )


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
def test_a_class_without_weight_is_never_predicted(multi_class, method):
    X, y = blobs(60, 4, 2)
    model = NystroemSVC(n_components=20, multi_class=multi_class, probability=True, random_state=0)
    model.fit(X, y, (y % 2).astype(float))
    assert set(model.predict(X)) == {1, 3}
    assert model.certificate_.converged
    assert model.predict_proba(X)[:, ::2].max() < 0.1


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (np.zeros((40, 2)), np.arange(40.0)),
        (wave(40)[0], np.full(40, 7.0)),
        (wave(40)[0], np.zeros(40)),
        (np.repeat([[0.0], [1.0]], 20, axis=0), np.repeat([1e6, 1e6 + 1], 20)),
    ],
    ids=["equal rows", "constant target", "zero target", "large offset"],
)
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_degenerate_data_gives_the_exact_fit(X, y, kernel, method):
    model = NystroemSVR(kernel=kernel, n_components=10, tol=1e-7, random_state=0).fit(X, y)
    exact = SVR(kernel=kernel, tol=1e-7).fit(X, y).certificate_.primal_objective
    assert model.certificate_.primal_objective == pytest.approx(exact, rel=1e-6, abs=1e-5)


@pytest.mark.parametrize("cache_size", [None, 0.2])  # the features of all rows, or of a few classes
def test_many_pairs_on_a_full_basis_are_the_exact_fit(cache_size):
    X, y = blobs(240, 12, 5)
    settings = {"C": 3, "gamma": 0.3, "decision_function_shape": "ovo"}
    model = NystroemSVC(n_components=240, cache_size=cache_size, **settings).fit(X, y)
    expected = svm.SVC(tol=1e-9, **settings).fit(X, y).decision_function(X)
    assert model.certificate_.converged
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-5)

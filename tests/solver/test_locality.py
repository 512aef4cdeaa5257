"""Narrow kernels: skipped tiles and spatial working sets change the time, and not the answer."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold

from mercer import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM, QuantileSVR
from mercer._evaluators import locality
from mercer._evaluators.tiling import local_product, local_symmetric_product
from mercer._loops.points import one_function
from mercer._solver import dual, solve
from mercer._utils.threads import ALONE
from mercer.kernels import RBF, Laplacian, Matern
from mercer.kernels._base import evaluator_for

from reference import (
    assert_converged,
    assert_optimal,
    decision_values,
    full_coef,
    gram,
    judge,
    labels_by_formula,
    solve_qp,
)

NARROW = {"gamma": 8.0, "cache_size": 0.5}  # a cache that holds a working set of 256


def field(size=1500, classes=2, seed=0):
    """Points on a wide square, with a target that changes within each unit of it."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, np.sqrt(size) / 2, (size, 2))
    target = np.sin(3 * X[:, 0]) * np.cos(2 * X[:, 1]) + 0.3 * rng.normal(size=size)
    return X, target, np.digitize(target, np.quantile(target, np.arange(1, classes) / classes))


@pytest.fixture
def ran(monkeypatch):
    """Send small problems the way of large ones, and count what that takes them through."""
    monkeypatch.setattr(solve.SizeLimits, "of", lambda *_: solve.SizeLimits(0, 0))
    monkeypatch.setattr(locality, "FEWEST_POINTS", 0)
    counts = Counter()

    def watch(owner, name, label):
        original = getattr(owner, name)

        def watched(*args):
            counts[label] += 1
            return original(*args)

        monkeypatch.setattr(owner, name, watched)

    watch(dual.BoxDual, "solve_blocks", "blocks")
    watch(dual.JointDual, "solve_blocks", "blocks")
    watch(locality.Locality, "apply", "skipping")
    return counts


ESTIMATORS = [
    (SVC(C=10), 2),
    (SVC(C=10, tol=1e-9), 2),
    (SVC(C=np.inf), 2),
    (SVC(C=10, shrinking=False, class_weight={0: 3}), 2),
    (SVC(C=10, cache_size=2), 3),
    (SVC(C=10, multi_class="ovr"), 3),
    (SVC(C=10, multi_class="crammer_singer"), 3),
    (NuSVC(nu=0.3), 2),
    (SVR(C=3), 0),
    (NuSVR(C=3), 0),
    (QuantileSVR(quantile=0.8, C=3), 0),
    (OneClassSVM(nu=0.1), 0),
]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("estimator", "classes"), ESTIMATORS, ids=str)
def test_every_formulation_reaches_its_optimum(estimator, classes, weighted, ran):
    X, target, labels = field(classes=max(classes, 2))
    y = labels if classes else target
    weights = np.random.default_rng(1).integers(0, 4, len(X)).astype(float) if weighted else None
    model = clone(estimator).set_params(**NARROW).fit(X, y, sample_weight=weights)
    assert ran["blocks"]
    assert ran["skipping"]
    if weighted and np.isinf(getattr(model, "C", 1)):
        X, y, weights = X[weights > 0], y[weights > 0], None
        model = clone(model).fit(X, y)
    assert_converged(model, X, y, weights)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "kernel", [RBF(gamma=8.0), Laplacian(gamma=12.0), Matern(0.1), Matern(0.08, 0.5)], ids=repr
)
def test_the_objective_is_clarabels(kernel, layout, ran):
    X, _, y = field(900)
    sign, K = 2.0 * y - 1, kernel(X, X)
    _, minimum = solve_qp(
        sparse.csc_array(np.where(K > 1e-18, K, 0)),
        -sign,
        np.ones((1, len(y))),
        [0],
        np.minimum(5 * sign, 0),
        np.maximum(5 * sign, 0),
    )
    model = SVC(C=5, kernel=kernel, tol=1e-6, cache_size=0.3).fit(layout(X), y)
    assert ran["blocks"]
    np.testing.assert_allclose(model.certificate_.dual_objective, -minimum, rtol=1e-9)
    assert abs(model.dual_coef_.sum()) <= 1e-13 * np.abs(model.dual_coef_).sum()


def test_the_model_does_not_depend_on_the_threads(ran):
    X, _, y = field(3000)
    one, many = (SVC(C=10, n_jobs=n, **NARROW).fit(X, y) for n in (1, 5))
    assert ran["blocks"]
    np.testing.assert_array_equal(one.dual_coef_, many.dual_coef_)
    np.testing.assert_array_equal(one.decision_function(X), many.decision_function(X))


def test_max_iter_holds_across_blocks(ran):
    X, _, y = field()
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SVC(C=10, max_iter=1500, **NARROW).fit(X, y)
    assert ran["blocks"]
    assert model.n_iter_[0] <= 1500
    assert judge(model, X, y).gap <= model.certificate_.kkt_gap


def test_a_warm_start_and_probabilities(ran):
    X, _, y = field()
    model = SVC(C=1, warm_start=True, probability=True, random_state=0, **NARROW).fit(X, y)
    assert_optimal(model.set_params(C=10).fit(X, y), X, y)
    assert ran["blocks"]
    whole = SVC(C=10, kernel=RBF(gamma=8.0) * 1.0, probability=True, random_state=0)
    np.testing.assert_allclose(model.predict_proba(X), whole.fit(X, y).predict_proba(X), atol=0.01)


def test_a_search_scores_as_separate_fits_do(ran):
    X, _, y = field()
    cv, options = KFold(3), {"tol": 1e-7, "cache_size": 1}
    search = SVCCV(Cs=[1, 10], gammas=[8.0], cv=cv, **options).fit(X, y)
    assert ran["blocks"]
    plain = GridSearchCV(SVC(gamma=8.0, **options), {"C": [1, 10]}, cv=cv).fit(X, y)
    np.testing.assert_allclose(*(s.cv_results_["mean_test_score"] for s in (search, plain)))


def test_the_certificate_covers_skipped_values_that_nearly_reach_their_bound(ran, monkeypatch):
    """Each class lies just out of the other's reach, so the worst pair loses all that it can."""
    monkeypatch.setattr(locality, "FLOOR64", -12.0)
    monkeypatch.setattr(locality, "LARGEST_SHARE", 0.99)
    rng, y = np.random.default_rng(0), np.repeat([0, 1], 256)
    X = 1e-4 * rng.normal(size=(512, 2)) + np.outer(y, [np.sqrt(12.2 * np.log(2)), 0])
    model = SVC(gamma=1.0, tol=2e-3).fit(X, y)
    assert ran["skipping"]
    gap, allowance = judge(model, X, y).gap, 2 * 2.0**-12 * np.abs(model.dual_coef_).sum()
    assert 0.4 * allowance < gap <= model.certificate_.kkt_gap <= model.tol


@pytest.mark.parametrize("classes", [2, 4])
def test_predictions_are_the_formula_whatever_the_batch(classes, ran):
    X, _, y = field(classes=classes)
    model = SVC(C=10, gamma=8.0, decision_function_shape="ovo").fit(X, y)
    queries = np.r_[field(seed=1)[0], X[:50] + 30, [[1e9, -1e9]]]
    ran.clear()
    values = model.decision_function(queries).reshape(len(queries), -1)
    assert ran["skipping"]
    expected = decision_values(model, X, y, queries)
    np.testing.assert_allclose(values, expected, atol=1e-13 * np.abs(model.dual_coef_).sum())
    np.testing.assert_array_equal(model.predict(queries), labels_by_formula(model, X, y, queries))
    for rows in (slice(7, 16), slice(100, 165), slice(None, None, -3)):
        part = model.decision_function(queries[rows])
        np.testing.assert_array_equal(part.reshape(len(part), -1), values[rows])
    rounding = 1e-16 * np.abs(model.dual_coef_).sum()  # a few rows are summed in another order
    alone = model.decision_function(queries[-2:]).reshape(2, -1)
    np.testing.assert_allclose(alone, values[-2:], rtol=0, atol=rounding)


def test_labels_a_hair_from_the_boundary(ran):
    X, _, y = field()
    model = SVC(C=10, gamma=8.0).fit(X, y)
    near, far = X[:700].copy(), X[-700:].copy()
    side = model.predict(near)
    for _ in range(32):
        middle = (near + far) / 2
        same = labels_by_formula(model, X, y, middle) == side
        near[same], far[~same] = middle[same], middle[~same]
    points = np.r_[near, far]
    np.testing.assert_array_equal(model.predict(points), labels_by_formula(model, X, y, points))


def test_a_function_with_no_intercept_keeps_its_far_tail(ran):
    """Crammer-Singer picks a class there by terms that are all below the floor."""
    X, _, y = field(classes=3)
    model = SVC(gamma=8.0, multi_class="crammer_singer").fit(X, y)
    far = np.c_[np.linspace(-6, -3, 200), X[:200, 1]]
    expected = gram(model, far, X) @ full_coef(model, len(X)).T
    assert 0 < np.abs(expected).max() < 2.0**-56
    np.testing.assert_allclose(model.decision_function(far), expected, rtol=1e-9)


@given(
    seed=st.integers(0, 2**16),
    size=st.integers(1, 400),
    width=st.integers(1, 12),
    spread=st.sampled_from([1e-3, 1.0, 4.0, 30.0, 1e4]),
    kernel=st.sampled_from(
        [RBF(gamma=1.0), Laplacian(gamma=3.0), *(Matern(0.3, nu) for nu in (0.5, 1.5, 2.5))]
    ),
    is_sparse=st.booleans(),
)
def test_only_values_below_the_floor_are_skipped(seed, size, width, spread, kernel, is_sparse):
    rng = np.random.default_rng(seed)
    X = spread * rng.normal(size=(size, width)) * (rng.random((size, width)) < 0.6)
    exact = evaluator_for(kernel, sparse.csr_array(X) if is_sparse else X, "cpu")
    everyone, coef = np.arange(size), rng.uniform(0.5, 1, size)
    K = kernel(X, X)
    for evaluator in filter(None, (exact, exact.float32)):
        local = evaluator.locality
        columns = local.columns(everyone, one_function(coef))
        found = [local_product(local, local.rows(everyone), local, columns, ALONE)[0]]
        allowed = coef.sum() * 2**local.formula.floor + 1e-11 * K @ coef
        if evaluator is exact:
            found.append(local_symmetric_product(local, everyone, coef, ALONE))
        else:
            allowed += ((evaluator.error + evaluator.error[:, None]) * K) @ coef
        assert np.all(np.abs(found - K @ coef) <= allowed)


def test_a_wide_kernel_skips_nothing(ran):
    X, _, y = field()
    assert_optimal(SVC(gamma=0.05).fit(X, y), X, y)
    assert not ran

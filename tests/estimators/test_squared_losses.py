"""The squared hinge and the squared epsilon-insensitive loss."""

import pickle

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut
from sklearn.svm import LinearSVC

import mercer
from mercer import SVC, SVCCV, SVR, SVRCV, NystroemSVC, NystroemSVR
from mercer._solver import spatial
from mercer.kernels import RBF, Laplacian, Linear

from reference import full_coef, functions, gram, slopes, solve_qp

HINGE, TUBE = {"loss": "squared_hinge"}, {"loss": "squared_epsilon_insensitive"}


def classes(size, count=2, width=5):
    shape = {"n_features": width, "n_informative": min(width, 4), "n_redundant": 0}
    return make_classification(size, n_classes=count, flip_y=0.1, random_state=0, **shape)


def numbers(size):
    X, y = make_friedman1(size, 5, noise=1, random_state=0)
    return X, y / y.std()


def by_formula(model, X, y, weights=None):
    """Yield each subproblem's KKT gap, its two objectives, and its statement for a QP solver."""
    K, epsilon = gram(model, X, X), getattr(model, "epsilon", 0.0)
    for rows, target, coef, offset, lower, upper in functions(model, y, weights):
        costs, own = np.maximum(upper, -lower), K[np.ix_(rows, rows)]
        ridges = 1 / (2 * np.where(costs > 0, costs, np.inf))
        box = np.where(lower < 0, -np.inf, 0), np.where(upper > 0, np.inf, 0)
        assert np.all((box[0] <= coef) & (coef <= box[1]))
        assert abs(coef.sum()) <= 1e-9 * np.abs(coef).sum()
        scores = own @ coef
        gap = np.subtract(*slopes(target - scores - ridges * coef, coef, *box, epsilon))
        errors = target - scores - offset
        loss = upper @ (errors - epsilon).clip(0) ** 2 - lower @ (-errors - epsilon).clip(0) ** 2
        dual = target @ coef - epsilon * np.abs(coef).sum() - coef @ (scores + ridges * coef) / 2
        yield gap, dual, coef @ scores / 2 + loss, (own + np.diag(ridges), target, *box)


def assert_certified(model, X, y, weights=None):
    gaps, duals, primals, _ = zip(*by_formula(model, X, y, weights), strict=True)
    certificate = model.certificate_
    assert certificate.converged
    assert max(gaps) - 1e-10 <= certificate.kkt_gap <= model.tol
    assert certificate.dual_objective == pytest.approx(sum(duals), rel=1e-8)
    assert certificate.primal_objective == pytest.approx(sum(primals), rel=1e-8)


def clarabel_optimum(K, target, lower, upper, epsilon):
    """With coef = p - q for p, q >= 0."""
    P, q = np.block([[K, -K], [-K, K]]), epsilon - np.append(target, -target)
    signs, limits = np.repeat([1.0, -1.0], len(K)), np.append(upper, -lower)
    used = limits > 0
    nothing = np.zeros(used.sum())
    return -solve_qp(P[np.ix_(used, used)], q[used], [signs[used]], [0], nothing, limits[used])[1]


@pytest.mark.parametrize("kernel", ["linear", "rbf", Laplacian(0.3) + Linear()], ids=str)
@pytest.mark.parametrize("C", [0.01, 30])
@pytest.mark.parametrize(
    ("model", "data"),
    [
        (SVC(class_weight={0: 3}, **HINGE), classes(90, 3)),
        (SVR(epsilon=0.3, **TUBE), numbers(70)),
        (SVR(epsilon=0, **TUBE), numbers(70)),
    ],
    ids=["classes", "tube", "ridge"],
)
def test_matches_clarabel(either_solver, model, data, kernel, C):
    weights = np.linspace(0, 2, len(data[1]))
    model = clone(model).set_params(kernel=kernel, C=C, tol=1e-8).fit(*data, weights)
    assert_certified(model, *data, weights)
    epsilon, found = getattr(model, "epsilon", 0), by_formula(model, *data, weights)
    optimum = sum(clarabel_optimum(*problem, epsilon) for *_, problem in found)
    assert model.certificate_.dual_objective == pytest.approx(optimum, rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "width"), [(400, 5), (400, 200), (1500, 5), (5300, 60)])
def test_each_size_of_problem_is_certified(size, width):
    X, y = classes(size, width=width)
    assert_certified(SVC(**HINGE).fit(X, y), X, y)
    assert_certified(SVR(**TUBE).fit(X, X[:, 0] + y), X, X[:, 0] + y)


@pytest.mark.parametrize("model", [SVC(**HINGE), SVR(**TUBE)], ids=str)
def test_distant_blocks_of_a_narrow_kernel(model, monkeypatch):
    several, squares = [], spatial.SpatialIterate._squares
    monkeypatch.setattr(
        spatial.SpatialIterate, "_squares", lambda *given: several.append(1) or squares(*given)
    )
    random = np.random.default_rng(0)
    X, y = random.uniform(0, 40, (5500, 2)), random.integers(2, size=5500)
    assert_certified(clone(model).set_params(gamma=3, cache_size=2).fit(X, y), X, y)
    assert several


def test_copies_of_a_row_share_its_coefficient():
    X, y = (np.concatenate([each] * 3) for each in classes(700))
    weights = np.random.default_rng(0).uniform(0.5, 2, 2100)
    assert_certified(SVC(**HINGE).fit(X, y, weights), X, y, weights)


def test_one_against_the_rest_is_liblinear_with_a_free_intercept():
    X, y = classes(150, 3)
    theirs = LinearSVC(intercept_scaling=1e3, dual=False, tol=1e-12, max_iter=10**5).fit(X, y)
    ours = SVC(kernel="linear", multi_class="ovr", tol=1e-9, **HINGE).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


def test_a_hard_margin_is_the_same_under_either_loss():
    X, y = classes(40)
    expected = SVC(C=np.inf).fit(X, y).dual_coef_
    np.testing.assert_array_equal(SVC(C=np.inf, **HINGE).fit(X, y).dual_coef_, expected)


@pytest.mark.parametrize("unit", [1e-8, 1e12])
def test_the_function_scales_with_the_target(unit):
    X, y = numbers(200)
    expected = SVR(tol=1e-8, **TUBE).fit(X, y).predict(X)
    model = SVR(epsilon=0.1 * unit, tol=1e-8 * unit, **TUBE).fit(X, unit * y)
    np.testing.assert_allclose(model.predict(X) / unit, expected, atol=1e-6)


@pytest.mark.parametrize("cv", [KFold(3), LeaveOneOut()], ids=["folds", "one out"])
@pytest.mark.parametrize("C", [0.02, 5.0])
def test_a_search_scores_as_separate_fits_do(cv, C):
    X, y = classes(70)
    theirs = GridSearchCV(SVC(gamma=0.2, **HINGE), {"C": [C]}, cv=cv).fit(X, y)
    ours = SVCCV(Cs=[C], gammas=[0.2], cv=cv, **HINGE).fit(X, y)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    (X, y), options = numbers(50), {"cv": cv, "scoring": "neg_mean_squared_error"}
    theirs = GridSearchCV(SVR(gamma=1, **TUBE), {"C": [C]}, **options).fit(X, y)
    ours = SVRCV(Cs=[C], gammas=[1], epsilons=[0.1], **TUBE, **options).fit(X, y)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, rel=1e-3)


@pytest.mark.parametrize(
    ("model", "data"), [(SVC(**HINGE), classes(900)), (SVR(**TUBE), numbers(900))], ids=["c", "r"]
)
def test_shards_reach_the_optimum(local_client, model, data):
    parts = da.from_array(data[0], chunks=(300, -1))
    fitted = mercer.distributed.fit(clone(model), parts, data[1], client=local_client)
    assert_certified(fitted, *data)


@pytest.mark.parametrize("size", [300, 6000])
@pytest.mark.parametrize("is_classifier", [True, False])
def test_a_fixed_basis_reaches_its_own_optimum(size, is_classifier):
    X, y = classes(size) if is_classifier else numbers(size)
    kind, loss = (NystroemSVC, HINGE) if is_classifier else (NystroemSVR, TUBE)
    model = kind(n_components=12, kernel=RBF(0.3), tol=1e-6, random_state=0, **loss).fit(X, y)
    factor = np.linalg.cholesky(model.kernel(model.components_))
    features = np.linalg.solve(factor, model.kernel(model.components_, X)).T
    exact = (SVC if is_classifier else SVR)(kernel="linear", tol=1e-6, **loss).fit(features, y)
    assert model.certificate_.converged
    expected = exact.certificate_.primal_objective
    assert model.certificate_.primal_objective == pytest.approx(expected, rel=2e-6)
    assert model.certificate_.dual_objective <= expected * (1 + 1e-12)


def test_a_stopped_fit_has_the_best_intercept_and_true_bounds(either_solver):
    X, y = numbers(300)
    with pytest.warns(ConvergenceWarning):
        model = SVR(epsilon=0, max_iter=20, **TUBE).fit(X, y + 5)
    assert np.mean(model.predict(X)) == pytest.approx(np.mean(y + 5))
    ((_, dual, primal, _),) = by_formula(model, X, y + 5)
    certificate = model.certificate_
    assert (certificate.dual_objective, certificate.primal_objective) == pytest.approx(
        (dual, primal)
    )


def test_a_warm_start_takes_the_other_loss(either_solver):
    X, y = classes(200)
    model = SVC(warm_start=True).fit(X, y)
    assert_certified(model.set_params(**HINGE).fit(X, y), X, y)
    assert np.abs(full_coef(model.set_params(loss="hinge").fit(X, y), 200)).max() == 1


def test_a_checkpoint_is_of_one_loss(tmp_path):
    X, y = classes(60)
    SVC().fit(X, y, checkpoint=tmp_path / "fit")
    with pytest.raises(ValueError, match="checkpoint"):
        SVC(**HINGE).fit(X, y, checkpoint=tmp_path / "fit")


def test_files_and_pickles_keep_the_loss(tmp_path):
    X, y = classes(60)
    mercer.save(model := SVC(probability=True, **HINGE).fit(X, y), path := tmp_path / "m.mercer")
    assert b"format=3" in path.read_bytes()
    for other in (mercer.load(path), pickle.loads(pickle.dumps(model))):
        assert other.loss == "squared_hinge"
        np.testing.assert_array_equal(other.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    "model", [SVC(multi_class="crammer_singer", **HINGE), SVC(**TUBE), SVR(**HINGE)], ids=str
)
def test_a_loss_that_does_not_apply_is_refused(model):
    with pytest.raises(ValueError, match="'loss' parameter"):
        model.fit(*classes(30))

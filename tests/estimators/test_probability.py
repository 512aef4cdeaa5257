import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

import mercer
from mercer import SVC, NuSVC
from mercer._estimators.fitting import calibrating_as_libsvm
from mercer._model.output import _couple

from samples import blobs, statlog

METHODS = ["ovo", "ovr", "crammer_singer"]
CLASSIFIERS = [SVC(multi_class=method) for method in METHODS] + [NuSVC(nu=0.6)]


def calibrated(model, **params):
    return clone(model).set_params(**{"probability": True, "random_state": 0} | params)


@pytest.mark.parametrize("plain", CLASSIFIERS, ids=str)
@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_change_nothing_else_and_repeat(either_solver, plain, classes):
    X, y = blobs(600, classes)
    model, plain = calibrated(plain).fit(X, y), clone(plain).fit(X, y)
    np.testing.assert_array_equal(model.decision_function(X), plain.decision_function(X))
    p = model.predict_proba(X)
    np.testing.assert_allclose(p.sum(axis=1), 1)
    np.testing.assert_allclose(model.predict_log_proba(X), np.log(p))
    np.testing.assert_array_equal(calibrated(plain, n_jobs=3).fit(X, y).predict_proba(X), p)
    assert not np.array_equal(calibrated(plain, random_state=1).fit(X, y).predict_proba(X), p)


@pytest.mark.parametrize("plain", CLASSIFIERS, ids=str)
def test_two_points(plain):
    X = [[-2.0], [2.0]]
    p = calibrated(plain).fit(X, [0, 1]).predict_proba(X)
    assert p[0, 0] > 0.6 < p[1, 1]


@given(
    st.sampled_from(METHODS),
    st.lists(st.integers(1, 12), min_size=2, max_size=4),
    st.integers(0, 99),
)
def test_tiny_classes_of_noise(method, sizes, seed):
    rng = np.random.default_rng(seed)
    y = np.arange(len(sizes)).repeat(sizes)
    model = calibrated(SVC(multi_class=method)).fit(rng.normal(size=(len(y), 2)), y)
    grid = rng.normal(size=(50, 2))
    p = model.predict_proba(grid)
    assert np.all(p > 0)
    np.testing.assert_allclose(p.sum(axis=1), 1)
    if len(sizes) == 2:
        assert np.all(np.diff(p[model.decision_function(grid).argsort(), 1]) >= -1e-15)


@pytest.mark.parametrize("method", METHODS)
def test_calibration_uses_unseen_rows_and_their_weights(method):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 20)), np.arange(600) % 4
    model = calibrated(SVC(multi_class=method, C=100)).fit(X, y, np.array([0, 1, 1, 2])[y])
    assert model.score(X[y > 0], y[y > 0]) == 1  # learnt by heart, which must earn no confidence
    np.testing.assert_allclose(model.predict_proba(X).mean(axis=0), [0, 0.25, 0.25, 0.5], atol=0.05)
    assert np.quantile(model.predict_proba(X).max(axis=1), 0.9) < 0.7


def test_coupling_solves_its_problem():
    chances = np.random.default_rng(0).uniform(0.05, 0.95, 6)
    r = np.zeros((4, 4))
    r[np.triu_indices(4, 1)] = chances
    r += np.tril(1 - r.T, -1)
    total = {"type": "eq", "fun": lambda p: p.sum() - 1}
    best = optimize.minimize(
        lambda p: np.sum((r.T * p[:, None] - r * p) ** 2),
        np.full(4, 0.25),
        constraints=total,
        tol=1e-14,
    )
    np.testing.assert_allclose(_couple(chances[None])[0], best.x, atol=1e-6)


def test_availability():
    X, y = blobs()
    model = SVC().fit(X, y)
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=False"):
        model.set_params(probability=True).predict_proba(X)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("name", "C", "gamma"), [("dna", 8, 2**-6), ("satimage", 16, 1)])
def test_log_loss_against_libsvm(shared_data, name, C, gamma):
    X, y, X_test, y_test = statlog(shared_data, name)
    params = {"C": C, "gamma": gamma, "probability": True, "random_state": 0}
    theirs = svm.SVC(**params).fit(X, y)
    ours = SVC(**params).fit(X, y)
    assert log_loss(y_test, ours.predict_proba(X_test)) <= 1.02 * log_loss(
        y_test, theirs.predict_proba(X_test)
    )
    np.testing.assert_allclose(np.median(ours.probA_ / theirs.probA_), 1, atol=0.1)


@pytest.mark.parametrize("method", ["ovo", "ovr"])
@pytest.mark.parametrize("light", [0.05, 1e-3])
def test_a_class_that_never_reaches_its_margin_is_still_likely_on_its_own_rows(method, light):
    X, y = np.array([0, 1, 2, 10, 11, 12, 20, 21, 22.0])[:, None], np.repeat([0, 1, 2], 3)
    model = calibrated(SVC(multi_class=method, class_weight={0: light, 1: 20, 2: 0.6}))
    p = model.fit(X, y).predict_proba(X)
    assert p[:3].argmax(axis=1).tolist() == [0, 0, 0]
    if method == "ovo":
        np.testing.assert_array_equal(p.argmax(axis=1), y)
        assert p[0, 0] > 0.6


@pytest.mark.parametrize("method", METHODS)
def test_a_tiny_c_does_not_flatten_the_probabilities(method):
    X, y = blobs(30, 3, spread=0.1)
    p = calibrated(SVC(multi_class=method, C=1e-3)).fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(p.argmax(axis=1), y)
    assert p.max(axis=1).mean() > 0.6


def clusters(classes, each, seed, apart):
    centres = np.random.default_rng(0).normal(0, apart, (classes, 16))
    y = np.arange(classes * each) % classes
    return centres[y] + np.random.default_rng(seed).normal(size=(y.size, 16)), y


@pytest.mark.parametrize(
    "model", [SVC(), SVC(multi_class="ovr"), mercer.NystroemSVC(n_components=100)], ids=repr
)
@pytest.mark.parametrize(("classes", "each"), [(3, 100), (12, 30), (60, 25)])
def test_the_mean_confidence_is_the_accuracy(model, classes, each):
    new, truth = clusters(classes, 1800 // classes, 99, 1.0)
    excess = []
    for seed in range(1, 4):
        fitted = calibrated(model).fit(*clusters(classes, each, seed, 1.0))
        excess.append(fitted.predict_proba(new).max(axis=1).mean() - fitted.score(new, truth))
    assert abs(np.mean(excess)) < 0.03


@pytest.mark.parametrize(("classes", "each"), [(3, 2), (3, 7), (10, 3), (4, 40)])
@pytest.mark.parametrize("apart", [0, 0.4, 1.5])
@pytest.mark.parametrize("copies", [1, 4])
def test_sharpening_does_no_harm_with_few_rows(classes, each, apart, copies):
    (new, truth), losses = clusters(classes, 60, 99, apart), []
    for seed in range(1, 9):
        X, y = (np.repeat(a, copies, axis=0) for a in clusters(classes, each, seed, apart))
        groups = np.arange(y.size) // copies
        models = calibrated(SVC()), calibrating_as_libsvm(calibrated(SVC()))
        found = (model.fit(X, y, groups=groups).predict_proba(new) for model in models)
        losses.append([-np.log(p[np.arange(truth.size), truth]).mean() for p in found])
    sharpened, plain = np.mean(losses, axis=0)
    assert sharpened < 1.03 * plain

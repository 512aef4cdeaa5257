"""Float32 never shows."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.model_selection import StratifiedKFold, cross_val_score

from mercer import SVC, SVR, SearchCV

from reference import assert_optimal, decision_values, labels_by_formula
from samples import blobs, wave

X, y = blobs(3000, width=4, spread=1.5)
CASES = {
    "plain": (X, {}),
    "tight": (X, {"tol": 1e-9}),
    "large C": (X, {"C": 1e5, "gamma": 0.02}),
    "large gamma": (X, {"gamma": 300.0, "C": 10}),
    "far from the origin": (X + 1e7, {"gamma": 0.3}),
    "far and sparse": (sparse.csr_array(X + 1e5), {"gamma": 0.3}),
    "two far clusters": (X + 1e6 * (np.arange(3000) % 2)[:, None], {"gamma": 0.3}),
    "far and linear": (X + 300, {"kernel": "linear"}),
    "huge values": (10 * X, {"kernel": "poly", "gamma": 1.0, "degree": 2, "C": 0.01}),
    "tiny values": (1e-25 * X, {}),
    "huge inputs": (1e25 * X, {}),
    "one outlier": (np.r_[X[:-1], [[1e9] * 4]], {"gamma": 0.3}),
    "float32 input": ((X + 100).astype(np.float32), {"C": 100}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_gap_and_the_predictions_are_those_of_float64(case):
    data, params = CASES[case]
    model = SVC(**params).fit(data, y)
    assert_optimal(model, data, y)
    expected = decision_values(model, data, y, data)[:, 0]
    scale = np.abs(model.dual_coef_).sum() * model.kernel_.diag(data).max()
    np.testing.assert_allclose(model.decision_function(data), expected, atol=1e-13 * scale)
    np.testing.assert_array_equal(model.predict(data), expected >= 0)


@pytest.mark.parametrize("shift", [0, 1e6])
def test_regression_on_a_target_far_from_zero(shift):
    data, target = wave(3000)
    model = SVR(C=30).fit(data, target + shift)
    assert_optimal(model, data, target + shift)
    expected = decision_values(model, data, target, data)[:, 0]
    np.testing.assert_allclose(model.predict(data), expected, rtol=1e-13, atol=1e-9)


@pytest.mark.parametrize("classes", [2, 4])
def test_labels_a_hair_from_the_boundary(classes):
    data, labels = blobs(1500, classes, width=3)
    model = SVC(C=3).fit(data, labels)
    near, far = data[:700].copy(), data[-700:].copy()
    side = model.predict(near)
    for _ in range(28):  # bisect to within 1e-8, where float32 is blind
        middle = (near + far) / 2
        same = labels_by_formula(model, data, labels, middle) == side
        near[same], far[~same] = middle[same], middle[~same]
    points = np.r_[near, far]
    expected = labels_by_formula(model, data, labels, points)
    np.testing.assert_array_equal(model.predict(points), expected)


def test_values_do_not_depend_on_the_batch():
    model = SVC().fit(X, y)
    whole = model.decision_function(X)
    for rows in (slice(7, 16), slice(100, 165), slice(None, None, -3)):
        np.testing.assert_array_equal(model.decision_function(X[rows]), whole[rows])
    rounding = 1e-16 * np.abs(model.dual_coef_).sum()  # a few rows are summed in another order
    np.testing.assert_allclose(model.decision_function(X[7:8]), whole[7:8], rtol=0, atol=rounding)


@pytest.mark.parametrize(("size", "classes", "width"), [(6000, 2, 5), (3000, 6, 5), (2400, 3, 400)])
@pytest.mark.parametrize("kernel", ["rbf", lambda A, B: (A @ B.T / A.shape[1] / 9 + 1) ** 2])
def test_the_model_does_not_depend_on_the_threads(size, classes, width, kernel):
    data, labels = blobs(size, classes, width, spread=2)
    one, many = (SVC(kernel=kernel, n_jobs=n, cache_size=30).fit(data, labels) for n in (1, 5))
    np.testing.assert_array_equal(one.dual_coef_, many.dual_coef_)
    np.testing.assert_array_equal(one.decision_function(data), many.decision_function(data))


def test_a_folds_values_are_not_float32s_noise(either_solver):
    data, labels = blobs(2400, 8, width=3)
    estimator, folds = SVC(kernel="poly", degree=2, gamma=1.0, C=0.1), StratifiedKFold(2)
    search = SearchCV(estimator, {"coef0": [1.0]}, cv=folds).fit(data + 20, labels)
    expected = cross_val_score(search.best_estimator_, data + 20, labels, cv=folds).mean()
    assert search.best_score_ == pytest.approx(expected, abs=1.5 / 2400)

"""Changing the import is all that a user of scikit-learn does."""

import json
import pickle
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score

import mercer
from mercer import SVC, SVR, Certificate
from mercer.kernels import RBF, Polynomial

from reference import dense
from samples import blobs, mostly_zero, wave


def assert_same_fit(ours, theirs):
    for name in ("support_", "n_support_", "shape_fit_", "fit_status_", "n_features_in_"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), err_msg=name)
    names = ["dual_coef_", "intercept_", "support_vectors_"] + ["coef_"] * hasattr(theirs, "coef_")
    for name in names:
        mine, expected = getattr(ours, name), getattr(theirs, name)
        assert sparse.issparse(mine) == sparse.issparse(expected), name
        np.testing.assert_allclose(
            dense(mine), dense(expected), atol=2e-3, err_msg=name, strict=True
        )
    assert hasattr(ours, "coef_") == hasattr(theirs, "coef_")
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"a": 3}])
def test_classifier(form, kernel, classes, class_weight):
    X, y = blobs(120, classes, width=3)
    order = np.random.default_rng(0).permutation(120)[:100]
    X, y = form(X[order]), np.array(list("cadb"))[y[order]]
    params = {"kernel": kernel, "coef0": 1, "tol": 1e-9, "class_weight": class_weight}
    ours, theirs = SVC(**params).fit(X, y), svm.SVC(**params).fit(X, y)
    assert_same_fit(ours, theirs)
    np.testing.assert_array_equal(ours.classes_, theirs.classes_)
    np.testing.assert_allclose(ours.class_weight_, theirs.class_weight_)
    for shape in ("ovr", "ovo"):
        values = [
            m.set_params(decision_function_shape=shape).decision_function(X) for m in (ours, theirs)
        ]
        np.testing.assert_allclose(*values, atol=1e-3, strict=True)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("gamma", ["scale", "auto", 0.3])
def test_regressor(form, kernel, gamma):
    X, y = wave(80, 3)
    params = {"kernel": kernel, "gamma": gamma, "tol": 1e-9}
    ours, theirs = SVR(**params).fit(form(X), y), svm.SVR(**params).fit(form(X), y)
    assert_same_fit(ours, theirs)
    np.testing.assert_allclose(ours.predict(form(X)), theirs.predict(form(X)), atol=1e-4)


@pytest.mark.parametrize("break_ties", [False, True])
def test_ties(break_ties):
    X, y = blobs(90, 5, spread=4)
    grid = np.random.default_rng(0).uniform(-10, 20, (20_000, 2))
    params = {"kernel": "linear", "tol": 1e-9, "break_ties": break_ties}
    ours, theirs = SVC(**params).fit(X, y), svm.SVC(**params).fit(X, y)
    votes = np.sort(ours.decision_function(grid).round(), axis=1)
    assert np.sum(votes[:, -1] == votes[:, -2]) > 100
    assert np.sum(ours.predict(grid) != theirs.predict(grid)) <= 2


@pytest.mark.parametrize("name", [name for name in mercer.__all__ if hasattr(svm, name)])
def test_defaults(name):
    ours, theirs = getattr(mercer, name)().get_params(), getattr(svm, name)().get_params()
    theirs.pop("probability", None)  # its default there marks a deprecation
    assert theirs.items() - ours.items() == {("cache_size", 200)}  # ours sizes itself
    assert ours["cache_size"] is None


@pytest.mark.parametrize("kind", [SVC, SVR])
def test_zero_weights_under_each_kind_of_kernel(kind):
    X, y = blobs()
    weights = np.r_[np.zeros(5), np.ones(35)]
    expected = kind(gamma=0.5).fit(X[5:], y[5:])
    for kernel, data in [(RBF(0.5), X), (rbf_kernel, X), ("precomputed", rbf_kernel(X))]:
        model = kind(kernel=kernel).fit(data, y, weights)
        np.testing.assert_array_equal(model.support_, expected.support_ + 5)
        np.testing.assert_allclose(model.predict(data), expected.predict(X), atol=1e-7)
        if data is X:
            np.testing.assert_array_equal(model.support_vectors_, X[model.support_])


@pytest.mark.parametrize("break_ties", [False, True])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("gone", [[0], [1], [0, 3]])
def test_a_class_without_weight_never_wins(gone, class_weight, break_ties):
    X, y = blobs(40, 4, spread=0.1)
    kept = ~np.isin(y, gone)
    model = SVC(class_weight=class_weight, break_ties=break_ties).fit(X, y, kept)
    assert model.decision_function(X).shape == (40, 4)
    np.testing.assert_array_equal(model.predict(X)[kept], y[kept])
    assert not np.isin(model.predict(X), gone).any()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_constant_target(form):
    X = form(wave()[0])
    model = SVR().fit(X, np.full(60, 3.5))
    assert model.dual_coef_.shape == (1, 0)
    np.testing.assert_array_equal(model.predict(X), 3.5)


def test_every_form_of_the_same_numbers_gives_the_same_model():
    X, y = mostly_zero()
    X = X.astype(np.float32).astype(float)
    wide = sparse.csr_array(X)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    halves = sparse.csr_array(X / 2)
    doubled = (halves.data.repeat(2), halves.indices.repeat(2), 2 * halves.indptr)
    forms = [X, X.astype(np.float32), np.asfortranarray(X), X.tolist(), pd.DataFrame(X), wide]
    forms += [sparse.csr_matrix(doubled, shape=X.shape), sparse.csc_array(X), sparse.coo_array(X)]
    expected = SVC().fit(X, y).decision_function(X)
    for train in forms:
        model = SVC().fit(train, y)
        for test in forms:
            np.testing.assert_allclose(model.decision_function(test), expected, atol=1e-8)
    assert forms[6].nnz == 2 * wide.nnz  # the caller's duplicates were not summed in place


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False]),
        np.array([-1.0, 5.0]),
        pd.Categorical(["x", "y"]),
        pd.array(["é", "b"]),
    ],
)
def test_any_type_of_label(labels):
    X, y = blobs(spread=0.1)
    assert list(SVC().fit(X, labels[y]).predict(X)) == list(labels[y])


def test_a_callable_sees_only_support_vectors_at_prediction():
    seen = set()

    def kernel(A, B):
        seen.update(map(tuple, B))
        return rbf_kernel(A, B)

    X, y = blobs()
    model = SVC(kernel=kernel).fit(X, y)
    seen.clear()
    model.predict(X + 1)
    assert seen == set(map(tuple, model.support_vectors_)) < set(map(tuple, X))


def test_precomputed_in_cross_validation():
    X, y = blobs(90, 3)
    expected = cross_val_score(SVC(gamma=0.5), X, y)
    assert np.array_equal(cross_val_score(SVC(kernel="precomputed"), rbf_kernel(X), y), expected)


@pytest.mark.parametrize("kernel", ["rbf", "precomputed", Polynomial(2)])
def test_pickle(kernel):
    X, y = blobs(90, 3)
    X = X @ X.T if kernel == "precomputed" else X
    model = SVC(kernel=kernel).fit(X, y)
    expected = model.decision_function(X)
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(loaded.decision_function(X), expected)
    assert list(loaded.certificate_.subproblems) == list(model.certificate_.subproblems)


def test_the_certificate_sums_its_subproblems():
    certificate = SVC().fit(*blobs(120, 4)).certificate_
    parts = certificate.subproblems
    assert len(parts) == 6
    assert certificate.kkt_gap == max(part.kkt_gap for part in parts)
    for name in ("dual_objective", "primal_objective", "duality_gap"):
        assert getattr(certificate, name) == pytest.approx(sum(getattr(p, name) for p in parts))


def test_a_fitted_model_shares_nothing_with_its_caller():
    X, y = blobs()
    kernel, original = RBF(0.5), X.copy()
    model = SVC(kernel=kernel).fit(X, y)
    np.testing.assert_array_equal(X, original)
    expected = SVC(gamma=0.5).fit(X, y).decision_function(X)
    X[:] = 0
    kernel.set_params(gamma=9.0)
    np.testing.assert_array_equal(model.decision_function(original), expected)


@pytest.mark.parametrize("method", ["ovo", "ovr", "crammer_singer"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_model_hands_out_its_functions_and_margins(method, classes):
    X, y = blobs(60, classes)
    model = SVC(kernel="linear", multi_class=method).fit(X, y)
    np.testing.assert_allclose([f(X) for f in model.functions_], model.coef_ @ X.T, atol=1e-12)
    np.testing.assert_allclose(model.margin_**-2, np.sum(model.coef_**2, axis=1), atol=1e-12)
    np.testing.assert_allclose(
        model.margin_**-2, [f.inner(f) for f in model.functions_], atol=1e-12
    )
    stored = SVC(kernel="precomputed", multi_class=method).fit(X @ X.T, y)
    np.testing.assert_allclose(stored.margin_**-2, model.margin_**-2, atol=1e-12)


def test_the_function_of_a_regressor():
    X, y = wave()
    model = SVR().fit(X, y)
    np.testing.assert_allclose(model.functions_[0](X) + model.intercept_, model.predict(X))


def test_the_support_vectors_cannot_be_changed_under_the_model():
    model = SVC().fit(*blobs())
    with pytest.raises(ValueError, match="read-only"):
        model.support_vectors_ *= 2


def test_a_certificate_can_be_logged_as_json():
    certificate = SVC().fit(*blobs(classes=3)).certificate_
    assert Certificate(**json.loads(json.dumps(asdict(certificate)))) == certificate


def test_texts_under_a_numeric_kernel_get_a_pointer():
    with pytest.raises(ValueError, match="Spectrum"):
        SVC().fit(["win cash", "see you"], [1, 0])

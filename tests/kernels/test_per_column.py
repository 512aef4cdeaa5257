"""Kernels with a width for each column."""

import numpy as np
import pytest
from onnxruntime import InferenceSession
from scipy import sparse
from sklearn.base import clone
from sklearn.gaussian_process import kernels as gp

import mercer
from mercer.io import save_libsvm_model, to_onnx
from mercer.kernels import RBF, Laplacian, Matern, Normalized, check_kernel
from mercer.kernels._base import evaluator_for

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(150, 3)) * [1, 100, 0.01] * (RANDOM.random((150, 3)) < 0.8)
LENGTHS = np.array([0.8, 150, 0.02])
CASES = [(RBF(0.5 / LENGTHS**2), gp.RBF(LENGTHS))]
CASES += [(Matern(list(LENGTHS), nu), gp.Matern(LENGTHS, nu=nu)) for nu in (0.5, 1.5, 2.5)]
each_kernel = pytest.mark.parametrize(("kernel", "theirs"), CASES, ids=["rbf", "0.5", "1.5", "2.5"])


@each_kernel
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_it_is_scikit_learns_and_conforms(kernel, theirs, form):
    np.testing.assert_allclose(kernel(form(X)), theirs(X), atol=1e-12)
    check_kernel(kernel, form(X))
    np.testing.assert_allclose(kernel(X + np.array([1e4, 0, 0])), theirs(X), atol=1e-10)
    assert not kernel(X[:3] + 1e140, X).any()


@each_kernel
def test_files_graphs_and_compression(kernel, theirs, tmp_path):
    model = mercer.SVR(kernel=Normalized(2 * kernel) + kernel).fit(X, X[:, 0])
    mercer.save(model, tmp_path / "m")
    assert b"format=2" in (tmp_path / "m").read_bytes()
    np.testing.assert_array_equal(mercer.load(tmp_path / "m").predict(X), model.predict(X))
    (found,) = InferenceSession(to_onnx(model).SerializeToString()).run(None, {"X": X})
    np.testing.assert_allclose(found, model.predict(X), atol=1e-11)
    model = clone(model).set_params(kernel=kernel).fit(X, X[:, 0])
    assert mercer.compress(model, 12, X=X).compression_.agreement > 0.8
    with pytest.raises(ValueError, match="LIBSVM has no kernel"):
        save_libsvm_model(model, tmp_path / "libsvm")


@pytest.mark.parametrize("kernel", [RBF([1, 1, 0]), Matern([0.2, 0.2, 1e6])], ids=str)
def test_distant_tiles_are_skipped(kernel):
    points = np.random.default_rng(0).uniform(0, 50, (4000, 3))
    assert evaluator_for(kernel, points).local.share < 0.3


def test_a_fitted_model_keeps_its_own_widths():
    widths = np.ones(3)
    model = mercer.SVR(kernel=RBF(widths)).fit(X, X[:, 0])
    widths[:] = 9
    assert model.kernel_ == RBF([1, 1, 1]) != RBF(1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RBF([1, -1]), "'gamma' parameter of RBF must be a finite number >= 0. Got -1"),
        (lambda: RBF([[1, 2]]), "must be a finite number"),
        (lambda: RBF([]), "one for each column"),
        (lambda: Laplacian([1, 2]), "must be a finite number"),
        (lambda: Matern(nu=2), "0.5, 1.5 or 2.5"),
        (lambda: Matern([1, 0]), "'length_scale' parameter"),
        (lambda: RBF([1, 2])(X), "a width for each of 2 columns, and the samples have 3"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("kernel", [RBF([3, 7]), Matern([0.4, 0.3], 2.5)], ids=["rbf", "matern"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("far_rows", [slice(None), slice(None, None, 2)], ids=["all", "half"])
def test_columns_far_from_zero_lose_nothing(kernel, form, far_rows):
    near = np.round(np.random.default_rng(0).normal(size=(200, 2)) * 1024) / 1024
    labels, far = np.sin(3 * near[:, 0]) > near[:, 1], near.copy()
    far[far_rows] += 1.7e12  # exactly
    near[far_rows] += 64  # where the kernel is zero to the other half too
    np.testing.assert_allclose(kernel(form(far)), kernel(near), atol=1e-10)
    found, expected = (
        mercer.SVC(kernel=kernel, C=10, tol=1e-8).fit(rows, labels).decision_function(rows)
        for rows in (form(far), near)
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_onnx_loses_nothing_far_from_zero():
    far = np.round(np.random.default_rng(0).normal(size=(200, 2)) * 1024) / 1024 + 1.7e12
    model = mercer.SVR(kernel=RBF([3, 7])).fit(far, np.sin(far[:, 0] - 1.7e12))
    (found,) = InferenceSession(to_onnx(model).SerializeToString()).run(None, {"X": far})
    np.testing.assert_allclose(found.ravel(), model.predict(far), atol=1e-9)

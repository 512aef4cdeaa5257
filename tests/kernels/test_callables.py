"""Python kernels that are costly, or that are not functions of two samples."""

import numpy as np
import pytest
from sklearn import svm
from sklearn.decomposition import KernelPCA
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from mercer import SVC, SVCCV, SVR
from mercer.kernels import RBF, BlockFunction, FeatureFunction, Linear

from reference import assert_optimal
from samples import blobs, wave


def with_ridge(A, B):
    return A @ B.T + (2 * np.eye(len(A)) if A is B else 0)


def mirrored(A, B):
    upper = np.triu(rbf_kernel(A, B))
    return upper + np.triu(upper, 1).T


def with_own_gamma(A, B):
    return rbf_kernel(A, B, gamma=1 / (A.var() + B.var()))


def with_shot_noise(gamma=0.5):
    rng = np.random.default_rng(0)

    def kernel(A, B):
        values = rng.binomial(1024, rbf_kernel(A, B, gamma).clip(0, 1)) / 1024
        return np.triu(values) + np.triu(values, 1).T if np.array_equal(A, B) else values

    return kernel


@pytest.mark.parametrize("size", [30, 900])
def test_a_ridge_on_the_training_matrix_gives_scikit_learns_model(size):
    X, y = blobs(size)
    model = SVC(kernel=with_ridge, tol=1e-8).fit(X, y)
    theirs = svm.SVC(kernel=with_ridge, tol=1e-8).fit(X, y)
    np.testing.assert_allclose(
        model.decision_function(X + 1), theirs.decision_function(X + 1), 0, 1e-3
    )


def test_a_ridge_needs_room_for_the_matrix():
    with pytest.raises(ValueError, match="adds to the diagonal.*cache_size to 7 "):
        SVC(kernel=with_ridge, cache_size=1).fit(*blobs(900))


@pytest.mark.parametrize(
    "kernel",
    [
        mirrored,
        with_own_gamma,
        BlockFunction(with_ridge, is_psd=True) + RBF(),
        FeatureFunction(lambda X: X - X.mean(axis=0)),
        FeatureFunction(lambda X: X + np.random.default_rng().normal(size=X.shape)),
    ],
    ids=["mirrored", "own gamma", "inside a sum", "centred features", "random features"],
)
@pytest.mark.parametrize("size", [30, 900])
def test_a_value_that_depends_on_its_block_is_refused(kernel, size):
    with pytest.raises(ValueError, match='depends on the other samples.*kernel="precomputed"'):
        SVR(kernel=kernel).fit(*wave(size))


@pytest.mark.filterwarnings("ignore:.*not positive semidefinite")
@pytest.mark.parametrize("gamma", [0.5, 200])
def test_noisy_values_are_computed_once_or_refused(gamma):
    X, y = blobs(1500)
    model = SVC(kernel=with_shot_noise(gamma), C=10)
    with pytest.warns(UserWarning, match="another value each time"):
        assert model.fit(X, y).certificate_.converged
    assert model.score(X, y) > 0.7
    with pytest.raises(ValueError, match="never converge.*precomputed.*cache_size to 18 "):
        model.set_params(cache_size=10).fit(X, y)


def test_rounding_in_float32_is_no_defect():
    X, y = blobs(700, width=30)
    SVCCV(kernel=lambda A, B: rbf_kernel(A.astype("f4"), B.astype("f4")), Cs=[1]).fit(X, y)
    assert SVC(kernel=BlockFunction(rbf_kernel) * Linear()).fit(X, y).certificate_.converged


@pytest.mark.parametrize(
    ("size", "classes", "cache_size"), [(40, 2, 200), (150, 3, 200), (400, 2, 200), (2000, 40, 25)]
)
def test_each_value_is_computed_about_once_in_few_calls(size, classes, cache_size):
    X, y = blobs(size, classes)
    calls = []

    def kernel(A, B):
        calls.append(len(A) * len(B))
        return rbf_kernel(A, B)

    model = SVC(kernel=kernel, probability=True, cache_size=cache_size).fit(X, y)
    assert sum(calls) <= (1.1 if classes < 40 else 1.6) * size**2
    assert len(calls) <= 5 * classes
    assert_optimal(model, X, y)


@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (KernelPCA(2), "transform"),
        (KernelRidge(), "predict"),
        (Nystroem(n_components=20, random_state=0), "transform"),
    ],
)
def test_scikit_learns_own_kernel_methods_take_kernel_objects(estimator, method):
    X, y = wave()
    ours = getattr(estimator.set_params(kernel=RBF(0.5), gamma=None).fit(X, y), method)(X)
    theirs = getattr(estimator.set_params(kernel="rbf", gamma=0.5).fit(X, y), method)(X)
    np.testing.assert_allclose(ours, theirs, atol=1e-7)

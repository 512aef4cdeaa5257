"""The compiled tiles against their formulas, and float32's error against its bound."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

from mercer._evaluators.tiling import dual_coef_of, product, whole_block
from mercer._loops.elementary import approximate_reciprocal
from mercer._loops.lanes import lane_count, load, store
from mercer._utils.threads import Threads
from mercer.kernels import RBF, Exponential, Laplacian, Linear, Polynomial, Sigmoid

FORMULAS = [
    (Linear(), lambda X, Y: X @ Y.T),
    (Polynomial(3, 0.2, 1.5), lambda X, Y: (0.2 * X @ Y.T + 1.5) ** 3),
    (Polynomial(4, 0.1, -1.0), lambda X, Y: (0.1 * X @ Y.T - 1) ** 4),
    (Polynomial(0), lambda X, Y: np.ones((len(X), len(Y)))),
    (Sigmoid(0.3, -0.5), lambda X, Y: np.tanh(0.3 * X @ Y.T - 0.5)),
    (RBF(0.05), lambda X, Y: np.exp(-0.05 * cdist(X, Y, "sqeuclidean"))),
    (Laplacian(0.02), lambda X, Y: np.exp(-0.02 * cdist(X, Y, "cityblock"))),
]
FLOAT64_ONLY = [
    (Exponential(5), lambda X, Y: np.exp(X @ Y.T / 25)),
]


@st.composite
def point_sets(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    width, density = draw(st.sampled_from([1, 5, 40, 250])), draw(st.sampled_from([0.05, 1]))
    sizes = draw(st.tuples(st.integers(1, 150), st.integers(1, 150)))
    return [rng.normal(size=(n, width)) * (rng.random((n, width)) < density) for n in sizes]


forms = st.sampled_from([np.asarray, sparse.csr_array])


@pytest.mark.parametrize(("kernel", "formula"), FORMULAS + FLOAT64_ONLY)
@given(points=point_sets(), left=forms, right=forms)
def test_blocks_and_products_follow_the_formula(kernel, formula, points, left, right):
    X, Y = points
    expected = formula(X, Y)
    close = {"rtol": 1e-12, "atol": 1e-12 * max(np.abs(expected).max(), 1)}
    np.testing.assert_allclose(kernel(left(X), right(Y)), expected, **close)
    np.testing.assert_allclose(kernel.diag(left(X)), formula(X, X).diagonal(), 1e-12, 1e-20)
    coef = np.random.default_rng(0).integers(-1, 2, (3, len(Y))) / len(Y)
    columns = kernel._make_evaluator(right(Y))
    rows = columns.for_queries(left(X))
    values = product(rows, np.arange(len(X)), columns, *dual_coef_of(coef), Threads(1))
    np.testing.assert_allclose(values, coef @ expected.T, **close)


@pytest.mark.parametrize("kernel", [kernel for kernel, _ in FORMULAS], ids=str)
@given(points=point_sets(), form=forms, scale=st.sampled_from([1e-3, 1, 10]))
def test_float32_stays_within_its_bound(kernel, points, form, scale):
    exact = kernel._make_evaluator(form(scale * points[0]))
    float32 = exact.float32 or exact
    values = np.empty((exact.size, 192), float32.dtype)
    everything = np.arange(exact.size)
    float32.fill(everything, float32, everything, values, 0)
    error = np.abs(values[:, : exact.size] - whole_block(exact, exact, Threads(1)))
    assert np.all(error <= (0 if float32 is exact else float32.error[:, None] + float32.error))


def test_exp_and_tanh_are_good_to_the_last_digits():
    t = np.geomspace(1e-12, 690, 4000)[:, None]
    np.testing.assert_allclose(Sigmoid()(-t, [[1.0]]), np.tanh(-t), rtol=1e-15)
    x = np.sqrt(t)
    np.testing.assert_array_less(np.abs(RBF()(x, [[0.0]]) / np.exp(-x * x) - 1), 5e-16 * (1 + t))
    assert RBF()([[1e100]], [[0.0]]) == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_approximate_reciprocal_is_at_most_an_eighth_too_large(dtype):
    @numba.njit
    def invert(x):
        for at in range(0, x.size, lane_count(x)):
            store(x, at, approximate_reciprocal(load(x, at)))
        return x

    x = np.geomspace(1e-30, 1e30, 4096).astype(dtype)
    ratios = invert(x.copy()) * x.astype(float)
    assert 1 <= ratios.min() < 1.001
    assert 1.124 < ratios.max() <= 1.125


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_distances_do_not_cancel_between_far_clusters(form):
    X = np.random.default_rng(0).normal(size=(100, 3)) * [1, 1, 0]
    X[50:] += 1e8
    X[::3, 1] = 0
    expected = np.exp(-cdist(X, X[::2], "sqeuclidean"))
    np.testing.assert_allclose(RBF()(form(X), form(X[::2])), expected, atol=1e-15)


@pytest.mark.parametrize("moved", [np.s_[:], np.s_[1::4]], ids=["all", "those left unsampled"])
def test_wide_rows_far_from_the_origin_do_not_cancel(moved):
    X = np.random.default_rng(0).normal(size=(60, 20_000))
    X[moved] += 1e6
    expected = np.exp(-1e-4 * cdist(X, X, "sqeuclidean"))
    np.testing.assert_allclose(RBF(1e-4)(X, X), expected, atol=1e-13)

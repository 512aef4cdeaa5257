"""The values of rounded points stay within their bounds."""

import numpy as np
import pytest
from scipy import sparse

from mercer._evaluators.tiling import dual_coef_of, product, whole_block
from mercer._utils.threads import ALONE
from mercer.kernels import RBF, Laplacian, Linear, Matern, Polynomial, Sigmoid
from mercer.kernels._base import evaluator_for

WIDE = [Linear(), RBF(1.5), Matern(nu=2.5), Sigmoid(0.5, -0.2), Polynomial(1, 2.0, 1.0)]


def embeddings(size, width, seed):
    X = np.random.default_rng(seed).standard_t(4, size=(size, width))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def excess(kernel, points, queries, copy):
    """Return the largest error of a value, and of a sum, as a share of its bound."""
    exact = evaluator_for(kernel, points)
    columns, rows = getattr(exact, copy), getattr(exact.for_queries(queries), copy)
    expected, bound = kernel(points, queries), columns.error[:, None] + rows.error
    coef = np.random.default_rng(0).normal(size=(1, columns.size)) * 1e-60  # too small for float32
    sums = product(rows, np.arange(rows.size), columns, *dual_coef_of(coef), ALONE)
    of_sums = np.abs(sums - coef @ expected) / (np.abs(coef) @ bound)
    return max((np.abs(whole_block(rows, columns, ALONE) - expected) / bound).max(), of_sums.max())


@pytest.mark.parametrize("kernel", WIDE, ids=str)
@pytest.mark.parametrize("width", [96, 385, 1000])
@pytest.mark.parametrize("length", [1.0, 0.01, 5.0])
def test_integers(kernel, width, length):
    points = embeddings(150, width, 0)
    queries = length * np.r_[embeddings(70, width, 1), points[:5], -points[:5], np.eye(width)[:3]]
    assert 0 < excess(kernel, points, queries, "quantised") <= 1


def test_integers_whose_errors_all_point_the_same_way():
    points = np.ones((40, 256)) * np.linspace(0.5, 1, 40)[:, None]
    assert 0.3 < excess(Linear(), points, points, "quantised") <= 1


def test_integers_are_not_used_where_they_would_blur_or_gain_nothing():
    points = embeddings(50, 200, 0)
    assert evaluator_for(RBF(), points).quantised is not None
    assert evaluator_for(RBF(), points[:, :20]).quantised is None
    assert evaluator_for(RBF(), sparse.csr_array(points)).quantised is None
    assert evaluator_for(Polynomial(3), points).quantised is None
    assert evaluator_for(RBF(), np.r_[points, 10 * points[:1]]).quantised is None


@pytest.mark.parametrize("kernel", [*WIDE, Laplacian(0.2), Polynomial(3, 1.0, 1.0)], ids=str)
@pytest.mark.parametrize("width", [1, 9, 130])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_float32(kernel, width, form):
    points, queries = embeddings(150, width, 0) + 0.5, embeddings(70, width, 1) + 0.5
    assert 0 < excess(kernel, form(points), form(queries), "rounded") <= 1

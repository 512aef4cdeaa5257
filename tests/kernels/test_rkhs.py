"""Functions of a kernel's Hilbert space."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from mercer import SVC
from mercer.kernels import (
    RBF,
    BlockFunction,
    Columns,
    Linear,
    Normalized,
    PairFunction,
    Polynomial,
    RKHSFunction,
    Sigmoid,
    Spectrum,
    Subsequence,
)

X = np.random.default_rng(0).normal(size=(3, 2))
TABLE = pd.DataFrame({"text": ["abab", "bab", ""], "age": [1.0, 2.0, 3.0]})
COEF = np.array([1.0, -2.0, 0.5])


def shared_items(a, b):
    return len(a & b)


@pytest.mark.parametrize(
    ("kernel", "points", "x"),
    [
        (RBF(0.5) + Linear(), X, X[1]),
        (RBF(), X.tolist(), X[1].tolist()),
        (RBF(), X[:, :1], X[1, 0]),
        (Polynomial(2), sparse.csr_array(X), sparse.csr_array(X)[[1]]),
        (Polynomial(2), sparse.csr_array(X), sparse.coo_array(X[1])),
        (Polynomial(2), sparse.csr_array(X), X[1]),
        (BlockFunction(np.inner), X, X[1]),
        (Normalized(Spectrum(2)), TABLE["text"], "bab"),
        (Subsequence(2), ["abab", "bab", ""], "bab"),
        (PairFunction(shared_items), [{1}, {1, 2}, {3}], {1, 2}),
        (Columns(Spectrum(2), "text") * Columns(RBF(), "age"), TABLE, TABLE.iloc[1]),
    ],
)
def test_the_reproducing_property_and_the_norm(kernel, points, x):
    h, section, gram = RKHSFunction(kernel, points, COEF), kernel.section(x), kernel(points)
    np.testing.assert_allclose(h(points), gram @ COEF)
    assert [h(x), h.inner(section), section.inner(h)] == pytest.approx([gram[1] @ COEF] * 3)
    assert h.norm() ** 2 == pytest.approx(COEF @ gram @ COEF)
    rest = COEF * [1, 0, 1]
    for g in (h + 2 * section, pickle.loads(pickle.dumps(section * 2 + h))):
        np.testing.assert_allclose(g(points), gram @ rest, atol=1e-12)
        assert g.norm() ** 2 == pytest.approx(rest @ gram @ rest)


def test_arithmetic_is_that_of_the_feature_space():
    kernel = Polynomial(3)
    h, g = RKHSFunction(kernel, X, COEF), RKHSFunction(kernel, -2 * X, COEF[::-1])
    w, v = COEF @ kernel.feature_map(X), COEF[::-1] @ kernel.feature_map(-2 * X)
    assert sum([np.float64(3) * h, -g / 2]).inner(h - g) == pytest.approx((3 * w - v / 2) @ (w - v))
    assert (h - h).norm() == 0
    nothing = RKHSFunction(kernel, X[:0], [])
    assert nothing.norm() == nothing.inner(h) == h.inner(nothing) == nothing(X[0]) == 0


def test_a_function_keeps_its_kernel_when_the_original_is_tuned():
    kernel = RBF(1) + Linear()
    h = kernel.section([1.0])
    kernel.k1.set_params(gamma=2)
    assert h([0.0]) == pytest.approx(np.exp(-1))
    for mix in (h.inner, h.__add__, h.__sub__):
        with pytest.raises(ValueError, match="different kernels do not mix"):
            mix(kernel.section([1.0]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RKHSFunction(RBF(), X, [1, 2]), r"expected \(3,\)"),
        (lambda: RKHSFunction(RBF(), X, [1, 2, np.nan]), "NaN"),
        (lambda: RKHSFunction(np.inner, X, COEF), "'kernel' parameter"),
        (lambda: RBF().section(X), "one sample, but got 3"),
        (lambda: RKHSFunction(Sigmoid(), [[1], [2]], [1, -1]).norm(), "has no norm"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_one_width_in_two_spellings_is_one_kernel():
    assert RBF() == RBF(gamma=1) != RBF(sigma=1) == RBF(gamma=0.5)
    assert RBF(sigma=1).section([0.0]).inner(RBF(0.5).section([2.0])) == pytest.approx(np.exp(-2))


def test_tables_with_other_columns_are_refused():
    table = pd.DataFrame({"a": [0.0, 1.0], "b": [2.0, 5.0]})
    swapped, (function,) = table[["b", "a"]], SVC().fit(table, [0, 1]).functions_
    for call in (
        lambda: RBF()(table, swapped),
        lambda: (2 * function + function)(swapped),
        lambda: function.inner(function.kernel.section(swapped.iloc[0])),
    ):
        with pytest.raises(ValueError, match="in the same order"):
            call()
    np.testing.assert_array_equal(function(table), function(table.to_numpy()))

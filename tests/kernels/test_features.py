"""Finite feature maps, and the expansion that stands in for infinite ones."""

import tracemalloc
from math import comb, sqrt

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_approximation import Nystroem
from sklearn.utils.estimator_checks import parametrize_with_checks

from mercer.kernels import (
    RBF,
    Columns,
    FeatureMap,
    Linear,
    MercerExpansion,
    Normalized,
    Polynomial,
    Sigmoid,
    Spectrum,
)


def test_the_textbook_map():
    kernel, X = Polynomial(2, coef0=3), [[5.0, 7.0]]
    expected = [25, 49, sqrt(2) * 35, sqrt(6) * 5, sqrt(6) * 7, 3]
    np.testing.assert_allclose(kernel.feature_map(X), [expected])
    assert kernel.feature_names(X) == [
        "x0^2",
        "x1^2",
        "sqrt(2) x0 x1",
        "sqrt(6) x0",
        "sqrt(6) x1",
        "3",
    ]


@given(st.integers(1, 5), st.integers(0, 5), st.sampled_from([0, 0.5]))
def test_polynomial_maps_have_the_stated_width_and_true_names(n, d, c):
    kernel, X = Polynomial(d, 2, c), np.random.default_rng(n).normal(size=(6, n))
    features = kernel.feature_map(X)
    assert features.shape == (6, comb(n + d, d) if c else comb(n + d - 1, d))
    np.testing.assert_allclose(
        features[:2] @ kernel.feature_map(X[2:]).T, (2 * X[:2] @ X[2:].T + c) ** d, atol=1e-9
    )
    scope = {f"x{i}": X[:, i] for i in range(n)} | {"sqrt": sqrt}
    for name, column in zip(kernel.feature_names(X), features.T, strict=True):
        np.testing.assert_allclose(
            column, eval(name.replace(" ", "*").replace("^", "**"), scope), 1e-5
        )


def test_names_follow_a_tables_columns():
    table = pd.DataFrame({"age": [1.0], "dose": [2.0]})
    kernel = 4 * Columns(Linear(), "dose") * Linear() + Normalized(Columns(Linear(), [-2])) + 1 + 1
    out = FeatureMap(kernel).set_output(transform="pandas").fit_transform(table)
    assert out.iloc[0].to_dict() == {
        "2 dose age": 4,
        "2 dose^2": 8,
        "(age / norm)": 1,
        "1": 1,
        "1 [2]": 1,
    }


def test_a_map_too_large_is_refused_with_its_size_before_any_allocation():
    X = np.ones((10, 784))
    tracemalloc.start()
    try:
        for call in (
            Polynomial(5).feature_map,
            Polynomial(5).feature_names,
            FeatureMap(Polynomial(5)).fit,
        ):
            with pytest.raises(ValueError, match=f"{comb(789, 5):,} columns.* GB"):
                call(X)
        with pytest.raises(ValueError, match=r"e\+\d+ columns"):
            (Polynomial(200) ** 3).feature_map(X)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Linear() + RBF(), "RBF.* no finite.*MercerExpansion"),
        (Polynomial(coef0=-1), "no real feature map"),
    ],
)
def test_maps_that_do_not_exist(kernel, message):
    with pytest.raises(ValueError, match=message):
        kernel.feature_map(np.eye(2))


def test_the_expansion_finds_the_gaussians_known_spectrum():
    # Under N(0, 1) the eigenvalues of RBF(b) are sqrt(2a / A) (b / A)^n, with a = 1/4 and
    # A = a + b + c, c = sqrt(a^2 + 2ab); the first eigenfunction is exp(-(c - a) x^2).
    X, b, c = np.random.default_rng(0).normal(size=(5000, 1)), 0.5, sqrt(1 / 16 + 1 / 4)
    expansion, A = MercerExpansion(RBF(b), 3, max_samples=600).fit(X), 0.25 + b + c
    np.testing.assert_allclose(
        expansion.eigenvalues_, sqrt(0.5 / A) * (b / A) ** np.arange(3), rtol=0.1
    )
    x = np.linspace(-1, 1, 5)
    first = expansion.eigenfunctions(x[:, None])[:, 0]
    np.testing.assert_allclose(first / first[2], np.exp(-(c - 0.25) * x**2), atol=0.05)
    phi = expansion.eigenfunctions(expansion.points_)
    np.testing.assert_allclose(phi.T @ phi / 600, np.eye(3), atol=1e-10)


def test_the_expansion_agrees_with_scikit_learn_at_new_points():
    X, new = np.split(np.random.default_rng(0).normal(size=(50, 4)), [40])
    ours = MercerExpansion(RBF(0.3)).fit(X).transform(new)
    theirs = Nystroem(gamma=0.3, n_components=40, random_state=0).fit(X).transform(new)
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-10)


def test_the_expansion_of_a_finite_kernel_ends_and_is_exact():
    texts = ["ab", "ba", "aab", "", "bbb"]
    expansion = MercerExpansion(Spectrum(1), 4).fit(texts)
    assert expansion.get_feature_names_out().tolist() == ["phi1", "phi2"]
    features = expansion.transform(["aaab", "b"])
    np.testing.assert_allclose(features @ features.T, [[10, 1], [1, 1]])
    with pytest.raises(ValueError, match="no Mercer expansion"):
        MercerExpansion(Sigmoid()).fit([[1.0], [2.0]])


@parametrize_with_checks([FeatureMap(Polynomial(2)), MercerExpansion(RBF(0.1), 3)])
def test_scikit_learns_checks_of_a_transformer(estimator, check):
    check(estimator)

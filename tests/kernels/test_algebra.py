"""Expressions as values: printing, parameters, definiteness, overflow and refusals."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.base import clone

from mercer.kernels import (
    RBF,
    BlockFunction,
    Chi2,
    Columns,
    Constant,
    Exponential,
    FeatureFunction,
    Intersection,
    Laplacian,
    Linear,
    Normalized,
    PairFunction,
    Polynomial,
    Precomputed,
    Sigmoid,
    Spectrum,
    Subsequence,
    Sum,
    Tanimoto,
)

TABLE = pd.DataFrame({"text": ["abab", "ba", ""], "age": [1, 2, 3], "dose": [0.5, 0.0, 2.0]})


@pytest.mark.parametrize(
    "text",
    [
        "RBF(gamma=0.5) + 0.1 * Polynomial(degree=2)",
        "(Linear() + 1) ** 2",
        "2 + Linear() * (RBF() * Tanimoto())",
        "Linear() + (RBF(sigma=2) + Chi2())",
        "2 * (3 * Linear()) * (RBF() ** 2) ** 3",
        "Constant(value=2) + 3",
        "Normalized(kernel=Columns(kernel=Spectrum(k=2), columns='text'))",
    ],
)
def test_a_kernel_prints_as_the_expression_that_builds_it(text):
    assert repr(eval(text)) == text


def test_numpy_numbers_and_sum_build_kernels():
    assert repr(np.float64(2) * Linear() ** np.int64(2) + np.int64(1)) == "2.0 * Linear() ** 2 + 1"
    assert sum([RBF(), Linear()]) == RBF() + Linear() != Linear() + RBF()
    for columns in (np.arange(2), range(2), (0, 1), [np.int64(0), 1]):
        assert repr(clone(Columns(RBF(), columns))) == "Columns(kernel=RBF(), columns=[0, 1])"


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (Normalized(Columns(2 * RBF() + Linear() * Chi2() ** 2 + 1, [0])), True),
        (Normalized(Columns(2 * Sigmoid() ** 1, [0])), False),
        (Polynomial(coef0=-1), False),
        (Sigmoid() ** 0, True),
        (Sigmoid() ** 2, None),
        (Sigmoid() + RBF(), None),
        (Sigmoid() * RBF(), None),
        (RBF() + BlockFunction(np.dot), None),
        (RBF() + PairFunction(np.dot, is_psd=True) * FeatureFunction(np.abs), True),
    ],
)
def test_definiteness_is_carried_along(kernel, expected):
    assert kernel.is_psd is expected


def test_the_kind_of_input_is_carried_along():
    assert (Columns(RBF(), [0]) + 2 * Constant()).input_kind == "numbers"
    assert Normalized(Spectrum() + 1).input_kind == "strings"
    assert Columns(RBF(), ["age"]).input_kind == Columns(Spectrum(), 0).input_kind == "objects"


def test_nested_parameters_change_one_place_or_nothing():
    shared = RBF(1)
    kernel = (shared + 2 * shared).set_params(k2__kernel__sigma=3, k2__factor=5)
    assert kernel == RBF(1) + 5 * RBF(sigma=3)
    with pytest.raises(ValueError, match="'factor' parameter of Scaled"):
        kernel.set_params(k1__gamma=9, k2__factor=-1)
    assert kernel == RBF(1) + 5 * RBF(sigma=3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("offset", [0, 1000])
def test_a_normalised_exponential_is_an_rbf_even_where_it_would_overflow(form, offset):
    X = np.random.default_rng(0).normal(size=(20, 3)) + offset
    X, Y, exponential = X[:12], X[12:], Exponential(1.5)
    rbf = np.exp(-cdist(X, Y, "sqeuclidean") / 4.5)
    for kernel, expected in [
        (Normalized(exponential), rbf),
        (2 * Normalized(exponential) ** 2 + 1, 2 * rbf**2 + 1),
        (Normalized(3 * exponential**2 * RBF(sigma=1.5)), rbf**3),
        (Normalized(Columns(exponential, [2, 0, 1])), rbf),
    ]:
        np.testing.assert_allclose(kernel(form(X), form(Y)), expected, rtol=1e-10)


def test_a_normalised_sum_with_an_exponential_does_not_overflow():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.random((4, 2)), 40 + rng.random((4, 2))])
    logs = logsumexp([X @ X.T, X @ X.T / 4, np.log(X @ X.T)], axis=0)
    expected = np.exp(logs - logs.diagonal() / 2 - logs.diagonal()[:, None] / 2)
    kernel = Normalized(Exponential(1) + Exponential(2) + Linear())
    np.testing.assert_allclose(kernel(X, X[::2]), expected[:, ::2], rtol=1e-10, atol=1e-250)


def test_columns_by_name_and_position_beside_text():
    numbers = TABLE[["age", "dose"]].to_numpy()
    expected = numbers @ numbers.T + [[5, 1, 0], [1, 1, 0], [0, 0, 0]]
    by_name = Columns(Spectrum(2), "text") + Columns(Linear(), ["age", "dose"])
    by_position = Columns(Spectrum(2), [0]) + Columns(Linear(), 1) + Columns(Linear(), -1)
    np.testing.assert_allclose(by_name(TABLE, TABLE[["dose", "text", "age"]]), expected)
    for X in (TABLE, TABLE.to_numpy(), TABLE.to_numpy().tolist()):
        np.testing.assert_allclose(by_position(X), expected)


def test_long_kmers_and_those_that_only_a_query_has():
    text = "".join(map(chr, range(0x1F600, 0x1F620)))
    assert Spectrum(20)([text[3:], text[::-1]], [text]).tolist() == [[10], [0]]
    assert Normalized(Spectrum(1))(["abbc"], ["a"]) == pytest.approx(6**-0.5)
    assert Subsequence(10**9)(["abc"]) == Spectrum(10**9)(["abc"]) == 0


@pytest.mark.parametrize("kernel", [RBF() * Chi2() + 1, Normalized(Intersection()) ** 2], ids=str)
def test_no_samples_give_an_empty_block(kernel):
    none, some = np.zeros((0, 2)), np.ones((3, 2))
    assert (kernel(none, some).shape, kernel(some, none).shape) == ((0, 3), (3, 0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RBF(1, sigma=1), "gamma or sigma, not both"),
        (lambda: Laplacian(-1), "'gamma' parameter of Laplacian"),
        (lambda: Exponential(0), "'sigma' parameter of Exponential"),
        (lambda: Spectrum(0), "'k' parameter of Spectrum"),
        (lambda: Subsequence(2.5), "'length' parameter"),
        (lambda: Subsequence(2, 1.5), "'decay' parameter"),
        (lambda: -1 * RBF(), "'factor' parameter"),
        (lambda: RBF() * 0, "'factor' parameter"),
        (lambda: RBF() + -1, "'value' parameter"),
        (lambda: RBF() ** 0.5, "'exponent' parameter"),
        (lambda: Sum(RBF(), np.dot), "'k2' parameter.*BlockFunction"),
        (lambda: Normalized(Precomputed()), "combine Gram matrices"),
        (lambda: Columns(RBF(), []), "'columns' parameter"),
        (lambda: Columns(RBF(), [0, "a"]), "'columns' parameter"),
        (lambda: Columns(RBF(), [True, False]), "'columns' parameter"),
        (lambda: PairFunction(max, is_psd="yes"), "'is_psd' parameter"),
        (lambda: Chi2()([[-1.0]]), "Chi2.* no negative values"),
        (lambda: Intersection()(sparse.csr_array([[-2.0]]), [[1.0]]), "its input has -2"),
        (lambda: Tanimoto()([[np.nan]]), "NaN"),
        (lambda: Laplacian()(["a", "b"]), "Laplacian takes a matrix of numbers"),
        (lambda: Spectrum()(np.eye(2)), "Spectrum takes a list of strings"),
        (lambda: Subsequence()(["a", None]), "sample 1 is None"),
        (lambda: Spectrum()("abc"), "wrap it in a list"),
        (lambda: Columns(RBF(), "age")(np.eye(2)), "takes a DataFrame"),
        (lambda: Columns(RBF(), ["size"])(TABLE), "no column 'size'"),
        (lambda: Columns(RBF(), [2])(np.eye(2)), "no column 2"),
        (lambda: Exponential()([[30.0]]), "values of about 1e391"),
        (lambda: Exponential()([[1000.0]], [[1.0]]), "overflows"),
        (lambda: (Linear() ** 40)([[1e5]]), "beyond 1e308"),
        (lambda: (Linear() * Linear())([[1e50]]), "about 1e200"),
        (lambda: Normalized(Polynomial(9))([[1e30]], [[1.0]]), "overflows"),
        (lambda: Normalized(Sigmoid(1, -5))([[1.0]]), r"needs K\(x, x\) >= 0"),
        (lambda: PairFunction(np.add)(np.eye(2)), "must return one number"),
        (lambda: FeatureFunction(np.transpose)(np.ones((3, 2))), "2 rows for 3 samples"),
    ],
)
def test_refusals_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()

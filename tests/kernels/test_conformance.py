"""One suite over every kernel and over random expressions, each beside a naive formula."""

import json
import math
import pickle
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics import pairwise

from mercer import kernels
from mercer.kernels import (
    RBF,
    BlockFunction,
    Chi2,
    Columns,
    Constant,
    Exponential,
    FeatureFunction,
    Intersection,
    Kernel,
    Laplacian,
    Linear,
    Matern,
    MinMax,
    Normalized,
    PairFunction,
    Polynomial,
    Sigmoid,
    Spectrum,
    Subsequence,
    Tanimoto,
    check_kernel,
)


def ratio(top, bottom):
    return top / bottom if bottom else 0.0


def spectrum(s, t, k):
    return sum(
        s[i : i + k] == t[j : j + k] for i in range(len(s) - k + 1) for j in range(len(t) - k + 1)
    )


def subsequence(s, t, length, decay):
    def features(text):
        found = Counter()
        for places in combinations(range(len(text)), length):
            found[tuple(text[p] for p in places)] += decay ** (places[-1] - places[0] + 1)
        return found

    theirs = features(t)
    return sum(weight * theirs[letters] for letters, weight in features(s).items())


NUMERIC = [
    (Linear(), lambda x, z: x @ z),
    (Polynomial(2), lambda x, z: (x @ z + 1) ** 2),
    (Polynomial(3, 0.5, 0), lambda x, z: (x @ z / 2) ** 3),
    (Polynomial(2, 0.5, -1), lambda x, z: (x @ z / 2 - 1) ** 2),
    (Polynomial(2, 0, -3), lambda x, z: 9),
    (RBF(0.3), lambda x, z: math.exp(-0.3 * (x - z) @ (x - z))),
    *(
        (Matern(1.7, nu), lambda x, z, nu=nu: gp.Matern(1.7, nu=nu)([x], [z])[0, 0])
        for nu in (0.5, 1.5, 2.5)
    ),
    (RBF(sigma=2), lambda x, z: math.exp(-(x - z) @ (x - z) / 8)),
    (Sigmoid(0.5, 0.2), lambda x, z: math.tanh(x @ z / 2 + 0.2)),
    (Exponential(2.0), lambda x, z: math.exp(x @ z / 4)),
    (Laplacian(0.4), lambda x, z: math.exp(-0.4 * abs(x - z).sum())),
    (Chi2(0.7), lambda x, z: math.exp(-0.7 * sum(map(ratio, (x - z) ** 2, x + z)))),
    (Intersection(), lambda x, z: np.minimum(x, z).sum()),
    (Tanimoto(), lambda x, z: ratio(x @ z, x @ x + z @ z - x @ z)),
    (MinMax(), lambda x, z: ratio(np.minimum(x, z).sum(), np.maximum(x, z).sum())),
    (Constant(2.5), lambda x, z: 2.5),
]
TEXTUAL = [(Spectrum(k), lambda s, t, k=k: spectrum(s, t, k)) for k in (1, 2, 5)] + [
    (Subsequence(*p), lambda s, t, p=p: subsequence(s, t, *p)) for p in [(1, 0.9), (2, 0.5), (4, 1)]
]


@pytest.mark.parametrize("kind", [Spectrum, Subsequence])
def test_case_is_folded_on_both_sides(kind):
    folded = kind(2, fold_case=True)(["Straße", "ÉTÉ"], ["STRASSE", "été", "x"])
    assert folded.tolist() == kind(2)(["strasse", "été"], ["strasse", "été", "x"]).tolist()
    assert kind(2)(["été"], ["ÉTÉ"]) == 0


def normalized(pair):
    kernel, f = pair
    return Normalized(kernel), lambda x, z: ratio(f(x, z), math.sqrt(f(x, x) * f(z, z)))


def expressions(leaves, has_columns):
    def grow(inner):
        two, number = st.tuples(inner, inner), st.sampled_from([0.25, 3])
        steps = [
            two.map(lambda p: (p[0][0] + p[1][0], lambda x, z: p[0][1](x, z) + p[1][1](x, z))),
            two.map(lambda p: (p[0][0] * p[1][0], lambda x, z: p[0][1](x, z) * p[1][1](x, z))),
            st.builds(lambda p, c: (c * p[0], lambda x, z: c * p[1](x, z)), inner, number),
            st.builds(lambda p, c: (c + p[0], lambda x, z: c + p[1](x, z)), inner, number),
            st.builds(
                lambda p, n: (p[0] ** n, lambda x, z: p[1](x, z) ** n), inner, st.integers(0, 2)
            ),
            inner.map(normalized),
        ]
        if has_columns:
            at = [-1, 0]
            steps.append(inner.map(lambda p: (Columns(p[0], at), lambda x, z: p[1](x[at], z[at]))))
        return st.one_of(steps)

    return st.recursive(st.sampled_from(leaves), grow, max_leaves=4)


def histograms(rows, width, density=0.6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((rows, width)) * (rng.random((rows, width)) < density)
    X[2] = 0
    return X


def on_either_form(formula):
    return lambda *pair: formula(*(x.toarray().ravel() if sparse.issparse(x) else x for x in pair))


def through_json(kernel):
    params = kernel.get_params(deep=False)
    return getattr(kernels, type(kernel).__name__)(
        **{
            k: through_json(v) if isinstance(v, Kernel) else json.loads(json.dumps(v))
            for k, v in params.items()
        }
    )


def check_value_semantics(kernel):
    copies = (
        eval(repr(kernel), vars(kernels).copy()),
        pickle.loads(pickle.dumps(kernel)),
        clone(kernel),
    )
    assert {*copies, through_json(kernel)} == {kernel}


@pytest.mark.parametrize(("kernel", "formula"), NUMERIC, ids=[str(k) for k, _ in NUMERIC])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.csc_matrix])
def test_every_numeric_kernel(kernel, formula, form):
    for X in (histograms(13, 3), histograms(13, 12, density=0.2)):
        check_kernel(kernel, form(X), formula=on_either_form(formula))
    check_value_semantics(kernel)


texts = st.lists(st.text("ab \0é😀\ud800", max_size=7), min_size=1, max_size=10)


@pytest.mark.parametrize(("kernel", "formula"), TEXTUAL, ids=[str(k) for k, _ in TEXTUAL])
@settings(max_examples=20)
@given(X=texts)
def test_every_string_kernel(kernel, formula, X):
    check_kernel(kernel, X, formula=formula)
    check_value_semantics(kernel)


@settings(max_examples=150)
@given(
    expressions(NUMERIC, True), st.integers(0, 99), st.sampled_from([np.asarray, sparse.csr_array])
)
def test_numeric_expressions(pair, seed, form):
    check_kernel(pair[0], form(histograms(7, 2, seed=seed)), formula=on_either_form(pair[1]))
    check_value_semantics(pair[0])


@given(expressions(TEXTUAL, False), texts)
def test_string_expressions(pair, X):
    check_kernel(pair[0], X, formula=pair[1])
    check_value_semantics(pair[0])


@pytest.mark.parametrize(
    "kernel",
    [
        RBF(0.3) + 2 * RBF(0.01) + 1,
        RBF(0.3) + Linear() + 0.1 * Polynomial(2),
        Normalized(Polynomial(3)),
        Normalized(RBF(0.3) + Polynomial(2)) + Columns(RBF(), [0, 1]),
    ],
    ids=str,
)
def test_expressions_have_rough_twins_that_keep_their_bounds(kernel):
    X = np.random.default_rng(0).normal(size=(200, 5))
    columns = kernel._make_evaluator(X[1::2])
    assert 0 < columns.float32.error.max() < 1e-3 * np.abs(columns.diagonal).max()
    assert columns.for_queries(X).float32 is not None
    check_kernel(kernel, X)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_blocks_of_many_tiles_equal_scikit_learns(form):
    X, Y = histograms(700, 20, 0.2), histograms(600, 20, 0.2, seed=1)
    laplacian, chi2 = pairwise.laplacian_kernel(X, Y, 0.4), pairwise.chi2_kernel(X, Y, 0.7)
    cosine, rbf = pairwise.cosine_similarity(X, Y), pairwise.rbf_kernel(X, Y, 0.2)
    for kernel, expected in [
        (Laplacian(0.4), laplacian),
        (Chi2(0.7), chi2),
        (Normalized(Linear()), cosine),
        (
            Tanimoto() * 1,
            (X @ Y.T) / np.maximum(X @ Y.T + pairwise.euclidean_distances(X, Y) ** 2, 1e-99),
        ),
        (
            Laplacian(0.4) * Chi2(0.7) + (Normalized(Linear()) + RBF(0.2)) ** 5,
            laplacian * chi2 + (cosine + rbf) ** 5,
        ),
    ]:
        np.testing.assert_allclose(kernel(form(X), form(Y)), expected, rtol=1e-11)


def shared_items(a, b):
    return len(a & b)


def lengths(words):
    return [[len(word), word.count("a")] for word in words]


class Brownian(Kernel):
    is_psd = True

    def __init__(self, scale=1.0):
        self.scale = scale

    def block(self, X, Y):
        return self.scale * np.minimum(X[:, :1], Y[:, 0])


def test_a_users_own_kernels():
    X = histograms(9, 3)
    check_kernel(Brownian(2) + RBF(0), X, formula=lambda x, z: 2 * min(x[0], z[0]) + 1)
    check_kernel(BlockFunction(pairwise.linear_kernel, is_psd=True), X, formula=np.dot)
    check_kernel(
        PairFunction(shared_items) ** 2, [{1, 2}, {2}, set()], formula=lambda a, b: len(a & b) ** 2
    )
    check_kernel(
        FeatureFunction(lengths) + Spectrum(1),
        ["banana", "", "bar"],
        formula=lambda s, t: np.dot(*lengths([s, t])) + spectrum(s, t, 1),
    )


class Forgetful(Brownian):
    def __init__(self, scale=1.0):
        self.scale = 2 * scale


class WrongMap(Brownian):
    def feature_map(self, X):
        return X


class WrongDiagonal(Brownian):
    def diag(self, X):
        return np.ones(len(X))


@pytest.mark.parametrize(
    ("kernel", "finding"),
    [
        (Linear(), "formula: the formula is off"),
        (BlockFunction(lambda X, Y: (X - X.mean()) @ (Y - Y.mean()).T), "blocks: "),
        (BlockFunction(lambda X, Y: X @ (Y**2).T), "symmetry: "),
        (WrongDiagonal(), "diagonal: "),
        (Brownian(-1), "definiteness: is_psd is True, but"),
        (WrongMap(), "feature_map: "),
        (Forgetful(), "clone: "),
        (BlockFunction(lambda X, Y: X @ Y.T), "pickle: "),
    ],
)
def test_the_suite_finds_each_fault(kernel, finding):
    with pytest.raises(AssertionError, match=finding):
        check_kernel(kernel, histograms(9, 3), formula=lambda x, z: min(x[0], z[0]))


def test_checks_can_be_skipped_by_name():
    kernel = BlockFunction(lambda X, Y: X @ Y.T)
    check_kernel(kernel, np.eye(3), skip=["pickle"])
    with pytest.raises(ValueError, match="'skip' parameter"):
        check_kernel(kernel, np.eye(3), skip=["pickles"])

"""Kernel objects inside the estimators, against scikit-learn on their Gram matrices."""

import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.model_selection import GridSearchCV, cross_val_score

from mercer import SVC, SVR
from mercer.kernels import (
    RBF,
    Chi2,
    Columns,
    Exponential,
    FeatureFunction,
    Intersection,
    Laplacian,
    Linear,
    Normalized,
    PairFunction,
    Polynomial,
    Spectrum,
    Subsequence,
    Tanimoto,
)

from samples import blobs, mostly_zero

ROOT = Path(__file__).parents[2]


def messages(size):
    rng, y = np.random.default_rng(0), np.arange(size) % 2
    odds = [[0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4]]
    return ["".join(rng.choice(list("aé😀z"), rng.integers(20), p=odds[label])) for label in y], y


def check_against_scikit_learn(kernel, X, y, size):
    train, test, y = X[:size], X[size:], y[:size]
    model = SVC(kernel=kernel, tol=1e-8).fit(train, y)
    theirs = svm.SVC(kernel="precomputed", tol=1e-8).fit(kernel(train), y)
    values = pickle.loads(pickle.dumps(model)).decision_function(test)
    np.testing.assert_allclose(values, theirs.decision_function(kernel(test, train)), atol=1e-4)
    np.testing.assert_array_equal(model.predict(test), values > 0)


@pytest.mark.parametrize(
    "kernel",
    [
        Laplacian(0.3),
        Chi2(0.3),
        Intersection(),
        Tanimoto(),
        Exponential(2),
        Linear() + 1,
        RBF(0.5) + 0.1 * Polynomial(2),
        RBF(0.5) * RBF(0.1),
        (Linear() + Tanimoto()) ** 2,
        Normalized(Polynomial(2)),
        Columns(RBF(), range(10)),
    ],
    ids=str,
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_numeric_kernels_reach_the_optimum(kernel, form, either_solver):
    X, y = mostly_zero(200, 20, density=0.4)
    check_against_scikit_learn(kernel, form(X), y, 150)


@pytest.mark.parametrize(
    "kernel",
    [RBF(0.5) + 0.1 * Polynomial(2), Normalized(Polynomial(2)) + RBF() * Laplacian()],
    ids=str,
)
def test_float32_does_not_show_in_a_larger_fit(kernel):
    X, y = blobs(2400, width=4)
    order = np.random.default_rng(0).permutation(2400)
    check_against_scikit_learn(kernel, X[order], y[order], 1200)


def letter_counts(texts):
    return [[text.count(letter) for letter in "aéz"] for text in texts]


def shared_letters(s, t):
    return len(set(s) & set(t))


@pytest.mark.parametrize(
    "kernel",
    [
        Normalized(Spectrum(3)),
        Normalized(Subsequence(2)) + 0.1 * Spectrum(1),
        FeatureFunction(letter_counts),
        PairFunction(shared_letters) + Spectrum(2),
    ],
    ids=["spectrum", "subsequence", "features", "pairs"],
)
def test_kernels_on_strings_reach_the_optimum(kernel, either_solver):
    check_against_scikit_learn(kernel, *messages(120), 90)


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series, pd.DataFrame])
def test_strings_in_cross_validation(form):
    (texts, y), kernel = messages(90), Normalized(Spectrum(2))
    expected = cross_val_score(svm.SVC(kernel="precomputed", tol=1e-8), kernel(texts), y)
    np.testing.assert_array_equal(cross_val_score(SVC(kernel=kernel), form(texts), y), expected)


def test_a_search_tunes_a_table_of_text_and_numbers():
    texts, y = messages(90)
    table = pd.DataFrame({"text": texts, "dose": blobs(90)[0][:, 1] + 9 * y})
    kernel = Columns(Normalized(Spectrum()), "text") + Columns(RBF(), ["dose"])
    grid = {"kernel__k1__kernel__kernel__k": [1, 2], "kernel__k2__kernel__gamma": [0, 0.1]}
    search = GridSearchCV(SVC(kernel=kernel), grid, cv=3, error_score="raise").fit(table, y)
    assert search.best_estimator_.kernel_.k2.kernel == RBF(0.1)
    assert search.score(table, y) == 1
    assert kernel.k2.kernel == RBF()


@pytest.mark.parametrize(
    "kernel",
    [Normalized(Spectrum() + Subsequence()), Normalized(FeatureFunction(letter_counts))],
    ids=["built in", "features"],
)
def test_a_model_without_support_vectors(kernel):
    model = SVR(kernel=kernel).fit(["a", "zaz", ""], [2, 2, 2])
    assert (model.support_.size, model.predict(["az"]).tolist()) == (0, [2])


def test_one_feature_of_the_quadratic_kernel_separates_xor():
    X, y = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]), [-1, 1, 1, -1]
    model = SVC(kernel=Polynomial(degree=2), C=10).fit(X, y)
    weights = model.dual_coef_[0] @ model.kernel_.feature_map(model.support_vectors_)
    np.testing.assert_allclose(weights, [0, 0, -(0.5**0.5), 0, 0, 0], atol=1e-9)
    assert model.predict(X).tolist() == y


def test_the_sms_example(shared_data, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["sms_strings.py", str(shared_data / "sms.tsv.gz")])
    runpy.run_path(ROOT / "examples" / "sms_strings.py")
    assert float(re.search(r"messages: (\S+)", capsys.readouterr().out)[1]) >= 0.98

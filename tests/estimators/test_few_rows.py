"""A row alone, and a class found from few pairs, get the answers of the whole formula."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from mercer import SVC, SVR
from mercer import kernels as k
from mercer._model import sums

from reference import decision_values, labels_by_formula
from samples import blobs, mostly_zero

KERNELS = [
    *(
        k.RBF(0.3),
        k.RBF(np.linspace(0, 1, 12)),
        k.Laplacian(0.2),
        k.Matern(nu=1.5),
        k.Matern(nu=0.5),
    ),
    *(k.Linear(), k.Polynomial(3, 0.2, 1.0), k.Chi2(), k.Intersection(), k.Tanimoto()),
    k.MinMax(),
    *(k.RBF() + 2 * k.Linear(), k.RBF() * k.Polynomial(2), k.Normalized(k.Polynomial(2, 1.0, 1.0))),
    *((k.Linear() + 1) ** 2, k.Columns(k.RBF(), [0, 3])),
]
FORMS = {
    "dense": np.asarray,
    "float32": lambda X: X.astype(np.float32),
    "float32, far from zero": lambda X: (X + 8).astype(np.float32),
    "sparse": lambda X: sparse.csr_array(X * (X > 0.6)),
}


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_each_kernel(kernel, form):
    rng = np.random.default_rng(0)
    X, queries, y = (
        FORMS[form](rng.random((90, 12))),
        FORMS[form](rng.random((20, 12))),
        np.arange(90) % 4,
    )
    model = SVC(kernel=kernel, decision_function_shape="ovo").fit(X, y)
    K = kernel(queries, model.support_vectors_)
    expected = np.column_stack([f(queries) for f in model.functions_]) + model.intercept_
    rounding = 1e-14 * np.abs(K).max() * abs(model.dual_coef_).sum()
    for rows in (slice(0, 1), slice(3, 11)):
        values = model.decision_function(queries[rows])
        np.testing.assert_allclose(values, expected[rows], rtol=0, atol=rounding)
        np.testing.assert_array_equal(model.predict(queries[rows]), model.predict(queries)[rows])


def test_wide_sparse_rows_with_features_that_training_lacked():
    X, y = mostly_zero(300, 5000, 0.002)
    model = SVR(gamma=0.5).fit(X[:200], y[:200])
    expected = decision_values(model, X[:200], y[:200], X[200:208])[:, 0]
    np.testing.assert_allclose(model.predict(X[200:208]), expected, atol=1e-13)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(
    ("width", "form"), [(3, np.asarray), (120, np.asarray), (30, sparse.csr_array)]
)
def test_few_pairs_find_the_winner_of_all_votes(kernel, width, form, monkeypatch):
    found, original = [], sums.undefeated

    def watched(*args):
        original(*args)
        found.extend(args[-1])

    monkeypatch.setattr(sums, "undefeated", watched)
    X, y = blobs(700, 35, width, spread=width**0.5)
    model = SVC(kernel=kernel, C=0.5).fit(form(X), y)
    near, far = X[:300].copy(), X[-300:].copy()
    side = model.predict(form(near))
    for _ in range(24):  # bisect to where only float64 can tell the sides apart
        same = (
            model.decision_function(form(middle := 0.47 * near + 0.53 * far)).argmax(axis=1) == side
        )
        near[same], far[~same] = middle[same], middle[~same]
    queries = np.r_[near, far, np.random.default_rng(0).normal(size=(300, width))]
    expected = labels_by_formula(model, X, y, queries)
    found.clear()
    np.testing.assert_array_equal(model.predict(form(queries)), expected)
    assert min(found) == -1 < max(found)  # some rows have no clear winner
    alone = [model.predict(form(queries[[row]]))[0] for row in range(0, 900, 7)]
    np.testing.assert_array_equal(alone, expected[::7])


def test_a_glance_at_the_input_misses_nothing():
    X, y = blobs(60, width=3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    plain, named = SVC().fit(X, y), SVC().fit(frame, y)
    assert named.decision_function(frame[:1]) == plain.decision_function(X[:1])
    for bad, message in [
        ([[np.nan, 0, 0]], "NaN"),
        ([[np.inf, 0, 0]], "inf"),
        ([[0.0, 0]], "3 features"),
    ]:
        for form in (np.float32, np.float64, sparse.csr_array):
            with pytest.raises(ValueError, match=message):
                plain.predict(form(np.array(bad)))
    with pytest.raises(ValueError, match="NaN"):
        named.predict(frame[:1].assign(b=np.nan))
    with pytest.raises(ValueError, match="same order"):
        named.predict(frame[["b", "a", "c"]][:1])
    with pytest.warns(UserWarning, match="feature names"):
        named.predict(X[:1])


def test_an_overflow_is_refused_for_one_row():
    X, y = blobs(60, 3)
    with pytest.raises(ValueError, match="overflows"):
        SVC(kernel="poly", degree=5).fit(X, y).predict([[1e100, 1e100]])


def test_threads_that_ask_a_new_model_at_once():
    X, y = blobs(400, 5, 8, spread=2)
    expected, model = SVC().fit(X, y).predict(X), SVC().fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda row: model.predict(X[[row]])[0], range(400)))
    np.testing.assert_array_equal(found, expected)

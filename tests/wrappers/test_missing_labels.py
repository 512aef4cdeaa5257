"""Each output of a `MultiOutput` is fitted and scored on the rows that have its label."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline

import mercer
from mercer import SVC, SVR, SVRCV, Conformal, MultiOutput, NystroemSVR
from mercer.io import TableModel
from mercer.kernels import RBF

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 4))
Y = np.column_stack([X[:, 0] ** 2, np.sin(X[:, 1]), X[:, 2] + X[:, 3]])
KNOWN = RANDOM.random(Y.shape) < 0.4
GAPS = np.where(KNOWN, Y, np.nan)


@pytest.mark.parametrize(
    "estimator",
    [
        SVR(),
        SVRCV(Cs=[1, 10], gammas=[0.3], epsilons=[0.1]),
        NystroemSVR(n_components=20, random_state=0),
        make_pipeline(SelectKBest(f_regression, k=2), SVR()),
        Conformal(SVR()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_it_is_a_fit_on_each_outputs_own_rows(estimator):
    weights = 1 + np.arange(300) % 2
    model, scores = MultiOutput(estimator).fit(X, GAPS, weights), []
    for at, rows in enumerate(KNOWN.T):
        alone = (
            MultiOutput(estimator).fit(X[rows], Y[rows][:, [at]], weights[rows]).predict(X)[:, 0]
        )
        np.testing.assert_allclose(model.predict(X)[:, at], alone, atol=5e-3)
        scores.append(r2_score(Y[rows, at], alone[rows]))
    assert model.score(X, GAPS) == pytest.approx(np.mean(scores), abs=1e-3)


def test_support_vectors_are_numbered_among_all_rows():
    model = MultiOutput(SVR(gamma=0.3)).fit(X, np.ma.masked_array(Y, ~KNOWN))
    for each, rows in zip(model.estimators_, KNOWN.T, strict=True):
        np.testing.assert_array_equal(each.support_vectors_, X[each.support_])
        assert rows[each.support_].all()
    stored = MultiOutput(SVR(kernel="precomputed")).fit(RBF(0.3)(X), GAPS)
    np.testing.assert_allclose(stored.predict(RBF(0.3)(X)), model.predict(X), atol=5e-3)


@pytest.mark.parametrize("wrap", [lambda model: model, TableModel])
@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        ([0, 1], float),
        ([3, 7], "Int64"),
        (["no", "yes"], object),
        ([False, True], "boolean"),
        (["a", "b"], "category"),
    ],
)
def test_labels_keep_their_type(wrap, labels, dtype):
    whole = pd.DataFrame(np.array(labels)[(np.median(Y, axis=0) < Y) * 1])
    given = whole.astype(dtype).where(KNOWN)
    model = wrap(MultiOutput(SVC(C=10))).fit(X, given)
    predicted = model.predict(X)
    assert predicted.dtype.kind == np.array(labels, float if dtype is float else None).dtype.kind
    assert np.mean(predicted == whole) > 0.9
    is_right = ((predicted == whole) | ~KNOWN).all(axis=1)
    assert model.score(X, given) == pytest.approx(is_right[KNOWN.any(axis=1)].mean())


def test_a_table_scales_each_target_by_its_own_rows_and_can_be_compressed():
    model = TableModel(MultiOutput(Conformal(SVR(C=10)))).fit(X[:200], 100 * GAPS[:200] + 5)
    means = np.nanmean(100 * GAPS[:200] + 5, axis=0)
    assert [each.mean for each in model.target_] == pytest.approx(means)
    small = mercer.compress(model, 30, X=X[:200], calibration=(X[200:], 100 * GAPS[200:] + 5))
    assert small.score(X, 100 * Y + 5) > 0.7
    assert TableModel().fit(X, GAPS).score(X, Y) > 0.9


@pytest.mark.parametrize("y", [GAPS, np.where(KNOWN, (Y > 0.5).astype(object), None)])
def test_a_column_that_holds_a_target_is_no_feature(y):
    table = pd.DataFrame(X).add_prefix("x").assign(leak=Y[:, 1] if y is GAPS else Y[:, 1] > 0.5)
    with pytest.warns(mercer.io.DataWarning, match="'leak'"):
        model = TableModel(MultiOutput(clone(SVR() if y is GAPS else SVC()))).fit(table, y)
    assert list(model.ignored_) == ["leak"]

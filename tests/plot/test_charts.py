"""The tube, a search's scores and the Gram matrix."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from plot.drawn import assert_same_rows, cells, legend, marks, note, parts
from sklearn import svm
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from mercer import SVC, SVCCV, SVR, NuSVC, NuSVR, QuantileSVR, SearchCV, plot
from mercer import kernels as k
from mercer.io import TableModel, from_sklearn, load_libsvm_model, save_libsvm_model

from samples import blobs, wave


def half_width(ax):
    lower, upper = (edge.get_ydata() for edge in parts(ax, "edge"))
    np.testing.assert_allclose((lower + upper) / 2, parts(ax, "function")[0].get_ydata(), atol=1e-9)
    return (upper - lower) / 2


@pytest.mark.parametrize("model", [SVR(epsilon=0.2), NuSVR(nu=0.4, tol=1e-8)], ids=str)
def test_free_support_vectors_lie_on_the_tubes_edge(model, ax):
    X, y = wave(width=1)
    assert plot.tube(model.fit(X, y), X, y, ax=ax) is ax
    xs, curve = parts(ax, "function")[0].get_data()
    np.testing.assert_allclose(curve, model.predict(xs[:, None]))
    rows, full = np.column_stack([X, y])[model.support_], np.abs(model.dual_coef_[0]) == 1
    assert 0 < full.sum() < full.size
    assert_same_rows(marks(ax, "bounded"), rows[full])
    assert_same_rows(free := marks(ax, "free"), rows[~full])
    errors = np.abs(free[:, 1] - model.predict(free[:, :1]))
    np.testing.assert_allclose(errors, half_width(ax)[0], atol=1e-6)


@pytest.mark.parametrize("searched", [False, True])
def test_a_quantile_has_no_tube_and_a_bound_on_each_side(searched, ax):
    (X, y), model = wave(width=1), QuantileSVR(quantile=0.8, C=2, tol=1e-8)
    model = (SearchCV(model, {"gamma": [1]}) if searched else model).fit(X, y)
    plot.tube(model, X, y, ax=ax)
    assert parts(ax, "tube") == parts(ax, "edge") == []
    assert not any("tube" in entry for entry in legend(ax))
    assert ax.get_title("left").startswith("QuantileSVR, quantile=0.8, C=2, RBF")
    rows, coef = np.column_stack([X, y])[model.support_], model.dual_coef_[0]
    full = np.isclose(coef, 1.6) | np.isclose(coef, -0.4)
    assert 0 < full.sum() < full.size
    assert_same_rows(marks(ax, "bounded"), rows[full])
    assert_same_rows(marks(ax, "free"), rows[~full])


def test_a_search_over_any_estimator(ax):
    search = SearchCV(NuSVC(), {"gamma": [0.1, 1], "nu": [0.4, 0.6]}, cv=2)
    plot.search(TableModel(search).fit(*blobs()), ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel(), len(marks(ax, "tried"))) == ("nu", "gamma", 4)


def test_a_nu_tube_has_no_width_away_from_its_training_rows(ax):
    X, y = wave(width=1)
    plot.tube(NuSVR().fit(X, y), X[:9], y[:9], ax=ax)
    assert not parts(ax, "tube")
    assert "Only they show the tube's width" in note(ax)


def test_settings_that_a_libsvm_file_lacks_are_not_made_up(ax, tmp_path):
    X, y = np.arange(20.0)[:, None], np.sin(np.arange(20.0))
    model = from_sklearn(svm.SVR(C=5, epsilon=0.4, gamma=1).fit(X, y))
    save_libsvm_model(model, tmp_path / "model")
    plot.tube(load_libsvm_model(tmp_path / "model"), X, y, ax=ax)
    assert (ax.get_title("left"), parts(ax, "tube")) == ("SVR, RBF(gamma=1)", [])
    assert "neither the tube's width" in note(ax)
    ax.clear()
    plot.tube(model, X, y, ax=ax)
    assert (ax.get_title("left"), half_width(ax)) == ("SVR, C=5, RBF(gamma=1)", pytest.approx(0.4))


def test_wide_rows_are_drawn_against_their_predictions_in_the_targets_units(ax):
    X, y = wave(width=3)
    table, y = pd.DataFrame(X, columns=list("abc")), pd.Series(500 + 100 * y, name="$price$")
    model = TableModel(SVR(epsilon=0.3)).fit(table, y)
    plot.tube(model, table, y, ax=ax)
    assert_same_rows(marks(ax, "rows"), np.column_stack([model.predict(table), y]))
    np.testing.assert_allclose(*parts(ax, "function")[0].get_data())
    np.testing.assert_allclose(half_width(ax), 0.3 * y.std(ddof=0))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("predicted $price$", "$price$")


def test_a_slice_along_dates(ax):
    X, y = wave()
    days = 19000 + np.round(100 * X[:, 0])
    table = pd.DataFrame({"day": pd.to_datetime(days, unit="D"), "other": X[:, 1]})
    model = TableModel(SVR()).fit(table, y)
    plot.tube(model, table, y, column="day", ax=ax).figure.draw_without_rendering()
    xs, curve = parts(ax, "function")[0].get_data()
    rows = pd.DataFrame({"day": pd.to_datetime(xs, unit="D"), "other": np.median(X[:, 1])})
    np.testing.assert_allclose(curve, model.predict(rows), atol=1e-6)
    assert "2022" in [label.get_text() for label in ax.get_xticklabels()]


def score_at(ax, place):
    centres, scores = cells(ax)
    return scores[np.abs(centres - place).sum(axis=1).argmin()]


def ticks(axis):
    return {
        label.get_text(): at
        for label, at in zip(axis.get_ticklabels(), axis.get_ticklocs(), strict=True)
    }


def test_each_cell_of_a_grid_has_its_best_score_over_the_other_parameters(ax):
    grid = {"gamma": [0.01, 1, "scale"], "C": [0.1, 1000], "break_ties": [False, True]}
    tuned = GridSearchCV(SVC(), grid, cv=2).fit(*blobs(60, 3))
    assert plot.search(tuned, ax=ax) is ax
    across, up = ticks(ax.xaxis), ticks(ax.yaxis)
    assert (list(across), list(up)) == (["0.1", "1000"], ["0.01", "1", "scale"])
    results = pd.DataFrame(tuned.cv_results_).astype({"param_gamma": str})
    for (C, gamma), trials in results.groupby(["param_C", "param_gamma"]):
        assert score_at(ax, (across[f"{C:g}"], up[gamma])) == trials["mean_test_score"].max()
    best = tuned.best_params_
    assert marks(ax, "best").tolist() == [[across[f"{best['C']:g}"], up[str(best["gamma"])]]]
    assert "best over break_ties" in note(ax)


def test_an_irregular_search_with_subsamples_and_failures(ax):
    results = {
        "param_C": [1, 1, 100, 10, 100],
        "param_kernel__gamma": [1, 1, 1, 10, 100],
        "mean_test_score": [0.99, 0.8, 0.7, 0.9, np.nan],
        "n_samples": [50, 200, 50, 200, 200],
    }
    plot.search(SimpleNamespace(cv_results_=results), ax=ax)
    assert_same_rows(marks(ax, "tried"), [[0, 0], [0.5, 0.5]])
    assert_same_rows(marks(ax, "tried on a subsample"), [[1, 0]])
    assert_same_rows(marks(ax, "failed"), [[1, 1]])
    assert_same_rows(marks(ax, "best"), [[0.5, 0.5]])
    assert score_at(ax, (0, 0)) == 0.8
    assert score_at(ax, (1, 1)) is np.ma.masked
    ax.figure.draw_without_rendering()


def test_an_automatic_search_inside_a_table_model(ax):
    model = TableModel(SVCCV()).fit(*blobs(60))
    plot.search(model, ax=ax)
    assert len(marks(ax, "tried")) == len(model.estimator_.cv_results_["params"])
    assert score_at(ax, marks(ax, "best")[0]) == model.estimator_.best_score_


def test_one_parameter_gives_a_curve(ax):
    tuned = GridSearchCV(SVC(), {"C": [10, 0.01, 1]}, cv=2, scoring="f1").fit(*blobs())
    plot.search(tuned, ax=ax)
    scores = tuned.cv_results_["mean_test_score"][[1, 2, 0]]
    np.testing.assert_allclose(parts(ax, "scores")[0].get_data(), [[0, 2 / 3, 1], scores])
    assert ax.get_ylabel().startswith("mean f1")
    with pytest.raises(ValueError, match=r"one or two of \['C'\]"):
        plot.search(tuned, parameters=["C", "gamma"], ax=ax)


def test_the_matrix_is_sorted_by_class_and_negative_eigenvalues_are_told_apart(ax):
    X, _ = blobs(12)
    y, kernel = np.array(["b", "$a$"] * 6), k.Sigmoid(0.5)
    left, right = plot.gram(kernel, X, y, ax=ax)
    np.testing.assert_allclose(left.images[0].get_array(), kernel(np.vstack([X[1::2], X[::2]])))
    assert list(ticks(left.xaxis)) == ["$a$", "b"]
    values = np.linalg.eigvalsh(kernel(X))
    np.testing.assert_allclose(marks(right, "negative")[:, 1], -values[values < 0])
    np.testing.assert_allclose(marks(right, "positive")[:, 1], values[values > 0][::-1])


@pytest.mark.parametrize("form", ["object", "function", "matrix", "model"])
def test_rounding_is_not_shown_as_a_negative_eigenvalue(form, ax):
    X, y = blobs(30)
    kernel, rows = {
        "object": (k.Linear(), X),
        "function": (lambda a, b: a @ b.T, X),
        "matrix": ("precomputed", X @ X.T),
        "model": (SVC(kernel="linear").fit(X, y), X),
    }[form]
    _, right = plot.gram(kernel, rows, ax=ax)
    assert right.get_title("left") == "Spectrum: 2 positive, 0 negative, 28 zero"
    assert legend(right) == ["positive"]


def test_mistakes_name_their_cause(ax):
    X, y = blobs()
    model = SVC().fit(X, y)
    with pytest.raises(TypeError, match="SVC is not a regressor"):
        plot.tube(model, X, y, ax=ax)
    with pytest.raises(TypeError, match="SVC has no cv_results_"):
        plot.search(model, ax=ax)
    with pytest.raises(NotFittedError):
        plot.search(SVCCV(), ax=ax)
    with pytest.raises(TypeError, match="kernel object such as.*Got 'rbf'"):
        plot.gram("rbf", X, ax=ax)
    with pytest.raises(ValueError, match="must be square"):
        plot.gram("precomputed", X, ax=ax)
    with pytest.raises(TypeError, match="two panels"):
        plot.gram(k.RBF(), X, ax=[ax] * 3)

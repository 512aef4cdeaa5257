"""A search over a Pipeline fits the steps again in each fold."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneOut, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from mercer import SVC, SVR, Conformal, NystroemSVC, SearchCV

from samples import blobs, wave

X, y = blobs(240, 3, width=6, spread=1.5)
X *= np.arange(1, 7)
GRID = {"svm__C": [0.3, 10], "svm__gamma": ["scale", 0.05]}


def steps(last, *first):
    return Pipeline([("scale", StandardScaler()), *first, ("svm", last)])


def assert_same(ours, theirs, X, atol=1e-9):
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    scores = (each.cv_results_["mean_test_score"] for each in (ours, theirs))
    np.testing.assert_allclose(*scores, atol=atol)
    assert ours.best_params_ == theirs.best_params_
    if hasattr(theirs, "classes_"):
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    else:
        np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)


@pytest.mark.parametrize("scoring", [None, "f1_macro", lambda model, X, y: model.score(X, y)])
@pytest.mark.parametrize(
    "own",
    [{}, {"best__k": [2, 5]}, {"scale": [MinMaxScaler(), "passthrough"], "best__k": [3, 4]}],
)
def test_it_finds_what_grid_search_does(own, scoring):
    options = {"param_grid": GRID | own, "cv": 3, "scoring": scoring}
    ours = SearchCV(steps(SVC(tol=1e-8), ("best", SelectKBest(k=4))), **options)
    theirs = GridSearchCV(steps(svm.SVC(tol=1e-8), ("best", SelectKBest(k=4))), **options)
    assert_same(ours.fit(X, y), theirs.fit(X, y), X)
    assert isinstance(ours.best_estimator_, Pipeline)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(ours.best_estimator_)).predict(X), ours.predict(X)
    )


@pytest.mark.parametrize("cv", [GroupKFold(3), LeaveOneOut()])
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_regression_with_a_splitter(cv):
    (X, y), groups = wave(40), np.arange(40) % 5
    options = {"param_grid": GRID, "cv": cv, "scoring": "neg_mean_squared_error"}
    ours = SearchCV(steps(SVR(tol=1e-8)), **options).fit(X, y, groups=groups)
    theirs = GridSearchCV(steps(svm.SVR(tol=1e-8)), **options).fit(X, y, groups=groups)
    assert_same(ours, theirs, X, atol=1e-5)
    expected = cross_val_predict(theirs.best_estimator_, X, y, cv=cv, groups=groups)
    np.testing.assert_allclose(ours.out_of_fold_values_, expected, atol=1e-4)


def test_texts_and_frames_reach_the_steps_as_they_are():
    words = np.random.default_rng(0).choice(list("abcdef"), (240, 4))
    texts = [
        " ".join(f"w{each}" for each in [*row, label])
        for row, label in zip(words, y // 2, strict=True)
    ]
    frame = pd.DataFrame({"kind": words[:, 0], "size": X[:, 0]})
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), (StandardScaler(), ["size"]))
    for first, rows in (TfidfVectorizer(), texts), (columns, frame):
        grid = {"svc__C": [0.1, 3]}
        ours = SearchCV(make_pipeline(first, SVC(tol=1e-8)), grid, cv=3).fit(rows, y)
        theirs = GridSearchCV(make_pipeline(first, svm.SVC(tol=1e-8)), grid, cv=3).fit(rows, y)
        assert_same(ours, theirs, rows)


def test_each_setting_of_the_steps_is_fitted_once_in_each_fold():
    fits = []

    class Counted(PCA):
        def fit_transform(self, X, y=None):
            fits.append((self.n_components, len(X)))
            return super().fit_transform(X, y)

    search = SearchCV(steps(SVC(), ("pca", Counted())), GRID | {"pca__n_components": [2, 3]}, cv=4)
    best = search.fit(X, y).best_params_["pca__n_components"]
    assert sorted(fits) == sorted([(2, 180), (3, 180)] * 4 + [(best, 240)])


def test_chosen_features_do_not_leak_the_labels():
    random = np.random.default_rng(0)
    noise, labels = random.normal(size=(100, 3000)), np.arange(100) % 2
    search = SearchCV(make_pipeline(SelectKBest(k=20), SVC())).fit(noise, labels)
    assert search.best_score_ < 0.68
    assert set(search.best_params_) == {"svc__C", "svc__gamma"}


def test_a_threshold_a_basis_and_a_conformal_work_with_steps():
    search = SearchCV(steps(SVC()), GRID, threshold="recall=0.9").fit(X, y == 0)
    assert np.mean(search.out_of_fold_values_[y == 0] > 0) == pytest.approx(0.9, abs=0.02)
    assert (search.pos_label_, search.kernel_) == (True, search.best_estimator_[-1].kernel_)
    basis = SearchCV(steps(NystroemSVC(n_components=30, random_state=0)), GRID).fit(X, y)
    assert basis.best_score_ == pytest.approx(
        SearchCV(steps(SVC()), GRID).fit(X, y).best_score_, abs=0.06
    )
    sets = Conformal(SearchCV(steps(SVC()), GRID)).fit(X[::2], y[::2]).predict_set(X[1::2])
    assert sets[np.arange(120), y[1::2]].mean() > 0.82


def test_a_step_that_fails_spoils_only_its_own_points():
    search = SearchCV(steps(SVC(), ("pca", PCA())), {"pca__n_components": [2, 50]})
    with pytest.warns(FitFailedWarning, match="1 of 2 grid points"):
        assert search.fit(X, y).best_params_ == {"pca__n_components": 2}


@pytest.mark.parametrize(
    ("pipeline", "grid", "cause"),
    [
        (steps(SVC()), {"C": [1]}, r"names \['C'\]"),
        (steps(SVC()), {"svm": [SVC()]}, "cannot replace the last step"),
        (steps(svm.SVC()), GRID, "one of mercer's"),
        (steps(SVC(kernel="precomputed")), {"svm__C": [1]}, "put the Pipeline outside"),
    ],
)
def test_mistakes_are_named(pipeline, grid, cause):
    with pytest.raises(ValueError, match=cause):
        SearchCV(pipeline, grid).fit(X, y)

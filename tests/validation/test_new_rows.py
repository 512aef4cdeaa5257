"""By default a reported score, rate or coverage holds on rows that the model has not seen."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import make_classification
from sklearn.feature_extraction import DictVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import GridSearchCV, GroupKFold, GroupShuffleSplit, KFold
from sklearn.pipeline import make_pipeline

from mercer import SVC, SVCCV, SVR, SVRCV, Conformal, NystroemSVC, OneClassSVM, SearchCV, compress
from mercer.io import TableModel

FLEXIBLE = {"Cs": [1, 100], "gammas": [0.1, 2]}


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


def noisy(size, seed, width=5):
    random = np.random.default_rng(seed)
    X = random.normal(size=(size, width))
    return X, X[:, 0] + random.normal(size=size)


def patients(size, seed, rows=8):
    X, y = noisy(size, seed)
    groups = np.repeat(np.arange(size), rows)
    return (
        X[groups] + np.random.default_rng(seed).normal(0, 0.05, (groups.size, 5)),
        y[groups],
        groups,
    )


@pytest.mark.parametrize("cv", [None, 4])
def test_a_search_keeps_groups_whole(cv):
    new, truth, _ = patients(300, 99)
    gaps = []
    for seed in range(4):
        X, y, groups = patients(80, seed)
        search = SVCCV(**FLEXIBLE, cv=cv).fit(X, y > 0, groups=groups)
        gaps.append(search.best_score_ - search.score(new, truth > 0))
    assert abs(np.mean(gaps)) < 0.08


@pytest.mark.parametrize("cv", [None, 5])
def test_three_groups_give_three_folds(cv):
    X, y = noisy(90, 0)
    assert SVCCV(**FLEXIBLE, cv=cv).fit(X, y > 0, groups=np.arange(90) % 3).n_splits_ == 3


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_copied_rows_do_not_flatter_a_search(form):
    new, truth = noisy(2000, 99)
    for seed in range(3):
        X, y = noisy(300, seed)
        rows = np.random.default_rng(seed).permutation(900) % 300
        search = SVCCV(**FLEXIBLE).fit(form(X[rows]), y[rows] > 0)
        assert search.best_score_ == pytest.approx(search.score(form(new), truth > 0), abs=0.08)


def test_copied_rows_do_not_narrow_an_interval():
    new, found = noisy(2000, 99), []
    for seed in range(5):
        X, y = noisy(300, seed)
        model = Conformal(SVR(C=10, gamma=1)).fit(np.tile(X, (3, 1)), np.tile(y, 3))
        found.append(coverage(model, *new))
    assert np.mean(found) == pytest.approx(0.9, abs=0.025)


def test_repeated_measurements_of_a_sample_stay_together():
    new, found = noisy(2000, 99), []
    for seed in range(8):
        X, y = noisy(150, seed)
        measured = np.tile(y, 3) + np.random.default_rng(seed).normal(0, 0.01, 450)
        found.append(
            coverage(Conformal(SVR(C=30, gamma=1)).fit(np.tile(X, (3, 1)), measured), *new)
        )
    assert np.mean(found) == pytest.approx(0.9, abs=0.03)


def test_an_oversampled_class_keeps_its_recall():
    (new, truth), found = noisy(5000, 99), []
    for seed in range(5):
        X, y = noisy(600, seed)
        rows = np.r_[:600, np.tile(np.flatnonzero(y > 1.6), 5)]
        search = SVCCV(Cs=[10], gammas=[0.5], threshold="recall=0.8").fit(X[rows], y[rows] > 1.6)
        found.append(recall_score(truth > 1.6, search.predict(new)))
    assert np.mean(found) == pytest.approx(0.8, abs=0.06)


def test_probabilities_and_the_curve_keep_groups_whole():
    X, _, groups = patients(100, 0)
    y = np.random.default_rng(0).integers(0, 2, 100)[groups]
    curve = NystroemSVC(n_components=200, gamma=1, C=100).fit(X, y, groups=groups).validation_curve_
    assert max(curve["score"]) < 0.75
    model = SVC(gamma=0.3, C=100, probability=True, random_state=0).fit(X, y, groups=groups)
    assert model.predict_proba(noisy(500, 1)[0]).max(axis=1).mean() < 0.65


@pytest.mark.parametrize(("nu", "asked"), [(0.01, 0.9), (0.001, 0.99), (0.5, 0.9)])
def test_an_alarm_has_the_rate_that_was_asked_for(nu, asked):
    new, rates = noisy(10_000, 99, 3)[0], []
    for seed in range(6):
        model = Conformal(OneClassSVM(nu=nu), asked).fit(noisy(2000, seed, 3)[0])
        rates.append(np.mean(model.predict(new) < 0))
    assert np.mean(rates) == pytest.approx(1 - asked, rel=0.3)
    assert max(rates) < 2 * (1 - asked)


def test_a_threshold_holds_on_a_nearly_flat_function():
    found = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        X = random.normal(size=(14_000, 6))
        y = 0.5 * X[:, 0] + random.normal(size=14_000) > 1.43
        search = SVCCV(kernel="linear", Cs=[1], threshold="recall=0.8").fit(X[:4000], y[:4000])
        found.append(recall_score(y[4000:], search.predict(X[4000:])))
    assert np.abs(np.array(found) - 0.8).max() < 0.07


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_threshold_holds_where_a_few_categories_tie_on_the_margins(class_weight):
    found = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        X = np.hstack([np.eye(size)[random.integers(0, size, 6000)] for size in (2, 2, 3)])
        y = random.random(6000) < 0.03 + X @ [0.06, 0, 0.02, 0, 0.05, 0.02, 0]
        search = SVCCV(Cs=[1], gammas=[0.5], class_weight=class_weight, threshold="recall=0.8")
        called = search.fit(X[:1000], y[:1000]).predict(X[1000:])
        found.append(recall_score(y[1000:], called))
    assert 0.8 < np.mean(found) < 0.9
    assert min(found) > 0.68


def test_a_flat_function_does_not_hide_a_precision():
    X, y = noisy(8000, 0)
    y = X[:, 0] + 2 * (y - X[:, 0]) > 2.9
    search = SVCCV(kernel="linear", Cs=[1], threshold="precision=0.2").fit(X[:4000], y[:4000])
    assert precision_score(y[4000:], search.predict(X[4000:])) > 0.19


def test_a_precision_is_reached_or_refused():
    found, refused = [], 0
    for seed in range(12):
        X, y = make_classification(8000, 8, weights=[0.87], class_sep=1.5, random_state=seed)
        search = SVCCV(Cs=[1], gammas=[0.1], threshold="precision=0.9")
        try:
            found.append(precision_score(y[600:], search.fit(X[:600], y[:600]).predict(X[600:])))
        except ValueError as error:
            refused += "No threshold gives" in str(error)
    assert len(found) + refused == 12
    assert len(found) > 3
    assert np.mean(found) > 0.9
    assert min(found) > 0.85


@pytest.mark.slow
def test_widths_are_learnt_again_in_each_fold():
    found = []
    for seed in range(6):
        X, y = noisy(1080, seed, 100)
        model = Conformal(SVRCV(per_column=True)).fit(X[:80], y[:80])
        found.append(coverage(model, X[80:], y[80:]))
    assert np.mean(found) > 0.885


def test_the_rank_counts_groups():
    def sample(size, seed):
        random, groups = np.random.default_rng(seed), np.repeat(np.arange(size), 20)
        X = random.normal(size=(groups.size, 2))
        return (
            X,
            X[:, 0] + random.normal(0, 2, size)[groups] + random.normal(0, 0.3, len(X)),
            groups,
        )

    (new, truth, _), found = sample(200, 999), []
    for seed in range(60):
        X, y, groups = sample(20, seed)
        one_split = GroupShuffleSplit(1, test_size=0.5, random_state=seed)
        found.append(coverage(Conformal(SVR(), cv=one_split).fit(X, y, groups=groups), new, truth))
    assert np.mean(found) > 0.885


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("start", [0, 200])
def test_training_rows_cannot_calibrate(form, start):
    X, y = noisy(700, 0)
    training, given = (
        (form(X[:300]), y[:300]),
        (form(X[start : start + 300]), y[start : start + 300]),
    )
    with pytest.raises(ValueError, match="rows that the model was fitted on"):
        Conformal(SVR(C=100).fit(*training), cv="prefit").fit(*given)
    with pytest.raises(ValueError, match="rows that the model was fitted on"):
        compress(Conformal(SVR(C=100)).fit(*training), n_components=20, calibration=given)


def test_routed_groups_reach_a_conformal_inside_a_table_model():
    X, y, groups = patients(60, 0)
    model = TableModel(Conformal(SVR(C=100, gamma=1)))
    plain = model.fit(pd.DataFrame(X), y, groups=groups).predict_interval(pd.DataFrame(X))
    with config_context(enable_metadata_routing=True):
        routed = model.fit(pd.DataFrame(X), y, groups=groups).predict_interval(pd.DataFrame(X))
    np.testing.assert_array_equal(routed, plain)
    assert np.ptp(plain, axis=1).mean() > 3


def test_conformal_takes_the_wrappers_of_scikit_learn():
    (X, y), new = noisy(1200, 0), noisy(4000, 1)
    searched = Conformal(GridSearchCV(SVR(), {"C": [0.1, 1]}, cv=2)).fit(X, y)
    frozen = Conformal(FrozenEstimator(fitted := SVR().fit(X[:400], y[:400]))).fit(X[400:], y[400:])
    np.testing.assert_array_equal(frozen.predict(X), fitted.predict(X))
    assert searched.best_params_["C"] in (0.1, 1)
    for model in searched, frozen:
        assert coverage(model, *new) == pytest.approx(0.9, abs=0.03)


def test_coarse_rows_that_are_new_may_calibrate():
    for seed in range(10):
        X, y = noisy(3100, seed, 3)
        fitted = SVC().fit(X[:3000].round(1), y[:3000] > 0)
        model = Conformal(fitted, cv="prefit").fit(X[3000:].round(1), y[3000:] > 0)
        assert model.predict_set(X).any(axis=1).all()


def test_a_fold_that_cannot_search_keeps_the_choice_of_all_rows():
    X, y = noisy(42, 0)
    assert np.isfinite(Conformal(SVRCV()).fit(X[:11], y[:11]).predict_interval(X)).all()
    grouped = Conformal(SVRCV(Cs=[1], gammas=[0.1], cv=GroupKFold(14)))
    assert coverage(grouped.fit(X, y, groups=np.arange(42) // 3), *noisy(1000, 1)) > 0.75


def test_a_generator_of_folds_serves_for_the_refit_of_a_flat_function():
    X, y = noisy(200, 0)[0], np.arange(200) % 9 == 0
    search = SVCCV(kernel="linear", Cs=[1], threshold="recall=0.8", cv=KFold(3).split(X))
    assert search.fit(X, y).best_estimator_.class_weight is not None


def test_groups_may_be_of_any_type_or_have_no_weight():
    (X, y), groups = noisy(200, 0), np.arange(200) % 5
    assert SVCCV(**FLEXIBLE).fit(X, y > 0, 1.0 * (groups > 0), groups=groups).n_splits_ == 4
    assert SVCCV(**FLEXIBLE).fit(X, y > 0, groups=pd.Series([1, "a", None, 3] * 50)).n_splits_ == 4


def test_copies_are_found_among_records():
    X, _ = noisy(100, 0)
    records = [dict(zip("abcde", row, strict=True)) for row in X]
    search = SearchCV(make_pipeline(DictVectorizer(), SVC(gamma=2)), {"svc__C": [100]})
    assert search.fit(records * 3, np.tile(np.arange(100) % 2, 3)).best_score_ < 0.7

import copy
import pickle

import numpy as np
import pytest
from libsvm import svmutil
from scipy.optimize import brentq
from sklearn import metrics, svm
from sklearn.base import clone
from sklearn.datasets import load_iris, make_classification
from sklearn.model_selection import (
    LeaveOneOut,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.multiclass import OneVsRestClassifier

import mercer
from mercer import SVC, SVCCV, SVR, SVRCV, NystroemSVC, SearchCV

X, Y = make_classification(900, 6, weights=[0.9], class_sep=1.5, flip_y=0.03, random_state=0)
FOLDS = StratifiedKFold(4, shuffle=True, random_state=1)
POINT = {"Cs": [2], "gammas": [0.1], "cv": FOLDS, "tol": 1e-8}


def reference(y=Y, cv=FOLDS, X=X):
    model = svm.SVC(C=2, gamma=0.1, tol=1e-8)
    return cross_val_predict(model, X, y, cv=cv, method="decision_function")


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
def test_out_of_fold_values_are_those_of_the_best_point(scoring):
    search = SVCCV(Cs=[1e-3, 2], gammas=[0.1, 30], cv=FOLDS, tol=1e-8, scoring=scoring).fit(X, Y)
    best = svm.SVC(tol=1e-8, **search.best_params_)
    expected = cross_val_predict(best, X, Y, cv=FOLDS, method="decision_function")
    np.testing.assert_allclose(search.out_of_fold_values_, expected, atol=1e-4)
    assert not hasattr(search, "threshold_")


def test_out_of_fold_values_of_many_classes_and_of_regression():
    X, y = load_iris(return_X_y=True)
    found = SVCCV(**POINT).fit(X, y).out_of_fold_values_
    np.testing.assert_allclose(found, reference(y, X=X), atol=1e-4)
    search = SVRCV(Cs=[1], gammas=[0.1], epsilons=[0.1], cv=LeaveOneOut(), tol=1e-8)
    expected = cross_val_predict(svm.SVR(gamma=0.1, tol=1e-8), X[::3], y[::3], cv=LeaveOneOut())
    np.testing.assert_allclose(search.fit(X[::3], y[::3]).out_of_fold_values_, expected, atol=1e-4)


def test_rows_that_no_fold_holds_out_have_no_value():
    search = SVCCV(**POINT | {"cv": TimeSeriesSplit(2)}, threshold="f1").fit(X, Y)
    assert np.isnan(search.out_of_fold_values_).tolist() == [True] * 300 + [False] * 600


def test_leave_one_out_gives_exact_values_for_a_threshold():
    search = SVCCV(**POINT | {"cv": LeaveOneOut()}, threshold="recall=0.9").fit(X[:150], Y[:150])
    expected = reference(Y[:150], LeaveOneOut(), X[:150])
    shift = search.intercept_ - SVC(C=2, gamma=0.1, tol=1e-8).fit(X[:150], Y[:150]).intercept_
    np.testing.assert_allclose(search.out_of_fold_values_, expected + shift, atol=1e-3)


def least_precision(y, called, weights):
    """The share at which the observed one is 1.645 standard errors too high."""
    size, share = (
        weights @ called * weights.sum() / (weights @ weights),
        np.average(y, 0, weights * called),
    )
    return brentq(lambda p: share - p - 1.645 * np.sqrt(p * (1 - p) / size), 1e-12, 1 - 1e-12)


RULES = {  # what each maximises, given the truth, the calls and the weights
    "f1": lambda y, p, w: metrics.f1_score(y, p, sample_weight=w),
    "cost=5": lambda y, p, w: -(w @ (5 * (y & ~p) + (p & ~y))),
    "recall=0.8": lambda y, p, w: -p.sum() if w @ (y & p) >= 0.8 * (w @ y) else -np.inf,
    "precision=0.7": lambda y, p, w: w @ (y & p) if least_precision(y, p, w) >= 0.7 else -np.inf,
}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("names", [("ok", "fraud"), ("b", "c")])
@pytest.mark.parametrize("weighted", [False, True])
def test_no_other_cut_is_better(rule, names, weighted):
    weights = np.random.default_rng(0).integers(1, 4, Y.size) if weighted else np.ones(Y.size)
    search = SVCCV(**POINT, threshold=rule).fit(X, np.array(names)[Y], weights)
    assert search.pos_label_ == names[1]
    sign = 1 if search.classes_[1] == names[1] else -1
    scores, merit = sign * search.out_of_fold_values_, RULES[rule]
    best = max(merit(Y == 1, scores >= cut, weights) for cut in scores[Y == 1])
    assert merit(Y == 1, scores > sign * search.threshold_, weights) == pytest.approx(best)


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(),
        SVC(multi_class="ovr"),
        SVC(multi_class="crammer_singer"),
        NystroemSVC(n_components=30),
    ],
    ids=str,
)
def test_the_threshold_decides_and_is_kept(estimator, tmp_path):
    search = SearchCV(estimator, {"C": [2]}, threshold="recall=0.9").fit(X, Y)
    many = np.random.default_rng(0).normal(size=(6000, 6))  # enough to go by float32
    values = search.decision_function(many)
    expected = values > search.threshold_
    assert (expected != clone(estimator).set_params(C=2).fit(X, Y).predict(many)).mean() > 0.05
    mercer.save(search, tmp_path / "m")
    for model in search, mercer.load(tmp_path / "m"), pickle.loads(pickle.dumps(search)):
        np.testing.assert_array_equal(model.predict(many), expected)
        np.testing.assert_array_equal(model.out_of_fold_values_, search.out_of_fold_values_)
    small = mercer.compress(search, 25, X=X)
    assert small.threshold_ == search.threshold_
    assert not hasattr(small, "out_of_fold_values_")
    assert not hasattr(copy.deepcopy(search.best_estimator_).fit(X, Y), "threshold_")


@pytest.mark.parametrize("method", ["ovo", "ovr", "crammer_singer"])
def test_a_threshold_moves_the_intercept_and_no_probability(method):
    settings = POINT | {"multi_class": method, "probability": True, "random_state": 0}
    plain, moved = (SVCCV(**settings, threshold=rule).fit(X, Y) for rule in (None, "score=-0.4"))
    assert moved.threshold_ == 0
    np.testing.assert_allclose(moved.decision_function(X), plain.decision_function(X) + 0.4)
    np.testing.assert_allclose(moved.predict_proba(X), plain.predict_proba(X))


def test_scikit_learns_wrappers_keep_the_threshold():
    random = np.random.default_rng(0)
    rows = random.normal(size=(6000, 4))
    tags = (rows[:, :2] + random.normal(size=(6000, 2)) > 1.8).astype(int)
    search = SVCCV(Cs=[1], gammas=[0.05], class_weight={1: 2}, threshold="recall=0.8")
    predicted = OneVsRestClassifier(search).fit(rows[:3000], tags[:3000]).predict(rows[3000:])
    recall = metrics.recall_score(tags[3000:], predicted, average="micro")
    assert recall == pytest.approx(0.8, abs=0.07)


def test_libsvm_predicts_by_the_threshold(tmp_path):
    search = SVCCV(**POINT, threshold="recall=0.9", probability=True, random_state=0).fit(X, Y)
    mercer.io.save_libsvm_model(search, path := str(tmp_path / "m"))
    theirs, rows = svmutil.svm_load_model(path), X.tolist()  # an array would make LIBSVM compile
    np.testing.assert_array_equal(svmutil.svm_predict([], rows, theirs, "-q")[0], search.predict(X))
    probabilities = svmutil.svm_predict([], rows, theirs, "-q -b 1")[2]
    order = np.argsort(theirs.get_labels())
    np.testing.assert_allclose(
        np.array(probabilities)[:, order], search.predict_proba(X), atol=1e-6
    )


@pytest.mark.parametrize("scoring", [None, "f1", "recall"])
def test_scores_are_of_the_positive_class(scoring):
    labels = np.array(["ok", "fraud"])[Y]
    search = SVCCV(**POINT, scoring=scoring, pos_label="fraud", threshold="f1").fit(X, labels)
    name, model = scoring or "average_precision", svm.SVC(C=2, gamma=0.1, tol=1e-8)
    expected = cross_val_score(model, X, Y, cv=FOLDS, scoring=name).mean()
    assert search.best_score_ == pytest.approx(expected, abs=1e-4)
    assert 0.3 < search.score(X, labels) <= 1


@pytest.mark.parametrize(
    ("labels", "positive"),
    [((1, 0), 1), ((1, -1), 1), ((True, False), True), (("yes", "no"), "yes"), ((3, 2), 2)],
)
def test_the_usual_positive_class(labels, positive):
    search = SVCCV(**POINT, threshold="f1").fit(X, np.array(labels)[Y])
    assert search.pos_label_ == positive


@pytest.mark.parametrize(
    "rule", ["F2", "recall", "recall=80", "precision=0", "cost=-1", "cost=inf", "f1=1", 0.5, ""]
)
def test_a_bad_rule_is_refused(rule):
    with pytest.raises(ValueError, match="threshold must be f1, or like recall=0.8"):
        SVCCV(threshold=rule).fit(X, Y)


def test_what_cannot_have_a_threshold_says_why():
    with pytest.raises(ValueError, match="threshold is for two classes, and there are 3"):
        SVCCV(threshold="f1").fit(*load_iris(return_X_y=True))
    with pytest.raises(ValueError, match="two classes, and this is no classifier"):
        SearchCV(SVR(), threshold="f1").fit(X, Y)
    with pytest.raises(ValueError, match="pos_label=2 is not one of the classes '0', '1'"):
        SVCCV(pos_label=2).fit(X, Y)
    with pytest.raises(ValueError, match="No threshold gives .* can be shown is 0.09"):
        SVCCV(**POINT, threshold="precision=0.9").fit(np.zeros_like(X), Y)


def test_where_false_alarms_cost_the_most_almost_nothing_is_called():
    search = SVCCV(**POINT, threshold="cost=0.001").fit(X, np.random.default_rng(0).permutation(Y))
    assert search.predict(X + 0.5).mean() < 0.02


def test_a_threshold_carries_over_where_the_intercept_is_hardly_determined():
    for seed in range(6):
        X, y = make_classification(4000, 10, weights=[0.9], class_sep=0.8, random_state=seed)
        point = {"Cs": [0.002], "gammas": [0.05], "class_weight": "balanced"}
        search = SVCCV(**point, threshold="recall=0.8").fit(X[:1000], y[:1000])
        assert 0.65 < metrics.recall_score(y[1000:], search.predict(X[1000:])) < 0.92
        sets = mercer.Conformal(SVCCV(**point)).fit(X[:1000], y[:1000]).predict_set(X[1000:])
        assert sets[y[1000:] == 1, 1].mean() > 0.8


def test_a_threshold_of_ones_own():
    search = SVCCV(**POINT, threshold="score=-0.4").fit(X, Y)
    np.testing.assert_array_equal(
        search.predict(X), SVCCV(**POINT).fit(X, Y).decision_function(X) > -0.4
    )


@pytest.mark.parametrize("wrap", [lambda s: s, mercer.Conformal], ids=["alone", "wrapped"])
def test_groups_stay_whole_for_thresholds_and_probabilities(wrap):
    random, groups = np.random.default_rng(0), np.arange(1500) // 5
    X, y = random.normal(size=(300, 5))[groups], random.integers(0, 2, 300)[groups]
    search = SVCCV(Cs=[100], gammas=[1], threshold="recall=0.8", probability=True, random_state=0)
    model = wrap(search).fit(X[:750], y[:750], groups=groups[:750])
    assert metrics.recall_score(y[750:], model.predict(X[750:])) > 0.6
    assert metrics.log_loss(y[750:], model.predict_proba(X[750:])) < 0.8

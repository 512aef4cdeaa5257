"""The search against GridSearchCV and against cold fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context, svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.metrics import balanced_accuracy_score, make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from mercer import SVC, SVCCV, SVR, SVRCV, SearchCV
from mercer.kernels import RBF, Linear, Normalized, Spectrum

from reference import assert_converged
from samples import blobs, statlog, wave

METHODS = ["ovo", "ovr", "crammer_singer"]
X, y = blobs(150, 3, width=3, spread=1.3)


def assert_same_search(ours, theirs, atol=1e-12):
    assert ours.cv_results_.keys() == theirs.cv_results_.keys() | {"n_samples"}
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for name, column in theirs.cv_results_.items():
        if name.endswith("test_score"):
            np.testing.assert_allclose(ours.cv_results_[name], column, atol=atol, err_msg=name)
    assert (ours.best_params_, ours.best_index_) == (theirs.best_params_, theirs.best_index_)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=atol)


@pytest.mark.parametrize("scoring", [None, "f1_macro"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_matches_a_grid_search_over_libsvm(either_solver, scoring, class_weight):
    Cs = [10, 0.001, 0.002, 1]
    gammas = [0.1, "scale", 2.0]
    fixed = {"tol": 1e-8, "class_weight": class_weight}
    data = X[17:], np.array(list("abc"))[y[17:]]
    ours = SVCCV(Cs=Cs[::3], gammas=gammas, scoring=scoring, **fixed).fit(*data)
    theirs = GridSearchCV(svm.SVC(**fixed), {"C": Cs[::3], "gamma": gammas}, scoring=scoring).fit(
        *data
    )
    assert_same_search(ours, theirs)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.score(*data) == theirs.score(*data)


def test_of_equal_scores_the_first_in_the_grid_wins():
    data, grid = blobs(40, spread=0.1), {"C": [100, 1, 10], "gamma": [1, 0.5]}
    ours = SVCCV(Cs=grid["C"], gammas=grid["gamma"]).fit(*data)
    assert_same_search(ours, GridSearchCV(svm.SVC(), grid).fit(*data))
    assert ours.best_params_ == {"C": 100, "gamma": 1}


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error", "neg_max_error"])
@pytest.mark.parametrize(
    "cv", [3, GroupKFold(4), ShuffleSplit(3, train_size=0.5, test_size=0.2, random_state=0)]
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_regression_with_weights_and_groups(scoring, cv):
    data, grid = wave(120), {"C": [0.5, 5], "epsilon": [0.05, 0.3], "gamma": ["scale", 1]}
    extra = {} if cv == 3 else {"groups": np.arange(120) % 7}  # GridSearchCV(cv=3) ignores them
    if scoring != "neg_max_error":  # which takes no weights
        extra["sample_weight"] = np.arange(120) % 3
    ours = SVRCV(
        Cs=grid["C"], epsilons=grid["epsilon"], gammas=grid["gamma"], cv=cv, scoring=scoring
    )
    theirs = GridSearchCV(SVR(), grid, cv=cv, scoring=scoring)
    assert_same_search(ours.fit(*data, **extra), theirs.fit(*data, **extra), atol=1e-7)


@pytest.mark.parametrize("method", [*METHODS, "regression"])
@pytest.mark.parametrize("gamma", [0.3, "scale"])
def test_each_fold_is_a_cold_fit_on_its_own_rows(either_solver, method, gamma):
    data, labels = blobs(700, 3, width=3)
    folds, checked = list(KFold(3, shuffle=True, random_state=0).split(data)), []

    def inspect(model, X_test, _):
        train = next(train for train, test in folds if np.array_equal(data[test], X_test))
        assert_converged(model, data[train], labels[train])
        cold = clone(model).fit(data[train], labels[train])
        values = [getattr(m, "decision_function", m.predict)(X_test) for m in (model, cold)]
        np.testing.assert_allclose(*values, atol=1e-5)
        checked.append(model.C)
        return 0.0

    search = (
        SVRCV(epsilons=[0.1])
        if method == "regression"
        else SVCCV(multi_class=method, class_weight="balanced")
    )
    search.set_params(Cs=[0.5, 4, 30], gammas=[gamma], cv=folds, scoring=inspect, tol=1e-8).fit(
        data, labels
    )
    assert len(checked) == 9


@pytest.mark.parametrize("method", METHODS)
def test_every_method_and_probabilities(method):
    fixed = {"multi_class": method, "probability": True, "random_state": 0}
    ours = SVCCV(Cs=[0.1, 3], gammas=[0.2], **fixed).fit(sparse.csr_array(X), y)
    theirs = GridSearchCV(SVC(**fixed), {"C": [0.1, 3], "gamma": [0.2]}).fit(X, y)
    assert_same_search(ours, theirs)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)
    by_loss = clone(ours).set_params(scoring="neg_log_loss").fit(X, y)
    expected = cross_val_score(by_loss.best_estimator_, X, y, scoring="neg_log_loss").mean()
    assert by_loss.best_score_ == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("scoring", [None, "balanced_accuracy"])
def test_other_kinds_of_kernel(scoring):
    expected = (
        SVCCV(Cs=[0.1, 3], gammas=[0.2], scoring=scoring).fit(X, y).cv_results_["mean_test_score"]
    )
    for kernel, data in [
        ("precomputed", rbf_kernel(X, gamma=0.2)),
        (RBF(0.2), pd.DataFrame(X, columns=list("uvw"))),
    ]:
        search = SVCCV(Cs=[0.1, 3], kernel=kernel, scoring=scoring).fit(data, y)
        np.testing.assert_array_equal(search.cv_results_["mean_test_score"], expected)
    texts = ["abab" * (n % 4 + 1) if n % 2 else "xyz" * (n % 5 + 1) for n in range(30)]
    search = SVCCV(
        kernel=Normalized(Spectrum(2)), kernel_grid={"kernel__kernel__k": [2, 40]}, scoring=scoring
    )
    assert search.fit(texts, np.arange(30) % 2).best_params_["kernel__kernel__k"] == 2


def test_a_grid_over_a_kernel_object_leaves_it_unchanged():
    kernel = RBF(1.0) + Linear()
    ours = SVCCV(Cs=[1, 10], kernel=kernel, kernel_grid={"k1__gamma": [0.01, 5.0]}).fit(X, y)
    theirs = GridSearchCV(SVC(kernel=kernel), {"C": [1, 10], "kernel__k1__gamma": [0.01, 5.0]})
    assert_same_search(ours, theirs.fit(X, y))
    assert kernel == RBF(1.0) + Linear()


def test_folds_and_values_of_c_share_kernel_values():
    computed = []

    def kernel(A, B):
        computed.append(len(A) * len(B))
        return rbf_kernel(A, B)

    SVCCV(Cs=[0.1, 1, 10, 100], kernel=kernel).fit(*blobs(3000, spread=3))
    assert sum(computed) < 3 * 3000**2  # the search, its held-out values and the refit, for 21 fits


@pytest.mark.slow
@pytest.mark.parametrize(
    "machine",
    [
        *(SVC(multi_class=method, gamma=0.3) for method in METHODS),
        SVC(gamma=0.3, break_ties=True),
        SVC(gamma="scale"),
        SVC(gamma=0.3, class_weight="balanced"),
        SVC(kernel="poly", gamma=0.1, coef0=1),
        SVR(gamma=0.3),
    ],
    ids=str,
)
def test_leave_one_out_is_exact(either_solver, machine):
    data, Cs = (X[::4], y[::4]), [0.011, 0.7, 20]
    params = {
        k: v
        for k, v in machine.get_params().items()
        if k not in ("C", "gamma", "epsilon", "warm_start")
    }
    search = SVRCV(epsilons=[0.1]) if isinstance(machine, SVR) else SVCCV()
    search.set_params(
        **params | {"tol": 1e-8}, Cs=Cs, gammas=[machine.gamma], cv=LeaveOneOut()
    ).fit(*data)
    scoring = "neg_mean_squared_error" if isinstance(machine, SVR) else None
    for place, C in enumerate(Cs):
        cold = clone(machine).set_params(C=C, tol=1e-8)
        expected = cross_val_score(cold, *data, cv=LeaveOneOut(), scoring=scoring)
        scores = [
            search.cv_results_[f"split{row}_test_score"][place] for row in range(len(expected))
        ]
        np.testing.assert_allclose(scores, expected, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e5])
def test_the_automatic_grid_follows_the_data_and_surrounds_its_best_point(scale):
    data, target = wave(200)
    search = SVRCV().fit(scale * data, scale * target)
    assert search.best_score_ > 0.88
    for name, best in search.best_params_.items():
        step = 2 if name == "gamma" else 4
        tried = set(search.cv_results_[f"param_{name}"].tolist())
        assert best * step in tried
        at_floor = name == "epsilon" and best < scale * target.std() / 256
        assert best / step in tried or at_floor


def test_the_grid_is_extended_beyond_its_edge():
    data = np.random.default_rng(0).random((600, 1))
    search = SVCCV().fit(data, np.sin(90 * data[:, 0]) > 0)
    assert search.best_score_ > 0.93
    # Three values span the first round's range and one step beyond it.
    beyond = SVCCV(gammas=3, Cs=1).fit(data, data[:, 0] > 0.5).cv_results_["param_gamma"].max()
    assert search.best_params_["gamma"] >= beyond


def test_early_rounds_on_large_data_use_a_subsample_and_say_so():
    search = SVCCV(cv=3).fit(*blobs(9000, spread=0.45))
    sizes = search.cv_results_["n_samples"]
    assert set(sizes) == {4000, 9000}
    assert search.cv_results_["rank_test_score"][sizes == 9000].max() <= np.sum(sizes == 9000)
    assert search.shape_fit_ == (9000, 2)


def test_a_failing_point_is_recorded():
    search = SVCCV(
        Cs=[-1, 1, np.inf], kernel="poly", gammas=[0.1], kernel_grid={"degree": [1, 900]}
    )
    with pytest.warns(FitFailedWarning, match="5 of 6 grid points failed.*'C' parameter"):
        search.fit(X, y)
    assert search.best_params_ == {"C": 1, "degree": 1, "gamma": 0.1}
    assert search.cv_results_["rank_test_score"].tolist() == [2, 2, 1, 2, 2, 2]
    with pytest.raises(ValueError, match="Every grid point .* not separable"):
        SVCCV(Cs=[np.inf], kernel="linear").fit(X, y)


@pytest.mark.parametrize("cv", [3, LeaveOneOut()])
@pytest.mark.parametrize("grid", [{}, {"Cs": [1, 10], "gammas": ["scale", 1]}])
def test_max_time_returns_the_best_so_far(cv, grid, clock):
    with pytest.warns(ConvergenceWarning) as caught:
        search = SVCCV(cv=cv, max_time=1e-9, **grid).fit(X[::3], y[::3])
    assert "chose among the 1 grid points" in str(caught[0].message)
    assert search.best_score_ > 0.3


def test_unconverged_folds_and_rare_classes_are_named():
    with pytest.warns(ConvergenceWarning) as caught:
        SVCCV(Cs=[1], gammas=[1], max_iter=2).fit(X, y)
    assert "a fold's fit stopped short" in str(caught[0].message)
    with pytest.warns(UserWarning, match="least populated class in y has only 1 member"):
        assert SVCCV(Cs=[1], gammas=[0.3]).fit(X[:101], y[:101]).best_score_ > 0.6
    with pytest.raises(ValueError, match="two classes with two rows each"):
        SVCCV().fit(X[:51], y[:51])


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"Cs": []}, "at least one value"),
        ({"Cs": 0}, "integer >= 1"),
        ({"gammas": 0.5}, "a list"),
        ({"kernel": RBF(), "gammas": [1]}, "kernel__gamma"),
        ({"kernel_grid": {"degree": [2]}}, "can tune"),
        ({"scoring": "best"}, "scoring"),
        ({"tol": 0}, "tol"),
    ],
)
def test_bad_parameters(params, cause):
    with pytest.raises(ValueError, match=cause):
        SVCCV(**params).fit(X, y)


@pytest.mark.parametrize("classes", [2, 4])
def test_threads_change_nothing_and_there_is_one_bar(classes, capsys):
    data = blobs(3000, classes)
    one, many = (
        SVCCV(Cs=[1, 8], gammas=[0.1, 1], n_jobs=n, verbose=n > 1).fit(*data) for n in (1, 4)
    )
    assert_same = np.testing.assert_array_equal
    assert_same(one.cv_results_["mean_test_score"], many.cv_results_["mean_test_score"])
    assert_same(pickle.loads(pickle.dumps(one)).dual_coef_, many.dual_coef_)
    (bar,) = capsys.readouterr().err.splitlines()
    assert f"20/20 fits  best {many.best_score_:.4g}" in bar


@pytest.mark.filterwarnings("default")
@parametrize_with_checks(
    [
        SVCCV(Cs=[1, 10], gammas=["scale"], cv=3),
        SVRCV(Cs=[1, 10], gammas=["scale"], epsilons=[0.1], cv=3),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_published_winner_on_satimage(shared_data):
    data = statlog(shared_data, "satimage")[:2]
    cv = StratifiedKFold(5, shuffle=True, random_state=0)
    search = SVCCV(Cs=2.0 ** np.arange(-1, 10, 2), gammas=2.0 ** np.arange(-5, 2, 2), cv=cv).fit(
        *data
    )
    assert search.best_params_ == {"C": 8, "gamma": 2}
    assert round(search.best_score_, 4) == 0.9182


def test_a_small_target_is_searched_as_well_as_a_large_one():
    data, target = wave(700)
    large, small = (
        SVRCV(Cs=2, gammas=[0.5], cv=2).fit(data, scale * target) for scale in (1, 2**-16)
    )
    assert small.best_score_ == pytest.approx(large.best_score_, abs=1e-3)
    assert small.score(data, 2**-16 * target) > 0.8


def test_the_climb_stops_where_the_gain_is_negligible():
    data = np.random.default_rng(0).normal(size=(150, 1))
    search = SVRCV(epsilons=[1e-4]).fit(data, np.sin(data[:, 0]) + 0.1 * data[:, 0] ** 2)
    assert search.best_score_ > 0.999
    assert len(search.cv_results_["params"]) < 60


def test_groups_are_routed_and_attributes_named():
    data, labels = blobs(60)
    with config_context(enable_metadata_routing=True):
        search = SVCCV(Cs=[1], gammas=[1], cv=GroupKFold(3))
        make_pipeline(search).fit(data, labels, groups=np.arange(60) % 3)
    assert search.scorer_(search, data, labels) == search.score(data, labels)
    with pytest.raises(AttributeError, match="'SVCCV' object has no attribute 'absent_'"):
        _ = search.absent_


@pytest.mark.parametrize(("to_fit", "to_score"), [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("by_scorer", [True, False])
def test_weights_go_where_they_are_requested(to_fit, to_score, by_scorer):
    (data, labels), weights = blobs(90), np.random.default_rng(0).random(90) ** 4
    with config_context(enable_metadata_routing=True):
        estimator = SVC(tol=1e-8).set_fit_request(sample_weight=to_fit)
        estimator.set_score_request(sample_weight=to_score)
        scorer = make_scorer(balanced_accuracy_score).set_score_request(sample_weight=to_score)
        given = {"cv": 3, "scoring": scorer if by_scorer else None}
        ours, theirs = (
            kind(estimator, {"C": [1, 30]}, **given).fit(data, labels, sample_weight=weights)
            for kind in (SearchCV, GridSearchCV)
        )
    np.testing.assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, theirs)))
    np.testing.assert_allclose(ours.decision_function(data), theirs.decision_function(data))

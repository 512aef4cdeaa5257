"""SearchCV, against GridSearchCV on the same estimator."""

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut

from mercer import SVC, SVCCV, NuSVC, NuSVR, OneClassSVM, QuantileSVR, SearchCV
from mercer._training.exact import trainer
from mercer._validation.search import exploring
from mercer.kernels import RBF, Linear

from samples import blobs, wave

PINBALL = make_scorer(mean_pinball_loss, alpha=0.8, greater_is_better=False)


@pytest.mark.parametrize(
    "cv", [KFold(3, shuffle=True, random_state=0), LeaveOneOut()], ids=["3", "n"]
)
@pytest.mark.parametrize(
    ("estimator", "grid", "scoring"),
    [
        (NuSVC(), {"nu": [0.45, 0.7], "gamma": [0.3, 2]}, "accuracy"),
        (NuSVR(gamma=1), {"nu": [0.21, 0.63], "C": [0.5, 4]}, "neg_mean_squared_error"),
        (QuantileSVR(quantile=0.8, gamma=1), {"C": [0.7, 9]}, None),
        (
            SVC(gamma=1),
            {"class_weight": [None, "balanced", {0: 0}], "multi_class": ["ovo", "ovr"]},
            "accuracy",
        ),
        (SVC(), {"kernel": ["linear", RBF(2), Linear() + RBF(1)], "C": [3]}, "accuracy"),
        (
            OneClassSVM(gamma=1),
            {"nu": [0.13, 0.51]},
            lambda model, X, _: model.score_samples(X).mean(),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_scores_are_those_of_grid_search(estimator, grid, scoring, cv):
    X, y = blobs(41, 3) if is_classifier(estimator) else wave(41)
    estimator.set_params(tol=1e-8)
    ours = SearchCV(estimator, grid, cv=cv, scoring=scoring).fit(X, y)
    theirs = GridSearchCV(estimator, grid, cv=cv, scoring=scoring or PINBALL).fit(X, y)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in ("mean_test_score", "std_test_score"):
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-5)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6)


def test_by_default_it_is_the_automatic_search():
    X, y = blobs(150, 3)
    assert (
        SearchCV(SVC()).fit(X, y).cv_results_["params"] == SVCCV().fit(X, y).cv_results_["params"]
    )


@pytest.mark.filterwarnings("ignore:.*stopped short")
def test_nu_stays_feasible_for_uneven_classes():
    X, y = blobs(300, 5, spread=0.5)
    search = SearchCV(NuSVC()).fit(X, y == 0)
    assert search.cv_results_["param_nu"].max() < 0.4
    assert search.best_score_ >= SVCCV().fit(X, y == 0).best_score_ - 0.02


def test_a_subsample_is_prepared_alone_and_once_for_each_kernel(monkeypatch):
    sizes, prepare = [], trainer.evaluator_for
    monkeypatch.setattr(exploring, "SUBSAMPLE", 100)
    monkeypatch.setattr(
        trainer, "evaluator_for", lambda k, X, d: sizes.append(len(X)) or prepare(k, X, d)
    )
    SearchCV(SVC(gamma=1), {"C": None}).fit(*blobs(400))
    assert sizes == [100, 400, 400]  # the last is the refit


@pytest.mark.parametrize(
    ("search", "cause"),
    [
        (SearchCV(OneClassSVM()), "OneClassSVM, which has no score"),
        (SearchCV(NuSVC(), {"C": [1]}), r"\['C'\], which NuSVC does not have"),
        (SearchCV(SVC(), {"degree": None}), "a list of at least one value"),
        (SearchCV(SVC(kernel="linear"), {"gamma": [1]}), "no effect"),
        (SearchCV(SVC(), [{"C": [1]}]), "a dict from parameter names"),
        (SearchCV(GridSearchCV(SVC(), {})), "one of mercer's"),
    ],
)
def test_what_cannot_be_searched_is_named(search, cause):
    with pytest.raises(ValueError, match=cause):
        search.fit(*blobs(40))

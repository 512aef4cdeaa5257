"""A search over many classes, which settles most held-out rows by their own pairs."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict

from mercer import SVC, SVCCV, NuSVC, SearchCV
from mercer._solver import small

from samples import blobs

FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)


@pytest.mark.parametrize(
    ("estimator", "grid"), [(SVC(), {"C": [0.1, 1, 30]}), (NuSVC(), {"nu": [0.2, 0.5]})], ids=str
)
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_scores_and_values_are_those_of_separate_fits(estimator, grid, n_jobs):
    X, y = blobs(480, 12, 6, spread=0.8)
    grid, estimator = grid | {"gamma": [0.05, 0.5]}, estimator.set_params(n_jobs=n_jobs)
    ours, theirs = (kind(estimator, grid, cv=FOLDS).fit(X, y) for kind in (SearchCV, GridSearchCV))
    np.testing.assert_allclose(
        ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"]
    )
    values = cross_val_predict(theirs.best_estimator_, X, y, cv=FOLDS, method="decision_function")
    np.testing.assert_allclose(ours.out_of_fold_values_, values, atol=1e-7)


def test_folds_in_integers_agree_with_float64(monkeypatch):
    X, y = blobs(1500, 10, 140, spread=5)
    weights = np.random.default_rng(0).choice([0.0, 1, 2], y.size)
    search = SVCCV(Cs=[1, 10], gammas=[1e-4], cv=FOLDS)
    rough = search.fit(X, y, sample_weight=weights).cv_results_["mean_test_score"]
    monkeypatch.setattr(small, "FLOAT32_FROM", np.inf)
    exact = search.fit(X, y, sample_weight=weights).cv_results_["mean_test_score"]
    assert 0.2 < exact.max() < 0.98
    np.testing.assert_allclose(rough, exact, atol=2 / weights.sum() * 2)  # two rows on a boundary

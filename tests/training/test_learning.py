"""`kernel="learned"`: what it gains, what it may read, and awkward tables."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold

import mercer
from mercer import SVC, SVCCV, SVR, Conformal, MultiOutput, NuSVC, NystroemSVC, OneClassSVM
from mercer._estimators import kernel_choice
from mercer._training.learning import descent

from samples import mixed_table

CLASSIFIER = SVC(kernel="learned", loss="squared_hinge")
REGRESSOR = SVR(kernel="learned", loss="squared_epsilon_insensitive", epsilon=0)
NEW, TRUTH = mixed_table(1000, seed=9, noise=0)


def error(model):
    return np.sqrt(np.mean((model.predict(NEW) - TRUTH) ** 2))


@pytest.fixture
def small_batches(monkeypatch):
    """A few hundred rows then get batches and neighbourhoods, and are more than the pool."""
    monkeypatch.setattr(descent, "BATCH", 60)
    monkeypatch.setattr(descent, "MOST_ROWS", 250)
    monkeypatch.setattr(descent, "FEWEST_ROWS", 250)


@pytest.fixture
def learnt_on(monkeypatch):
    """The rows that had weight, each time that a kernel was learnt."""
    found, original = [], kernel_choice.learned_kernel

    def watched(X, targets, *others):
        found.append(np.count_nonzero(targets.weights))
        return original(X, targets, *others)

    monkeypatch.setattr(kernel_choice, "learned_kernel", watched)
    return found


@pytest.mark.parametrize("seed", range(3))
def test_it_is_as_accurate_as_boosted_trees(seed):
    X, y = mixed_table(400, seed)
    assert error(clone(REGRESSOR).fit(X, y)) < error(HistGradientBoostingRegressor().fit(X, y))


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_seed_decides_it_and_the_threads_do_not(small_batches, classes):
    X, y = mixed_table(300)
    model, y = (CLASSIFIER, np.digitize(y, [1, 2][: classes - 1])) if classes else (REGRESSOR, y)
    settings = {"n_jobs": 1}, {"n_jobs": 3}, {"max_time": 1e6}, {"random_state": 1}
    *same, other = (clone(model).set_params(**each).fit(X, y).kernel_ for each in settings)
    assert same[0] == same[1] == same[2] != other


def test_rows_without_weight_are_never_read(small_batches):
    X, y = mixed_table(400)
    weights = np.arange(400) % 4 > 0
    expected = clone(REGRESSOR).fit(X[weights], y[weights])
    model = clone(REGRESSOR).fit(X, np.where(weights, y, 1e6), weights)
    assert model.kernel_ == expected.kernel_


@pytest.mark.parametrize("batches", [False, True])
def test_light_rows_count_for_little(request, batches):
    if batches:
        request.getfixturevalue("small_batches")
    X, y = mixed_table(400)
    is_light = np.arange(400) % 2 > 0
    y = np.where(is_light, 2 * X["noise"], y)
    model = clone(REGRESSOR).fit(X, y, np.where(is_light, 1e-4, 1))
    alone = clone(REGRESSOR).fit(X[~is_light], y[~is_light])
    assert model.kernel_.column_weights()["noise"] < 1.5 * alone.kernel_.column_weights()["noise"]
    assert error(model) < 1.15 * error(alone)


@pytest.mark.parametrize("unit", [1e-6, 1e5])
def test_the_units_of_the_weights_the_columns_and_the_target_do_not_matter(unit):
    X, y = mixed_table(200)
    expected = clone(REGRESSOR).fit(X, y).predict(X)
    scaled = X.assign(age=X["age"] * unit)
    model = clone(REGRESSOR).set_params(tol=1e-3 * unit).fit(scaled, y * unit, np.full(200, unit))
    np.testing.assert_allclose(model.predict(scaled) / unit, expected, atol=0.02)


def test_copies_do_not_pass_for_a_table_without_noise():
    X, y = mixed_table(200, noise=0.6)
    twice = clone(REGRESSOR).fit(pd.concat([X, X]), np.tile(y, 2))
    assert error(twice) == pytest.approx(error(clone(REGRESSOR).fit(X, y)), rel=0.03)


def test_learning_keeps_to_max_time(clock, monkeypatch):
    steps, original = [], descent.evidence_of

    def slow(*given):
        steps.append(1)
        clock.now += 1
        return original(*given)

    monkeypatch.setattr(descent, "evidence_of", slow)
    X, y = mixed_table(300)
    model = clone(REGRESSOR).set_params(max_time=50).fit(X, y)
    assert 15 <= len(steps) <= 21
    assert model.certificate_.converged
    assert error(model) < 0.35


def test_no_time_at_all_still_gives_a_model():
    X, y = mixed_table(3000)
    with pytest.warns(ConvergenceWarning):
        model = clone(CLASSIFIER).set_params(max_time=1e-6, probability=True).fit(X, y > 1)
    assert np.isfinite(model.predict_proba(NEW)).all()


def test_a_search_learns_once_in_each_fold_and_scores_as_separate_fits_do(learnt_on):
    X, y = mixed_table(150)
    grid, cv = [0.25, 1.0], KFold(3)
    ours = SVCCV(Cs=grid, kernel="learned", loss="squared_hinge", cv=cv).fit(X, y > 1)
    assert learnt_on == [100, 100, 100, 150]
    theirs = GridSearchCV(CLASSIFIER, {"C": grid}, cv=cv).fit(X, y > 1)
    np.testing.assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, theirs)))


@pytest.mark.parametrize(
    "model",
    [
        Conformal(CLASSIFIER),
        clone(CLASSIFIER).set_params(probability=True),
        NystroemSVC(kernel="learned", n_components=20, probability=True),
        NuSVC(kernel="learned", probability=True),
    ],
    ids=["conformal", "probabilities", "basis", "nu"],
)
def test_each_fold_learns_its_own(learnt_on, model):
    X, y = mixed_table(150)
    clone(model).fit(X, y > np.median(y))
    assert sorted(learnt_on) == [120] * 5 + [150]


@pytest.mark.parametrize("multi_class", ["ovo", "ovr", "crammer_singer"])
def test_probabilities_of_three_classes(multi_class):
    X, y = mixed_table(200)
    model = SVC(kernel="learned", multi_class=multi_class, probability=True, random_state=0)
    found = model.fit(X, np.digitize(y, [0.5, 1.5])).predict_proba(NEW)
    assert log_loss(np.digitize(TRUTH, [0.5, 1.5]), found) < 0.6


@pytest.mark.parametrize("seed", range(3))
def test_pure_noise_in_many_columns_gives_no_confidence(seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(360, 80)), random.integers(2, size=360)
    model = clone(CLASSIFIER).set_params(probability=True, random_state=0).fit(X[:60], y[:60])
    assert log_loss(y[60:], model.predict_proba(X[60:])) < 0.8


def test_intervals_cover_new_rows():
    covered = []
    for seed in range(4):
        (X, y), (rows, truth) = mixed_table(120, seed), mixed_table(500, seed + 10)
        low, high = Conformal(REGRESSOR).fit(X, y).predict_interval(rows).T
        covered.append(np.mean((low <= truth) & (truth <= high)))
    assert 0.87 < np.mean(covered) < 0.96


def test_each_output_has_its_own_kernel():
    X, y = mixed_table(150)
    model = MultiOutput(REGRESSOR).fit(X, np.c_[y, X["noise"]])
    assert model.estimators_[0].kernel_ == clone(REGRESSOR).fit(X, y).kernel_
    assert model.estimators_[1].kernel_.column_weights().idxmax() == "noise"


def test_a_cluster_gives_the_local_model(local_client):
    X, y = mixed_table(300)
    model = mercer.distributed.fit(clone(REGRESSOR), X, y, client=local_client)
    np.testing.assert_allclose(model.predict(X), clone(REGRESSOR).fit(X, y).predict(X), atol=5e-3)


@pytest.mark.parametrize(
    "odd",
    [
        {"constant": 1.0, "same": "a", "empty": np.nan},
        {"mark": np.where(np.arange(200) % 9, np.nan, 1.0)},
        {
            "huge": np.where(np.arange(200) == 3, 1e140, np.arange(200)),
            "tiny": np.arange(200) * 1e-300,
        },
        {"close": 1 + np.arange(200) % 3 * 2.0**-52},
        {"all different": [f"row {at}" for at in range(200)]},
    ],
    ids=lambda odd: next(iter(odd)),
)
def test_an_odd_column_does_no_harm(odd):
    X, y = mixed_table(200)
    model = clone(REGRESSOR).fit(X.assign(**odd), y)
    rows = NEW[:200].assign(**odd).replace({"^row": "new row"}, regex=True)
    assert np.sqrt(np.mean((model.predict(rows) - TRUTH[:200]) ** 2)) < 0.35


@pytest.mark.parametrize("size", [1, 2, 3, 30])
def test_very_few_rows(size):
    X, y = mixed_table(size)
    assert error(clone(REGRESSOR).fit(X, y)) < 3 * TRUTH.std()


def test_nothing_varies():
    X, y = mixed_table(50)
    np.testing.assert_allclose(clone(REGRESSOR).fit(X, 0 * y + 7).predict(X), 7)
    same = np.ones((50, 2))
    np.testing.assert_allclose(clone(REGRESSOR).fit(same, y).predict(same), y.mean(), atol=1e-3)


@pytest.mark.parametrize("others", [1, 2])
def test_a_class_of_two_rows(small_batches, others):
    X, y = mixed_table(300)
    labels = np.where(y > np.sort(y)[-3], 2, (y > 1) * (others - 1))
    model = clone(CLASSIFIER).set_params(probability=True, random_state=0).fit(X, labels)
    assert roc_auc_score(np.quantile(TRUTH, 0.95) < TRUTH, model.predict_proba(NEW)[:, -1]) > 0.7


def test_thousands_of_levels_each_have_their_effect():
    random = np.random.default_rng(0)
    codes, effects = random.integers(1000, size=5000), random.normal(size=1000)
    X, y = (
        pd.DataFrame({"level": codes.astype(str)}),
        effects[codes] + 0.1 * random.normal(size=5000),
    )
    assert clone(REGRESSOR).fit(X[:4000], y[:4000]).score(X[4000:], y[4000:]) > 0.9


def test_a_trend_goes_on_a_little_beyond_the_rows_and_then_stops():
    X = np.random.default_rng(0).uniform(0, 1, (200, 1))
    near, far, farther = clone(REGRESSOR).fit(X, 3 * X[:, 0]).predict([[1.2], [10], [1e100]])
    assert 3.2 < near < 3.7
    assert far == farther


@pytest.mark.parametrize(
    ("model", "message"),
    [(OneClassSVM(kernel="learned"), "has none"), (SVR(kernel="learned", gamma=1), "no effect")],
)
def test_what_cannot_apply_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*mixed_table(30))


def test_what_the_memory_held_before_does_not_matter(monkeypatch):
    def with_signalling_nans(shape, dtype):
        return np.full(shape, 0x7FA00001, np.uint32).view(dtype)

    X, y = mixed_table(33)  # one row past a whole number of vectors
    expected = SVR(kernel="learned").fit(X, y).kernel_
    monkeypatch.setattr("mercer._training.learning.likelihood.aligned_empty", with_signalling_nans)
    assert SVR(kernel="learned").fit(X, y).kernel_ == expected

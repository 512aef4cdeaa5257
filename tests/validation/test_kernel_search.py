"""A gamma for each column, and the widths and weights of a kernel object."""

import pickle
import sys
import warnings

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_score

import mercer
from mercer import SVC, SVCCV, SVR, SVRCV, NystroemSVR, SearchCV
from mercer._estimators.fitting import model_of
from mercer._validation.search import exploring, per_column
from mercer.kernels import RBF, Columns, Laplacian, Linear, Matern, Normalized, Spectrum

FOLDS = KFold(3, shuffle=True, random_state=0)


def two_of(width, size, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(size, width))
    return X, np.sin(X[:, 0] * X[:, 1]) + random.normal(0, 0.05, size)


@pytest.mark.slow
def test_two_columns_of_thirty_are_found(tmp_path):
    (X, y), new = two_of(30, 800), two_of(30, 2000, 1)
    model = SVRCV(per_column=True).fit(X, y)
    assert model.score(*new) > 0.8
    assert model.cv_results_["params"][model.best_index_] == model.best_params_
    assert model.kernel_.gamma[:2].min() > 100 * model.kernel_.gamma[2:].max()
    np.testing.assert_allclose(
        SVR(**model.best_params_).fit(X, y).predict(X), model.predict(X), atol=0.02
    )
    mercer.save(model, tmp_path / "m")
    for other in mercer.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        assert other.best_params_ == model.best_params_
        np.testing.assert_array_equal(other.predict(X), model.predict(X))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("search", "form"),
    [
        (SVCCV(per_column=True, cv=FOLDS, threshold="f1", coef0=1), np.asarray),
        (
            SVRCV(per_column=True, cv=FOLDS, Cs=[4], epsilons=[0.1], gammas=[0.1, 0.4]),
            sparse.csr_array,
        ),
        (
            SearchCV(
                NystroemSVR(n_components=40, random_state=0),
                {"gamma": None},
                cv=FOLDS,
                per_column=True,
            ),
            np.asarray,
        ),
    ],
    ids=["classes", "sparse", "nystroem"],
)
def test_other_searches(search, form, monkeypatch):
    monkeypatch.setattr(exploring, "SUBSAMPLE", 220)
    X, y = two_of(8, 500)
    gamma = search.fit(form(X), y > 0 if isinstance(search, SVCCV) else y).kernel_.gamma
    assert gamma[:2].min() > 3 * gamma[2:].max()


def test_widths_are_not_kept_where_they_do_not_help():
    X = np.random.default_rng(0).normal(size=(300, 10))
    plain, asked = (
        SVRCV(cv=FOLDS, per_column=flag).fit(X, np.sin(X.sum(axis=1) / 3)) for flag in (False, True)
    )
    assert asked.best_params_ == plain.best_params_
    np.testing.assert_array_equal(asked.predict(X), plain.predict(X))


def test_a_fold_learns_nothing_from_the_rows_that_score_it():
    X, y = two_of(6, 300)
    cv, found = PredefinedSplit(np.where(np.arange(300) < 100, 0, -1)), []
    search = SVRCV(
        per_column=True,
        cv=cv,
        Cs=[4],
        epsilons=[0.1],
        gammas=[0.3],
        scoring=lambda model, *_: found.append(model.kernel_) or len(found),
    )
    search.fit(X, y)
    first, found[:] = found[:], []
    search.fit(X, np.r_[X[:100, 5], y[100:]])
    assert found[:3] == first[:3]
    assert np.ndim(found[1].gamma) == 1


def test_noise_does_not_look_learnable():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(120, 40)), random.normal(size=120)
    assert SVRCV(per_column=True, cv=FOLDS).fit(X, y).best_score_ < 0.1


def test_the_gradients_are_finite_differences():
    X, y = two_of(3, 60)
    model = SVC(kernel=RBF([0.2, 1, 0.5]), decision_function_shape="ovo").fit(
        X, np.digitize(y, [-0.2, 0.2])
    )
    jacobians = [optimize.approx_fprime(x, lambda x: model.decision_function([x])[0]) for x in X]
    found = per_column.mean_square_gradients(model_of(model).expansion, X)
    np.testing.assert_allclose(found, np.square(jacobians).sum(axis=1).mean(axis=0), rtol=1e-5)


def mixed(size=240):
    random = np.random.default_rng(0)
    X = random.normal(size=(size, 4)) * [100, 100, 0.01, 0.01]
    return X, np.sin(X[:, 0] / 40) + 50 * X[:, 2] + random.normal(0, 0.05, size)


@pytest.mark.parametrize(
    "search",
    [
        lambda k, **given: SVRCV(kernel=k, kernel_grid="auto", **given),
        lambda k, **given: SearchCV(SVR(kernel=k), "auto", **given),
    ],
    ids=["SVRCV", "SearchCV"],
)
def test_all_widths_and_weights_are_tuned(search, tmp_path):
    (X, y), kernel = mixed(), Columns(RBF(), [0, 1]) + Columns(Linear(), [2, 3])
    model = search(kernel, cv=FOLDS).fit(X, y)
    assert sorted(model.best_params_) == [
        "C",
        "epsilon",
        "kernel__k1__kernel__gamma",
        "kernel__k2__factor",
    ]
    assert model.best_score_ > 0.9
    assert model.best_score_ == pytest.approx(
        cross_val_score(model.best_estimator_, X, y, cv=FOLDS).mean(), abs=2e-3
    )
    assert kernel == Columns(RBF(), [0, 1]) + Columns(Linear(), [2, 3])
    mercer.save(model, tmp_path / "m")
    assert mercer.load(tmp_path / "m").kernel_ == model.kernel_


@pytest.mark.parametrize(
    "kernel", [Matern(1e-3), Matern([1, 1, 1e-4, 1e-4], 0.5), RBF(sigma=1e6)], ids=str
)
def test_one_width_is_found_from_far_away(kernel):
    X, y = mixed()
    assert (
        SVRCV(kernel=kernel, kernel_grid="auto", cv=FOLDS, epsilons=[0.1]).fit(X, y).best_score_
        > 0.4
    )


def test_one_parameter_can_be_left_to_the_search_and_texts_have_weights():
    X, y = mixed()
    search = SVRCV(
        kernel=Columns(RBF(), [0]) + Linear(),
        kernel_grid={"k1__kernel__gamma": None},
        Cs=[1e-3],
        epsilons=[0.1],
        cv=FOLDS,
        max_iter=200,
    )
    with pytest.warns(UserWarning, match="stopped"):
        assert "kernel__k1__kernel__gamma" in search.fit(X, y).best_params_
    texts = ["".join(np.random.default_rng(seed).choice([*"abc"], 9)) for seed in range(90)]
    search = SVCCV(kernel=Normalized(Spectrum(1)) + Spectrum(2), kernel_grid="auto", cv=FOLDS)
    assert search.fit(texts, ["ab" in text for text in texts]).best_score_ > 0.9


@pytest.mark.parametrize("kernel", [RBF(), Matern(), Laplacian(), Columns(RBF(), [0, 1])], ids=str)
@pytest.mark.parametrize("search", [SVRCV, lambda kernel: SearchCV(SVR(kernel=kernel))])
def test_a_width_at_its_default_is_tuned(kernel, search):
    (X, y), (new, truth) = two_of(2, 200), two_of(2, 500, 1)
    assert search(kernel=kernel).fit(1000 * X, y).score(1000 * new, truth) > 0.6


def test_a_width_that_was_given_stays():
    kernel, (X, y) = RBF(50) + Laplacian(), two_of(2, 100)
    fitted = SVRCV(kernel=kernel, cv=FOLDS, epsilons=[0.1]).fit(X, y)
    assert sorted(fitted.best_params_) == ["C", "epsilon", "kernel__k2__gamma"]
    assert SVRCV(kernel=kernel, kernel_grid={}, cv=FOLDS).fit(X, y).kernel_ == kernel


def test_the_search_goes_on_while_the_score_rises():
    """As with spectra, the target lies along directions in which the rows hardly vary."""
    random = np.random.default_rng(0)
    factors = random.normal(size=(300, 6))
    X = (factors * [1, 0.3, 0.1, 0.03, 0.01, 0.003]) @ np.linalg.qr(random.normal(size=(20, 6)))[
        0
    ].T
    y = factors.sum(axis=1) + random.normal(0, 0.05, 300)
    assert SVRCV().fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.98


def test_a_search_leaves_the_warning_filters_alone(monkeypatch):
    """They belong to the whole process, so threads would restore each other's."""
    original, callers = warnings.catch_warnings.__enter__, set()

    def watched(self):
        callers.add(sys._getframe(1).f_globals["__name__"].partition(".")[0])
        return original(self)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", watched)
    SVRCV(per_column=True, Cs=[4], epsilons=[0.1]).fit(*two_of(3, 60))
    assert "mercer" not in callers


@pytest.mark.parametrize(
    ("search", "message"),
    [
        (
            SVRCV(per_column=True, kernel="linear"),
            "per_column is for a classifier or a regressor with kernel='rbf'",
        ),
        (SVRCV(per_column=True, gammas=["scale", 0.1]), "needs numbers for gamma"),
        (SVRCV(per_column="yes"), "True or False"),
        (SVRCV(kernel=RBF(), kernel_grid="all"), "'auto', or a dict"),
    ],
)
def test_mistakes_are_named(search, message):
    with pytest.raises(ValueError, match=message):
        search.fit(*two_of(3, 50))

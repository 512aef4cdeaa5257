"""The Nystroem estimators with the rest of the library."""

import pickle
import tracemalloc

import numpy as np
import onnxruntime
import pytest
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.utils import shuffle
from sklearn.utils.estimator_checks import parametrize_with_checks

import mercer
from mercer import SVC, NystroemSVC, NystroemSVR, SearchCV
from mercer._training.nystroem import training
from mercer._training.nystroem.solving import solve_all
from mercer._utils.threads import OutOfTimeError
from mercer.kernels import BlockFunction

from samples import blobs, wave


def checkerboard(size, seed=0):
    X = np.random.default_rng(seed).uniform(0, 8, (size, 2))
    return X, np.floor(X).sum(axis=1).astype(int) % 2


@pytest.mark.filterwarnings("default")
@parametrize_with_checks([NystroemSVC(), NystroemSVR()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_chosen_points_do_better_than_uniform_ones():
    X, y = make_moons(4000, noise=0.15, random_state=0)
    ours = NystroemSVC(n_components=24, gamma=20, C=10, random_state=0).fit(X, y)
    for seed in range(3):
        features = Nystroem(gamma=20, n_components=24, random_state=seed)
        uniform = make_pipeline(features, SVC(kernel="linear", C=10)).fit(X, y)[-1]
        assert ours.certificate_.primal_objective < 0.8 * uniform.certificate_.dual_objective


def test_the_validation_curve_rises_only_while_the_basis_is_too_small():
    X, y = checkerboard(8000)
    hard = NystroemSVC(n_components=40, gamma=2, C=10, random_state=0).fit(X, y)
    easy = NystroemSVC(n_components=40, random_state=0).fit(
        *make_moons(8000, noise=0.3, random_state=0)
    )
    assert hard.validation_curve_["n_components"].tolist() == [5, 10, 20, 40]
    assert np.diff(hard.validation_curve_["score"])[-1] > 0.05
    assert abs(np.diff(easy.validation_curve_["score"])[-1]) < 0.01
    assert hard.validation_curve_["score"][-1] == pytest.approx(
        hard.score(*checkerboard(4000, 1)), abs=0.03
    )


@pytest.mark.parametrize("classes", [2, 4])
def test_the_model_depends_on_the_seed_and_not_on_the_threads(classes):
    X, y = blobs(14_000, classes, 3, 2)
    model = NystroemSVC(n_components=40, probability=True, random_state=0)
    one, three = (clone(model).set_params(n_jobs=n).fit(X, y) for n in (1, 3))
    np.testing.assert_array_equal(one.predict_proba(X[:99]), three.predict_proba(X[:99]))
    other = model.set_params(random_state=1, probability=False).fit(X, y)
    assert not np.array_equal(other.components_, one.components_)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_a_read_only_memory_map_is_not_copied(tmp_path, dtype):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "X.npy", rng.integers(0, 9, (40_000, 500), np.uint8).astype(dtype))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    y, model = X[:, :50].sum(axis=1) > 200, NystroemSVC(n_components=100, random_state=0, n_jobs=1)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(X) * model.n_components  # a fifth of X in float64
    converted = clone(model).fit(X.astype(float), y)
    np.testing.assert_allclose(model.decision_function(X[:50]), converted.decision_function(X[:50]))


@pytest.mark.parametrize(
    ("rows", "classes", "multi_class"), [(900, 3, "ovo"), (7000, 2, "ovo"), (7000, 3, "ovr")]
)
def test_probabilities_are_as_good_as_the_exact_estimators(rows, classes, multi_class):
    X, y = shuffle(*blobs(rows + 3000, classes, 4, 3), random_state=0)
    settings = {"probability": True, "multi_class": multi_class, "random_state": 0}
    ours, exact = (
        log_loss(y[rows:], model.fit(X[:rows], y[:rows]).predict_proba(X[rows:]))
        for model in (NystroemSVC(n_components=100, **settings), SVC(**settings))
    )
    assert ours < 1.03 * exact


@pytest.mark.parametrize("cv", [KFold(3), LeaveOneOut()], ids=["folds", "one out"])
def test_a_search_scores_as_scikit_learns_does(cv):
    X, y = wave(24 if isinstance(cv, LeaveOneOut) else 300)
    model, scoring = NystroemSVR(gamma=1, random_state=0), "neg_mean_squared_error"
    grid = {"C": [0.1, 10], "n_components": [2, 12]}
    ours, theirs = (
        kind(model, grid, cv=cv, scoring=scoring).fit(X, y) for kind in (SearchCV, GridSearchCV)
    )
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    np.testing.assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, theirs)))
    np.testing.assert_array_equal(ours.components_, theirs.best_estimator_.components_)


def test_a_search_chooses_its_own_grid():
    X, y = make_moons(300, noise=0.1, random_state=0)
    assert SearchCV(NystroemSVC(n_components=10, random_state=0)).fit(X, y).best_score_ > 0.98


def test_a_search_says_why_it_has_no_dual_coefficients():
    search = SearchCV(NystroemSVR(n_components=3), {"C": [1]}).fit(*wave())
    with pytest.raises(AttributeError, match="dual_coef_ .*components_"):
        _ = search.dual_coef_


def test_a_warm_start_keeps_its_components_and_adds_to_them():
    X, y = checkerboard(6000)
    model = NystroemSVC(n_components=20, gamma=2, warm_start=True, random_state=0).fit(X, y)
    first, objective = {*map(tuple, model.components_)}, model.certificate_.primal_objective
    assert {*map(tuple, model.fit(X, y).components_)} == first
    assert model.certificate_.primal_objective == pytest.approx(objective, rel=1e-3)
    assert first < {*map(tuple, model.set_params(n_components=60).fit(X, y).components_)}
    assert len(model.components_) == 60
    assert model.certificate_.primal_objective < objective


def test_a_warm_start_on_other_rows_chooses_its_components_anew():
    X, y = make_moons(600, noise=0.1, random_state=0)
    model = NystroemSVC(n_components=20, gamma=1, warm_start=True, random_state=0).fit(X, y)
    assert model.fit(X + 50, y).score(X + 50, y) > 0.95


@pytest.mark.parametrize(("classes", "method"), [(2, "ovo"), (3, "ovo"), (3, "ovr")])
def test_a_fit_that_has_no_time_for_all_rows_still_has_probabilities(classes, method, monkeypatch):
    def sample_only(formulation, layout, *rest):
        if layout.rows.size == len(y):
            raise OutOfTimeError
        return solve_all(formulation, layout, *rest)

    X, y = blobs(6000, classes, 3, 1.5)
    model = NystroemSVC(n_components=30, multi_class=method, probability=True, random_state=0)
    whole = log_loss(y, model.fit(X, y).predict_proba(X))
    monkeypatch.setattr(training, "solve_all", sample_only)
    with pytest.warns(ConvergenceWarning, match="no certificate"):
        model.set_params(max_time=1e6).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) < 1.1 * whole


@pytest.mark.parametrize("ticks", [0, *(2**k for k in range(11))])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_fit_that_runs_out_of_time_anywhere_gives_a_model_and_a_true_certificate(
    ticks, classes, clock
):
    X, y = blobs(9000, classes, 3, 1.5)
    whole = NystroemSVC(n_components=16, probability=True, random_state=0, n_jobs=1).fit(X, y)
    clock.step = 1.0
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = clone(whole).set_params(max_time=ticks / 8 + 0.5, tol=1e-12).fit(X, y)
    assert np.isfinite(model.predict_proba(X)).all()
    if model.certificate_.duality_gap < np.inf:
        assert model.certificate_.dual_objective <= whole.certificate_.primal_objective
    if curve := getattr(model, "validation_curve_", None):  # so it has at least that model
        assert model.score(X, y) > curve["score"][-1] - 0.03
    assert curve or ticks < 1024


def test_an_interrupted_fit_leaves_the_estimator_as_it_was():
    def kernel(A, B):
        if (calls := calls_left.pop()) == 0:
            raise KeyboardInterrupt
        return A @ B.T + 0 * calls

    (X, y), calls_left = blobs(6000, 2, 30), [*range(20)]
    model = NystroemSVC(kernel=BlockFunction(kernel), n_components=16, n_jobs=1)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert not hasattr(model, "components_")


def test_progress_is_shown(capsys):
    NystroemSVC(n_components=16, verbose=True).fit(*blobs(9000, 3))
    assert "3/3 subproblems" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "data"),
    [(NystroemSVC(probability=True), blobs(90, 3)), (NystroemSVR(), wave(90))],
    ids=["svc", "svr"],
)
def test_it_saves_pickles_and_exports(model, data, tmp_path):
    (X, y), path = data, tmp_path / "model"
    expected = model.set_params(n_components=12, random_state=0).fit(X, y).predict(X)
    mercer.save(model, path)
    for copy in (mercer.load(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(X), expected)
        np.testing.assert_equal(copy.validation_curve_, model.validation_curve_)
        assert copy.certificate_ == model.certificate_
    session = onnxruntime.InferenceSession(mercer.io.to_onnx(model).SerializeToString())
    given = session.get_inputs()[0]
    dtype = np.float64 if "double" in given.type else np.float32
    np.testing.assert_allclose(
        session.run(None, {given.name: X.astype(dtype)})[0].ravel(), expected, atol=1e-4
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"n_components": 0}, "n_components"),
        ({"n_components": 2.5}, "n_components"),
        ({"C": np.inf}, "C"),
        ({"multi_class": "crammer_singer"}, "multi_class"),
        ({"kernel": "sigmoid"}, "not positive semidefinite"),
        ({"kernel": lambda A, B: -A @ B.T}, "has the eigenvalue"),
        ({"kernel": lambda A, B: A @ B.T + A[:, :1]}, "not symmetric"),
        ({"kernel": lambda A, B: A @ B.T * len(A)}, "varies from call to call"),
        ({"kernel": "precomputed"}, "square"),
    ],
)
def test_what_cannot_work_is_refused_with_the_cause(settings, cause):
    with pytest.raises(ValueError, match=cause):
        NystroemSVC(**settings).fit(*blobs())


def test_sizes_past_the_limits_a_checkpoint_and_a_search_on_a_cluster_are_refused(tmp_path):
    X = np.zeros((40_000, 1))
    with pytest.raises(ValueError, match="limit is 30,000 components"):
        NystroemSVR(n_components=10**6).fit(X, X[:, 0])
    with pytest.raises(ValueError, match="multi_class='ovr'"):
        NystroemSVC().fit(X, np.arange(len(X)) % 400)
    with pytest.raises(ValueError, match="no checkpoint"):
        NystroemSVR().fit(X, X[:, 0], checkpoint=tmp_path / "state")

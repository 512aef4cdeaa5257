"""The domain's p-values, intervals that follow them, and a coverage that is chosen later."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GroupShuffleSplit, KFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mercer
from mercer import SVC, SVCCV, SVR, Conformal, MultiOutput, NystroemSVC, NystroemSVR, OneClassSVM
from mercer import kernels as k
from mercer._estimators.fitting import model_of
from mercer._model.conformal import Ranks
from mercer.io import TableModel, to_onnx


def cloud(size, seed, width=4):
    random = np.random.default_rng(seed)
    X = random.normal(size=(size, width))
    return X, np.sin(X[:, 0]) + X[:, 1] / 2 + random.normal(0, 0.3, size)


def target(model, y):
    return np.digitize(y, [-0.4, 0.4]) if "SVC" in repr(model) else y


MODELS = [
    Conformal(SVR()),
    Conformal(SVC()),
    Conformal(SVC(kernel="linear")),
    Conformal(SVR(kernel=k.Polynomial(2))),
    Conformal(SVC(), cv=KFold(5)),
    Conformal(SVR(), cv=ShuffleSplit(1, test_size=0.5, random_state=0)),
    Conformal(NystroemSVR(n_components=60, random_state=0)),
    Conformal(make_pipeline(StandardScaler(), NystroemSVC(n_components=60, random_state=0))),
    Conformal(SVCCV(Cs=[1, 4], gammas=[0.2])),
    TableModel(make_pipeline(StandardScaler(), Conformal(SVR()))),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: " ".join(repr(model).split())[:60])
def test_it_flags_one_familiar_row_in_twenty_and_all_far_ones(model):
    rates = []
    for seed in range(4):
        (X, y), (new, _) = cloud(500, seed), cloud(1500, 100 + seed)
        fitted = clone(model).fit(X, target(model, y))
        rates.append([np.mean(fitted.domain_p_values(new) <= level) for level in (0.05, 0.5)])
        assert (fitted.domain_p_values(30 * new[:200] + 40) <= 0.05).mean() > 0.99
    rare, half = np.mean(rates, axis=0)
    assert 0.03 < rare < 0.065
    assert 0.38 < half < 0.54


@pytest.mark.parametrize("case", ["20 rows", "ties", "copies"])
@pytest.mark.parametrize("cv", [None, "prefit"])
def test_the_promises_hold_at_awkward_sizes(case, cv):
    def draw(size, seed):
        X, y = cloud(size, seed, 2)
        return (X.round(), y.round()) if case == "ties" else (X, y)

    found = []
    for seed in range(60):
        (X, y), (new, truth) = draw(20, seed), draw(200, 1000 + seed)
        if case == "copies":
            X, y = (np.repeat(each, 3, axis=0) for each in draw(32, seed))
        model = Conformal(SVR().fit(*draw(40, 500 + seed)), cv=cv).fit(X, y)
        low, high = model.predict_interval(new, coverage=0.8).T
        p = model.domain_p_values(new)
        found.append(
            [np.mean(p <= 0.05), np.mean(p <= 0.2), np.mean((truth < low) | (truth > high))]
        )
    limits = np.array([0.05, 0.2, 0.2]) + 2.5 * np.std(found, axis=0) / np.sqrt(len(found))
    assert (np.mean(found, axis=0) <= limits).all()
    assert case == "ties" or (np.mean(found, axis=0) > [0.02, 0.12, 0.12]).all()


def families(count, seed):
    """Rows of one family are far more alike than any others."""
    (centres, y), random = cloud(count, seed, 6), np.random.default_rng(seed)
    groups = np.repeat(np.arange(count), 5)
    return centres[groups] + random.normal(0, 0.05, (groups.size, 6)), y[groups], groups


@pytest.mark.parametrize(
    "estimator", [SVR(epsilon=0), NystroemSVR(n_components=150, random_state=0)]
)
def test_a_new_group_is_as_familiar_as_the_held_out_ones(estimator):
    rates = []
    for seed in range(5):
        X, y, groups = families(150, seed)
        model, new = Conformal(estimator).fit(X, y, groups=groups), families(600, 99 + seed)[0]
        rates.append(np.mean(model.domain_p_values(new) <= 0.05))
    assert 0.02 < np.mean(rates) < 0.07
    assert np.mean(Conformal(estimator).fit(X, y).domain_p_values(new) <= 0.05) > 2 * np.mean(rates)


@pytest.mark.parametrize(
    "kernel",
    [k.RBF(0.01), k.RBF(3), k.Linear(), k.MinMax(), k.Laplacian(0.02) + k.RBF(0.1)],
    ids=str,
)
@pytest.mark.parametrize(("rows", "width"), [(3, 5), (300, 5), (300, 128)])
def test_familiarity_is_the_largest_likeness(kernel, rows, width):
    X, new = np.abs(cloud(1400, 0, width)[0]), np.abs(cloud(rows, 1, width)[0])
    new[0], new[1] = X[7], 0
    model = SVR(kernel=kernel, epsilon=0, C=1e-3).fit(X, cloud(1400, 2)[1])
    points = model.support_vectors_
    expected = 2 * kernel(new, points) / (kernel.diag(new)[:, None] + kernel.diag(points))
    found = model_of(model).expansion.familiarity(new, None, np.arange(len(points)))
    np.testing.assert_allclose(found, expected.max(axis=1), rtol=1e-9, atol=1e-300)


def test_other_kinds_of_samples():
    (X, y), (new, _), kernel = cloud(300, 0), cloud(200, 1), k.RBF(0.3)
    expected = Conformal(SVR(kernel=kernel)).fit(X, y).domain_p_values(new)
    stored = Conformal(SVR(kernel="precomputed")).fit(kernel(X), y)
    np.testing.assert_allclose(stored.domain_p_values(kernel(new, X)), expected, atol=0.02)
    thin = Conformal(SVR(kernel=kernel)).fit(sparse.csr_array(X), y)
    np.testing.assert_allclose(thin.domain_p_values(sparse.csr_array(new)), expected, atol=0.02)
    texts = ["".join(row) for row in np.random.default_rng(0).choice([*"abc"], (200, 12))]
    model = Conformal(NystroemSVR(kernel=k.Spectrum(3), n_components=20)).fit(texts, y[:200])
    far, near = model.domain_p_values(["xyzzy xyzzy", texts[0]])
    assert far < 0.01 < near


def test_thinning_only_raises_a_p_value_and_by_little():
    ranks = Ranks.of(np.random.default_rng(0).normal(size=5000).round(2), np.ones(5000))
    scores, thinned = np.arange(-500, 500) / 100, ranks.thinned()
    ratios = thinned.p_values(scores) / ranks.p_values(scores)
    assert (thinned.scores.size < 600, ratios.min(), ratios.max() < 1.01) == (True, 1, True)


@pytest.mark.parametrize("model", [SVR(), SVC(), SVC(kernel="linear"), SVR(kernel=k.Polynomial(2))])
def test_it_survives_files_pickles_onnx_and_compression(model, tmp_path, monkeypatch):
    monkeypatch.setattr("mercer._wrappers.domain.MOST_POINTS", 200)
    (X, y), (held, known), (new, _) = cloud(600, 0), cloud(600, 1), cloud(2000, 2)
    fitted = Conformal(model).fit(X, target(model, y))
    small = mercer.compress(fitted, 12, X=X, calibration=(held, target(model, known)))
    method = "predict_set" if hasattr(fitted, "classes_") else "predict_interval"
    for each in fitted, small:
        expected = each.domain_p_values(new)
        assert 0.025 < np.mean(expected <= 0.05) < 0.075
        mercer.save(each, path := tmp_path / "model.mercer")
        for again in mercer.load(path), pickle.loads(pickle.dumps(each)):
            np.testing.assert_array_equal(again.domain_p_values(new), expected)
            np.testing.assert_array_equal(*(getattr(m, method)(new, 0.7) for m in (again, each)))
        session = onnxruntime.InferenceSession(to_onnx(each).SerializeToString())
        rows = np.vstack([new, np.full(4, np.nan)])
        found = session.run(["domain_p_values"], {"X": rows})[0]
        np.testing.assert_array_equal(found, np.append(expected, np.nan))


def test_intervals_widen_where_rows_are_unfamiliar(monkeypatch):
    """The function is rough, so only a near neighbour helps, and half of the rows have one."""

    def draw(size, seed):
        random, centres = np.random.default_rng(seed), cloud(200, 0, 12)[0]
        near = centres[random.integers(200, size=size)] + random.normal(0, 0.05, (size, 12))
        X = np.where(random.random((size, 1)) < 0.6, near, random.normal(size=(size, 12)))
        return X, np.sin(2 * X).sum(axis=1) + random.normal(0, 0.3, size)

    def by_quarter(seed):
        model, (new, truth) = Conformal(SVR(C=10, gamma=0.3)).fit(*draw(1200, seed)), draw(2000, 9)
        low, high = model.predict_interval(new).T
        is_covered = (low <= truth) & (truth <= high)
        return is_covered[np.argsort(model.domain_p_values(new))].reshape(4, -1).mean(axis=1)

    widened = np.mean([by_quarter(seed) for seed in range(3)], axis=0)
    monkeypatch.setattr("mercer._wrappers.calibration._widening", lambda *_: 0.0)
    plain = np.mean([by_quarter(seed) for seed in range(3)], axis=0)
    assert min(widened.mean(), plain.mean()) > 0.885
    assert 0.9 - widened[0] < (0.9 - plain[0]) / 2


@pytest.mark.parametrize("groups", [None, np.arange(400) // 4])
@pytest.mark.parametrize("weights", [None, 1 + np.arange(400) % 3])
def test_a_later_coverage_gives_what_a_new_fit_would(groups, weights):
    (X, y), (new, _) = cloud(400, 0), cloud(100, 1)
    labels = np.digitize(y, [-1.5, -0.4, 0.4, 1.4])
    for estimator, truth, method in (SVR(), y, "predict_interval"), (SVC(), labels, "predict_set"):
        first, second = (
            getattr(Conformal(estimator, each).fit(X, truth, weights, groups=groups), method)
            for each in (0.9, 0.7)
        )
        np.testing.assert_array_equal(first(new, coverage=0.7), second(new))
        np.testing.assert_array_equal(second(new, coverage=0.9), first(new))
        assert not np.array_equal(first(new), second(new))


def test_every_wrapper_passes_them_on():
    (X, y), (new, _) = cloud(300, 0), cloud(50, 1)
    targets = pd.DataFrame({"a": 100 * y + 5, "b": -y})
    model = TableModel(MultiOutput(Conformal(SVR()))).fit(X, targets)
    alone = TableModel(Conformal(SVR(), 0.6)).fit(X, targets["a"])
    np.testing.assert_allclose(model.predict_interval(new, 0.6)[:, 0], alone.predict_interval(new))
    np.testing.assert_allclose(model.domain_p_values(new)[:, 0], alone.domain_p_values(new))


@pytest.mark.parametrize(
    ("coverage", "message"),
    [(80, "above 0 and below 1"), ("high", "'high'"), (0.999, "999 held-out rows")],
)
def test_a_coverage_that_cannot_be_had(coverage, message):
    X, y = cloud(60, 0)
    with pytest.raises(ValueError, match=message):
        Conformal(SVR()).fit(X, y).predict_interval(X, coverage)


def test_models_that_lack_a_domain_say_why():
    assert not hasattr(Conformal(OneClassSVM()), "domain_p_values")
    assert not hasattr(TableModel(SVR()), "domain_p_values")
    X, y = cloud(60, 0)
    model = Conformal(SVR()).fit(X, y)
    model._calibration = model._calibration._replace(held_out=None, domain=None)  # as in format 2
    np.testing.assert_array_equal(model.predict_interval(X, 0.9), model.predict_interval(X))
    for call in model.domain_p_values, lambda X: model.predict_interval(X, 0.8):
        with pytest.raises(ValueError, match="Fit it again"):
            call(X)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_new_scaffolds_of_lipophilicity(shared_data, seed, tmp_path):
    data = np.load(shared_data / "lipophilicity.npz")
    X, y, groups = data["X"], data["y"], data["scaffold"]
    train, test = next(GroupShuffleSplit(1, test_size=0.2, random_state=seed).split(X, y, groups))
    model = Conformal(SVR(kernel=k.MinMax(), C=4)).fit(X[train], y[train], groups=groups[train])
    assert model.score(X[test], y[test]) > 0.55
    low, high = model.predict_interval(X[test]).T
    strange = np.argsort(k.MinMax()(X[test], X[train]).max(axis=1))[: test.size // 4]
    assert np.mean(((low <= y[test]) & (y[test] <= high))[strange]) == pytest.approx(0.9, abs=0.05)
    mercer.save(model, path := tmp_path / "model.mercer")
    assert path.stat().st_size < 4e6

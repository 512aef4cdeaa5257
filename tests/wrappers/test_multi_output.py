import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import multioutput, svm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import mercer
from mercer import SVC, SVCCV, SVR, Conformal, MultiOutput
from mercer.io import TableModel
from mercer.kernels import RBF, BlockFunction, Spectrum

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 5))
Y = np.sin(X @ RANDOM.normal(size=(5, 5)) / 2) + 0.2 * RANDOM.normal(size=(300, 5))
TAGS, NEW = (Y > 0.3).astype(int), RANDOM.normal(size=(4000, 5))


def separately(estimator, X, Y, method, new, **given):
    return [getattr(clone(estimator).fit(X, y, **given), method)(new) for y in np.asarray(Y).T]


def test_it_agrees_with_scikit_learns():
    ours, theirs = MultiOutput(SVR(tol=1e-8)), multioutput.MultiOutputRegressor(svm.SVR(tol=1e-8))
    np.testing.assert_allclose(
        ours.fit(X, Y).predict(NEW), theirs.fit(X, Y).predict(NEW), atol=1e-5
    )
    assert ours.score(X, Y) == pytest.approx(theirs.score(X, Y))
    ours, theirs = MultiOutput(SVC(tol=1e-8)), multioutput.MultiOutputClassifier(svm.SVC(tol=1e-8))
    ours.fit(X, sparse.csr_array(TAGS))
    np.testing.assert_array_equal(ours.predict(NEW), theirs.fit(X, TAGS).predict(NEW))
    assert ours.score(X, TAGS) == theirs.score(X, TAGS)


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(class_weight="balanced", tol=1e-8),
        SVC(multi_class="ovr", kernel="linear", tol=1e-8),
        SVC(multi_class="crammer_singer", tol=1e-8),
        SVC(max_time=100, tol=1e-8),
        mercer.NuSVC(nu=0.3, tol=1e-8),
        mercer.NystroemSVC(n_components=20, random_state=0),
        SVCCV(Cs=[0.1, 10], gammas=[0.02, 0.3], threshold="f1"),
        mercer.NuSVR(tol=1e-8),
        mercer.QuantileSVR(quantile=0.8, tol=1e-8),
    ],
    ids=str,
)
def test_the_results_are_those_of_separate_fits(estimator):
    weights = np.random.default_rng(0).integers(0, 3, 300)
    methods = [name for name in ("predict", "decision_function") if hasattr(estimator, name)]
    targets = TAGS if len(methods) == 2 else Y
    model = MultiOutput(estimator).fit(X, targets, weights)
    for method in methods:
        expected = separately(estimator, X, targets, method, NEW, sample_weight=weights)
        np.testing.assert_allclose(getattr(model, method)(NEW), np.transpose(expected), atol=1e-5)


def test_probabilities_and_many_classes():
    estimator = SVC(probability=True, random_state=0, tol=1e-8)
    for labels in TAGS, np.column_stack([TAGS[:, 0], TAGS[:, 1] + TAGS[:, 2]]):
        model = MultiOutput(estimator).fit(X, labels)
        expected = separately(estimator, X, labels, "predict_proba", NEW)
        for ours, theirs in zip(model.predict_proba(NEW), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=0.01)
    assert [each.shape for each in model.decision_function(NEW)] == [(4000,), (4000, 3)]
    np.testing.assert_array_equal(
        model.predict(NEW).T, separately(estimator, X, labels, "predict", NEW)
    )


TEXTS = ["".join(RANDOM.choice([*"abc"], 9)) for _ in X]


@pytest.mark.parametrize(
    ("kernel", "samples"),
    [("precomputed", RBF(0.2)(X)), ("rbf", sparse.csr_array(X * (X > 0))), (Spectrum(2), TEXTS)],
    ids=["precomputed", "sparse", "strings"],
)
def test_every_kind_of_sample(kernel, samples):
    estimator = SVR(kernel=kernel, C=0.1, tol=1e-8)
    found = MultiOutput(estimator).fit(samples, Y).predict(samples)
    np.testing.assert_allclose(
        found.T, separately(estimator, samples, Y, "predict", samples), atol=1e-5
    )


def test_rows_that_repeat_with_other_targets_stay_apart():
    random = np.random.default_rng(0)
    X = random.integers(0, 4, (2500, 3)).astype(float)
    labels = np.column_stack([X[:, 0] > 1, X[:, 1] + random.normal(size=2500) > 1])
    found = MultiOutput(estimator := SVC(tol=1e-8)).fit(X, labels).decision_function(X)
    np.testing.assert_allclose(
        found.T, separately(estimator, X, labels, "decision_function", X), atol=1e-4
    )


def test_kernel_values_are_computed_once_for_all_outputs():
    counts = []

    def kernel(A, B):
        counts.append(len(A) * len(B))
        return RBF(0.2)(A, B)

    def values_in(work):
        counts.clear()
        return work(), sum(counts)

    estimator = SVR(kernel=BlockFunction(kernel))
    one, alone = values_in(lambda: clone(estimator).fit(X, Y[:, 0]))
    five, together = values_in(lambda: MultiOutput(estimator).fit(X, Y))
    assert together < 1.5 * alone
    assert values_in(lambda: five.predict(NEW))[1] < 1.6 * values_in(lambda: one.predict(NEW))[1]


def test_outputs_that_were_fitted_on_other_rows_are_not_confused():
    model = MultiOutput(SVR(gamma=0.2)).fit(X, Y)
    model.predict(NEW)
    model.estimators_[1].fit(X[::-1], Y[::-1, 0])
    np.testing.assert_allclose(
        model.predict(NEW).T, [e.predict(NEW) for e in model.estimators_], atol=1e-12
    )


def test_threads_do_not_change_the_model():
    one, two = (MultiOutput(SVC(n_jobs=jobs)).fit(X, TAGS) for jobs in (1, 2))
    np.testing.assert_array_equal(one.decision_function(NEW), two.decision_function(NEW))


def test_a_table_with_targets_in_their_own_units(tmp_path):
    table = pd.DataFrame(X).add_prefix("x").assign(heat=Y[:, 0] * 1e4 + 5e4, cool=Y[:, 1] / 1e3)
    model = TableModel(MultiOutput(Conformal(SVR())))
    with pytest.warns(mercer.io.DataWarning, match="'heat', 'cool', each because it is the target"):
        mercer.save(model.fit(table, table[["heat", "cool"]]), tmp_path / "m")
    assert [target.name for target in model.target_] == ["heat", "cool"]
    assert model.score(table, table[["heat", "cool"]]) > 0.8
    for at, name in enumerate(["heat", "cool"]):
        alone = TableModel(Conformal(SVR())).fit(table.iloc[:, :5], table[name])
        for each in model, mercer.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
            np.testing.assert_allclose(each.predict(table)[:, at], alone.predict(table))
            np.testing.assert_allclose(
                each.predict_interval(table)[:, at], alone.predict_interval(table)
            )


def test_labels_keep_their_types_in_files(tmp_path):
    labels = pd.DataFrame({"size": np.array(["small", "big"])[TAGS[:, 0]], "ripe": TAGS[:, 1]})
    mercer.save(model := MultiOutput(SVC(C=1000)).fit(X, labels), tmp_path / "m")
    assert mercer.load(tmp_path / "m").predict(X).tolist() == labels.to_numpy().tolist()
    assert model.score(X, labels) == 1


def test_it_works_in_scikit_learns_tools():
    pipeline = make_pipeline(StandardScaler(), MultiOutput(SVR()))
    search = GridSearchCV(pipeline, {"multioutput__estimator__C": [1e-3, 1]}).fit(X, Y)
    assert search.best_params_ == {"multioutput__estimator__C": 1}


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (SVR(), Y[:, 0], r"a column for each output. Got the shape \(300,\)"),
        (SVR(), Y[:10], "inconsistent numbers of samples"),
        (SVR(), np.where(Y > 1.2, np.inf, Y), "Output .: Input y contains infinity"),
        (SVR(), Y[:, :2] * [1, np.nan], "Output 1: The target is empty in every row"),
        (SVC(), pd.DataFrame({"a": TAGS[:, 0], "b": 0}), "Output 'b': The number of classes"),
        (SVC(), Y, "Output 0: Unknown label type"),
        (mercer.OneClassSVM(), Y, "classifiers or regressors"),
        (TableModel(SVR()), Y, "Put the TableModel outside"),
    ],
)
def test_mistakes_are_named(estimator, y, message):
    with pytest.raises(ValueError, match=message):
        MultiOutput(estimator).fit(X, y)


@pytest.mark.parametrize("name", ["sarcos", "scene", "yeast"])
def test_public_data_gives_the_separate_fits_results(name, shared_data):
    data = np.load(shared_data / f"{name}.npz")
    X, Y, estimator, method = data["X"], data["Y"], SVC(C=10, tol=1e-6), "decision_function"
    if name == "sarcos":
        X, Y, estimator, method = scale(X[::2]), scale(Y[::2]), SVR(tol=1e-6), "predict"
    new = data.get("X_test", X)
    found = getattr(MultiOutput(estimator).fit(X, Y), method)(new)
    np.testing.assert_allclose(found.T, separately(estimator, X, Y, method, new), atol=1e-4)


@pytest.mark.parametrize("wrap", [lambda model: model, TableModel], ids=["bare", "table"])
def test_scikit_learn_cross_validates_its_decision_values(wrap):
    model = wrap(MultiOutput(SVC()))
    found = cross_val_predict(model, X, TAGS, method="decision_function", cv=KFold(3))
    alone = cross_val_predict(wrap(SVC()), X, TAGS[:, 2], method="decision_function", cv=KFold(3))
    assert found.shape == TAGS.shape
    np.testing.assert_allclose(found[:, 2], alone, atol=0.01)
    assert cross_val_score(model, X, TAGS, scoring="roc_auc").mean() > 0.8

"""The wrappers, nested in each other and around each newer estimator, work with every feature."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from onnxruntime import InferenceSession
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import mercer
from mercer import (
    SVC,
    SVCCV,
    SVR,
    Conformal,
    MultiOutput,
    NystroemSVC,
    NystroemSVR,
    QuantileSVR,
    SearchCV,
)
from mercer._estimators.predictor import NamedStep, predictor_of
from mercer._estimators.wrapper import Wrapper
from mercer._validation.rows import Rows
from mercer.io import TableModel, to_onnx
from mercer.kernels import RBF, Columns, Matern, Spectrum

from samples import blobs

X, y = blobs(48, width=3, spread=1.5)
TABLE = pd.DataFrame(X, columns=list("uvw"))
TAGS = np.column_stack([y, X[:, 0] > np.median(X[:, 0])])
WEIGHTS, GROUPS = 1.0 + np.arange(48) % 3, np.arange(48) // 3
METHODS = ("predict", "decision_function", "predict_interval", "predict_set", "domain_p_values")


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def conformal(model):
    return Conformal(model, 0.8, cv=2)


ESTIMATORS = {
    "quantile": QuantileSVR(quantile=0.3, kernel=Matern([1, 2, 3])),
    "nystroem": NystroemSVR(n_components=8, kernel=RBF([0.1, 0.2, 0.3]), random_state=0),
    "threshold": SearchCV(NystroemSVC(n_components=8), {"C": [2]}, cv=2, threshold="f1"),
}
WRAPPERS = {
    "conformal": conformal,
    "outputs": MultiOutput,
    "table of conformal outputs": lambda model: TableModel(MultiOutput(conformal(model))),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_copy_of_a_wrapped_model_agrees(estimator, wrapper, tmp_path):
    model = WRAPPERS[wrapper](ESTIMATORS[estimator])
    model.fit(TABLE, TAGS if "outputs" in wrapper else y, WEIGHTS)
    expected = {name: getattr(model, name)(TABLE) for name in METHODS if hasattr(model, name)}
    mercer.save(model, tmp_path / "model")
    for copy in mercer.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_equal({name: getattr(copy, name)(TABLE) for name in expected}, expected)
    session = InferenceSession(to_onnx(model).SerializeToString())
    feed = {name: TABLE[name].to_numpy() for name in TABLE} if "table" in wrapper else {"X": X}
    for name, values in expected.items():
        several = isinstance(values, list)
        found = session.run([f"{name}_0", f"{name}_1"] if several else [name], feed)
        np.testing.assert_allclose(found if several else found[0], values, atol=1e-9)
    shares = mercer.explain(model, TABLE[:3])
    values = expected.get("decision_function", expected["predict"])[:3]
    np.testing.assert_allclose(shares.base_values + shares.values.sum(axis=1), values, atol=1e-9)


def test_a_table_model_passes_weights_and_groups_to_a_pipelines_last_step():
    search = SVCCV(Cs=[1], gammas=[1], cv=GroupKFold(2))
    plain = TableModel(search).fit(TABLE, y, WEIGHTS, groups=GROUPS)
    piped = TableModel(make_pipeline("passthrough", search))
    for groups in "groups", "svccv__groups":
        piped.fit(TABLE, y, WEIGHTS, **{groups: GROUPS})
        np.testing.assert_equal(piped.decision_function(TABLE), plain.decision_function(TABLE))
    with config_context(enable_metadata_routing=True):
        assert piped.fit(TABLE, y, groups=GROUPS).estimator_[-1].n_splits_ == 2


@pytest.mark.parametrize("estimator", [scaled(SVC()), KNeighborsClassifier()])
def test_a_table_model_passes_no_weights_unless_it_got_some(estimator):
    assert TableModel(estimator).fit(TABLE, y).predict(TABLE).shape == y.shape


def test_a_nystroem_search_scores_texts_beside_numbers_by_their_names():
    kernel = Columns(Spectrum(2), "text") + Columns(RBF(), ["u", "v"])
    search = SearchCV(NystroemSVR(n_components=8, kernel=kernel), {"C": [1]}, cv=GroupKFold(2))
    search.fit(TABLE.assign(text=np.array(["abab", "cdcd"])[y]), y, groups=GROUPS)
    assert search.best_score_ > 0.5


def test_routed_groups_arrive_through_a_table_model():
    search = SVCCV(Cs=[1], gammas=[1], cv=GroupKFold(2))
    with config_context(enable_metadata_routing=True):
        for inner in search, KNeighborsClassifier():  # which takes none
            found = cross_validate(
                TableModel(inner), TABLE, y, cv=GroupKFold(2), params={"groups": GROUPS}
            )
            assert np.isfinite(found["test_score"]).all()


class Rescaled(Wrapper):
    """All that a new wrapper has to define."""

    def __init__(self, estimator):
        self.estimator = estimator

    def fit(self, X, y, sample_weight=None, *, groups=None):
        self.scaler_ = MinMaxScaler().fit(X)
        rows = Rows(self.scaler_.transform(X), y, sample_weight, groups)
        self.estimator_ = rows.fit(self.estimator)
        return self

    def _steps(self):
        return (NamedStep("scaler", self.scaler_),)


def rows(seed, size=120):
    """Return a table, and two targets that are far from standardised."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(5, 2, (size, 3)), columns=list("uvw"))
    noise = random.normal(0, 0.1, (2, size))
    return table, pd.DataFrame({"p": 20 + table.u + noise[0], "q": 9 - table.v / 2 + noise[1]})


def selected(model):
    return make_pipeline(SelectKBest(f_regression, k=2), model)


def frozen(model):
    table, targets = rows(4)
    return FrozenEstimator(scaled(model).fit(table, targets.p))


NESTINGS = {
    "pipeline in table": lambda svm: TableModel(make_pipeline(MinMaxScaler(), svm)),
    "table after steps": lambda svm: make_pipeline(
        SimpleImputer().set_output(transform="pandas"), TableModel(svm)
    ),
    "table in table": lambda svm: TableModel(TableModel(svm)),
    "conformal pipeline in table": lambda svm: TableModel(conformal(scaled(svm))),
    "search over a pipeline": lambda svm: GridSearchCV(scaled(svm), {"svr__C": [1, 9]}, cv=2),
    "frozen": frozen,
    "our search over a pipeline": lambda svm: SearchCV(scaled(svm), {"svr__C": [1, 9]}, cv=2),
    "conformal grid search": lambda svm: conformal(GridSearchCV(svm, {"C": [1, 9]}, cv=2)),
    "conformal frozen": lambda svm: Conformal(frozen(svm), 0.8),
    "a new wrapper": Rescaled,
    "a new wrapper in table": lambda svm: TableModel(Rescaled(conformal(svm))),
    "outputs": MultiOutput,
    "outputs of pipelines": lambda svm: MultiOutput(scaled(svm)),
    "outputs after steps in table": lambda svm: TableModel(scaled(MultiOutput(svm))),
    "conformal outputs in table": lambda svm: TableModel(MultiOutput(conformal(svm))),
    "outputs of selections in table": lambda svm: TableModel(MultiOutput(selected(svm))),
}
(ROWS, TARGETS), (NEW, NEW_TARGETS) = rows(0), rows(1)


@cache
def nested(name, kernel="rbf"):
    model = NESTINGS[name](SVR(kernel=kernel, C=10, gamma=0.05 if kernel == "rbf" else "scale"))
    return model.fit(ROWS, TARGETS if "outputs" in name else TARGETS.p)


def run_graph(model, table):
    session = InferenceSession(to_onnx(model).SerializeToString())
    feed = {e.name: np.asarray(table.get(e.name, table)) for e in session.get_inputs()}
    return dict(zip((e.name for e in session.get_outputs()), session.run(None, feed), strict=True))


@pytest.mark.parametrize("name", NESTINGS)
def test_a_nesting_exports(name):
    found = run_graph(model := nested(name), NEW)
    assert found.keys() == {method for method in METHODS if hasattr(model, method)}
    for method, values in found.items():
        np.testing.assert_allclose(values, getattr(model, method)(NEW), atol=1e-9)


@pytest.mark.parametrize("name", NESTINGS)
def test_a_nesting_explains(name):
    model = nested(name)
    if name == "outputs of selections in table":  # whose outputs keep different columns
        with pytest.raises(ValueError, match="different features.*each of its estimators_"):
            mercer.explain(model, NEW)
        return
    found = pickle.loads(pickle.dumps(mercer.explain(model, NEW[:5], background=ROWS[:9])))
    sums = found.base_values + found.values.sum(axis=1)
    np.testing.assert_allclose(sums, model.predict(NEW[:5]), atol=1e-9)
    assert found.select(0).importance().index[0] == found.feature_names[0]
    assert found.select(0).examples(0, 2)["side"].tolist() == ["for"] * 2 + ["against"] * 2


@pytest.mark.parametrize("name", NESTINGS)
def test_a_nestings_weights_give_its_differences(name):
    model = nested(name, "linear")
    weights = pd.DataFrame(mercer.feature_weights(model))
    expected = model.predict(NEW).reshape(len(NEW), -1)
    for at, one in enumerate(predictor_of(model).outputs):
        own = weights.iloc[:, at]
        found = one.features(NEW) @ own[own != 0].sort_index().to_numpy()
        np.testing.assert_allclose(np.diff(found), np.diff(expected[:, at]), atol=1e-9)


@pytest.mark.parametrize("name", NESTINGS)
def test_a_nesting_compresses(name):
    model, columns = nested(name), ["p", "q"] if "outputs" in name else "p"
    before, has_intervals = model.predict(NEW), hasattr(model, "predict_interval")
    (held, held_targets), (unseen, truth) = rows(2, 1500), rows(3, 3000)
    calibration = (held, held_targets[columns]) if has_intervals else None
    small = mercer.compress(model, 10, X=ROWS, calibration=calibration)
    assert type(small) is type(model)
    assert all(len(one.estimator.components_) <= 10 for one in predictor_of(small).outputs)
    assert r2_score(before, small.predict(NEW)) > 0.98
    np.testing.assert_array_equal(model.predict(NEW), before)
    if has_intervals:
        low, high = np.moveaxis(small.predict_interval(unseen), -1, 0)
        inside = (low <= truth[columns]) & (truth[columns] <= high)
        np.testing.assert_allclose(inside.mean(axis=0), 0.8, atol=0.05)


@pytest.mark.parametrize("name", [name for name in NESTINGS if "outputs" not in name])
def test_a_nesting_draws_its_predictions(name):
    ax = mercer.plot.tube(nested(name), ROWS, TARGETS.p, column="u", ax=Figure().subplots())
    (line,) = (each for each in ax.lines if each.get_gid() == "function")
    along = pd.DataFrame({"u": line.get_xdata(), "v": ROWS.v.median(), "w": ROWS.w.median()})
    np.testing.assert_allclose(line.get_ydata(), nested(name).predict(along), atol=1e-9)


def test_compressed_conformal_outputs_are_saved_and_exported(tmp_path):
    model = nested("conformal outputs in table")
    small = mercer.compress(model, 8, X=ROWS, calibration=(NEW, NEW_TARGETS))
    mercer.save(small, tmp_path / "model")
    intervals = small.predict_interval(ROWS)
    np.testing.assert_array_equal(mercer.load(tmp_path / "model").predict_interval(ROWS), intervals)
    np.testing.assert_allclose(run_graph(small, ROWS)["predict_interval"], intervals, atol=1e-9)
    with pytest.raises(ValueError, match="y has 1 columns, and the model has 2 outputs"):
        mercer.compress(model, 8, calibration=(NEW, NEW_TARGETS[["p"]]))
    with pytest.raises(ValueError, match="rows that the model was fitted on"):
        mercer.compress(model, 8, calibration=(ROWS, TARGETS))


@pytest.mark.parametrize("steps_first", [False, True])
def test_categories_pass_through_steps_on_either_side_of_a_table(steps_first):
    table = TABLE.assign(kind=np.array(["red", "green", "blue"], object)[GROUPS % 3])
    model = TableModel(scaled(SVC()))
    if steps_first:
        first = make_column_transformer(
            (MinMaxScaler(), ["u", "v"]), remainder="passthrough", verbose_feature_names_out=False
        )
        model = make_pipeline(first.set_output(transform="pandas"), TableModel(SVC()))
    expected = model.fit(table, y).decision_function(table)
    np.testing.assert_allclose(run_graph(model, table)["decision_function"], expected, atol=1e-9)
    found = mercer.explain(model, table)
    np.testing.assert_allclose(found.base_values + found.values.sum(axis=1), expected, atol=1e-9)
    assert ("kind" if steps_first else "kind=red") in found.feature_names


def test_outputs_with_equal_steps_share_their_kernel_values():
    (branch,) = predictor_of(model := nested("outputs of pipelines")).branches
    assert len(branch.shared.groups) == 1
    each = np.column_stack([pipeline.predict(NEW) for pipeline in model.estimators_])
    np.testing.assert_allclose(model.predict(NEW), each, atol=1e-12)

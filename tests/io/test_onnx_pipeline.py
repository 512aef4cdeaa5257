"""Pipelines in onnxruntime, exported by mercer and by skl2onnx."""

import json
import sys
import warnings
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn import linear_model, svm
from sklearn import preprocessing as pre
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA, KernelPCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline, make_union

import mercer
from mercer import SVC, SVCCV, SVR, SVRCV, NuSVC, OneClassSVM, SearchCV
from mercer import kernels as k
from mercer.io import TableModel, register_skl2onnx, to_onnx

from samples import blobs

register_skl2onnx()
import skl2onnx  # noqa: E402 - with scikit-learn 1.10, it can be imported only now

X, y = blobs(90, 3, width=4)
X = X * [1, 3, 0.1, 2] + [0, 100, 0, -5]
NEW = X + np.random.default_rng(1).normal(size=X.shape) * X.std(axis=0) / 2
NAMES = np.array(["ash", "élm", "oak"])


def session_of(exported):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


def cells(column, kind):
    if kind == "tensor(string)":
        return np.array(["" if pd.isna(cell) else str(cell) for cell in column], object)
    return column.to_numpy({"tensor(double)": float, "tensor(int64)": np.int64}[kind])


def assert_agrees(model, rows):
    """Return the type of each input."""
    onnx.checker.check_model(exported := to_onnx(model), full_check=True)
    session = session_of(exported)
    inputs = {each.name: each.type for each in session.get_inputs()}
    if "X" in inputs:
        feed = {"X": np.asarray(rows, float)}
    else:
        table = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows).add_prefix("x")
        feed = {name: cells(table[name.rstrip("_")], kind) for name, kind in inputs.items()}
    names = [n for n in ("predict", "decision_function", "predict_proba") if hasattr(model, n)]
    assert [each.name for each in session.get_outputs()] == names
    for name, theirs in zip(names, session.run(None, feed), strict=True):
        ours = getattr(model, name)(rows)
        if ours.dtype == float:
            np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-11, strict=True)
        else:
            assert theirs.tolist() == ours.tolist()
    return {name: kind[7:-1] for name, kind in inputs.items()}


def people(seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age in years": np.where(rng.random(90) < 0.2, np.nan, X[:, 0]),
            "town": rng.choice(["York", "Hull", "Århus"], 90),
            "unused": rng.choice(["a", "b"], 90),
            "rooms": rng.integers(1, 4, 90),
            "floor": rng.integers(0, 3, 90) * 1.0,
            "pet": pd.Series(
                rng.choice(np.array(["cat", "dog", np.nan], object), 90), dtype=object
            ),
            "owner": rng.random(90) < 0.5,
            "predict": X[:, 1],
        }
    )


@pytest.mark.parametrize(
    "steps",
    [
        [],
        ["passthrough", None],
        [pre.StandardScaler()],
        [pre.MinMaxScaler(clip=True)],
        [pre.RobustScaler(), "passthrough", PCA(2)],
        [pre.MaxAbsScaler(), pre.Normalizer()],
        [SelectKBest(k=2), pre.QuantileTransformer(n_quantiles=10)],
        [PCA(1, whiten=True)],  # onnxruntime would round these lone factors to float32
        [PCA(1), pre.MinMaxScaler()],
        [make_pipeline("passthrough", PCA(3)), make_pipeline(pre.StandardScaler(), "passthrough")],
        [make_union(PCA(1), "passthrough", "drop"), pre.StandardScaler()],
        [make_column_transformer((pre.StandardScaler(), [3, 1, 2, 0]))],
        [
            ColumnTransformer(
                [
                    ("last", pre.StandardScaler(), [-1]),
                    ("mask", pre.MinMaxScaler(), [False, True, False, True]),
                    ("slice", "passthrough", slice(2, None)),
                    ("none", PCA(), []),
                ],
                remainder="passthrough",
                transformer_weights={"mask": 0.3},
            )
        ],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_steps_on_a_matrix(steps):
    model = make_pipeline(*steps, SVC(probability=True, random_state=0)).fit(X, NAMES[y])
    assert assert_agrees(model, NEW) == {"X": "double"}


@pytest.mark.parametrize(
    "last",
    [
        SVR(),
        OneClassSVM(),
        SVCCV(Cs=[1, 10], gammas=[0.1], cv=2),
        GridSearchCV(make_pipeline(PCA(), SVC()), {"pca__n_components": [2, 3]}, cv=2),
        make_pipeline(PCA(2), NuSVC()),
    ],
    ids=lambda last: type(last).__name__,
)
def test_last_steps(last):
    assert_agrees(make_pipeline(pre.StandardScaler(), last).fit(X, y), NEW)


def test_a_search_over_a_pipeline_is_written_to_a_file(tmp_path):
    pipeline = Pipeline([("scale", "passthrough"), ("svc", SVC())])
    model = GridSearchCV(pipeline, {"scale": [pre.StandardScaler(), pre.RobustScaler()]}, cv=2)
    assert_agrees(model.fit(X, y), NEW)
    assert to_onnx(model, tmp_path / "model.onnx") == onnx.load(tmp_path / "model.onnx")


@pytest.mark.filterwarnings("ignore:Skipping features without any observed values")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strategy": "median", "add_indicator": True},
        {"strategy": "constant", "fill_value": 0.1, "keep_empty_features": True},
        {"strategy": "most_frequent", "missing_values": -1},
    ],
    ids=str,
)
def test_imputers_fill_in_float64(options):
    rows, empty = X.copy(), options.get("missing_values", np.nan)
    rows[::4, 1] = rows[:, 2] = empty
    model = make_pipeline(SimpleImputer(**options), pre.StandardScaler(), SVC()).fit(rows, y)
    rows[::5, 0] = empty
    assert_agrees(model, rows)


def test_columns_by_name_are_inputs_of_their_own():
    numbers = make_pipeline(SimpleImputer(), pre.StandardScaler())
    encoder = pre.OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer(
        (numbers, ["predict", "age in years"]),
        (encoder, ["town", "rooms", "floor", "pet", "owner"]),
        sparse_threshold=1,
    )
    model = make_pipeline(columns, pre.MaxAbsScaler(), SVC()).fit(people(), y)
    rows = people(1)
    rows.loc[0, "town"], rows.loc[1, "rooms"], rows.loc[2:3, "floor"] = "Bath", 9, [1.5, np.nan]
    assert assert_agrees(model, rows) == {
        "age in years": "double",
        "town": "string",
        "rooms": "int64",
        "floor": "double",
        "pet": "string",
        "owner": "int64",
        "predict_": "double",
    }


@pytest.mark.parametrize(
    "imputer",
    [SimpleImputer(strategy="most_frequent"), SimpleImputer(strategy="constant", fill_value="?")],
    ids=str,
)
def test_categories_are_filled_and_then_encoded(imputer):
    categories = make_pipeline(imputer, pre.OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer(
        (categories, ["pet", "rooms"]),
        (pre.OneHotEncoder(drop="first"), make_column_selector("town")),
        (pre.OrdinalEncoder(), ["unused"]),
        ("passthrough", ["floor", "owner"]),
    )
    assert_agrees(make_pipeline(columns, SVR()).fit(people(), y), people(1))


def test_a_column_that_is_encoded_and_scaled_is_a_float():
    columns = make_column_transformer((pre.OneHotEncoder(), ["rooms"]), (PCA(), ["rooms"]))
    assert assert_agrees(make_pipeline(columns, SVC()).fit(people(), y), people(1)) == {
        "rooms": "double"
    }


def test_an_array_of_strings_has_an_input_for_each_column():
    rows = people()[["town", "unused"]].to_numpy()
    model = make_pipeline(pre.OneHotEncoder(), SVC()).fit(rows, y)
    assert assert_agrees(model, rows) == {"x0": "string", "x1": "string"}


def test_a_data_frame_is_a_matrix_unless_columns_are_picked():
    table = pd.DataFrame(X, columns=[*"abcd"])
    model = make_pipeline(PCA(3), SVC(kernel=k.Columns(k.RBF(), ["pca2", "pca0"])))
    model.set_output(transform="pandas").fit(table, y)
    assert assert_agrees(model, table) == {"X": "double"}
    properties = {entry.key: entry.value for entry in to_onnx(model).metadata_props}
    assert json.loads(properties["features"]) == [*"abcd"]
    assert json.loads(properties["classes"]) == [0, 1, 2]


def test_steps_fitted_on_float32_agree_to_float32():
    model = make_pipeline(pre.StandardScaler(), PCA(3), SVR()).fit(X.astype(np.float32), y)
    (values,) = session_of(to_onnx(model)).run(None, {"X": NEW})
    np.testing.assert_allclose(values, model.predict(NEW), atol=1e-6)


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (pre.FunctionTransformer(np.abs), "skl2onnx cannot convert it"),
        (pre.SplineTransformer(), "skl2onnx cannot convert it"),
        (pre.OneHotEncoder(), "strings, or whole numbers"),
        (pre.KBinsDiscretizer(encode="ordinal"), "constants to float32"),
        (pre.PolynomialFeatures(), "onnxruntime cannot run its graph in float64"),
        (pre.MaxAbsScaler(clip=True), "does not compute its transform"),
        (pre.Binarizer(threshold=0.5), "does not compute its transform"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_step_without_a_true_graph_is_refused_by_name(step, reason, tmp_path):
    columns = ColumnTransformer([("odd", Pipeline([("it", step)]), [0, 1])])
    model = Pipeline([("columns", columns), ("svc", SVC())]).fit(X * 1e4, y)
    with pytest.raises(
        ValueError, match=rf"'columns__odd__it' \({type(step).__name__}\).*{reason}"
    ):
        to_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_tied_quantiles_are_refused():
    model = make_pipeline(pre.QuantileTransformer(n_quantiles=20), SVC()).fit(X.round(), y)
    with pytest.raises(ValueError, match="QuantileTransformer.*does not compute its transform"):
        to_onnx(model)


def test_a_row_of_zeros_is_normalised_to_zeros():
    assert_agrees(make_pipeline(pre.Normalizer(), SVR()).fit(X, y), np.eye(5, 4))


def test_a_lone_scale_of_nearly_one_is_kept():
    column = pre.scale(X[:, :1]) * (1 + 2e-8)
    assert_agrees(make_pipeline(pre.StandardScaler(), SVR(C=100)).fit(column, y), column)


@pytest.mark.parametrize(
    "step",
    [
        pre.MinMaxScaler(clip=True),
        pre.Normalizer(),
        pre.QuantileTransformer(n_quantiles=10),
        KMeans(3, random_state=0),
        KernelPCA(2, kernel="rbf"),
    ],
    ids=lambda step: type(step).__name__,
)
def test_no_step_makes_a_number_of_nan(step):
    rows = NEW[:2].copy()
    rows[0, 1] = np.nan
    session = session_of(to_onnx(make_pipeline(step, SVR()).fit(X, y)))
    assert np.isnan(session.run(None, {"X": rows})[0]).tolist() == [True, False]


@pytest.mark.parametrize("dtype", [float, int])
def test_a_category_that_an_ordinal_encoder_refuses_gets_no_answer(dtype):
    table = people()[["town", "rooms"]]
    model = make_pipeline(pre.OrdinalEncoder(dtype=dtype), SVR()).fit(table, y)
    feed = {"town": np.array(["York", "Bath", "York"], object), "rooms": np.array([1, 1, 9])}
    assert np.isnan(session_of(to_onnx(model)).run(None, feed)[0]).tolist() == [False, True, True]
    assert model[0].handle_unknown == "error"


def test_skl2onnx_is_imported_without_the_classes_that_scikit_learn_removed(monkeypatch):
    for name in ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor"):
        monkeypatch.delattr(linear_model, name, raising=False)
    before = dir(linear_model)
    with mock.patch.dict(sys.modules):
        for name in [name for name in sys.modules if name.startswith("skl2onnx")]:
            del sys.modules[name]
        assert_agrees(make_pipeline(pre.StandardScaler(), SVC()).fit(X, y), NEW)
    assert dir(linear_model) == before


def test_other_pipelines_are_refused():
    with pytest.raises(NotFittedError):
        to_onnx(make_pipeline(pre.StandardScaler(), SVC()))
    with pytest.raises(ValueError, match="step 'tfidfvectorizer'"):
        to_onnx(make_pipeline(TfidfVectorizer(), SVC()).fit(["an ash", "an elm"], [0, 1]))
    coded = make_pipeline(pre.StandardScaler(), TableModel(SVC(), kinds={"0": "category"}))
    with pytest.raises(ValueError, match="parses the column '0', which an earlier step makes"):
        to_onnx(coded.fit(y[:, None], y))


def test_without_skl2onnx_the_error_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "skl2onnx", None)
    model = make_pipeline(pre.StandardScaler(), SVC()).fit(X, y)
    for call in (lambda: to_onnx(model), register_skl2onnx):
        with pytest.raises(ModuleNotFoundError, match=r'needs skl2onnx.*pip install ".\[onnx\]"'):
            call()
    to_onnx(model[-1:])


def by_skl2onnx(model, dtype=np.float32, **options):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # it reads probA_
        return skl2onnx.to_onnx(model, X[:1].astype(dtype), **options)


def results_of(exported, dtype=np.float32):
    results = session_of(exported).run(None, {"X": NEW.astype(dtype)})
    return [pd.DataFrame(each) if isinstance(each, list) else each for each in results]


def both(name, target, **parameters):
    """Return scikit-learn's pipeline, and the same after the import is changed."""
    models = [getattr(home, name)(tol=1e-7, **parameters) for home in (svm, mercer)]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of `probability`
        return [make_pipeline(pre.StandardScaler(), each).fit(X, target) for each in models]


@pytest.mark.parametrize(
    ("name", "target", "parameters", "options"),
    [
        *((name, y, {}, None) for name in ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")),
        ("SVC", y > 0, {}, None),
        ("SVC", y > 0, {}, {"svc__raw_scores": True, "svc__zipmap": False}),
        ("SVC", y * 2.0, {}, {"zipmap": False}),
        ("SVC", y, {}, {"zipmap": False, "output_class_labels": True}),
        ("SVC", NAMES[y], {}, None),
        ("SVC", NAMES[y].astype(object), {"kernel": "linear"}, {"zipmap": False}),
        ("SVC", np.arange(90) // 23, {"decision_function_shape": "ovo"}, {"zipmap": False}),
        ("SVC", y > 0, {"probability": True}, None),
        ("SVC", NAMES[y], {"probability": True}, {"zipmap": False}),
        ("SVC", y, {"probability": True}, {"zipmap": "columns"}),
    ],
    ids=lambda each: str(getattr(each, "dtype", each)),
)
def test_skl2onnx_gives_what_it_gives_for_scikit_learn(name, target, parameters, options):
    models = both(name, target, **parameters)
    theirs, ours = (by_skl2onnx(model, options=options) for model in models)
    assert (ours.graph.input, ours.graph.output) == (theirs.graph.input, theirs.graph.output)
    results = results_of(ours)
    for mine, other in zip(results, results_of(theirs), strict=True):
        assert mine.shape == other.shape
        assert [*getattr(mine, "columns", ())] == [*getattr(other, "columns", ())]
        if np.asarray(other).dtype.kind != "f":
            np.testing.assert_array_equal(mine, other, strict=True)
        elif "probability" not in parameters:  # the two calibrate on different folds
            np.testing.assert_allclose(mine, other, atol=1e-4)
    if "probability" in parameters:
        chances = np.column_stack(results[1:])
        np.testing.assert_allclose(chances, models[1].predict_proba(NEW), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "options"), [("SVC", {"zipmap": False}), ("SVR", None), ("OneClassSVM", None)]
)
def test_skl2onnx_with_float64_input_loses_nothing(name, options):
    models = both(name, y)
    theirs, ours = (by_skl2onnx(model, float, options=options) for model in models)
    assert ours.graph.output == theirs.graph.output
    expected = getattr(models[1], "decision_function", models[1].predict)(NEW)
    values = results_of(ours, float)[-1]
    np.testing.assert_allclose(values, expected.reshape(90, -1), rtol=0, atol=1e-11)


def test_skl2onnx_zips_the_probabilities_of_float64_input():
    model = SVC(probability=True, random_state=0).fit(X, y)
    _, chances = results_of(by_skl2onnx(model, float), float)
    np.testing.assert_allclose(chances, model.predict_proba(NEW), rtol=1e-7)


@pytest.mark.parametrize(
    "model",
    [
        mercer.QuantileSVR(),
        mercer.NystroemSVC(n_components=10, random_state=0),
        mercer.NystroemSVR(n_components=10, random_state=0),
        SVCCV(Cs=[1], gammas=[0.1], cv=2),
        SVRCV(Cs=[1], gammas=[0.1], epsilons=[0.1], cv=2),
        SearchCV(NuSVC(), {"nu": [0.5]}, cv=2),
        SearchCV(SVR(), {"C": [1]}, cv=2),
        GridSearchCV(SVC(), {"C": [1]}, cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_skl2onnx_takes_every_estimator_and_search(model):
    model = make_pipeline(pre.StandardScaler(), model).fit(X, y)
    is_classifier = hasattr(model, "classes_")
    exported = by_skl2onnx(model, float, options={"zipmap": False} if is_classifier else None)
    names = [each.name for each in exported.graph.output]
    assert names == (["label", "probabilities"] if is_classifier else ["variable"])
    np.testing.assert_allclose(results_of(exported, float)[0].ravel(), model.predict(NEW), 0, 1e-11)


def test_convert_sklearn_with_an_input_for_each_column():
    columns = make_column_transformer((pre.OneHotEncoder(), ["town"]), (PCA(), ["floor"]))
    model = make_pipeline(columns, SVC()).fit(rows := people(), NAMES[y])
    kinds = skl2onnx.common.data_types
    types = [
        ("town", kinds.StringTensorType([None, 1])),
        ("floor", kinds.FloatTensorType([None, 1])),
    ]
    session = session_of(skl2onnx.convert_sklearn(model, initial_types=types))
    feed = {"town": rows[["town"]].to_numpy(object), "floor": rows[["floor"]].to_numpy(np.float32)}
    assert session.run(None, feed)[0].tolist() == model.predict(rows).tolist()


@pytest.mark.parametrize("opset", [13, 15, 18, 21, {"": 17, "ai.onnx.ml": 2}], ids=str)
@pytest.mark.parametrize("method", ["ovo", "crammer_singer"])
def test_skl2onnx_keeps_to_the_target_opset(method, opset):
    kernel = k.Normalized(k.Polynomial(2) + k.Laplacian(0.1)) + k.Sigmoid(1e-6) + k.RBF(0.1)
    model = SVC(kernel=kernel, multi_class=method, probability=True, random_state=0).fit(X, y)
    exported = by_skl2onnx(model, float, target_opset=opset, options={"zipmap": False})
    onnx.checker.check_model(exported, full_check=True)
    np.testing.assert_allclose(results_of(exported, float)[1], model.predict_proba(NEW), 1e-9)


def test_skl2onnx_gives_a_graph_that_loads_quietly(capfd):
    session_of(by_skl2onnx(SVC(probability=True).fit(X, y)))
    assert capfd.readouterr().err == ""


def test_skl2onnx_refuses_clearly():
    with pytest.raises(ValueError, match="SVC needs a target_opset of at least 13, not 12"):
        by_skl2onnx(SVC().fit(X, y), target_opset=12)
    with pytest.raises(ValueError, match="it is Python code"):
        by_skl2onnx(SVR(kernel=lambda a, b: a @ b.T / 1e4).fit(X, y))
    for unfitted in (SVC(), SVR(), SVCCV()):
        with pytest.raises(NotFittedError):
            by_skl2onnx(unfitted)

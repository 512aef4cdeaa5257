"""Exported graphs, run in onnxruntime, against the models that they came from."""

import json
import math
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnx.reference import ReferenceEvaluator
from scipy import sparse
from sklearn import svm
from sklearn.base import is_regressor
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from mercer import (
    SVC,
    SVCCV,
    SVR,
    SVRCV,
    Conformal,
    MultiOutput,
    NuSVC,
    NuSVR,
    OneClassSVM,
    QuantileSVR,
    SearchCV,
    save,
)
from mercer import kernels as k
from mercer._estimators.fitting import model_of, with_model
from mercer.io import DataWarning, TableModel, to_onnx

from samples import blobs, mostly_zero, wave

METHODS = ["ovo", "ovr", "crammer_singer"]


def run(model, feed):
    exported = to_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    feed = feed if isinstance(feed, dict) else {"X": np.asarray(feed, float)}
    results = session.run(None, feed)
    for output, result in zip(session.get_outputs(), results, strict=True):
        assert output.shape[1:] == list(result.shape[1:])
    return dict(zip((output.name for output in session.get_outputs()), results, strict=True))


def assert_agrees(model, X, feed=None):
    outputs = run(model, X if feed is None else feed)
    methods = "predict decision_function predict_proba predict_interval predict_set p_values"
    methods += " domain_p_values"
    expected = {}
    if isinstance(model, Pipeline):  # which passes on only scikit-learn's own methods
        model, X = model[-1], model[:-1].transform(X)
    for name in [name for name in methods.split() if hasattr(model, name)]:
        if isinstance(found := getattr(model, name)(X), list):
            expected |= {f"{name}_{at}": each for at, each in enumerate(found)}
        else:
            expected[name] = found
    assert list(outputs) == list(expected)
    for name, theirs in outputs.items():
        ours = expected[name]
        assert theirs.shape == ours.shape
        if ours.dtype == bool or (name == "predict" and not is_regressor(model)):
            assert theirs.tolist() == ours.tolist()
        else:  # a value near zero is a difference of larger terms, so its error is not relative
            np.testing.assert_allclose(theirs, ours, rtol=1e-9, atol=1e-11 * np.abs(ours).max())


def scattered(X, size=300):
    return np.random.default_rng(1).uniform(X.min(axis=0), X.max(axis=0), (size, X.shape[1]))


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("estimator", [SVC, NuSVC, SVR, NuSVR, QuantileSVR, OneClassSVM])
def test_every_estimator_with_every_named_kernel(estimator, kernel):
    X, y = blobs(60, 3, width=4)
    model = estimator(kernel=kernel, gamma=0.03, coef0=0.1).fit(X, y)
    assert_agrees(model, scattered(X))


@pytest.mark.parametrize(
    "kernel",
    [
        k.RBF(sigma=2),
        k.Laplacian(0.3),
        k.Chi2(0.5),
        k.Intersection(),
        k.Tanimoto(),
        k.MinMax(),
        k.Exponential(2),
        k.Polynomial(0) + k.Polynomial(5, 0.1),
        k.RBF(0.3) * k.Linear() + 0.1 * k.Laplacian() ** 2 + 1,
        k.Normalized(k.Linear()),
        k.Normalized(k.Exponential(0.05) * k.Linear()),
        k.Normalized(k.Tanimoto() + 2 * k.Intersection() + k.Normalized(k.Linear()) ** 3),
        k.Normalized(k.Columns(k.Polynomial(2), [0, -1]) + k.Chi2() + 0.5),
        k.Columns(k.RBF(), 1) * k.Columns(k.Columns(k.Linear(), [1]), [0, 2]),
    ],
    ids=str,
)
def test_kernel_objects(kernel):
    X, y = wave(50, 3)
    X = np.maximum(X, 0)  # with some zeros, and some rows of nothing else
    assert not X.any(axis=1).all()
    assert_agrees(SVR(kernel=kernel).fit(X, y), np.vstack([X, scattered(X)]))


def test_columns_by_name():
    X, y = blobs(40, width=3)
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    model = SVC(kernel=k.Columns(k.RBF(), ["c", "a"]) + k.Columns(k.Linear(), "b")).fit(table, y)
    assert_agrees(model, table)
    properties = {entry.key: entry.value for entry in to_onnx(model).metadata_props}
    assert json.loads(properties["features"]) == ["a", "b", "c"]
    assert json.loads(properties["classes"]) == [0, 1]


@pytest.mark.parametrize("classes", [2, 3, 12])
@pytest.mark.parametrize("method", METHODS)
def test_multiclass_methods_and_their_probabilities(method, classes):
    X, y = blobs(120, classes)
    model = SVC(multi_class=method, probability=True, random_state=0).fit(X, y)
    assert_agrees(model, scattered(X))
    assert_agrees(model.set_params(decision_function_shape="ovo"), scattered(X))


def test_tied_votes_go_to_the_first_class_or_the_best_margins():
    X, y = blobs(60, 5, spread=4)
    model, rows = SVC(gamma=0.5, C=10).fit(X, y), scattered(X, 2000)
    first = model.predict(rows)
    assert_agrees(model, rows)
    assert (model.set_params(break_ties=True).predict(rows) != first).sum() > 5
    assert_agrees(model, rows)
    with pytest.raises(ValueError, match="break_ties must be False"):
        to_onnx(model.set_params(decision_function_shape="ovo"))


@pytest.mark.parametrize("method", METHODS)
def test_a_value_of_exactly_zero(method):
    model = SVC(kernel="linear", multi_class=method).fit([[-1.0], [1.0]], [0, 1])
    assert model.decision_function([[0.0]]) == 0
    assert_agrees(model, [[0.0], [1.0]])


def test_a_class_without_weight_never_wins():
    X, y = blobs(60, 3)
    for method in METHODS:
        model = SVC(multi_class=method, probability=True, random_state=0).fit(X, y, y != 1)
        assert_agrees(model, X)


@pytest.mark.parametrize(
    "labels",
    [["é", "日本"], np.array(["a", "b"], object), [False, True], [1.0, 2.0], np.uint8([3, 200])],
    ids=str,
)
def test_labels_keep_their_type(labels):
    X, y = blobs()
    model = SVC().fit(X, np.asarray(labels)[y])
    assert_agrees(model, X)
    assert type(run(model, X)["predict"].tolist()[0]) is type(model.predict(X).tolist()[0])


@pytest.mark.parametrize("kernel", [k.RBF(1), k.RBF([3, 7]), k.Matern([0.3, 0.7])], ids=str)
@pytest.mark.parametrize("apart", [0, 1e7, 1.7e12])
def test_data_far_from_the_origin_does_not_cancel(apart, kernel):
    X, y = blobs(80)
    X = X + 1e8 + apart * (np.arange(80) % 2)[:, None]
    assert_agrees(SVC(kernel=kernel, C=100).fit(X, y), X + 0.25)


def kernels_with(factor):
    """Each has the factor beside a product of matrices."""
    return [
        factor * k.Polynomial(3, factor),
        factor * k.Linear(),
        factor * k.Laplacian(factor),
        k.RBF(factor),
        k.Columns(k.RBF([factor]), [0]),
        k.Sigmoid(factor / 8),
    ]


@pytest.mark.parametrize("kernel", [*kernels_with(0.1), *kernels_with(1 + 2e-8)], ids=str)
def test_the_runtimes_optimiser_rounds_no_factor_to_float32(kernel):
    X, y = wave(60, 2)
    assert_agrees(SVR(kernel=kernel).fit(X, y), X)


@pytest.mark.parametrize("kernel", kernels_with(0.25), ids=str)
def test_no_factor_lies_where_a_runtime_could_fuse_it(kernel, tmp_path):
    """From 1.32, onnxruntime fuses only what float32 holds exactly. Before, it fused any factor."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path := tmp_path / "optimised.onnx")
    exported = to_onnx(SVR(kernel=kernel).fit(*wave(60, 2)))
    onnxruntime.InferenceSession(exported.SerializeToString(), options)
    (scan,) = [node for node in onnx.load(path).graph.node if node.op_type == "Scan"]
    nodes = onnx.helper.get_node_attr_value(scan, "body").node
    assert {each.f for node in nodes for each in node.attribute if each.name == "alpha"} <= {1}


def test_a_constant_too_small_for_float32_is_still_added():
    X, y = wave()
    table = pd.DataFrame({"mass": (X[:, 0] + 5) * 1e-50})
    model = TableModel(SVR()).fit(table, (y + 5) * 1e-50)
    assert_agrees(model, table, {"mass": table["mass"].to_numpy()})


@pytest.mark.parametrize("size", [0, 1, 7, 8, 9, 50])
def test_any_number_of_rows_crosses_the_chunks(size, monkeypatch):
    X, y = blobs(60, 3)
    model = SVC().fit(X, y)
    monkeypatch.setattr("mercer.io._onnx.graph.CHUNK_VALUES", 8 * model.support_.size)
    outputs = run(model, X[:size])
    assert outputs["predict"].tolist() == model.predict(X)[:size].tolist()
    np.testing.assert_allclose(
        outputs["decision_function"], model.decision_function(X)[:size], 1e-9
    )


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_model_of_sparse_rows_takes_them_dense(kernel):
    X, y = mostly_zero()
    assert_agrees(SVC(kernel=kernel).fit(sparse.csr_array(X), y), X)
    model = TableModel(SVR(kernel=kernel)).fit(sparse.csr_array(X), 100.0 * y)
    assert_agrees(model, sparse.csr_array(X), X)


def test_a_model_without_support_vectors():
    X, y = wave()
    model = SVR(epsilon=100).fit(X, y)
    assert model.support_.size == 0
    assert_agrees(model, X)


def assert_no_answer(model, X, cell):
    """Spoil the middle one of three rows."""
    rows = X[:3].copy()
    expected = run(model, rows)
    rows[1, 0] = cell
    with pytest.raises(ValueError, match="NaN|infinity|negative"):
        model.predict(rows)
    for name, result in run(model, rows).items():
        np.testing.assert_array_equal(result[::2], expected[name][::2])
        if result.dtype == float:
            assert np.isnan(result[1]).all(), name
        elif name.startswith("predict_set"):
            assert not result[1].any()
        else:
            assert not np.isin(result[1], model.predict(X)).any()


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (SVC(probability=True), "one"),
        *((Conformal(SVC(multi_class=method, probability=True)), "one") for method in METHODS),
        (Conformal(SVR()), "one"),
        (Conformal(SVR(kernel="linear")), "one"),
        (SVR(epsilon=100), "one"),
        (Conformal(OneClassSVM()), "none"),
        (make_pipeline(StandardScaler(), Conformal(OneClassSVM())), "none"),
        (MultiOutput(Conformal(SVC())), "two"),
    ],
    ids=str,
)
def test_a_row_that_is_not_finite_gets_no_answer(model, target):
    X, y = blobs(90, 3)
    targets = {"one": y, "two": np.column_stack([y, y % 2]), "none": None}
    model.fit(X, targets[target])
    for cell in (np.nan, np.inf):
        assert_no_answer(model, X, cell)


@pytest.mark.parametrize(
    ("kernel", "cell"),
    [
        (k.Chi2(), -0.5),
        (k.Intersection(), -0.5),
        (k.Intersection(), np.inf),
        (k.Intersection(), np.nan),
        (k.Laplacian(), -np.inf),
        (k.Matern(), np.inf),
        (k.Sigmoid(0.01), np.inf),
        (k.Normalized(k.Tanimoto() + k.Polynomial(0)), np.nan),
    ],
    ids=str,
)
def test_a_row_that_the_kernel_refuses_gets_no_answer(kernel, cell):
    X, y = blobs(60, 3)
    assert_no_answer(SVC(kernel=kernel).fit(np.abs(X), y), np.abs(X), cell)


@pytest.mark.parametrize(
    ("labels", "spare"),
    [
        (["no", "yes"], ""),
        (["", "yes"], "NaN"),
        ([-1, 1], -(2**63)),
        (np.uint8([0, 255]), 1),
        ([0.0, 1.0], np.nan),
        ([False, True], False),
    ],
    ids=str,
)
def test_the_label_of_a_row_with_nan(labels, spare):
    X, y = blobs()
    model = SVC().fit(X, np.asarray(labels)[y])
    np.testing.assert_array_equal(run(model, [[np.nan, 0]])["predict"], [spare])


def test_a_search_exports_its_best_model():
    X, y = blobs()
    assert_agrees(GridSearchCV(SVC(), {"C": [0.1, 10]}, cv=2).fit(X, y), X)
    assert_agrees(SVCCV().fit(X, y), X)
    assert_agrees(SVRCV().fit(X, y), X)
    assert_agrees(SearchCV(NuSVC(probability=True), {"nu": [0.3, 0.6]}).fit(X, y), X)
    assert_agrees(SearchCV(QuantileSVR(quantile=0.8)).fit(X, y), X)


def test_onnx_own_evaluator_agrees_and_the_file_holds_the_graph(tmp_path):
    X, y = blobs(30, 3)
    model = SVC(probability=True).fit(X, y)
    exported = to_onnx(model, tmp_path / "model.onnx")
    assert onnx.load(tmp_path / "model.onnx") == exported
    assert [opset.domain for opset in exported.opset_import] == [""]
    assert onnx.TensorProto.FLOAT not in {each.data_type for each in exported.graph.initializer}
    labels, _, chances = ReferenceEvaluator(exported).run(None, {"X": X})
    assert labels.tolist() == model.predict(X).tolist()
    np.testing.assert_allclose(chances, model.predict_proba(X), rtol=1e-9)


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(probability=True),
        SVR(),
        QuantileSVR(quantile=0.2),
        OneClassSVM(),
        SVC(kernel=k.Columns(k.RBF(), ["predict", "colour=red"])),
    ],
    ids=str,
)
def test_a_table_model_brings_its_preprocessing(estimator):
    rng = np.random.default_rng(0)
    days = rng.integers(19000, 20000, 80).astype(float)
    table = pd.DataFrame(
        {
            "predict": rng.normal(1000, 50, 80),
            "colour": rng.choice(["red", "Dark green", "", "7"], 80),
            "t0": pd.to_datetime(days, unit="D"),
            "blank": np.nan,
        }
    )
    y = (table["predict"] > 1000) + 10 * (table["colour"] == "red")
    model = TableModel(estimator, kinds={"colour": "category"}, missing=["?", "-999"])
    with pytest.warns(DataWarning, match="blank"):
        model.fit(table, y.to_numpy())
    table.loc[:1, "predict"], table.loc[2, "t0"], days[2] = [np.nan, -999], pd.NaT, np.nan
    table.loc[:5, "colour"] = ["RED", "?", "dark green", "unseen", "7.0", "NA"]
    feed = {
        "predict_": table["predict"].to_numpy(),
        "colour": table["colour"].to_numpy(object),
        "t0": days,
    }
    with pytest.warns(DataWarning, match="not seen in training"):
        assert_agrees(model, table, feed)


def test_adult_at_a_large_c(shared_data):
    train, test = (pd.read_csv(shared_data / f"adult-{part}.csv.gz") for part in ("train", "test"))
    y, train = train.pop("income")[:12000], train[:12000]
    encoder = make_column_transformer(
        (StandardScaler(), list(train.select_dtypes("number"))),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    model = SVC(C=1000, gamma=0.03).fit(encoder.fit_transform(train), y)
    X = encoder.transform(test)
    outputs, values = run(model, X), model.decision_function(X)
    assert outputs["predict"].tolist() == model.predict(X).tolist()
    np.testing.assert_allclose(outputs["decision_function"], values, rtol=1e-9, atol=2e-10)
    # Coefficients of 1000 cancel to values near 1, so judge the graph by an exactly rounded sum too.
    blocks = (np.exp(-0.03 * ((model.support_vectors_ - x) ** 2).sum(axis=1)) for x in X[:100])
    exact = [math.fsum(model.dual_coef_[0] * block) + model.intercept_[0] for block in blocks]
    np.testing.assert_allclose(outputs["decision_function"][:100], exact, rtol=1e-9, atol=1e-10)


class Shifted(k.RBF):
    pass


@pytest.mark.parametrize(
    ("kernel", "X", "message"),
    [
        (k.Normalized(k.Spectrum(2)), ["abab", "cdcd"], r"Spectrum\(.*reads strings"),
        ("precomputed", np.eye(2), "Precomputed.*no formula"),
        (lambda a, b: a @ b.T, np.eye(2), "BlockFunction.*Python code"),
        (k.Linear() + Shifted(), np.eye(2), r"kernel Shifted\(\) cannot"),
        (k.Normalized(k.Exponential() + 1), np.eye(2), r"Normalized.*would overflow"),
        (k.Columns(k.RBF(), "a"), pd.DataFrame({"a": [0, 1], "b": ["x", "y"]}), "not all numbers"),
    ],
)
def test_kernels_without_a_graph_are_refused_by_name(kernel, X, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        to_onnx(SVC(kernel=kernel).fit(X, [0, 1]), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_other_models_are_refused_by_name():
    X, y = blobs()
    for unfitted in (SVC(), TableModel(SVC())):
        with pytest.raises(NotFittedError):
            to_onnx(unfitted)
    with pytest.raises(TypeError, match="sklearn's SVC cannot"):
        to_onnx(svm.SVC().fit(X, y))
    with pytest.raises(TypeError, match="sklearn's SVC cannot"):
        to_onnx(make_pipeline(StandardScaler(), svm.SVC()).fit(X, y))
    with pytest.raises(ValueError, match="Labels of the type datetime64"):
        to_onnx(SVC().fit(X, y.astype("datetime64[D]")))


def test_a_model_too_large_for_a_file_is_refused_before_it_is_made_dense():
    X = sparse.eye_array(400, 10**6, format="csr")
    with pytest.raises(ValueError, match=r"3\.0 GiB, and a graph holds 2 GiB"):
        to_onnx(SVC(gamma=1).fit(X, np.arange(400) % 2))
    assert to_onnx(SVC(kernel="linear").fit(X, np.arange(400) % 2)).ByteSize() < 10**7


def test_without_onnx_the_error_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install ".\[onnx\]"'):
        to_onnx(SVC().fit(*blobs()))


@pytest.mark.parametrize("method", METHODS)
def test_a_threshold(method):
    X, y = blobs(200, 2, spread=4)
    model = SVCCV(Cs=[1], gammas=[0.1], multi_class=method, threshold="recall=0.99").fit(X, y)
    new = scattered(X)
    plain = SVC(gamma=0.1, multi_class=method).fit(X, y)
    assert (model.predict(new) != plain.predict(new)).any()
    assert_agrees(model, new)
    # The models of earlier releases keep their threshold apart from the intercept.
    stored = with_model(plain, model_of(plain).with_output(threshold=-0.6))
    assert (stored.predict(new) != (stored.decision_function(new) > 0)).any()
    assert_agrees(stored, new)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("method", METHODS)
def test_prediction_sets(method, classes):
    X, y = blobs(200, classes, spread=4)
    model = Conformal(SVC(multi_class=method, probability=True), 0.95).fit(X, y)
    new = scattered(X)
    assert 1 < model.predict_set(new).sum(axis=1).mean() < classes
    assert_agrees(model, new)


@pytest.mark.parametrize("size", [40, 300])
@pytest.mark.parametrize(
    "model",
    [
        Conformal(SVR()),
        Conformal(OneClassSVM()),
        Conformal(make_pipeline(StandardScaler(), SVR(kernel="linear"))),
        make_pipeline(StandardScaler(), Conformal(SVRCV(Cs=[1], gammas=[1], epsilons=[0.1]))),
    ],
    ids=["intervals", "p-values", "round a pipeline", "in a pipeline"],
)
def test_intervals_and_p_values(model, size):
    X, y = wave(size)
    assert_agrees(model.fit(X, y), 2 * scattered(X))


@pytest.mark.parametrize(
    "estimator",
    [
        SVR(),
        Conformal(SVR()),
        SVRCV(Cs=[1], gammas=[0.01, 0.3, 3], epsilons=[0.1]),
        SVC(probability=True),
        Conformal(SVC()),
    ],
    ids=str,
)
def test_several_outputs(estimator):
    X, y = wave(150)
    Y = np.column_stack([y, 100 * X[:, 0] + 7, np.cos(3 * X[:, 1]), y])
    if not is_regressor(estimator):
        Y = np.median(Y, axis=0) < Y
        assert_agrees(MultiOutput(estimator).fit(X, Y.cumsum(axis=1)[:, :2]), scattered(X))
    assert_agrees(make_pipeline(StandardScaler(), MultiOutput(estimator)).fit(X, Y), scattered(X))
    table = pd.DataFrame(X, columns=["a", "predict_set_1"])
    model = TableModel(MultiOutput(estimator)).fit(table, Y)
    assert_agrees(model, table, {"a": X[:, 0], "predict_set_1_": X[:, 1]})


def test_labels_of_several_types_become_text():
    X, y = blobs(60, 2)
    model = MultiOutput(SVC()).fit(X, pd.DataFrame({"a": y, "b": np.array(["no", "yes"])[y]}))
    assert run(model, X)["predict"].tolist() == model.predict(X).astype(str).tolist()


@pytest.mark.parametrize("kernel", ["rbf", "linear", 3 * k.RBF(0.2)], ids=str)
@pytest.mark.parametrize(("classes", "width"), [(8, 2), (60, 40)])
def test_the_file_of_many_classes_grows_as_the_model_does(kernel, classes, width, tmp_path):
    rng = np.random.default_rng(0)
    y = np.r_[np.arange(classes), rng.choice(classes, 900, p=rng.dirichlet([1] * classes))]
    X = rng.normal(size=(classes, width))[y] + rng.normal(size=(y.size, width))
    model = SVC(kernel=kernel, decision_function_shape="ovo").fit(
        X, y, sample_weight=1.0 * (y != 3)
    )
    assert_agrees(model, X[::7] + 0.1)
    save(model, tmp_path / "model")
    assert to_onnx(model).ByteSize() < 2 * (tmp_path / "model").stat().st_size


def test_sparse_points_stay_sparse_in_the_file(tmp_path):
    X, y = mostly_zero(300, 2000, 0.01)
    model = SVC().fit(sparse.csr_array(X), y)
    assert_agrees(model, X[:20])
    save(model, tmp_path / "model")
    assert to_onnx(model).ByteSize() < 2 * (tmp_path / "model").stat().st_size


def test_points_that_came_in_float32_are_stored_in_it():
    X, y = blobs(300, 9, 100, spread=6)
    models = [SVC().fit(data, y) for data in (X.astype(np.float32), X)]
    assert_agrees(models[0], X[:30])
    assert to_onnx(models[0]).ByteSize() < 0.7 * to_onnx(models[1]).ByteSize()

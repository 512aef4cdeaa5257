"""`TableModel()` with no estimator, and the learnt kernel under every feature."""

import itertools
import math
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import cross_val_score

import mercer
from mercer import SVC, SVCCV, SVR, Conformal, MultiOutput, NystroemSVR, plot
from mercer._wrappers import table_default
from mercer.io import DataWarning, TableModel
from mercer.kernels import RBF, Learned

from samples import mixed_table

pytestmark = pytest.mark.filterwarnings("ignore:Column .* not seen in training")
X, Y = mixed_table(200)
X["day"] = pd.Timestamp("2024") + pd.to_timedelta(np.random.default_rng(0).permutation(200), "D")
LABELS = np.where(Y > 1, "high", "low")
NEW = X[:60].astype({"shop": object}).assign(age=X["age"][60:120].to_numpy() * 2 - 50)
NEW.loc[:9, "shop"], NEW.loc[10:19, "age"], NEW.loc[20:29, "fee"] = "new", np.nan, 7.77
SQUARED = {"kernel": "learned", "loss": "squared_hinge"}
RIDGE = {"kernel": "learned", "loss": "squared_epsilon_insensitive", "epsilon": 0}
MODELS = {
    "classes": (None, LABELS),
    "numbers": (None, Y),
    "nine classes": (None, pd.qcut(Y, 9, labels=[*"abcdefghi"])),
    "two targets": (None, pd.DataFrame({"a": Y, "b": X["age"] / 7})),
    "probabilities": (SVC(probability=True, **SQUARED), LABELS),
    "threshold": (SVCCV(Cs=[1], threshold="recall=0.9", **SQUARED), LABELS),
    "sets": (Conformal(SVC(**SQUARED)), LABELS),
    "intervals": (Conformal(SVR(**RIDGE)), Y),
    "basis": (NystroemSVR(n_components=30, **RIDGE), Y),
}
METHODS = "predict", "decision_function", "predict_proba", "predict_interval", "predict_set"
METHODS += ("domain_p_values",)


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    estimator, y = MODELS[request.param]
    return TableModel(estimator).fit(X, y)


def results(model, rows):
    return {name: getattr(model, name)(rows) for name in METHODS if hasattr(model, name)}


def assert_same(found, expected, tolerance=0.0):
    for name, values in expected.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(found[name], values, rtol=tolerance, atol=tolerance)
        else:
            assert found[name].tolist() == values.tolist()


def by_onnx(model, rows):
    session = onnxruntime.InferenceSession(mercer.io.to_onnx(model).SerializeToString())
    feed = {name: rows[name].to_numpy(float) for name in ("age", "income", "fee", "noise")}
    feed["shop"] = rows["shop"].astype(object).fillna("").to_numpy(object)
    feed["day"] = ((rows["day"] - pd.Timestamp("1970")).dt.days).to_numpy(float)
    is_text = "string" in next(each.type for each in session.get_inputs() if each.name == "member")
    feed["member"] = rows["member"].astype(str if is_text else float).to_numpy()
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(names, feed), strict=True))


def test_it_tells_classes_from_numbers():
    assert not is_classifier(TableModel())
    for y in LABELS, Y > 1, (Y > 1) * 1, pd.Series(np.digitize(Y, [0, 1, 2]), dtype="category"):
        assert is_classifier(fitted := TableModel().fit(X[:60], y[:60]))
        assert (fitted.estimator, fitted.estimator_.loss) == (None, "squared_hinge")
    for y in Y, (Y * 100).astype(int), (Y > 1) + 0.5:
        assert is_regressor(TableModel().fit(X[:60], y[:60]))
    with pytest.warns(DataWarning, match=r"Chose classification.*use SVR\(kernel='learned'"):
        assert is_classifier(TableModel().fit(X[:60], np.digitize(Y[:60], [0, 1, 2])))


def test_a_refit_may_change_the_task():
    fitted = TableModel().fit(X, LABELS).fit(X, Y)
    np.testing.assert_array_equal(fitted.predict(X), clone(fitted).fit(X, Y).predict(X))
    assert not hasattr(fitted, "decision_function")


def test_it_beats_the_plain_kernel_under_scikit_learns_validation():
    default, plain = (
        cross_val_score(TableModel(each), X, Y, cv=3).mean() for each in (None, SVR())
    )
    assert 1 - default < 0.6 * (1 - plain)


def test_the_kernel_has_the_tables_own_names_and_units():
    kernel = TableModel().fit(X, Y).kernel_
    age, *_, shop = kernel.columns[:4]
    assert kernel.names == [*X.columns]
    assert age["knots"][1] == X["age"].min()
    assert shop["levels"] == ["east", "north", "south", "west"]


def test_many_columns_of_one_kind_get_the_kernel_that_does_better():
    random = np.random.default_rng(0)
    wide, labels = random.normal(size=(240, 64)), random.integers(3, size=240)
    assert isinstance(
        TableModel().fit(wide, np.sign(wide[:, 0]) + 0.1 * wide[:, 1]).kernel_, Learned
    )
    embedded = wide + random.normal(0, 0.6, (3, 64))[labels]
    assert isinstance(TableModel().fit(embedded, labels.astype(str)).kernel_, RBF)


def test_a_sparse_matrix_and_free_text_keep_their_kernels():
    assert isinstance(TableModel().fit(sparse.csr_array(X[["age", "fee"]]), Y).kernel_, RBF)
    notes = [
        f"The customer said that it was {word} on visit {at}" for at, word in enumerate(LABELS)
    ]
    with pytest.warns(DataWarning, match="string kernel reads the free text"):
        fitted = TableModel().fit(X[["noise"]].assign(note=notes), LABELS)
    assert fitted.score(X[["noise"]].assign(note=notes), LABELS) > 0.95


def test_past_the_limit_it_takes_a_basis(monkeypatch):
    monkeypatch.setattr(table_default, "MOST_EXACT", 150)
    monkeypatch.setattr(table_default, "COMPONENTS", 60)
    fitted = TableModel().fit(X, Y)
    assert fitted.components_.shape == (60, 7)
    assert fitted.score(X, Y) > 0.8


@pytest.mark.parametrize(("share", "is_exact"), [(0.6, True), (0.4, False)])
def test_three_classes_stay_exact_on_twice_the_rows(monkeypatch, share, is_exact):
    monkeypatch.setattr(table_default, "MOST_EXACT", int(share * len(X)))
    monkeypatch.setattr(table_default, "COMPONENTS", 60)
    thirds = np.array(["low", "mid", "high"])[np.digitize(Y, np.quantile(Y, [0.33, 0.67]))]
    assert isinstance(TableModel().fit(X, thirds).estimator_, mercer.SVC) == is_exact


def test_probabilities_say_how_to_ask_for_them():
    with pytest.raises(AttributeError) as caught:
        TableModel().fit(X, LABELS).predict_proba(X)
    assert "probability=True" in str(caught.value.__cause__)


def test_files_and_pickles(model, tmp_path):
    mercer.save(model, path := tmp_path / "model.mercer")
    assert b"format=3" in path.read_bytes()
    for other in (mercer.load(path), pickle.loads(pickle.dumps(model))):
        assert other.get_params(deep=False).keys() == model.get_params(deep=False).keys()
        assert_same(results(other, NEW), results(model, NEW))
        assert_same(by_onnx(other, NEW), results(model, NEW), 1e-9)


def test_one_row_is_as_in_a_batch(model):
    whole = results(model, NEW)
    for row in (0, 15, 25, 59):
        assert_same(
            results(model, NEW[row : row + 1]), {k: v[[row]] for k, v in whole.items()}, 1e-10
        )


def test_onnx_makes_nan_of_an_infinite_cell():
    found = by_onnx(TableModel().fit(X, Y), NEW[:3].assign(age=[np.inf, 30, np.nan]))["predict"]
    assert np.isnan(found).tolist() == [True, False, False]


def test_onnx_of_a_bare_estimator_takes_numbers_and_refuses_categories():
    numbers = X[["age", "income", "fee"]].to_numpy()
    bare = SVR(**RIDGE).fit(numbers, Y)
    session = onnxruntime.InferenceSession(mercer.io.to_onnx(bare).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"X": numbers})[0], bare.predict(numbers), 1e-9)
    with pytest.raises(ValueError, match="only a TableModel's graph takes categories"):
        mercer.io.to_onnx(SVR(**RIDGE).fit(X[["age", "fee"]].astype({"fee": "category"}), Y))


@pytest.mark.parametrize("bare", [False, True])
def test_explanations_are_the_shapley_values(bare):
    columns = ["age", "income", "fee"] if bare else ["age", "income", "fee", "shop"]
    train, rows, usual = X[columns], NEW[columns][8:22:4], NEW[columns][25:32]
    if bare:
        train, rows, usual = (each.to_numpy() for each in (train, rows, usual))
    fitted, size = (SVR(**RIDGE) if bare else TableModel()).fit(train, Y), len(columns)
    found, expected = mercer.explain(fitted, rows, background=usual), np.zeros((len(rows), size))
    for known in map(np.array, itertools.product([False, True], repeat=size)):
        mixed = np.where(known, np.asarray(rows)[:, None], np.asarray(usual)).reshape(-1, size)
        worth = fitted.predict(mixed).reshape(len(rows), -1).mean(axis=1)
        for at in range(size):
            share = 1 / size / math.comb(size - 1, known.sum() - known[at])
            expected[:, at] += worth * share * (1 if known[at] else -1)
    assert found.exact
    np.testing.assert_allclose(found.values, expected, atol=1e-9)


def test_every_model_is_explained(model):
    found = mercer.explain(model, NEW[:3], background=X[:9])
    assert found.exact
    assert found.feature_names == [*X.columns]


def test_compression(tmp_path):
    fitted = TableModel().fit(X, Y)
    small = mercer.compress(fitted, 60, X=X)
    assert np.corrcoef(small.predict(X), fitted.predict(X))[0, 1] > 0.98
    mercer.save(small, tmp_path / "small.mercer")
    assert_same(by_onnx(mercer.load(tmp_path / "small.mercer"), NEW), results(small, NEW), 1e-9)


def test_a_fitted_default_can_be_calibrated():
    (rows, y), (new, truth) = mixed_table(1000, seed=1), mixed_table(1000, seed=2)
    fitted = TableModel().fit(X.drop(columns="day"), Y)
    low, high = Conformal(fitted, cv="prefit").fit(rows, y).predict_interval(new).T
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.9, abs=0.04)


def test_several_targets_make_a_multi_output():
    assert isinstance(TableModel().fit(X[:50], np.c_[Y, Y**2][:50]).estimator_, MultiOutput)


def test_the_picture_of_the_shapes():
    fitted = TableModel().fit(X, Y)
    panels = plot.shapes(fitted, ax=Figure().subplots())
    titles = [panel.get_title("left").split()[0] for panel in panels]
    assert titles == [*fitted.kernel_.column_weights().index]
    age, shop = plot.shapes(fitted.kernel_, columns=["age", "shop"], ax=Figure().subplots())
    knots, heights = age.lines[0].get_data()
    assert abs(knots[np.argmax(np.diff(heights) / np.diff(knots))] - 50) < 5
    assert shop.get_yticklabels()[-1].get_text() == "south"
    with pytest.raises(ValueError, match="no column 'size'"):
        plot.shapes(fitted, columns=["size"])
    with pytest.raises(TypeError, match="Only kernel='learned'"):
        plot.shapes(TableModel(SVR()).fit(X, Y))


@pytest.mark.parametrize("columns", [None, ["age", "day"]])
def test_the_other_pictures_draw_it(columns):
    ax = plot.boundary(
        TableModel().fit(X, LABELS), X, LABELS, columns=columns, ax=Figure().subplots()
    )
    assert ax.get_xlabel() == ("age" if columns else "decision value")
    ax = plot.tube(TableModel().fit(X, Y), X, Y, column=columns and "age", ax=Figure().subplots())
    assert ax.get_xlim()[1] > (79 if columns else 2)

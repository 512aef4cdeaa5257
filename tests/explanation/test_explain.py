import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import shap
from scipy import sparse, special
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC as TheirSVC

import mercer
from mercer import SVC, SVR, explain, feature_weights
from mercer._explanation import shapley
from mercer.io import TableModel
from mercer.kernels import (
    RBF,
    Chi2,
    Columns,
    Exponential,
    FeatureMap,
    Intersection,
    Laplacian,
    Linear,
    Matern,
    Normalized,
    Polynomial,
    Spectrum,
    Subsequence,
    Tanimoto,
)

RANDOM = np.random.default_rng(0)
X = RANDOM.exponential(size=(90, 5)) * (RANDOM.random((90, 5)) < 0.7)
Y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
CLASSES = np.digitize(Y, np.quantile(Y, [0.25, 0.5, 0.75]))
ROWS, BACKGROUND = X[:3], X[2:9]


def enumerated(function, rows, background):
    """The definition: a weighted sum over all subsets of the columns."""
    width, found = rows.shape[1], []
    subsets = np.array(list(itertools.product([False, True], repeat=width)))
    for row in np.asarray(rows):
        mixed = np.where(subsets[:, None], row, np.asarray(background)).reshape(-1, width)
        if hasattr(rows, "columns"):
            mixed = pd.DataFrame(mixed, columns=rows.columns).astype(rows.dtypes)
        worth = function(mixed)
        worth = worth.reshape(len(subsets), len(background), *worth.shape[1:]).mean(axis=1)
        sizes = subsets.sum(axis=1)[:, None] - subsets
        shares = np.where(subsets, 1, -1) / width / special.comb(width - 1, sizes)
        found.append(np.tensordot(shares, worth, (0, 0)))
    return np.array(found)


def assert_exact(model, function, rows=ROWS, background=BACKGROUND, form=lambda X: X):
    found = explain(model, form(rows), background=form(background))
    assert found.exact
    assert not found.standard_errors.any()
    np.testing.assert_allclose(found.values, enumerated(function, rows, background), 0, 1e-9)
    np.testing.assert_allclose(
        found.base_values + found.values.sum(axis=1), function(rows), 0, 1e-9
    )
    return found


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    "kernel",
    [
        RBF(0.3),
        RBF([0.5, 0, 2, 0.1, 30]),
        Laplacian(0.4),
        Chi2(0.5),
        Exponential(4),
        Linear(),
        Intersection(),
        Normalized(Exponential(2)),
        RBF(0.3) + 0.2 * Linear() + 3,
        2 * (RBF(0.1) * Laplacian(0.2)) + Chi2() ** 2,
        Columns(RBF(), [3, 0]) * Columns(Linear(), [4, 1]) + Columns(Laplacian(), 2),
        (Columns(Linear(), [0, -1]) + 1) * (Columns(Chi2(), [1, 2]) + Columns(Matern(), 3)),
        Columns(Columns(RBF(0.2), [2, 0, 0]) + Columns(Linear(), [1, 1]), [4, 2, 1]),
        (Linear() + 1) ** 2,
    ],
    ids=str,
)
def test_the_values_are_those_of_enumeration(kernel, form):
    model = SVR(kernel=kernel, epsilon=0.01).fit(form(X), Y)
    assert_exact(model, model.predict, form=form)


@pytest.mark.slow  # shap compiles its loops
def test_they_are_shaps():
    model = SVC(C=5).fit(X, Y > 0.5)
    theirs = shap.ExactExplainer(model.decision_function, shap.maskers.Independent(BACKGROUND))(
        ROWS
    )
    ours = explain(model, ROWS, background=BACKGROUND).to_shap()
    np.testing.assert_allclose(ours.values, theirs.values, atol=1e-9)
    np.testing.assert_allclose(ours.base_values, theirs.base_values, atol=1e-9)
    np.testing.assert_array_equal(ours[1, "x1"].data, ROWS[1, 1])


@pytest.mark.parametrize(
    "model",
    [
        SVC(decision_function_shape="ovo"),
        SVC(multi_class="ovr"),
        SVC(multi_class="crammer_singer"),
        mercer.NuSVC(nu=0.3, decision_function_shape="ovo"),
        mercer.NystroemSVC(n_components=15, multi_class="ovr", random_state=0),
        mercer.SVCCV(Cs=[1], gammas=[0.3], multi_class="ovr"),
        mercer.Conformal(SVC(multi_class="ovr")),
        mercer.OneClassSVM(),
        mercer.QuantileSVR(),
        make_pipeline(StandardScaler(), mercer.NuSVR()),
    ],
    ids=lambda model: str(model)[:40],
)
@pytest.mark.parametrize("classes", [2, 4])
def test_every_estimator(model, classes):
    model.fit(X, CLASSES % classes)
    assert_exact(model, getattr(model, "decision_function", model.predict))


def test_a_compressed_model_and_several_outputs():
    small = mercer.compress(SVR().fit(X, Y), 8, X=X)
    assert assert_exact(small, small.predict).examples(0).index.name == "component"
    for estimator in SVR(), mercer.SVRCV(Cs=[1], gammas=[0.01, 1], epsilons=[0.1]):
        model = mercer.MultiOutput(estimator).fit(X, np.column_stack([Y, X[:, 4], Y**2]))
        found = assert_exact(model, model.predict)
        np.testing.assert_array_equal(found.select("1").values, found.values[:, :, 1])
    with pytest.raises(ValueError, match="select.. one of '0', '1', '2'"):
        found.examples(0)


def test_a_precomputed_kernel_is_linear_in_its_columns():
    gram = RBF()(X[:6])
    model = SVR(kernel="precomputed").fit(gram, Y[:6])
    assert_exact(model, model.predict, gram[:2], gram).examples(0)


@pytest.mark.parametrize("gamma", [0.002, 0.05, 2])
def test_few_nodes_reach_the_exact_rules_values(gamma, monkeypatch):
    wide = np.random.default_rng(0).normal(size=(60, 80))
    model = SVR(gamma=gamma / 5).fit(wide, wide[:, 0])
    found = explain(model, wide[:2], background=wide[2:12])
    rule = shapley._rule
    monkeypatch.setattr(shapley, "_rule", lambda size: (*rule(size)[:2], -1.0))
    expected = explain(model, wide[:2], background=wide[2:12]).values
    np.testing.assert_allclose(found.values, expected, 0, 1e-13 * np.abs(expected).max())
    np.testing.assert_allclose(
        found.base_values + found.values.sum(axis=1), model.predict(wide[:2])
    )


def test_many_rows_go_in_parts_and_threads_change_nothing():
    rows, model = np.tile(X, (2, 1)), SVR(n_jobs=1).fit(X, Y)
    found = explain(model, X[:40], background=rows).values
    np.testing.assert_allclose(found[-2:], enumerated(model.predict, X[38:40], rows), atol=1e-10)
    np.testing.assert_array_equal(
        found, explain(model.set_params(n_jobs=2), X[:40], background=rows).values
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    "kernel", [Matern(2), Polynomial(3, 0.1), Tanimoto() + RBF(), Normalized(Linear())], ids=str
)
def test_other_kernels_are_sampled_within_their_standard_errors(kernel, form):
    model = SVR(kernel=kernel).fit(form(X), Y)
    found = explain(model, form(X[:8]), background=form(BACKGROUND))
    errors = found.values - enumerated(model.predict, X[:8], BACKGROUND)
    assert not found.exact
    assert 0.5 < np.sqrt(np.mean((errors / (found.standard_errors + 1e-12)) ** 2)) < 1.6
    assert np.abs(errors).max() < 0.03 * np.abs(found.values).max()
    np.testing.assert_allclose(found.base_values + found.values.sum(axis=1), model.predict(X[:8]))


WORDS = np.array(["win cash now", "see you at six", "cash to win!", "at home, you?", "né ça"])
TABLE = pd.DataFrame(
    {
        "mass": 1000 * X[:, 0] + 7,
        "farm": np.array(["north", "south", "east"])[CLASSES % 3],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.round(50 * X[:, 1]), "D"),
        "note": WORDS[np.arange(90) % 5],
    }
)


@pytest.mark.parametrize(
    "kernel",
    [
        "rbf",
        "linear",
        Columns(RBF(), ["mass", "farm=east", "day"]) + Columns(Normalized(Spectrum(2)), "note"),
        Columns(Linear(), ["farm=north", "mass"]) * Columns(Subsequence(2), "note"),
    ],
    ids=str,
)
def test_a_table_is_explained_by_its_own_columns_in_the_targets_units(kernel):
    kinds = {"note": "category" if isinstance(kernel, str) else "text"}
    model = TableModel(SVR(kernel=kernel), kinds=kinds).fit(
        TABLE, pd.Series(500 + 30 * Y, name="price")
    )
    found = assert_exact(model, model.predict, TABLE[:3], TABLE[2:8])
    assert (found.feature_names, found.output_names) == (list(TABLE), ["price"])
    pd.testing.assert_frame_equal(found.data, TABLE[:3])
    examples = found.examples(1, 3).drop(columns=["contribution", "side"])
    assert {"mass", "note"} <= {*examples}  # and whichever others the kernel reads whole
    assert examples.to_dict("list") == {
        name: pytest.approx(cells) if name == "mass" else cells
        for name, cells in TABLE.loc[examples.index, examples.columns].to_dict("list").items()
    }
    assert (found.ngrams is not None) == ("Spectrum" in str(kernel))


def test_a_sampled_table_with_text():
    kernel = Columns(Matern(), ["mass", "day"]) * Columns(Normalized(Spectrum(2)), "note")
    model = TableModel(SVR(kernel=kernel), kinds={"note": "text"}).fit(TABLE, Y)
    found = explain(model, TABLE[:2], background=TABLE[2:8])
    np.testing.assert_allclose(
        found.values, enumerated(model.predict, TABLE[:2], TABLE[2:8]), atol=0.01
    )


def test_a_pipelines_features_keep_their_names():
    steps = make_column_transformer((StandardScaler(), ["mass"]), (OneHotEncoder(), ["farm"]))
    found = explain(make_pipeline(steps, SVR()).fit(TABLE, Y), TABLE)
    assert found.feature_names[:2] == ["standardscaler__mass", "onehotencoder__farm_east"]
    found = explain(make_pipeline(StandardScaler(), SVR()).fit(X, Y), X)
    np.testing.assert_array_equal(found.data, X)


@pytest.mark.parametrize("method", ["ovo", "ovr"])
def test_the_winner_against_the_runner_up(method):
    model = SVC(multi_class=method, break_ties=True).fit(X, CLASSES)
    found, scores = explain(model, X).select(), model.decision_function(X)
    first, second = np.argsort(-scores, axis=1, kind="stable")[:, :2].T  # ties go to the earlier
    assert found.output_names == [f"{a} against {b}" for a, b in zip(first, second, strict=True)]
    expected = scores[range(90), first] - scores[range(90), second]
    if method == "ovo":
        pairs, places = (
            list(itertools.combinations(range(4), 2)),
            np.sort([first, second], axis=0).T,
        )
        values = model.set_params(
            break_ties=False, decision_function_shape="ovo"
        ).decision_function(X)
        expected = values[range(90), [pairs.index(tuple(p)) for p in places]] * np.sign(
            second - first
        )
    np.testing.assert_allclose(found.base_values + found.values.sum(axis=1), expected, atol=1e-10)


def test_the_examples_are_the_largest_terms():
    model = SVC(gamma=0.5).fit(X, np.where(Y > 0.5, "high", "low"))
    examples = explain(model, X).examples(4, 1000)
    terms = model.dual_coef_[0] * RBF(0.5)(X[[4]], model.support_vectors_)[0]
    is_against = terms * model.decision_function(X[[4]]) < 0
    order = np.lexsort((-np.abs(terms), is_against))
    assert examples["side"].tolist() == np.where(is_against[order], "against", "for").tolist()
    np.testing.assert_allclose(examples.contribution, terms[order])
    assert examples.index.tolist() == model.support_[order].tolist()
    assert examples["class"].tolist() == np.where(Y > 0.5, "high", "low")[examples.index].tolist()


@pytest.mark.parametrize(
    "kernel",
    [Spectrum(3), Normalized(Spectrum(4, fold_case=True)), 2 * Spectrum(2) + Spectrum(3) + 1],
    ids=str,
)
@pytest.mark.parametrize("background", [None, WORDS[:3].tolist()])
def test_a_text_is_explained_by_its_ngrams(kernel, background):
    model = SVC(kernel=kernel).fit(WORDS.tolist(), [1, 0, 1, 0, 0])
    texts = ["more cash for you", "", "né\0\0"]
    found = explain(model, texts, background=background)
    usual = model.decision_function(background or [""]).mean()
    np.testing.assert_allclose(found.base_values, usual)
    np.testing.assert_allclose(usual + found.values.sum(axis=1), model.decision_function(texts))
    values = pd.Series(found.values[0], found.feature_names)
    if background is None:
        assert values.filter(like="ash").min() > 0 > values.filter(like="you").max()
    assert found.data.filter(like="ash").iloc[0].max() == 1


def test_samples_without_columns_are_one_feature():
    model = SVC(kernel=Subsequence(2)).fit(WORDS.tolist(), [1, 0, 1, 0, 0])
    found = explain(model, WORDS)
    assert found.values.shape == (5, 1)
    np.testing.assert_allclose(
        found.base_values + found.values[:, 0], model.decision_function(WORDS)
    )
    assert found.examples(0).iloc[0, -1] == WORDS[0]


def test_the_spectrums_feature_map():
    kernel, new = Normalized(Spectrum(2)) + Spectrum(1), ["cashew", "\0ç", ""]
    features = kernel.feature_map(WORDS)
    np.testing.assert_allclose(features @ features.T, kernel(WORDS))
    fitted = pickle.loads(pickle.dumps(FeatureMap(kernel).fit(WORDS)))
    np.testing.assert_allclose(fitted.transform(new) @ features.T, kernel(new, WORDS))
    assert fitted.get_feature_names_out().tolist() == kernel.feature_names(WORDS)
    assert Spectrum(2).feature_names(["ç\0\0"]) == ["\0\0", "ç\0"]


def test_weights_by_name():
    table = pd.DataFrame(X[:, :2], columns=["age", "dose"])
    model = SVC(kernel="poly", degree=2, gamma=1).fit(table, Y > 0.5)
    weights = feature_weights(model)
    assert weights.index.tolist() == ["age^2", "dose^2", "sqrt(2) age dose"]
    mapped = np.column_stack([table**2, math.sqrt(2) * table.age * table.dose])
    np.testing.assert_allclose(mapped @ weights + model.intercept_, model.decision_function(table))
    model = SVC(kernel="linear").fit(X, CLASSES)
    np.testing.assert_allclose(feature_weights(model).T, model.coef_)
    model = SVC(kernel=Spectrum(3)).fit(WORDS.tolist(), [1, 0, 1, 0, 0])
    assert feature_weights(model)["ash"] > 0 > feature_weights(model)["you"]
    model = TableModel(SVR(kernel="linear", C=100, epsilon=0)).fit(
        TABLE[["mass", "farm"]], 3 * TABLE.mass
    )
    assert feature_weights(model)["mass"] == pytest.approx(3 * TABLE.mass.std(ddof=0), rel=1e-3)
    with pytest.raises(ValueError, match="no finite feature map"):
        feature_weights(SVR().fit(X, Y))


def test_mistakes_are_named():
    model = SVR().fit(X, Y)
    with pytest.raises(ValueError, match="has 4 features"):
        explain(model, X, background=X[:, :4])
    with pytest.raises(TypeError, match="sklearn's SVC cannot be explained"):
        explain(TheirSVC().fit(X, CLASSES), X)
    assert not explain(SVR(epsilon=99).fit(X, Y), X).values.any()


def _cloud():
    X = np.random.default_rng(0).normal(size=(60, 3))
    return X, np.sin(X[:, 0])


def test_a_step_without_names_is_not_taken_to_keep_the_columns():
    X, y = _cloud()
    model = make_pipeline(FunctionTransformer(np.fliplr), SVR()).fit(X, y)
    found = explain(model, X)
    assert found.importance().index[0] == "x2"
    assert found.reasons(0).loc["x2", "value"] == X[0, 0]


def test_a_libsvm_file_knows_no_training_rows(tmp_path):
    X, y = _cloud()
    mercer.io.save_libsvm_model(model := SVR().fit(X, y), tmp_path / "model")
    loaded = explain(mercer.io.load_libsvm_model(tmp_path / "model"), X).examples(0)
    assert loaded.index.name == "support vector"
    assert model.support_[loaded.index].tolist() == explain(model, X).examples(0).index.tolist()


def test_an_explanation_pickles_and_keeps_its_own_rows_and_model():
    X, y = _cloud()
    found = explain(model := SVR().fit(X, y), X)
    examples, reasons = found.examples(-1), found.reasons(-1)
    model.fit(X[:20], y[:20])
    X[:] = 0
    for each in (found, pickle.loads(pickle.dumps(found))):
        pd.testing.assert_frame_equal(each.examples(59), examples)
        pd.testing.assert_frame_equal(each.reasons(59), reasons)
    with pytest.raises(IndexError, match="from 0 to 59"):
        found.examples(60)


def test_a_number_that_is_a_position_and_another_name_is_refused():
    X, y = _cloud()
    found = explain(SVC(multi_class="ovr").fit(X, np.digitize(y, [-0.5, 0.5]) + 1), X)
    assert found.select("1").output_names[0] == found.select(0).output_names[0] == "1"
    with pytest.raises(ValueError, match="Give the name as text"):
        found.select(1)


def test_a_text_without_ngrams():
    model = SVC(kernel=mercer.kernels.Spectrum(3)).fit(["win cash", "see you"], [1, 0])
    found = explain(model, ["ok"])
    assert found.importance().empty
    assert found.reasons(0).empty
    assert found.base_values == pytest.approx(model.decision_function(["ok"]))


def test_an_arrays_columns_count_from_zero():
    rows = np.random.default_rng(0).normal(size=(60, 3))
    model = SVR(kernel="linear").fit(rows, 5 * rows[:, 2])
    assert explain(model, rows).importance().index[0] == "x2"
    assert feature_weights(model).idxmax() == "x2"
    assert Linear().feature_names(rows) == ["x0", "x1", "x2"]
    assert FeatureMap(Linear()).fit(rows).get_feature_names_out().tolist() == ["x0", "x1", "x2"]


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_a_model_without_names_refuses_tables_in_different_orders(wrap):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=[*"abc"])
    model = wrap(SVR()).fit(table.to_numpy(), table["a"])
    with pytest.raises(ValueError, match="X has the columns 'a', 'b', 'c', and the background 'c'"):
        explain(model, table, background=table[[*"cba"]])


@pytest.mark.parametrize("rows", [[0], [3, 3, 3]])
def test_one_distinct_row_needs_a_background(rows):
    data = np.random.default_rng(0).normal(size=(60, 3))
    with pytest.raises(ValueError, match="only one distinct row.*background="):
        explain(SVR().fit(data, data[:, 0]), data[rows])

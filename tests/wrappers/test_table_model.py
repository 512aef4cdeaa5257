"""A table model equals the same preprocessing done by scikit-learn, and finds columns by name."""

import copy
import io
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import mercer
from mercer import SVC, SVCCV, SVR, OneClassSVM
from mercer._tables.preprocess import learning
from mercer.io import DataError, DataWarning, TableModel, read_table
from mercer.kernels import RBF, Chi2, Columns, MinMax, Normalized, Spectrum, Tanimoto


def houses(size=61, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "area": random.uniform(30, 2000, size),
            "age": random.integers(0, 30, size).astype(float),
            "town": random.choice(["Aix", "Évry", "Pau"], size),
        }
    )
    price = pd.Series(900 * table.area + 2e5 * (table.town == "Aix"), name="price")
    table.loc[:3, "age"] = np.nan
    return table, price, np.where(price > price.median(), "dear", "cheap")


TABLE, PRICE, BAND = houses()


@pytest.fixture(scope="module")
def model():
    return TableModel(SVR()).fit(TABLE, PRICE)


@pytest.mark.parametrize(
    ("estimator", "method"),
    [(SVC(probability=True), "predict_log_proba"), (OneClassSVM(), "score_samples")],
)
def test_it_has_the_methods_that_its_estimator_has(model, estimator, method):
    fitted = TableModel(estimator).fit(TABLE, BAND)
    expected = getattr(fitted.estimator_, method)(fitted.preprocess(TABLE))
    np.testing.assert_array_equal(getattr(fitted, method)(TABLE), expected)
    assert not hasattr(model, method)


def test_it_matches_the_same_steps_in_scikit_learn(model):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    steps = make_column_transformer((numbers, ["area", "age"]), (OneHotEncoder(), ["town"]))
    theirs = TransformedTargetRegressor(make_pipeline(steps, SVR()), transformer=StandardScaler())
    fresh = houses(seed=1)[0]
    np.testing.assert_allclose(model.predict(fresh), theirs.fit(TABLE, PRICE).predict(fresh), 1e-8)
    names = ["area", "age", "town=Aix", "town=Pau", "town=Évry"]
    assert model.get_feature_names_out().tolist() == names


def test_order_case_padding_and_extra_columns_change_nothing(model):
    messy = pd.DataFrame(
        {
            "TOWN ": " " + TABLE.town.str.normalize("NFD").str.upper(),
            "notes": "x",
            "Age": TABLE.age.astype(object).where(TABLE.age.notna(), "?"),
            "area": TABLE.area.map("{:,}".format),
        }
    )
    np.testing.assert_array_equal(model.predict(messy), model.predict(TABLE))
    np.testing.assert_array_equal(model.predict(TABLE.to_numpy()), model.predict(TABLE))
    np.testing.assert_array_equal(model.predict(messy[7:8]), model.predict(TABLE)[7:8])


def test_an_unseen_category_is_reported_and_matches_none(model):
    with pytest.warns(DataWarning, match="'town' has 61 cells.*'Nice'"):
        assert not model.preprocess(TABLE.assign(town="Nice"))[:, 2:].any()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.rename(columns={"area": "areas"}), "no column 'area'. Did you mean 'areas'"),
        (TABLE.assign(area="1O"), "row 0, column 'area': '1O' is not a number"),
        (TABLE.assign(area=np.inf), "not a finite number"),
        (TABLE.assign(area=1e300), "too large"),
        (TABLE.assign(town=[[1]] * 61), "lists"),
        (TABLE.to_numpy()[:, :2], "2 columns with no names"),
        (pd.concat([TABLE, TABLE.age], axis=1), "More than one column is called 'age'"),
    ],
)
def test_bad_rows_are_refused_by_name(model, table, message):
    with pytest.raises(DataError, match=message):
        model.predict(table)


def test_the_unit_and_date_order_of_training_are_kept():
    table = pd.DataFrame({"mass": ["1 kg", "9 kg"], "day": ["31/01/2024", "01/06/2024"]})
    model = TableModel(SVC()).fit(table, [0, 1])
    with pytest.warns(DataWarning, match="as in training: date_order='dmy'"):
        assert model.preprocess(table[1:]).tolist() == [[1, 1]]
    typed = pd.DataFrame({"mass": [9], "day": pd.to_datetime(["2024-06-01"])})
    assert model.preprocess(typed).tolist() == [[1, 1]]
    with pytest.raises(DataError, match="'1 lb' is not a number in kg"):
        model.predict(table.assign(mass="1 lb"))


def sheet(name, cells):
    return read_table(io.BytesIO("\n".join([name, *cells]).encode()), delimiter="none")


@pytest.mark.parametrize("wrap", [np.asarray, np.ndarray.tolist, pd.DataFrame])
@pytest.mark.parametrize("labels", [None, [1, 2]])
def test_columns_with_no_names_must_be_as_many_as_in_training(wrap, labels):
    X = np.random.default_rng(0).normal(size=(61, 3))
    model = TableModel(SVC()).fit(pd.DataFrame(X[:, 1:], columns=labels), BAND)
    if labels and wrap is pd.DataFrame:  # here the numbers are names
        np.testing.assert_array_equal(model.preprocess(wrap(X)), model.preprocess(X[:, 1:]))
    else:
        with pytest.raises(DataError, match="3 columns with no names.*trained on 2"):
            model.predict(wrap(X))


def test_an_array_goes_by_position_whatever_the_names_of_training():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(61, 3)), columns=[2, 0, 1])
    model = TableModel(SVC()).fit(frame, BAND)
    np.testing.assert_array_equal(model.preprocess(frame.to_numpy()), model.preprocess(frame))


def test_the_columns_of_a_matrix_count_from_zero():
    X = np.random.default_rng(0).normal(size=(61, 2))
    for data, names in (X, ["0", "1"]), (sparse.csr_array(X), ["x0", "x1"]):
        assert TableModel(SVC()).fit(data, BAND).get_feature_names_out().tolist() == names


@pytest.mark.parametrize("table", [sheet, lambda name, cells: pd.DataFrame({name: cells})])
@pytest.mark.parametrize(("low", "high"), [(1, 99), (0.1, 0.9), (-50, 150), (120, 180)])
def test_fractions_for_percentages_are_another_unit(table, low, high):
    rates = np.linspace(low, high, 61).round(2)
    written, fractions = [f"{r}%" for r in rates], [f"{r / 100:.4f}" for r in rates]
    model = TableModel(SVC()).fit(table("rate", written), rates > rates.mean())
    with pytest.raises(DataError, match="'rate' was in % in training"):
        model.predict(table("rate", fractions))
    expected = model.preprocess(table("rate", written))
    np.testing.assert_array_equal(model.preprocess(rates[:, None]), expected)
    np.testing.assert_array_equal(model.preprocess(sheet("rate", written[:1])), expected[:1])
    with pytest.raises(DataError, match="is not a number|had fractions in training"):
        model.fit(table("rate", fractions), rates > rates.mean()).predict(table("rate", written))


def test_the_units_that_read_table_drops_are_checked():
    model = TableModel(SVC()).fit(sheet("mass", ["1 kg", "9 kg"]), [0, 1])
    with pytest.raises(DataError, match="'mass' is in lb, but was in kg"):
        model.predict(sheet("mass", ["2 lb"]))


def test_a_letter_that_was_a_unit_in_training_is_no_factor():
    model = TableModel(SVC()).fit(pd.DataFrame({"heat": ["280 K", "300 K"]}), [0, 1])
    assert model.preprocess(pd.DataFrame({"heat": ["300K", "280 K"]})).tolist() == [[1], [-1]]


@pytest.mark.parametrize("table", [sheet, lambda name, cells: pd.DataFrame({name: cells})])
@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%Y-%m-%d"])
def test_new_rows_get_the_century_of_training(table, spelling):
    dates = pd.to_datetime([f"{year}-03-31" for year in [1925, *range(1940, 2000)]])
    model = TableModel(SVC()).fit(table("born", dates.strftime(spelling)), dates.year > 1970)
    expected = model.preprocess(pd.DataFrame({"born": dates[:9]}))
    assert (np.diff(expected[:, 0]) > 0).all()
    for each in model, pickle.loads(pickle.dumps(model)):
        new = table("born", dates[:9].strftime("%d/%m/%y"))
        np.testing.assert_array_equal(each.preprocess(new), expected)


def test_a_rare_na_does_not_become_a_class_by_another_missing():
    labels = np.where(np.arange(61) < 4, "NA", BAND)
    with pytest.raises(DataError, match=r"missing=\['NA', 'pending'\] if that stands for no"):
        TableModel(SVC(), missing=["pending"]).fit(TABLE, labels)
    assert "NA" in TableModel(SVC(), missing=["", "pending"]).fit(TABLE, labels).classes_


def test_a_spelling_as_common_as_a_category_is_one():
    table = pd.DataFrame({"genes": ["aabb"] * 150 + ["AaBb"] * 20 + ["wild"] * 150 + ["Wild"]})
    with pytest.warns(DataWarning, match="took 'Wild' for 'wild'\\."):
        model = TableModel(SVC()).fit(table, table.genes.to_numpy() == "AaBb")
    assert model.columns_[0].categories == ("AaBb", "aabb", "wild")


def test_useless_columns_and_the_target_itself_are_set_aside():
    with pytest.warns(DataWarning) as notices:
        model = TableModel(SVR()).fit(TABLE.assign(blank="", one=1, price=PRICE), PRICE)
    assert list(model.ignored_) == ["blank", "one", "price"]
    assert len(notices) == 3
    with pytest.raises(DataError, match="No column is left.*'one': it has one value"):
        TableModel(SVR()).fit(pd.DataFrame({"one": [1] * 61}), PRICE)


def test_a_mark_or_nothing_is_a_yes_or_a_no():
    table = pd.DataFrame({"sold": np.where(BAND == "dear", "TRUE", "")})
    assert TableModel(SVC()).fit(table, BAND).score(table, BAND) == 1


def test_a_weight_repeats_the_row():
    weights = np.arange(61) % 3
    rows = np.repeat(np.arange(61), weights)
    weighted = TableModel(SVR()).fit(TABLE, PRICE, sample_weight=weights)
    repeated = TableModel(SVR()).fit(TABLE.iloc[rows], PRICE.iloc[rows])
    np.testing.assert_allclose(weighted.predict(TABLE), repeated.predict(TABLE), 1e-7)


def test_text_goes_to_a_string_kernel_alone_or_beside_numbers():
    texts = [f"a very {band} house, number {i} in the street" for i, band in enumerate(BAND)]
    table, kernel = TABLE.assign(advert=texts), Normalized(Spectrum(3))
    with pytest.warns(DataWarning, match="the kernel reads only text"):
        alone = TableModel(SVC(kernel=kernel)).fit(table, BAND)
    expected = SVC(kernel=kernel).fit(texts, BAND).decision_function(texts)
    np.testing.assert_array_equal(alone.decision_function(table[["advert"]]), expected)
    both = TableModel(SVC(kernel=Columns(kernel, "advert") + Columns(RBF(1), ["area", "town=Aix"])))
    assert both.fit(table, BAND).score(table, BAND) == 1
    with pytest.raises(DataError, match="needs a string kernel"):
        TableModel(SVC(), kinds={"advert": "text"}).fit(table, BAND)


def test_kernels_of_amounts_get_no_negative_values():
    features = TableModel(SVC(kernel=2 * Chi2())).fit(TABLE, BAND).preprocess(TABLE)
    assert (features.min(), features.max()) == (0, 1)


@pytest.mark.parametrize("kernel", [MinMax(), Tanimoto()])
def test_a_bit_that_training_never_saw_makes_a_row_less_alike(kernel):
    X, y, new = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 0]] * 3), [0.0, 1, 2] * 3, [[1, 1, 1]]
    found = TableModel(SVR(kernel=kernel), scale=False).fit(X, y).predict(new)
    assert found == pytest.approx(SVR(kernel=kernel).fit(X, y).predict(new))


def test_many_categories_stay_sparse_up_to_a_limit(monkeypatch):
    table = pd.DataFrame({"zip": [f"Z{i % 600}" for i in range(1200)]})
    labels = np.arange(1200) % 2
    model = TableModel(SVC()).fit(table, labels)
    assert sparse.issparse(model.preprocess(table))
    assert model.score(table, labels) == 1
    monkeypatch.setattr(learning, "MAX_CATEGORIES", 500)
    with pytest.raises(DataError, match="600 categories, and the limit is 500"):
        TableModel(SVC()).fit(table, labels)
    with pytest.raises(DataError, match="3,000 classes, and the limit is 2,000"):
        TableModel(SVC()).fit(np.linspace(0, 1, 3000), np.arange(3000))


def test_it_behaves_as_a_scikit_learn_estimator():
    model = TableModel(SVC(probability=True, random_state=0))
    with pytest.raises(NotFittedError):
        model.predict(TABLE)
    search = GridSearchCV(model, {"estimator__C": [1e-3, 10]}, cv=3).fit(TABLE, BAND)
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert (is_classifier(best), best.estimator.C, best.certificate_.converged) == (True, 10, True)
    assert (best.classes_[best.predict_proba(TABLE).argmax(axis=1)] == BAND).mean() > 0.9
    assert not hasattr(clone(best), "columns_")
    assert not hasattr(TableModel(SVR()), "decision_function")
    assert set(TableModel(OneClassSVM()).fit(TABLE).predict(TABLE)) == {-1, 1}


def test_arguments_of_fit_reach_the_estimator(tmp_path):
    groups, weights = np.arange(61) % 6, np.arange(61) % 4
    search = SVCCV(Cs=[1, 10], gammas=[0.1], cv=GroupKFold(3))
    model = TableModel(search).fit(TABLE, BAND, weights, groups=groups)
    expected = clone(search).fit(model.preprocess(TABLE), BAND, weights, groups=groups)
    for key in ("split0_test_score", "mean_test_score"):
        np.testing.assert_array_equal(model.estimator_.cv_results_[key], expected.cv_results_[key])
    for resumed in (False, True):
        model = TableModel(SVC()).fit(TABLE, BAND, checkpoint=tmp_path / "state")
        assert model.estimator_.n_iter_.any() != resumed


@pytest.mark.parametrize("stored", [False, True])
def test_it_takes_arrays_once_shap_has_removed_the_names(stored, tmp_path):
    table = TABLE.assign(id=range(61)).iloc[:, ::-1]
    model = TableModel(SVC(), kinds={"id": "ignore"}).fit(table, BAND)
    if stored:
        mercer.save(model, tmp_path / "model")
        model = mercer.load(tmp_path / "model")
    function = copy.deepcopy(model.decision_function)  # as shap.KernelExplainer does
    function.__self__.feature_names_in_ = None
    np.testing.assert_array_equal(function(table.to_numpy()), model.decision_function(table))


def test_a_failed_fit_changes_nothing():
    model = TableModel(SVR()).fit(TABLE, PRICE)
    before = model.predict(TABLE)
    with pytest.raises(DataError, match="row 5, column 'price': the target is empty"):
        model.fit(TABLE[["area"]], PRICE.mask(PRICE.index == 5))
    np.testing.assert_array_equal(model.predict(TABLE), before)


@pytest.mark.parametrize(
    "settings",
    [
        {"kinds": {"age": "int"}},
        {"decimal": ";"},
        {"date_order": "ymd"},
        {"missing": "?"},
        {"scale": 2},
    ],
)
def test_bad_parameters_are_named(settings):
    with pytest.raises(ValueError, match=f"'{next(iter(settings))}' parameter"):
        TableModel(SVR(), **settings).fit(TABLE, PRICE)


@pytest.mark.parametrize("X", [TABLE, sparse.csr_array(np.eye(61))], ids=["table", "sparse"])
def test_a_pickle_holds_the_versioned_record_and_no_private_name(X):
    model = TableModel(SVR()).fit(X, PRICE)
    stored = pickle.dumps(model, protocol=0)
    assert set(re.findall(rb"mercer\.[\w.]+", stored)) == {b"mercer._pickles"}
    loaded = pickle.loads(stored)
    assert vars(loaded).keys() == vars(model).keys()
    assert (loaded.columns_, loaded.target_) == (model.columns_, model.target_)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    state = model.__getstate__()
    state["mercer"]["format"] = 99
    with pytest.raises(ValueError, match="from a newer mercer"):
        loaded.__setstate__(state)


def test_a_refit_on_a_sparse_matrix_forgets_the_names():
    model = TableModel(SVR()).fit(TABLE, PRICE).fit(sparse.csr_array(np.eye(61)), PRICE)
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize(
    "name", ["certificate_", "components_", "validation_curve_", "compression_"]
)
def test_several_outputs_lack_the_attributes_of_one_estimator(name):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"])
    model = TableModel(mercer.MultiOutput(SVR())).fit(X, X.add_prefix("next "))
    with pytest.raises(AttributeError, match="Each of its estimators_"):
        getattr(model, name)

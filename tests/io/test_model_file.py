import datetime
import errno
import os
import pickle
import subprocess
import sys
from collections import Counter
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
import safetensors
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import KFold, LeaveOneOut, RepeatedStratifiedKFold

import mercer
from mercer import SVC, SVCCV, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM, QuantileSVR, SearchCV, kernels
from mercer.io import DataError, TableModel
from mercer.io._native.values import KERNELS
from mercer.kernels import RBF, BlockFunction, Columns, Kernel, Normalized, PairFunction, Spectrum

from samples import blobs, wave

X, y = blobs(30, classes=3, width=3)
WORDS = ["banana", "bandana", "cabana", "naïve \ud800", "knave\0", "waive", "", "ban"]
TABLE = pd.DataFrame(
    {
        "size": [1.0, 2.0, np.nan, 9.0, 8.0, 7.5, 1.5, 3.0],
        "colour": ["red", "red", "blue", None, "blue", "blue", "red", "=A1"],
        "day": ["31/01/2024", "01/02/2024"] * 4,
    }
)
SIDES = ["a", "a", "b", "b", "b", "b", "a", "a"]


def assert_same(left, right):
    """Compare two objects to the last bit, down through all their attributes."""
    if isinstance(left, np.generic) and not isinstance(right, np.generic):
        left = left.item()
    assert type(left) is type(right)
    if isinstance(left, pd.DataFrame):
        pd.testing.assert_frame_equal(left, right)
    elif isinstance(left, pd.Series):
        pd.testing.assert_series_equal(left, right)
    elif sparse.issparse(left):
        assert_same(left.toarray(), right.toarray())
    elif isinstance(left, np.ndarray):
        assert (left.dtype, left.shape) == (right.dtype, right.shape)
        assert_same(left.tolist(), right.tolist())
    elif isinstance(left, dict):
        assert left.keys() == right.keys()
        for key in left:
            assert_same(left[key], right[key])
    elif isinstance(left, list | tuple):
        for pair in zip(left, right, strict=True):
            assert_same(*pair)
    elif isinstance(left, mercer.Certificate):
        assert repr([left, *left.subproblems]) == repr([right, *right.subproblems])
    elif isinstance(left, np.random.RandomState):
        assert_same(left.get_state(), right.get_state())
    elif hasattr(left, "__dict__") and not callable(left):
        assert_same(left.__getstate__(), right.__getstate__())
    else:
        assert left == right or (left != left and right != right)


def assert_same_answers(model, twin, samples):
    for method in ("predict", "decision_function", "predict_proba", "score_samples"):
        assert hasattr(model, method) == hasattr(twin, method)
        if hasattr(model, method):
            assert_same(getattr(model, method)(samples), getattr(twin, method)(samples))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "model.mercer"


def round_trip(model, samples, path):
    mercer.save(model, path)
    first, twin = path.read_bytes(), mercer.load(path)
    assert_same(model, twin)
    assert_same_answers(model, twin, samples)
    mercer.save(twin, path)
    assert path.read_bytes() == first
    return twin


ESTIMATORS = [
    *(
        SVC(multi_class=method, probability=probability, random_state=0)
        for method in ("ovo", "ovr", "crammer_singer")
        for probability in (False, True)
    ),
    SVC(kernel="linear", class_weight={0: 2.0, 1: np.float32(0.5)}, decision_function_shape="ovo"),
    SVC(C=np.inf, gamma=50, max_time=np.inf, break_ties=True, class_weight="balanced"),
    NuSVC(kernel="poly", nu=0.6, probability=True, random_state=np.random.RandomState(3)),
    SVR(kernel="sigmoid"),
    SVR(epsilon=100),
    NuSVR(),
    QuantileSVR(quantile=0.8),
    OneClassSVM(),
]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.csr_matrix])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_estimator_comes_back_whole(estimator, classes, form, path):
    samples, labels = blobs(30, classes)
    round_trip(estimator.fit(form(samples), labels), form(samples + 0.1), path)


@pytest.mark.parametrize(
    "labels",
    [
        y.astype(np.uint8),
        y.astype(np.int32) - 1,
        y.astype(np.float32),
        y == 1,
        y + 2**62,
        np.array(["é", "long label", ""])[y],
        np.array(["a", "b", "c"], object)[y],
        pd.Categorical.from_codes(y, ["x", "y", "z"]),
        np.datetime64("2024-01-01") + y,
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_dtype(labels, path):
    round_trip(
        SVC().fit(pd.DataFrame(X, columns=[*"abc"]), labels),
        pd.DataFrame(X, columns=[*"abc"]),
        path,
    )


widths = st.floats(0.1, 2)
expressions = st.recursive(
    st.one_of(
        *(st.builds(kind, widths) for kind in (RBF, kernels.Laplacian, kernels.Chi2)),
        *(st.builds(kind) for kind in (kernels.Linear, kernels.Intersection, kernels.Tanimoto)),
        st.builds(RBF, sigma=widths),
        st.builds(kernels.Polynomial, st.integers(0, 3), widths, widths),
        st.builds(kernels.Exponential, st.floats(1, 2)),
        st.builds(kernels.Sigmoid, widths, widths),
        st.builds(kernels.Constant, widths),
    ),
    lambda inner: st.one_of(
        st.builds(kernels.Sum, inner, inner),
        st.builds(kernels.Product, inner, inner),
        st.builds(kernels.Scaled, inner, widths),
        st.builds(kernels.Power, inner, st.integers(0, 2)),
        st.builds(Normalized, inner),
        st.builds(Columns, inner, st.just([0, -1])),
    ),
    max_leaves=4,
)


@given(expressions)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:The kernel")
def test_any_kernel_expression(path, kernel):
    samples = np.abs(X) / 10
    round_trip(SVC(kernel=kernel, max_iter=500).fit(samples, y), samples, path)


def test_the_table_of_kernels_lists_every_public_one():
    public = {name for name in kernels.__all__ if isinstance(getattr(kernels, name), type)}
    assert {n for n in public if issubclass(getattr(kernels, n), Kernel)} == {*KERNELS, "Kernel"}


@pytest.mark.parametrize("kernel", [Spectrum(2), Normalized(kernels.Subsequence(2, 0.7)) + 1])
@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        np.array,
        lambda words: np.array(words, object),
        lambda words: pd.Series(words, [*"abcdefgh"], object, "word"),
        lambda words: pd.DataFrame({"word": [word.replace("\ud800", "") for word in words]}),
    ],
)
def test_strings_in_any_collection(kernel, form, path):
    round_trip(SVC(kernel=kernel).fit(form(WORDS), SIDES), form(WORDS), path)


def test_a_dataframe_of_support_vectors_keeps_its_dtypes(path):
    table = TABLE.assign(
        count=pd.array([*range(7), None], "Int64"),
        kind=pd.Categorical(SIDES, ["b", "a"], ordered=True),
        when=pd.date_range("2024-01-01", periods=8),
        born=[datetime.date(2000, 1, 1)] * 8,
        number=np.arange(8, dtype=np.int16),
        word=[*"abcdefgh"],
    ).set_index(pd.Index([*"stuvwxyz"]))
    kernel = Columns(RBF(), ["number"]) + Columns(Spectrum(1), "word")
    round_trip(SVC(kernel=kernel).fit(table, SIDES), table, path)


plain = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.dates()
)
objects = st.recursive(
    plain | st.datetimes() | st.frozensets(st.integers(), max_size=1) | st.text().map(Counter),
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.just("$") | plain, inner)
    ),
    max_leaves=6,
)


@given(objects, objects)
def test_samples_may_be_any_plain_objects(path, first, second):
    mercer.save(model := SVC(kernel=kernels.Constant()).fit([first, second], [0, 1]), path)
    assert repr(mercer.load(path).support_vectors_) == repr(model.support_vectors_)


def are_same_time(first, second):
    return first["at"] == second["at"]


def test_times_with_a_zone_keep_their_instants(path):
    table = pd.DataFrame({"x": [0.0, 1.0], "at": pd.date_range("2024-01-01", periods=2, tz="UTC")})
    kernel = PairFunction(are_same_time, is_psd=True)
    with pytest.warns(UserWarning, match="Python code"):
        mercer.save(SVC(kernel=kernel).fit(table, [0, 1]), path)
    assert mercer.load(path, kernel=kernel).support_vectors_["at"].tolist() == table["at"].tolist()


@pytest.mark.parametrize(
    ("model", "version"),
    [
        *((kind(), 1) for kind in (SVC, NuSVC, SVR, NuSVR, OneClassSVM)),
        (SVCCV(Cs=[1], gammas=[1]), 1),
        (TableModel(SVRCV(Cs=[1], gammas=[1], epsilons=[0])), 1),
        (QuantileSVR(), 2),
        (TableModel(QuantileSVR()), 2),
        (SearchCV(SVC(), {"C": [1]}), 2),
        (TableModel(SearchCV(SVR(), {"C": [1]})), 2),
    ],
    ids=str,
)
def test_a_file_has_the_oldest_format_that_can_hold_it(model, version, path):
    mercer.save(model.fit(X, y), path)
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata()["mercer"].startswith(f"format={version} ")


def test_a_search_over_a_kernel_that_is_code(path):
    kernel = BlockFunction(np.inner) + RBF()
    search = SearchCV(SVC(kernel=kernel), {"kernel__k2__gamma": [0.1, 1]}, cv=2).fit(X, y)
    with pytest.warns(UserWarning, match="inner"):
        mercer.save(search, path)
    assert_same_answers(search, mercer.load(path, kernel=kernel), X)


def test_a_precomputed_kernel(path):
    round_trip(SVC(kernel="precomputed").fit(X @ X.T, y), X[:5] @ X.T, path)


@pytest.mark.parametrize(
    ("model", "table", "target"),
    [
        (TableModel(SVC(probability=True), missing=("?",)), TABLE.assign(id=range(8)), SIDES),
        (TableModel(SVR(), kinds={"day": "category"}), TABLE, pd.Series(range(8), name="price")),
        (TableModel(OneClassSVM(), scale=False), TABLE, None),
        (TableModel(SVC(kernel=Spectrum(2)), kinds={"colour": "text"}), TABLE[["colour"]], SIDES),
        (TableModel(SVC()), sparse.csr_array(X), y),
        (TableModel(SVCCV(Cs=2, gammas=2, cv=2)), TABLE, SIDES),
        (TableModel(SearchCV(QuantileSVR(), {"C": 2}, cv=2)), TABLE, pd.Series(range(8))),
    ],
)
@pytest.mark.filterwarnings("ignore::mercer.io.DataWarning")
def test_a_table_model_predicts_on_raw_rows(model, table, target, path):
    round_trip(model.fit(table, target), table, path)


@pytest.mark.parametrize(
    "search",
    [
        SVCCV(Cs=np.array([1.0, 10.0]), gammas=2, probability=True, scoring="f1_macro"),
        SVCCV(Cs=[1], gammas=(1,), cv=RepeatedStratifiedKFold(n_splits=2, n_repeats=2)),
        SVCCV(Cs=[1], kernel=RBF() + 1, kernel_grid={"k1": [RBF(0.1), kernels.Linear()]}, cv=2),
        SVRCV(Cs=[1], gammas=[1], epsilons=[0, 1], cv=LeaveOneOut()),
        SVRCV(Cs=[1], gammas=[1], epsilons=[0], cv=KFold(2, shuffle=True, random_state=1)),
        SVRCV(Cs=[1], gammas=[1], epsilons=[0], cv=[(np.arange(20), np.arange(20, 30))]),
        SearchCV(
            NuSVC(probability=True),
            {"nu": [0.4, 0.6], "gamma": None},
            cv=KFold(2, shuffle=True, random_state=1),
        ),
        SearchCV(QuantileSVR(kernel=RBF() + 1), {"kernel__k1": [RBF(0.1), kernels.Linear()]}, cv=2),
    ],
)
def test_a_search_keeps_its_results_and_its_splitter(search, path):
    assert round_trip(search.fit(X, y), X, path).score(X, y) == search.score(X, y)


def test_a_scorer_that_is_code_is_missed_only_when_it_is_needed(path):
    def agreement(model, samples, labels):
        return model.score(samples, labels)

    mercer.save(search := SVCCV(Cs=[1], gammas=[1], scoring=agreement).fit(X, y), path)
    twin = mercer.load(path)
    assert_same_answers(search, twin, X)
    with pytest.raises(ValueError, match="could not hold agreement"):
        twin.score(X, y)
    assert twin.set_params(scoring=agreement).fit(X, y).best_score_ == search.best_score_


def test_a_fit_cut_short_resumes_from_its_file(path):
    samples, target = wave(200)
    with pytest.warns(ConvergenceWarning):
        model = SVR(C=10, max_iter=30, warm_start=True).fit(samples, target)
    twin = round_trip(model.set_params(C=20, max_iter=-1), samples, path)
    assert not twin.certificate_.converged
    assert_same(model.fit(samples, target), twin.fit(samples, target))


def dot(A, B):
    return A @ B.T


class Bump(Kernel):
    is_psd = True

    def __init__(self, height=1.0):
        self.height = height

    def block(self, A, B):
        return self.height + A @ B.T


@pytest.mark.parametrize(
    ("kernel", "again", "samples"),
    [
        (dot, dot, X),
        (RBF() + BlockFunction(dot, is_psd=True), dot, X),
        (BlockFunction(dot) * Bump(2.0), BlockFunction(dot) * Bump(), X),
        (
            overlap := PairFunction(lambda a, b: len(a & b)),
            overlap,
            [{i % 5, i % 3} for i in range(30)],
        ),
    ],
)
def test_python_code_is_given_to_load(kernel, again, samples, path):
    model = SVC(kernel=kernel).fit(samples, y)
    with pytest.warns(UserWarning, match="cannot hold the Python code"):
        mercer.save(model, path)
    with pytest.raises(DataError, match=r"mercer.load\(path, kernel="):
        mercer.load(path)
    twin = mercer.load(path, kernel=again)
    assert twin.kernel == kernel
    assert_same_answers(model, twin, samples)


def test_the_wrong_code_or_needless_code_is_refused(path):
    with pytest.warns(UserWarning, match="'dot'"):
        mercer.save(SVC(kernel=dot).fit(X, y), path)
    with pytest.raises(DataError, match="not the one it was trained with"):
        mercer.load(path, kernel=lambda A, B: 1 + dot(A, B))
    mercer.save(SVC().fit(X, y), path)
    with pytest.raises(ValueError, match="holds its whole kernel"):
        mercer.load(path, kernel=dot)


def bell(A, B, gamma):
    return np.exp(-gamma * cdist(A, B, "sqeuclidean"))


def shared_words(first, second):
    return len(set(first.split()) & set(second.split()))


@pytest.mark.parametrize(
    ("right", "wrong", "samples"),
    [
        (partial(bell, gamma=2), partial(bell, gamma=20), np.arange(40.0)[:, None]),
        (
            PairFunction(shared_words),
            PairFunction(lambda first, second: 2 * (first == second)),
            [f"word{row} word{row + 1}" for row in range(40)],
        ),
    ],
)
def test_wrong_code_is_refused_although_it_agrees_on_distant_points(right, wrong, samples, path):
    model = SVC(kernel=right).fit(samples, np.arange(40) // 10 % 2)
    with pytest.warns(UserWarning, match="cannot hold the Python code"):
        mercer.save(model, path)
    with pytest.raises(DataError, match="not the one it was trained with"):
        mercer.load(path, kernel=wrong)
    assert_same_answers(model, mercer.load(path, kernel=right), samples)


@pytest.mark.parametrize(
    "choices",
    [
        [BlockFunction(dot), Bump()],
        [BlockFunction(lambda A, B: A @ B.T), BlockFunction(lambda A, B: (A @ B.T) ** 2)],
        [BlockFunction(partial(bell, gamma=1)), RBF(), BlockFunction(partial(bell, gamma=2))],
    ],
)
def test_a_search_among_different_code_is_not_saved_as_if_it_were_all_one(choices, tmp_path):
    search = SearchCV(SVC(), {"kernel": choices}, cv=2).fit(X, y)
    with pytest.raises(TypeError, match="Save its best_estimator_"):
        mercer.save(search, tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("code", [BlockFunction(partial(bell, gamma=1)), Bump()])
def test_a_search_among_kernels_with_the_same_code_is_saved(code, path):
    search = SearchCV(SVC(), {"kernel": [code, 2 * code, code + RBF()]}, cv=2).fit(X, y)
    with pytest.warns(UserWarning, match="cannot hold the Python code"):
        mercer.save(search, path)
    assert mercer.load(path, kernel=code).cv_results_["params"] == search.cv_results_["params"]


def test_no_file_is_written_that_its_own_kernel_could_not_open(tmp_path):
    def same_month(A, B):
        return np.equal.outer(A.day.dt.month.to_numpy(), B.day.dt.month.to_numpy()) * 1.0

    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=30, freq="9D", tz="UTC")})
    with pytest.raises(TypeError, match="would not open. Use pickle"):
        mercer.save(SVC(kernel=same_month).fit(days, y), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_saved_says_why_and_writes_nothing(tmp_path):
    path = tmp_path / "model"
    with pytest.raises(NotFittedError):
        mercer.save(SVC(), path)
    with pytest.raises(TypeError, match="from_sklearn"):
        mercer.save(svm.SVC().fit(X, y), path)
    with pytest.raises(TypeError, match="model first"):
        mercer.save(path, SVC())
    with pytest.raises(TypeError, match="of type complex"):
        mercer.save(SVC(kernel=kernels.Constant()).fit([1j, 2j], [0, 1]), path)
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    mercer.save(SVC().fit(X, y), path := tmp_path / "model")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left"):
        mercer.save(SVR().fit(X, y), path)
    assert list(tmp_path.iterdir()) == [path]
    assert isinstance(mercer.load(path), SVC)


def test_pickle_and_joblib_work_on_a_loaded_model(path, tmp_path):
    model = round_trip(SVC(probability=True).fit(X, y), X, path)
    joblib.dump(model, mapped := tmp_path / "mapped")  # Windows cannot replace a mapped file
    for twin in (pickle.loads(pickle.dumps(model)), joblib.load(mapped, mmap_mode="r")):
        assert_same_answers(model, twin, X)


def test_safetensors_opens_the_file(path):
    mercer.save(SVC().fit(X, y), path)
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata()["mercer"].startswith("format=1 ")
        assert file.get_tensor("model").tobytes().startswith(b'{"class":"SVC"')


def test_importing_the_names_loads_nothing_heavy():
    code = "import sys, mercer.io, mercer._cli.libsvm; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_code_that_was_set_after_the_fit_is_announced_too(tmp_path):
    model = SVC().fit([[0.0], [2.0]], [0, 1]).set_params(kernel=np.inner)
    with pytest.warns(UserWarning, match="cannot hold the Python code 'inner'"):
        mercer.save(model, tmp_path / "model")
    assert mercer.load(tmp_path / "model", kernel=np.inner).predict([[1.5]]) == [1]

import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from libsvm import svmutil
from libsvm.svm import gen_svm_nodearray, libsvm
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import NotFittedError

import mercer
from mercer import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM
from mercer.io import DataError, from_sklearn, load_libsvm_model, save_libsvm_model
from mercer.io._libsvm.probability import splits
from mercer.kernels import RBF, Laplacian, Spectrum

from samples import blobs

X, y = blobs(60, classes=4, width=3, spread=2)
QUERY = np.random.default_rng(1).normal(2, 3, (300, 3))
NODES = [gen_svm_nodearray(row)[0] for row in QUERY / 4]
MODEL = """svm_type c_svc
kernel_type rbf
gamma 0.5
nr_class 2
total_sv 2
rho 0.25
label 1 -1
probA -2
probB 0.5
nr_sv 1 1
SV
1 1:1 3:2
-1 2:1
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return str(tmp_path_factory.mktemp("libsvm") / "model")


def loaded(text, **options):
    return load_libsvm_model(io.BytesIO(text.encode()), **options)


def assert_alike(model, twin, samples):
    np.testing.assert_allclose(twin.predict(samples), model.predict(samples), atol=1e-9)
    if hasattr(model, "decision_function"):
        values = model.decision_function(samples)
        np.testing.assert_allclose(twin.decision_function(samples), values, atol=1e-9)


def assert_claims_nothing(model):
    certificate = model.certificate_
    assert (certificate.converged, certificate.kkt_gap, certificate.duality_gap) == (
        False,
        np.inf,
        np.inf,
    )
    assert np.isnan([certificate.dual_objective, certificate.primal_objective]).all()


@given(
    st.sampled_from([SVC, NuSVC, SVR, NuSVR, OneClassSVM]),
    st.sampled_from(["linear", "poly", "rbf", "sigmoid"]),
    st.integers(2, 4),
    st.sampled_from([np.asarray, sparse.csr_array]),
    st.floats(0.01, 0.1),
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_round_trip_and_the_library_give_the_same_answers(
    path, kind, kernel, classes, form, gamma
):
    model = kind(kernel=kernel, gamma=gamma, coef0=0.5).fit(form(X / 4), 3 * (y % classes) - 2)
    save_libsvm_model(model, path)
    twin = load_libsvm_model(path)
    assert type(twin) is kind
    assert_claims_nothing(twin)
    np.testing.assert_array_equal(twin.intercept_, model.intercept_)
    assert (sparse.csr_array(twin.dual_coef_) != sparse.csr_array(model.dual_coef_)).nnz == 0
    if model.certificate_.converged:  # or else its values are rounding errors
        assert_alike(model, twin, QUERY / 4)
        # Not svmutil.svm_predict, which overruns a buffer on a nu-SVC of several classes.
        theirs = svmutil.svm_load_model(path)
        predicted = [libsvm.svm_predict(theirs, row) for row in NODES]
        np.testing.assert_allclose(predicted, model.predict(QUERY / 4), atol=1e-9)


@pytest.mark.parametrize("labels", [[1, -1], [3, 8], [9, 2, 7, 4]])
def test_the_library_s_classifiers_keep_their_ties_and_probabilities(labels, path):
    target = np.array(labels)[y % len(labels)]
    svmutil.svm_save_model(path, svmutil.svm_train(target, X, "-q -b 1 -c 30"))
    theirs, model = svmutil.svm_load_model(path), load_libsvm_model(path)
    assert model.classes_.tolist() == (sorted(labels) if len(labels) == 2 else labels)
    assert model.predict(QUERY).tolist() == svmutil.svm_predict([], QUERY, theirs, "-q")[0]
    chances = np.array(svmutil.svm_predict([], QUERY, theirs, "-q -b 1")[2])
    chances = chances[:, [labels.index(label) for label in model.classes_]]
    # With more than two classes LIBSVM stops its coupling early.
    np.testing.assert_allclose(
        model.predict_proba(QUERY), chances, atol=1e-12 if len(labels) == 2 else 5e-3
    )


@pytest.mark.parametrize(
    ("kind", "name"), [(SVR, "laplace_scale_"), (OneClassSVM, "density_marks_")]
)
def test_the_other_probabilities_pass_through_both_formats(kind, name, path):
    save_libsvm_model(kind().fit(X, y), path, X=X, y=y)
    assert svmutil.svm_load_model(path).is_probability_model()
    first = load_libsvm_model(path)
    mercer.save(first, path)
    save_libsvm_model(mercer.load(path), path)
    np.testing.assert_array_equal(getattr(load_libsvm_model(path), name), getattr(first, name))
    save_libsvm_model(first.fit(X, -y), path)
    assert not svmutil.svm_load_model(path).is_probability_model()


def test_density_marks_are_those_that_the_library_gives_its_own_model(path):
    theirs = svmutil.svm_train(y, X, "-q -s 2 -b 1 -n 0.4 -e 0.1")  # loose, so no value is 0
    expected = [theirs.prob_density_marks[mark] for mark in range(10)]
    svmutil.svm_save_model(path, theirs)
    save_libsvm_model(load_libsvm_model(path), path, X=X)
    np.testing.assert_allclose(load_libsvm_model(path).density_marks_, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "samples"),
    [
        (SVC(kernel="precomputed"), X @ X.T),
        (SVC(kernel=RBF(sigma=2), multi_class="ovr"), X),
        (SVCCV(Cs=[1], gammas=[1], probability=True), X),
    ],
)
def test_other_ways_to_a_model_that_libsvm_has(model, samples, path):
    save_libsvm_model(model.fit(samples, y > 1), path)
    assert_alike(model, load_libsvm_model(path, n_features=samples.shape[1]), samples)


@pytest.mark.parametrize(
    ("model", "labels", "cause"),
    [
        (SVC(kernel=Laplacian()), y, "no kernel Laplacian"),
        (SVC(multi_class="ovr"), y, "no multi_class='ovr'"),
        (SVC(break_ties=True), y, "no break_ties=True"),
        (SVC(), y.astype(str), "whole numbers"),
        (SVC(), y + 2**40, "whole numbers"),
    ],
)
def test_what_libsvm_lacks_is_refused_by_name(model, labels, cause, path):
    with pytest.raises(ValueError, match=cause):
        save_libsvm_model(model.fit(X, labels), path)


def test_a_training_set_that_would_go_unused_is_refused(path):
    with pytest.raises(ValueError, match="probability=True"):
        save_libsvm_model(SVC().fit(X, y), path, X=X, y=y)
    with pytest.raises(ValueError, match="without X"):
        save_libsvm_model(SVR().fit(X, y), path, y=y)


def test_an_unfitted_search_is_told_so(path):
    with pytest.raises(NotFittedError):
        save_libsvm_model(SVCCV(), path)


def test_the_width_and_the_first_index_can_be_given():
    assert loaded(MODEL).n_features_in_ == 3
    assert loaded(MODEL, n_features=5).support_vectors_.tolist() == [
        [0, 1, 0, 0, 0],
        [1, 0, 2, 0, 0],
    ]
    assert loaded(MODEL, zero_based=True).support_vectors_.tolist() == [[0, 0, 1, 0], [0, 1, 0, 2]]
    assert loaded(MODEL.replace("1:1 3", "0:1 3")).n_features_in_ == 4
    with pytest.raises(ValueError, match="between 3, which this model uses"):
        loaded(MODEL, n_features=2)
    with pytest.raises(ValueError, match="'zero_based' parameter"):
        loaded(MODEL, zero_based="auto")


def test_a_file_from_an_editor_reads_the_same():
    edited = "\ufeff# mine\n\n" + MODEL.replace(" ", "\t ").replace("\n", " \r\n") + "\n"
    assert_alike(loaded(MODEL), loaded(edited), QUERY)


def test_a_model_that_is_cut_in_its_last_line_is_refused():
    with pytest.raises(DataError, match="cut short in its last line"):
        loaded(MODEL.removesuffix(" 2:1\n"))


def test_intervals_are_not_dropped_in_silence_and_a_false_alarm_rate_is_kept(tmp_path):
    X, new = np.random.default_rng(0).normal(size=(2, 200, 2))
    model, path = mercer.Conformal(mercer.SVR()).fit(X, X[:, 0]), tmp_path / "model"
    with pytest.raises(ValueError, match="cannot hold intervals"):
        save_libsvm_model(model, path)
    assert not path.exists()
    alarm = mercer.Conformal(mercer.OneClassSVM()).fit(X)
    for saved, original in (model.estimator_, model), (alarm, alarm):
        save_libsvm_model(saved, path)
        np.testing.assert_allclose(load_libsvm_model(path).predict(new), original.predict(new))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("c_svc", "svc", "line 1: svm_type is 'svc'"),
        ("svm_type c_svc", "solver_type L2R_LR", "LIBLINEAR"),
        ("gamma 0.5\n", "", "no line 'gamma'"),
        ("gamma 0.5", "gamma 0,5", "line 3: '0,5' is not a finite number"),
        ("gamma 0.5", "gamma -1", "line 3: gamma must be at least 0"),
        ("nr_class 2", "nr_class 2000000000", "line 6: rho has 1 value, and needs"),
        ("rho 0.25", "rho nan", "line 6: 'nan' is not"),
        ("rho 0.25", "rho 1\nrho 2", "line 7: rho appears twice"),
        ("label 1 -1", "label 1 1", "line 7: a label appears twice"),
        ("probB 0.5\n", "", "no line 'probB'"),
        ("nr_sv 1 1", "nr_sv 2 1", "line 10: nr_sv adds up to 3"),
        ("-1 2:1\n", "", "cut short: it has 1 support vector"),
        ("-1 2:1", "-1 2:x", "line 13, column 2"),
        ("rbf", "precomputed", "line 12: with a precomputed kernel"),
    ],
)
def test_a_faulty_model_names_its_line(old, new, cause):
    with pytest.raises(DataError, match=re.escape(cause)):
        loaded(MODEL.replace(old, new))


@given(st.lists(st.integers(0, 3), min_size=2, max_size=30), st.integers(2, 40))
def test_folds_hold_each_row_out_once(labels, folds):
    parts = list(splits(np.array(labels), folds, stratified=False))
    assert sorted(np.concatenate([test for _, test in parts])) == list(range(len(labels)))
    assert all(sorted([*train, *test]) == list(range(len(labels))) for train, test in parts)


@pytest.mark.parametrize(
    "form", [np.asarray, sparse.csr_matrix, lambda X: pd.DataFrame(X, columns=[*"abc"])]
)
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "theirs",
    [
        svm.SVC(C=30, class_weight="balanced"),
        svm.SVC(kernel="linear", break_ties=True),
        svm.NuSVC(kernel="poly", gamma="auto", coef0=1, nu=0.8, decision_function_shape="ovo"),
        svm.SVR(kernel="sigmoid"),
        svm.NuSVR(),
        svm.OneClassSVM(),
    ],
)
def test_a_model_of_scikit_learn_s_keeps_its_answers_and_attributes(theirs, classes, form, path):
    mercer.save(from_sklearn(theirs.fit(form(X), y % classes)), path)
    model = mercer.load(path)
    assert type(model) is getattr(mercer, type(theirs).__name__)
    assert_alike(theirs, model, form(QUERY))
    assert_claims_nothing(model)
    names = ["support_", "support_vectors_", "n_support_", "dual_coef_", "intercept_", "n_iter_"]
    for name in [*names, "shape_fit_", *(["class_weight_"] if hasattr(theirs, "classes_") else [])]:
        pair = (getattr(each, name) for each in (model, theirs))
        np.testing.assert_array_equal(*(v.toarray() if sparse.issparse(v) else v for v in pair))
    assert model.fit(form(X), y % classes).certificate_.converged


@pytest.mark.parametrize(
    ("theirs", "samples"),
    [
        (svm.SVC(kernel="precomputed"), X @ X.T),
        (svm.SVC(kernel=lambda A, B: A @ B.T), X),
        (svm.SVC(kernel=Laplacian(), gamma=3), X),
        (svm.SVC(kernel=Spectrum(1)), [str(row) for row in X.round(1)]),
        (svm.SVR(epsilon=99), X),
    ],
)
def test_scikit_learn_s_other_kernels(theirs, samples):
    assert_alike(theirs.fit(samples, y), from_sklearn(theirs), samples)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_scikit_learn_s_probabilities(classes):
    theirs = svm.SVC(probability=True, random_state=0).fit(X, np.array([*"abcd"])[y * classes // 4])
    model = from_sklearn(theirs)
    assert model.predict(QUERY).tolist() == theirs.predict(QUERY).tolist()
    # It stops its coupling early, even with two classes.
    np.testing.assert_allclose(model.predict_proba(QUERY), theirs.predict_proba(QUERY), atol=1e-2)


@pytest.mark.parametrize("private", ["_gamma", "_probA", "_probB"])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_private_attribute_that_scikit_learn_drops_is_named(private):
    theirs = svm.SVC(probability=True, random_state=0).fit(X, y)
    delattr(theirs, private)
    with pytest.raises(ValueError, match=f"lacks '{private}'"):
        from_sklearn(theirs)


def test_other_things_are_not_taken_in():
    with pytest.raises(TypeError, match="LinearSVC"):
        from_sklearn(svm.LinearSVC())
    with pytest.raises(NotFittedError):
        from_sklearn(svm.SVC())

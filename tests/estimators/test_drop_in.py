"""scikit-learn's own checks, and its tools."""

import multiprocessing
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import sklearn
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_sample_weight_equivalence_on_dense_data,
    check_sample_weight_equivalence_on_sparse_data,
    parametrize_with_checks,
)

from mercer import SVC, SVR, NuSVC, NuSVR, OneClassSVM, QuantileSVR

from samples import blobs

MACHINES = [SVC(), NuSVC(), SVR(), NuSVR(), OneClassSVM()]


WEIGHT_CHECKS = [
    check_sample_weight_equivalence_on_dense_data,
    check_sample_weight_equivalence_on_sparse_data,
]


def expected_failures(estimator):
    names = ["check_class_weight_classifiers", *(check.__name__ for check in WEIGHT_CHECKS)]
    return dict.fromkeys(names * isinstance(estimator, NuSVC), "nu=0.5 is infeasible on its data")


@pytest.mark.parametrize("check", WEIGHT_CHECKS)
def test_nu_svc_passes_the_weight_checks_at_a_feasible_nu(check):
    for kind in (NuSVC, svm.NuSVC):  # their data has classes of 14 and 3 rows
        with pytest.raises(ValueError, match="infeasible"):
            check("NuSVC", kind())
    check("NuSVC", NuSVC(nu=0.3))


@pytest.mark.filterwarnings("default")
@parametrize_with_checks(
    [
        *MACHINES,
        QuantileSVR(),
        SVC(kernel="precomputed"),
        SVR(kernel="precomputed"),
        SVC(multi_class="ovr"),
        SVC(multi_class="crammer_singer"),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("ours", MACHINES, ids=str)
def test_scikit_learns_parameters_and_attributes_carry_over(ours):
    X, y = blobs()
    theirs = getattr(svm, type(ours).__name__)().fit(X, y)
    ours = type(ours)(**theirs.get_params()).fit(X, y)
    with warnings.catch_warnings(action="ignore"):
        public = [name for name in dir(theirs) if name[0] != "_" and hasattr(theirs, name)]
    assert {name for name in public if not hasattr(ours, name)} <= {
        "unused_param",
        "C",
        "nu",
        "epsilon",
        "class_weight",
        "probability",
        "random_state",
    }


@pytest.mark.parametrize(
    "wrap",
    [
        lambda kind: make_pipeline(StandardScaler(), kind()),
        lambda kind: GridSearchCV(kind(), {"C": [0.1, 10]}, n_jobs=2),
        lambda kind: CalibratedClassifierCV(kind(), ensemble=False),
        lambda kind: BaggingClassifier(kind(gamma=0.2), random_state=0),
        lambda kind: RFE(kind(kernel="linear"), n_features_to_select=2),
    ],
)
def test_in_scikit_learns_tools(wrap):
    X, y = blobs(150, 3, width=5, spread=0.7)
    ours, theirs = (wrap(kind).fit(X, y).predict(X) for kind in (SVC, svm.SVC))
    assert np.sum(ours != theirs) <= 1


def test_metadata_routing():
    X, y = blobs(100)
    weights = np.where(y == 0, 1e-4, 1)
    with sklearn.config_context(enable_metadata_routing=True):
        model = SVC().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        scores = cross_validate(model, X, y, params={"sample_weight": weights})["test_score"]
    np.testing.assert_array_equal(scores, 0.5)


def fitted_values(size):
    X, y = blobs(size, 3)
    return SVC(n_jobs=2).fit(X, y).decision_function(X)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="Windows has no fork, and macOS no safe one")
def test_after_a_fork():
    expected = fitted_values(4500)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fitted_values, [4500]).get(100), expected)


def test_from_several_threads():
    expected = fitted_values(4500)
    with ThreadPoolExecutor(3) as pool:
        for values in pool.map(fitted_values, [4500] * 3):
            np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_on_read_only_memory_maps(machine, tmp_path):
    X, y = blobs(100)
    model = clone(machine).fit(X, y)
    joblib.dump((X, y, np.ones(100), model), tmp_path / "mapped")
    *data, loaded = joblib.load(tmp_path / "mapped", mmap_mode="r")
    np.testing.assert_array_equal(loaded.predict(data[0]), model.predict(X))
    np.testing.assert_array_equal(clone(machine).fit(*data).predict(data[0]), model.predict(X))

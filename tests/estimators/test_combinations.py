"""Each estimator, with each kind of kernel and input and each feature, works or says why not."""

import pickle
import warnings
from functools import cache

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from onnxruntime import InferenceSession
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import PredefinedSplit

import mercer
from mercer import SVC, SVCCV, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM, QuantileSVR, SearchCV
from mercer.io import load_libsvm_model, save_libsvm_model, to_onnx
from mercer.kernels import RBF, Chi2, Columns, Normalized, PairFunction, Polynomial, Spectrum

from samples import blobs

X, y = blobs(45, 3, width=3, spread=0.8)
X = (X - X.min(axis=0)).astype(np.float32).astype(float)
TEXTS = ["".join("abcdefgh"[int(3 * v) % 8] * 2 for v in row) + str(i) for i, row in enumerate(X)]
SETS = [frozenset(text) for text in TEXTS]
TABLE = pd.DataFrame(X, columns=list("uvw"))
REPEATS = np.arange(45) % 3 + (np.arange(45) % 5 == 0)
FOLDS = np.arange(45) // 3 % 3


def overlap(a, b):
    return len(a & b)


ESTIMATORS = {
    "ovo": SVC(),
    "ovr": SVC(multi_class="ovr"),
    "crammer_singer": SVC(multi_class="crammer_singer"),
    "NuSVC": NuSVC(nu=0.7),
    "SVR": SVR(),
    "NuSVR": NuSVR(),
    "QuantileSVR": QuantileSVR(quantile=0.3),
    "OneClassSVM": OneClassSVM(),
    "SVCCV": SVCCV(Cs=[2], cv=3),
    "SVRCV": SVRCV(Cs=[2], epsilons=[0.1], cv=3),
    "SearchCV": SearchCV(NuSVC(), {"nu": [0.7]}, cv=3),
}
SEARCHES = {"SVCCV", "SVRCV", "SearchCV"}
INPUTS = {
    "dense": ("rbf", X),
    "float32": ("poly", X.astype(np.float32)),
    "sparse": ("linear", sparse.csr_array(X)),
    "table": (RBF(0.3) + 0.1 * Polynomial(2), TABLE),
    "histograms": (Chi2(), X),
    "precomputed": ("precomputed", rbf_kernel(X)),
    "function": (rbf_kernel, X),
    "strings": (Normalized(Spectrum(2)), TEXTS),
    "objects": (PairFunction(overlap), SETS),
    "mixed": (Columns(Spectrum(2), "text") + Columns(RBF(), ["u", "v"]), TABLE.assign(text=TEXTS)),
}
CODE, NOT_NUMBERS = {"function", "objects"}, {"strings", "mixed"}

# The estimators that have no parameter or argument for a feature.
WITHOUT = {
    "probabilities": {"SVR", "NuSVR", "QuantileSVR", "OneClassSVM", "SVRCV"},
    "warm_start": SEARCHES,
    "checkpoint": SEARCHES,
}
# For each feature: the estimators and inputs that it refuses, and words from the reason.
REFUSED = {
    "onnx": [({"precomputed", *CODE, *NOT_NUMBERS}, "ONNX")],
    "libsvm": [
        ({"ovr", "crammer_singer", "QuantileSVR"}, "LIBSVM"),
        ({"table", "histograms", *CODE, *NOT_NUMBERS}, "LIBSVM"),
    ],
    "shards": [
        ({"crammer_singer", *SEARCHES}, "but not with"),
        ({"precomputed"}, "but not with"),
    ],
    "device": [({"histograms", "precomputed", *CODE, *NOT_NUMBERS}, "does not run on device")],
}


def changed(model, **params):
    """Return a clone with these parameters, which a SearchCV leaves to its estimator."""
    model = clone(model)
    getattr(model, "estimator", model).set_params(**params)
    return model


def values(model, data):
    return getattr(model, "decision_function", model.predict)(data)


def assert_same(model, other, data, atol=1e-5):
    np.testing.assert_allclose(values(other, data), values(model, data), atol=atol)


def weights(model, data, _):
    """A weight is a number of copies."""
    rows = np.repeat(np.arange(45), REPEATS)
    copies = (
        [data[i] for i in rows] if isinstance(data, list) else getattr(data, "iloc", data)[rows]
    )
    stored = model.kernel == "precomputed"
    weighted, repeated, is_search = clone(model), clone(model), hasattr(model, "cv")
    if is_search:  # a row's copies must share its fold
        weighted.set_params(cv=PredefinedSplit(FOLDS))
        repeated.set_params(cv=PredefinedSplit(FOLDS[rows]))
    weighted.fit(data, y, REPEATS)
    repeated.fit(copies[:, rows] if stored else copies, y[rows])
    expected = values(repeated, data[:, rows] if stored else data)
    np.testing.assert_allclose(values(weighted, data), expected, atol=1e-5)
    if is_search:
        scores = (search.cv_results_["mean_test_score"] for search in (weighted, repeated))
        np.testing.assert_allclose(*scores, atol=1e-5)


def probabilities(model, data, _):
    calibrated = changed(model, probability=True, random_state=0).fit(data, y)
    np.testing.assert_allclose(calibrated.predict_proba(data).sum(axis=1), 1)
    assert_same(model, calibrated, data)


def warm_start(model, data, _):
    warm = changed(model, warm_start=True).fit(data, y[::-1], REPEATS + 1)
    assert_same(model, warm.fit(data, y), data)


def checkpoint(model, data, folder):
    for _ in range(2):
        assert_same(model, clone(model).fit(data, y, checkpoint=folder / "state"), data)


def files(model, data, folder):
    has_code = isinstance(model.kernel, PairFunction) or model.kernel is rbf_kernel
    with warnings.catch_warnings(action="ignore" if has_code else "error"):
        mercer.save(model, folder / "model")
    loaded = mercer.load(folder / "model", kernel=model.kernel if has_code else None)
    assert_same(model, loaded, data, atol=0)
    assert_same(model, pickle.loads(pickle.dumps(model)), data, atol=0)


def onnx(model, data, _):
    session = InferenceSession(to_onnx(model).SerializeToString())
    output = "decision_function" if hasattr(model, "decision_function") else "predict"
    found = session.run([output], {"X": X})[0]
    np.testing.assert_allclose(found, values(model, data), atol=1e-9)


def libsvm(model, data, folder):
    save_libsvm_model(model, folder / "model")
    loaded = load_libsvm_model(folder / "model", n_features=data.shape[1])
    if is_classifier(model):
        loaded.set_params(decision_function_shape="ovo")
    assert_same(model, loaded, data, atol=1e-9)


def cluster(model, data, client):
    assert_same(model, mercer.distributed.fit(clone(model), data, y, client=client), data)


def shards(model, data, client):
    if isinstance(data, pd.DataFrame):
        parts = dd.from_pandas(data, npartitions=2)
    elif isinstance(data, list):
        parts = da.from_array(np.array(data, object), chunks=25)
    else:
        parts = da.from_array(data, chunks=(25, -1), asarray=False)
    assert_same(model, mercer.distributed.fit(clone(model), parts, y, client=client), data)


def device(model, data, _):
    assert_same(model, changed(model, device="torch:cpu").fit(data, y), data)


@cache
def fitted(estimator, kind):
    kernel, data = INPUTS[kind]
    model = changed(ESTIMATORS[estimator], kernel=kernel, tol=1e-8)
    if estimator in SEARCHES and kernel in ("rbf", "poly"):
        if estimator == "SearchCV":
            model.param_grid["gamma"] = [0.1, 0.5]
        else:
            model.gammas = [0.1, 0.5]
    if estimator in ("ovo", "NuSVC", "SVCCV", "SearchCV"):
        model = changed(model, decision_function_shape="ovo")  # votes would jump at a value of zero
    return model.fit(data, y)


ON_CLUSTER = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]
MARKS = {cluster: ON_CLUSTER, shards: ON_CLUSTER, device: [pytest.mark.torch]}
CASES = [
    pytest.param(feature, estimator, marks=MARKS.get(feature, ()))
    for feature in (weights, probabilities, warm_start, checkpoint, files, onnx, libsvm, *MARKS)
    for estimator in ESTIMATORS
    if estimator not in WITHOUT.get(feature.__name__, ())
]


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize(("feature", "estimator"), CASES)
def test_it_works_or_is_refused_with_the_reason(feature, estimator, kind, request):
    model, data = fitted(estimator, kind), INPUTS[kind][1]
    assert model.certificate_.converged
    place = request.getfixturevalue("client" if feature in (cluster, shards) else "tmp_path")
    refusals = REFUSED.get(feature.__name__, [])
    if reasons := [reason for names, reason in refusals if names & {estimator, kind}]:
        with pytest.raises((ValueError, TypeError), match="|".join(reasons)):
            feature(model, data, place)
    else:
        feature(model, data, place)

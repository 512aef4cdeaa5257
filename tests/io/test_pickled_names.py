"""A pickle names no module of mercer's but `_pickles`, so that all the others are free to move."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mercer
from mercer import SVC, SVCCV, SVR, SVRCV, Conformal, MultiOutput, SearchCV, compress, explain
from mercer.io import TableModel
from mercer.kernels import RBF, Columns, Matern, Spectrum

from samples import blobs

POINTS, LABELS = blobs(90)
X = pd.DataFrame(POINTS, columns=["a", "b"])
NUMBERS, THREE = X.a + X.b**2, np.arange(90) % 3
BOTH = pd.DataFrame({"one": LABELS, "other": THREE})
TABLE = X.assign(kind=np.array(["red", "green", "blue"])[THREE])
TEXTS = X.assign(text=[f"note {n} of {n % 7}" for n in range(90)])
MODELS = {
    "quantile": (mercer.QuantileSVR(), NUMBERS),
    "nystroem-svc": (mercer.NystroemSVC(n_components=8, probability=True), THREE),
    "nystroem-svr": (mercer.NystroemSVR(n_components=8), NUMBERS),
    "matern": (SVC(kernel=Matern()), THREE),
    "threshold": (SVCCV(Cs=[1], gammas=[1], threshold="f1"), LABELS),
    "per-column": (SVRCV(Cs=[1], gammas=[1], epsilons=[0.1], per_column=True), NUMBERS),
    "search": (SearchCV(SVC(), {"kernel": [RBF(), Matern()]}, threshold="f1"), LABELS),
    "intervals": (Conformal(SVR()), NUMBERS),
    "sets": (Conformal(SVC()), THREE),
    "p-values": (Conformal(mercer.OneClassSVM()), None),
    "multi-output": (MultiOutput(SVC()), BOTH),
    "multi-output-sets": (MultiOutput(Conformal(SVC())), BOTH),
}


def round_trip(thing):
    """Return the unpickled copy, having checked what it imports."""
    names = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    copy = Reader(io.BytesIO(pickle.dumps(thing))).load()
    assert {name for name in names if name.startswith("mercer")} <= {"mercer._pickles.new"}
    return copy


def check_explanation(found):
    copy = round_trip(found)
    assert vars(copy).keys() == vars(found).keys()
    np.testing.assert_array_equal(copy.values, found.values)
    pd.testing.assert_frame_equal(copy.select(0).examples(1), found.select(0).examples(1))


@pytest.mark.parametrize("in_table", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_and_its_explanation(name, in_table):
    (model, y), data = MODELS[name], TABLE if in_table else X
    model = round_trip(TableModel(model) if in_table else model).fit(data, y)
    expected = model.predict(data)
    np.testing.assert_array_equal(round_trip(model).predict(data), expected)
    check_explanation(explain(model, data[:3]))


@pytest.mark.parametrize("model", [SVC(), TableModel(SVR())])
def test_a_compressed_model(model):
    small = compress(round_trip(model).fit(X, LABELS), 3, X=X)
    np.testing.assert_array_equal(round_trip(small).predict(X), small.predict(X))
    assert round_trip(small.compression_).agreement == small.compression_.agreement
    round_trip([small.certificate_, *small.certificate_.subproblems])


def test_a_selected_explanation_of_a_pipeline():
    found = explain(make_pipeline(StandardScaler(), SVC()).fit(X, THREE), X[:3]).select()
    pd.testing.assert_frame_equal(round_trip(found).examples(1), found.examples(1))


def test_an_explanation_with_ngrams():
    kernel = Columns(RBF(), ["a", "b"]) + Columns(Spectrum(2), "text")
    found = explain(SVC(kernel=kernel).fit(TEXTS, LABELS), TEXTS[:3])
    check_explanation(found)
    assert round_trip(found).ngrams.is_by_ngram

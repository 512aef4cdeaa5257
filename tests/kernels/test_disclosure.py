"""A model keeps only what its kernel reads of the training rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import mercer
from mercer import SVC, SVR, Conformal, NystroemSVC
from mercer.kernels import (
    RBF,
    Columns,
    FeatureMap,
    Linear,
    MercerExpansion,
    PairFunction,
    Spectrum,
)

from samples import blobs

X, y = blobs(120)
SALARY, PATIENT = 123456.789, 987654321
FRAME = pd.DataFrame({"x0": X[:, 0], "name": "Ada Lovelace", "x1": X[:, 1], "salary": SALARY})
FRAME.index = pd.Index([PATIENT] * len(X))
ARRAY = FRAME[["x0", "salary", "x1"]].to_numpy()
BY_NAME, BY_POSITION = Columns(RBF(), ["x0", "x1"]), Columns(RBF(), [0, -1])
SECRETS = [b"Ada Lovelace", "Ada".encode("utf-32-le"), str(SALARY).encode(), str(PATIENT).encode()]
SECRETS += [np.array(SALARY).tobytes(), np.array(SALARY, ">f8").tobytes()]
SECRETS += [np.array(PATIENT).tobytes()]


def assert_discloses_nothing(model, folder):
    mercer.save(model, folder / "model")
    stored = (folder / "model").read_bytes() + pickle.dumps(model)
    assert [secret for secret in SECRETS if secret in stored] == []


@pytest.mark.parametrize(
    ("kernel", "rows"),
    [
        (BY_NAME, FRAME),
        (BY_NAME, pl.DataFrame(FRAME.to_dict("list"))),
        (Columns(Columns(RBF(), [0, 1]), ["x0", "x1", "salary"]) + 1e-9, FRAME),
        (Columns(RBF(), "x0") * Columns(RBF(), [2]), FRAME),
        (BY_POSITION, ARRAY),
        (BY_POSITION, ARRAY.tolist()),
        (BY_POSITION, sparse.csr_array(ARRAY)),
        (RBF([1, 0, 1]), ARRAY),
    ],
    ids=["names", "polars", "nested", "mixed", "array", "lists", "sparse", "zero gamma"],
)
def test_unread_columns_and_the_index_are_not_stored(kernel, rows, tmp_path):
    model = SVC(kernel=kernel, tol=1e-8).fit(rows, y)
    assert_discloses_nothing(model, tmp_path)
    expected = SVC(gamma=1, tol=1e-8).fit(X, y).decision_function(X)
    found = mercer.load(tmp_path / "model").decision_function(rows)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: NystroemSVC(kernel=BY_NAME, n_components=10).fit(FRAME, y),
        lambda: mercer.compress(SVC(kernel=BY_NAME).fit(FRAME, y), 5, X=FRAME),
        lambda: Conformal(SVR(kernel=BY_NAME)).fit(FRAME, X[:, 0]),
        lambda: mercer.SVCCV(kernel=BY_NAME, Cs=[1]).fit(FRAME, y),
        lambda: SVC(kernel=Spectrum(1)).fit(pd.Series(["ab", "bc"] * 60, FRAME.index), y),
    ],
    ids=["nystroem", "compressed", "conformal", "search", "texts"],
)
def test_nor_by_any_other_model(fit, tmp_path):
    assert_discloses_nothing(fit(), tmp_path)


def shared_letters(first, second):
    return len(set(first) & set(second))


def test_nor_by_what_only_a_pickle_holds():
    things = [
        FeatureMap(Columns(Linear(), ["x0"])).fit(FRAME),
        MercerExpansion(BY_NAME, 3).fit(FRAME),
        SVC(kernel=PairFunction(shared_letters)).fit(pd.Series(["ab", "bc"] * 60, FRAME.index), y),
    ]
    assert [secret for secret in SECRETS if secret in pickle.dumps(things)] == []


def test_python_code_that_is_given_a_table_still_sees_its_index():
    gram = RBF()(X)
    rows = pd.DataFrame({"unused": np.zeros(len(X))}, index=np.arange(len(X))[::-1])
    model = SVC(kernel=lambda A, B: gram[np.ix_(A.index, B.index)]).fit(rows, y[::-1])
    np.testing.assert_array_equal(model.predict(rows)[::-1], SVC(gamma=1).fit(X, y).predict(X))


def test_examples_show_only_the_columns_that_were_kept():
    model = SVC(kernel=BY_NAME).fit(FRAME, y)
    examples = mercer.explain(pickle.loads(pickle.dumps(model)), FRAME).examples(0)
    assert examples.columns.tolist() == ["contribution", "side", "class", "x0", "x1"]
    np.testing.assert_array_equal(examples[["x0", "x1"]], X[examples.index])

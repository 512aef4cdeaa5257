"""Data frames of other libraries give what those of pandas do."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mercer
from mercer import SVC, SVCCV
from mercer.kernels import RBF, Columns, Linear, PairFunction, RKHSFunction, Spectrum

from samples import blobs

X, y = blobs(60, width=3)
COLUMNS = {
    "a": X[:, 0],
    "b": X[:, 1],
    "c": X[:, 2],
    "text": ["ab" * (1 + n % 3) for n in range(60)],
}
NUMBERS = {name: COLUMNS[name] for name in "abc"}
KERNEL = Columns(RBF(), ["b", "a"]) + Columns(Spectrum(2), "text") + Columns(Linear(), [2])
pytestmark = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])


def reversed_columns(columns):
    return dict(reversed(columns.items()))


@pytest.mark.parametrize(
    "model", [SVC(kernel=KERNEL), SVCCV(kernel=KERNEL, Cs=[1])], ids=["", "cv"]
)
def test_columns_are_matched_by_name(frame, model, tmp_path):
    table = pd.DataFrame(COLUMNS)
    expected = SVC(kernel="precomputed").fit(KERNEL(table), y).decision_function(KERNEL(table))
    mercer.save(model.fit(frame(COLUMNS), y), tmp_path / "model")
    for fitted in (model, mercer.load(tmp_path / "model")):
        for query in (table, frame(COLUMNS), frame(reversed_columns(COLUMNS))):
            np.testing.assert_allclose(fitted.decision_function(query), expected, atol=1e-8)


def test_kernels_and_their_functions_match_by_name(frame):
    expected, other = KERNEL(pd.DataFrame(COLUMNS)), frame(reversed_columns(COLUMNS))
    np.testing.assert_allclose(KERNEL(other, frame(COLUMNS)), expected)
    function = RKHSFunction(KERNEL, frame(COLUMNS), np.ones(60))
    both = function + RKHSFunction(KERNEL, frame(COLUMNS), np.ones(60))
    np.testing.assert_allclose(both(other), 2 * expected.sum(axis=1))
    by_name = PairFunction(lambda x, z: x["a"] * z["a"])
    np.testing.assert_allclose(by_name(other), np.outer(X[:, 0], X[:, 0]))
    assert Linear().feature_names(frame(NUMBERS)) == ["a", "b", "c"]
    with pytest.raises(ValueError, match=r"finds no column 'text' among \['a', 'b', 'c'\]"):
        KERNEL(frame(NUMBERS))


def test_numbers_in_another_order_are_refused(frame):
    other = frame(reversed_columns(NUMBERS))
    with pytest.raises(ValueError, match="in the same order"):
        SVC().fit(pd.DataFrame(NUMBERS), y).predict(other)
    with pytest.raises(ValueError, match="in the same order"):
        RBF()(frame(NUMBERS), other)

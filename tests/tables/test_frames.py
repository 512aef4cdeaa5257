"""A table model reads polars' and pyarrow's frames as it reads pandas'."""

import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from mercer import SVC, SVR, OneClassSVM
from mercer.io import DataError, DataWarning, TableModel
from mercer.kernels import Normalized, Spectrum

ROWS = range(40)
CELLS = {
    "mass": [None if i == 3 else i * 7 % 11 + 0.5 for i in ROWS],
    "count": [None if i == 4 else i % 5 for i in ROWS],
    "price": [Decimal(1250 + i % 7) / 1000 for i in ROWS],
    "sold": [None if i == 5 else i % 3 == 0 for i in ROWS],
    "town": [None if i == 6 else ["Aix", "Pau", "Évry"][i % 3] for i in ROWS],
    "zip": [None if i == 7 else ["1000", "2000"][i % 2] for i in ROWS],
    "day": [None if i == 8 else date(2024, 1, 1) + timedelta(i % 9) for i in ROWS],
    "time": [None if i == 9 else datetime(2024, 1, 1, i % 24, tzinfo=UTC) for i in ROWS],
}
LABELS = ["yes" if i % 5 > 1 else "no" for i in ROWS]
PANDAS = pd.DataFrame(CELLS).astype({"zip": "category", "price": float})
POLARS = pl.DataFrame(CELLS).with_columns(
    pl.col("zip").cast(pl.Categorical), pl.col("time").dt.convert_time_zone("Asia/Tokyo")
)
ARROW = pa.table(CELLS | {"zip": pa.array(CELLS["zip"]).dictionary_encode()})
FRAMES = {"polars": POLARS, "pyarrow": ARROW, "batch": ARROW.to_batches()[0]}


@pytest.mark.parametrize("library", FRAMES)
@pytest.mark.parametrize(
    ("estimator", "methods"),
    [
        (
            SVC(probability=True, random_state=0),
            ["predict", "decision_function", "predict_proba", "predict_log_proba", "preprocess"],
        ),
        (OneClassSVM(), ["score_samples"]),
    ],
)
def test_columns_are_found_by_name_and_keep_their_types(library, estimator, methods):
    frame = FRAMES[library]
    expected = TableModel(estimator).fit(PANDAS, LABELS)
    model = TableModel(estimator).fit(frame, LABELS)
    assert model.columns_ == expected.columns_
    assert "zip=1000" in model.get_feature_names_out()
    backwards = frame.select(list(CELLS)[::-1])
    for method in methods:
        values = getattr(expected, method)(PANDAS)
        np.testing.assert_array_equal(getattr(expected, method)(backwards), values)
        np.testing.assert_array_equal(getattr(model, method)(PANDAS.iloc[:, ::-1]), values)
    with pytest.raises(DataError, match="has no column 'mass'"):
        model.predict(frame.select(list(CELLS)[1:]))


@pytest.mark.parametrize(
    "y",
    [
        pl.Series(LABELS),
        pl.Series(LABELS, dtype=pl.Enum(["yes", "no"])),
        pa.chunked_array([LABELS[:9], LABELS[9:]]),
        pa.array(LABELS).dictionary_encode(),
    ],
)
def test_the_target_may_be_their_series(y):
    model = TableModel(SVC(C=100)).fit(POLARS, y)
    assert model.predict(POLARS).tolist() == LABELS
    assert model.score(ARROW, y) == 1


def test_a_named_target_is_not_a_feature_and_may_not_be_empty():
    with pytest.warns(DataWarning, match="'price', because it is the target"):
        model = TableModel(SVR()).fit(POLARS, POLARS["price"])
    assert (model.target_.name, model.target_.mean) == ("price", pytest.approx(PANDAS.price.mean()))
    for name, row in (("count", 4), ("sold", 5), ("town", 6)):
        with pytest.raises(DataError, match=f"row {row}, column '{name}': the target is empty"):
            TableModel(SVC()).fit(POLARS.drop(name), POLARS[name])


def test_long_codes_beside_a_null_stay_distinct():
    table = pl.DataFrame({"code": [2**60, 2**60 + 1, None] * 4})
    model = TableModel(SVC(), kinds={"code": "category"}).fit(table, [0, 1, 2] * 4)
    assert model.columns_[0].categories == ("", str(2**60), str(2**60 + 1))


def test_a_series_is_one_column_and_a_lazy_frame_is_refused():
    model = TableModel(SVC(kernel=Normalized(Spectrum(2)))).fit(pl.Series("word", LABELS), LABELS)
    assert model.predict(POLARS.with_columns(word=pl.Series(LABELS))).tolist() == LABELS
    with pytest.raises(TypeError, match="LazyFrame: collect it"):
        model.predict(POLARS.lazy())


def test_polars_needs_no_pyarrow():
    script = """
import sys; sys.modules["pyarrow"] = None
import datetime, polars as pl
from mercer._tables.cells.names import as_table
frame = pl.DataFrame({"a": ["x", None], "b": [1, None], "c": [datetime.date.min, None]})
print(*(dtype.name for dtype in as_table(frame.cast({"a": pl.Categorical})).dtypes))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert done.stdout.split() == [b"category", b"Int64", b"datetime64[s]"]

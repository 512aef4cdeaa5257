"""Pictures of polars' and pyarrow's frames equal those of pandas'."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

from mercer import SVC, SVR, plot
from mercer.io import TableModel
from mercer.kernels import RBF, Columns

CELLS = dict(zip("abc", np.random.default_rng(0).normal(size=(3, 30)).tolist(), strict=True))
LIBRARIES = {
    "pandas": (pd.DataFrame, pd.Series),
    "polars": (pl.DataFrame, pl.Series),
    "pyarrow": (pa.table, lambda values: pa.chunked_array([values])),
}


def pixels(library, picture, estimator, options, in_table):
    frame, series = LIBRARIES[library]
    y = [2 * a if picture == "tube" else "up" if a > 0 else "down" for a in CELLS["a"]]
    model = (TableModel(estimator) if in_table else estimator).fit(frame(CELLS), series(y))
    X = frame(dict(reversed(CELLS.items())) if in_table else CELLS)
    figure = Figure((4, 3), dpi=50)
    getattr(plot, picture)(model, X, series(y), ax=figure.subplots(), **options)
    figure.savefig(buffer := io.BytesIO(), format="rgba")
    return buffer.getvalue()


@pytest.mark.parametrize("in_table", [False, True])
@pytest.mark.parametrize(
    ("picture", "estimator", "options"),
    [
        ("boundary", SVC(), {}),
        ("boundary", SVC(kernel=Columns(RBF(1), ["c", "a"])), {}),
        ("regions", SVC(), {"columns": ["c", "a"]}),
        ("tube", SVR(), {"column": "a"}),
        ("gram", SVC(), {}),
    ],
)
def test_the_picture_is_the_same(monkeypatch, picture, estimator, options, in_table):
    monkeypatch.setattr("mercer.plot._field.FINEST", 60)
    drawn = {name: pixels(name, picture, estimator, options, in_table) for name in LIBRARIES}
    assert [name for name in drawn if drawn[name] != drawn["pandas"]] == []

"""Prediction on a Dask collection, a partition at a time."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mercer._utils.messages import DataWarning
from mercer._utils.samples import count
from mercer._wrappers.table_model import TableModel
from mercer.distributed._cluster import dask, is_collection
from mercer.distributed._loading import whole_rows

METHODS = ("predict", "decision_function", "predict_proba", "predict_log_proba", "score_samples")


def predict(model: Any, X: Any, *, method: str = "predict") -> Any:
    """Return a model's predictions for a Dask array or DataFrame, as a lazy collection.

        labels = mercer.distributed.predict(model, X).compute()

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : Dask array or DataFrame
        The rows, with the columns that the model takes.
    method : str, default="predict"
        The model's method to apply to each partition: "predict", "decision_function", "predict_proba",
        "predict_log_proba" or "score_samples".

    Returns
    -------
    Dask array, Series or DataFrame
        The result, not yet computed. For a DataFrame it has X's index.
    """
    check_is_fitted(model)
    if method not in METHODS or not hasattr(model, method):
        offered = [name for name in METHODS if hasattr(model, name)]
        raise ValueError(f"method={method!r} is not one of this model's: {offered}.")
    if not is_collection(X):
        raise TypeError(
            f"X must be a Dask array or DataFrame; for a {type(X).__name__} use model.{method}."
        )
    X, shared = whole_rows(X), dask.delayed(model, traverse=False)  # one copy in the graph
    # One made-up row gives the output's type and width, and any complaint about the columns at once.
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        empty = np.asarray(getattr(model, method)(_made_up_row(model, X)))[:0]
    if hasattr(X, "map_partitions"):
        meta = _table(empty, dask.dataframe.utils.make_meta(X).index)
        return X.map_partitions(_on_table, shared, method, empty, meta=meta)
    chunks = (X.chunks[0], *((width,) for width in empty.shape[1:]))
    axes = {}
    if empty.ndim != X.ndim:
        axes = {"drop_axis": 1} if empty.ndim < X.ndim else {"new_axis": 1}
    return X.map_blocks(
        _on_rows, shared, method, empty, chunks=chunks, dtype=empty.dtype, meta=empty, **axes
    )


def _made_up_row(model: Any, X: Any) -> Any:
    if not hasattr(X, "map_partitions"):
        takes_text = getattr(getattr(model, "kernel_", None), "input_kind", "") == "strings"
        return np.ones((1, *X.shape[1:]), str if takes_text else X.dtype)
    if isinstance(model, TableModel) and X.ndim == 2:  # any text might be a bad number or date
        return pd.DataFrame(None, [0], X.columns)
    return dask.dataframe.utils.meta_nonempty(dask.dataframe.utils.make_meta(X)).iloc[:1].fillna(0)


def _on_rows(rows: Any, model: Any, method: str, empty: Any) -> Any:
    return getattr(model, method)(rows) if count(rows) else empty


def _on_table(table: Any, model: Any, method: str, empty: Any) -> Any:
    return _table(_on_rows(table, model, method, empty), table.index)


def _table(values: Any, index: Any) -> Any:
    return pd.Series(values, index) if values.ndim == 1 else pd.DataFrame(values, index)

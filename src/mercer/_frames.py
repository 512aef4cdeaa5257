"""Convert the data frames and series of other libraries, such as polars and pyarrow, to pandas."""

from types import ModuleType
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np


def as_pandas(data: Any) -> Any:
    """Return a frame or a series as pandas' own, with its dtypes, and anything else as it is."""
    if hasattr(data, "iloc") or isinstance(data, np.ndarray | list | tuple):
        return data
    import pandas as pd  # noqa: PLC0415 - only those with data frames pay for the import

    found = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(found, nw.LazyFrame):
        raise TypeError(f"Expected rows in memory, got a lazy {type(data).__name__}: collect it.")
    if isinstance(found, nw.Series):
        return pd.Series(_values(found, pd), name=found.name or None)
    if isinstance(found, nw.DataFrame):
        return pd.DataFrame({name: _values(found[name], pd) for name in found.columns})
    if hasattr(data, "__arrow_c_stream__"):  # such as pyarrow's RecordBatch
        return as_pandas(nw.from_arrow(data, backend="pyarrow"))
    return data


def _values(column: nw.Series[Any], pd: ModuleType) -> Any:
    """Narwhals' own `to_pandas` needs pyarrow, which polars does not install."""
    dtype = column.dtype
    if dtype == nw.Decimal:  # pyarrow's own cast is not correctly rounded
        return np.array(column.to_list(), np.float64)
    if dtype.is_float() or isinstance(dtype, nw.Date | nw.Datetime | nw.Duration):
        return column.to_numpy()
    if dtype.is_integer() or dtype == nw.Boolean:
        # With a null, NumPy would round long codes to floats.
        return pd.array(column.to_list()) if column.null_count() else column.to_numpy()
    cells = np.fromiter(column.to_list(), object, len(column))
    return pd.Categorical(cells) if isinstance(dtype, nw.Categorical | nw.Enum) else cells

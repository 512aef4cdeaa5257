"""Read the targets of a table as its estimator takes them: numbers or labels."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import column_or_1d

from mercer._arrays import Array
from mercer._messages import DataError
from mercer._samples import as_pandas
from mercer._tables.cells.reader import CellReader, is_numeric, text_of

MAX_CLASSES = 2000


def read_targets(
    y: Any, size: int, reader: CellReader, numbers: bool, several: bool
) -> tuple[list[str], list[Array]]:
    """Return the name and the values of each target."""
    columns = [(name_of(y), y)]
    if several:
        columns = [(text_of(name), column) for name, column in output_columns(y)]
    values = [read_target(as_column(column, size), reader, numbers) for _, column in columns]
    return [name for name, _ in columns], values


def read_target(column: Any, reader: CellReader, numbers: bool) -> Array:
    values: Array
    if numbers:
        empty = np.isnan(values := reader.numbers(column))
    elif is_numeric(column := pd.Series(np.asarray(column), column.index, name=column.name)):
        empty = pd.isna(values := column.to_numpy())
    else:
        empty = (values := reader.texts(column).astype(str)) == ""
    if empty.any():
        raise DataError(
            f"{reader.place(column, int(empty.argmax()))}: the target is empty. Drop such rows, or "
            "pass missing=[] if that is a label."
        )
    return values


def output_columns(y: Any) -> list[tuple[Any, Any]]:
    """Return each output's name or number, and its values."""
    if y is None:
        raise ValueError("MultiOutput requires y to be passed, but the target y is None.")
    y = y.toarray() if sparse.issparse(y) else as_pandas(y)
    y = y if hasattr(y, "iloc") else np.asarray(y)
    if y.ndim != 2 or not y.shape[1]:
        raise ValueError(f"y must have a column for each output. Got the shape {y.shape}.")
    return list(y.items() if hasattr(y, "iloc") else enumerate(y.T))


def check_class_count(classes: int) -> None:
    if classes > MAX_CLASSES:
        raise DataError(f"The target has {classes:,} classes, and the limit is {MAX_CLASSES:,}.")


def name_of(y: Any) -> str:
    return "" if getattr(y, "name", None) is None else text_of(y.name)


def target_columns(y: Any, size: int) -> list[Any]:
    """Return a Series for each target, as it was given."""
    if y is None:
        return []
    columns = [column for _, column in output_columns(y)] if np.ndim(y) == 2 else [y]
    return [as_column(column, size) for column in columns]


def copies_of(targets: list[Any], table: Any) -> list[str]:
    """Return the names of the columns that are a target itself."""
    named = ((name_of(y), y) for y in targets if name_of(y) in table)
    return [name for name, y in named if np.array_equal(table[name].astype(str), y.astype(str))]


def as_column(y: Any, size: int) -> Any:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = as_pandas(y)
    column = y if isinstance(y, pd.Series) else pd.Series(column_or_1d(y, warn=True))
    if len(column) != size:
        raise ValueError(f"X has {size} rows, and y has {len(column)}.")
    return column.rename("y") if column.name is None else column

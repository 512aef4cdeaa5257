"""Collections of samples: arrays, sparse matrices, plain lists, and the data frames of any library."""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from types import ModuleType
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array  # both are in its public API reference

from mercer._utils.arrays import EPSILON, Floats, Indices, Mask, Samples


class RemoteSamples(ABC):
    """Samples that are not in this process."""

    shape: tuple[int, ...]

    @abstractmethod
    def take(self, rows: Any) -> Samples:
        """Fetch these rows."""


def count(X: Samples) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take(X: Samples, rows: Indices | slice) -> Samples:
    if isinstance(X, np.ndarray):
        return X[rows]
    if sparse.issparse(X):
        return X.tocsr()[rows]
    if isinstance(X, list | tuple):
        return X[rows] if isinstance(rows, slice) else [X[row] for row in rows.tolist()]
    return X.take(rows) if isinstance(X, RemoteSamples) else _safe_indexing(X, rows)


def row_labels(*given: Any) -> Any:
    """Return the first pandas index, unless it only counts the rows. Steps may leave it only on y."""
    index = next((each.index for each in given if hasattr(each, "iloc")), None)
    is_plain = index is None or (index.name is None and np.array_equal(index, range(len(index))))
    return None if is_plain else index


def sample_rows(size: int, most: int) -> Indices:
    """Return all the rows, or a seeded sample of them in their order."""
    if size <= most:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).choice(size, most, replace=False))


def evenly_spaced(rows: Indices, most: int) -> Indices:
    return rows[:: rows.size // most + 1].copy()


def weighted_order(weights: Floats, random: np.random.Generator) -> Indices:
    """Draw every position without replacement, each time in proportion to the weights."""
    return np.argsort(-weights / random.exponential(size=weights.size), kind="stable")


def dense(X: Samples) -> Samples:
    return X.toarray() if sparse.issparse(X) else X


def is_table(X: Samples) -> bool:
    return hasattr(X, "columns")


def column_names(X: Samples) -> list[Any] | None:
    if not is_table(X):
        return None
    return list(nw.from_native(X).columns if _is_foreign(X) else X.columns)


def _is_foreign(X: Samples) -> bool:
    """Whether it is a data frame of another library than pandas, such as polars or Arrow."""
    return not hasattr(X, "iloc") and nw.dependencies.is_into_dataframe(X)


def in_order(X: Samples, names: list[Any] | None) -> Samples:
    """Return a table with these same columns in this order, and anything else as it is."""
    given = column_names(X)
    if not given or not names or given == names or Counter(given) != Counter(set(names)):
        return X
    return _named_columns(X, names)


def _named_columns(X: Samples, names: list[Any]) -> Samples:
    return nw.from_native(X)[:, names].to_native() if _is_foreign(X) else X[names]


def check_same_columns(first: list[Any] | None, second: list[Any] | None, kernel: Any) -> None:
    """A kernel on numbers pairs columns by position, so two tables must agree on their names."""
    if kernel.input_kind == "numbers" and first and second and first != second:
        raise ValueError(
            f"{kernel} was given the columns {first!s:.200} and {second!s:.200}; they must be "
            "the same, in the same order."
        )


def joined(*parts: Samples) -> Samples:
    """Return one collection after another."""
    if any(map(sparse.issparse, parts)):
        return sparse.vstack([sparse.csr_array(part) for part in parts], "csr")
    parts = tuple(map(as_pandas, parts))
    if all(hasattr(part, "iloc") for part in parts):
        return sys.modules["pandas"].concat(parts, ignore_index=True)
    if any(len(getattr(part, "shape", ())) == 2 for part in parts):
        return np.concatenate(parts)
    return [sample for part in parts for sample in part]


def stacked_points(parts: Sequence[Samples]) -> Samples:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    return joined(*parts) if len(parts) > 1 else parts[0]


def columns_of(X: Samples, columns: list[Any], owner: object) -> Samples:
    """Return the columns with these names, or at these positions, as a table of the same kind."""
    if isinstance(columns[0], str):
        if (names := column_names(X)) is None:
            raise ValueError(
                f"{owner} chooses columns by name, so it takes a DataFrame; got {type(X).__name__}."
            )
        if missing := [name for name in columns if name not in names]:
            raise ValueError(f"{owner} finds no column {missing[0]!r} among {names}.")
        return _named_columns(X, columns)
    if isinstance(X, list | tuple):
        X = np.array(X, object) if X else np.empty((0, max(map(abs, columns)) + 1))
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) != 2:
        raise ValueError(f"{owner} takes a table with one sample a row; got the shape {shape}.")
    if outside := [position for position in columns if not -shape[1] <= position < shape[1]]:
        raise ValueError(f"{owner} finds no column {outside[0]}: the input has {shape[1]} columns.")
    return _safe_indexing(X.tocsr() if sparse.issparse(X) else X, columns, axis=1)


def blanked(X: Samples, columns: Mask) -> Samples:
    """Return a table with zeros in these columns, or with empty texts where it has no numbers."""
    if not columns.any():
        return X
    if sparse.issparse(X):
        X = X.tocsr(copy=True)
        X.data[columns[X.indices]] = 0
        X.eliminate_zeros()
        return X
    if not is_table(X):
        return np.where(columns, np.zeros((), X.dtype), X)
    if _is_foreign(X):
        table = nw.from_native(X)
        kinds = compress(table.schema.items(), columns)
        blanks = {name: nw.lit(0.0 if kind.is_numeric() else "") for name, kind in kinds}
        return table.with_columns(**blanks).to_native()
    X = X.copy()
    for at in np.flatnonzero(columns).tolist():
        X.isetitem(at, [0.0 if X.dtypes.iloc[at].kind in "biuf" else ""] * len(X))
    return X


def as_strings(X: Samples, owner: object) -> list[str]:
    """Return a list of strings, from a list, an array, a Series or a table of one column."""
    expected = f"{type(owner).__name__} takes a list of strings"
    if isinstance(X, str):
        raise ValueError(f"{expected}, not one string: wrap it in a list.")
    if sparse.issparse(X) or not hasattr(X, "__len__"):
        raise ValueError(f"{expected}; got {type(X).__name__}.")
    X = as_pandas(X)
    if len(getattr(X, "shape", ())) == 2:
        if X.shape[1] != 1:
            raise ValueError(
                f"{expected}; got a table of {X.shape[1]} columns. Columns(kernel, name) picks one."
            )
        X = np.asarray(X)[:, 0]
    texts = X.tolist() if hasattr(X, "tolist") else list(X)
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(
                f"{expected}, but sample {row} is {text!r:.60} ({type(text).__name__})."
            )
    return texts


def as_numbers(X: Samples, owner: object) -> Any:
    """Return a C-ordered float64 array or a canonical CSR matrix, copying only where needed."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf" and X.shape[1] > 0:
        return np.ascontiguousarray(X, np.float64)
    if sparse.issparse(X) and (X.format, X.ndim, X.dtype) == ("csr", 2, np.float64) and X.shape[1]:
        return _canonical(X)
    try:
        unchecked = {"ensure_min_samples": 0, "ensure_all_finite": False}
        X = check_array(X, accept_sparse="csr", dtype=np.float64, order="C", **unchecked)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{type(owner).__name__} takes a matrix of numbers, one sample a row. {error}"
        ) from error
    return _canonical(X) if sparse.issparse(X) else X


def _canonical(X: Any) -> Any:
    # The loops trust these indices. A new object, because SciPy's check may alter the one it checks.
    X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
    X.check_format(full_check=True)
    if not X.has_canonical_format:
        # Two transpositions sort in linear time, unless the columns far outnumber the entries.
        X = X.tocsc().tocsr() if X.shape[1] < 10 * X.nnz else X.copy()
        X.sum_duplicates()
    return X


def mean_and_deviation(values: Floats, weights: Floats) -> tuple[Any, Any]:
    """Return the weighted mean and standard deviation along the last axis.

    A deviation that is only rounding error is 0.
    """
    # Dividing by a power of two is exact, and keeps the squares finite.
    size = np.ldexp(0.5, np.frexp(np.abs(values).max(axis=-1))[1])
    values = values / size[..., None]
    mean = np.average(values, -1, weights)
    spread = np.sqrt(np.average((values - mean[..., None]) ** 2, -1, weights))
    return mean * size, np.where(spread > 4 * EPSILON, spread, 0.0) * size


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

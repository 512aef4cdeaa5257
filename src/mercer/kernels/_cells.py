"""Read a table's columns as numbers or as categories, and place their cells along learnt curves."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mercer._utils.arrays import Floats, Indices, Samples
from mercer._utils.samples import as_pandas, dense, is_table

Column = Mapping[str, Any]  # as `Learned` describes it
MOST_SPARSE_COLUMNS = 10_000
_OF_NUMBERS = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")


class Categories(NamedTuple):
    texts: list[str]  # among which '' is no row's
    codes: Indices  # of each row among the texts, or -1 where it is empty


def as_cells(X: Samples) -> Samples:
    """Return a pandas DataFrame, or an array with one sample a row."""
    if sparse.issparse(X) and X.shape[1] > MOST_SPARSE_COLUMNS:
        raise ValueError(
            f"A learnt kernel is for tables, and takes up to {MOST_SPARSE_COLUMNS:,} sparse "
            f"columns. Got {X.shape[1]:,}: use the kernel 'rbf' or 'linear'."
        )
    if is_table(X):
        X = as_pandas(X)
    elif (X := np.asarray(cells := dense(X))).dtype.kind == "U":
        X = np.asarray(cells, object)  # in which a list's numbers stay numbers
    if X.ndim != 2 or not X.shape[1]:
        raise ValueError(
            f"A learnt kernel takes a table with one sample a row. Got the shape {X.shape}."
        )
    return X


def columns_in(X: Samples) -> list[Any]:
    """Return a vector or a Series for each column."""
    return [column for _, column in X.items()] if is_table(X := as_cells(X)) else list(X.T)


def holds_numbers(cells: Any) -> bool:
    if cells.dtype.kind in "biuf":
        return True
    import pandas as pd  # noqa: PLC0415 - only those with other cells pay for the import

    return bool(cells.dtype == object and pd.api.types.infer_dtype(cells) in _OF_NUMBERS)


def numbers_in(cells: Any, name: object) -> Floats:
    """Return NaN for an empty cell."""
    if cells.dtype.kind in "biuf" and isinstance(cells.dtype, np.dtype):
        values = np.asarray(cells, np.float64)
    else:
        import pandas as pd  # noqa: PLC0415

        if not (holds_numbers(cells) or pd.isna(cells).all()):
            raise ValueError(
                f"Column {name!r} held numbers in training, and now holds other cells."
            )
        values = pd.Series(cells, dtype=object).astype("Float64").to_numpy(float, na_value=np.nan)
    if (np.abs(values) > 1e150).any():
        raise ValueError(
            f"Column {name!r} contains infinity, or a value too large to compute with."
        )
    return values


def categories_in(cells: Any, name: object) -> Categories:
    import pandas as pd  # noqa: PLC0415

    from mercer._tables.cells.reader import text_of  # noqa: PLC0415

    if cells.dtype.kind in "Mmc":
        raise ValueError(
            f"Column {name!r} holds {cells.dtype}, and a learnt kernel takes real numbers and "
            "categories. mercer.io.TableModel reads dates."
        )
    codes, distinct = pd.factorize(cells.array if hasattr(cells, "iloc") else cells)
    texts = [*map(text_of, distinct.tolist())]
    return Categories(texts, np.where(np.array([*texts, ""], object)[codes] == "", -1, codes))


class Curves:
    """The columns' shapes, trends, levels' weights and levels' codes, end to end in one table.

    Each of a point's coordinates is the table's value at some *place*, which may lie between entries.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        curves = [
            (at, key)
            for key in ("shape", "trend", "level_weights")
            for at, column in enumerate(columns)
            if len(column[key]) > 1
        ]
        self.counts = [
            sum(k == key for _, k in curves) for key in ("shape", "trend", "level_weights")
        ]
        values = [columns[at][key] for at, key in curves]
        coded = [at for at, key in curves if key == "level_weights"]
        values += [range(len(columns[at]["level_weights"])) for at in coded]
        self.curves = curves + [(at, "codes") for at in coded]
        self.starts = np.cumsum([0, *map(len, values)])
        self.table = np.array([*(value for each in values for value in each), 0], np.float64)
        self._knots = [np.array(column["knots"], np.float64) for column in columns]
        self._levels = [
            np.array([*column["levels"], np.inf], np.float64)
            if column["knots"]
            else {text: at for at, text in enumerate(column["levels"])}
            for column in columns
        ]

    def places(self, cells: Sequence[Any]) -> Floats:
        """Return the (rows, coordinates) places of these columns' cells."""
        found = [self._places_in(at, column) for at, column in enumerate(cells)]
        places = np.empty((len(self.curves), len(cells[0])))
        for line, (at, key) in enumerate(self.curves):
            places[line] = found[at][key in ("level_weights", "codes")]
        return np.ascontiguousarray(places.T + self.starts[:-1])

    def _places_in(self, at: int, cells: Any) -> tuple[Any, Any]:
        """Return the cells' places among the knots, and among the levels."""
        column, knots, levels = self.columns[at], self._knots[at], self._levels[at]
        name, other = at if column["name"] is None else column["name"], len(column["levels"])
        if isinstance(levels, dict):
            texts, codes = categories_in(cells, name)
            return None, np.array([*(levels.get(text, other) for text in texts), other + 1])[codes]
        empty, level = np.isnan(values := numbers_in(cells, name)), None
        if column["level_weights"]:
            level = np.minimum(levels.searchsorted(values), other)
            level = np.where(levels[level] == values, level, other + empty)
        filled = np.where(empty, column["median"], values)
        return np.interp(filled, knots, np.arange(knots.size)), level


def looked_up(table: Floats, places: Floats) -> Floats:
    """Interpolate linearly in the table."""
    entries = places.astype(np.intp)
    return np.asarray(table[entries] + (places - entries) * np.diff(table)[entries])

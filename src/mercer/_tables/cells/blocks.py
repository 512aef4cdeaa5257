"""Read many columns of bare numbers at once. In a wide table, pandas' cost per column dominates."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from mercer._tables.cells.numbers import read_number
from mercer._tables.cells.reader import MISSING, CellReader, is_numeric, numbers_in
from mercer._utils.arrays import Array, Floats, spans

_BLOCK_CELLS = 2**15


def column_blocks(width: int, height: int) -> list[slice]:
    """Cut a table's columns into groups of a bounded number of cells."""
    return spans(width, max(_BLOCK_CELLS // max(height, 1), 1))


class NumberBlocks:
    """Those of the named columns that hold only finite numbers with no unit, and empty cells.

    Their values, and the decimal marks that the reader notes, are those of `CellReader.survey` and
    `CellReader.numbers`. A column that may need a notice or an error is left to these.
    """

    def __init__(self, table: Any, names: Iterable[str], reader: CellReader) -> None:
        self._reader = reader
        # For each column, its values under each decimal mark that it allows, or under None if the
        # mark makes no difference.
        self._readings: dict[str, dict[str | None, Floats]] = {}
        dtypes = dict(zip(table.columns.tolist(), table.dtypes.tolist(), strict=True))
        names = [name for name in names if not reader.units.get(name)]
        numeric = [name for name in names if is_numeric(dtypes[name])]
        worded = [name for name in names if types.is_string_dtype(dtypes[name])]
        if numeric and len(table):
            values = np.ascontiguousarray(table[numeric].to_numpy(np.float64, na_value=np.nan).T)
            for at in np.flatnonzero(~np.isinf(values).any(axis=1)):
                self._readings[numeric[at]] = {None: values[at]}
        if worded and len(table):
            cells = table[worded].to_numpy(object).T
            likely = [at for at, cell in enumerate(cells[:, 0]) if _may_be_number(cell)]
            for block in column_blocks(len(likely), len(table)):
                self._add_texts([worded[at] for at in likely[block]], cells[likely[block]])

    def __contains__(self, name: str) -> bool:
        return name in self._readings

    def numbers(self, name: str) -> Floats | None:
        """Return a column's values, NaN where empty, or None if the reader has to look at it."""
        readings = self._readings.get(name, {})
        values = readings.get(None if None in readings else self._reader.mark(name))
        return None if values is None else self._reader.without_markers(values)

    def _add_texts(self, names: list[str], block: Array) -> None:
        if types.infer_dtype(block.ravel()) != "string":
            return
        cells = self._reader.distinct(pd.Series(block.ravel(), dtype=object), valued=True)
        found, codes = numbers_in(cells.texts), cells.codes.reshape(block.shape)
        by_mark, present = {".": found.point[codes], ",": found.comma[codes]}, cells.present[codes]
        bare = found.fitting("")[codes]
        fits = {m: ((np.isfinite(v) & bare) == present).all(axis=1) for m, v in by_mark.items()}
        same = ((by_mark["."] == by_mark[","]) == present).all(axis=1)
        for at in np.flatnonzero((fits["."] | fits[","]) & present.any(axis=1)):
            marks = [mark for mark in by_mark if fits[mark][at]]
            if len(marks) == 1:
                self._reader.marks.setdefault(names[at], marks[0])
            self._readings[names[at]] = {None if same[at] else m: by_mark[m][at] for m in marks}


def _may_be_number(cell: Any) -> bool:
    """Judge by the first cell, so that columns of words and dates are not parsed in vain."""
    if not isinstance(cell, str):
        return pd.isna(cell) is True
    point, comma, unit = read_number(text := cell.strip())
    return not text or text in MISSING or not (unit or (math.isnan(point) and math.isnan(comma)))

"""Apply the learnt preprocessing to rows."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mercer._arrays import Floats, Indices, Samples
from mercer._tabular.cells import CellReader
from mercer._tabular.columns import (
    KIND_OF,
    CategoryColumn,
    Column,
    DateColumn,
    NumberColumn,
    TextColumn,
    feature_names,
    width_of,
)
from mercer._tabular.labels import loose_key
from mercer._tabular.messages import DataError, counted, listed, notice, place
from mercer._tabular.names import find_columns

WIDEST_DENSE = 512  # features made from categories; beyond that the matrix is sparse
_EXAMPLES = 3


def mention_filled(counts: Mapping[str, int]) -> None:
    if names := [name for name, count in counts.items() if count]:
        cells = counted(sum(counts.values()), "empty cell")
        notice(f"Filled {cells} in {listed(names)} with the median of the training rows.")


class Lookup:
    """Finds texts in a list: exactly, or failing that by a loose key that only one entry has."""

    def __init__(self, entries: Sequence[str]) -> None:
        self._exact = {entry: at for at, entry in enumerate(entries)}
        self._loose: dict[str | float, int] | None = None

    def find(self, text: str) -> int:
        """Return the position, or -1."""
        if text in self._exact:
            return self._exact[text]
        if self._loose is None:
            self._loose = {}
            for entry, at in self._exact.items():
                key = loose_key(entry)
                self._loose[key] = -1 if key in self._loose else at
        return self._loose.get(loose_key(text), -1)


def shared_mark(columns: Sequence[Column]) -> str | None:
    """Return the decimal mark of training, if the columns that showed one agree."""
    marks = {column.decimal for column in columns if isinstance(column, NumberColumn)} - {""}
    return marks.pop() if len(marks) == 1 else None


class Encoder:
    """Turns one table, whole or in parts, into the estimator's input, and counts what it mends.

    The input is a matrix with the features in the order of the columns. It is a list of strings
    for a kernel that takes strings, and a DataFrame of named features for one that takes objects.
    """

    def __init__(self, columns: Sequence[Column], input_kind: str, reader: CellReader) -> None:
        self._columns, self._input_kind, self.reader = columns, input_kind, reader
        self._shared_mark = shared_mark(columns)
        self._lookups = {
            column.name: Lookup(column.categories)
            for column in columns
            if isinstance(column, CategoryColumn)
        }
        self.filled, self.unseen = Counter[str](), Counter[str]()
        self._examples: dict[str, dict[str, None]] = {}

    def encode(self, table: Any) -> Samples:
        names = find_columns((column.name for column in self._columns), table)
        cells = [table[names[column.name]] for column in self._columns]
        for column, each in zip(self._columns, cells, strict=True):
            self.reader.survey(each, KIND_OF[type(column)])
        parts = [self._read(*pair) for pair in zip(self._columns, cells, strict=True)]
        if self._input_kind == "strings":
            return parts[0].tolist()
        if self._input_kind == "objects":
            return self._frame(parts)
        return self._matrix(parts)

    def report_unseen(self) -> None:
        for name, count in self.unseen.items():
            notice(
                f"Column {name!r} has {counted(count, 'cell')} with a category not seen in training, "
                f"such as {listed(self._examples[name])}. These match none of the known ones."
            )

    def report_filled(self) -> None:
        mention_filled(self.filled)

    def _read(self, column: Column, cells: Any) -> Any:
        if isinstance(column, CategoryColumn):
            return self._positions(column.name, cells)
        if isinstance(column, NumberColumn):
            mark = column.decimal or self._shared_mark
            return self._scaled(column, cells, self.reader.numbers(cells, column.unit, mark))
        if isinstance(column, DateColumn):
            return self._scaled(column, cells, self.reader.dates(cells, column.order or None))
        return self.reader.texts(cells)

    def _scaled(self, column: NumberColumn | DateColumn, cells: Any, values: Floats) -> Floats:
        if (empty := np.isnan(values)).any():
            if math.isnan(column.fill):
                where = place(cells, int(empty.argmax()))
                raise DataError(f"{where} is empty, and this model has no value to fill it with.")
            self.filled[column.name] += int(empty.sum())
        with np.errstate(over="ignore"):
            scaled = (np.where(empty, column.fill, values) - column.mean) / column.scale
        if (huge := np.abs(scaled) > 1e150).any():  # its square would overflow
            row = int(huge.argmax())
            raise DataError(f"{place(cells, row)}: {values[row]:g} is too large to compute with.")
        return scaled

    def _positions(self, name: str, cells: Any) -> Indices:
        distinct = self.reader.distinct(cells)
        positions = np.array([self._lookups[name].find(text) for text in distinct.texts], np.intp)
        for at in np.flatnonzero((positions < 0) & distinct.present & ((n := distinct.counts) > 0)):
            self.unseen[name] += int(n[at])
            if len(examples := self._examples.setdefault(name, {})) < _EXAMPLES:
                examples[distinct.texts[at]] = None
        return positions[distinct.codes]

    def _matrix(self, parts: list[Any]) -> Any:
        widths = [width_of(column) for column in self._columns]
        starts, size = np.cumsum([0, *widths]), len(parts[0])
        values, places = np.empty((size, len(parts))), np.empty((size, len(parts)), np.int32)
        for at, (column, part) in enumerate(zip(self._columns, parts, strict=True)):
            coded = isinstance(column, CategoryColumn)
            values[:, at] = part >= 0 if coded else part
            places[:, at] = starts[at] + (np.maximum(part, 0) if coded else 0)
        if starts[-1] == len(parts):
            return values
        rows = np.arange(size + 1) * len(parts)
        matrix = sparse.csr_array((values.ravel(), places.ravel(), rows), (size, starts[-1]))
        matrix.eliminate_zeros()
        return matrix.toarray() if starts[-1] - len(parts) <= WIDEST_DENSE else matrix

    def _frame(self, parts: list[Any]) -> Any:
        features = {}
        for column, part in zip(self._columns, parts, strict=True):
            if isinstance(column, CategoryColumn):
                for at, name in enumerate(feature_names(column)):
                    features[name] = (part == at).astype(np.float64)
            else:
                text = isinstance(column, TextColumn)
                features[column.name] = pd.Series(part, dtype=object if text else np.float64)
        return pd.DataFrame(features)

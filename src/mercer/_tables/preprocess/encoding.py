"""Apply the learnt preprocessing to rows."""

import functools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mercer._tables.cells.dates import in_century
from mercer._tables.cells.kinds import NumberBlocks, TypedTable
from mercer._tables.cells.names import Lookup, as_table, find_columns
from mercer._tables.cells.reader import SHORT_YEARS, CellReader, Distinct
from mercer._tables.preprocess.columns import (
    KIND_OF,
    UNSEEN,
    CategoryColumn,
    Column,
    DateColumn,
    NumberColumn,
    Preprocessing,
    TextColumn,
    feature_names,
    width_of,
)
from mercer._utils.arrays import Array, Floats, Indices, Mask, Samples
from mercer._utils.messages import DataError, counted, listed, notice

WIDEST_DENSE = 512  # features made from categories; beyond that the matrix is sparse
_EXAMPLES = 3


def mention_filled(counts: Mapping[str, int]) -> None:
    if names := [name for name, count in counts.items() if count]:
        cells = counted(sum(counts.values()), "empty cell")
        notice(f"Filled {cells} in {listed(names)} with the median of the training rows.")


def shared_mark(columns: Sequence[Column]) -> str | None:
    """Return the decimal mark of training, if the columns that showed one agree."""
    marks = {column.decimal for column in columns if isinstance(column, NumberColumn)} - {""}
    return marks.pop() if len(marks) == 1 else None


def _check_unit(column: NumberColumn, unit: str, values: Floats) -> None:
    """A unit may be left off, but 0.4 for 40% is another unit, which only the sizes show."""
    sizes, trained = np.abs(values[np.abs(values) > 0]), abs(column.fill) + column.scale
    if unit and column.unit:
        raise DataError(
            f"Column {column.name!r} is in {unit}, but was in {column.unit} in training."
        )
    if column.unit == "%" and sizes.size and sizes.mean() <= np.clip(1, trained / 50, trained / 10):
        raise DataError(
            f"Column {column.name!r} was in % in training, and has {sizes[0]:g}. "
            f"Write {100 * sizes[0]:g}% or {sizes[0]:g}%, whichever it means."
        )
    if unit == "%" and sizes.size and sizes.mean() > 10 * trained:
        raise DataError(f"Column {column.name!r} is in %, but had fractions in training.")


class Encoder:
    """Turns a table, whole or in parts, into the estimator's input. It counts empty and unseen cells.

    The input is a matrix with the features in the order of the columns. It is a list of strings
    for a kernel that takes strings, and a DataFrame of named features for one that takes objects. A
    learnt kernel gets a DataFrame of the columns themselves, neither scaled nor filled.
    """

    def __init__(self, columns: Sequence[Column], input_kind: str, reader: CellReader) -> None:
        self._columns, self._input_kind, self.reader = columns, input_kind, reader
        self._kinds = {column.name: KIND_OF[type(column)] for column in columns}
        self._shared_mark = shared_mark(columns)
        self._lookups = {
            column.name: Lookup(column.categories)
            for column in columns
            if isinstance(column, CategoryColumn)
        }
        self.filled, self.unseen = Counter[str](), Counter[str]()
        self._examples: dict[str, dict[str, None]] = {}

    def encode(self, table: Any) -> Samples:
        """Read a DataFrame's cells as those of training were read, and return their features."""
        names = find_columns(self._kinds, table)
        reader = self.reader
        bare = (c.name for c in self._columns if isinstance(c, NumberColumn) and not c.unit)
        blocks = NumberBlocks(table, (names[name] for name in bare), reader)
        cells = functools.cache(lambda name: table[names[name]])
        for name, kind in self._kinds.items():
            if names[name] not in blocks:
                reader.survey(cells(name), kind)
        numbers, texts, dropped_units = {}, {}, table.attrs.get("units", {})
        for column in self._columns:
            name = column.name
            if isinstance(column, NumberColumn):
                if (values := blocks.numbers(names[name])) is None:
                    mark = column.decimal or self._shared_mark
                    values = reader.numbers(cells(name), column.unit, mark)
                unit = reader.units.get(names[name]) or dropped_units.get(names[name], "")
                numbers[name] = values
                if unit != column.unit:
                    _check_unit(column, unit, values)
            elif isinstance(column, DateColumn):
                numbers[name] = reader.dates(cells(name), column.order or None, column.first_year)
                if dropped_units.get(names[name]) == SHORT_YEARS:
                    numbers[name] = in_century(numbers[name], column.first_year)
            else:
                texts[name] = reader.distinct(cells(name))
        return self.features(TypedTable(table, self._kinds, numbers, texts))

    def features(self, table: TypedTable, seen: Indices | None = None) -> Samples:
        """`seen` gives the training rows of a split. A category that they lack matches none."""
        with np.errstate(over="ignore"):
            parts = [self._part(column, table, seen) for column in self._columns]
        if self._input_kind == "strings":
            return parts[0].tolist()
        if self._input_kind in ("objects", "cells"):
            return self._frame(parts)
        return self._matrix(parts)

    def report_unseen(self) -> None:
        for name, count in self.unseen.items():
            notice(
                f"Column {name!r} has {counted(count, 'cell')} with a category not seen in training, "
                f"such as {listed(self._examples[name])}. These match none of the known ones."
            )

    def _part(self, column: Column, table: TypedTable, seen: Indices | None) -> Any:
        if isinstance(column, NumberColumn | DateColumn):
            return self._scaled(column, table)
        if not isinstance(column, CategoryColumn):
            return table.strings(column.name)
        positions = self._positions(column.name, table.texts[column.name])
        if seen is None:
            return positions
        known = np.bincount(positions[seen] + 1, minlength=len(column.categories) + 1) > 0
        return np.where(known[positions + 1], positions, self._lookups[column.name].find(UNSEEN))

    def _scaled(self, column: NumberColumn | DateColumn, table: TypedTable) -> Floats:
        def where(rows: Mask) -> str:
            name = find_columns([column.name], table.cells)[column.name]
            return self.reader.place(table.cells[name], int(rows.argmax()))

        values = table.numbers[column.name]
        if self._input_kind == "cells":  # whose kernel checks their sizes
            return values
        if empties := int(np.count_nonzero(empty := np.isnan(values))):
            if math.isnan(column.fill):
                raise DataError(
                    f"{where(empty)} is empty, and this model has no value to fill it with."
                )
            self.filled[column.name] += empties
            values = np.where(empty, column.fill, values)
        scaled = (values - column.mean) / column.scale
        if np.count_nonzero(huge := np.abs(scaled) > 1e150):  # its square would overflow
            raise DataError(f"{where(huge)}: {values[huge][0]:g} is too large to compute with.")
        return scaled

    def _positions(self, name: str, distinct: Distinct) -> Indices:
        lookup, positions = self._lookups[name], np.full(len(distinct.texts), -1, np.intp)
        for at, count in enumerate(distinct.counts.tolist()):
            text = distinct.texts[at]
            positions[at] = found = lookup.find(text) if count else -1
            if found < 0 and text and count:
                self.unseen[name] += count
                if len(examples := self._examples.setdefault(name, {})) < _EXAMPLES:
                    examples[text] = None
        if positions.min(initial=0) < 0:
            positions[positions < 0] = lookup.find(UNSEEN)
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
            if isinstance(column, CategoryColumn) and self._input_kind == "cells":
                features[column.name] = _categorical(column, part)
            elif isinstance(column, CategoryColumn):
                for at, name in enumerate(feature_names(column)):
                    features[name] = (part == at).astype(np.float64)
            else:
                is_text = isinstance(column, TextColumn)
                features[column.name] = pd.Series(part, dtype=object) if is_text else part
        return pd.DataFrame(features)


def _categorical(column: CategoryColumn, positions: Indices) -> Any:
    codes = np.where(positions < 0, len(column.categories), positions)
    return pd.Categorical.from_codes(codes, dtype=_dtype_of(column), validate=False)


@functools.lru_cache(256)  # making one takes longer than predicting a row
def _dtype_of(column: CategoryColumn) -> Any:
    return pd.CategoricalDtype(pd.Index([*column.categories, UNSEEN], object).unique())


@dataclass(frozen=True, eq=False)
class TableStep:
    """A table's learnt preprocessing, as a fitted transformer."""

    preprocessing: Preprocessing
    input_kind: str  # that the kernel takes
    decimal: str | None
    date_order: str | None
    missing: Collection[str] | None

    def reader(self) -> CellReader:
        return CellReader(self.decimal, self.date_order, self.missing)

    def transform(self, X: Any) -> Samples:
        if not self.preprocessing.names:  # it was fitted on a sparse matrix
            return X
        encoder = Encoder(self.preprocessing.columns, self.input_kind, self.reader())
        features = encoder.encode(as_table(X, self.preprocessing.names))
        encoder.report_unseen()
        return features

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        return np.array([name for each in self.features for name in feature_names(each)], object)

    @property
    def features(self) -> tuple[Column, ...]:
        """The columns, as `transform` treats them. For a learnt kernel a category stays a text."""
        if self.input_kind != "cells":
            return self.preprocessing.columns
        return tuple(map(_as_it_is, self.preprocessing.columns))


def _as_it_is(column: Column) -> Column:
    if isinstance(column, NumberColumn | DateColumn):
        return replace(column, mean=0.0, scale=1.0)
    return TextColumn(column.name) if isinstance(column, CategoryColumn) else column

"""Learn each column's preprocessing from the training rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mercer._tables.cells.dates import century_around
from mercer._tables.cells.kinds import TypedTable, column_blocks, read_columns
from mercer._tables.cells.names import Lookup, merge_spellings
from mercer._tables.cells.reader import CellReader, Distinct
from mercer._tables.preprocess.columns import (
    UNSEEN,
    CategoryColumn,
    Column,
    DateColumn,
    NumberColumn,
    Preprocessing,
    Target,
    TextColumn,
)
from mercer._tables.preprocess.selection import (
    Selection,
    for_kernel,
    report_ignored,
    select_columns,
    with_constants,
)
from mercer._utils.arrays import Floats, Indices, Mask
from mercer._utils.messages import DataError, how_to_ignore
from mercer._utils.samples import mean_and_deviation

MAX_CATEGORIES = 100_000


def read_features(
    X: Any,
    ys: list[Any],
    rows: Indices,
    reader: CellReader,
    given: Mapping[str, str],
    adapt: Callable[[TypedTable, Selection], tuple[Selection, str]],
    one_class: bool,
) -> tuple[Preprocessing, TypedTable]:
    """Read a table, and decide its columns and their categories by these rows.

    `adapt` may change the selection, and says what kind of input the kernel takes for it.
    The columns' statistics come later.
    """
    table = read_columns(X, reader, given)
    selection = select_columns(table.take(rows), [y.iloc[rows] for y in ys])
    selection, input_kind = adapt(table, selection)
    if one_class:
        selection = with_constants(table, selection)
    selection = for_kernel(table.take(rows), selection, input_kind)
    table = _with_marks_as_categories(table, selection.used, reader)
    training = table.take(rows)
    columns = tuple(
        _describe(training, *each, reader, one_class) for each in selection.used.items()
    )
    report_ignored(table, selection)
    names = list(table.kinds)
    return Preprocessing(columns, dict(selection.ignored), names, len(names), Target("")), table


def _with_marks_as_categories(
    table: TypedTable, used: Mapping[str, str], reader: CellReader
) -> TypedTable:
    """Give texts to the columns that were read as numbers, and are used as categories."""
    texts = dict(table.texts)
    for name, kind in used.items():
        if kind == "category" and name not in texts:
            as_read = reader.distinct(pd.Series(table.numbers[name]))
            as_written = reader.distinct(table.cells[name])
            # Prediction looks up the cell as it is written, and "$5" would not find "5".
            lookup = Lookup(as_read.texts)
            found = all(lookup.find(text) >= 0 for text in as_written.texts)
            texts[name] = as_read if found else as_written
    return replace(table, texts=texts)


def _describe(
    table: TypedTable, name: str, kind: str, reader: CellReader, one_class: bool
) -> Column:
    """Return a column's categories or notation. `with_statistics` adds the rest."""
    if kind == "number":
        unit = reader.units.get(name) or table.cells.attrs.get("units", {}).get(name, "")
        return NumberColumn(name, 0, 0, 1, unit, reader.mark(name) or "")
    if kind == "date":
        order = reader.date_order or reader.orders.get(name, "")
        return DateColumn(name, 0, 0, 1, order, century_around(table.present(name)))
    if kind == "category":
        categories = _categories(name, table.texts[name], exact=name in table.given)
        # All zeros would be nearer to every row than a rare category is, and so less unusual.
        return CategoryColumn(name, (*categories, UNSEEN) if one_class else categories)
    return TextColumn(name)


def with_statistics(
    columns: Sequence[Column],
    table: TypedTable,
    rows: Indices,
    weights: Floats,
    scale: bool,
    centre: bool,
    keeps_counts: bool = False,
) -> tuple[Column, ...]:
    """Return the columns with the median, mean and scale of these rows, which have these weights."""
    numeric = [column for column in columns if isinstance(column, NumberColumn | DateColumn)]
    learnt: dict[str, Column] = {}
    for block in column_blocks(len(numeric), rows.size):
        values = np.array([table.numbers[column.name][rows] for column in numeric[block]])
        dated = np.array([isinstance(column, DateColumn) for column in numeric[block]])
        statistics = _statistics(values, weights, dated, scale, centre)
        if keeps_counts:
            statistics[~(dated | (values % 1 > 0).any(axis=1)), 2] = 1
        for column, (fill, mean, unit) in zip(numeric[block], statistics.tolist(), strict=True):
            learnt[column.name] = replace(column, fill=fill, mean=mean, scale=unit)
    return tuple(learnt.get(column.name, column) for column in columns)


def centre_and_scale(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return what standardises the values along the last axis. If nothing varies, the scale is 1."""
    mean, deviation = mean_and_deviation(values, weights)
    return mean, np.where(deviation > 0, deviation, 1.0)


def _statistics(values: Floats, weights: Floats, dated: Mask, scale: bool, centre: bool) -> Floats:
    """Return the fill, mean and scale of each row of `values`, which is a column of the table."""
    fills = _medians(values, weights)
    values = np.where(np.isnan(values), fills[:, None], values)
    means, scales = np.zeros(len(values)), np.ones(len(values))
    # Scaling a rare 0-or-1 flag would let it outweigh every other column.
    scaled = dated | ((values != 0) & (values != 1)).any(axis=1)
    if centre:
        means[scaled], scales[scaled] = centre_and_scale(values[scaled], weights)
    elif scale:
        largest = np.abs(values).max(axis=1)
        scales = np.where(largest > 0, largest, 1.0)
    return np.column_stack([fills, means, scales])


def _medians(values: Floats, weights: Floats) -> Floats:
    """Return each row's weighted lower median, leaving out NaN; 0 where there is nothing else."""
    order = np.argsort(values, axis=1)
    ordered = np.take_along_axis(values, order, axis=1)
    below = np.cumsum(np.where(np.isnan(ordered), 0, weights[order]), axis=1)
    middle = (2 * below >= below[:, -1:]).argmax(axis=1)
    medians: Floats = np.nan_to_num(ordered[np.arange(len(values)), middle])
    return medians


def _categories(name: str, cells: Distinct, exact: bool) -> tuple[str, ...]:
    if (size := len(set(cells.texts) - {""})) > MAX_CATEGORIES:
        raise DataError(
            f"Column {name!r} has {size:,} categories, and the limit is {MAX_CATEGORIES:,}."
            f"{how_to_ignore(name)}"
        )
    texts = cells.texts if exact else merge_spellings(name, cells)
    return tuple(sorted({texts[at] for at in np.flatnonzero(cells.counts)}))

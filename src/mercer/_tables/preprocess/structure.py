"""Find what ties a table's rows together: their order in time, or an identifier that repeats."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from mercer._folds.units import Units
from mercer._tables.cells.dates import days_of, read_dates
from mercer._tables.cells.kinds import ID_NAME, TypedTable
from mercer._tables.cells.reader import CellReader, is_numeric, numbers_in
from mercer._utils.arrays import Array, Floats, Indices

FEWEST_UNITS = 10  # groups or times; fewer are levels, in which new rows will fall too
MOSTLY = 0.9  # of a column's cells, which must hold a time
NEARLY_SORTED = 0.98  # the rank correlation of times and positions: a few rows may be out of place
UNIQUE = 0.98  # distinct values for each row, from which on a column only numbers the rows
GROUPS_OF_A_CLASS = 3  # one to hold out, and two to cross-validate on
_UNIX_SECONDS = 6.3e8, 2.5e9  # about the years 1990 to 2050
_PROBED = 20  # cells, which show whether an ignored column is worth reading


class Structure(NamedTuple):
    units: Units
    column: str | None = None


def numbered(kind: Literal["group", "time"], values: Any) -> Units:
    return Units(kind, np.unique(values, return_inverse=True)[1])


def find_structure(table: TypedTable, labels: Indices | None) -> Structure | None:
    """Return the times that order the rows, or else the groups. `labels` number any classes."""
    for name, times, _ in _time_columns(table):
        if _is_ordered(times):
            # An empty cell lies between its neighbours.
            units = numbered("time", pd.Series(times).ffill().bfill())
            if _can_go_forward(units, labels):
                return Structure(units, name)
    return find_groups(table, labels)


def find_groups(table: TypedTable, labels: Indices | None) -> Structure | None:
    found = [each for each in _identifiers(table) if _can_be_held_out(each.units, labels)]
    found.sort(key=lambda each: -each.units.size)
    enclosing = [each for each in found if _is_nested(found[0].units, each.units)]
    return enclosing[-1] if enclosing else None


def unordered_dates(table: TypedTable) -> Structure | None:
    """Return the first column of dates that does not order the rows. Empty cells come first."""
    for name, times, is_date in _time_columns(table):
        if is_date and not _is_ordered(times):
            return Structure(numbered("time", np.nan_to_num(times, nan=np.nanmin(times))), name)
    return None


def numbers_name_groups(name: str, values: Floats) -> bool:
    """Whether these values, none of them empty, are an identifier that repeats."""
    is_coded = ID_NAME.search(name) is not None and not (values % 1).any()
    return is_coded and FEWEST_UNITS <= np.unique(values).size < values.size


def _time_columns(table: TypedTable) -> Iterator[tuple[str, Floats, bool]]:
    """Yield each column of dates or Unix times, with its values and whether they are dates."""
    if isinstance(index := table.cells.index, pd.DatetimeIndex) and index.nunique() >= FEWEST_UNITS:
        yield str(index.name or "index"), days_of(index.to_series()), True
    for name, kind in table.kinds.items():
        if kind == "ignore":  # which is no feature, but ties the rows together all the same
            kind, values = _read_ignored(table.cells[name])
        elif name in table.numbers:
            values = table.numbers[name]
        else:
            continue
        is_date = kind == "date" or _are_packed_dates(values)
        if not is_date and not (_are_unix_times(values) and not ID_NAME.search(name)):
            continue
        known = values[~np.isnan(values)]
        if known.size >= MOSTLY * values.size and np.unique(known).size >= FEWEST_UNITS:
            yield name, values, is_date


def _read_ignored(column: Any) -> tuple[str, Floats]:
    """Read dates or numbers, with NaN for any other cell: an ignored column causes no error."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return "date", days_of(column)
    if is_numeric(column):
        return "number", column.to_numpy(float, na_value=np.nan)
    probe = [str(cell).strip() for cell in column.iloc[:_PROBED]]
    is_dated = not np.isnan(read_dates(probe)).all()
    if not (is_dated or _are_unix_times(numbers_in(probe).point)):
        return "number", np.full(len(column), np.nan)
    cells = CellReader().distinct(column.astype(str))
    if not is_dated:
        return "number", numbers_in(cells.texts).point[cells.codes]
    readings = [days[cells.codes] for days in read_dates(cells.texts)]  # day first, month first
    return "date", min(readings, key=lambda days: (np.isnan(days).sum(), not _is_ordered(days)))


def _are_unix_times(values: Floats) -> bool:
    least, most = np.fmin.reduce(values), np.fmax.reduce(values)
    first, last = _UNIX_SECONDS
    return any(first * unit <= least and most <= last * unit for unit in (1, 1000))


def _are_packed_dates(values: Floats) -> bool:
    """Whether they are like 20201231."""
    if not 1900_01_01 <= np.fmin.reduce(values) <= np.fmax.reduce(values) <= 2100_12_31:
        return False
    months, days = np.divmod(values[~np.isnan(values)] % 10_000, 100)
    return bool(np.isin(months, range(1, 13)).all() and np.isin(days, range(1, 32)).all())


def _is_ordered(times: Floats) -> bool:
    steps = np.diff(known := times[~np.isnan(times)])
    if (steps >= 0).all() or (steps <= 0).all():
        return True
    return bool(abs(spearmanr(known, np.arange(known.size)).statistic) >= NEARLY_SORTED)


def _can_go_forward(times: Units, labels: Indices | None) -> bool:
    """Whether the past and the future both have two classes, and these are not in runs of one."""
    if labels is None:
        return True
    is_past = times.codes < np.median(times.codes)
    is_sorted_by_class = np.count_nonzero(np.diff(labels)) < np.unique(labels).size
    return not is_sorted_by_class and all(
        np.unique(labels[s]).size > 1 for s in (is_past, ~is_past)
    )


def _identifiers(table: TypedTable) -> Iterator[Structure]:
    for name in filter(ID_NAME.search, table.kinds):
        codes, cells = pd.factorize(_cells_of(table, name))
        if (pd.to_numeric(cells, errors="coerce") % 1 > 0).any():
            continue  # a measurement, whatever its name
        # A row with an empty cell is a group of its own.
        units = numbered("group", np.where(codes < 0, -1 - np.arange(codes.size), codes))
        if cells.size >= FEWEST_UNITS and units.size < UNIQUE * codes.size:
            yield Structure(units, name)


def _cells_of(table: TypedTable, name: str) -> Array:
    """Return a column's values, with NaN where it is empty."""
    if name in table.numbers:
        return table.numbers[name]
    if name in table.texts:
        texts = table.strings(name)
    else:
        texts = CellReader().texts(table.cells[name].astype(str).where(table.cells[name].notna()))
    return np.asarray(pd.Series(texts).where(texts != ""))


def _can_be_held_out(groups: Units, labels: Indices | None) -> bool:
    """Whether no group has most of the rows, and two classes are spread over several groups."""
    if 2 * np.bincount(groups.codes).max() > groups.codes.size:
        return False
    if labels is None:
        return True
    spread = np.bincount(np.unique(labels * groups.size + groups.codes) // groups.size)
    return bool(np.count_nonzero(spread >= GROUPS_OF_A_CLASS) > 1)


def _is_nested(fine: Units, coarse: Units) -> bool:
    return np.unique(fine.codes * coarse.size + coarse.codes).size == fine.size

"""A line or a plane through the data, on which some columns vary and the others have their usual values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype
from scipy import sparse

from mercer._tables.cells.names import loose
from mercer._tables.preprocess.columns import CategoryColumn, DateColumn, feature_names, width_of
from mercer._utils.arrays import Floats, Samples, spans
from mercer._utils.samples import as_pandas, count, is_table, take
from mercer.kernels import Precomputed
from mercer.plot._canvas import AS_TYPED, matplotlib, short
from mercer.plot._subject import Subject, rounded


@dataclass(frozen=True)
class Axis:
    name: str
    is_date: bool = False

    def label(self, axis: Any) -> None:
        axis.set_label_text(short(self.name, 60), **AS_TYPED)
        if self.is_date:
            dates = matplotlib("dates")
            axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        elif axis.axis_name == "x" and np.abs(axis.get_data_interval()).max() >= 1e4:
            axis.set_major_locator(matplotlib("ticker").MaxNLocator(5))  # long numbers need room


@dataclass(frozen=True)
class View:
    coordinates: Floats  # (shown rows, axes)
    axes: list[Axis]
    values: Callable[[Floats], Floats]  # takes coordinates, and gives (functions, points)
    note: str = ""  # empty where the view leaves nothing out
    cost: float = 0  # the multiplications that one point takes


def view_of_rows(
    subject: Subject,
    coordinates: Floats,
    axes: list[Axis],
    rows_at: Callable[[Floats], Samples],
    note: str,
    width: int,
) -> View:
    def values(points: Floats) -> Floats:
        parts = spans(len(points), max(2**22 // width, 1))
        return np.hstack([subject.values(rows_at(points[part])) for part in parts])

    cost = count(subject.model.expansion.points) * (width + 20)
    return View(coordinates, axes, values, note, cost)


def section(subject: Subject, chosen: Sequence[Any]) -> View:
    """Return the slice along these columns, in the units that the caller's table has."""
    rows, kernel = as_pandas(take(subject.inputs, subject.shown)), subject.kernel
    if isinstance(kernel, Precomputed) or np.ndim(rows) != 2:
        raise ValueError(f"The input of {rounded(kernel)} has no columns to slice along.")
    width = np.shape(rows)[1]
    names: list[Any] = list(getattr(rows, "columns", range(width)))
    names, units, groups = _table_layout(subject.table.columns if subject.table else [], names)
    places = [_position(subject, names, each) for each in chosen]
    if len(set(places)) < len(places):
        raise ValueError(f"columns must be two different columns. Got {list(chosen)!r}.")
    frame = _telling_columns(rows, places, groups)
    for at in places:
        if not is_numeric_dtype(frame[at]):
            raise ValueError(
                f"Column {names[at]!r} does not hold numbers, so it cannot be an axis."
            )
    usual = {at: _usual(frame[at]) for at in frame}
    for group in groups:  # the median of each flag could leave none set
        commonest = frame.loc[:, group.start : group.stop - 1].sum().idxmax()
        usual |= {at: float(at == commonest) for at in frame if at in group}
    scales = np.array([getattr(units.get(at), "scale", 1.0) for at in places])
    means = np.array([getattr(units.get(at), "mean", 0.0) for at in places])

    def rows_at(points: Floats) -> Samples:
        cells = usual | dict(zip(places, ((points - means) / scales).T, strict=True))
        return subject.prepared(_shaped_like(rows, cells))

    titles = [names[at] if isinstance(names[at], str) else f"column {names[at]}" for at in places]
    axes = [*map(Axis, titles, (isinstance(units.get(at), DateColumn) for at in places))]
    all_numbers = not groups and all(map(is_numeric_dtype, frame.dtypes))
    held = "median" if all_numbers else "median or commonest value"
    note = f"A slice, with each other column at its {held}." if width > len(places) else ""
    coordinates = frame[places].to_numpy(float, na_value=np.nan) * scales + means
    return view_of_rows(subject, coordinates, axes, rows_at, note, frame.shape[1])


def _table_layout(
    columns: Sequence[Any], names: list[Any]
) -> tuple[list[Any], dict[int, Any], list[range]]:
    """Return each position's name, a table's plain columns by position, and its categories' positions.

    A category's flag has None for its name.
    """
    names, units, groups, start = list(names), {}, [], 0
    for column in columns:
        stop = start + width_of(column)
        if isinstance(column, CategoryColumn):
            names[start:stop] = [None] * (stop - start)
            groups.append(range(start, stop))
        else:
            names[start:stop], units[start] = feature_names(column), column
        start = stop
    return names, units, groups


def _telling_columns(rows: Samples, places: list[int], groups: list[range]) -> Any:
    """Return the columns by position, less those of a sparse matrix that stay zero on the slice."""
    if not sparse.issparse(rows):
        return pd.DataFrame(rows).set_axis(range(np.shape(rows)[1]), axis="columns").infer_objects()
    filled = np.bincount(rows.indices, minlength=rows.shape[1])
    commonest = [group[filled[group].argmax()] for group in groups]
    kept = sorted({*places, *commonest, *np.flatnonzero(2 * filled >= rows.shape[0]).tolist()})
    return pd.DataFrame(rows[:, kept].toarray(), columns=kept)


def _shaped_like(rows: Samples, cells: dict[int, Any]) -> Samples:
    """Return these columns, each a vector or one value, in the same kind of table as `rows`."""
    if is_table(rows):
        return pd.DataFrame(cells).set_axis(rows.columns, axis="columns")
    if not sparse.issparse(rows):
        return pd.DataFrame(cells).to_numpy()
    narrow = sparse.csr_array(pd.DataFrame(cells).to_numpy(float))
    spread = narrow.data, np.array(list(cells), np.int32)[narrow.indices], narrow.indptr
    return sparse.csr_array(spread, (narrow.shape[0], rows.shape[1]))


def _position(subject: Subject, names: list[Any], wanted: Any) -> int:
    """Find a column. A position counts the columns that the caller passed."""
    by_name = subject.table.names if subject.table else []
    given = by_name or names
    if isinstance(wanted, Integral):
        if not -len(given) <= int(wanted) < len(given):
            raise ValueError(f"There is no column {wanted}: X has {len(given)} columns.")
        if not by_name:
            return int(wanted) % len(names)
        wanted = given[int(wanted)]
    alike = [name for name in given if loose(name) == loose(wanted)]
    wanted = alike[0] if len(alike) == 1 else wanted
    if wanted is not None and wanted in names:
        return names.index(wanted)
    if subject.table and wanted in given:
        reason = subject.table.ignored.get(wanted, "it holds categories")
        raise ValueError(f"Column {wanted!r} cannot be an axis: {reason}.")
    raise ValueError(f"There is no column {wanted!r} among {given!r:.300}.")


def _usual(column: Any) -> Any:
    if is_numeric_dtype(column) and not is_bool_dtype(column):
        return column.median()
    return column.mode(dropna=False).iloc[0]

"""A line or a plane through the data: a slice along some columns, or else a projection.

On a slice, the other columns have their usual values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype
from scipy import linalg, sparse
from sklearn.utils.extmath import randomized_svd

from mercer._tables.cells.names import loose
from mercer._tables.preprocess.columns import CategoryColumn, DateColumn, feature_names, width_of
from mercer._utils.arrays import Floats, Samples, spans
from mercer._utils.samples import (
    as_numbers,
    as_pandas,
    column_names,
    count,
    dense,
    is_table,
    sample_rows,
    take,
)
from mercer.kernels import Precomputed
from mercer.kernels._base import needs_nonnegative
from mercer.kernels._cells import columns_in, holds_numbers
from mercer.plot._canvas import AS_TYPED, matplotlib, short
from mercer.plot._subject import Subject, rounded

WIDEST = 1000  # columns; beyond that a grid of dense rows costs too much
LANDMARKS = 500  # rows that span a plane in the kernel's own space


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


def _view_of_rows(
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
    return _view_of_rows(subject, coordinates, axes, rows_at, note, frame.shape[1])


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


def plane(subject: Subject, columns: Any) -> View:
    """Return the slice along two columns; with none named, all the data or a projection of it."""
    if columns is not None:
        if isinstance(columns, str) or np.shape(columns) != (2,):
            raise ValueError(f"columns must be two names or positions. Got {columns!r}.")
        return section(subject, list(columns))
    if (width := plain_width(subject)) in (1, 2):
        return section(subject, list(range(width)))
    matrix = _numbers(subject.features, subject)
    if matrix is not None and matrix.shape[1] > 1 and not needs_nonnegative(subject.kernel):
        return _principal_plane(subject, matrix)
    return _kernel_plane(subject)


def plain_width(subject: Subject) -> int:
    """Return the number of input columns if all are numbers, or else 0."""
    columns = subject.table.columns if subject.table else ()
    matrix = _numbers(subject.inputs, subject)
    coded = any(isinstance(column, CategoryColumn) for column in columns)
    return 0 if matrix is None or coded else int(matrix.shape[1])


def _numbers(X: Samples, subject: Subject) -> Any:
    """Return the shown rows as a dense matrix, or None if they are not a modest one."""
    if isinstance(subject.kernel, Precomputed) or subject.kernel.input_kind == "strings":
        return None
    # Cells are not scaled, so they have no principal plane.
    if subject.kernel.input_kind == "cells":
        columns = columns_in(take(X, subject.shown))
        if len(columns) > 2 or not all(map(holds_numbers, columns)):
            return None
    try:
        matrix = as_numbers(take(X, subject.shown), subject.kernel)
    except ValueError:
        return None
    return dense(matrix) if matrix.shape[1] <= WIDEST else None


def _principal_plane(subject: Subject, matrix: Floats) -> View:
    centred = matrix - (mean := matrix.mean(axis=0))
    padded = np.vstack([centred, np.zeros_like(mean)])  # so that one row still gives two axes
    _, sizes, directions = randomized_svd(padded, 2, random_state=0)
    names = column_names(subject.features)

    def rows_at(points: Floats) -> Samples:
        rows = mean + points @ directions
        return rows if names is None else pd.DataFrame(rows, columns=names)

    axes = _components("principal component", sizes**2, float(np.vdot(centred, centred)))
    note = f"Projected from {matrix.shape[1]:,} features onto their principal plane."
    return _view_of_rows(subject, centred @ directions.T, axes, rows_at, note, matrix.shape[1])


def _kernel_plane(subject: Subject) -> View:
    """In the kernel's own space each function is linear, so a plane there needs no new samples."""
    kernel, rows = subject.kernel, take(subject.features, subject.shown)
    chosen = sample_rows(subject.shown.size, LANDMARKS)
    if not isinstance(kernel, Precomputed):
        block = kernel(rows, take(rows, chosen))
    elif subject.is_training_data or (
        subject.model.training is None and subject.size == subject.model.n_features
    ):
        block = np.asarray(rows, float)[:, subject.shown[chosen]]
    else:
        raise ValueError(
            "A model with a precomputed kernel is drawn from its square training matrix."
        )
    block = block - block[chosen].mean(axis=0)
    block -= block.mean(axis=1, keepdims=True)
    sizes, vectors = linalg.eigh(block[chosen])
    sizes, vectors = np.r_[sizes[::-1], 0].clip(0), np.c_[vectors[:, ::-1], np.zeros(chosen.size)]
    real = sizes[:2] > 1e-10 * sizes[0]
    directions = vectors[:, :2] / np.sqrt(np.where(real, sizes[:2], np.inf))
    coordinates = block @ directions
    axes = _components("kernel component", sizes[:2], float(sizes.sum()))
    if subject.classes.size <= 2:
        return _across_boundary(subject, coordinates[:, 0], axes[0])
    values = subject.shown_values[:, chosen]
    mean = values.mean(axis=1, keepdims=True)
    slopes = (values - mean) @ directions
    note = "Projected onto the principal plane of the kernel's own space."
    return View(coordinates, axes, lambda points: mean + slopes @ points.T, note)


def _across_boundary(subject: Subject, heights: Floats, axis: Axis) -> View:
    """Make the one decision value an axis, so that each row keeps its side and its margin."""
    signed = subject.output.decision_values
    signs = signed(np.eye(len(subject.shown_values)))
    return View(
        np.column_stack([signed(subject.shown_values), heights]),
        [Axis("decision value"), axis],
        lambda points: np.outer(signs / (signs @ signs), points[:, 0]),
        "Projected onto a plane across the boundary, in the kernel's own space.",
    )


def _components(kind: str, variances: Floats, total: float) -> list[Axis]:
    shares = enumerate(variances / (total or 1), 1)
    return [Axis(f"{kind} {number} ({share:.0%} of the variance)") for number, share in shares]

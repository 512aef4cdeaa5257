"""Lines and planes through the data, on which a model of any number of columns can be drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from sklearn.utils.extmath import randomized_svd

from mercer._arrays import Floats, Samples, spans
from mercer._samples import as_numbers, is_table, take
from mercer._tabular.columns import CategoryColumn, DateColumn, feature_names, width_of
from mercer._tabular.names import loose
from mercer.kernels import Precomputed
from mercer.plot._canvas import AS_TYPED, short
from mercer.plot._subject import Subject, some_rows

WIDEST = 1000  # columns; beyond that a grid of dense rows costs too much
LANDMARKS = 500  # rows that span a plane in the kernel's own space


@dataclass(frozen=True)
class Axis:
    name: str
    is_date: bool = False

    def label(self, axis: Any) -> None:
        axis.set_label_text(short(self.name, 60), **AS_TYPED)
        if self.is_date:
            axis.axis_date()
            axis.get_major_locator().maxticks = dict.fromkeys(range(8), 7)


@dataclass(frozen=True)
class View:
    coordinates: Floats  # (shown rows, axes)
    axes: list[Axis]
    values: Callable[[Floats], Floats]  # takes coordinates, and gives (functions, points)
    note: str = ""  # empty where the view leaves nothing out
    cost: float = 0  # the multiplications that one point takes


def plane(subject: Subject, columns: Any) -> View:
    """Return the slice along two columns; with none named, all the data or a projection of it."""
    if columns is not None:
        if isinstance(columns, str) or np.shape(columns) != (2,):
            raise ValueError(f"columns must be two names or positions. Got {columns!r}.")
        return section(subject, list(columns))
    if (width := plain_width(subject)) in (1, 2):
        return section(subject, list(range(width)))
    matrix = _numbers(subject.features, subject)
    if matrix is not None and matrix.shape[1] > 1 and not subject.needs_positive:
        return _principal_plane(subject, matrix)
    return _kernel_plane(subject)


def plain_width(subject: Subject) -> int:
    """Return the number of input columns if all are numbers, or else 0."""
    columns = getattr(subject.table, "columns_", ())
    matrix = _numbers(subject.inputs, subject)
    coded = any(isinstance(column, CategoryColumn) for column in columns)
    return 0 if matrix is None or coded else int(matrix.shape[1])


def section(subject: Subject, chosen: Sequence[Any]) -> View:
    """Return the slice on which these columns vary, and each other one has its usual value."""
    rows = take(subject.inputs, subject.shown)
    stored = isinstance(subject.machine.kernel_, Precomputed)
    if stored or np.ndim(rows) != 2:
        raise ValueError(f"The input of {subject.machine.kernel_} has no columns to slice along.")
    frame = pd.DataFrame(rows.toarray() if sparse.issparse(rows) else rows)
    usual = [_usual(frame.iloc[:, at]) for at in range(frame.shape[1])]
    names, units, start = list(frame.columns), {}, 0
    for column in getattr(subject.table, "columns_", ()):
        span = slice(start, start := start + width_of(column))
        names[span] = feature_names(column)
        if isinstance(column, CategoryColumn):  # the median of each flag could leave none set
            names[span] = [None] * width_of(column)
            usual[span] = np.eye(1, width_of(column), frame.iloc[:, span].sum().argmax())[0]
        else:
            units[span.start] = column
    places = [_position(subject, names, each) for each in chosen]
    if len(set(places)) < len(places):
        raise ValueError(f"columns must be two different columns. Got {list(chosen)!r}.")
    for at in places:
        if not pd.api.types.is_numeric_dtype(frame.iloc[:, at]):
            raise ValueError(
                f"Column {names[at]!r} does not hold numbers, so it cannot be an axis."
            )
    scales = np.array([getattr(units.get(at), "scale", 1.0) for at in places])
    means = np.array([getattr(units.get(at), "mean", 0.0) for at in places])

    def rows_at(points: Floats) -> Samples:
        cells = dict(enumerate(usual)) | dict(
            zip(places, ((points - means) / scales).T, strict=True)
        )
        if is_table(rows):
            return subject.prepared(pd.DataFrame(cells).set_axis(frame.columns, axis="columns"))
        matrix = np.column_stack(np.broadcast_arrays(*cells.values()))
        return subject.prepared(sparse.csr_array(matrix) if sparse.issparse(rows) else matrix)

    axes = [
        Axis(
            names[at] if isinstance(names[at], str) else f"column {names[at]}",
            isinstance(units.get(at), DateColumn),
        )
        for at in places
    ]
    held = "median or commonest value" if None in names or plain_width(subject) == 0 else "median"
    note = f"A slice, with each other column at its {held}." if len(names) > len(places) else ""
    coordinates = frame.iloc[:, places].to_numpy(float, na_value=np.nan) * scales + means
    return _of_rows(subject, coordinates, axes, rows_at, note, len(names))


def _position(subject: Subject, names: list[Any], wanted: Any) -> int:
    """Find a column. A position counts the columns that the caller passed."""
    by_name = hasattr(subject.table, "feature_names_in_")
    given = subject.table.feature_names_in_.tolist() if by_name else names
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
    if wanted in given:
        reason = subject.table.ignored_.get(wanted, "it holds categories")
        raise ValueError(f"Column {wanted!r} cannot be an axis: {reason}.")
    raise ValueError(f"There is no column {wanted!r} among {given!r:.300}.")


def _usual(column: Any) -> Any:
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
        return column.median()
    return column.mode(dropna=False).iloc[0]


def _numbers(X: Samples, subject: Subject) -> Any:
    """Return the shown rows as a dense matrix, or None if they are not a modest one."""
    kernel = subject.machine.kernel_
    if isinstance(kernel, Precomputed) or (kernel.input_kind == "strings"):
        return None
    try:
        matrix = as_numbers(take(X, subject.shown), kernel)
    except ValueError:
        return None
    if matrix.shape[1] > WIDEST:
        return None
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _principal_plane(subject: Subject, matrix: Floats) -> View:
    centred = matrix - (mean := matrix.mean(axis=0))
    padded = np.vstack([centred, np.zeros_like(mean)])  # so that one row still gives two axes
    _, sizes, directions = randomized_svd(padded, 2, random_state=0)
    features = subject.features

    def rows_at(points: Floats) -> Samples:
        rows = mean + points @ directions
        return pd.DataFrame(rows, columns=features.columns) if is_table(features) else rows

    axes = _components("principal component", sizes**2, float(np.vdot(centred, centred)))
    note = f"Projected from {matrix.shape[1]:,} features onto their principal plane."
    return _of_rows(subject, centred @ directions.T, axes, rows_at, note, matrix.shape[1])


def _kernel_plane(subject: Subject) -> View:
    """In the kernel's own space each function is linear, so a plane there needs no new samples."""
    kernel, rows = subject.machine.kernel_, take(subject.features, subject.shown)
    chosen = some_rows(subject.shown.size, LANDMARKS)
    if not isinstance(kernel, Precomputed):
        block = kernel(rows, take(rows, chosen))
    elif subject.is_training_data:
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
    values = subject.shown_values[:, chosen]
    mean = values.mean(axis=1, keepdims=True)
    slopes = (values - mean) @ directions
    return View(
        block @ directions,
        _components("kernel principal component", sizes[:2], float(sizes.sum())),
        lambda points: mean + slopes @ points.T,
        "Projected onto the principal plane of the kernel's own space.",
    )


def _components(kind: str, variances: Floats, total: float) -> list[Axis]:
    shares = variances / (total or 1)
    return [
        Axis(f"{kind} {at + 1} ({share:.0%} of the variance)") for at, share in enumerate(shares)
    ]


def _of_rows(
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

    return View(coordinates, axes, values, note, subject.machine.support_.size * (width + 20))

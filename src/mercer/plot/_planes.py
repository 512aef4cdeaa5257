"""Choose a plane, and project onto one where no columns are named."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from mercer._tables.preprocess.columns import CategoryColumn
from mercer._utils.arrays import Floats, Samples
from mercer._utils.samples import as_numbers, column_names, dense, sample_rows, take
from mercer.kernels import Precomputed
from mercer.kernels._base import needs_nonnegative
from mercer.plot._slices import Axis, View, section, view_of_rows
from mercer.plot._subject import Subject

WIDEST = 1000  # columns; beyond that a grid of dense rows costs too much
LANDMARKS = 500  # rows that span a plane in the kernel's own space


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
    try:
        matrix = as_numbers(take(X, subject.shown), subject.kernel)
    except ValueError:
        return None
    if matrix.shape[1] > WIDEST:
        return None
    return dense(matrix)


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
    return view_of_rows(subject, centred @ directions.T, axes, rows_at, note, matrix.shape[1])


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

"""How like a model's points its held-out rows are, which new rows are then ranked among."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mercer._estimators.predictor import Output
from mercer._folds.splits import Split
from mercer._folds.units import comparable_cells, row_keys
from mercer._utils.arrays import Floats, Indices, Samples
from mercer._utils.samples import count, joined, take
from mercer.kernels import Linear, Precomputed
from mercer.kernels._base import redacted

EMPTY = 2.718281828  # stands for an empty cell, since NaN equals nothing
MOST_POINTS = 2**14  # that a row is compared with
MOST_LINEAR_POINTS = 2**11  # since a linear model's prediction meets none of them


def step_for(one: Output) -> int:
    expansion = one.model.expansion
    most = MOST_LINEAR_POINTS if type(expansion.kernel) is Linear else MOST_POINTS
    return max(-(-count(expansion.points) // most), 1)


def held_out_familiarity(one: Output, X: Samples, rows: Indices, folds: Sequence[Split]) -> Floats:
    """Return that of these rows of X. With folds, a row meets only its fold's training rows."""
    expansion, n_jobs = one.model.expansion, one.estimator.n_jobs
    cols = np.arange(0, count(expansion.points), step_for(one))
    if not folds:
        return expansion.familiarity(take(X, rows), n_jobs, cols)
    found, origins = np.zeros(count(X)), _rows_of_points(one, X)[cols]
    for train, test in folds:
        if (own := np.intersect1d(test, rows)).size:
            found[own] = expansion.familiarity(take(X, own), n_jobs, cols[np.isin(origins, train)])
    return found[rows]


def _rows_of_points(one: Output, X: Samples) -> Indices:
    """A model on components does not keep their rows, so those are looked for."""
    model = one.model
    if model.training is not None and model.training.shape[0] == count(X):
        return model.training.support
    points = model.expansion.points
    if isinstance(model.expansion.kernel, Precomputed):
        return np.asarray(points)
    keys = row_keys(_as_numbers(joined(points, redacted(model.expansion.kernel, X))))
    own, of_rows = np.split(keys, [count(points)])
    order = np.argsort(of_rows, kind="stable")
    return order.take(of_rows.searchsorted(own, sorter=order), mode="clip")


def _as_numbers(X: Samples) -> Any:
    matrix = comparable_cells(X)
    matrix = comparable_cells([*map(repr, X)]) if matrix is None else matrix
    return np.nan_to_num(matrix, nan=EMPTY) if isinstance(matrix, np.ndarray) else matrix

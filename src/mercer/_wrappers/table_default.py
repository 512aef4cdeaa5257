"""The estimator that a table gets where none is named, in Python and in the command."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.metrics import roc_auc_score

from mercer._estimators.base import BaseSVM
from mercer._estimators.nystroem import NystroemSVC, NystroemSVR
from mercer._estimators.predictor import Predicted, predictor_of
from mercer._estimators.svc import SVC
from mercer._estimators.svr import SVR
from mercer._folds.splits import Split, folds_of
from mercer._folds.units import each_row
from mercer._tables.preprocess.columns import (
    Column,
    NumberColumn,
    SparseColumns,
    TextColumn,
    feature_names,
)
from mercer._tables.preprocess.targets import labelled
from mercer._utils.arrays import Array, Floats
from mercer._utils.samples import count, sample_rows, take
from mercer._wrappers.table_training import TrainingTable
from mercer.kernels import RBF, Columns, Kernel, Normalized, Spectrum

MOST_EXACT, COMPONENTS = 100_000, 4000  # rows; beyond, a fit is on a basis of this many
MANY_NUMBERS, NEARLY_ALL = 60, 0.9  # columns, and their share, from which a plain RBF is tried too
TRIAL_FOLDS, TRIAL_ROWS, ENOUGH_HELD_OUT = 3, 3000, 500
CLEARLY = 0.97  # times a plain RBF's loss, which the costlier kernel must beat


def for_learned_kernel(classes: bool) -> dict[str, Any]:
    """Return the parameters for which the kernel's size is learnt."""
    loss = {"loss": "squared_hinge"} if classes else {"loss": "squared_epsilon_insensitive"}
    return {"kernel": "learned", **loss} | ({} if classes else {"epsilon": 0.0})


def default_estimator(
    columns: Sequence[Column],
    classes: bool,
    rows: int,
    table_for: Callable[[BaseSVM], TrainingTable],
) -> BaseSVM:
    exact, on_basis = (SVC, NystroemSVC) if classes else (SVR, NystroemSVR)
    if isinstance(columns[0], SparseColumns):
        return exact()
    if any(isinstance(column, TextColumn) for column in columns):
        return exact(kernel=with_text(columns, Normalized(Spectrum(3)), lambda n: RBF(1 / n)))
    learned = exact(**for_learned_kernel(classes), random_state=0)
    numbers = sum(isinstance(column, NumberColumn) for column in columns)
    if numbers >= max(MANY_NUMBERS, NEARLY_ALL * len(columns)):
        plain = [exact(), exact(C=10.0)]
        *losses, own = (_held_out_loss(table_for(each)) for each in (*plain, learned))
        if not own < CLEARLY * min(losses):
            return plain[int(np.argmin(losses))]
    # On a basis each pair of classes costs as much as a whole fit, so it pays only with more rows.
    if rows > MOST_EXACT and rows > MOST_EXACT * (_most_classes(table_for(learned)) - 1):
        return on_basis(n_components=COMPONENTS, **for_learned_kernel(classes), random_state=0)
    return learned


def _most_classes(table: TrainingTable) -> int:
    return max((classes.size for classes in table.classes), default=0)


def with_text(
    columns: Sequence[Column], on_text: Kernel, on_others: Callable[[int], Kernel] | None
) -> Kernel:
    """Add a kernel for each text, and one for all other columns, which is given their number."""
    if len(columns) == 1:
        return on_text
    texts = [column for column in columns if isinstance(column, TextColumn)]
    parts: list[Kernel] = [Columns(on_text, column.name) for column in texts]
    if (others := [column for column in columns if column not in texts]) and on_others:
        names = [name for column in others for name in feature_names(column)]
        parts.insert(0, Columns(on_others(len(others)), names))
    return sum(parts[1:], parts[0])


def _held_out_loss(table: TrainingTable) -> float:
    """Return the mean over a few folds and the targets, or infinity if the rows are too few."""
    losses, size = [], count(table.X)
    weights = np.ones(size) if table.weights is None else table.weights
    try:
        for train, test in _trial_splits(table, weights):
            features = take(table.fit(train, {}), test)
            predictor = predictor_of(table.model).replaced(steps=())
            found = predictor.evaluate(features, ["prediction", "scores"])
            for own, y in zip(found, table.targets, strict=True):
                rows, truth = labelled(y[test])
                scored = {name: values[rows] for name, values in own.items()}
                if rows.size:
                    losses.append(
                        _loss(scored, truth, weights[test][rows], is_regressor(table.model))
                    )
    except ValueError:  # such as a fold of one class. Any other fault is for the fit itself to say.
        return np.inf
    return float(np.mean(losses)) if losses else np.inf


def _trial_splits(table: TrainingTable, weights: Floats) -> list[Split]:
    rows = np.flatnonzero(weights)
    rows = rows[sample_rows(rows.size, TRIAL_ROWS * TRIAL_FOLDS // (TRIAL_FOLDS - 1))]
    labels = None if table.labels is None else table.labels[rows]
    folds = folds_of(each_row(rows.size), TRIAL_FOLDS, labels, 0)
    needed = -(-ENOUGH_HELD_OUT * TRIAL_FOLDS // rows.size)
    return [Split(rows[train], rows[test]) for train, test in folds[:needed]]


def _loss(found: Predicted, y: Array, weights: Floats, of_numbers: bool) -> float:
    if of_numbers:
        squares = np.average((found["prediction"] - y) ** 2, weights=weights)
        return float(np.sqrt(squares) / (y.std() or 1))
    if found["scores"].ndim == 1 and np.unique(y).size == 2:  # whose errors hide a rare class
        return float(1 - roc_auc_score(y, found["scores"], sample_weight=weights))
    return float(np.average(found["prediction"] != y, weights=weights))

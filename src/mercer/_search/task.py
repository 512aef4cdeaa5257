"""The data, folds and scoring of one search."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    LeaveOneOut,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)

from mercer._arrays import Floats, Indices, Samples
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of
from mercer._estimators.kernel_choice import given_kernel, named_kernel
from mercer._formulations.layout import Targets
from mercer._messages import counted, for_reader
from mercer._samples import take
from mercer._search.out_of_fold import NO_ROWS, reference_rows
from mercer._search.scoring import Scoring
from mercer.kernels import RBF, Kernel, Precomputed

Params = dict[str, Any]
KERNELS_WITH_GAMMA = ("rbf", "poly", "sigmoid")
FEWEST_HELD_OUT, MOST_HELD_OUT = 20, 20_000  # rows, of a `quick_split`


class Split(NamedTuple):
    train: Indices
    test: Indices


class OneOut(Sequence[Split]):
    """The splits of leave-one-out, made on request: together they are n x n."""

    def __init__(self, size: int) -> None:
        self._rows = np.arange(size)

    def __len__(self) -> int:
        return self._rows.size

    def __getitem__(self, row: int) -> Split:  # type: ignore[override]
        return Split(np.delete(self._rows, row), self._rows[[row]])


def is_count(cv: Any) -> bool:
    """Whether `cv` is a number of folds, or None for the default number."""
    return cv is None or isinstance(cv, int | np.integer)


def in_groups(cv: Any, stratified: bool) -> Any:
    """Return a splitter as it is, and for a number of folds or None one that keeps groups whole."""
    if not is_count(cv):
        return cv
    kind = StratifiedGroupKFold if stratified else GroupKFold
    return kind(5 if cv is None else cv, shuffle=True, random_state=0)


def make_splits(cv: Any, X: Samples, y: Any, groups: Any, targets: Targets) -> Sequence[Split]:
    if type(cv) is LeaveOneOut:
        return OneOut(targets.y.size)
    splitter = check_cv(cv, y, classifier=bool(targets.classes.size))
    if isinstance(splitter, StratifiedKFold) and targets.classes.size:
        _check_class_sizes(targets.classes.tolist(), np.bincount(targets.y), splitter.n_splits)
    rows = np.arange(targets.y.size)
    splits = [Split(rows[train], rows[test]) for train, test in splitter.split(X, y, groups)]
    if not splits or not all(split.train.size and split.test.size for split in splits):
        raise ValueError(f"cv={cv!r} must give at least one split, with rows on both its sides.")
    return splits


def quick_split(splits: Sequence[Split], size: int) -> Split:
    """Return the one split to use where there is no time for all: the last, with few test rows."""
    train, test = splits[len(splits) - 1]
    if test.size < FEWEST_HELD_OUT <= size // 5:  # such as one of leave-one-out
        test = np.sort(np.random.default_rng(0).permutation(size)[: size // 5])
        train = np.setdiff1d(np.arange(size), test)
    return Split(train, np.sort(np.random.default_rng(0).permutation(test)[:MOST_HELD_OUT]))


def _check_class_sizes(names: list[Any], sizes: Indices, folds: int) -> None:
    rarest = sizes.argmin()
    if sizes.max() < folds or np.count_nonzero(sizes > 1) < 2:
        raise ValueError(
            f"Class {names[rarest]!r} has only {counted(sizes[rarest], 'row')}, fewer than the "
            f"{folds} folds, so some folds cannot test it. "
            f"{for_reader('Use fewer folds', 'Add rows of it')}, or merge rare classes."
        )


@dataclass(frozen=True)
class Task:
    template: BaseSVM  # unfitted, with the parameters that are not searched
    X: Samples
    targets: Targets
    columns: dict[str, Any]  # the fields of a `Model` that describe X
    spread: float  # the target's standard deviation, or for classes the margin of 1
    splits: Sequence[Split]
    scoring: Scoring
    keeps: str | None = (
        None  # the method of a `DecisionRule` that gives what to keep of held-out values
    )
    needs_values: bool = False  # even where it takes more work than the score does
    widths: Floats | None = None  # for each fold, each column's factor of an RBF's gamma

    @cached_property
    def reference(self) -> Indices:
        """The rows at which a classifier's folds are compared with its final fit."""
        wanted = self.keeps and self.needs_values and self.targets.classes.size
        return reference_rows(self.targets.weights, len(self.splits)) if wanted else NO_ROWS

    def at_reference(self, estimator: BaseSVM) -> Floats | None:
        if not (self.keeps and self.reference.size):
            return None
        rule = getattr((model := model_of(estimator)).output, self.keeps)
        return model.expansion.values(take(self.X, self.reference), estimator.n_jobs, rule)

    def values_at(self, estimator: BaseSVM, rows: Indices) -> Floats:
        """Return a fitted estimator's one decision value at these rows, and NaN at the others."""
        values = np.full(self.targets.y.size, np.nan)
        values[rows] = model_of(estimator).decision_function(take(self.X, rows), estimator.n_jobs)
        return values

    def estimator(self, params: Params) -> BaseSVM:
        estimator = copy.copy(self.template)
        estimator.kernel = copy.copy(estimator.kernel)  # set_params changes a kernel in place
        return estimator.set_params(**copy.deepcopy(params) if "kernel" in params else params)

    def training_weights(self, fold: int) -> Floats:
        weights = self.targets.weights
        return weights * np.bincount(self.splits[fold].train, minlength=weights.size)

    def kernel(self, estimator: BaseSVM, fold: int) -> Kernel:
        if self.widths is not None:
            return RBF(estimator.gamma * self.widths[fold])
        given = given_kernel(estimator.kernel)
        return given or named_kernel(estimator, self.X, self.training_weights(fold))

    def kernel_varies(self, estimator: BaseSVM) -> bool:
        """Whether each fold has a kernel of its own."""
        by_variance = estimator.kernel in KERNELS_WITH_GAMMA and estimator.gamma == "scale"
        return by_variance or self.widths is not None

    def subsample(self, size: int, random: np.random.Generator) -> "Task | None":
        """Return the task on about `size` rows, with every class kept, if its folds survive that."""
        rows = self.targets.subsample(size, random)
        positions, splits = np.full(self.targets.y.size, -1), []
        positions[rows] = np.arange(rows.size)
        for fold in range(len(self.splits)):
            train, test = (kept[kept >= 0] for kept in map(positions.take, self.splits[fold]))
            if min(train.size, test.size) < 10:
                return None
            splits.append(Split(train, test))
        X, targets = take(self.X, rows), self.targets.take(rows)
        X = X[:, rows] if isinstance(given_kernel(self.template.kernel), Precomputed) else X
        scoring = self.scoring.on(rows)
        return replace(self, X=X, targets=targets, splits=splits, scoring=scoring, keeps=None)

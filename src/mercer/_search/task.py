"""The data, folds and scoring of one search."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import LeaveOneOut, StratifiedKFold, check_cv

from mercer._arrays import Array, Floats, Indices, Mask, Samples
from mercer._estimators.base import Machine
from mercer._estimators.kernel_choice import given_kernel, named_kernel
from mercer._search.scoring import Scoring
from mercer.kernels import Kernel

Params = dict[str, Any]
PATH_NAMES = ("C", "epsilon")  # the parameters that leave the kernel as it is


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


def make_splits(
    cv: Any, machine: Machine, X: Samples, y: Any, groups: Any, labels: Array
) -> Sequence[Split]:
    if type(cv) is LeaveOneOut:
        return OneOut(labels.size)
    splitter = check_cv(cv, y, classifier=is_classifier(machine))
    if isinstance(splitter, StratifiedKFold):
        _check_class_sizes(machine.classes_.tolist(), np.bincount(labels), splitter.n_splits)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # said above, with its name
        rows = np.arange(labels.size)
        splits = [Split(rows[train], rows[test]) for train, test in splitter.split(X, y, groups)]
    if not splits or not all(split.train.size and split.test.size for split in splits):
        raise ValueError(f"cv={cv!r} must give at least one split, with rows on both its sides.")
    return splits


def _check_class_sizes(names: list[Any], sizes: Indices, folds: int) -> None:
    rarest = sizes.argmin()
    if sizes[rarest] >= folds:
        return
    message = (
        f"Class {names[rarest]!r} has only {sizes[rarest]} row{'s' if sizes[rarest] > 1 else ''}, "
        f"fewer than the {folds} folds, so some folds cannot test it. Use fewer folds, or merge "
        "rare classes."
    )
    if sizes.max() < folds or np.count_nonzero(sizes > 1) < 2:
        raise ValueError(message)
    warnings.warn(message, stacklevel=6)


@dataclass(frozen=True)
class Task:
    template: Machine  # has the fixed parameters, and has seen the data's columns and classes
    X: Samples
    y: Array  # as the formulations take it
    weights: Floats
    spread: float  # the target's standard deviation, or for classes the margin of 1
    splits: Sequence[Split]
    scoring: Scoring
    included: Mask  # the rows in use: all, or a subsample

    def machine(self, params: Params) -> Machine:
        machine = copy.copy(self.template)
        machine.kernel = copy.copy(machine.kernel)  # set_params changes a kernel in place
        machine.set_params(**params)._check_parameters()
        return machine

    def split(self, fold: int) -> Split:
        train, test = self.splits[fold]
        return Split(train[self.included[train]], test[self.included[test]])

    def training_weights(self, fold: int) -> Floats:
        return self.weights * np.bincount(self.split(fold).train, minlength=self.weights.size)

    @cached_property
    def variables(self) -> Mask:
        return self.included & (self.weights > 0)

    def kernel(self, machine: Machine, fold: int) -> Kernel:
        given = given_kernel(machine.kernel)
        return given or named_kernel(machine, self.X, self.training_weights(fold))

    @staticmethod
    def kernel_varies(machine: Machine) -> bool:
        """Whether each fold has a kernel of its own."""
        return machine.kernel in ("rbf", "poly", "sigmoid") and machine.gamma == "scale"

    def subsample(self, size: int, random: Any) -> "Task | None":
        """Return the task on about `size` rows, with every class kept, if its folds survive that."""
        rows = random.permutation(np.flatnonzero(self.variables))
        strata = self.y[rows] if is_classifier(self.template) else np.zeros(rows.size, np.intp)
        included = np.zeros(self.weights.size, bool)
        for stratum in np.unique(strata):
            members = rows[strata == stratum]
            included[members[: max(members.size * size // rows.size, 10)]] = True
        smaller = replace(self, included=included)
        sides = (side.size for fold in range(len(self.splits)) for side in smaller.split(fold))
        return smaller if all(side >= 10 for side in sides) else None

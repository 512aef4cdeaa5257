"""The data, folds and scoring of one cross-validation."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import LEARNING
from mercer._estimators.inputs import checked_training_samples
from mercer._estimators.kernel_choice import chosen_kernel, given_kernel, learns_kernel
from mercer._folds.splits import Split
from mercer._loops.compile_clock import clock
from mercer._training.formulations.layout import Targets
from mercer._utils.arrays import Floats, Indices, Samples
from mercer._utils.samples import take
from mercer._validation.results import NO_ROWS, reference_rows
from mercer._validation.scoring import Scoring
from mercer._validation.steps import OF_A_STEP, FoldSteps, Params
from mercer.kernels import RBF, Kernel, Precomputed

KERNELS_WITH_GAMMA = ("rbf", "poly", "sigmoid")


@dataclass(frozen=True)
class Task:
    template: BaseSVM  # unfitted, with the parameters that are not searched
    X: Samples
    targets: Targets
    columns: dict[str, Any]  # the fields of a `Model` that describe X
    splits: Sequence[Split]
    scoring: Scoring | None = None  # None where only the held-out values are wanted
    spread: float = 1.0  # the target's standard deviation, or for classes the margin of 1
    keeps: str | None = None  # the method of a `DecisionRule` that gives the held-out values
    needs_values: bool = False  # even where it takes more work than the score does
    widths: Floats | None = None  # for each fold, each column's factor of an RBF's gamma
    steps: FoldSteps | None = None  # that have yet to turn X into features
    fitted_steps: Any = None  # the pipeline that has done so, for one fold

    @property
    def scores_models(self) -> bool:
        """Whether the scorer needs each fold's fitted estimator, and not just its predictions."""
        return self.scoring is not None and not self.scoring.direct

    @cached_property
    def reference(self) -> Indices:
        """The rows at which a classifier's folds are compared with its final fit."""
        wanted = self.keeps and self.needs_values and self.targets.classes.size
        return reference_rows(self.targets.weights, len(self.splits)) if wanted else NO_ROWS

    def on_features(self, params: Params, fold: int) -> "Task":
        """Return the task on what the steps make of the rows, for this setting and this fold."""
        if self.steps is None:
            return self
        pipeline, features = self.steps.on(params, fold, self.X, self.splits[fold])
        estimator = self.estimator(params)
        X, columns = checked_training_samples(estimator, given_kernel(estimator.kernel), features)
        return replace(self, X=X, columns=columns, steps=None, fitted_steps=pipeline)

    def estimator(self, params: Params) -> BaseSVM:
        own = {name: value for name, value in params.items() if not name.startswith(OF_A_STEP)}
        estimator = copy.copy(self.template)
        estimator.kernel = copy.copy(estimator.kernel)  # set_params changes a kernel in place
        return estimator.set_params(**copy.deepcopy(own) if "kernel" in own else own)

    def training_weights(self, fold: int) -> Floats:
        weights = self.targets.weights
        return weights * np.bincount(self.splits[fold].train, minlength=weights.size)

    def kernel(self, estimator: BaseSVM, fold: int, seconds: float = math.inf) -> Kernel:
        """Return the fold's kernel. One that is learnt takes a share of the seconds left."""
        if self.widths is not None:
            return RBF(estimator.gamma * self.widths[fold])
        targets = self.targets._replace(weights=self.training_weights(fold))
        if not learns_kernel(estimator):
            return chosen_kernel(estimator, self.X, targets)
        if (key := (fold, str(estimator.random_state))) not in self._learnt:
            deadline = clock() + LEARNING * seconds / len(self.splits)
            self._learnt[key] = chosen_kernel(estimator, self.X, targets, deadline)
        return self._learnt[key]

    @cached_property
    def _learnt(self) -> dict[tuple[int, str], Kernel]:
        return {}

    def kernel_varies(self, estimator: BaseSVM) -> bool:
        """Whether each fold has a kernel or features of its own."""
        by_variance = estimator.kernel in KERNELS_WITH_GAMMA and estimator.gamma == "scale"
        has_own = self.widths is not None or self.steps is not None
        return by_variance or has_own or learns_kernel(estimator)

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
        scoring, steps = self.scoring and self.scoring.on(rows), self.steps
        if steps is not None:
            steps = FoldSteps(steps.pipeline, None if steps.y is None else take(steps.y, rows))
        smaller = replace(self, X=X, targets=targets, splits=splits, keeps=None)
        return replace(smaller, scoring=scoring, steps=steps)

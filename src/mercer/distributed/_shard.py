"""A worker's rows of the training set."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor

from mercer._arrays import Array, Floats, Indices, Samples, sums_by
from mercer._estimators.base import BaseSVM
from mercer._estimators.inputs import checked_column, checked_training_samples, checked_weights
from mercer._estimators.kernel_choice import Moments, given_kernel, moments_of
from mercer._evaluators.base import KernelEvaluator
from mercer._samples import count, stacked_points, take
from mercer._training.checkpoint import fingerprint
from mercer.distributed._cluster import dask
from mercer.distributed._messages import ShardedProblem
from mercer.kernels._base import evaluator_for


class Summary(NamedTuple):
    columns: dict[str, Any]  # the fields of a `Model` that describe them
    labels: Array  # the classes here, or the mean target
    totals: Floats  # their weights
    moments: Moments | None


@dataclass
class Shard:
    rows: Indices  # their numbers in the whole data, in order
    X: Samples
    y: Array
    weights: Floats
    columns: dict[str, Any]
    _prepared: KernelEvaluator | None = field(default=None, init=False)

    @classmethod
    def checked(cls, estimator: BaseSVM, first: int, X: Samples, y: Any, weights: Any) -> "Shard":
        X, columns = checked_training_samples(estimator, given_kernel(estimator.kernel), X)
        size = count(X)
        weights = checked_weights(weights, size, may_be_zero=True)
        y = checked_column(estimator, y, size) if needs_target(estimator) else np.ones(size)
        return cls(first + np.arange(size), X, y, weights, columns)

    @classmethod
    def joined(cls, *parts: "Shard") -> "Shard":
        """Take parts whose rows follow one another."""
        names = "rows", "X", "y", "weights"
        own = {name: stacked_points([getattr(part, name) for part in parts]) for name in names}
        return cls(**own, columns=parts[0].columns)

    def part(self, at: Indices | slice) -> "Shard":
        return Shard(self.rows[at], take(self.X, at), self.y[at], self.weights[at], self.columns)

    @cached_property
    def digest(self) -> str:
        return fingerprint(self.X, self.y, self.weights)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prepared": None}

    def __sizeof__(self) -> int:
        """Tell Dask how costly it is to move, with its prepared copy, so that it stays in place."""
        return 2 * int(dask.sizeof.sizeof(self.X)) + 8 * self.weights.nbytes

    def prepared(self, problem: ShardedProblem) -> KernelEvaluator:
        if (evaluator := self._prepared) is None:  # a shard serves one fit, and so one kernel
            evaluator = self._prepared = evaluator_for(problem.kernel, self.X, problem.device)
        return evaluator

    def summary(self, estimator: BaseSVM) -> Summary:
        weights = self.weights
        if is_classifier(estimator):
            labels, positions = np.unique(self.y, return_inverse=True)
            totals = sums_by(positions, weights, labels.size)
        else:
            labels, totals = np.array([self.y.mean()]), weights.sum(keepdims=True)
        scaled = isinstance(estimator.kernel, str) and estimator.gamma == "scale" and weights.any()
        moments = moments_of(self.X, weights) if scaled else None
        return Summary(self.columns, labels, totals, moments)

    def fetch(self, names: tuple[str, ...], rows: Indices | None) -> list[Samples]:
        """Return the numbers of those rows that are here, and these attributes at them."""
        at = slice(None) if rows is None else np.flatnonzero(np.isin(self.rows, rows))
        return [take(getattr(self, name), at) for name in ("rows", *names)]

    def rows_to_start(self, problem: ShardedProblem, shares: Floats) -> Indices:
        """Return rows whose bounds make up these shares of each group's bounds here."""
        box = problem.on(self.rows, self.y, self.weights)[1]
        coef = np.zeros((1, box.samples.size))
        replace(box, totals=shares * box.capacities()).make_feasible(coef)
        return np.asarray(self.rows[box.samples[coef[0] != 0]])


def needs_target(estimator: BaseSVM) -> bool:
    return bool(is_classifier(estimator) or is_regressor(estimator))

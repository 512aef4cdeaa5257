"""A worker's rows of the training set, and what it and the driver tell each other."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier, is_regressor

from mercer._estimators.base import BaseSVM
from mercer._estimators.inputs import checked_column, checked_training_samples, checked_weights
from mercer._estimators.kernel_choice import Moments, given_kernel, moments_of
from mercer._evaluators.base import KernelEvaluator
from mercer._loops.optimality import Variables
from mercer._solver.problem import Problems
from mercer._training.checkpoint import fingerprint
from mercer._training.formulations.base import Formulation
from mercer._training.formulations.layout import Layout, Targets
from mercer._utils.arrays import Array, Floats, Indices, Samples, sums_by
from mercer._utils.samples import count, stacked_points, take
from mercer.distributed._cluster import dask
from mercer.kernels import Kernel
from mercer.kernels._base import evaluator_for


class ShardedProblem(NamedTuple):
    """One function's problem, which each shard states for its own rows."""

    formulation: Formulation
    targets: Targets  # for the classes and their totals over all shards
    ids: Indices  # the one problem
    totals: Floats  # (1, groups), over all shards
    epsilon: float
    kernel: Kernel
    device: str
    held_out: Array | None = None  # of a fold: a bit for each row, as `np.packbits` has them

    @property
    def groups(self) -> int:
        return int(self.totals.shape[1])

    def on(self, rows: Indices, y: Array, weights: Floats) -> tuple[Layout, Problems, Indices]:
        """State it for these rows. A variable's id is twice its row, plus its group."""
        layout = self.formulation.layout(self.targets.of_rows(y, weights))
        if self.held_out is not None:
            layout = layout.without(np.unpackbits(self.held_out)[rows] == 1)
        box = self.formulation.state(layout, self.ids)
        assert isinstance(box, Problems)
        return layout, replace(box, totals=self.totals), 2 * rows[box.samples] + box.group


class Candidates(NamedTuple):
    """Some variables, by id."""

    ids: Indices
    linear: Floats
    lower: Floats
    upper: Floats
    coef: Floats
    gradient: Floats

    @classmethod
    def stacked(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def group(self) -> Array:
        return (self.ids % 2).astype(np.uint8)

    def take(self, positions: Indices) -> Self:
        columns: list[Any] = [column[positions] for column in self]
        return type(self)(*columns)

    def variables(self, epsilon: float) -> Variables:
        return Variables(self.coef, self.lower, self.upper, self.group, epsilon)

    def slopes(self, epsilon: float) -> tuple[Floats, Floats]:
        """Return the objective's slopes upwards and downwards; infinite at a bound."""
        _, _, lower, upper, coef, gradient = self
        up = np.where(coef < upper, gradient - np.where(coef >= 0, epsilon, -epsilon), -np.inf)
        return up, np.where(coef > lower, gradient - np.where(coef > 0, epsilon, -epsilon), np.inf)


class Coefficients(NamedTuple):
    """Those that have moved, or all that are not zero."""

    ids: Indices
    points: Samples
    coef: Floats


class Move(NamedTuple):
    change: Floats


class Rebuild(NamedTuple):
    float32: bool


class Refine(NamedTuple):
    """Make exact the scores of the support vectors, and those that may reach into an interval."""

    interval: Floats  # (2, groups): the low and the high end of the slopes that matter
    error: float | None  # of a score; None for the shard's own bound
    scores: Floats | None = None  # of the support vectors, if all are to be computed afresh


@dataclass(frozen=True)
class Update:
    problem: ShardedProblem
    action: Move | Rebuild | Refine | None
    intercepts: Floats  # of each group
    wanted: float  # candidates each way, for each row
    reply: Literal["free", "support", "all"] = "free"  # the variables to send besides those
    number: int = 0  # counts the fit's updates, so that a shard knows if it has missed one


class Reply(NamedTuple):
    candidates: Candidates
    points: Samples  # with "free", of those whose coefficient is zero: the driver has the others
    violators: int
    loss: float  # of the rows at zero that are not among the candidates
    error: float  # the most that the given scores changed one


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

"""What a worker does with its rows of one large problem: keep their scores, and propose violators."""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from mercer._arrays import Array, Floats, Indices, Samples, spans, sums_by
from mercer._estimators.base import BaseSVM
from mercer._estimators.inputs import checked_column, checked_training_samples, checked_weights
from mercer._estimators.kernel_choice import Moments, given_kernel, moments_of
from mercer._evaluators.tiling import dual_coef_of, product
from mercer._formulations.base import Formulation
from mercer._formulations.layout import Targets
from mercer._samples import count, take
from mercer._solver.problem import Problems
from mercer._solver.selection import choose_violators
from mercer._threads import threads_for
from mercer._training.checkpoint import fingerprint
from mercer.distributed._cluster import dask, distributed
from mercer.kernels import Kernel
from mercer.kernels._base import evaluator_for

CHUNK_NUMBERS = 2**21  # of the rows that are prepared at a time


class Summary(NamedTuple):
    columns: dict[str, Any]  # the fields of a `Model` that describe them
    labels: Array  # the classes here, or the mean target
    totals: Floats  # their weights
    moments: Moments | None


class ShardedProblem(NamedTuple):
    """One function's problem, which each shard states for its own rows."""

    formulation: Formulation
    targets: Targets  # for the classes and their totals over all shards
    ids: Indices  # the one problem
    epsilon: float
    kernel: Kernel
    device: str

    def targets_of(self, y: Array, weights: Floats) -> Targets:
        classes = self.targets.classes
        y = np.searchsorted(classes, y) if classes.size else y
        return self.targets._replace(y=y, weights=weights)


@dataclass(frozen=True)
class Update:
    """Coefficients that moved; or all that are not zero, from which the scores are rebuilt."""

    problem: ShardedProblem
    number: int  # counts the fit's updates, so that a shard knows if it has missed one
    ids: Indices
    points: Samples
    coef: Floats
    change: Floats | None  # None to rebuild
    float32: bool
    intercept: float
    wanted: float  # candidates each way, for each row
    clear: tuple[float, float] | None = None  # rows whose slopes lie outside these may be shrunk
    with_support: bool = False


class Candidates(NamedTuple):
    """Variables, by their rows' numbers in the whole data."""

    ids: Indices
    linear: Floats
    lower: Floats
    upper: Floats
    coef: Floats
    gradient: Floats


class Reply(NamedTuple):
    candidates: Candidates
    points: Samples  # of those whose coefficient is zero, since the driver has the others
    active: int
    shrunk: int
    violators: int
    loss: float  # of the rows at zero that are not among the candidates
    worker: str


class Shard:
    def __init__(self, estimator: BaseSVM, first: int, X: Samples, y: Any, weights: Any) -> None:
        self.estimator, self.first = estimator, first
        kernel = given_kernel(estimator.kernel)
        self.X, self.columns = checked_training_samples(estimator, kernel, X)
        size = count(self.X)
        self.weights = checked_weights(weights, size, may_be_zero=True)
        self.y = checked_column(estimator, y, size)
        self.digest = fingerprint(self.X, self.y, self.weights)
        self.state: _State | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"state": None}  # a copy rebuilds its own

    def __sizeof__(self) -> int:
        """Tell Dask how costly it is to move, so that it stays on its worker."""
        return int(dask.sizeof.sizeof(self.X)) + 8 * sys.getsizeof(self.weights)

    def summary(self) -> Summary:
        estimator, weights = self.estimator, self.weights
        if is_classifier(estimator):
            labels, positions = np.unique(self.y, return_inverse=True)
            totals = sums_by(positions, weights, labels.size)
        else:
            labels, totals = np.array([self.y.mean()]), weights.sum(keepdims=True)
        scaled = isinstance(estimator.kernel, str) and estimator.gamma == "scale" and weights.any()
        moments = moments_of(self.X, weights) if scaled else None
        return Summary(self.columns, labels, totals, moments)

    def fetch(self, problem: ShardedProblem, ids: Indices) -> tuple[Candidates, Samples]:
        """Return those of these variables that are here, and their points."""
        state = _State(self, problem)
        positions = state.positions_of(ids)[0]
        return state.candidates(positions), take(self.X, state.rows[positions])

    def labels_of(self, ids: Indices) -> Array:
        return self.y[ids[(ids >= self.first) & (ids < self.first + self.y.size)] - self.first]

    def apply_update(self, update: Update) -> Reply | None:
        """Carry out the update. Return None if an earlier one was missed: then it takes a rebuild."""
        state, self.state = self.state, None  # a failure half way must leave nothing to trust
        if update.change is None:
            state = _State(self, update.problem)
        elif state is None or state.number != update.number - 1:
            return None
        state.apply(update)
        self.state = state
        return state.reply(update)


class _State:
    def __init__(self, shard: Shard, problem: ShardedProblem) -> None:
        self.X, self.first, self.problem, self.number = shard.X, shard.first, problem, -1
        layout = problem.formulation.layout(problem.targets_of(shard.y, shard.weights))
        box = problem.formulation.state(layout, problem.ids)
        assert isinstance(box, Problems)
        order = np.argsort(box.samples)
        self.rows, self.linear = box.samples[order], box.linear[order]
        self.lower, self.upper = box.lower[order], box.upper[order]
        self.coef, self.gradient = np.zeros(self.rows.size), self.linear.copy()
        self.active = np.arange(self.rows.size)

    def positions_of(self, ids: Indices) -> tuple[Indices, Indices]:
        """Return the variables that have these ids, and where among the ids each stands."""
        _, positions, among = np.intersect1d(self.first + self.rows, ids, True, return_indices=True)
        return positions, among

    def candidates(self, positions: Indices) -> Candidates:
        columns = self.linear, self.lower, self.upper, self.coef, self.gradient
        ids = self.first + self.rows[positions]
        return Candidates(ids, *(column[positions] for column in columns))

    def apply(self, update: Update) -> None:
        positions, among = self.positions_of(update.ids)
        if update.clear is not None:
            up, down = self._slopes()
            keep = (up >= update.clear[0]) | (down <= update.clear[1])
            keep |= np.isin(self.active, positions)
            if np.count_nonzero(keep) <= keep.size // 2:
                self.active = self.active[keep]
        self.coef[positions], self.number = update.coef[among], update.number
        moves = update.coef if update.change is None else update.change
        cols, weights = dual_coef_of(moves[None])
        if not cols.size:
            return
        problem = self.problem
        points = evaluator_for(problem.kernel, update.points, problem.device)
        with threads_for(1) as threads:
            for part in spans(self.active.size, max(CHUNK_NUMBERS // (points.width + 8), 256)):
                left, right = points.for_queries(take(self.X, self.rows[self.active[part]])), points
                if update.float32 and left.float32 and right.float32:
                    left, right = left.float32, right.float32
                change = product(left, np.arange(left.size), right, cols, weights, threads)
                self.gradient[self.active[part]] -= change[0]

    def reply(self, update: Update) -> Reply:
        (up, down), coef = self._slopes(), self.coef[self.active]
        chosen = (coef != 0) if update.with_support else (up == down)
        wanted, violators = max(int(update.wanted * self.rows.size), 2), 0
        for violation in (up - update.intercept, update.intercept - down) if coef.size else ():
            eligible = (violation > 0) & (up != down)
            violators += int(np.count_nonzero(eligible))
            chosen[choose_violators(violation, eligible, wanted)] = True
            chosen[violation.argmax()] = True
        candidates, rest = self.candidates(self.active[chosen]), ~chosen & (coef == 0)
        over, under = (up - update.intercept)[rest].clip(0), (update.intercept - down)[rest].clip(0)
        loss = self.upper[self.active[rest]] @ over - self.lower[self.active[rest]] @ under
        points = take(self.X, candidates.ids[candidates.coef == 0] - self.first)
        shrunk, worker = self.rows.size - coef.size, distributed.get_worker().address
        return Reply(candidates, points, coef.size, shrunk, violators, float(loss), worker)

    def _slopes(self) -> tuple[Floats, Floats]:
        """Return the active variables' slopes upwards and downwards; infinite at a bound."""
        _, _, lower, upper, coef, gradient = self.candidates(self.active)
        epsilon = self.problem.epsilon
        up = np.where(coef < upper, gradient - np.where(coef >= 0, epsilon, -epsilon), -np.inf)
        return up, np.where(coef > lower, gradient - np.where(coef > 0, epsilon, -epsilon), np.inf)

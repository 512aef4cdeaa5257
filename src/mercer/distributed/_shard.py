"""What a worker does with its rows of one large problem: keep their scores, and nominate violators."""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from mercer._arrays import Array, Floats, Indices, Samples, spans, sums_by
from mercer._embedding.device import placed
from mercer._embedding.tiling import product, weights_of
from mercer._estimators.base import Machine
from mercer._estimators.inputs import checked_column, checked_samples, checked_weights
from mercer._estimators.kernel_choice import Moments, given_kernel, moments_of
from mercer._samples import count, take
from mercer._solver.selection import entrants_among
from mercer._threads import threads_for
from mercer._training.checkpoint import fingerprint
from mercer.distributed._cluster import dask, distributed
from mercer.kernels import Kernel

CHUNK_NUMBERS = 2**21  # of the rows that are prepared at a time


class Summary(NamedTuple):
    columns: dict[str, Any]  # the estimator's attributes that describe them
    labels: Array  # the classes here, or the mean target
    totals: Floats  # their weights
    moments: Moments | None


class Problem(NamedTuple):
    """One function's problem. For a classifier, each class has a sign and a cost; 0 leaves it out."""

    kernel: Kernel
    device: str
    classes: Array | None
    signs: Floats
    costs: Floats
    epsilon: float


@dataclass(frozen=True)
class Order:
    """Coefficients that moved; or all that are not zero, from which the scores are rebuilt."""

    problem: Problem
    number: int  # counts the fit's orders, so that a shard knows if it has missed one
    ids: Indices
    points: Samples
    coef: Floats
    change: Floats | None  # None to rebuild
    rough: bool
    offset: float
    wanted: float  # nominees each way, for each row
    clear: tuple[float, float] | None = None  # rows whose slopes lie outside these may sleep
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
    awake: int
    asleep: int
    loss: float  # of the rows at zero that are not among the candidates
    worker: str


class Shard:
    def __init__(self, machine: Machine, first: int, X: Samples, y: Any, weights: Any) -> None:
        self.machine, self.first = machine, first
        self.X = checked_samples(machine, given_kernel(machine.kernel), X, fitting=True)
        size = count(self.X)
        self.weights = checked_weights(weights, size, may_be_zero=True)
        self.y = (
            checked_column(machine, y, size)
            if is_classifier(machine)
            else machine._checked_targets(y, self.weights)
        )
        self.digest = fingerprint(self.X, self.y, self.weights)
        self.state: _State | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"state": None}  # a copy rebuilds its own

    def __sizeof__(self) -> int:
        """Tell Dask how costly it is to move, so that it stays on its worker."""
        return int(dask.sizeof.sizeof(self.X)) + 8 * sys.getsizeof(self.weights)

    def summary(self) -> Summary:
        machine, weights = self.machine, self.weights
        columns = {
            k: v for k, v in vars(machine).items() if k in ("n_features_in_", "feature_names_in_")
        }
        if is_classifier(machine):
            labels, places = np.unique(self.y, return_inverse=True)
            totals = sums_by(places, weights, labels.size)
        else:
            labels, totals = np.array([self.y.mean()]), weights.sum(keepdims=True)
        scaled = isinstance(machine.kernel, str) and machine.gamma == "scale" and weights.any()
        return Summary(columns, labels, totals, moments_of(self.X, weights) if scaled else None)

    def fetch(self, problem: Problem, ids: Indices) -> tuple[Candidates, Samples]:
        """Return those of these variables that are here, and their points."""
        state = _State(self, problem)
        places = state.places_of(ids)[0]
        return state.candidates(places), take(self.X, state.rows[places])

    def labels_of(self, ids: Indices) -> Array:
        return self.y[ids[(ids >= self.first) & (ids < self.first + self.y.size)] - self.first]

    def obey(self, order: Order) -> Reply | None:
        """Carry out the order. Return None if an earlier one was missed: then it takes a rebuild."""
        state, self.state = self.state, None  # a failure half way must leave nothing to trust
        if order.change is None:
            state = _State(self, order.problem)
        elif state is None or state.number != order.number - 1:
            return None
        state.follow(order)
        self.state = state
        return state.reply(order)


class _State:
    def __init__(self, shard: Shard, problem: Problem) -> None:
        self.X, self.first, self.problem, self.number = shard.X, shard.first, problem, -1
        labels = 0 if problem.classes is None else np.searchsorted(problem.classes, shard.y)
        costs = shard.weights * problem.costs[labels]
        self.rows = np.flatnonzero(costs)
        costs = costs[self.rows]
        if problem.classes is None:
            self.linear, self.lower, self.upper = shard.y[self.rows], -costs, costs
        else:
            self.linear = problem.signs[labels][self.rows]
            self.lower = np.minimum(self.linear * costs, 0)
            self.upper = np.maximum(self.linear * costs, 0)
        self.coef, self.gradient = np.zeros(self.rows.size), self.linear.copy()
        self.active = np.arange(self.rows.size)

    def places_of(self, ids: Indices) -> tuple[Indices, Indices]:
        """Return the variables that have these ids, and where among the ids each stands."""
        _, places, among = np.intersect1d(self.first + self.rows, ids, True, return_indices=True)
        return places, among

    def candidates(self, places: Indices) -> Candidates:
        columns = self.linear, self.lower, self.upper, self.coef, self.gradient
        return Candidates(self.first + self.rows[places], *(column[places] for column in columns))

    def follow(self, order: Order) -> None:
        places, among = self.places_of(order.ids)
        if order.clear is not None:
            up, down = self._slopes()
            keep = (up >= order.clear[0]) | (down <= order.clear[1]) | np.isin(self.active, places)
            if np.count_nonzero(keep) <= keep.size // 2:
                self.active = self.active[keep]
        self.coef[places], self.number = order.coef[among], order.number
        cols, weights = weights_of((order.coef if order.change is None else order.change)[None])
        if not cols.size:
            return
        problem = self.problem
        points = placed(problem.kernel._embed(order.points), problem.device, problem.kernel)
        with threads_for(1) as threads:
            for part in spans(self.active.size, max(CHUNK_NUMBERS // (points.width + 8), 256)):
                left, right = points.like(take(self.X, self.rows[self.active[part]])), points
                if order.rough and left.rough and right.rough:
                    left, right = left.rough, right.rough
                change = product(left, np.arange(left.size), right, cols, weights, threads)
                self.gradient[self.active[part]] -= change[0]

    def reply(self, order: Order) -> Reply:
        (up, down), coef = self._slopes(), self.coef[self.active]
        chosen = (coef != 0) if order.with_support else (up == down)
        wanted = max(int(order.wanted * self.rows.size), 2)
        for urge in (up - order.offset, order.offset - down) if coef.size else ():
            chosen[entrants_among(urge, (urge > 0) & (up != down), wanted)] = True
            chosen[urge.argmax()] = True
        candidates, rest = self.candidates(self.active[chosen]), ~chosen & (coef == 0)
        over, under = (up - order.offset)[rest].clip(0), (order.offset - down)[rest].clip(0)
        loss = self.upper[self.active[rest]] @ over - self.lower[self.active[rest]] @ under
        points = take(self.X, candidates.ids[candidates.coef == 0] - self.first)
        asleep, worker = self.rows.size - coef.size, distributed.get_worker().address
        return Reply(candidates, points, coef.size, asleep, float(loss), worker)

    def _slopes(self) -> tuple[Floats, Floats]:
        """Return the active variables' slopes upwards and downwards; infinite at a bound."""
        _, _, lower, upper, coef, gradient = self.candidates(self.active)
        epsilon = self.problem.epsilon
        up = np.where(coef < upper, gradient - np.where(coef >= 0, epsilon, -epsilon), -np.inf)
        return up, np.where(coef > lower, gradient - np.where(coef > 0, epsilon, -epsilon), np.inf)

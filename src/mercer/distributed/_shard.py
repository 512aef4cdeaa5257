"""A worker's side of a fit: its rows, their scores, and what it and the driver tell each other."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import is_classifier, is_regressor

from mercer._estimators.base import BaseSVM
from mercer._estimators.inputs import checked_column, checked_training_samples, checked_weights
from mercer._estimators.kernel_choice import Moments, given_kernel, moments_of
from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.tiling import dual_coef_of, near_product, share_of_symmetric_product
from mercer._loops.optimality import DUALITY_GAP, REPORT_WIDTH, Variables, objectives
from mercer._solver.gram.scores import summation_error
from mercer._solver.local import choose_violators
from mercer._solver.problem import Problems
from mercer._training.checkpoint import fingerprint
from mercer._training.formulations.base import Formulation
from mercer._training.formulations.layout import Layout, Targets
from mercer._utils.arrays import Array, Floats, Indices, Mask, Samples, sums_by
from mercer._utils.samples import count, stacked_points, take
from mercer._utils.threads import threads_for
from mercer.distributed._cluster import dask, task_record
from mercer.kernels import Kernel
from mercer.kernels._base import evaluator_for

# By the worker's record of a shard's task, with which an entry goes. Scores cannot be part of the
# shard, since Dask takes its data for immutable: a change to a spilled copy would be lost.
_SCORES: WeakKeyDictionary[Any, "ShardScores"] = WeakKeyDictionary()


class ShardedProblem(NamedTuple):
    """One function's problem, which each shard states for its own rows."""

    formulation: Formulation
    targets: Targets  # for the classes and their totals over all shards
    ids: Indices  # the one problem
    totals: Floats  # (1, groups), over all shards
    penalty: tuple[float, float]  # epsilon and the smoothing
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

    def variables(self, penalty: tuple[float, float]) -> Variables:
        return Variables(self.coef, self.lower, self.upper, self.group, *penalty)

    def slopes(self, penalty: tuple[float, float]) -> tuple[Floats, Floats]:
        """Return the objective's slopes upwards and downwards; infinite at a bound."""
        (_, _, lower, upper, coef, gradient), (epsilon, smoothing) = self, penalty
        if smoothing:
            gradient = gradient - self.variables(penalty).ridges() * coef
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


def apply_update(shard: Shard, key: str, update: Update, terms: Coefficients) -> Reply | None:
    """Carry out the update. Return None if an earlier one was missed: then it takes a rebuild."""
    task, action = task_record(key), update.action
    scores, error = _SCORES.pop(task, None), 0.0  # a failure half way must leave nothing to trust
    if isinstance(action, Rebuild):
        scores, action = ShardScores(shard, update.problem, action.float32), Move(terms.coef)
    elif scores is None or scores.number != update.number - 1:
        return None
    if action is not None and terms.ids.size:
        own = shard.prepared(update.problem)
        if isinstance(action, Move):
            scores.move(own, terms, action.change)
        else:
            error = scores.refine(own, terms, action)
    scores.number, _SCORES[task] = update.number, scores
    chosen, violators, loss = scores.propose(update)
    at_zero = chosen[(scores.all.coef[chosen] == 0) & (update.reply == "free")]
    points = take(shard.X, scores.samples[at_zero])
    return Reply(scores.all.take(chosen), points, violators, loss, error)


def share_of_support_scores(problem: ShardedProblem, share: slice, support: Coefficients) -> Floats:
    """Any worker can take any share, so each pair of support vectors is computed only once."""
    evaluator = evaluator_for(problem.kernel, support.points, problem.device)
    with threads_for(1) as threads:
        return share_of_symmetric_product(evaluator, support.coef, threads, share)


class ShardScores:
    """A variable follows each move in float32 kernel values until it is `refined`, then in float64."""

    def __init__(self, shard: Shard, problem: ShardedProblem, float32: bool) -> None:
        _, box, ids = problem.on(shard.rows, shard.y, shard.weights)
        order, coef = np.argsort(ids), np.zeros(ids.size)
        self.all = Candidates(ids, box.linear, box.lower, box.upper, coef, box.linear).take(order)
        self.samples, self.penalty, self.number = box.samples[order], problem.penalty, -1
        self.refined = np.full(ids.size, not float32)
        self._travel = 0.0  # the sum of all |changes|
        self._float32_travel = np.zeros(2)  # of those in float32: plain, and times their errors
        self._errors_cancel = True

    def move(self, own: KernelEvaluator, terms: Coefficients, change: Floats) -> None:
        here, among = self._find(terms.ids)
        self.all.coef[here] = terms.coef[among]
        self._travel += (sizes := np.abs(change)).sum()
        points, exact = own.for_queries(terms.points), np.flatnonzero(self.refined)
        self.all.gradient[exact] -= self._product(own, exact, points, change)
        if not (rest := np.flatnonzero(~self.refined)).size:
            return
        self._errors_cancel &= own.repeatable
        if own.float32 is not None and points.float32 is not None:
            own, points = own.float32, points.float32
            self._float32_travel += sizes.sum(), points.error @ sizes
        else:
            self._errors_cancel = False
        self.all.gradient[rest] -= self._product(own, rest, points, change)

    def refine(self, own: KernelEvaluator, support: Coefficients, how: Refine) -> float:
        """Return the most that the given scores changed one."""
        points, every, error = own.for_queries(support.points), self.all, 0.0

        def recompute(wanted: Mask) -> None:
            at = np.flatnonzero(wanted)
            every.gradient[at] = every.linear[at] - self._product(own, at, points, support.coef)
            self.refined[at] = True

        if how.scores is not None:
            here, among = self._find(support.ids)
            exact = every.linear[here] - how.scores[among]
            error = float(np.abs(exact - every.gradient[here]).max(initial=0))
            recompute(self.refined & (every.coef == 0))
            every.gradient[here], self.refined[here] = exact, True
        (up, down), (low, high) = every.slopes(self.penalty), how.interval[:, every.group]
        clearance = np.minimum(low - up, down - high)
        bound: Floats | float
        if how.error is None:
            bound = self._error_bound(own, points, np.abs(support.coef))
        else:
            bound = max(how.error, 2 * error)
        recompute(~self.refined & ((clearance <= bound) | (every.coef != 0)))
        return error

    def propose(self, update: Update) -> tuple[Indices, int, float]:
        """Return the candidates, the number of violators, and the loss of the other rows at zero.

        Where violators are few, the variables nearest to becoming so make up their number.
        """
        every, group = self.all, self.all.group
        (up, down), intercepts = every.slopes(self.penalty), update.intercepts[group]
        over, under, free = up - intercepts, intercepts - down, (up == down) & (every.coef != 0)
        chosen = {"free": free, "support": every.coef != 0, "all": group >= 0}[update.reply].copy()
        wanted, violators = max(int(update.wanted * self.samples.size), 2), 0
        for each in np.unique(group):
            member = np.flatnonzero(~free & (group == each))
            for amounts in (over[member], under[member]):
                violators += (found := int(np.count_nonzero(amounts > 0)))
                if found > wanted:
                    chosen[member[choose_violators(amounts, amounts > 0, wanted)]] = True
                    chosen[member[amounts.argmax()]] = True
                elif amounts.size:
                    nearest = np.argpartition(-amounts, min(wanted, amounts.size - 1))[:wanted]
                    chosen[member[nearest[amounts[nearest] > -np.inf]]] = True
        rest = every.take(np.flatnonzero(~chosen & (every.coef == 0)))
        report = np.append(update.intercepts, np.zeros(REPORT_WIDTH - 2))
        objectives(rest.variables(self.penalty), rest.linear, rest.gradient, report)
        return np.flatnonzero(chosen), violators, float(report[DUALITY_GAP])

    def _error_bound(
        self, own: KernelEvaluator, points: KernelEvaluator, sizes: Floats
    ) -> Floats | float:
        """As `Scores.error_bound`, with the support vectors given apart from the rows."""
        largest = max(np.abs(each.diagonal).max() for each in (own, points))
        drift = summation_error(self._travel, largest, own.float32 is not None) + skipped(
            own, sizes
        )
        if (left := own.float32) is None:
            return drift
        error, (plain, weighted) = left.error[self.samples], self._float32_travel
        if not self._errors_cancel or (right := points.float32) is None:
            return np.asarray(error * plain + weighted + drift)
        return np.asarray(error * sizes.sum() + right.error @ sizes + drift)

    def _product(
        self, own: KernelEvaluator, at: Indices, points: KernelEvaluator, coef: Floats
    ) -> Floats:
        used, dual_coef = dual_coef_of(coef[None])
        with threads_for(1) as threads:
            return near_product(own, self.samples[at], points, used, dual_coef, threads).ravel()

    def _find(self, ids: Indices) -> tuple[Indices, Indices]:
        """Return the variables that have these ids, and where among the ids each stands."""
        _, here, among = np.intersect1d(self.all.ids, ids, True, return_indices=True)
        return here, among


def skipped(evaluator: KernelEvaluator, coef: Floats) -> float:
    """Bound what the kernel values that any shard skips would add to a difference of two scores."""
    local = evaluator.locality
    return 0.0 if local is None else float(2 * 2**local.floor * np.abs(coef).sum())

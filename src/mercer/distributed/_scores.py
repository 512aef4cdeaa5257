"""What a worker does in one large problem: keep its rows' scores, and propose violators."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.tiling import dual_coef_of, near_product, share_of_symmetric_product
from mercer._solver.gram.scores import float64_drift
from mercer._solver.local import choose_violators
from mercer._utils.arrays import Floats, Indices, Mask
from mercer._utils.samples import take
from mercer._utils.threads import threads_for
from mercer.distributed._cluster import task_record
from mercer.distributed._shard import (
    Candidates,
    Coefficients,
    Move,
    Rebuild,
    Refine,
    Reply,
    Shard,
    ShardedProblem,
    Update,
)
from mercer.kernels._base import evaluator_for

# By the worker's record of a shard's task, with which an entry goes. Scores cannot be part of the
# shard, since Dask takes its data for immutable: a change to a spilled copy would be lost.
_SCORES: WeakKeyDictionary[Any, "ShardScores"] = WeakKeyDictionary()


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
        self.samples, self.epsilon, self.number = box.samples[order], problem.epsilon, -1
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
        (up, down), (low, high) = every.slopes(self.epsilon), how.interval[:, every.group]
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
        (up, down), intercepts = every.slopes(self.epsilon), update.intercepts[group]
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
        rest = ~chosen & (every.coef == 0)
        loss = every.upper[rest] @ over[rest].clip(0) - every.lower[rest] @ under[rest].clip(0)
        return np.flatnonzero(chosen), violators, float(loss)

    def _error_bound(
        self, own: KernelEvaluator, points: KernelEvaluator, sizes: Floats
    ) -> Floats | float:
        """As `Scores.error_bound`, with the support vectors given apart from the rows."""
        largest = max(np.abs(each.diagonal).max() for each in (own, points))
        drift = float64_drift(self._travel, largest) + skipped(own, sizes)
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

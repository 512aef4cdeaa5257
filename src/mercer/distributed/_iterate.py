"""The driver's side of one large problem. It holds the support vectors and the candidates."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mercer._loops import optimality
from mercer._loops.batch import AIM
from mercer._loops.compile_clock import clock
from mercer._loops.optimality import DUALITY_GAP, GAP, REPORT_WIDTH
from mercer._solver.decomposition import INNER, Counts, KKTStatus, working_set_limit
from mercer._solver.dual import BoxDual, Step, Violations
from mercer._solver.gram.cache import Gram, Workspace
from mercer._solver.gram.scores import Scores
from mercer._solver.local import FEWEST_NEW, MOST_NEW, select
from mercer._solver.options import SolverOptions
from mercer._solver.solve import iterate_for
from mercer._training.executor import Executor
from mercer._utils.arrays import EPSILON32, Floats, Indices, Samples
from mercer._utils.samples import stacked_points, take
from mercer.distributed._partitions import Shards
from mercer.distributed._shard import (
    Candidates,
    Coefficients,
    Move,
    Rebuild,
    Refine,
    ShardedProblem,
    Update,
    share_of_support_scores,
    skipped,
)
from mercer.kernels._base import evaluator_for

# Of the rows for each of the cluster's threads, so that the driver's work stays below a worker's.
NEW_SHARE, LARGEST_SHARE = 1 / 8, 1 / 2
FEWEST_SHARED = 2048  # support vectors for each task that computes their scores
PATIENCE = 64  # working sets in which the gap must fall, or the shards are asked again


class ShardedIterate:
    """Each move is one update to the shards, whose replies are the next round's candidates.

    The candidates are the free variables and those nearest to the margin or beyond it. They take the
    place of the active set: the driver solves for them at length, and a round brings the rest up to date.
    """

    all_active = True

    def __init__(
        self,
        shards: Shards,
        problem: ShardedProblem,
        start: tuple[Candidates, Samples],
        intercept: float,
        on: Executor,
    ) -> None:
        self._shards, self._problem, self._executor = shards, problem, on
        self._intercepts, self._threads = np.full(2, intercept), len(shards.cluster.slots())
        self.support, points = start  # sorted by id
        self._store = PointStore(self.support.ids, points)
        self._diagonal = problem.kernel.diag(points) if self.support.ids.size else np.zeros(0)
        self.uses_float32, self._workspace, self._skipped = True, Workspace(), 0.0
        self._previous, self._free_count = np.zeros(0, np.intp), 0
        self._began, self._moved, self._error = clock(), 0, 0.0
        self._travel: float | None = None  # since the scores were last computed afresh in float64
        self._drift = float(np.sum((self.support.coef * self._diagonal) ** 2))
        self._send(Rebuild(float32=True), self._support_terms())
        if self.support.ids.size:  # the first candidates were chosen without an intercept
            self._intercepts = self._report(self._candidates)[:2]
            self._send(None)

    def kkt_violations(self) -> KKTStatus:
        candidates, problem = self._candidates, self._problem
        variables = candidates.variables(problem.penalty)
        gap, _, free = self._violations = Violations.of(
            variables, problem.groups, candidates.gradient
        )
        self._free_count = int(np.count_nonzero(free & (candidates.coef != 0)))
        rounding = optimality.rounding(self.support.coef, self.support.linear, self._diagonal)
        error = EPSILON32 * max(math.sqrt(self._drift), 4 * variables.epsilon)
        return KKTStatus(gap, rounding + self._skipped, error if self.uses_float32 else 0.0)

    def counts(self) -> Counts:
        return Counts(self.support.ids.size, self._free_count, self._violators)

    def shrink(self) -> None:
        """The candidates are shrunk while they are solved for."""

    def unshrink(self) -> None:
        """The shards keep all scores up to date."""

    def select(self) -> tuple[Indices, bool]:
        ids, each = self._candidates.ids, self._shards.rows / self._threads
        limit = max(working_set_limit(self._executor.memory), int(LARGEST_SHARE * each))
        working_set = np.arange(ids.size)
        if ids.size > limit:
            previous = np.isin(ids, self._previous)
            working_set = select(self._violations, self.support.ids.size, limit, previous)
        self._previous = ids[working_set]
        return working_set, self._violators + self._free_count <= working_set.size

    def solve_block(self, working_set: Indices, tol: float, max_steps: float) -> Step:
        members, problem, on = self._candidates.take(working_set), self._problem, self._executor
        new = members.coef == 0
        fresh = np.cumsum(self._candidates.coef == 0)[working_set[new]] - 1
        self._store.add(members.ids[new], take(self._fresh, fresh))
        self._points_in_set = self._store.get(members.ids)
        self._evaluator = evaluator_for(problem.kernel, self._points_in_set, problem.device)
        gram = Gram(self._evaluator, on.threads, on.memory)
        options = replace(on.options, tol=tol, max_steps=max_steps)
        step, self._gain, active = solve_subproblem(
            members, problem, gram, self._workspace, options, self.uses_float32
        )
        self._intercepts = self._report(active)[:2]
        return step

    def move(self, working_set: Indices, coef: Floats) -> float:
        old = self._candidates.take(working_set)
        new, change = old._replace(coef=coef[0]), coef[0] - old.coef
        self._take_in(new)
        moved = np.flatnonzero(change)
        self._drift += float(np.sum((change * self._evaluator.diagonal) ** 2))
        self._moved += moved.size
        if self._travel is not None:
            self._travel += np.abs(change).sum()
        terms = Coefficients(new.ids[moved], take(self._points_in_set, moved), new.coef[moved])
        self._send(Move(change[moved]), terms)
        return self._gain

    def refine_float64(self, tol: float) -> bool:
        """As in `LocalIterate`: first the scores that are likely to matter, then all that may."""
        support, scores = self._support_terms(), None
        # Updates are as exact as starting again while they are the smaller sum.
        if self._travel is None or self._travel >= np.abs(support.coef).sum():
            scores, self._travel = self._support_scores(support), 0.0
        self._refine_within(2 * self._error, support, scores)
        self._drift = 0.0
        if self.kkt_violations().gap > tol:
            return False
        self._refine_within(None, support, None)
        return True

    def abandon_float32(self) -> None:
        self.uses_float32, self._travel = False, 0.0
        self._send(Rebuild(float32=False), self._support_terms())

    def closing_time(self) -> float | None:
        support = self.support.ids.size
        return self._seconds_for(support * (1 + support / self._shards.rows))

    def certify(self, report: Floats) -> None:
        """Ask for every support vector, and for the other rows' loss at the intercept."""
        self._intercepts = self._report(self._candidates)[:2]
        self.certified, loss = self.ask("support")
        report[: DUALITY_GAP + 1] = self._report(self.certified)[: DUALITY_GAP + 1]
        report[GAP] += self._skipped
        report[DUALITY_GAP] += loss

    def ask(self, which: Any) -> tuple[Candidates, float]:
        """Return the "support" or "all" variables with the worst of the rest, and the others' loss."""
        update = Update(self._problem, None, self._intercepts, 0.0, which)
        replies = self._shards.apply_update(update, None, self._rebuilding)
        return Candidates.stacked([r.candidates for r in replies]), sum(r.loss for r in replies)

    def _support_scores(self, support: Coefficients) -> Floats:
        if not support.ids.size:
            return np.zeros(0)
        cluster, shared = self._shards.cluster, self._shards.shared(support)
        tasks = min(self._threads, support.ids.size // FEWEST_SHARED + 1)
        shares = (slice(task, None, tasks) for task in range(tasks))
        futures = [
            cluster.submit(
                partial(share_of_support_scores, self._problem, share), shared, near=near
            )
            for share, near in zip(shares, cluster.slots() * tasks, strict=False)
        ]
        return np.asarray(np.sum(cluster.gather(futures), axis=0))

    def _refine_within(
        self, error: float | None, support: Coefficients, scores: Floats | None
    ) -> None:
        """Refining may widen the interval between the extreme slopes, and then more scores matter."""
        interval = self._interval()
        while True:
            self._send(Refine(interval, error, scores), support)
            (low, high), scores = self._interval(), None
            if (low >= interval[0]).all() and (high <= interval[1]).all():
                return
            interval = np.array([np.minimum(low, interval[0]), np.maximum(high, interval[1])])
            error = None if error is None else 2 * self._error

    def _interval(self) -> Floats:
        up, down = self._candidates.slopes(self._problem.penalty)
        ends = np.zeros((2, self._problem.groups))
        for group in range(self._problem.groups):
            own = self._candidates.group == group
            found = np.array([up[own].max(initial=-np.inf), down[own].min(initial=np.inf)])
            if (found := found[np.isfinite(found)]).size:
                ends[:, group] = found.min(), found.max()
        return ends

    def _report(self, candidates: Candidates) -> Floats:
        report, size, problem = np.zeros(REPORT_WIDTH), candidates.ids.size, self._problem
        diagonal = np.zeros(size)
        _, here, there = np.intersect1d(candidates.ids, self.support.ids, True, return_indices=True)
        diagonal[here] = self._diagonal[there]
        variables, (_, linear, *_, gradient) = candidates.variables(problem.penalty), candidates
        optimality.certify(variables, problem.groups, linear, gradient, diagonal, report)
        return report

    def _take_in(self, working_set: Candidates) -> None:
        """Replace the working set's entries among the support vectors."""
        stay = np.flatnonzero(~np.isin(self.support.ids, working_set.ids))
        enter = np.flatnonzero(working_set.coef)
        support = Candidates.stacked([self.support.take(stay), working_set.take(enter)])
        order = np.argsort(support.ids)
        self.support = support.take(order)
        self._store.tidy(self.support.ids)
        self._diagonal = np.append(self._diagonal[stay], self._evaluator.diagonal[enter])[order]
        self._skipped = skipped(self._evaluator, self.support.coef)
        functions = np.full((1, order.size), self._problem.ids[0])
        self._executor.options.checkpointer.watch(
            self.support.ids // 2, functions, self.support.coef[None].copy
        )

    def _support_terms(self) -> Coefficients:
        return Coefficients(self.support.ids, self._store.get(self.support.ids), self.support.coef)

    def _rebuilding(self) -> tuple[Rebuild, Coefficients]:
        """For a shard that was lost. Once any score is exact, the certificate may count on it."""
        return Rebuild(float32=self._travel is None), self._support_terms()

    def _seconds_for(self, moves: float) -> float | None:
        return (clock() - self._began) * moves / self._moved if self._moved else None

    def _count_new(self) -> float:
        """They grow with the support vectors, so that the driver's memory follows only those."""
        most = max(NEW_SHARE * self._shards.rows / self._threads, MOST_NEW, self._free_count)
        if each := self._seconds_for(1):
            most = min(most, self._executor.options.seconds_left() / each / 4)
        return max(min(2 * self.support.ids.size, most), FEWEST_NEW)

    def _send(
        self, action: Move | Rebuild | Refine | None, terms: Coefficients | None = None
    ) -> None:
        wanted = self._count_new() / 2 / self._problem.groups / self._shards.rows
        update = Update(self._problem, action, self._intercepts, wanted)
        replies = self._shards.apply_update(update, terms, self._rebuilding)
        self._candidates = Candidates.stacked([reply.candidates for reply in replies])
        self._fresh = stacked_points([reply.points for reply in replies])
        self._violators = sum(reply.violators for reply in replies)
        self._error = max(self._error, *(reply.error for reply in replies))


class PointStore:
    """Points by id, in pieces of falling size, so that a round need not copy them all."""

    def __init__(self, ids: Indices, points: Samples) -> None:
        self._pieces = [(ids, points)]  # each sorted by id

    def add(self, ids: Indices, points: Samples) -> None:
        order = np.argsort(ids)
        self._pieces.append((ids[order], take(points, order)))

    def get(self, ids: Indices) -> Samples:
        missing, positions, parts = np.arange(ids.size), [], []
        for known, points in self._pieces:
            at = np.searchsorted(known, ids[missing])
            found = at < np.searchsorted(known, ids[missing], "right")
            positions.append(missing[found])
            parts.append(take(points, at[found]))
            missing = missing[~found]
        return take(stacked_points(parts), np.argsort(np.concatenate(positions)))

    def tidy(self, needed: Indices) -> None:
        """Merge the last pieces while they are of like size, keeping only these ids of theirs."""
        pieces = self._pieces
        while len(pieces) > 1 and 2 * pieces[-1][0].size >= pieces[-2][0].size:
            ids = np.intersect1d(np.concatenate([pieces[-2][0], pieces[-1][0]]), needed)
            pieces[-2:] = [(ids, self.get(ids))]


def solve_subproblem(
    members: Candidates,
    problem: ShardedProblem,
    gram: Gram,
    workspace: Workspace,
    options: SolverOptions,
    float32: bool,
) -> tuple[Step, float, Candidates]:
    """Run the local solver on these candidates, with all other variables fixed.

    Return its step, the objective's gain, and the members that were not shrunk, as they now stand.
    """
    # Scores that start at zero follow the change alone, and then the gradient is the linear term.
    coef = np.zeros((1, members.ids.size))
    scores = Scores(gram, np.arange(members.ids.size), coef, workspace)
    if not float32:
        scores.abandon_float32()
    coef[0] = members.coef
    members = members._replace(coef=coef[0])
    dual = BoxDual(members.variables(problem.penalty), problem.groups, members.gradient)
    iterate, tol = iterate_for(dual, scores, False), options.tol
    steps, gain, solved, least, level = 0, 0.0, True, math.inf, 0
    while (gap := iterate.kkt_violations().gap) > tol and steps < options.max_steps:
        least, level = (gap, 0) if gap < 0.9 * least else (least, level + 1)
        if not solved or level > PATIENCE or (steps and options.seconds_left() < 0):
            break
        if options.shrinking:
            iterate.shrink()
        working_set, whole = iterate.select()
        inner_tol = AIM * tol if whole else max(AIM * tol, INNER * gap)
        step = iterate.solve_block(working_set, inner_tol, options.max_steps - steps)
        steps, solved = steps + step.steps, step.solved
        gain += iterate.move(working_set, step.coef)
        if whole:
            break
    gradient: Floats = members.gradient - scores.values[0]
    active = members._replace(gradient=gradient).take(scores.active)
    return Step(coef, steps, solved), gain, active

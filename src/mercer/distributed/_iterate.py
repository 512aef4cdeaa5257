"""The driver's side of one large problem. It holds the support vectors and the working set."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mercer._arrays import EPSILON32, Floats, Indices, Samples
from mercer._formulations.base import Terms
from mercer._gram.source import Gram, Workspace
from mercer._loops import optimality
from mercer._loops.block import solve_block
from mercer._loops.compile_clock import clock
from mercer._loops.optimality import DUALITY_GAP, INTERCEPT, REPORT_WIDTH, Variables
from mercer._samples import stacked_points, take
from mercer._solver.decomposition import KKTStatus, working_set_limit
from mercer._solver.dual import Step, Violations
from mercer._solver.forecast import Counts
from mercer._solver.selection import count_new_variables, select
from mercer._training.executor import Executor
from mercer.distributed._partitions import Shards
from mercer.distributed._shard import Candidates, ShardedProblem, Update
from mercer.kernels._base import evaluator_for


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


def stacked(parts: Sequence[Candidates]) -> Candidates:
    return Candidates(*map(np.concatenate, zip(*parts, strict=True)))


def chosen(candidates: Candidates, positions: Indices) -> Candidates:
    return Candidates._make(column[positions] for column in candidates)


class ShardedIterate:
    """Each move is one update to the shards, whose replies are the next round's candidates."""

    def __init__(
        self,
        shards: Shards,
        problem: ShardedProblem,
        start: tuple[Candidates, Samples],
        intercept: float,
        on: Executor,
    ) -> None:
        self._shards, self._problem, self._intercept = shards, problem, intercept
        self._function, self._executor = int(problem.ids[0]), on
        self.support, points = start  # sorted by id
        self._store = PointStore(self.support.ids, points)
        self._diagonal = problem.kernel.diag(points) if self.support.ids.size else np.zeros(0)
        self.uses_float32, self._workspace = True, Workspace()
        self._clear: tuple[float, float] | None = None
        self._previous, self._free_count = np.zeros(0, np.intp), 0
        self._working_set_limit = working_set_limit(on.memory)
        self._began, self._work = clock(), 0.0
        self._rebuild()

    @property
    def all_active(self) -> bool:
        return not self._shrunk

    @property
    def points(self) -> Samples:
        return self._store.get(self.support.ids)

    def kkt_violations(self) -> KKTStatus:
        candidates, size = self._candidates, self._candidates.ids.size
        violation, free = np.empty((2, size)), np.empty(size, bool)
        variables = self._variables(candidates)
        gap = optimality.kkt_violations(
            variables, 1, candidates.gradient, np.arange(size), violation, free
        )
        self._violations, self._free_count = Violations(gap, violation, free), int(free.sum())
        rounding = optimality.rounding(self.support.coef, self.support.linear, self._diagonal)
        error_estimate = EPSILON32 * max(np.sqrt(self._drift), 4 * self._problem.epsilon)
        return KKTStatus(gap, rounding, float(error_estimate) if self.uses_float32 else 0.0)

    def counts(self) -> Counts:
        return Counts(self.support.ids.size, self._free_count, self._violators)

    def shrink(self) -> None:
        gap = max(self._violations.gap, 0)
        self._clear = self._middle() - gap / 2, self._middle() + gap / 2

    def select(self) -> tuple[Indices, bool]:
        ids = self._candidates.ids
        limit, previous = self._working_set_limit, np.isin(ids, self._previous)
        working_set = select(self._violations, self.support.ids.size, limit, previous)
        self._previous = ids[working_set]
        return working_set, working_set.size == self._active

    def solve_block(self, working_set: Indices, tol: float, max_steps: float) -> Step:
        members, kernel = chosen(self._candidates, working_set), self._problem.kernel
        new = members.coef == 0
        fresh = np.cumsum(self._candidates.coef == 0)[working_set[new]] - 1
        self._store.add(members.ids[new], take(self._fresh, fresh))
        self._points_in_set = self._store.get(members.ids)
        exact = evaluator_for(kernel, self._points_in_set, self._problem.device)
        evaluator = (self.uses_float32 and exact.float32) or exact
        self._diagonal_in_set = exact.diagonal
        gram = Gram(exact, self._executor.threads, self._executor.memory)
        self._square = gram.square(evaluator, np.arange(working_set.size), self._workspace)
        variables = self._variables(members)
        steps, solved = solve_block(variables, 1, members.gradient, self._square, tol, max_steps)
        return Step(variables.coef[None], steps, solved)

    def move(self, working_set: Indices, coef: Floats) -> float:
        old, size = chosen(self._candidates, working_set), working_set.size
        change = coef[0] - old.coef
        pull = (change.astype(self._square.dtype) @ self._square)[:size]
        new = old._replace(coef=coef[0], gradient=old.gradient - pull)
        self._intercept = float(self._report(new)[INTERCEPT])
        self._take_in(new)
        self._drift += float(np.sum((change * self._diagonal_in_set) ** 2))
        self._work += size * self._active
        moved = np.flatnonzero(change)
        points = take(self._points_in_set, moved)
        self._send(self._update(new.ids[moved], points, new.coef[moved], change[moved]))
        self._exact = False
        penalty = self._problem.epsilon * (np.abs(new.coef) - np.abs(old.coef)).sum()
        return float(change @ (old.gradient + new.gradient) / 2 - penalty)

    def unshrink(self) -> None:
        if not self._exact:
            self._rebuild()

    def refine_float64(self, tol: float) -> bool:
        self.unshrink()
        return True

    def abandon_float32(self) -> None:
        self.uses_float32 = False
        self.unshrink()

    def closing_time(self) -> float | None:
        closing = 2 * self.support.ids.size * (self._active + self._shrunk)
        return (clock() - self._began) * closing / self._work if self._work else None

    def certify(self, report: Floats) -> None:
        """Ask once for every support vector, and again for the others' loss at their intercept."""
        for _ in range(2):
            nothing = self._update(self.support.ids[:0], None, np.zeros(0), np.zeros(0))
            self._send(replace(nothing, with_support=True, clear=None))
            found = self._report(self._candidates)
            self._intercept = float(found[INTERCEPT])
        report[: DUALITY_GAP + 1] = found[: DUALITY_GAP + 1]
        report[DUALITY_GAP] += self._loss

    def terms(self) -> Terms:
        """After `certify`, return the support vectors' coefficients and the function's values there."""
        support = chosen(self._candidates, np.flatnonzero(self._candidates.coef))
        values = support.linear - support.gradient + self._intercept
        return Terms(support.ids, np.full(support.ids.size, self._function), support.coef, values)

    def _variables(self, rows: Candidates) -> Variables:
        group = np.zeros(rows.ids.size, np.uint8)
        return Variables(rows.coef, rows.lower, rows.upper, group, self._problem.epsilon)

    def _middle(self) -> float:
        """Return the point half way between the steepest slope up and the shallowest down."""
        steepest, candidates = int(self._violations.amounts[0].argmax()), self._candidates
        kink = self._problem.epsilon * (1 if candidates.coef[steepest] >= 0 else -1)
        return float(candidates.gradient[steepest] - kink - self._violations.gap / 2)

    def _report(self, candidates: Candidates) -> Floats:
        report, size = np.zeros(REPORT_WIDTH), candidates.ids.size
        diagonal = np.zeros(size)
        _, here, there = np.intersect1d(candidates.ids, self.support.ids, True, return_indices=True)
        diagonal[here] = self._diagonal[there]
        variables, rows = self._variables(candidates), np.arange(size)
        optimality.certify(
            variables, 1, rows, candidates.linear, candidates.gradient, diagonal, report
        )
        return report

    def _take_in(self, working_set: Candidates) -> None:
        """Replace the working set's entries among the support vectors."""
        stay = np.flatnonzero(~np.isin(self.support.ids, working_set.ids))
        enter = np.flatnonzero(working_set.coef)
        support = stacked([chosen(self.support, stay), chosen(working_set, enter)])
        order = np.argsort(support.ids)
        self.support = chosen(support, order)
        self._store.tidy(self.support.ids)
        self._diagonal = np.concatenate([self._diagonal[stay], self._diagonal_in_set[enter]])[order]
        functions = np.full((1, order.size), self._function)
        self._executor.options.checkpointer.watch(
            self.support.ids, functions, self.support.coef[None].copy
        )

    def _update(self, ids: Indices, points: Samples, coef: Floats, change: Floats | None) -> Update:
        limit = self._working_set_limit
        new_variables = count_new_variables(self._free_count, self.support.ids.size, limit)
        float32 = self.uses_float32 and change is not None
        wanted = new_variables / 2 / self._shards.rows
        clear = None if change is None else self._clear
        return Update(
            self._problem, 0, ids, points, coef, change, float32, self._intercept, wanted, clear
        )

    def _rebuilding(self) -> Update:
        return self._update(self.support.ids, self.points, self.support.coef, None)

    def _rebuild(self) -> None:
        self._send(self._rebuilding())
        self._drift, self._exact = 0.0, True

    def _send(self, update: Update) -> None:
        replies = self._shards.apply_update(
            update, lambda: replace(self._rebuilding(), with_support=update.with_support)
        )
        self._candidates = stacked([reply.candidates for reply in replies])
        self._fresh = stacked_points([reply.points for reply in replies])
        self._active, self._shrunk = sum(r.active for r in replies), sum(r.shrunk for r in replies)
        self._violators = sum(reply.violators for reply in replies)
        self._loss = sum(reply.loss for reply in replies)

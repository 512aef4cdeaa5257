"""Take one function's problem through its formulation: the start, the requests and the finish."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mercer._arrays import Floats, Indices, Samples
from mercer._formulations.base import InitialCoef, Run, Solution
from mercer._formulations.layout import Layout
from mercer._loops.optimality import GAP, OUTCOME
from mercer._solver.decomposition import decompose
from mercer._solver.problem import Outcome, Problems, Solutions
from mercer._solver.unfinished import best_intercepts, is_stopped
from mercer._training.executor import Executor
from mercer._training.problem import EarlierTerms
from mercer._training.warm_start import looked_up, zeros
from mercer.distributed._iterate import ShardedIterate
from mercer.distributed._messages import Candidates, ShardedProblem
from mercer.distributed._partitions import Shards
from mercer.distributed._shard import Shard
from mercer.kernels import Kernel


@dataclass(frozen=True)
class OneProblem:
    """`layout` has all the weight of each class, whether in all rows or in a few that stand in."""

    shards: Shards
    formulation: Any
    layout: Layout
    ids: Indices
    kernel: Kernel
    workers_device: str
    held_out: Any = None

    def solve(self, earlier: EarlierTerms | None, on: Executor, all_rows: bool) -> Solution:
        """Return the solution at all rows, or at the support vectors and a few more."""
        whole, targets = self.formulation.state(self.layout, self.ids), self.layout.targets
        few = targets._replace(y=targets.y[:0], weights=targets.weights[:0], units=None)
        problem = ShardedProblem(
            *(self.formulation, few, self.ids, whole.totals, whole.epsilon),
            *(self.kernel, self.workers_device, self.held_out),
        )
        is_level = targets.classes.size or not whole.linear.any()
        intercept = 0.0 if is_level else float(self.layout.mean_targets()[0])
        start = self._start(problem, whole, earlier, on)
        iterate = ShardedIterate(self.shards, problem, start, intercept, on)
        solutions, options = Solutions.empty((0,), 1), on.options
        report = solutions.table[0]
        for request in self.formulation.requests(
            Run(self.layout, self.ids, whole, solutions, options, lambda: np.zeros(0))
        ):
            tol = options.tol * np.min(request.strictness)
            max_steps = min(options.max_steps, np.min(request.max_steps))
            report[GAP], report[OUTCOME] = np.inf, Outcome.CONVERGED
            decompose(iterate, replace(options, tol=tol, max_steps=max_steps), report)
        stopped = is_stopped(report[OUTCOME], whole.totals.shape[1])
        found = iterate.ask("all")[0] if all_rows or stopped else iterate.certified
        return self._finish(problem, found, solutions.table, on)

    def _run_on(self, problem: ShardedProblem, rows: Indices, on: Executor) -> tuple[Run, Indices]:
        """Return the problem on these rows alone, and its variables' ids."""

        def diagonal() -> Floats:
            return self.kernel.diag(self.shards.points(rows))

        layout, box, ids = problem.on(rows, *self.shards.targets(rows))
        solutions = Solutions.empty((1, ids.size), 1)
        return Run(layout, self.ids, box, solutions, on.options, diagonal), ids

    def _start(
        self, problem: ShardedProblem, whole: Problems, earlier: EarlierTerms | None, on: Executor
    ) -> tuple[Candidates, Samples]:
        """Return feasible support vectors, near a checkpoint's or an earlier fit's."""
        rows = [np.zeros(0, np.intp)]
        initial: InitialCoef = zeros
        if earlier is not None:
            own = (earlier[1] == self.ids[0]) & (earlier[0] < self.shards.rows)
            rows, initial = [earlier[0][own]], looked_up(*earlier)
        if whole.totals.any():
            shares = whole.totals / np.where(whole.totals, whole.capacities(), 1)
            rows += self.shards.call(Shard.rows_to_start, problem, shares)
        chosen = np.unique(np.concatenate(rows))
        run, ids = self._run_on(problem, chosen, on)
        box, coef = run.box, run.solutions.coef
        if ids.size:
            coef[:] = self.formulation.start(run, _among(initial, chosen))
        box.make_feasible(coef)
        used = np.flatnonzero(coef[0])
        support = Candidates(ids, box.linear, box.lower, box.upper, coef[0], box.linear)
        support = support.take(used[np.argsort(ids[used])])
        return support, self.shards.points(support.ids // 2)

    def _finish(
        self, problem: ShardedProblem, found: Candidates, reports: Floats, on: Executor
    ) -> Solution:
        # A row's two variables have one score, which is exact where the coefficient is not zero.
        found = found.take(np.argsort(found.coef == 0, kind="stable"))
        rows, firsts = np.unique(found.ids // 2, return_index=True)
        run, ids = self._run_on(problem, rows, on)
        coef, scores, table = run.solutions
        _, here, there = np.intersect1d(ids, found.ids, True, return_indices=True)
        coef[0, here], table[:] = found.coef[there], reports
        scores[0] = (found.linear - found.gradient)[firsts][run.box.samples]
        if is_stopped(table[0, OUTCOME], groups := run.box.totals.shape[1]):
            best_intercepts(run.box.variables(coef), groups, run.box.linear, scores[0], table[0])
        solution: Solution = self.formulation.finish(run)
        return solution._replace(samples=rows[solution.samples])


def _among(initial: InitialCoef, rows: Indices) -> InitialCoef:
    return lambda samples, functions: initial(rows[samples], functions)

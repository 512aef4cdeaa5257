"""Take one function's problem through its formulation: the start, the requests and the finish."""

from dataclasses import replace

import numpy as np

from mercer._arrays import Floats, Indices, Samples
from mercer._formulations.base import InitialCoef, Run, Solution
from mercer._formulations.layout import Layout
from mercer._loops.optimality import GAP, OUTCOME
from mercer._solver.decomposition import decompose
from mercer._solver.problem import Outcome, Problems, Solutions
from mercer._solver.unfinished import best_intercepts, is_stopped
from mercer._training.executor import Executor
from mercer._training.problem import EarlierTerms, Problem
from mercer._training.warm_start import looked_up, zeros
from mercer.distributed._iterate import ShardedIterate
from mercer.distributed._messages import Candidates, ShardedProblem
from mercer.distributed._nystroem import ShardedRows
from mercer.distributed._shard import Shard


class OneProblem:
    """`layout` has all the weight of each class, whether in all rows or in a few that stand in."""

    def __init__(
        self, rows: ShardedRows, problem: Problem, ids: Indices, fold: Layout | None = None
    ) -> None:
        self.shards, self.layout, self.ids = rows.shards, fold or problem.layout, ids
        self.formulation, self.kernel = problem.formulation, problem.kernel
        whole, targets = self.formulation.state(self.layout, ids), self.layout.targets
        assert isinstance(whole, Problems)
        self._whole = whole
        self._stated = ShardedProblem(
            formulation=self.formulation,
            targets=targets.of_rows(targets.classes[:0], targets.weights[:0]),
            ids=ids,
            totals=whole.totals,
            epsilon=whole.epsilon,
            kernel=self.kernel,
            device=rows.device,
            held_out=None if fold is None else np.packbits(fold.weights == 0),
        )

    def solve(self, earlier: EarlierTerms | None, on: Executor, all_rows: bool) -> Solution:
        """Return the solution at all rows, or at the support vectors and a few more."""
        whole = self._whole
        is_level = self.layout.targets.classes.size or not whole.linear.any()
        intercept = 0.0 if is_level else float(self.layout.mean_targets()[0])
        iterate = ShardedIterate(self.shards, self._stated, self._start(earlier, on), intercept, on)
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
        return self._finish(found, solutions.table, on)

    def _run_on(self, rows: Indices, on: Executor) -> tuple[Run, Indices]:
        """Return the problem on these rows alone, and its variables' ids."""

        def diagonal() -> Floats:
            return self.kernel.diag(self.shards.points(rows))

        layout, box, ids = self._stated.on(rows, *self.shards.targets(rows))
        solutions = Solutions.empty((1, ids.size), 1)
        return Run(layout, self.ids, box, solutions, on.options, diagonal), ids

    def _start(self, earlier: EarlierTerms | None, on: Executor) -> tuple[Candidates, Samples]:
        """Return feasible support vectors, near a checkpoint's or an earlier fit's."""
        whole, rows = self._whole, [np.zeros(0, np.intp)]
        initial: InitialCoef = zeros
        if earlier is not None:
            own = (earlier[1] == self.ids[0]) & (earlier[0] < self.shards.rows)
            rows, initial = [earlier[0][own]], looked_up(*earlier)
        if whole.totals.any():
            shares = whole.totals / np.where(whole.totals, whole.capacities(), 1)
            rows += self.shards.call(Shard.rows_to_start, self._stated, shares)
        chosen = np.unique(np.concatenate(rows))
        run, ids = self._run_on(chosen, on)
        box, coef = run.box, run.solutions.coef
        if ids.size:
            coef[:] = self.formulation.start(run, _among(initial, chosen))
        box.make_feasible(coef)
        used = np.flatnonzero(coef[0])
        support = Candidates(ids, box.linear, box.lower, box.upper, coef[0], box.linear)
        support = support.take(used[np.argsort(ids[used])])
        return support, self.shards.points(support.ids // 2)

    def _finish(self, found: Candidates, reports: Floats, on: Executor) -> Solution:
        # A row's two variables have one score, which is exact where the coefficient is not zero.
        found = found.take(np.argsort(found.coef == 0, kind="stable"))
        rows, firsts = np.unique(found.ids // 2, return_index=True)
        run, ids = self._run_on(rows, on)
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

"""The joint multiclass machine of Crammer and Singer (2002). `mercer._loops.joint` states it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mercer._arrays import Floats, Indices, Mask, sums_by
from mercer._loops.batch import FINISHED_EXACTLY
from mercer._loops.joint import Rows
from mercer._loops.optimality import GAP, OUTCOME, REPORT_WIDTH, STEPS
from mercer._solver.joint import JointDual, feasible_rows
from mercer._solver.problem import Outcome
from mercer._solver.solve import Solver
from mercer._training.formulations.base import Formulation, Guess, Solved
from mercer._training.formulations.classification import NEVER, NOT_SEPARABLE
from mercer._training.formulations.hard_margin import solve_uncapped


@dataclass(frozen=True)
class CrammerSinger(Formulation):
    labels: Indices
    classes: int
    C: float

    def solve(self, numbers: Indices, guess: Guess, solver: Solver) -> Solved:
        if math.inf == self.C:
            present = replace(self, weights=np.sign(self.weights))
            return solve_uncapped(
                lambda cap, *rest: replace(present, C=cap).solve(numbers, *rest),
                lambda result: np.abs(result.coef).sum(keepdims=True)[0] / 2,
                1.0,
                guess,
                solver,
                NOT_SEPARABLE,
            )
        functions = np.broadcast_to(
            np.arange(self.classes)[:, None], (self.classes, self.rows.size)
        )
        live = self._live()  # a class without weight takes no part, as if its rows were not there
        labels = (np.cumsum(live) - 1)[self.labels[self.rows]]
        costs = self.C * self.weights[self.rows]
        labels = np.maximum(labels, 0)
        rows = Rows(feasible_rows(guess(self.rows, functions)[live], labels, costs), labels, costs)
        coef, values = np.zeros(functions.shape), np.full(functions.shape, NEVER)
        report = np.zeros(REPORT_WIDTH)
        solver.budget.recorder.watch(self.rows, functions[live], rows.coef)
        values[live] = solver.solve_large(JointDual(rows), self.rows, rows.coef, report)
        coef[live] = rows.coef
        if costs.size <= FINISHED_EXACTLY and solver.budget.exact and not report[OUTCOME]:
            steps = min(solver.budget.max_steps, report[STEPS] + 5000 + 200 * costs.size)
            finisher, finer = solver.spending(tol=1e-10, max_steps=steps), report.copy()
            scores = finisher.solve_large(JointDual(rows), self.rows, rows.coef, finer)
            if finer[GAP] < report[GAP]:
                coef[live], values[live], report = rows.coef, scores, finer
                report[OUTCOME] = Outcome.CONVERGED
        return Solved(report[None], self.rows, functions, coef, values)

    def offsets(self, reports: Floats) -> Floats:
        return np.where(self._live(), 0.0, NEVER)

    def _live(self) -> Mask:
        return sums_by(self.labels, self.weights, self.classes) > 0

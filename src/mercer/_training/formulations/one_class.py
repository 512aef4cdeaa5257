"""The one-class machine."""

from dataclasses import dataclass

import numpy as np

from mercer._arrays import Indices
from mercer._loops.optimality import DUALITY_GAP, GAP, OFFSET
from mercer._solver.solve import Solver
from mercer._training.formulations.base import (
    Formulation,
    Guess,
    Solved,
    one_group,
    solved,
    started,
)

ROUNDING = 1e-11  # relative; above the error of any kernel's formula, so prediction agrees


@dataclass(frozen=True)
class OneClass(Formulation):
    """Maximise -a.K.a / 2 with 0 <= a <= weight and sum(a) = nu W, where W is the total weight."""

    nu: float

    def solve(self, numbers: Indices, guess: Guess, solver: Solver) -> Solved:
        upper, zeros = self.weights[self.rows], np.zeros(self.rows.size)
        total, functions = self.nu * upper.sum(), np.zeros((1, upper.size), np.intp)
        problems = one_group(np.array([0, upper.size]), self.rows, zeros, zeros, upper, total)
        solutions = started(problems, functions, guess(self.rows, functions), solver)
        unit = min(total, 1.0)  # the scores shrink with the total, and the tolerance with them
        solver.solve(problems, solutions, unit)
        if solutions.reports[0, GAP] == np.inf:  # out of time, with an offset from a sample
            return solved(problems, functions, solutions)
        # Only rows at their bound may be rejected, and those hold at most a share nu of the weight.
        (coef,), (scores,), (report,) = solutions.coef, solutions.scores, solutions.reports
        inliers = scores[coef < upper]
        threshold = inliers.min() if inliers.size else scores.max()
        lengths = np.sqrt(np.abs(solver.gram.exact.diagonal[self.rows]))
        threshold -= ROUNDING * (abs(threshold) + coef @ lengths * (coef @ lengths / total))
        report[OFFSET], report[GAP] = -threshold, report[GAP] / unit
        shortfall = threshold - scores
        report[DUALITY_GAP] = upper @ np.maximum(shortfall, 0) - coef @ shortfall
        return solved(problems, functions, solutions)

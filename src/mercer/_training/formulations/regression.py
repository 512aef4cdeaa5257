"""Regression, with a tube of given width or with a given share of the rows outside it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mercer._arrays import Floats, Indices
from mercer._loops.optimality import OFFSET, SECOND_OFFSET
from mercer._solver.problem import Problems
from mercer._solver.solve import Solver
from mercer._training.formulations.base import (
    Formulation,
    Guess,
    Solved,
    one_group,
    solved,
    started,
)
from mercer._training.formulations.hard_margin import solve_uncapped


@dataclass(frozen=True)
class Regression(Formulation):
    y: Floats
    C: float

    def baseline(self) -> Floats:
        return np.array([np.average(self.y, weights=self.weights)])


@dataclass(frozen=True)
class Tube(Regression):
    """Maximise y.b - epsilon |b| - b.K.b / 2 with |b| <= C weight and sum(b) = 0."""

    epsilon: float

    def solve(self, numbers: Indices, guess: Guess, solver: Solver) -> Solved:
        y = self.y[self.rows]
        if math.inf == self.C:
            present = replace(self, weights=np.sign(self.weights))
            return solve_uncapped(
                lambda cap, *rest: replace(present, C=cap).solve(numbers, *rest),
                lambda result: result.coef @ y - self.epsilon * np.abs(result.coef).sum(),
                float(np.ptp(y)) or 1.0,
                guess,
                solver,
                f"C=inf asks for every row within epsilon={self.epsilon:g} of the function, which "
                "this kernel cannot do in float64. Use a finite C or a larger epsilon.",
            )
        costs, functions = self.C * self.weights[self.rows], np.zeros((1, y.size), np.intp)
        problems = one_group(np.array([0, y.size]), self.rows, y, -costs, costs)
        problems = replace(problems, epsilon=self.epsilon)
        solutions = started(problems, functions, guess(self.rows, functions), solver)
        solver.solve(problems, solutions)
        return solved(problems, functions, solutions)


@dataclass(frozen=True)
class NuTube(Regression):
    """Maximise y.b - b.K.b / 2 for b = p - q, with 0 <= p, q <= C weight, each summing to C nu W / 2.

    W is the total weight. The two sums' multipliers are the edges of the tube.
    """

    nu: float

    def solve(self, numbers: Indices, guess: Guess, solver: Solver) -> Solved:
        size, costs = self.rows.size, self.C * self.weights[self.rows]
        samples, half = np.tile(self.rows, 2), self.nu * costs.sum() / 2
        problems = Problems(
            np.array([0, 2 * size]),
            samples,
            self.y[samples],
            np.concatenate([np.zeros(size), -costs]),
            np.concatenate([costs, np.zeros(size)]),
            np.repeat(np.arange(2, dtype=np.uint8), size),
            np.array([[half, -half]]),
        )
        functions = np.zeros((1, size), np.intp)
        start = np.tile(guess(self.rows, functions), 2)
        solutions = started(problems, np.tile(functions, 2), start, solver)
        solver.solve(problems, solutions)
        coef, scores, reports = solutions.coef, solutions.scores, solutions.reports
        reports[:, OFFSET] = (reports[:, OFFSET] + reports[:, SECOND_OFFSET]) / 2
        values = scores[:, :size] + reports[0, OFFSET]
        return Solved(reports, self.rows, functions, coef[:, :size] + coef[:, size:], values)

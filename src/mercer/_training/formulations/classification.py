"""Classifiers that are made of two-class problems."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mercer._arrays import Floats, Indices, sums_by
from mercer._loops.optimality import GAP, OFFSET, OUTCOME, SECOND_OFFSET, STEPS
from mercer._solver.problem import Outcome, Problems, Solutions
from mercer._solver.solve import Solver
from mercer._training.formulations.base import (
    Formulation,
    Guess,
    Solved,
    functions_of,
    one_group,
    solved,
    started,
)
from mercer._training.formulations.hard_margin import solve_uncapped
from mercer._training.sides import Pairs, Rest

NEVER = -1e30  # the value of a class that has no weight, where the largest value wins
NOT_SEPARABLE = (
    "C=inf asks for a hard margin, but the classes are not separable with this kernel, or only by a "
    "margin too thin for float64. Use a finite C."
)
# The steps that NuSVC may spend on its margin, in multiples of those that it took to reach tol.
COLLAPSED_EFFORT, NARROW_EFFORT, FEWEST_STEPS = 2.5, 30, 10_000


@dataclass(frozen=True)
class TwoSided(Formulation):
    sides: Pairs | Rest

    @property
    def sizes(self) -> Indices:
        return self.sides.sizes

    @property
    def shares_rows(self) -> bool:
        return isinstance(self.sides, Rest)

    def neighbourhoods(self, rows: int) -> Indices:
        return self.sides.neighbourhoods(rows)

    def baseline(self) -> Floats:
        return self.sides.balance(self.weights) / float(self.weights.sum())


@dataclass(frozen=True)
class SoftMargin(TwoSided):
    """Maximise sum(a) - (y a).K.(y a) / 2 with 0 <= a <= C weight and y.a = 0; coef is y a."""

    C: float

    def solve(self, numbers: Indices, guess: Guess, solver: Solver) -> Solved:
        if math.inf == self.C:
            present = replace(self, weights=np.sign(self.weights))
            return solve_uncapped(
                lambda cap, *rest: replace(present, C=cap).solve(numbers, *rest),
                lambda result: sums_by(
                    result.functions[0], np.abs(result.coef[0]), 1 + numbers.max()
                )[numbers],
                1.0,
                guess,
                solver,
                NOT_SEPARABLE,
            )
        bounds, samples, signs = self.sides.members(numbers)
        reach = self.C * signs * self.weights[samples]
        problems = one_group(bounds, samples, signs, np.minimum(reach, 0), np.maximum(reach, 0))
        functions = functions_of(problems, numbers)
        solutions = started(problems, functions, guess(samples, functions), solver)
        solver.solve(problems, solutions)
        return solved(problems, functions, solutions)

    def offsets(self, reports: Floats) -> Floats:
        offsets = super().offsets(reports)
        if isinstance(self.sides, Rest):
            offsets[sums_by(self.sides.labels, self.weights, offsets.size) == 0] = NEVER
        return offsets


@dataclass(frozen=True)
class NuMargin(TwoSided):
    """Maximise -(y a).K.(y a) / 2 with 0 <= a <= weight, each side's a summing to nu W / 2.

    W is the pair's total weight. The function is then scaled to a margin of 1.
    """

    nu: float

    def solve(self, numbers: Indices, guess: Guess, solver: Solver) -> Solved:
        bounds, samples, signs = self.sides.members(numbers)
        reach, group = signs * self.weights[samples], (signs < 0).astype(np.uint8)
        owners = np.repeat(np.arange(numbers.size), np.diff(bounds))
        sides = sums_by(2 * owners + group, np.abs(reach), 2 * numbers.size).reshape(-1, 2)
        # The minimum matters only in a fold, where nu may fall just short of feasible.
        half = np.minimum(self.nu * sides.sum(axis=1) / 2, sides.min(axis=1))
        lower = np.minimum(reach, 0)
        upper = np.maximum(reach, 0)
        totals = np.outer(half, [1.0, -1.0])
        problems = Problems(bounds, samples, np.zeros(samples.size), lower, upper, group, totals)
        functions = functions_of(problems, numbers)
        start = guess(samples, functions)
        # Undo the scaling to margin 1, by the bounds or by the sum.
        fullest = np.zeros(numbers.size)
        np.maximum.at(fullest, owners, np.abs(start[0]) / np.where(reach, np.abs(reach), np.inf))
        by_sum = sums_by(owners, np.abs(start[0]), numbers.size) / np.where(half, 2 * half, np.inf)
        scales = np.where(by_sum > 1.1 * fullest, by_sum, np.where(fullest, fullest, 1))
        solutions = started(problems, functions, start / scales[owners], solver)
        margins = _solve_to_margin(problems, solutions, solver)
        reports = solutions.reports
        reports[:, OFFSET] = (reports[:, OFFSET] + reports[:, SECOND_OFFSET]) / 2 / margins
        reports[half == 0, OFFSET] = np.sign(sides[:, 0] - sides[:, 1])[half == 0]
        solutions.coef[0] /= margins[owners]
        solutions.scores[0] /= margins[owners]
        return solved(problems, functions, solutions)


def _solve_to_margin(problems: Problems, solutions: Solutions, solver: Solver) -> Floats:
    """Tighten the tolerance until it also holds at margin 1, and return the margins.

    That is a C-SVC with C = 1 / margin, so as the margin collapses the work must have a limit.
    """
    reports, tol = solutions.reports, solver.budget.tol
    strictness = np.full(len(problems), 0.5)
    solver.solve(problems, solutions, strictness)
    usual_steps = np.maximum(reports[:, STEPS], FEWEST_STEPS)
    while True:
        margins = (reports[:, SECOND_OFFSET] - reports[:, OFFSET]) / 2
        certified = reports[:, GAP] < np.inf
        margins[(problems.totals[:, 0] == 0) | (~certified & (margins <= 0))] = 1
        collapsed = certified & (margins <= reports[:, GAP])
        margins = np.maximum(np.where(collapsed, reports[:, GAP], margins), 1e-150)
        # At margin 1 the two sides share one offset, so their gaps may add up.
        gaps = reports[:, GAP] * np.maximum(2 / margins, 1)
        short = (gaps > tol) | collapsed
        limits = usual_steps * np.where(collapsed, COLLAPSED_EFFORT, NARROW_EFFORT)
        resumable = np.isin(reports[:, OUTCOME], (Outcome.CONVERGED, Outcome.MAX_ITER))
        resumable &= reports[:, STEPS] < np.minimum(limits, solver.budget.max_steps)
        if not (chosen := np.flatnonzero(short & resumable & (strictness > 1e-30))).size:
            break
        strictness = np.minimum(
            strictness / 2, np.where(collapsed, strictness / 1000, 0.4 * margins)
        )
        solver.solve(problems, solutions, strictness, chosen, limits)
    reports[:, GAP] = np.where(collapsed, np.maximum(gaps, 2), gaps)
    causes = np.where(gaps > 1e-3, Outcome.NO_MARGIN, Outcome.STALLED)
    causes[reports[:, STEPS] >= solver.budget.max_steps] = Outcome.MAX_ITER
    causes[reports[:, OUTCOME] == Outcome.MAX_TIME] = Outcome.MAX_TIME
    reports[:, OUTCOME] = np.where(short, causes, Outcome.CONVERGED)
    return margins

"""What training needs of a formulation.

A row's weight scales its bound, which is the same as repeating the row. A held-out row keeps its
variable, with both bounds zero, so that folds share their layout and their kernel rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mercer._arrays import Floats, Indices, Mask
from mercer._loops.optimality import OFFSET
from mercer._solver.problem import Problems, Solutions
from mercer._solver.solve import Solver

# Takes each variable's sample and function, and returns the coefficients to start near.
Guess = Callable[[Indices, Indices], Floats]


def cold(samples: Indices, functions: Indices) -> Floats:
    return np.zeros(functions.shape)


def guessing(coef: Floats) -> Guess:
    """Return a guess for a formulation with the layout that these coefficients have."""
    return lambda *_: coef


class Terms(NamedTuple):
    """The coefficients that are not zero."""

    samples: Indices
    functions: Indices
    values: Floats
    heights: Floats  # the function's value at the sample


class Solved(NamedTuple):
    """Some of a formulation's functions. The last three arrays are (channels, variables)."""

    reports: Floats
    samples: Indices
    functions: Indices
    coef: Floats
    values: Floats  # of the variable's function at its sample

    def terms(self) -> Terms:
        used = self.coef.nonzero()
        return Terms(
            self.samples[used[1]], self.functions[used], self.coef[used], self.values[used]
        )


@dataclass(frozen=True)
class Formulation(ABC):
    weights: Floats
    rows: Indices  # those that get variables, in the order in which a model lists them

    @property
    def sizes(self) -> Indices:
        """The number of variables in each problem."""
        return np.array([self.rows.size])

    @property
    def shares_rows(self) -> bool:
        """Whether all its problems are on the same samples."""
        return False

    def neighbourhoods(self, rows: int) -> Indices:
        """Number the problems so that those with one number have about 2 * rows samples in all."""
        return np.zeros(self.sizes.size, np.intp)

    def baseline(self) -> Floats:
        """Return the constant that stands for each problem that there is no time to begin."""
        return np.zeros(self.sizes.size)

    @abstractmethod
    def solve(self, numbers: Indices, guess: Guess, solver: Solver) -> Solved: ...

    def offsets(self, reports: Floats) -> Floats:
        """Return the offset of each function, given every problem's report."""
        return reports[:, OFFSET].copy()

    def without(self, held_out: Mask) -> Self:
        return replace(self, weights=np.where(held_out, 0.0, self.weights))


def one_group(
    bounds: Indices,
    samples: Indices,
    linear: Floats,
    lower: Floats,
    upper: Floats,
    total: float = 0,
) -> Problems:
    totals = np.full((bounds.size - 1, 1), float(total))
    return Problems(bounds, samples, linear, lower, upper, np.zeros(samples.size, np.uint8), totals)


def functions_of(problems: Problems, numbers: Indices) -> Indices:
    return numbers[problems.owners()][None]


def started(problems: Problems, functions: Indices, guess: Floats, solver: Solver) -> Solutions:
    """Return a feasible start near the guess, under the eye of the checkpoint."""
    solutions = problems.start_near(guess)
    solver.budget.recorder.watch(problems.samples, functions, solutions.coef)
    return solutions


def solved(problems: Problems, functions: Indices, solutions: Solutions) -> Solved:
    values = solutions.scores + np.repeat(solutions.reports[:, OFFSET], np.diff(problems.bounds))
    return Solved(solutions.reports, problems.samples, functions, solutions.coef, values)

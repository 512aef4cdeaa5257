"""The one problem that the formulations reduce to, and its solution.

    maximise    linear.coef - epsilon |coef|_1 - coef.K.coef / 2
    subject to  lower <= coef <= upper,  and each group of variables sums to its total.

Coefficients are signed (y * alpha in a classifier), and lower <= 0 <= upper.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from mercer._arrays import Array, Floats, Indices
from mercer._loops.feasibility import make_feasible
from mercer._loops.optimality import REPORT_WIDTH, Variables


@dataclass(frozen=True)
class Solutions:
    coef: Floats  # (channels, variables); only Crammer-Singer has more than one channel
    scores: Floats  # coef @ K, exact wherever it has a say in the certificate
    reports: Floats  # a row for each problem; `mercer._loops.optimality` names the columns


@dataclass(frozen=True)
class Problems:
    """Several problems laid end to end, so that thousands of small ones cost no object each."""

    bounds: Indices  # problem p has the variables bounds[p] to bounds[p + 1]
    samples: Indices  # each variable's row of the Gram matrix
    linear: Floats
    lower: Floats
    upper: Floats
    group: Array  # uint8
    totals: Floats  # (problems, groups), with one or two groups
    epsilon: float = 0.0

    def __len__(self) -> int:
        return self.bounds.size - 1

    def span(self, problem: int) -> slice:
        return slice(self.bounds[problem], self.bounds[problem + 1])

    def owners(self) -> Indices:
        """Return the problem of each variable."""
        return np.repeat(np.arange(len(self)), np.diff(self.bounds))

    def variables(self, coef: Floats, span: slice = slice(None)) -> Variables:
        return Variables(
            coef[0, span], self.lower[span], self.upper[span], self.group[span], self.epsilon
        )

    def start_near(self, guess: Floats) -> Solutions:
        """Return a feasible point near the guess, for the solver to improve in place."""
        coef = np.array(guess, order="C")
        make_feasible(self.variables(coef), self.bounds, self.totals)
        return Solutions(coef, np.zeros_like(coef), np.zeros((len(self), REPORT_WIDTH)))


class Outcome(IntEnum):
    CONVERGED = 0
    MAX_ITER = 1
    MAX_TIME = 2
    STALLED = 3
    NO_MARGIN = 4

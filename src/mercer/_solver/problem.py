"""The one problem that the formulations reduce to, and its solution.

    maximise    linear.coef - epsilon |coef|_1 - coef.K.coef / 2
    subject to  lower <= coef <= upper,  and each group's sum stays what it is at the start.

Coefficients are signed (y * alpha in a classifier), and lower <= 0 <= upper.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from mercer._arrays import Array, Floats, Indices
from mercer._loops.optimality import Variables


@dataclass(frozen=True)
class Problems:
    """Several problems laid end to end, so that thousands of small ones cost no object each."""

    bounds: Indices  # problem p has the variables bounds[p] to bounds[p + 1]
    samples: Indices  # each variable's row of the Gram matrix
    linear: Floats
    lower: Floats
    upper: Floats
    start: Floats  # feasible
    group: Array  # uint8, 0 or 1
    groups: int = 1
    epsilon: float = 0.0

    def __len__(self) -> int:
        return self.bounds.size - 1

    def span(self, problem: int) -> slice:
        return slice(self.bounds[problem], self.bounds[problem + 1])

    def variables(self, coef: Floats, span: slice = slice(None)) -> Variables:
        return Variables(
            coef[span], self.lower[span], self.upper[span], self.group[span], self.epsilon
        )


def single(
    samples: Indices, linear: Floats, lower: Floats, upper: Floats, epsilon: float = 0.0
) -> Problems:
    """Return one problem whose coefficients sum to zero."""
    size = samples.size
    start, group = np.zeros(size), np.zeros(size, np.uint8)
    return Problems(np.array([0, size]), samples, linear, lower, upper, start, group, 1, epsilon)


class Outcome(IntEnum):
    CONVERGED = 0
    MAX_ITER = 1
    MAX_TIME = 2
    STALLED = 3


@dataclass(frozen=True)
class Solutions:
    coef: Floats  # laid out as the problems' variables
    reports: Floats  # a row for each problem; `mercer._loops.optimality` names the columns

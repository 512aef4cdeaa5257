"""The one problem that the formulations reduce to, and its solution.

    maximise    linear.coef - epsilon |coef|_1 - coef.(K + diag(ridges)).coef / 2
    subject to  lower <= coef <= upper,  and each group of variables sums to its total.

Coefficients are signed (y * alpha in a classifier), and lower <= 0 <= upper. A variable's ridge
is `smoothing` over its larger bound. In the primal, that makes the loss quadratic for so far beyond
its kink. It is either 0, or so large that no residual gets past it, which gives a squared loss.
"""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mercer._loops.optimality import REPORT_WIDTH, Variables, fill_in_order, make_feasible
from mercer._utils.arrays import Array, Floats, Indices, sums_by

BEYOND_ANY_RESIDUAL = 2.0**520  # that has a finite square


class Outcome(IntEnum):
    CONVERGED = 0
    MAX_ITER = 1
    MAX_TIME = 2
    STALLED = 3
    NO_MARGIN = 4


class Reports(NamedTuple):
    """How each problem ended: the columns of the table that the loops write, by name."""

    intercept: Floats
    second_intercept: Floats  # of the second group
    gap: Floats
    dual: Floats
    duality_gap: Floats
    steps: Floats
    outcome: Floats

    @classmethod
    def uncertified(cls, problems: int, outcome: Outcome) -> "Reports":
        """Return reports that bound nothing."""
        row = 0, 0, np.inf, -np.inf, np.inf, 0, outcome
        return cls(*(np.full(problems, float(value)) for value in row))


class Solutions(NamedTuple):
    coef: Floats  # (channels, variables); only Crammer-Singer has more than one channel
    scores: Floats  # coef @ K, exact wherever it affects the certificate
    table: Floats  # a row for each problem

    @classmethod
    def empty(cls, shape: tuple[int, ...], problems: int) -> "Solutions":
        return cls(np.zeros(shape), np.zeros(shape), np.zeros((problems, REPORT_WIDTH)))

    @property
    def reports(self) -> Reports:
        return Reports(*self.table.T)


class Request(NamedTuple):
    """Improve the chosen problems, or all, until each gap is within its strictness times tol."""

    strictness: Floats | float = 1.0
    chosen: Indices | None = None
    max_steps: Floats | float = math.inf


@dataclass(frozen=True)
class Problems:
    """Several problems laid end to end, so that thousands of small ones cost no object each."""

    indptr: Indices  # problem p has the variables indptr[p] to indptr[p + 1]
    samples: Indices  # each variable's row of the Gram matrix
    linear: Floats
    lower: Floats
    upper: Floats
    group: Array  # uint8
    totals: Floats  # (problems, groups), with one or two groups
    epsilon: float = 0.0
    smoothing: float = 0.0

    @classmethod
    def in_box(
        cls, indptr: Indices, samples: Indices, *box: Floats, total: float = 0, epsilon: float = 0
    ) -> "Problems":
        """Take the linear term and the lower and upper bounds of problems with one group each."""
        (linear, lower, upper), group = box, np.zeros(samples.size, np.uint8)
        totals = np.full((indptr.size - 1, 1), float(total))
        return cls(indptr, samples, linear, lower, upper, group, totals, float(epsilon))

    def squared(self) -> "Problems":
        """Return the problems whose losses are these bounds times the squares of the residuals."""
        width = BEYOND_ANY_RESIDUAL
        lower, upper = 2 * width * self.lower, 2 * width * self.upper
        return replace(self, lower=lower, upper=upper, smoothing=width)

    @cached_property
    def problem_index(self) -> Indices:
        return np.arange(len(self.totals)).repeat(self.sizes)

    @cached_property
    def sizes(self) -> Indices:
        return self.indptr[1:] - self.indptr[:-1]

    def constraint_index(self) -> Indices:
        return 2 * self.problem_index + self.group

    def only(self, number: int) -> "Problems":
        span = slice(*self.indptr[number : number + 2])
        box = self.linear[span], self.lower[span], self.upper[span], self.group[span]
        indptr, totals = np.array([0, self.sizes[number]]), self.totals[[number]]
        return Problems(indptr, self.samples[span], *box, totals, self.epsilon, self.smoothing)

    def merged(self, firsts: Indices, owners: Indices) -> "Problems":
        """Put each variable into its owner, which is like the variable at its place in `firsts`."""
        indptr = np.searchsorted(self.problem_index[firsts], np.arange(self.indptr.size))
        lower, upper = (sums_by(owners, bound, firsts.size) for bound in (self.lower, self.upper))
        alike = {name: getattr(self, name)[firsts] for name in ("samples", "linear", "group")}
        return replace(self, indptr=indptr, lower=lower, upper=upper, **alike)

    def spread(self, merged: Floats, owners: Indices) -> Floats:
        bounds = np.where(merged[0, owners] > 0, self.upper, self.lower)
        if self.smoothing:  # the optimum is unique, and in proportion to the bounds
            room = sums_by(owners, bounds, merged.shape[1])[owners]
            return np.asarray(merged[:, owners] * (bounds / np.where(room, room, 1)))
        return _filled_in_order(merged[0], owners, bounds)[None]

    def functions(self, ids: Indices) -> Indices:
        """Return the function that each coefficient belongs to, given the problems' own."""
        return ids.repeat(self.sizes)[None]

    def variables(self, coef: Floats, span: slice = slice(None)) -> Variables:
        box = self.lower[span], self.upper[span]
        return Variables(coef[0, span], *box, self.group[span], self.epsilon, self.smoothing)

    def capacities(self) -> Floats:
        """Return, shaped as `totals`, the sum of each group's bounds on the side of its total."""
        positive = self.totals[self.problem_index, self.group] > 0
        bounds, shape = np.where(positive, self.upper, self.lower), (len(self.totals), 2)
        sums = sums_by(self.constraint_index(), bounds, math.prod(shape))
        return sums.reshape(shape)[:, : self.totals.shape[1]]

    def make_feasible(self, coef: Floats) -> None:
        make_feasible(self.variables(coef), self.indptr, self.totals)

    def linear_terms(self, coef: Floats) -> Floats:
        """Return each problem's objective without its quadratic term."""
        terms = self.linear * coef[0] - self.epsilon * np.abs(coef[0])
        return sums_by(self.problem_index, terms, len(self.totals))


class JointProblem(NamedTuple):
    """The exception: Crammer and Singer's problem, which `mercer._loops.joint` states."""

    samples: Indices
    classes: Indices  # the function of each channel
    labels: Indices  # each sample's channel
    costs: Floats

    def constraint_index(self) -> Indices:
        return np.zeros_like(self.samples)

    def merged(self, firsts: Indices, owners: Indices) -> "JointProblem":
        costs = sums_by(owners, self.costs, firsts.size)
        return JointProblem(self.samples[firsts], self.classes, self.labels[firsts], costs)

    def spread(self, merged: Floats, owners: Indices) -> Floats:
        totals = merged.max(axis=0)
        own = _filled_in_order(totals, owners, self.costs)
        coef: Floats = (merged / np.where(totals, totals, 1))[:, owners] * own
        return np.ascontiguousarray(coef)

    def functions(self, ids: Indices) -> Indices:
        return np.broadcast_to(self.classes[:, None], (self.classes.size, self.samples.size))

    def make_feasible(self, coef: Floats) -> None:
        """Keep the negative coefficients, scaled down to fit each row's cost."""
        own = self.labels, np.arange(self.labels.size)
        np.minimum(coef, 0, out=coef)[own] = 0
        total = -coef.sum(axis=0)
        full = total >= self.costs * (1 - 1e-13)
        coef[:, full] *= self.costs[full] / np.maximum(total[full], 1e-300)
        coef[own] = np.where(full, self.costs, total)

    def linear_terms(self, coef: Floats) -> Floats:
        return np.array([np.abs(coef).sum() / 2])


AnyProblems = Problems | JointProblem


def _filled_in_order(totals: Floats, owners: Indices, bounds: Floats) -> Floats:
    """Share out totals[k] among the variables with owners == k, filling each to its bound in turn."""
    coef, room = np.empty(owners.size), sums_by(owners, bounds, totals.size)
    # An infinite total fills them all, whatever rounding would leave for the last.
    fill_in_order(np.where(totals == room, np.inf, np.abs(totals)), owners, bounds, coef)
    return coef

"""The constraints and KKT conditions of the dual problem that `mercer._solver.problem` states."""

from typing import NamedTuple

import numpy as np

from mercer._loops.jit import entry_no_alloc, inlined, inner_no_alloc
from mercer._loops.signatures import (
    Matrix,
    UInt8s,
)
from mercer._utils.arrays import EPSILON, Floats, Indices, Mask

# The columns of a report on one problem. Each group has its own intercept.
INTERCEPT, SECOND_INTERCEPT, GAP, DUAL, DUALITY_GAP, STEPS, OUTCOME = range(7)
REPORT_WIDTH = 7


class Variables(NamedTuple):
    coef: Floats
    lower: Floats
    upper: Floats
    group: UInt8s  # which equality constraint holds the variable
    epsilon: float
    smoothing: float

    def take(self, rows: Indices | slice) -> "Variables":
        box = self.lower[rows], self.upper[rows]
        return Variables(self.coef[rows], *box, self.group[rows], self.epsilon, self.smoothing)

    def ridges(self) -> Floats:
        costs = np.maximum(self.upper, -self.lower)
        return self.smoothing / np.where(costs > 0, costs, np.inf)

    def penalty_rise(self, old: Floats, new: Floats) -> float:
        """Return by how much the terms in epsilon and the ridges grow from old to new."""
        rise = self.epsilon * (np.abs(new) - np.abs(old)).sum()
        if self.smoothing:
            rise += (self.ridges() * (new - old) * (new + old)).sum() / 2
        return float(rise)


@inlined
def ridge(variables: Variables, i: int | np.uint64) -> float:
    if variables.smoothing == 0:
        return 0.0
    cost = max(variables.upper[i], -variables.lower[i])
    return float(variables.smoothing / cost) if cost > 0 else 0.0


@inlined
def slope_shifts(variables: Variables, i: int | np.uint64) -> tuple[float, float]:
    """Return what turns a gradient into the slope upwards and downwards; infinite at a bound."""
    coef, epsilon = variables.coef[i], variables.epsilon
    pull = ridge(variables, i) * coef
    up = (-epsilon if coef >= 0 else epsilon) - pull
    down = (-epsilon if coef > 0 else epsilon) - pull
    return (
        up if coef < variables.upper[i] else -np.inf,
        down if coef > variables.lower[i] else np.inf,
    )


@inlined
def is_free(variables: Variables, i: int) -> bool:
    up, down = slope_shifts(variables, i)
    return bool(up == down)


@inlined
def next_stop(variables: Variables, i: int, upwards: bool) -> float:
    """Return where the objective stops being smooth: a bound, or the kink of |coef| at zero."""
    coef, kinked = variables.coef[i], variables.epsilon > 0
    if upwards:
        return 0.0 if kinked and coef < 0 else variables.upper[i]
    return 0.0 if kinked and coef > 0 else variables.lower[i]


@inlined
def advanced(coef: float, step: float, stop: float) -> float:
    """Return coef + step, landing exactly on the stop when only rounding is left of the way."""
    return stop if abs(step) >= abs(stop - coef) * (1 - 256 * EPSILON) else coef + step


@inner_no_alloc
def extremes(variables: Variables, gradient: Floats, group: int) -> tuple[float, float]:
    """Return a group's steepest slope upwards and its shallowest downwards."""
    most, least = -np.inf, np.inf
    for i in range(variables.coef.size):
        if variables.group[i] == group:
            up, down = slope_shifts(variables, i)
            most, least = max(most, gradient[i] + up), min(least, gradient[i] + down)
    return finite_extremes(most, least)


@entry_no_alloc
def finite_extremes(most: float, least: float) -> tuple[float, float]:
    """Where no variable can move one way, the other way stands for both."""
    if most == -np.inf:
        most = least if least < np.inf else 0.0
    return most, least if least < np.inf else most


@entry_no_alloc
def slopes(variables: Variables, gradient: Floats, group: int, out: Matrix, free: Mask) -> None:
    """Write the objective's slope upwards and downwards, and which variables are free.

    A slope is minus infinity at a bound, and outside the group.
    """
    upwards, downwards = out[0], out[1]
    for i in range(free.size):
        (up, down), member, slope = (
            slope_shifts(variables, i),
            variables.group[i] == group,
            gradient[i],
        )
        upwards[i] = slope + up if member else -np.inf
        downwards[i] = -(slope + down) if member else -np.inf
        free[i] = up == down


@entry_no_alloc
def rounding(coef: Floats, linear: Floats, diagonal: Floats) -> float:
    """Estimate the rounding error of a float64 gradient, below which a gap means nothing."""
    running = partials = squares = tallest = target = count = 0.0
    for i in range(coef.size):
        target = max(target, abs(linear[i]))
        if coef[i] != 0:
            length = np.sqrt(abs(diagonal[i]))
            term, tallest, count = coef[i] * length, max(tallest, length), count + 1
            running += term
            partials, squares = partials + running * running, squares + term * term
    # Each partial sum is rounded once, and those errors add up like a random walk. The sums are
    # large where the signs come in runs, and otherwise wander like a random walk themselves.
    return float(
        EPSILON * (tallest * (np.sqrt(partials) + np.sqrt(count * squares)) / 2 + 2 * target)
    )


@entry_no_alloc
def certify(
    variables: Variables,
    groups: int,
    linear: Floats,
    gradient: Floats,
    diagonal: Floats,
    report: Floats,
) -> None:
    """Write the intercepts, the KKT gap, the dual objective and the duality gap into the report."""
    coef = variables.coef
    report[GAP] = 0.0
    for group in range(groups):
        most, least = extremes(variables, gradient, group)
        middle, total, count = (most + least) / 2, 0.0, 0
        for i in range(coef.size):
            if variables.group[i] == group and is_free(variables, i):
                total += gradient[i] + slope_shifts(variables, i)[0] - middle
                count += 1
        report[INTERCEPT + group] = middle + total / max(count, 1)
        report[GAP] = max(report[GAP], most - least)
    report[GAP] += rounding(coef, linear, diagonal)
    objectives(variables, linear, gradient, report)


@entry_no_alloc
def objectives(variables: Variables, linear: Floats, gradient: Floats, report: Floats) -> None:
    """Write the dual objective, and the duality gap at the report's intercepts, into the report."""
    coef, epsilon = variables.coef, variables.epsilon
    dual = excess = 0.0
    for i in range(coef.size):
        # The primal loss of a row is the most that its variable could earn at this intercept.
        slope = gradient[i] - report[INTERCEPT + variables.group[i]]
        best = variables.upper[i] if slope > 0 else -variables.lower[i]
        beyond, curvature = max(abs(slope) - epsilon, 0.0), ridge(variables, i)
        if curvature > 0:
            best = min(best, beyond / curvature)
        loss = best * (beyond - curvature * best / 2)
        penalty = (epsilon + curvature * abs(coef[i]) / 2) * abs(coef[i])
        excess += max(loss - (slope * coef[i] - penalty), 0.0)
        dual += coef[i] * (linear[i] + gradient[i]) / 2 - penalty
    report[DUAL], report[DUALITY_GAP] = dual, excess


@inner_no_alloc
def _shift(variables: Variables, span: range, group: int, need: float, slack: float) -> None:
    """Add `need` to a group's sum, leaving as many variables as possible where they are."""
    coef = variables.coef
    stops = variables.upper if need > 0 else variables.lower
    room = 0.0
    for i in span:
        if variables.group[i] == group and is_free(variables, i):
            room += (0.0 if coef[i] * need < 0 else stops[i]) - coef[i]
    share = min(need / room, 1.0) if room else 0.0
    # The free variables share it. Then others go to zero one by one, and last to their bounds.
    for stage in range(3):
        for i in span:
            if variables.group[i] != group or abs(need) <= slack:
                continue
            stop = 0.0 if coef[i] * need < 0 and stage < 2 else stops[i]
            if stage == 0 and is_free(variables, i):
                step = share * (stop - coef[i])
            elif stage == 2 or (stage == 1 and coef[i] * need < 0):
                step = need if abs(need) < abs(stop - coef[i]) - slack else stop - coef[i]
            else:
                continue
            old, coef[i] = coef[i], advanced(coef[i], step, stop)
            left = need - (coef[i] - old)
            need = left if left * need > 0 else 0.0


@entry_no_alloc
def make_feasible(variables: Variables, indptr: Indices, totals: Matrix) -> None:
    """Clip to the box, and bring each problem's groups to their totals."""
    coef = variables.coef
    for problem in range(totals.shape[0]):
        span = range(indptr[problem], indptr[problem + 1])
        for group in range(totals.shape[1]):
            need = totals[problem, group]
            size = abs(need)
            for i in span:
                if variables.group[i] == group:
                    # A bound that was scaled with its coefficient may differ from it by a rounding.
                    stop = variables.upper[i] if coef[i] > 0 else variables.lower[i]
                    coef[i] = advanced(0.0, coef[i], stop)
                    need, size = need - coef[i], size + abs(coef[i])
            slack = EPSILON * size * (4 + np.sqrt(len(span)))
            if abs(need) > slack:
                _shift(variables, span, group, need, slack)


@entry_no_alloc
def fill_in_order(left: Floats, owners: Indices, bounds: Floats, coef: Floats) -> None:
    """Move each coefficient from zero towards its bound, by as much as its owner has left."""
    for i in range(coef.size):
        size = min(left[owners[i]], abs(bounds[i]))
        left[owners[i]] -= size
        coef[i] = size if bounds[i] > 0 else 0.0 - size

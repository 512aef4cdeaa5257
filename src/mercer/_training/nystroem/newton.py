"""Minimise |w|^2 / 2 + the losses of all rows, by Newton steps on an augmented Lagrangian.

A step takes one pass over the rows for its values, and one over those whose dual coefficient
changed. The Hessian comes from a few rows for each feature, sampled by their leverage.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize

from mercer._loops.compile_clock import clock
from mercer._loops.optimality import GAP, REPORT_WIDTH, certify
from mercer._loops.smoothed import Losses, best_coef, loss_and_slackness, slope_gain
from mercer._solver.options import SolverOptions
from mercer._solver.problem import Outcome, Problems, Reports
from mercer._training.nystroem.features import Design
from mercer._utils.arrays import EPSILON, Floats, Indices
from mercer._utils.threads import OutOfTimeError

COLD_WIDTH, WARM_WIDTH = 2.0, 0.25  # of the smoothing at the start, in units of the targets' spread
NARROWER, WIDER = 1 / 3, 30  # the smoothing, at each update of the multipliers and after a setback
SAMPLED, FEWEST_SAMPLED = 3, 1500  # rows of the Hessian; the first, for each feature
PROBED_STEPS = 3  # at the start, in which the leverages are estimated; later, one step in eight
MEMORY = 0.5  # the share of the last Hessian in the next, for rows that may be curved again
PATIENCE, MOST_SETBACKS = 40, 10  # a setback is so many steps without progress
SLACK_SHARE = 0.6  # of the gap that is aimed at, which the slackness may take
FLAT = 0.01  # of the first slope, at which a line search may stop
REACH = 2  # times its last change, which is as far as a value is still expected to move
LONG_FACTORISATION = 2500  # features, from which Ctrl-C should not wait for it
USUAL_STEPS = 16  # with the certificate, for the time left


class Start(NamedTuple):
    weights: Floats  # and then the intercept
    hessian: Floats | None = None  # of the losses, from a problem like this one


class Minimum(NamedTuple):
    reached: Start
    coef: Floats
    values: Floats
    reports: Reports  # of one problem


def losses_of(problem: Problems) -> Losses:
    box, penalty = (problem.lower, problem.upper), (problem.epsilon, problem.smoothing)
    return Losses(problem.linear, *box, *penalty, np.zeros(problem.linear.size), 1.0)


def minimise(design: Design, problem: Problems, start: Start, options: SolverOptions) -> Minimum:
    """Stop once the duality gap is within tol times the objective.

    Without `options.exact`, an estimate of that gap will do, and there is no certificate.
    """
    newton, began = _Newton(design, problem, start), clock()
    reports = Reports.uncertified(1, Outcome.MAX_TIME)

    def seconds_left() -> float:
        return (clock() - began) / newton.steps * max(USUAL_STEPS - newton.steps, USUAL_STEPS / 4)

    with suppress(OutOfTimeError):
        newton.restart()
        while True:
            outcome = _iterate(newton, options, seconds_left)
            if not options.exact:
                reports.outcome[:] = outcome
                break
            was_float32, reports = newton.design.float32, newton.certify()
            excess, total = reports.duality_gap[0], reports.dual[0] + reports.duality_gap[0]
            if excess <= options.tol * total + newton.rounding:
                break
            reports.outcome[:] = outcome or Outcome.STALLED
            newton.failed_certificates += 1
            may_recover = outcome == Outcome.STALLED and was_float32  # since it is in float64 now
            if outcome != Outcome.CONVERGED and not may_recover:
                break
            reports = Reports.uncertified(1, Outcome.MAX_TIME)
            newton.update_coef()
    reports.intercept[:], reports.steps[:] = newton.weights[-1], newton.steps
    return Minimum(Start(newton.weights, newton.hessian), newton.coef, newton.values, reports)


def _iterate(
    newton: "_Newton", options: SolverOptions, seconds_left: Callable[[], float]
) -> Outcome:
    least_gap = least_objective = decrease = math.inf
    since, setbacks = newton.steps, 0
    while True:
        objective, slack = newton.objective_and_slackness()
        gap = slack + float(np.square(newton.gradient).sum()) / 2
        goal = (0.95 * options.tol * objective + newton.rounding) / 2**newton.failed_certificates
        if gap <= goal or (not options.exact and max(slack, decrease) <= goal):
            return Outcome.CONVERGED
        if options.seconds_left() < 0:
            return Outcome.MAX_TIME
        if newton.steps >= options.max_steps:
            return Outcome.MAX_ITER
        if gap < least_gap / 2 or objective < least_objective - max(goal, objective / 1000):
            least_gap, least_objective = min(gap, least_gap), min(objective, least_objective)
            since = newton.steps
        # The gap has two parts: steps shrink the gradient, and new multipliers the slackness.
        steps_gain_little = decrease * 10**setbacks < slack
        if newton.steps - since > PATIENCE:
            if newton.design.float32 or setbacks == MOST_SETBACKS:
                return Outcome.STALLED
            # The smoothing was narrowed too soon. Go back, and from now on narrow it later.
            newton.update_multipliers(WIDER)
            since, setbacks = newton.steps, setbacks + 1
        elif steps_gain_little and slack > SLACK_SHARE * goal:
            factor = max(NARROWER ** (1 / (setbacks + 1)), math.sqrt(0.4 * goal / slack))
            newton.update_multipliers(factor)
        decrease = newton.step()
        only_dual_bound_left = slack < SLACK_SHARE * goal and decrease < 2 * goal
        if options.exact and newton.design.float32 and only_dual_bound_left:
            newton.shrink()
        options.progress.status(f"duality gap {min(gap / max(objective, 1e-300), 1):.1e}")
        options.progress.forecast(seconds_left)


class _Newton:
    def __init__(self, design: Design, problem: Problems, start: Start) -> None:
        self.design, self.problem = design, problem
        self.steps = self.failed_certificates = 0
        self.weights, self.hessian = start.weights.copy(), start.hessian
        y, costs = problem.linear, problem.upper - problem.lower
        is_regression = bool(((problem.lower < 0) & (problem.upper > 0)).any())
        spread = (float(y[costs > 0].std()) if is_regression else 1.0) or 1.0
        width = spread * (WARM_WIDTH if start.weights[:-1].any() else COLD_WIDTH)
        self._largest_cost = float(costs.max(initial=0))
        self.rounding = float(64 * EPSILON * (costs / (problem.smoothing or 1)) @ np.abs(y))
        self.coef, self.values = np.zeros(y.size), np.full(y.size, np.nan)
        self.losses = losses_of(problem)._replace(width=width)
        self._sums, self._leverage = np.zeros(self.weights.size), np.ones(y.size)
        self._active: Indices | None = None  # all rows
        self._change = np.zeros(y.size)  # of the values, along the last direction
        self._random, self._memory = np.random.default_rng(0), MEMORY

    @property
    def gradient(self) -> Floats:
        return np.asarray(np.append(self.weights[:-1], 0) - self._sums)

    def shrink(self) -> None:
        """Leave out of the passes the rows that are too far from a kink to reach it."""
        distance = np.abs(np.abs(self.problem.linear - self.values) - self.problem.epsilon)
        moved = np.abs(self._change)
        active = np.arange(moved.size) if self._active is None else self._active
        moved, distance = moved[active], distance[active]
        width = self.losses.width + self.losses.smoothing
        self._active = active[distance < 1.5 * width + REACH * (moved + moved.mean())]

    def restart(self) -> None:
        self._active = None
        self.values = self.design.values(self.weights[None])[0]
        self.update_coef()

    def objective_and_slackness(self) -> tuple[float, float]:
        loss, slackness = loss_and_slackness(self.losses, self.values, self.coef)
        return float(self.weights[:-1] @ self.weights[:-1] / 2 + loss), slackness

    def update_multipliers(self, factor: float) -> None:
        if self._active is not None:
            self.restart()
        self.losses = self.losses._replace(centre=self.coef, width=self.losses.width * factor)
        self._memory = MEMORY
        self.update_coef()

    def step(self) -> float:
        """Take one step, and return the decrease that the quadratic model promised."""
        factor, gradient = self._factored_hessian(), self.gradient
        direction = -linalg.cho_solve((factor, True), gradient, check_finite=False)
        change = self._change = self._values_and_leverage(direction, factor)
        self.steps, slope, w = self.steps + 1, float(gradient @ direction), direction[:-1]
        if not slope < 0:
            return 0.0
        length = self._line_search(change, slope, float(w @ w))
        self._memory = self._memory / 4 if length > 0.8 else MEMORY
        self.weights, self.values = self.weights + length * direction, self.values + length * change
        self.update_coef()
        return -slope / 2

    def certify(self) -> Reports:
        """Compute everything afresh in float64, with the coefficients made to sum to zero."""
        problem, self.design, self._active = self.problem, self.design.in_float64(), None
        coef = self.coef = self.coef.copy()
        problem.make_feasible(coef[None])
        self.values, self._sums = self.design.values_and_sums(self.weights, coef)
        objective, slack = self.objective_and_slackness()
        # With sum(coef) = 0, the duality gap is the slackness plus |w - sum_i coef_i u_i|^2 / 2.
        residual = np.linalg.norm(self.gradient[:-1])
        excess = max(slack, 0) + residual**2 / 2 + self.rounding / 2
        report = np.zeros(REPORT_WIDTH)
        slopes, variables = problem.linear - self.values, problem.variables(coef[None])
        certify(variables, 1, problem.linear, slopes, np.zeros(coef.size), report)
        reports = Reports.uncertified(1, Outcome.CONVERGED)
        reports.gap[:], reports.duality_gap[:] = max(report[GAP], residual), excess
        reports.dual[:] = objective - excess
        return reports

    def _values_and_leverage(self, direction: Floats, factor: Floats) -> Floats:
        """A row's squared value under L'^-1 times white noise has its leverage as the mean."""
        if (rows := self._active) is not None:
            change, design = np.zeros(self.values.size), self.design
            change[rows] = replace(design, rows=design.rows[rows]).values(direction[None])[0]
            return change
        if self.steps >= PROBED_STEPS and self.steps % 8:
            return self.design.values(direction[None]).ravel()
        noise = self._random.normal(size=(direction.size, 2))  # with more, a pass is much slower
        probes = linalg.solve_triangular(factor, noise, "T", lower=True, check_finite=False)
        values = self.design.values(np.vstack([direction, probes.T]))
        leverage = values[1] ** 2 + values[2] ** 2 + np.finfo(float).tiny
        self._leverage += (leverage / leverage.mean() - self._leverage) / min(self.steps + 1, 4)
        return np.array(values[0])

    def _line_search(self, change: Floats, slope: float, squared_norm: float) -> float:
        def slope_at(step: float) -> float:
            gain = slope_gain(self.losses, self.values, self.coef, change, step)
            return slope + step * squared_norm + gain

        far = 1.0
        while (last := slope_at(far)) < FLAT * slope and far < 1e12:
            far *= 4
        if last <= -FLAT * slope:
            return far
        return float(optimize.brentq(slope_at, 0, far, xtol=1e-300, rtol=FLAT, disp=False))

    def update_coef(self) -> None:
        best_coef(self.losses, self.values, coef := np.empty(self.coef.size))
        self._sums, self.coef = self._sums + self.design.sums(coef - self.coef), coef

    def _factored_hessian(self) -> Floats:
        _, lower, upper, epsilon, smoothing, _, width = self.losses
        width += smoothing
        is_curved = (lower < self.coef) & (self.coef < upper)
        rows = np.flatnonzero(is_curved & (self.coef != 0) if epsilon else is_curved)
        curvature, size = np.maximum(upper[rows], -lower[rows]) / width, self.weights.size
        if rows.size > (wanted := max(SAMPLED * size, FEWEST_SAMPLED)):
            chance = curvature * (self._leverage[rows] + 0.1 * self._leverage[rows].mean())
            for _ in range(4):
                chance = np.minimum(chance * (wanted / chance.sum()), 1)
            drawn = self._random.random(rows.size) < chance
            rows, curvature, self._memory = rows[drawn], curvature[drawn] / chance[drawn], MEMORY
        hessian = self.design.moments(rows, curvature)
        if self.hessian is not None:
            hessian += self._memory * (self.hessian - hessian)
        self.hessian, matrix = hessian, hessian.copy()
        # The intercept has no penalty, and perhaps no row to give it curvature.
        penalty = np.append(np.ones(size - 1), 1e-6 * self._largest_cost / width)
        matrix[np.diag_indices(size)] += penalty + 4 * size * EPSILON * hessian.diagonal()
        factorise: Callable[[], Any] = partial(np.linalg.cholesky, matrix)
        if size < LONG_FACTORISATION:
            return np.asarray(factorise())
        return np.asarray(self.design.basis.threads.interruptibly(factorise))

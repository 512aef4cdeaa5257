"""Move a Gaussian kernel's points by L-BFGS, with the coefficients solved for at each step.

The objective is that of `least_squares`, except that the ridge holds g to where it started. At the
best coefficients its gradient in z_j is 4 gamma sum_i (coef_j . r_i) K(z_j, x_i) (x_i - z_j), where
r_i is a row's residual, or for a point of either function the ridge times its coefficient.
"""

import math
from contextlib import suppress

import numpy as np
from scipy import linalg, optimize

from mercer._arrays import Floats, spans
from mercer._compression.least_squares import RIDGE, keep_definite
from mercer._compression.original import MOST_VALUES, Approximation, Original, RowValues
from mercer._evaluators.compiled import SPARSE_BELOW
from mercer._evaluators.tiling import whole_block
from mercer._samples import count, dense
from mercer.kernels import RBF
from mercer.kernels._base import evaluator_for
from mercer.kernels._distance import gamma_of

FEWEST_STEPS, MOST_STEPS = 5, 30
ROWS, ROWS_PER_POINT, FEWEST_ROWS_PER_POINT = 12_000, 16, 4
# Multiplications allowed for all steps: the larger of WORK and about what the original's fit cost.
WORK, WORK_PER_PAIR = 1e11, 700
TASKS = 8


class _OutOfStepsError(Exception):
    """SciPy's own limit is not kept within a line search."""


def moved(original: Original, start: Approximation, sample: RowValues) -> Approximation | None:
    """Return None where the points cannot move, or there are too many for that to pay."""
    kernel, size = original.kernel, count(start.points)
    if not (type(kernel) is RBF and isinstance(start.points, np.ndarray)):
        return None
    width, gamma = start.points.shape[1], gamma_of(kernel)
    wanted = min(max(ROWS, ROWS_PER_POINT * size), MOST_VALUES // max(size, width))
    sample = sample.subset(slice(wanted))
    work = count(sample.rows) * size * (size + 2 * width + 3 * original.functions)
    steps = min(int(max(WORK, WORK_PER_PAIR * original.size**2) / work), MOST_STEPS)
    lengths = np.linalg.norm(start.coef, axis=1)
    typical = np.median(lengths)
    enough = steps >= FEWEST_STEPS and count(sample.rows) >= FEWEST_ROWS_PER_POINT * size
    if not (enough and np.max(gamma) > 0 and typical > 0):
        return None
    # The larger its coefficients, the less far a point should go in one step.
    spacing = 1 / np.sqrt(np.where(np.full(width, gamma) > 0, gamma, np.inf))
    scales = np.sqrt(typical / (lengths + 0.3 * typical))[:, None] * spacing
    if np.count_nonzero(start.points) < SPARSE_BELOW * start.points.size:
        scales *= start.points != 0  # prediction skips the zeros
    objective, values, best = _Objective(original, start, sample), list[float](), start

    def evaluate(step: Floats) -> tuple[float, Floats]:
        nonlocal best
        if len(values) == steps:
            raise _OutOfStepsError
        value, gradient, solution = objective.at(start.points + scales * step.reshape(size, width))
        if not values or value <= min(values):
            best = solution
        values.append(value)
        unit = values[0] or 1.0
        return value / unit, (4 * gamma / unit * scales * gradient).ravel()

    with suppress(_OutOfStepsError):
        optimize.minimize(evaluate, np.zeros(scales.size), jac=True, method="L-BFGS-B", tol=1e-10)
    return best


class _Objective:
    def __init__(self, original: Original, start: Approximation, sample: RowValues) -> None:
        self._original, self._start = original, start
        self._rows = np.asarray(dense(sample.rows), np.float64)
        self._parts = spans(len(self._rows), max(math.ceil(len(self._rows) / TASKS), 256))
        self._sum_means = original.centre(sample.sums)
        self._targets = sample.sums.T - self._sum_means
        self._start_norm = np.vdot(start.coef, original.kernel(start.points) @ start.coef)

    def at(self, points: Floats) -> tuple[float, Floats, Approximation]:
        """Return the least value on these points, its gradient over 4 gamma, and the solution."""
        threads, start, size = self._original.threads, self._start, len(points)
        evaluator = evaluator_for(self._original.kernel, points)

        def block_at(rows: Floats) -> Floats:
            return whole_block(evaluator.for_queries(rows), evaluator, threads)

        blocks = threads.map(lambda part: block_at(self._rows[part]), self._parts)
        means = np.zeros(size)
        if self._original.refits_intercepts:
            means = np.sum([block.sum(axis=1) for block in blocks], axis=0) / len(self._rows)
        near = block_at(both := np.vstack([points, start.points]))
        started = near[:, size:] @ start.coef  # g0 at the points
        coef = self._solve(blocks, means, RIDGE * near[:, :size], RIDGE * started)

        def errors(task: int) -> tuple[float, Floats]:
            block, part = blocks[task], self._parts[task]
            residuals = block.T @ coef - means @ coef - self._targets[part]
            pull = _pull(points, coef, block, residuals, self._rows[part])
            return float(np.vdot(residuals, residuals)), pull

        # |g - g0|^2 = <g, g - 2 g0> + |g0|^2
        value = RIDGE * (np.vdot(coef, near[:, :size] @ coef - 2 * started) + self._start_norm)
        gradient = _pull(points, coef, near, RIDGE * np.vstack([coef, -start.coef]), both)
        for squares, pull in threads.map(errors, range(len(blocks))):
            value, gradient = value + squares, gradient + pull
        shifts = self._sum_means - means @ coef
        return float(value), gradient, Approximation(points, points, coef, shifts)

    def _solve(self, blocks: list[Floats], means: Floats, matrix: Floats, right: Floats) -> Floats:
        """Add the rows' moments to the ridge's, and return the coefficients."""

        def moments(task: int) -> tuple[Floats, Floats]:
            centred = blocks[task] - means[:, None]
            return centred @ centred.T, centred @ self._targets[self._parts[task]]

        for square, products in self._original.threads.map(moments, range(len(blocks))):
            matrix += square
            right += products
        keep_definite(matrix)
        return np.asarray(linalg.cho_solve(linalg.cho_factor(matrix), right))


def _pull(points: Floats, coef: Floats, block: Floats, residuals: Floats, rows: Floats) -> Floats:
    """Return sum_i (coef_j . r_i) K(z_j, x_i) (x_i - z_j) for each point."""
    # BLAS is slow at an outer product.
    strengths = coef @ residuals.T if coef.shape[1] > 1 else coef * residuals.T
    strengths *= block
    centre = points.mean(axis=0)  # so that the two terms do not cancel
    totals = strengths.sum(axis=1)[:, None]
    return np.asarray(strengths @ (rows - centre) - totals * (points - centre))

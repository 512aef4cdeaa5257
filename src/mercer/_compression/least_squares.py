"""Choose a compressed model's points and coefficients by least squares.

For each function f, over g = sum_j coef_j K(z_j, .) + c on a pool of points z_j:

    minimise  sum_i (f(x_i) - g(x_i))^2 + ridge |f - g|^2

The norm is the kernel's, without the intercepts. It holds g to f away from the rows x_i, and so
keeps the coefficients and the error bound small. A kernel that has no norm gets ridge |coef|^2.

Matching pursuit chooses the pool, in the kernel's own space. Backward elimination then drops the
point that is missed least. Last, L-BFGS moves a Gaussian kernel's points, with the coefficients
solved for at each step.
"""

import math
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from mercer._compression.original import CHUNK, MOST_VALUES, Approximation, Original, RowValues
from mercer._evaluators.layout import SPARSE_BELOW
from mercer._evaluators.tiling import whole_block
from mercer._utils.arrays import EPSILON, Floats, Indices, spans, sums_by
from mercer._utils.linalg import BAND, pivoted_cholesky
from mercer._utils.samples import count, dense, take, weighted_order
from mercer._utils.threads import Threads
from mercer.kernels import RBF
from mercer.kernels._base import evaluator_for
from mercer.kernels._numbers import gamma_of

RIDGE = 0.01  # times the mean of K(z, z)
PLAIN_RIDGE = 1e-8  # times the mean of the matrix's diagonal
# A round picks a batch from a shortlist, so that all candidates are updated by one matrix product.
BATCH, SHORTLIST, STRETCH = 32, 256, 2048
DEPENDENT = 1e-10  # of K(z, z): a point with less than this outside the span is in it
MOST_CANDIDATES = 2**15
PANEL = 128  # pivots between two updates of the whole matrix
FEWEST_STEPS, MOST_STEPS = 5, 30
ROWS, ROWS_PER_POINT, FEWEST_ROWS_PER_POINT = 12_000, 16, 4
# Multiplications allowed for all steps: the larger of WORK and about what the original's fit cost.
WORK, WORK_PER_PAIR = 1e11, 700
TASKS = 8


class PoolCandidates:
    """The original's points, drawn without replacement, each in proportion to its coefficients."""

    def __init__(self, original: Original, excluded: Indices) -> None:
        starts, _, values, _ = original.model.expansion.dual_coef
        owners = np.repeat(np.arange(original.size), np.diff(starts))
        mass = sums_by(owners, np.abs(values), original.size)
        order = weighted_order(mass, np.random.default_rng(1))
        most = min(MOST_CANDIDATES, MOST_VALUES // original.functions)
        self._original, self.positions = original, order[~np.isin(order, excluded)][:most]

    @cached_property
    def _sample(self) -> RowValues:
        return self._original.sample(self._original.own_rows(self.positions))

    def pool(self, size: int) -> Indices:
        """Return the positions of up to so many points."""
        if not self._original.is_semidefinite:
            return self.positions[: 2 * size]  # twice as many, since they are only drawn
        sample, positions = self._sample, self.positions
        if (considered := max(MOST_VALUES // size, size + size // 4)) < positions.size:
            kept = self._leaders_first[:considered]
            sample, positions = sample.subset(kept), positions[kept]
        return positions[_pursue(self._original, sample, positions, min(size, positions.size))]

    @cached_property
    def _leaders_first(self) -> Indices:
        """A draw alone would lose isolated points, for which no others can stand in."""
        size = min(MOST_VALUES // self.positions.size, self.positions.size)
        leaders = _pursue(self._original, self._sample, self.positions, size)
        return np.concatenate([leaders, np.setdiff1d(np.arange(self.positions.size), leaders)])


def _pursue(original: Original, sample: RowValues, positions: Indices, size: int) -> Indices:
    """Return the places in `positions` that orthogonal matching pursuit chooses.

    Adding z lowers |f - g|^2 by (f(z) - g(z))^2 / (the part of K(z, z) that is outside the span).
    """
    query, rng = original.query(sample.rows), np.random.default_rng(0)
    residuals, left = sample.sums.T.copy(), original.diagonal[positions]
    features, floor, chosen = np.empty((size, positions.size)), DEPENDENT * left, list[int]()
    while (done := len(chosen)) < size and (usable := np.flatnonzero(left > floor)).size:
        gains = np.einsum("ij,ij->i", residuals, residuals)[usable] / left[usable]
        # Drawn by their gains, since the very best are apt to be neighbours.
        listed = usable[weighted_order(gains, rng)[:SHORTLIST]]
        known = features[:done, listed]
        square = original.block(query, positions[listed], listed) - known.T @ known
        square[np.diag_indices(listed.size)] = left[listed]
        most = min(BATCH, size - done)
        batch = pivoted_cholesky(square, residuals[listed], most, floor[listed], original.threads)
        chosen += (new := listed[batch.order]).tolist()
        added = features[done : len(chosen)]
        added[:] = original.block(query, positions[new])
        _orthonormalise(added, features[:done], new, batch.factor, original)
        residuals -= added.T @ batch.weights
        left -= np.einsum("ij,ij->j", added, added)
        left[new] = -np.inf
    return np.array(chosen, np.intp)


def _orthonormalise(
    added: Floats, earlier: Floats, new: Indices, factor: Floats, original: Original
) -> None:
    overlap = earlier[:, new].T

    def update(part: slice) -> None:
        outside = added[:, part] - overlap @ earlier[:, part]
        added[:, part] = linalg.solve_triangular(factor, outside, lower=True, check_finite=False)

    original.threads.map(update, spans(added.shape[1], STRETCH))


def _normal_equations(original: Original, pool: Indices, sample: RowValues) -> tuple[Floats, ...]:
    """Return the (pool, pool) matrix, the (pool, functions) right side, kernel_means and sum_means.

    matrix @ coef = right, after which the intercepts move by sum_means - kernel_means @ coef.
    """
    size, rows = pool.size, count(sample.rows)
    matrix, right = np.zeros((size, size)), np.zeros((size, original.functions))
    sum_means, origin, excess = original.centre(sample.sums), np.zeros(size), np.zeros(size)
    for part in spans(rows, CHUNK):
        block = original.block(original.query(take(sample.rows, part)), pool)
        if part.start == 0:  # moments about a point near the mean do not cancel when centred
            origin = original.centre(block)
        block -= origin[:, None]
        if original.refits_intercepts:
            excess += block.sum(axis=1) / rows
        _add_moments(matrix, right, block, sample.sums[:, part].T - sum_means, original.threads)
    for band in spans(size, BAND):
        original.threads.check()
        matrix[band, : band.stop] -= rows * np.outer(excess[band], excess[: band.stop])
        matrix[: band.start, band] = matrix[band, : band.start].T
    _add_ridge(matrix, right, original, pool)
    _keep_definite(matrix)
    return matrix, right, origin + excess, sum_means


def _keep_definite(matrix: Floats) -> None:
    """Raise the diagonal by what rounding may have taken from the eigenvalues."""
    raised = matrix.diagonal() * (1 + 16 * EPSILON * (len(matrix) + 16))
    matrix[np.diag_indices(len(matrix))] = np.where(raised > 0, raised, 1)


def _add_moments(
    matrix: Floats, right: Floats, block: Floats, targets: Floats, threads: Threads
) -> None:
    """Add to the lower triangle only."""

    def add(band: slice) -> None:
        matrix[band, : band.stop] += block[band] @ block[: band.stop].T
        right[band] += block[band] @ targets

    threads.map(add, spans(len(block), BAND)[::-1])


def _add_ridge(matrix: Floats, right: Floats, original: Original, pool: Indices) -> None:
    if not original.is_semidefinite:
        matrix[np.diag_indices(pool.size)] += PLAIN_RIDGE * matrix.diagonal().mean()
        return
    for part in spans(pool.size, CHUNK):
        ridge, rows = RIDGE * original.diagonal[pool].mean(), original.own_rows(pool[part])
        matrix[:, part] += ridge * original.block(original.query(rows), pool)
        right[part] += ridge * original.sample(rows).sums.T  # <f, K(z, .)> = f(z)


class Ranking(NamedTuple):
    """The solutions of every size. That of size m has the first m points, and the leading blocks."""

    positions: Indices  # among the original's points
    factor: Floats  # of the normal equations' matrix, lower triangular
    weights: Floats  # factor^-1 right
    kernel_means: Floats
    sum_means: Floats

    def solution(self, original: Original, size: int) -> Approximation:
        chosen, factor = self.positions[:size], self.factor[:size, :size]
        coef = linalg.solve_triangular(factor, self.weights[:size], trans="T", lower=True)
        shifts = self.sum_means - self.kernel_means[:size] @ coef
        return Approximation(take(original.points, chosen), original.own_rows(chosen), coef, shifts)


def ranked(original: Original, pool: Indices, sample: RowValues, most: int) -> Ranking:
    """Return the `most` points that are dropped last, the very last first.

    With H the inverse of the normal equations' matrix, dropping j costs |coef_j|^2 / H_jj, and leaves
    H's Schur complement as the new inverse. That is a pivoted Cholesky factorisation of H.
    """
    matrix, right, kernel_means, sum_means = _normal_equations(original, pool, sample)
    threads = original.threads
    inverse = threads.interruptibly(lambda: _inverse(matrix))
    dropped = pivoted_cholesky(
        inverse,
        inverse @ right,
        pool.size,
        np.zeros(pool.size),
        threads,
        pick=np.argmin,
        panel=PANEL,
    ).order
    # Any that rounding kept from being pivots depend on the others, and come last.
    kept = np.concatenate([dropped[::-1], np.setdiff1d(np.arange(pool.size), dropped)])[:most]
    factor = threads.interruptibly(lambda: linalg.cholesky(matrix[np.ix_(kept, kept)], lower=True))
    weights = linalg.solve_triangular(factor, right[kept], lower=True)
    return Ranking(pool[kept], factor, weights, kernel_means[kept], sum_means)


def _inverse(matrix: Floats) -> Floats:
    """By way of the factor's inverse, so that it is symmetric and definite in spite of rounding."""
    factor = linalg.lapack.dtrtri(np.linalg.cholesky(matrix).T, overwrite_c=True)[0]
    return np.asarray(factor @ factor.T)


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
    """The module's objective as a function of the points, with a ridge that holds g to its start.

    At the best coefficients its gradient in z_j is 4 gamma sum_i (coef_j . r_i) K(z_j, x_i) (x_i - z_j),
    where r_i is a row's residual, or for a point of either function the ridge times its coefficient.
    """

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
        _keep_definite(matrix)
        return np.asarray(linalg.cho_solve(linalg.cho_factor(matrix), right))


def _pull(points: Floats, coef: Floats, block: Floats, residuals: Floats, rows: Floats) -> Floats:
    """Return sum_i (coef_j . r_i) K(z_j, x_i) (x_i - z_j) for each point."""
    # BLAS is slow at an outer product.
    strengths = coef @ residuals.T if coef.shape[1] > 1 else coef * residuals.T
    strengths *= block
    centre = points.mean(axis=0)  # so that the two terms do not cancel
    totals = strengths.sum(axis=1)[:, None]
    return np.asarray(strengths @ (rows - centre) - totals * (points - centre))

"""The least-squares problem whose sparse solutions are the compressed models.

For each function f, over g = sum_j coef_j K(z_j, .) + c on a pool of candidate points z_j:

    minimise  sum_i w_i (f(x_i) - g(x_i))^2 + ridge |f - g|^2

The norm is the kernel's, without the intercepts. It holds g to f away from the rows x_i, and so
keeps the coefficients and the error bound small. A kernel that has no norm gets ridge |coef|^2.
"""

from typing import NamedTuple

import numpy as np

from mercer._arrays import Floats, Indices, spans
from mercer._compression.original import Original, RowsAt
from mercer._model.output import Classification, Novelty
from mercer._threads import Threads

BAND = 256  # rows of a matrix product that are one task
RIDGE = 0.01  # times the mean of K(z, z)
POWER = 1


class NormalEquations(NamedTuple):
    """matrix @ coef = right, after which the intercepts move by sum_means - kernel_means @ coef."""

    matrix: Floats  # (pool, pool)
    right: Floats  # (pool, functions)
    kernel_means: Floats
    sum_means: Floats


def normal_equations(
    original: Original, pool: Indices, rows_at: RowsAt, rows: Indices
) -> NormalEquations:
    # Far from the data only the intercept is left, and a one-class model's must go on rejecting.
    centred = not isinstance(original.model.output, Novelty)
    size, threads = pool.size, original.threads
    # The moments of the kernel values with themselves, the functions, and the constant 1.
    matrix, right = np.zeros((size, size)), np.zeros((size, original.functions + 1))
    totals, origins = np.zeros(original.functions + 1), None
    for part in original.chunks(rows.size):
        query = original.query(rows_at(rows[part]))
        block, sums = original.block(query, pool), original.sums(query)
        roots = np.sqrt(_weights(original, sums))
        # Moments about the first chunk's means do not cancel when they are centred.
        origins = origins or (centred * block.mean(axis=1), centred * sums.mean(axis=1))
        block -= origins[0][:, None]
        block *= roots
        targets = np.vstack([(sums - origins[1][:, None]) * roots, roots])
        _add_moments(matrix, right, block, targets, threads)
        totals += targets @ roots
    assert origins is not None
    kernel_means, sum_means = centred * right[:, -1] / totals[-1], centred * totals[:-1] / totals[-1]
    right = right[:, :-1] - np.outer(kernel_means, totals[:-1])
    for band in spans(size, BAND):
        threads.check()
        matrix[band, : band.stop] -= totals[-1] * np.outer(kernel_means[band], kernel_means[: band.stop])
        matrix[: band.start, band] = matrix[band, : band.start].T
    _add_ridge(matrix, right, original, pool, totals[-1])
    return NormalEquations(matrix, right, origins[0] + kernel_means, origins[1] + sum_means)


def _weights(original: Original, sums: Floats) -> Floats:
    """A row counts less the further it lies outside the margin, where an error changes nothing."""
    if original.functions > 1 or not isinstance(original.model.output, Classification):
        return np.ones(sums.shape[1])
    return np.asarray(1 / (1 + (sums[0] + original.model.expansion.intercepts[0]) ** 2)) ** POWER


def _add_moments(
    matrix: Floats, right: Floats, block: Floats, targets: Floats, threads: Threads
) -> None:
    """Add to the lower triangle only."""

    def add(band: slice) -> None:
        matrix[band, : band.stop] += block[band] @ block[: band.stop].T
        right[band] += block[band] @ targets.T

    threads.map(add, spans(len(block), BAND)[::-1])


def _add_ridge(
    matrix: Floats, right: Floats, original: Original, pool: Indices, weight: float
) -> None:
    if not original.is_semidefinite:
        matrix[np.diag_indices(pool.size)] += RIDGE * matrix.diagonal().mean() / weight
        return
    ridge = RIDGE * original.diagonal[pool].mean()
    for part in original.chunks(pool.size):
        query = original.query(original.own_rows(pool[part]))
        matrix[:, part] += ridge * original.block(query, pool)
        right[part] += ridge * original.sums(query).T  # <f, K(z, .)> = f(z)

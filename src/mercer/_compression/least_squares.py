"""The least-squares problem whose sparse solutions are the compressed models.

For each function f, over g = sum_j coef_j K(z_j, .) + c on a pool of points z_j:

    minimise  sum_i (f(x_i) - g(x_i))^2 + ridge |f - g|^2

The norm is the kernel's, without the intercepts. It holds g to f away from the rows x_i, and so
keeps the coefficients and the error bound small. A kernel that has no norm gets ridge |coef|^2.
"""

from typing import NamedTuple

import numpy as np

from mercer._arrays import EPSILON, Floats, Indices, spans
from mercer._compression.original import CHUNK, Original, RowValues
from mercer._linalg import BAND
from mercer._samples import count, take
from mercer._threads import Threads

RIDGE = 0.01  # times the mean of K(z, z)
PLAIN_RIDGE = 1e-8  # times the mean of the matrix's diagonal


class NormalEquations(NamedTuple):
    """matrix @ coef = right, after which the intercepts move by sum_means - kernel_means @ coef."""

    matrix: Floats  # (pool, pool)
    right: Floats  # (pool, functions)
    kernel_means: Floats
    sum_means: Floats


def normal_equations(original: Original, pool: Indices, sample: RowValues) -> NormalEquations:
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
    keep_definite(matrix)
    return NormalEquations(matrix, right, origin + excess, sum_means)


def keep_definite(matrix: Floats) -> None:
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

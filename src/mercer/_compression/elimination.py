"""Backward elimination: drop from the pool, again and again, the point that is missed least.

With H the inverse of the normal equations' matrix, dropping j costs |coef_j|^2 / H_jj, and leaves
H's Schur complement as the new inverse. That is a pivoted Cholesky factorisation of H.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from mercer._arrays import Floats, Indices
from mercer._compression.least_squares import normal_equations
from mercer._compression.original import Approximation, Original, RowValues
from mercer._linalg import pivoted_cholesky
from mercer._samples import take

PANEL = 128  # pivots between two updates of the whole matrix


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
    """Return the `most` points that are dropped last, the very last first."""
    matrix, right, kernel_means, sum_means = normal_equations(original, pool, sample)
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

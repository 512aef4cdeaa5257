"""Forward selection by orthogonal least squares, as a greedily pivoted Cholesky factorisation."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from mercer._arrays import Floats, Indices, spans
from mercer._compression.least_squares import BAND, NormalEquations
from mercer._threads import Threads

PANEL = 128  # pivots between two updates of the whole matrix
DEPENDENT = 1e-12  # of its diagonal entry: a candidate with less left is in the span already


class Path(NamedTuple):
    """The solutions of every size. That of size m has the first m points, and the leading blocks."""

    points: Indices  # positions among the original's
    factor: Floats  # lower triangular
    weights: Floats  # (points, functions), of the features that `factor` makes orthonormal
    kernel_means: Floats
    sum_means: Floats

    def features(self, block: Floats) -> Floats:
        """Turn the kernel's (points, rows) values into the orthonormal features."""
        centred = block - self.kernel_means[:, None]
        return linalg.solve_triangular(self.factor, centred, lower=True, check_finite=False)  # type: ignore[no-any-return]

    def solution(self, size: int) -> tuple[Floats, Floats]:
        """Return the (points, functions) coefficients, and the change in each intercept."""
        factor = self.factor[:size, :size]
        coef = linalg.solve_triangular(factor, self.weights[:size], trans="T", lower=True)
        return coef, self.sum_means - self.kernel_means[:size] @ coef


def select(equations: NormalEquations, pool: Indices, most: int, threads: Threads) -> Path:
    """Take the point that lowers the objective most, again and again. This uses up `equations`."""
    matrix, right = equations.matrix, equations.right
    left, floor = matrix.diagonal().copy(), DEPENDENT * np.abs(matrix.diagonal())
    columns, weights = np.empty((most, pool.size)), np.empty((most, right.shape[1]))
    pivots, applied = list[int](), 0
    for step in range(most):
        threads.check()
        if not (usable := np.flatnonzero(left > floor)).size:
            break
        gains = np.einsum("ij,ij->i", right, right)[usable] / left[usable]
        pivots.append(pivot := int(usable[gains.argmax()]))
        root, panel = np.sqrt(left[pivot]), columns[applied:step]
        columns[step] = (matrix[pivot] - panel[:, pivot] @ panel) / root
        columns[step, pivot], weights[step] = root, right[pivot] / root
        right -= np.outer(columns[step], weights[step])
        left -= columns[step] ** 2
        left[pivot] = 0
        if step + 1 == applied + PANEL < most:
            _downdate(matrix, columns[applied : step + 1], threads)
            applied = step + 1
    size, means = len(pivots), equations.kernel_means[pivots]
    factor = np.tril(columns[:size, pivots].T)
    return Path(pool[pivots], factor, weights[:size], means, equations.sum_means)


def _downdate(matrix: Floats, panel: Floats, threads: Threads) -> None:
    def subtract(band: slice) -> None:
        matrix[band] -= panel[:, band].T @ panel

    threads.map(subtract, spans(len(matrix), BAND))

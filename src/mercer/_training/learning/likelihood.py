"""The marginal likelihood of a batch of rows under a Gaussian process, and its derivatives.

Numbers, and the indicators of three or more classes, have Gaussian noise. Two classes have a probit
likelihood, which expectation propagation replaces by a Gaussian *site* for each row: a value and a
precision. See Rasmussen and Williams (2006), sections 3.6 and 5.4 to 5.5.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from mercer._evaluators.learned import panels_of
from mercer._loops.lapack import invert
from mercer._loops.learned import fill_learned, pull_back
from mercer._loops.rows import mirror
from mercer._training.learning.parameters import Parameters
from mercer._utils.arrays import PADDING, Array, Floats, Indices, aligned_empty, padded, spans
from mercer._utils.samples import mean_and_deviation
from mercer.kernels._cells import looked_up

LEAST_PRECISION = 1e-3  # of a site


class Evidence(NamedTuple):
    rows: Indices
    gradient: Floats  # of the negated log likelihood, by the logarithms of the weights
    errors: Array  # of each row's value, when that row is left out
    variances: Array  # of those errors, over the first term's size


class GaussianNoise:
    """Each row has values and a precision. The signal's variance is the likeliest for each batch."""

    looseness = 1.3  # times the noise, which suits the fit on all rows

    def __init__(self, y: Array, classes: int, weights: Floats) -> None:
        self.precisions, self._y = weights.copy(), y
        self.outputs = max(classes, 1)
        if classes:
            self._means = np.bincount(y, weights, classes) / weights.sum()
        else:
            mean, deviation = mean_and_deviation(y, weights)
            self._y = (y - mean) / (deviation or np.inf)

    def values(self, rows: Indices) -> Floats:
        if self.outputs == 1:
            return np.asarray(self._y[rows, None])
        return np.asarray((self._y[rows, None] == np.arange(self.outputs)) - self._means)

    def inverse_variance(self, rows: Indices, fit: float, noise: float) -> float:
        """A row's likelihood is raised to the power of its weight."""
        return float(self.precisions[rows].sum() / fit) if fit > 0 else 0.0

    def update(self, found: Evidence, noise: float) -> None:
        """These values stay as they are."""


class Probit:
    """The noise stands for one over the signal's variance, since the probit's own is fixed."""

    looseness, outputs = 1.1, 1

    def __init__(self, y: Array, weights: Floats, chances: Floats) -> None:
        self._signs, self._weights = np.where(y > 0, 1.0, -1.0), weights
        self._mean = 1.2 * special.ndtri(np.average(y > 0, weights=chances).clip(1e-6, 1 - 1e-6))
        self.precisions, self._values = np.empty((2, y.size))
        self._match(np.arange(y.size), np.zeros(y.size), np.full(y.size, 0.5))

    def values(self, rows: Indices) -> Floats:
        return np.asarray(self._values[rows, None])

    def inverse_variance(self, rows: Indices, fit: float, noise: float) -> float:
        return noise

    def update(self, found: Evidence, noise: float) -> None:
        rows = found.rows
        variances = np.maximum(found.variances / noise - 1 / self.precisions[rows], 1e-3)
        self._match(rows, self._values[rows] - found.errors[:, 0], variances)

    def _match(self, rows: Indices, means: Floats, variances: Floats) -> None:
        """Set the sites that give the right two moments, given what the other rows predict."""
        signs, spread = self._signs[rows], np.sqrt(1 + variances)
        z = signs * (self._mean + means) / spread
        ratio = math.sqrt(2 / math.pi) / special.erfcx(-z / math.sqrt(2))  # density over mass
        least = LEAST_PRECISION / (1 + LEAST_PRECISION * variances)
        curvature = np.clip(ratio * (z + ratio), least * spread**2, 1) / spread**2
        self._values[rows] = means + signs * ratio / spread / curvature
        self.precisions[rows] = self._weights[rows] * curvature / (1 - curvature * variances)


Likelihood = GaussianNoise | Probit


def evidence_of(
    parameters: Parameters, likelihood: Likelihood, rows: Indices, places: Floats
) -> Evidence | None:
    """Return None if there is too little noise for float32 to factorise the batch's covariance."""
    size, form, noise = rows.size, parameters.form, parameters.noise
    points = looked_up(parameters.table, places).astype(np.float32)
    panels, every = panels_of(points), np.arange(size)
    matrix = aligned_empty((size, padded(size)), np.float32)
    fill_learned(form, panels, points, every, matrix, 0)
    matrix[:, :size] += 1  # for the intercept
    matrix[every, every] += (noises := noise / likelihood.precisions[rows])
    if not invert(matrix):
        return None
    for strip in spans(size, PADDING):
        mirror(matrix, every[strip.stop :], strip.start, strip.stop)
        corner = matrix[strip, strip]
        corner[:] = np.tril(corner) + np.tril(corner, -1).T
    matrix[:, size:] = 0
    values, diagonal = likelihood.values(rows).astype(np.float32), matrix.diagonal().astype(float)
    coef = matrix[:, :size] @ values
    fit = float(np.vdot(coef, values))
    scale = likelihood.inverse_variance(rows, fit, noise)
    matrix[:, :size] -= np.dot(coef * np.float32(scale), coef.T)
    by_coordinate, by_overall = np.zeros_like(panels), np.zeros(3)
    pull_back(form, panels, points, matrix, by_coordinate, by_overall)
    by_overall[2] = (matrix.diagonal() @ noises + scale * fit - size) / 2
    by_point = by_coordinate.transpose(0, 2, 1).reshape(len(panels) * panels.shape[2], -1)[:size]
    gradient = parameters.by_log_weights(places, by_point, by_overall)
    return Evidence(rows, gradient, coef / diagonal[:, None], 1 / diagonal)

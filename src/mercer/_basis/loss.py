"""The primal loss that goes with a box dual, and its smoothing by an augmented Lagrangian."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from mercer._arrays import Floats, Indices, Mask
from mercer._solver.problem import Problems

FLAT = 0.01  # of the first slope, at which a line search may stop


def losses(problem: Problems, values: Floats) -> Floats:
    """Return the most that coef * (y - value) - epsilon |coef| can be within each row's box."""
    residuals = problem.linear - values
    bounds = np.where(residuals > 0, problem.upper, -problem.lower)
    return bounds * np.maximum(np.abs(residuals) - problem.epsilon, 0)


def slackness(problem: Problems, values: Floats, coef: Floats, loss: float) -> float:
    """Return the part of the duality gap that complementary slackness would remove."""
    return float(loss - coef @ (problem.linear - values) + problem.epsilon * np.abs(coef).sum())


class Smoothed(NamedTuple):
    """Each row's loss, less (coef - centre)^2 / (2 curvature) inside the maximum.

    That rounds its kinks over a width of cost / curvature. Its slope is minus the best `coef`.
    """

    y: Floats
    lower: Floats
    upper: Floats
    centre: Floats
    curvature: Floats
    epsilon: float

    @classmethod
    def of(cls, problem: Problems, centre: Floats, width: float) -> "Smoothed":
        curvature = np.maximum(problem.upper, -problem.lower) / width
        return cls(problem.linear, problem.lower, problem.upper, centre, curvature, problem.epsilon)

    def coef(self, values: Floats) -> Floats:
        coef = self.y - values
        coef *= self.curvature
        coef += self.centre
        if self.epsilon:
            reach = self.epsilon * self.curvature
            coef -= coef.clip(-reach, reach)
        return np.minimum(np.maximum(coef, self.lower, out=coef), self.upper, out=coef)

    def is_curved(self, coef: Floats) -> Mask:
        inside = (self.lower < coef) & (coef < self.upper)
        return inside & (coef != 0) if self.epsilon else inside

    def best_step(
        self, values: Floats, coef: Floats, change: Floats, slope: float, squared_norm: float
    ) -> float:
        """Minimise along a direction, given its change in the values, its slope and its |w|^2."""
        far = 1.0
        while True:
            moved = self.coef(values + far * change) - coef
            last = slope + far * squared_norm - moved @ change
            if last >= FLAT * slope or far > 1e12:
                break
            far *= 4
        if last <= -FLAT * slope:
            return far
        rows = np.flatnonzero(moved)  # the others' coefficients are constant all the way
        some, values, coef, change = self._take(rows), values[rows], coef[rows], change[rows]

        def slope_at(step: float) -> float:
            moved = some.coef(values + step * change) - coef
            return float(slope + step * squared_norm - moved @ change)

        return float(brentq(slope_at, 0, far, xtol=1e-300, rtol=FLAT, disp=False))

    def _take(self, rows: Indices) -> "Smoothed":
        y, lower, upper, centre, curvature = (column[rows] for column in self[:-1])
        return Smoothed(y, lower, upper, centre, curvature, self.epsilon)

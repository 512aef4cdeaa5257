"""A bound on the float32 error of sum_j coef_j K(x, z_j), where each value's error is relative.

A value is within (e_x + e_j) K of the exact one, and e_x + e_j <= w_x w_j for w = sqrt(t + e^2 / t)
and any t, by Cauchy and Schwarz. So the error is at most w_x times the *mass* sum_j w_j |coef_j| K,
which is one more function of the same tiles. Far points add nothing to it, unlike to sum |coef|.
"""

import numpy as np

from mercer._arrays import Floats
from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.locality import FLOOR32
from mercer._loops.elementary import LOWEST32


class RelativeError:
    def __init__(self, evaluator: KernelEvaluator, errors: Floats, sizes: Floats) -> None:
        """Take a float32 evaluator, and the error and |coef| of each point in the sum."""
        self._typical = float(np.average(errors, weights=sizes))
        self.mass_coef = self._weights(errors) * sizes
        self._floor = 2.0 ** (LOWEST32 if evaluator.local is None else FLOOR32)
        self._total, self._total_mass = sizes.sum(), self.mass_coef.sum()

    def bound(self, errors: Floats, mass: Floats) -> Floats:
        """Take the error of each x, and the float32 sum with `mass_coef` there."""
        relative = self._weights(errors) * (mass + self._floor * self._total_mass)
        return np.asarray(relative + self._floor * self._total)

    def _weights(self, errors: Floats) -> Floats:
        return np.asarray(np.sqrt(self._typical + errors**2 / self._typical))

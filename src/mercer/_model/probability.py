"""Turn the functions' values, (functions, rows), into probabilities, (rows, classes)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from mercer._arrays import Floats, class_pairs, spans

CLOSEST_TO_CERTAIN = 1e-7  # LIBSVM's limit on a pair's probability
COUPLED_AT_ONCE = 2**17  # pairs, over all rows; each row takes several square matrices


@dataclass(frozen=True, eq=False)
class PairwiseSigmoids:
    """P(first | first or second) = 1 / (1 + exp(-(slope f + shift))) for each pair, then coupled."""

    slopes: Floats
    shifts: Floats

    def probabilities(self, values: Floats) -> Floats:
        pairwise = special.expit(self.slopes[:, None] * values + self.shifts[:, None]).T
        pairwise = pairwise.clip(CLOSEST_TO_CERTAIN, 1 - CLOSEST_TO_CERTAIN)
        if len(values) == 1:
            return np.hstack([pairwise, 1 - pairwise])
        parts = spans(len(pairwise), COUPLED_AT_ONCE // len(values) + 1)
        return np.concatenate([_couple(pairwise[part]) for part in parts])

    def after_adding(self, constants: Floats) -> "PairwiseSigmoids":
        """Return what gives the same probabilities once these are added to the functions."""
        return PairwiseSigmoids(self.slopes, self.shifts - self.slopes * constants)


def _couple(pairwise: Floats) -> Floats:
    """Minimise sum_ij (r_ji p_i - r_ij p_j)^2 with sum(p) = 1, after Wu, Lin and Weng (2004)."""
    classes = math.isqrt(2 * pairwise.shape[1]) + 1
    (first, second), diagonal = class_pairs(classes), np.arange(classes)
    r = np.zeros((len(pairwise), classes, classes))
    r[:, first, second], r[:, second, first] = pairwise, 1 - pairwise
    quadratic = -r * r.transpose(0, 2, 1)
    quadratic[:, diagonal, diagonal] = (r * r).sum(axis=1)
    # Adding 1 1' changes nothing where sum(p) is fixed, and makes the matrix definite.
    p: Floats = np.linalg.solve(quadratic + 1, np.ones((classes, 1)))[..., 0].clip(1e-16)
    p /= p.sum(axis=1, keepdims=True)
    return p


@dataclass(frozen=True, eq=False)
class Softmax:
    """P(class) is proportional to exp(slope f + shift), for one function f a class."""

    slope: float
    shifts: Floats

    def probabilities(self, values: Floats) -> Floats:
        p: Floats = special.softmax(self.slope * values.T + self.shifts, axis=1)
        return p.clip(1e-300)  # keeps the logarithm finite

    def after_adding(self, constants: Floats) -> "Softmax":
        return Softmax(self.slope, self.shifts - self.slope * constants)


Calibration = PairwiseSigmoids | Softmax

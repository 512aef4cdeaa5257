"""Start a fit from an earlier one."""

import math

import numpy as np

from mercer._arrays import Floats, Indices
from mercer._loops.points import Weights
from mercer._training.formulations.base import Guess, cold


def growth(old_C: float, new_C: float) -> float:
    """Return the factor that keeps coefficients at their bounds when C changes."""
    return new_C / old_C if math.isfinite(old_C) and math.isfinite(new_C) else 1.0


def guess_from(weights: Weights, support: Indices, factor: float) -> Guess:
    """Give each row and function the coefficient that had its numbers. Any guess is a valid one."""
    if not weights.values.size:
        return cold
    keys = weights.functions << 32 | np.repeat(support, np.diff(weights.starts))
    order = np.argsort(keys)
    keys, values = keys[order], factor * weights.values[order]

    def guess(samples: Indices, functions: Indices) -> Floats:
        wanted = functions << 32 | samples
        places = np.searchsorted(keys, wanted).clip(max=keys.size - 1)
        return np.where(keys[places] == wanted, values[places], 0.0)

    return guess

"""Start a fit from an earlier one."""

import math

import numpy as np

from mercer._arrays import Floats, Indices, sums_by
from mercer._training.formulations.base import Guess, cold


def stretched(guess: Guess, weights: Floats, old_C: float, new_C: float) -> Guess:
    """Keep at their bounds the rows that were there before C changed, and leave the free ones."""
    if old_C == new_C or not (math.isfinite(old_C) and math.isfinite(new_C)):
        return guess

    def stretch(samples: Indices, functions: Indices) -> Floats:
        coef = guess(samples, functions)
        bounded = np.abs(coef).max(axis=0) >= old_C * weights[samples] * (1 - 1e-12)
        return np.where(bounded, coef * (new_C / old_C), coef)

    return stretch


def guess_at(samples: Indices, functions: Indices, values: Floats) -> Guess:
    """Give each row and function the coefficient that had its numbers. Any guess is a valid one."""
    if not values.size:
        return cold
    keys, places = np.unique(functions << 32 | samples, return_inverse=True)
    values = sums_by(places, values, keys.size)  # a row of NuSVR has two variables

    def guess(samples: Indices, functions: Indices) -> Floats:
        wanted = functions << 32 | samples
        places = np.searchsorted(keys, wanted).clip(max=keys.size - 1)
        return np.where(keys[places] == wanted, values[places], 0.0)

    return guess

"""Start a fit from an earlier one."""

import math

import numpy as np

from mercer._arrays import Floats, Indices
from mercer._loops.points import Weights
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


def guess_from(weights: Weights, support: Indices) -> Guess:
    """Give each row and function the coefficient that had its numbers. Any guess is a valid one."""
    if not weights.values.size:
        return cold
    keys = weights.functions << 32 | np.repeat(support, np.diff(weights.starts))
    order = np.argsort(keys)
    keys, values = keys[order], weights.values[order]

    def guess(samples: Indices, functions: Indices) -> Floats:
        wanted = functions << 32 | samples
        places = np.searchsorted(keys, wanted).clip(max=keys.size - 1)
        return np.where(keys[places] == wanted, values[places], 0.0)

    return guess

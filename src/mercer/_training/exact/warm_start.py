"""The dual coefficients that a fit starts near. Any are valid, since they are made feasible."""

import math

import numpy as np

from mercer._model.model import Model
from mercer._training.formulations.base import InitialCoef
from mercer._utils.arrays import Floats, Indices, sums_by


def zeros(samples: Indices, functions: Indices) -> Floats:
    return np.zeros(functions.shape)


def given(coef: Floats) -> InitialCoef:
    """Start from a solution of the same problems in the same layout."""
    return lambda *_: coef


def rescale_for_C(initial: InitialCoef, weights: Floats, old_C: float, new_C: float) -> InitialCoef:
    """Keep at their bounds the rows that were there before C changed, and leave the free ones."""
    if old_C == new_C or not (math.isfinite(old_C) and math.isfinite(new_C)):
        return initial

    def rescaled(samples: Indices, functions: Indices) -> Floats:
        coef = initial(samples, functions)
        bounded = np.abs(coef).max(axis=0) >= old_C * weights[samples] * (1 - 1e-12)
        return np.where(bounded, coef * (new_C / old_C), coef)

    return rescaled


def terms_of(model: Model) -> tuple[Indices, Indices, Floats]:
    """Return the samples, functions and coefficients of a model whose points are training rows."""
    assert model.training is not None
    starts, functions, values, _ = model.expansion.dual_coef
    return np.repeat(model.training.support.astype(np.intp), np.diff(starts)), functions, values


def looked_up(samples: Indices, functions: Indices, coef: Floats) -> InitialCoef:
    """Give each sample and function the coefficient that is listed for them, or zero."""
    if not coef.size:
        return zeros
    keys, positions = np.unique(functions << 32 | samples, return_inverse=True)
    coef = sums_by(positions, coef, keys.size)  # a row of NuSVR has two variables

    def look_up(samples: Indices, functions: Indices) -> Floats:
        wanted = functions << 32 | samples
        positions = np.searchsorted(keys, wanted).clip(max=keys.size - 1)
        return np.where(keys[positions] == wanted, coef[positions], 0.0)

    return look_up

"""Platt's sigmoid: P(positive | f) = 1 / (1 + exp(-(slope f + shift)))."""

import numpy as np

from mercer._loops.jit import compiled, inner_no_alloc
from mercer._loops.signatures import (
    Matrix,
)
from mercer._utils.arrays import Floats, Indices


@inner_no_alloc
def _loss(data: Floats, slope: float, shift: float, moments: Floats) -> float:
    """Return the cross-entropy over (value, target, weight) rows; write its two derivatives."""
    loss = 0.0
    moments[:] = 0
    for row in range(data.shape[0]):
        value, target, weight = data[row, 0], data[row, 1], data[row, 2]
        logit = slope * value + shift
        tail = np.exp(-abs(logit))
        chance = (1 if logit > 0 else tail) / (1 + tail)
        loss += weight * (max(logit, 0) + np.log1p(tail) - target * logit)
        error, spread = weight * (chance - target), weight * tail / (1 + tail) ** 2
        moments[0] += error * value
        moments[1] += error
        moments[2] += spread * value * value
        moments[3] += spread * value
        moments[4] += spread
    return loss


@inner_no_alloc
def _minimise(data: Floats, shift: float, moments: Floats) -> tuple[float, float]:
    """Newton's method, halving a step until it lowers the loss."""
    slope = 0.0
    loss = _loss(data, slope, shift, moments)
    for _ in range(100):
        by_slope, by_shift = moments[0], moments[1]
        upper, corner, lower = moments[2] + 1e-12, moments[3], moments[4] + 1e-12
        determinant = upper * lower - corner * corner
        rise = (corner * by_shift - lower * by_slope) / determinant
        lift = (corner * by_slope - upper * by_shift) / determinant
        promise, share = -(rise * by_slope + lift * by_shift), 1.0
        if not promise > 1e-10 * loss:
            break
        while share > 1e-10:
            trial = _loss(data, slope + share * rise, shift + share * lift, moments)
            if trial <= loss - 1e-4 * share * promise:
                break
            share /= 2
        slope, shift, loss = slope + share * rise, shift + share * lift, trial
    return slope, shift


@compiled
def fit_sigmoids(
    indptr: Indices, values: Floats, in_sample: Floats, signs: Floats, weights: Floats, out: Matrix
) -> None:
    """Write each problem's (slope, shift) for its out-of-fold values. No slope is negative."""
    moments = np.empty(5)
    for problem in range(indptr.size - 1):
        first, size = indptr[problem], indptr[problem + 1] - indptr[problem]
        positives, negatives, highest, lowest = 0.0, 0.0, -np.inf, np.inf
        for i in range(first, first + size):
            if weights[i] > 0 and signs[i] > 0:
                positives, highest = positives + weights[i], max(highest, in_sample[i])
            elif weights[i] > 0:
                negatives, lowest = negatives + weights[i], min(lowest, in_sample[i])
        if positives == 0 or negatives == 0:
            out[problem, 0], out[problem, 1] = 0.0, 30 * np.sign(positives - negatives)
            continue
        # Platt's targets stop short of 0 and 1. Half a row on each margin steadies a tiny sample;
        # where a class never reaches its margin, the half row stands at the class's best value.
        high, low = (positives + 1) / (positives + 2), 1 / (negatives + 2)
        data, mean = np.empty((size + 2, 3)), 0.0
        for row in range(size + 2):
            real, sign = row < size, signs[first + row] if row < size else 2.0 * (row - size) - 1
            margin = min(highest, 1.0) if sign > 0 else max(lowest, -1.0)
            data[row, 0] = values[first + row] if real else margin
            data[row, 1] = high if sign > 0 else low
            data[row, 2] = weights[first + row] if real else 0.5
            mean += data[row, 1] * data[row, 2] / (positives + negatives + 1)
        flat = np.log(mean / (1 - mean))
        slope, shift = _minimise(data, flat, moments)
        out[problem, 0], out[problem, 1] = (slope, shift) if slope > 0 else (0.0, flat)

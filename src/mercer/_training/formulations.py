"""Each machine as a case of the problem in `mercer._solver.problem`.

A row's weight scales its bound, which is the same as repeating the row. Rows of weight zero get no
variable.
"""

import numpy as np

from mercer._arrays import Floats, Indices
from mercer._solver.problem import Problems, single


def classification(bounds: Indices, samples: Indices, signs: Floats, costs: Floats) -> Problems:
    """Maximise sum(a) - (y a).K.(y a) / 2 with 0 <= a <= cost and y.a = 0; coef is y a."""
    reach = signs * costs[samples]
    start, group = np.zeros(samples.size), np.zeros(samples.size, np.uint8)
    return Problems(
        bounds, samples, signs, np.minimum(reach, 0), np.maximum(reach, 0), start, group
    )


def regression(y: Floats, costs: Floats, epsilon: float) -> Problems:
    """Maximise y.b - epsilon |b| - b.K.b / 2 with |b| <= cost and sum(b) = 0."""
    samples = np.flatnonzero(costs)
    return single(samples, y[samples], -costs[samples], costs[samples], epsilon)

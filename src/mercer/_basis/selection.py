"""Choose the points that would lower the objective most, by forward selection.

At the optimum on a basis, the objective's gradient in the whole RKHS is f - sum_i coef_i K(x_i, .),
which is orthogonal to that basis. Adding z gains about its value there, squared, over the part of
K(z, z) that lies outside the span.
"""

import numpy as np

from mercer._arrays import Floats, Indices
from mercer._basis.features import DEPENDENT, Basis, stream_and_gram
from mercer._linalg import pivoted_cholesky
from mercer._samples import weighted_order
from mercer._training.executor import Executor
from mercer.kernels import Kernel
from mercer.kernels._base import support_of

POOL, LEAN_POOL = 6, 3  # candidates for each new point; the fewer, where the pool would exceed MANY
FEW, MANY = 1000, 3000  # candidates in all


def better_rows(
    kernel: Kernel,
    basis: Basis,
    rows: Indices,
    coef: Floats,
    count: int,
    random: np.random.Generator,
    on: Executor,
) -> Indices:
    """Return up to `count` of the rows, given their (functions, rows) dual coefficients."""
    mass = np.abs(coef).sum(axis=0)
    mass += mass.mean() / 100 or 1  # a row that is no support vector is a last resort
    candidates = max(FEW, min(POOL * count, MANY), LEAN_POOL * count)
    pool = rows[weighted_order(mass, random)[:candidates]]
    X = basis.stream.X
    stream, gram = stream_and_gram(kernel, support_of(kernel, X, pool), X, on)
    features, used = basis.features(pool), np.flatnonzero(coef.any(axis=0))
    inside = basis.stream.sums(rows[used], coef[:, used], basis.allows_float32)
    gradient = stream.sums(rows[used], coef[:, used], basis.allows_float32)
    gradient -= (features @ basis.whitened(inside.T)).T
    floors = 10 * DEPENDENT * gram.diagonal()
    gram -= features @ features.T
    return pool[pivoted_cholesky(gram, gradient.T, count, floors, on.threads).order]

"""Choose the points that would lower the objective most, by forward selection.

At the optimum on a basis, the objective's gradient in the whole RKHS is f - sum_i coef_i K(x_i, .),
which is orthogonal to that basis. Adding z gains about its value there, squared, over the part of
K(z, z) that lies outside the span.
"""

import numpy as np

from mercer._arrays import Floats, Indices
from mercer._basis.features import DEPENDENT, Basis, stream_and_gram
from mercer._threads import Threads
from mercer._training.executor import Executor
from mercer.kernels import Kernel
from mercer.kernels._base import support_of

POOL, LEAN_POOL = 6, 3  # candidates for each new point; the second, where they would be many
FEW, MANY = 1000, 3000  # candidates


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
    # The smallest keys are a sample without replacement, in proportion to the mass.
    keys = random.exponential(size=rows.size) / mass
    pool = rows[np.argsort(keys)[: max(FEW, min(POOL * count, MANY), LEAN_POOL * count)]]
    X = basis.stream.X
    stream, gram = stream_and_gram(kernel, support_of(kernel, X, pool), X, on)
    features, used = basis.features(pool), np.flatnonzero(coef.any(axis=0))
    inside = basis.stream.sums(rows[used], coef[:, used], basis.allows_float32)
    gradient = stream.sums(rows[used], coef[:, used], basis.allows_float32)
    gradient -= (features @ basis.whitened(inside.T)).T
    floors = 10 * DEPENDENT * gram.diagonal()
    gram -= features @ features.T
    return pool[_forward_selection(gram, gradient, floors, count, on.threads)]


def _forward_selection(
    gram: Floats, targets: Floats, floors: Floats, count: int, threads: Threads
) -> Indices:
    """A Cholesky factorisation whose pivots each take most from the (functions, points) targets."""
    factor, left, chosen = np.empty((count, len(gram))), gram.diagonal().copy(), []
    for step in range(count):
        threads.check()
        if not (usable := left > floors).any():
            break
        gains = np.einsum("fp,fp->p", targets, targets) / np.where(usable, left, 1)
        pivot = int(np.where(usable, gains, -1).argmax())
        root = np.sqrt(left[pivot])
        factor[step] = (gram[pivot] - factor[:step, pivot] @ factor[:step]) / root
        targets -= np.outer(targets[:, pivot] / root, factor[step])
        left -= factor[step] ** 2
        left[pivot] = 0
        chosen.append(pivot)
    return np.array(chosen, np.intp)

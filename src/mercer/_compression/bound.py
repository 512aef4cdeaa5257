"""A bound on how far compression moves each function.

Without the intercepts, |f(x) - g(x)| = |<f - g, K(x, .)>| <= |f - g| sqrt(K(x, x)), by
Cauchy-Schwarz. And |f - g|^2 = <f, f> + <g, g - 2 f>, where <sum_j c_j K(z_j, .), h> = sum_j c_j h(z_j).
"""

import numpy as np

from mercer._arrays import EPSILON, Floats, spans
from mercer._compression.original import CHUNK, Approximation, Original
from mercer._evaluators.compiled import CANCELLATION
from mercer._evaluators.tiling import whole_block
from mercer.kernels._base import evaluator_for


def error_bound(original: Original, small: Approximation) -> Floats:
    if not original.is_semidefinite:
        return np.full(original.functions, np.inf)
    expansion, evaluator = original.model.expansion, evaluator_for(original.kernel, small.points)
    before, squares = expansion.matrix(), np.zeros(original.functions)
    for part in spans(original.size, CHUNK):
        sums = original.sample(original.own_rows(np.arange(part.start, part.stop))).sums
        squares += np.einsum("ij,ij->i", before[:, part].toarray(), sums)
    gram = whole_block(evaluator.for_queries(small.rows), evaluator, original.threads)
    values = gram @ small.coef - 2 * original.sample(small.rows).sums.T
    squares += np.einsum("ij,ij->j", small.coef, values)
    # That sum cancels. Its terms add up to at most mass^2 in size, as |K_ij| <= sqrt(K_ii K_jj).
    # Each has been through two sums and a kernel, whose dot product may itself cancel.
    mass = abs(before) @ np.sqrt(np.abs(original.diagonal))
    mass += np.sqrt(np.abs(gram.diagonal())) @ np.abs(small.coef)
    rounding = 2 * EPSILON * (original.size + CANCELLATION * (original.evaluator.width + 4))
    bound = np.sqrt(np.maximum(squares, 0) + rounding * mass**2) + np.abs(small.shifts)
    # The two predictions are rounded too.
    return np.asarray(bound + rounding * (bound + mass + np.abs(expansion.intercepts)))

"""A bound on how far compression moves each function.

With d = f - g less the intercepts, |d(x)| = |<d, K(x, .)>| <= |d| sqrt(K(x, x)), by Cauchy-Schwarz.
Both are sums over the original's points z_i, so |d|^2 = sum_i coef_i d(z_i), with d's coefficients.
"""

import numpy as np

from mercer._arrays import EPSILON, Floats, Indices
from mercer._compression.original import Original
from mercer._evaluators.compiled import CANCELLATION


def error_bound(original: Original, chosen: Indices, coef: Floats, shifts: Floats) -> Floats:
    """g has the (points, functions) `coef` at the `chosen` points, and intercepts moved by `shifts`."""
    if not original.is_semidefinite:
        return np.full(original.functions, np.inf)
    expansion = original.model.expansion
    before, squares = expansion.matrix(), np.zeros(original.functions)
    for part in original.chunks(original.size):
        query = original.query(original.own_rows(np.arange(part.start, part.stop)))
        values = original.sums(query) - coef.T @ original.block(query, chosen)
        difference, here = before[:, part].toarray(), (part.start <= chosen) & (chosen < part.stop)
        difference[:, chosen[here] - part.start] -= coef[here].T
        squares += np.einsum("ij,ij->i", difference, values)
    # The sum cancels. Its terms add up to at most mass^2 in size, since |K_ij| <= sqrt(K_ii K_jj),
    # and each has been through two sums and a kernel, whose dot product may itself cancel.
    lengths = np.sqrt(np.abs(original.diagonal))
    mass = abs(before) @ lengths + lengths[chosen] @ np.abs(coef)
    rounding = 2 * EPSILON * (original.size + CANCELLATION * (original.evaluator.width + 4))
    bound = np.sqrt(np.maximum(squares, 0) + rounding * mass**2) + np.abs(shifts)
    # The two predictions are rounded too.
    return np.asarray(bound + rounding * (bound + mass + np.abs(expansion.intercepts)))

"""How like each row is to the nearest of some points."""

import numpy as np

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.callback import StoredEvaluator
from mercer._evaluators.tiling import block_of
from mercer._utils.arrays import Array, Floats, Indices, padded, spans
from mercer._utils.threads import ALONE, Threads

FEW_ROWS = 8  # which would leave most lanes of a tile empty
BLOCK = 2**18  # kernel values at a time
Pair = tuple[KernelEvaluator, KernelEvaluator]


def largest_likeness(
    query: KernelEvaluator, points: KernelEvaluator, cols: Indices, threads: Threads
) -> Floats:
    """Return each query's largest 2 K(x, z) / (K(x, x) + K(z, z)) over these points, or else 0.

    That is K normalised wherever the diagonal is constant. Where it is not, as for a linear kernel,
    it also tells a row from a multiple of itself, which a cosine would not. A precomputed kernel has
    no K(x, x) for a new row, and gives its largest value instead.
    """
    if not cols.size:
        return np.zeros(query.size)
    if isinstance(query, StoredEvaluator) and isinstance(points, StoredEvaluator):
        return np.asarray(query.matrix[:, points.columns[cols]].max(axis=1))
    own, theirs = query.diagonal, points.diagonal[cols]
    if query.size <= FEW_ROWS:
        return _largest(query.against(points).T[cols], own, theirs)
    step, is_level = padded(BLOCK // cols.size + 1), not np.ptp(theirs)
    rough = _rough_pair(query, points) if is_level and cols.size > 4 * step else None

    def largest(part: slice) -> Floats:
        threads.check()
        rows = np.arange(part.start, part.stop)
        values = block_of(query, rows, points, _contenders(rough, rows, cols), ALONE)
        if is_level:
            return _largest(values.max(axis=0, keepdims=True), own[part], theirs[:1])
        return _largest(values, own[part], theirs)

    return np.concatenate(threads.map(largest, spans(query.size, step)))


def _largest(values: Array, query: Floats, points: Floats) -> Floats:
    """Take the (points, queries) values, and the two diagonals."""
    sizes = np.abs(query) / 2 + np.abs(points)[:, None] / 2
    return np.asarray((values / np.where(sizes > 0, sizes, np.inf)).max(axis=0))


def _rough_pair(query: KernelEvaluator, points: KernelEvaluator) -> Pair | None:
    if points.quantised and query.quantised:
        return query.quantised, points.quantised
    return (query.float32, points.float32) if points.float32 and query.float32 else None


def _contenders(rough: Pair | None, rows: Indices, cols: Indices) -> Indices:
    """Return the points that could be the nearest to one of the rows, given the rounding."""
    if rough is None:
        return cols
    query, points = rough
    values = block_of(query, rows, points, cols, ALONE)
    best, error = values.max(axis=0), query.error[rows] + points.error.max()
    least = best - 3 * error * (best if points.error_is_relative else 1) - 1e-30
    return cols.compress((values >= least.astype(values.dtype)).any(axis=1))

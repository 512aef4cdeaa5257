"""Spread an embedding's tiles over threads, in tasks that do not depend on how many there are."""

import numpy as np

from mercer._arrays import PADDING, Array, Floats, Indices, aligned_empty, padded, spans
from mercer._embedding.base import TILE, Embedding
from mercer._loops.points import Weights
from mercer._threads import Threads

SHORTEST_TASK, LONGEST_TASK = 2e5, 3e7  # nanoseconds: worth a hand-over; soon interrupted
TASKS = 16


def bands(rows: int, work_per_row: float) -> list[slice]:
    """Cut the rows into tasks of whole vectors."""
    work = min(max(rows * work_per_row / TASKS, SHORTEST_TASK), LONGEST_TASK)
    tasks = max(int(rows * work_per_row / work), 1)
    return spans(rows, padded(max(-(-rows // tasks), 1)))


def _stretches(embedding: Embedding, cols: int) -> list[slice]:
    """Cut the columns so that even one vector of rows is soon done."""
    return spans(cols, max(int(LONGEST_TASK / (PADDING * embedding.cost)), TILE // 16))


def fill_block(
    left: Embedding, rows: Indices, right: Embedding, cols: Indices, out: Array, threads: Threads
) -> None:
    """Set out[c, r] = K(left[rows[r]], right[cols[c]]), and the padding to zero."""

    def fill(band: slice) -> None:
        for part in _stretches(left, cols.size):
            threads.check()
            left.fill(rows[band], right, cols[part], out[part], band.start)

    threads.map(fill, bands(rows.size, cols.size * left.cost))
    out[:, rows.size :] = 0


def whole_block(left: Embedding, right: Embedding, threads: Threads) -> Floats:
    """Return the (right, left) block of every pair, without padding."""
    out = aligned_empty((right.size, padded(left.size)), np.float64)
    fill_block(left, np.arange(left.size), right, np.arange(right.size), out, threads)
    return out[:, : left.size]


def product(
    left: Embedding,
    rows: Indices,
    right: Embedding,
    cols: Indices,
    weights: Weights,
    threads: Threads,
) -> Floats:
    """Return the (functions, rows) values of sum_c weights[c] K(left[row], right[cols[c]])."""
    if rows.size == 0 or cols.size == 0:
        return np.zeros((weights.total, rows.size))
    work = (cols.size + 8) * left.cost + weights.values.size / 10  # for each row
    if left.folds(weights) or rows.size * work < SHORTEST_TASK:
        return left.apply(rows, right, cols, weights)
    out = np.zeros((weights.total, rows.size))

    def apply(band: slice) -> None:
        for part in _stretches(left, cols.size):
            threads.check()
            share = weights._replace(starts=weights.starts[part.start : part.stop + 1])
            out[:, band] += left.apply(rows[band], right, cols[part], share)

    threads.map(apply, bands(rows.size, work))
    return out


def weights_of(coef: Floats) -> tuple[Indices, Weights]:
    """Return the columns of a (functions, points) array that are not all zero, and their weights."""
    if len(coef) == 1:
        cols = coef[0].nonzero()[0]
        return cols, Weights(
            np.arange(cols.size + 1), np.zeros(cols.size, np.intp), coef[0, cols], 1
        )
    points, functions = coef.T.nonzero()
    cols, firsts = np.unique(points, return_index=True)
    starts = np.append(firsts, points.size)
    return cols, Weights(starts, functions.copy(), coef[functions, points], len(coef))

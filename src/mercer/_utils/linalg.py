"""Dense linear algebra on kernel matrices: pivoted factorisation, and tests of definiteness."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mercer._utils.arrays import Floats, Indices, spans
from mercer._utils.threads import Threads

BAND = 256  # rows of a matrix product that are one task


class Pivots(NamedTuple):
    order: Indices
    factor: Floats  # L, with L L' = matrix[order][:, order]
    weights: Floats  # L^-1 right[order]


def pivoted_cholesky(
    matrix: Floats,
    right: Floats,
    most: int,
    floor: Floats,
    threads: Threads,
    *,
    pick: Callable[[Floats], Any] = np.argmax,
    panel: int | None = None,
) -> Pivots:
    """Take up to `most` pivots, each picked by its squared weights in a least-squares solution.

    An index is passed over once its diagonal entry has fallen to `floor`. Both arrays are used up.
    Updating the whole matrix after each `panel` pivots pays only if most indices become pivots.
    """
    left, order, applied = matrix.diagonal().copy(), list[int](), 0
    columns, weights = np.empty((most, len(matrix))), np.empty((most, right.shape[1]))
    explained = np.empty_like(right)
    for step in range(most):
        threads.check()
        if not (usable := np.flatnonzero(left > floor)).size:
            break
        if step - applied == panel:
            _downdate(matrix, columns[applied:step], threads)
            applied = step
        gains = np.einsum("ij,ij->i", right, right)[usable] / left[usable]
        order.append(pivot := int(usable[pick(gains)]))
        root, pending = np.sqrt(left[pivot]), columns[applied:step]
        columns[step] = (matrix[pivot] - pending[:, pivot] @ pending) / root
        columns[step, pivot], weights[step] = root, right[pivot] / root
        right -= np.outer(columns[step], weights[step], explained)
        left -= columns[step] ** 2
        left[pivot] = -np.inf
    size = len(order)
    return Pivots(np.array(order, np.intp), np.tril(columns[:size, order].T), weights[:size])


def _downdate(matrix: Floats, columns: Floats, threads: Threads) -> None:
    def subtract(band: slice) -> None:
        matrix[band] -= columns[:, band].T @ columns

    threads.map(subtract, spans(len(matrix), BAND))


def is_symmetric(square: Floats, tolerance: float) -> bool:
    """The tolerance is relative to the largest entry."""
    return bool(np.abs(square - square.T).max() <= tolerance * np.abs(square).max())


def negative_eigenvalue(square: Floats, tolerance: float, centred: bool = False) -> float | None:
    """Return the lowest eigenvalue, if it is below -tolerance times the largest entry.

    With `centred`, only the directions that sum to zero count.
    """
    slack = tolerance * np.abs(square).max()
    if centred:
        square = square - square.mean(axis=0)
        square -= square.mean(axis=1)[:, None]
    lowest = float(np.linalg.eigvalsh(square)[0])
    return None if lowest >= -slack else lowest

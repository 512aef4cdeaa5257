"""Cholesky factorisation whose pivots are chosen by their share in a least-squares solution."""

from typing import NamedTuple

import numpy as np

from mercer._arrays import Floats, Indices, spans
from mercer._threads import Threads

BAND = 256  # rows of a matrix product that are one task
PANEL = 128  # pivots between two updates of the whole matrix


class Pivots(NamedTuple):
    order: Indices
    factor: Floats  # L, with L L' = matrix[order][:, order]
    weights: Floats  # L^-1 right[order]


def pivoted_cholesky(
    matrix: Floats, right: Floats, most: int, floor: Floats, sign: int, threads: Threads
) -> Pivots:
    """Take the pivot whose weights are largest, or with sign -1 smallest, up to `most` times.

    An index is passed over once its diagonal entry has fallen to `floor`. Both arrays are used up.
    """
    left, order, applied = matrix.diagonal().copy(), list[int](), 0
    columns, weights = np.empty((most, len(matrix))), np.empty((most, right.shape[1]))
    for step in range(most):
        threads.check()
        if not (usable := np.flatnonzero(left > floor)).size:
            break
        gains = np.einsum("ij,ij->i", right, right)[usable] / left[usable]
        order.append(pivot := int(usable[np.argmax(sign * gains)]))
        root, panel = np.sqrt(left[pivot]), columns[applied:step]
        columns[step] = (matrix[pivot] - panel[:, pivot] @ panel) / root
        columns[step, pivot], weights[step] = root, right[pivot] / root
        right -= np.outer(columns[step], weights[step])
        left -= columns[step] ** 2
        left[pivot] = -np.inf
        if step + 1 == applied + PANEL < most:
            _downdate(matrix, columns[applied : step + 1], threads)
            applied = step + 1
    size = len(order)
    return Pivots(np.array(order, np.intp), np.tril(columns[:size, order].T), weights[:size])


def _downdate(matrix: Floats, panel: Floats, threads: Threads) -> None:
    def subtract(band: slice) -> None:
        matrix[band] -= panel[:, band].T @ panel

    threads.map(subtract, spans(len(matrix), BAND))

"""Kernel values that are already in a matrix."""

from typing import Self

import numpy as np

from mercer._arrays import Array, Floats, Indices, Samples, readonly
from mercer._evaluators.base import KernelEvaluator
from mercer._loops.batch import RowSource
from mercer._loops.points import Points
from mercer._loops.rows import gather
from mercer._loops.tiles import POWER, PRODUCT, Formula
from mercer._samples import dense

_NO_POINTS = Points(
    np.zeros(1, np.intp), np.zeros(0, np.uint32), readonly(np.zeros(0)), np.zeros(0), 0, dense=True
)


class StoredEvaluator(KernelEvaluator):
    """As rows, a point is its row of the matrix; as columns, it is the number of a column."""

    cost = 1.0

    def __init__(self, matrix: Floats, columns: Indices) -> None:
        self.matrix, self.columns, self.size = readonly(matrix), columns, columns.size

    def for_queries(self, X: Samples) -> "StoredEvaluator":
        matrix = np.ascontiguousarray(dense(X), np.float64)
        return StoredEvaluator(matrix, np.arange(len(matrix)))

    def fill(self, rows: Indices, other: Self, cols: Indices, out: Array, at: int) -> None:
        if other is self:  # symmetric, so read along the rows
            gather(self.matrix, cols, rows, out, at)
        else:
            tile = np.empty((rows.size, cols.size))
            gather(self.matrix, rows, other.columns[cols], tile, 0)
            out[:, at : at + rows.size] = tile.T

    def _diagonal(self) -> Floats:
        return self.matrix.diagonal().copy()

    def row_source(self) -> RowSource:
        return RowSource(self.matrix, Formula(PRODUCT, POWER, 1.0), _NO_POINTS, self.diagonal)

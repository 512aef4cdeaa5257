"""Kernel values between a few points and many rows, which are prepared a chunk at a time."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Self, TypeVar

import numpy as np

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.callback import StoredEvaluator
from mercer._evaluators.tiling import LONGEST_TASK, STRIP, block_of, dual_coef_of, product
from mercer._loops.points import DualCoef
from mercer._loops.tiles import Transposed
from mercer._utils.arrays import PADDING, Floats, Indices, Samples, aligned_empty, padded, spans
from mercer._utils.samples import RemoteSamples, take
from mercer._utils.threads import Threads
from mercer.kernels import Kernel

Result = TypeVar("Result")
CHUNK_VALUES = 2**19  # of the samples, in one task
CHUNK_ROWS = 2**13


class RemoteRows(RemoteSamples):
    """Rows in other processes, which make the passes over them."""

    @abstractmethod
    def stream(
        self, kernel: Kernel, points: Samples, evaluator: KernelEvaluator, threads: Threads
    ) -> "Stream":
        """Take the points, and their evaluator in this process."""

    @abstractmethod
    def keep(self, rows: Indices) -> None:
        """Take some rows that many passes are about to read."""


class Stream:
    """The points are the evaluator's `cols`. X is never converted or copied whole.

    With `float32`, a product is computed in that precision wherever the kernel allows it.
    """

    def __init__(self, evaluator: KernelEvaluator, cols: Indices, X: Samples, threads: Threads):
        self.evaluator, self.cols, self.X, self.threads = evaluator, cols, X, threads
        width = X.shape[1] if isinstance(X, np.ndarray) and X.ndim == 2 else evaluator.width
        in_time = LONGEST_TASK / (evaluator.cost * (cols.size + 1))
        self._chunk = padded(int(min(CHUNK_VALUES / (width + 1), in_time, CHUNK_ROWS)) + 1)

    def on(self, cols: Indices) -> Self:
        return type(self)(self.evaluator, cols, self.X, self.threads)

    def at_hand(self, rows: Indices) -> tuple["Stream", Indices]:
        """Return a stream that has these rows in this process, and their numbers there."""
        return self, rows

    def values(self, rows: Indices, coef: Floats, float32: bool = False) -> Floats:
        """Return coef @ K[points, rows], for (functions, points) coefficients."""
        used, dual_coef = dual_coef_of(coef)
        out = np.empty((len(coef), rows.size))

        def evaluate(part: slice) -> None:
            query, points = self._pair(rows[part], float32)
            every = np.arange(query.size)
            out[:, part] = self._product(query, every, points, self.cols[used], dual_coef)

        self._map(evaluate, rows)
        return out

    def sums(self, rows: Indices, coef: Floats, float32: bool = False) -> Floats:
        """Return coef @ K[rows, points], for (functions, rows) coefficients."""

        def add_up(part: slice) -> Floats:
            if isinstance(self.evaluator, StoredEvaluator):  # whose points cannot be the rows
                return coef[:, part] @ self.block(rows[part]).T
            used, dual_coef = dual_coef_of(coef[:, part])
            query, points = self._pair(rows[part], float32)
            return self._product(points, self.cols, query, used, dual_coef)

        return sum(self._map(add_up, rows), np.zeros((len(coef), self.cols.size)))

    def both_ways(self, rows: Indices, col_coef: Floats, row_coef: Floats) -> tuple[Floats, Floats]:
        """Return K[rows, points] @ col_coef and row_coef @ K[rows, points], in float64."""
        values = np.empty(rows.size)

        def apply(part: slice) -> Floats:
            query, points = self._pair(rows[part], False)
            sums, every = np.zeros(self.cols.size), np.arange(query.size)
            for band in spans(query.size, 4 * STRIP):
                transposed = Transposed(row_coef[part][band], sums)
                values[part][band] = query.apply_both_ways(
                    every[band], points, self.cols, col_coef, transposed
                )
            return sums

        return values, sum(self._map(apply, rows), np.zeros(self.cols.size))

    def nearest(self, rows: Indices, diagonal: Floats) -> Floats:
        """Return each point's least K(z, z) - 2 K(z, x) + K(x, x) over the rows, given K(z, z)."""

        def least(part: slice) -> Floats:
            own, found = self._pair(rows[part], False)[0].diagonal, np.full(diagonal.size, np.inf)
            for band in spans(own.size, 4 * STRIP):
                distances = own[band] - 2 * self.block(rows[part][band])
                found = np.minimum(found, distances.min(axis=1))
            return found

        return np.asarray(diagonal + np.min(self._map(least, rows), axis=0))

    def block(self, rows: Indices) -> Floats:
        """Return K[points, rows]."""
        if 0 < rows.size <= self._chunk:
            query, points = self._pair(rows, False)
            return block_of(query, np.arange(query.size), points, self.cols, self.threads)
        out = aligned_empty((self.cols.size, padded(rows.size)), np.float64)
        for part in spans(rows.size, self._chunk):
            out[:, part] = self.block(rows[part])
        return out[:, : rows.size]

    def _product(
        self,
        left: KernelEvaluator,
        rows: Indices,
        right: KernelEvaluator,
        cols: Indices,
        dual_coef: DualCoef,
    ) -> Floats:
        if self._chunk > PADDING and cols.size:  # the chunk is a short task as it is
            return left.apply(rows, right, cols, dual_coef)
        return product(left, rows, right, cols, dual_coef, self.threads)

    def _pair(self, rows: Indices, float32: bool) -> tuple[KernelEvaluator, KernelEvaluator]:
        self.threads.check()
        query = self.evaluator.for_queries(take(self.X, rows))
        if float32 and self.evaluator.float32 is not None and query.float32 is not None:
            return query.float32, self.evaluator.float32
        return query, self.evaluator

    def _map(self, task: Callable[[slice], Result], rows: Indices) -> list[Result]:
        parts = spans(rows.size, min(self._chunk, padded(max(rows.size // 4 + 1, 1024))))
        return self.threads.map(task, parts)

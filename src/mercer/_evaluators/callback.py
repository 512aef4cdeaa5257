"""Kernel values that no compiled loop makes: those of Python code, or of a given matrix."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.spatial.distance import cdist

from mercer._evaluators.base import TILE, KernelEvaluator
from mercer._evaluators.compiled import LARGEST_VALUE, KernelFormula
from mercer._loops.compile_clock import clock
from mercer._loops.formulas import MATERN
from mercer._loops.on_demand import RowSource, stored_source
from mercer._loops.rows import gather
from mercer._utils.arrays import Array, Floats, Indices, Samples, readonly, spans
from mercer._utils.samples import count, dense, take
from mercer._utils.threads import current_threads


class CallbackEvaluator(KernelEvaluator):
    """Calls `owner.block` a tile at a time, on samples that `convert` has checked."""

    overhead = 3e5  # as where the function validates its input

    def __init__(self, owner: Any, convert: Callable[[Samples], Samples], X: Samples, cost: float):
        self.owner, self.convert, self.cost = owner, convert, cost
        self.samples = convert(X)
        self.size = count(self.samples)

    def for_queries(self, X: Samples) -> "CallbackEvaluator":
        return CallbackEvaluator(self.owner, self.convert, X, self.cost)

    def fill(self, rows: Indices, other: Self, cols: Indices, out: Array, at: int) -> None:
        for band in spans(rows.size, TILE * TILE // min(max(cols.size, 1), TILE)):
            X = take(self.samples, rows[band])
            for part in spans(cols.size, TILE):
                Y = take(other.samples, cols[part])
                tile = self._tile(Y, X) if other is self else self._tile(X, Y).T
                out[part, at + band.start : at + band.stop] = tile

    def square(self, rows: Indices) -> Floats:
        """Return K[rows, rows] from one call with one object twice, as scikit-learn makes it."""
        X = take(self.samples, rows)
        return self._tile(X, X)

    def _diagonal(self) -> Floats:
        # Small blocks: all but their diagonals is wasted.
        parts = spans(self.size, min(max(self.size // 16, 32), 128) if self.cost < 100 else 1)
        squares = (self.square(np.arange(part.start, part.stop)) for part in parts)
        return np.concatenate([np.zeros(0), *(square.diagonal() for square in squares)])

    def _tile(self, X: Samples, Y: Samples) -> Floats:
        """A call cannot be interrupted, so halve one that would run past the time limit."""
        threads, height, width = current_threads(), count(X), count(Y)
        threads.check()
        seconds = threads.seconds_left()
        size = height * width
        if seconds == np.inf or size <= 4 or size * self._seconds_per_value < seconds:
            return self._call(X, Y)
        if height > width:
            halves = np.array_split(np.arange(height), 2)
            return np.vstack([self._tile(take(X, half), Y) for half in halves])
        return np.hstack([self._tile(X, take(Y, h)) for h in np.array_split(np.arange(width), 2)])

    @cached_property
    def _seconds_per_value(self) -> float:
        for side in (2, 4, 8, 16, 32, 64):  # until the cost of the call itself no longer shows
            X, began = take(self.samples, np.arange(min(side, self.size))), clock()
            self._call(X, X)
            if (seconds := clock() - began) > 0.02 or side > self.size // 8:
                break
        return seconds / count(X) ** 2

    def _call(self, X: Samples, Y: Samples) -> Floats:
        values = self.owner.block(X, Y)
        tile = np.asarray(dense(values), np.float64)
        if tile.shape != (expected := (count(X), count(Y))):
            raise ValueError(
                f"The kernel {self.owner} returned shape {tile.shape} for {expected[0]} and "
                f"{expected[1]} samples; expected {expected}."
            )
        if not -LARGEST_VALUE <= tile.min() <= tile.max() <= LARGEST_VALUE:
            raise ValueError(
                f"The kernel {self.owner} returned NaN, infinity or a value beyond "
                f"{LARGEST_VALUE:g}. Check its input for missing values, and its scale."
            )
        return tile


class ByDifferences(NamedTuple):
    """A kernel with a width for each column, for points too far apart to be stretched exactly."""

    definition: KernelFormula

    def block(self, X: Samples, Y: Samples) -> Floats:
        (_, link, scale, degree), stretch = self.definition.formula[:4], self.definition.stretch
        t = scale * cdist(dense(X), dense(Y), "sqeuclidean", w=np.square(stretch))  # type: ignore[arg-type]
        if link != MATERN:
            return np.asarray(np.exp2(t))
        a = np.sqrt(np.minimum(t, 1e30))
        return np.asarray(polyval(a, [1, 1, 1 / 3][: degree + 1]) * np.exp(-a))

    def __str__(self) -> str:
        return str(self.definition.owner)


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
        return stored_source(self.matrix)

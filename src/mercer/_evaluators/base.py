"""What every kernel offers to training and prediction."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Self

import numpy as np

from mercer._evaluators.locality import Locality
from mercer._loops.on_demand import RowSource
from mercer._loops.points import DualCoef
from mercer._loops.rows import combine_rows
from mercer._loops.tiles import Transposed
from mercer._utils.arrays import (
    Array,
    Floats,
    Indices,
    Samples,
    aligned_empty,
    padded,
    readonly,
    spans,
)

TILE = 512  # rows and columns of a tile that passes through memory


class KernelEvaluator(ABC):
    """A set of points, ready for one kernel. Its methods run on the calling thread alone."""

    size: int
    width = 0  # numbers that it holds for a typical point
    cost: float  # estimated nanoseconds per kernel value, for sizing tasks and caches
    overhead = 0.0  # estimated nanoseconds per tile, whatever its size
    dtype: type = np.float64
    is_linear = False  # whether a sum of its functions is one weight vector
    repeatable = True  # whether its float32 copy gives a value alike each time it is computed
    error_is_relative = False  # whether `error` is also a bound when multiplied by the value
    error: Floats  # of a float32 copy: a value is within error[i] + error[j] of the exact one
    locality: Locality | None = None  # of a kernel that decays with distance

    @property
    def local(self) -> Locality | None:
        """Its `locality`, if products with these points as the columns skip enough to gain by it."""
        return self.locality if self.locality is not None and self.locality.share < 1 else None

    @abstractmethod
    def for_queries(self, X: Samples) -> "KernelEvaluator":
        """Prepare other points for use as the rows, against these as the columns."""

    @abstractmethod
    def fill(self, rows: Indices, other: Self, cols: Indices, out: Array, at: int) -> None:
        """Set out[c, at + r] = K(self[rows[r]], other[cols[c]]). Padding may be overwritten."""

    @abstractmethod
    def _diagonal(self) -> Floats: ...

    @cached_property
    def diagonal(self) -> Floats:
        """K(x, x) for each point."""
        return np.ascontiguousarray(self._diagonal(), np.float64)

    @cached_property
    def float32(self) -> "KernelEvaluator | None":
        """A copy that computes in float32, where there is one with a known bound on its error.

        Its `dtype` is that of its tiles, which is float64 where it combines float32 parts.
        """
        return self._make_float32()

    def _make_float32(self) -> "KernelEvaluator | None":
        return None

    @property
    def rounded(self) -> "KernelEvaluator | None":
        """A float32 copy for small problems, where it and this evaluator have compiled formulas."""
        return None

    @property
    def quantised(self) -> "KernelEvaluator | None":
        """Likewise with the points in 16-bit integers, whose error is some thirty times larger."""
        return None

    def against(self, other: Self) -> Floats:
        """Return the (self, other) block of every pair, where this one has only a few points."""
        out = aligned_empty((other.size, padded(self.size)), np.float64)
        self.fill(np.arange(self.size), other, np.arange(other.size), out, 0)
        return out[:, : self.size].T

    def row_source(self) -> RowSource | None:
        """Describe the kernel to the compiled solver of small problems, if it can be."""
        return None

    def apply_both_ways(
        self, rows: Indices, other: Self, cols: Indices, col_coef: Floats, transposed: Transposed
    ) -> Floats:
        """Return K[rows, cols] @ col_coef, and add the transposed product to its sums."""
        tile = aligned_empty((cols.size, padded(rows.size)), self.dtype)
        self.fill(rows, other, cols, tile, 0)
        transposed.sums[:] += tile[:, : rows.size] @ transposed.coef
        return np.asarray(col_coef @ tile[:, : rows.size])

    def uses_primal_weights(self, dual_coef: DualCoef) -> bool:
        """Whether `apply` goes through weight vectors, at the cost of rows plus columns."""
        return False

    def apply(self, rows: Indices, other: Self, cols: Indices, dual_coef: DualCoef) -> Floats:
        """Return the (functions, rows) values of sum_c dual_coef[c] K(x, other[cols[c]])."""
        out = np.zeros((dual_coef.total, rows.size))
        for part in spans(cols.size, max(TILE * TILE // rows.size, TILE // 4)):
            tile = aligned_empty((part.stop - part.start, padded(rows.size)), self.dtype)
            self.fill(rows, other, cols[part], tile, 0)
            share = dual_coef._replace(starts=dual_coef.starts[part.start : part.stop + 1])
            combine_rows(readonly(tile), np.arange(len(tile)), 0, share, out)
        return out

"""Points that are turned into other points before a kernel sees them."""

from collections.abc import Callable
from typing import Self

from mercer._arrays import Array, Floats, Indices, Samples
from mercer._evaluators.base import KernelEvaluator
from mercer._loops.batch import RowSource
from mercer._loops.points import DualCoef
from mercer._loops.tiles import Transposed


class ConvertedEvaluator(KernelEvaluator):
    """K(convert(x), convert(z)), given the evaluator of points that are converted already."""

    def __init__(self, inner: KernelEvaluator, convert: Callable[[Samples], Samples]) -> None:
        self.inner, self.convert = inner, convert
        self.size, self.width, self.cost = inner.size, inner.width, inner.cost
        self.dtype, self.is_linear = inner.dtype, inner.is_linear
        self.locality = inner.locality

    def for_queries(self, X: Samples) -> "ConvertedEvaluator":
        return ConvertedEvaluator(self.inner.for_queries(self.convert(X)), self.convert)

    def fill(self, rows: Indices, other: Self, cols: Indices, out: Array, at: int) -> None:
        self.inner.fill(rows, other.inner, cols, out, at)

    def apply(self, rows: Indices, other: Self, cols: Indices, dual_coef: DualCoef) -> Floats:
        return self.inner.apply(rows, other.inner, cols, dual_coef)

    def apply_both_ways(
        self, rows: Indices, other: Self, cols: Indices, col_coef: Floats, transposed: Transposed
    ) -> Floats:
        return self.inner.apply_both_ways(rows, other.inner, cols, col_coef, transposed)

    def uses_primal_weights(self, dual_coef: DualCoef) -> bool:
        return self.inner.uses_primal_weights(dual_coef)

    def row_source(self) -> RowSource | None:
        return self.inner.row_source()

    def _diagonal(self) -> Floats:
        return self.inner.diagonal

    def _make_float32(self) -> KernelEvaluator | None:
        return self.inner.float32  # the copy is never asked to convert anything

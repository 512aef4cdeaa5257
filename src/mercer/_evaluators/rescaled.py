"""A kernel times a factor for each of its two points."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from mercer._arrays import Array, Floats, Indices, Samples
from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.composite import PASS, SumEvaluator
from mercer._loops.points import DualCoef

# Returns the factors of samples, given them prepared and as they came.
Rule = Callable[[KernelEvaluator, Samples], Floats]


class RescaledEvaluator(KernelEvaluator):
    """s(x) K(x, z) s(z), with s >= 0."""

    def __init__(self, inner: KernelEvaluator, scales: Floats, rule: Rule) -> None:
        self.inner, self.scales, self.rule = inner, scales, rule
        self.columns: RescaledEvaluator | None = None  # the evaluator that queries will meet
        self.size, self.width, self.cost = inner.size, inner.width, inner.cost + PASS
        self.is_linear = inner.is_linear

    @classmethod
    def of(cls, inner: KernelEvaluator, X: Samples, rule: Rule) -> "RescaledEvaluator":
        return cls(inner, rule(inner, X), rule)

    def for_queries(self, X: Samples) -> "RescaledEvaluator":
        queries = self.of(self.inner.for_queries(X), X, self.rule)
        queries.columns = self
        return queries

    def fill(self, rows: Indices, other: Self, cols: Indices, out: Array, at: int) -> None:
        target = out[: cols.size, at : at + rows.size]
        self.inner.fill(rows, other.inner, cols, out, at)
        target *= self.scales[rows]
        target *= other.scales[cols, None]

    def apply(self, rows: Indices, other: Self, cols: Indices, dual_coef: DualCoef) -> Floats:
        starts = dual_coef.starts
        used = slice(starts[0], starts[-1])
        values = dual_coef.values[used] * np.repeat(other.scales[cols], np.diff(starts))
        scaled = DualCoef(starts - starts[0], dual_coef.functions[used], values, dual_coef.total)
        return self.inner.apply(rows, other.inner, cols, scaled) * self.scales[rows]

    def uses_primal_weights(self, dual_coef: DualCoef) -> bool:
        return self.inner.uses_primal_weights(dual_coef)

    def _diagonal(self) -> Floats:
        return self.scales * self.inner.diagonal * self.scales

    @cached_property
    def typical_error(self) -> float:
        float32 = self.inner.float32
        return 0.0 if float32 is None else float(np.median(float32.error))

    def _make_float32(self) -> KernelEvaluator | None:
        typical, float32 = (self.columns or self).typical_error, self.inner.float32
        if float32 is None or typical == 0:
            return None
        in_float64_tiles = SumEvaluator.of(float32)
        single = RescaledEvaluator(in_float64_tiles, self.scales, self.rule)
        # s_i s_j e_i <= (t s_j^2 + (s_i e_i)^2 / t) / 2 for any t > 0, and is tight at t = e_i.
        with np.errstate(over="ignore"):
            single.error = (typical + float32.error**2 / typical) * self.scales**2 / 2
        # Points of very unlike sizes loosen the bound.
        return single if single.error.max() < 1e-2 else None

"""Kernels that are made of others: combined, rescaled, or on converted points.

Their float32 copies combine float32 parts in float64. Rounding the result to float32 would make a value
in a block differ from the same value in `apply`, and the solver's bound needs them to be equal.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from mercer._evaluators.base import TILE, KernelEvaluator
from mercer._loops.on_demand import RowSource
from mercer._loops.points import DualCoef
from mercer._loops.rows import ADD, MULTIPLY, REPLACE, merge
from mercer._loops.tiles import Transposed
from mercer._utils.arrays import (
    EPSILON,
    Array,
    Floats,
    Indices,
    Samples,
    aligned_empty,
    padded,
    spans,
    sums_by,
)
from mercer._utils.samples import count

PASS = 0.3  # nanoseconds per value, for one pass over a tile
# Returns the factors of samples, given them prepared and as they came.
Rule = Callable[[KernelEvaluator, Samples], Floats]


class ConstantEvaluator(KernelEvaluator):
    cost, is_linear = 0.1, True

    def __init__(self, value: float, size: int) -> None:
        self.value, self.size = value, size

    def for_queries(self, X: Samples) -> "ConstantEvaluator":
        return ConstantEvaluator(self.value, count(X))

    def fill(self, rows: Indices, other: Self, cols: Indices, out: Array, at: int) -> None:
        out[: cols.size, at : at + rows.size] = self.value

    def apply(self, rows: Indices, other: Self, cols: Indices, dual_coef: DualCoef) -> Floats:
        used = slice(dual_coef.starts[0], dual_coef.starts[-1])
        totals = sums_by(dual_coef.functions[used], dual_coef.values[used], dual_coef.total)
        return np.repeat(self.value * totals[:, None], rows.size, axis=1)

    def uses_primal_weights(self, dual_coef: DualCoef) -> bool:
        return True

    def _diagonal(self) -> Floats:
        return np.full(self.size, self.value)


class _Composite(KernelEvaluator):
    """Several evaluators of the same points, whose tiles are merged."""

    _how: int

    def __init__(self, parts: Sequence[KernelEvaluator], factors: Sequence[float]) -> None:
        self.parts, self.factors = list(parts), list(factors)
        self.column_parts = self.parts  # those of the evaluator that these rows will meet
        self.size, self.width = parts[0].size, sum(part.width for part in parts)
        self.cost = sum(part.cost for part in parts)

    def for_queries(self, X: Samples) -> Self:
        return self._with([part.for_queries(X) for part in self.parts])

    def fill(self, rows: Indices, other: Self, cols: Indices, out: Array, at: int) -> None:
        room = min(cols.size, TILE) * min(padded(rows.size), TILE // 4)
        buffer = aligned_empty((room,), np.float64)  # small, so that it stays in the cache
        for band in spans(rows.size, TILE // 4):
            members = rows[band]
            for span in spans(cols.size, TILE):
                shape, how = (span.stop - span.start, padded(members.size)), REPLACE
                for mine, theirs, factor in zip(self.parts, other.parts, self.factors, strict=True):
                    tile = buffer.view(mine.dtype)[: math.prod(shape)].reshape(shape)
                    mine.fill(members, theirs, cols[span], tile, 0)
                    merge(how, factor, tile, members.size, out[span], at + band.start)
                    how = self._how

    def against(self, other: Self) -> Floats:
        parts = zip(self.parts, other.parts, self.factors, strict=True)
        blocks = [factor * mine.against(theirs) for mine, theirs, factor in parts]
        return np.asarray(sum(blocks) if self._how == ADD else math.prod(blocks))

    def _with(self, parts: list[KernelEvaluator]) -> Self:
        other = type(self)(parts, self.factors)
        other.column_parts = self.column_parts
        return other


class SumEvaluator(_Composite):
    """sum_p factor_p K_p(x, z)"""

    _how = ADD

    def __init__(self, parts: Sequence[KernelEvaluator], factors: Sequence[float]) -> None:
        super().__init__(parts, factors)
        self.is_linear = all(part.is_linear for part in parts)

    @classmethod
    def of(cls, *parts: KernelEvaluator, factor: float = 1.0) -> "SumEvaluator":
        """Return factor * sum(parts), with sums inside it opened so that each tile is merged once."""
        terms: list[tuple[KernelEvaluator, float]] = []
        for part in parts:
            if isinstance(part, SumEvaluator):
                terms += zip(part.parts, part.factors, strict=True)
            else:
                terms.append((part, 1.0))
        return cls([part for part, _ in terms], [factor * own for _, own in terms])

    def apply(self, rows: Indices, other: Self, cols: Indices, dual_coef: DualCoef) -> Floats:
        out = np.zeros((dual_coef.total, rows.size))
        for mine, theirs, factor in zip(self.parts, other.parts, self.factors, strict=True):
            out += factor * mine.apply(rows, theirs, cols, dual_coef)
        return out

    def uses_primal_weights(self, dual_coef: DualCoef) -> bool:
        return all(part.uses_primal_weights(dual_coef) for part in self.parts)

    def _diagonal(self) -> Floats:
        return np.asarray(np.dot(self.factors, [part.diagonal for part in self.parts]))

    def _make_float32(self) -> KernelEvaluator | None:
        """Use float32 for the parts that have it."""
        singles, errors = [], []
        for part, columns in zip(self.parts, self.column_parts, strict=True):
            # Rows and columns must agree on which parts are float32, and the columns decide.
            if (own := part if columns.float32 is None else part.float32) is None:
                return None
            singles.append(own)
            errors.append(np.zeros(self.size) if own is part else own.error)
        if singles == self.parts:
            return None
        single = self._with(singles)
        single.error = np.dot(self.factors, errors) + 4 * EPSILON * np.abs(self.diagonal)
        return single


class ProductEvaluator(_Composite):
    """K_1(x, z) K_2(x, z)"""

    _how = MULTIPLY

    def __init__(self, parts: Sequence[KernelEvaluator], factors: Sequence[float]) -> None:
        super().__init__(parts, factors)
        self.cost += 2 * PASS

    def _diagonal(self) -> Floats:
        return self.parts[0].diagonal * self.parts[1].diagonal


class PowerEvaluator(KernelEvaluator):
    """K(x, z)^exponent"""

    def __init__(self, inner: KernelEvaluator, exponent: int) -> None:
        self.inner, self.exponent = inner, exponent
        self.size, self.width = inner.size, inner.width
        self.cost = inner.cost + PASS * (1 + exponent.bit_length())

    def for_queries(self, X: Samples) -> "PowerEvaluator":
        return PowerEvaluator(self.inner.for_queries(X), self.exponent)

    def fill(self, rows: Indices, other: Self, cols: Indices, out: Array, at: int) -> None:
        self.inner.fill(rows, other.inner, cols, out, at)
        for span in spans(cols.size, TILE * TILE // 8 // rows.size + 1):
            self._raise(out[span, at : at + rows.size])

    def against(self, other: Self) -> Floats:
        return self._raise(self.inner.against(other.inner))

    def _diagonal(self) -> Floats:
        return self._raise(self.inner.diagonal.copy())

    def _raise(self, values: Floats) -> Floats:
        """Raise in place by repeated squaring, which is many times faster than pow."""
        base = values.copy()
        if self.exponent == 0:
            values[:] = 1
        with np.errstate(over="ignore"):
            for bit in f"{self.exponent:b}"[1:]:
                values *= values
                if bit == "1":
                    values *= base
        return values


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

    @property
    def rounded(self) -> KernelEvaluator | None:
        return self.inner.rounded

    @property
    def quantised(self) -> KernelEvaluator | None:
        return self.inner.quantised

    def against(self, other: Self) -> Floats:
        return self.inner.against(other.inner)

    def row_source(self) -> RowSource | None:
        return self.inner.row_source()

    def _diagonal(self) -> Floats:
        return self.inner.diagonal

    def _make_float32(self) -> KernelEvaluator | None:
        return self.inner.float32  # the copy is never asked to convert anything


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

    def against(self, other: Self) -> Floats:
        return self.scales[:, None] * self.inner.against(other.inner) * other.scales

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

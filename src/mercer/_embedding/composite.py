"""Sums, products and powers of kernels.

Their rough twins combine float32 parts in float64. Rounding the result to float32 would make a value
in a block differ from the same value in `apply`, and the solver's bound needs them to be equal.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from mercer._arrays import (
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
from mercer._embedding.base import TILE, Embedding
from mercer._embedding.compiled import LARGEST_VALUE, too_large
from mercer._loops.merging import ADD, MULTIPLY, REPLACE, merge
from mercer._loops.points import Weights
from mercer._samples import count

PASS = 0.3  # nanoseconds per value, for one pass over a tile


def within_limit(embedding: Embedding, owner: object) -> Embedding:
    """Refuse points whose kernel values would overflow the solver."""
    with np.errstate(over="ignore", invalid="ignore"):
        largest = np.abs(embedding.diagonal).max(initial=0)
    if not largest <= LARGEST_VALUE:
        raise too_large(owner, np.log10(largest))
    return embedding


class ConstantEmbedding(Embedding):
    cost, has_normal = 0.1, True

    def __init__(self, value: float, size: int) -> None:
        self.value, self.peak, self.size = value, value, size

    def like(self, X: Samples) -> "ConstantEmbedding":
        return ConstantEmbedding(self.value, count(X))

    def fill(self, rows: Indices, other: Embedding, cols: Indices, out: Array, at: int) -> None:
        out[: cols.size, at : at + rows.size] = self.value

    def apply(self, rows: Indices, other: Embedding, cols: Indices, weights: Weights) -> Floats:
        used = slice(weights.starts[0], weights.starts[-1])
        totals = sums_by(weights.functions[used], weights.values[used], weights.total)
        return np.repeat(self.value * totals[:, None], rows.size, axis=1)

    def folds(self, weights: Weights) -> bool:
        return True

    def _diagonal(self) -> Floats:
        return np.full(self.size, self.value)


class _Composite(Embedding):
    """Several embeddings of the same points, whose tiles are merged."""

    _how: int

    def __init__(self, parts: Sequence[Embedding], factors: Sequence[float]) -> None:
        self.parts, self.factors = list(parts), list(factors)
        self.models = self.parts  # the parts of the columns' embedding
        self.size, self.width = parts[0].size, sum(part.width for part in parts)
        self.cost = sum(part.cost for part in parts)

    def like(self, X: Samples) -> Self:
        return self._with([part.like(X) for part in self.parts])

    def fill(self, rows: Indices, other: Embedding, cols: Indices, out: Array, at: int) -> None:
        assert isinstance(other, _Composite)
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

    def _with(self, parts: list[Embedding]) -> Self:
        other = type(self)(parts, self.factors)
        other.models = self.models
        return other

    def _rough_parts(self) -> tuple[Self, list[Floats]] | None:
        """Return a copy with the parts' twins in place of those that have one, and their errors."""
        twins, errors = [], []
        for part, model in zip(self.parts, self.models, strict=True):
            # Rows and columns must agree on which parts are rough, and the columns decide.
            if (twin := part if model.rough is None else part.rough) is None:
                return None
            twins.append(twin)
            errors.append(np.zeros(self.size) if twin is part else twin.error)
        return None if twins == self.parts else (self._with(twins), errors)


class SumEmbedding(_Composite):
    """sum_p factor_p K_p(x, z)"""

    _how = ADD

    def __init__(self, parts: Sequence[Embedding], factors: Sequence[float]) -> None:
        super().__init__(parts, factors)
        self.has_normal = all(part.has_normal for part in parts)
        self.peak = sum(factor * part.peak for part, factor in zip(parts, factors, strict=True))

    @classmethod
    def of(cls, *parts: Embedding, factor: float = 1.0) -> "SumEmbedding":
        """Return factor * sum(parts), with sums inside it opened so that each tile is merged once."""
        terms: list[tuple[Embedding, float]] = []
        for part in parts:
            inner = isinstance(part, SumEmbedding) and zip(part.parts, part.factors, strict=True)
            terms += inner or [(part, 1.0)]
        return cls([part for part, _ in terms], [factor * own for _, own in terms])

    def apply(self, rows: Indices, other: Embedding, cols: Indices, weights: Weights) -> Floats:
        assert isinstance(other, SumEmbedding)
        out = np.zeros((weights.total, rows.size))
        for mine, theirs, factor in zip(self.parts, other.parts, self.factors, strict=True):
            merge(ADD, factor, mine.apply(rows, theirs, cols, weights), rows.size, out, 0)
        return out

    def folds(self, weights: Weights) -> bool:
        return all(part.folds(weights) for part in self.parts)

    def _diagonal(self) -> Floats:
        return np.asarray(np.dot(self.factors, [part.diagonal for part in self.parts]))

    def _rough(self) -> Embedding | None:
        if (rough := self._rough_parts()) is None:
            return None
        twin, errors = rough
        twin.error = np.dot(self.factors, errors) + 4 * EPSILON * np.abs(self.diagonal)
        return twin


class ProductEmbedding(_Composite):
    """K_1(x, z) K_2(x, z)"""

    _how = MULTIPLY

    def __init__(self, parts: Sequence[Embedding], factors: Sequence[float] = (1.0, 1.0)) -> None:
        super().__init__(parts, factors)
        self.cost += 2 * PASS
        self.peak = parts[0].peak * parts[1].peak

    def _diagonal(self) -> Floats:
        return self.parts[0].diagonal * self.parts[1].diagonal

    def _rough(self) -> Embedding | None:
        if not math.isfinite(self.peak) or (rough := self._rough_parts()) is None:
            return None
        twin, (first, second) = rough
        # (a + d)(b + e) - ab = bd + ae + de, and (d_i + d_j)(e_i + e_j) <= the sum of four squares.
        twin.error = self.parts[1].peak * first + self.parts[0].peak * second + first**2 + second**2
        return twin


class PowerEmbedding(Embedding):
    """K(x, z)^exponent"""

    def __init__(self, inner: Embedding, exponent: int) -> None:
        self.inner, self.exponent = inner, exponent
        self.size, self.width = inner.size, inner.width
        self.cost = inner.cost + PASS * (1 + exponent.bit_length())
        self.peak = 1.0 if inner.peak <= 1 else np.inf

    def like(self, X: Samples) -> "PowerEmbedding":
        return PowerEmbedding(self.inner.like(X), self.exponent)

    def fill(self, rows: Indices, other: Embedding, cols: Indices, out: Array, at: int) -> None:
        assert isinstance(other, PowerEmbedding)
        self.inner.fill(rows, other.inner, cols, out, at)
        for span in spans(cols.size, TILE * TILE // 8 // rows.size + 1):
            self._raise(out[span, at : at + rows.size])

    def _diagonal(self) -> Floats:
        return self._raise(self.inner.diagonal.copy())

    def _rough(self) -> Embedding | None:
        rough = self.inner.rough
        if rough is None or self.inner.peak > 1 or self.exponent * rough.error.max() > 1:
            return None
        twin = PowerEmbedding(SumEmbedding.of(rough), self.exponent)  # float64 tiles
        # For |a| <= 1 the error is at most (1 + e_i + e_j)^n - 1, which is convex in the sum.
        twin.error = np.expm1(2 * self.exponent * rough.error) / 2
        return twin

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

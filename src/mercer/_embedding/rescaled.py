"""A kernel times a factor for each of its two points."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from mercer._arrays import Array, Floats, Indices, Samples
from mercer._embedding.base import Embedding
from mercer._embedding.composite import PASS, SumEmbedding
from mercer._loops.points import Weights

Rule = Callable[[Embedding, Samples], Floats]  # gives the factors of samples, embedded and as given


class RescaledEmbedding(Embedding):
    """s(x) K(x, z) s(z), with s >= 0."""

    def __init__(
        self, inner: Embedding, scales: Floats, rule: Rule, model: "RescaledEmbedding | None" = None
    ) -> None:
        self.inner, self.scales, self.rule = inner, scales, rule
        self.model = model  # the columns' embedding, if that is another one
        self.size, self.width, self.cost = inner.size, inner.width, inner.cost + PASS
        self.has_normal = inner.has_normal

    @classmethod
    def of(cls, inner: Embedding, X: Samples, rule: Rule) -> "RescaledEmbedding":
        return cls(inner, rule(inner, X), rule)

    def like(self, X: Samples) -> "RescaledEmbedding":
        inner = self.inner.like(X)
        return RescaledEmbedding(inner, self.rule(inner, X), self.rule, self)

    def fill(self, rows: Indices, other: Embedding, cols: Indices, out: Array, at: int) -> None:
        assert isinstance(other, RescaledEmbedding)
        target = out[: cols.size, at : at + rows.size]
        self.inner.fill(rows, other.inner, cols, out, at)
        target *= self.scales[rows]
        target *= other.scales[cols, None]

    def apply(self, rows: Indices, other: Embedding, cols: Indices, weights: Weights) -> Floats:
        assert isinstance(other, RescaledEmbedding)
        starts = weights.starts
        used = slice(starts[0], starts[-1])
        values = weights.values[used] * np.repeat(other.scales[cols], np.diff(starts))
        scaled = Weights(starts - starts[0], weights.functions[used], values, weights.total)
        return self.inner.apply(rows, other.inner, cols, scaled) * self.scales[rows]

    def folds(self, weights: Weights) -> bool:
        return self.inner.folds(weights)

    def _diagonal(self) -> Floats:
        return self.scales * self.inner.diagonal * self.scales

    @cached_property
    def _typical_error(self) -> float:
        rough = self.inner.rough
        return 0.0 if rough is None else float(np.median(rough.error))

    def _rough(self) -> Embedding | None:
        typical, rough = (self.model or self)._typical_error, self.inner.rough
        if rough is None or typical == 0:
            return None
        twin = RescaledEmbedding(SumEmbedding.of(rough), self.scales, self.rule)  # float64 tiles
        # s_i s_j e_i <= (t s_j^2 + (s_i e_i)^2 / t) / 2 for any t > 0, and is tight at t = e_i.
        with np.errstate(over="ignore"):
            twin.error = (typical + rough.error**2 / typical) * self.scales**2 / 2
        return twin if twin.error.max() < 1e-2 else None  # points of very unlike sizes loosen it

"""Points under a learnt kernel, as the coordinates that `mercer._loops.learned` describes."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.rounding import ROUNDING
from mercer._loops.learned import Form, fill_learned
from mercer._loops.target import LANE_BYTES
from mercer._loops.tiles import FLOAT32_SUM
from mercer._utils.arrays import Array, Floats, Indices, Samples, in_vectors


def panels_of(points: Array) -> Array:
    return in_vectors(points, LANE_BYTES // points.itemsize, len(points))


class LearnedEvaluator(KernelEvaluator):
    def __init__(self, form: Form, read: Callable[[Samples], Floats], points: Array) -> None:
        self.form, self.read, self.points = form, read, points
        (self.size, self.width), self.dtype = points.shape, points.dtype.type
        self.cost = (0.4 + 0.004 * self.width) * points.itemsize

    def for_queries(self, X: Samples) -> "LearnedEvaluator":
        return LearnedEvaluator(self.form, self.read, self.read(X))

    def fill(self, rows: Indices, other: Self, cols: Indices, out: Array, at: int) -> None:
        fill_learned(self.form, panels_of(self.points[rows]), other.points, cols, out, at)

    def against(self, other: Self) -> Floats:
        out = np.empty((self.size, len(other.panels) * other.panels.shape[2]))
        fill_learned(self.form, other.panels, self.points, np.arange(self.size), out, 0)
        return out[:, : other.size]

    @cached_property
    def panels(self) -> Array:
        return panels_of(self.points)

    def _diagonal(self) -> Floats:
        return np.full(self.size, self.form.rough + self.form.smooth)

    def _make_float32(self) -> "LearnedEvaluator | None":
        shapes, trends, levels, rough, smooth, rate = self.form
        sizes = np.abs(self.points[:, : shapes + trends + levels]).sum(axis=1)
        in_range = 1e-12 < rough + smooth < 1e12 and rate * sizes.max(initial=0) < 1e12
        if self.dtype != np.float64 or not in_range:
            return None
        single = LearnedEvaluator(self.form, self.read, self.points.astype(np.float32))
        # Rounding the coordinates moves D by their sizes, and Q by 2 sqrt(Q) times them. A sum of L
        # terms adds L roundings of itself. Both t exp(-t) and sqrt(t) exp(-t) stay below a half.
        roundings = max(rate, 1) * sizes + self.width / 4 + 8
        single.error = 1.01 * (rough + smooth) * (ROUNDING * roundings + FLOAT32_SUM / 2)
        return single

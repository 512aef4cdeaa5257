"""Functions of the form f(x) = sum_i coef_i K(point_i, x) + intercept."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mercer._arrays import PADDING, Array, Floats, Indices, Samples, padded, spans, sums_by
from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.compiled import MANY_FUNCTIONS
from mercer._evaluators.tiling import product
from mercer._loops.points import DualCoef
from mercer._samples import count, take
from mercer._threads import ALONE, Threads, threads_for
from mercer.kernels import Kernel
from mercer.kernels._base import evaluator_for

CHUNK_BYTES = 2**22  # of the samples and the values that one task holds
LARGEST_CHUNK = 2**24  # bytes of values, even where that leaves less than a vector of rows
CHUNK_WORK = 2e6  # nanoseconds, at the least, so that a chunk's own overhead does not show
FLOAT32_FROM = 2e5  # nanoseconds; less work than this is not worth a second pass
LARGEST_ERROR = 0.3  # beside a margin of 1; beyond, most rows would be computed twice

# Takes (functions, rows) values and a bound on their error. Returns each row's class, or -1 where
# the error leaves it open.
Rule = Callable[[Floats, Floats | None], Indices]


@dataclass(frozen=True, eq=False)
class Expansion:
    """Several functions on shared points, so that each kernel value is computed once for all."""

    kernel: Kernel
    points: Samples
    dual_coef: DualCoef
    intercepts: Floats
    device: str = "cpu"  # never stored, so that a model opens on a machine without one

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Only release 0.1.0's pickles hold an expansion."""
        starts, functions, values, total = state["weights"]
        dual_coef = DualCoef(np.array(starts), np.array(functions), np.array(values), total)
        Expansion.__init__(self, state["kernel"], state["points"], dual_coef, state["offsets"])

    def matrix(self) -> Any:
        """Return the sparse (functions, points) coefficients."""
        starts, functions, values, total = self.dual_coef
        return sparse.csc_array((values, functions, starts), (total, starts.size - 1))

    def values(self, X: Samples, n_jobs: int | None, finish: Callable[[Floats], Array]) -> Array:
        """Return `finish` of the (functions, rows) values, which puts the rows first."""

        def evaluate(query: KernelEvaluator, threads: Threads) -> Array:
            return finish(self._exact(query, np.arange(query.size), threads))

        return self._stream(X, n_jobs, evaluate)

    def decide(self, X: Samples, n_jobs: int | None, rule: Rule) -> Indices:
        """Return the classes that the float64 values give, computing those only where needed."""

        def evaluate(query: KernelEvaluator, threads: Threads) -> Indices:
            if (float32 := self._in_float32(query, threads)) is None:
                return rule(self._exact(query, np.arange(query.size), threads), None)
            classes = rule(*float32)
            if (rows := np.flatnonzero(classes < 0)).size:
                classes[rows] = rule(self._exact(query, rows, threads), None)
            return classes

        return self._stream(X, n_jobs, evaluate)

    @cached_property
    def _evaluator(self) -> KernelEvaluator:
        return evaluator_for(self.kernel, self.points, self.device)

    @cached_property
    def _terms(self) -> tuple[Indices, DualCoef]:
        """The points and their coefficients, in the order in which they are summed.

        Class by class, the partial sums would grow large and then cancel, at the cost of two digits.
        So the points go in short runs, scattered by the golden ratio.
        """
        starts, functions, values, total = self.dual_coef
        if self._has_short_sums:
            return np.arange(starts.size - 1), self.dual_coef
        cols = np.argsort(np.arange(starts.size - 1) // 8 * 0.6180339887 % 1, kind="stable")
        lengths = np.diff(starts)[cols]
        ends = np.concatenate([[0], np.cumsum(lengths)])
        entries = np.arange(values.size) + np.repeat(starts[cols] - ends[:-1], lengths)
        return cols, DualCoef(ends, functions[entries], values[entries], total)

    @property
    def _has_short_sums(self) -> bool:
        """Whether there are very many functions with few terms each, as with hundreds of classes."""
        return self.dual_coef.total > MANY_FUNCTIONS

    @cached_property
    def _error_terms(self) -> tuple[Floats, Floats] | None:
        """Return (a, b): function f is within a[f] * error(x) + b[f] of its float32 value."""
        if self._has_short_sums or (float32 := self._evaluator.float32) is None:
            return None
        starts, functions, values, total = self.dual_coef
        sizes = sums_by(functions, np.abs(values), total)
        errors = sums_by(
            functions, np.abs(values) * np.repeat(float32.error, np.diff(starts)), total
        )
        return (sizes, errors) if 2 * np.median(errors) < LARGEST_ERROR else None

    def _stream(
        self, X: Samples, n_jobs: int | None, evaluate: Callable[[KernelEvaluator, Threads], Array]
    ) -> Array:
        size, evaluator = count(X), self._evaluator
        if size <= PADDING and size * self._row_work < FLOAT32_FROM:
            return evaluate(evaluator.for_queries(X), ALONE)
        width = X.shape[1] if isinstance(X, np.ndarray) and X.ndim == 2 else evaluator.width
        held = CHUNK_BYTES // (8 * (width + 2 * self.dual_coef.total))
        worthwhile = CHUNK_WORK / (self._row_work + 1)
        rows = padded(int(max(min(held, max(size / 8, worthwhile)), 1)))
        parts = spans(size, min(rows, max(LARGEST_CHUNK // (8 * self.dual_coef.total), 1)))
        with threads_for(n_jobs) as threads:
            results = threads.map(
                lambda part: evaluate(evaluator.for_queries(take(X, part)), threads), parts
            )
        return np.concatenate(results)

    @cached_property
    def _row_work(self) -> float:
        columns = 8 if self._evaluator.uses_primal_weights(self.dual_coef) else self._evaluator.size
        return columns * self._evaluator.cost + self.dual_coef.total

    def _exact(self, query: KernelEvaluator, rows: Indices, threads: Threads) -> Floats:
        values = product(query, rows, self._evaluator, *self._terms, threads)
        values += self.intercepts[:, None]
        if not np.isfinite(values).all():
            raise ValueError(
                f"{self.kernel} overflows on these samples. Scale them as in training."
            )
        return values

    def _in_float32(self, query: KernelEvaluator, threads: Threads) -> tuple[Floats, Floats] | None:
        if query.size * self._row_work < FLOAT32_FROM or self._error_terms is None:
            return None
        left, right = query.float32, self._evaluator.float32
        if left is None or right is None:
            return None
        values = product(left, np.arange(left.size), right, *self._terms, threads)
        values += self.intercepts[:, None]
        sizes, errors = self._error_terms
        return values, sizes[:, None] * left.error + errors[:, None]

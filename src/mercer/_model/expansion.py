"""Functions of the form f(x) = sum_i coef_i K(point_i, x) + intercept."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mercer._evaluators.base import KernelEvaluator
from mercer._loops.points import DualCoef
from mercer._model.sums import Float32Sums, Sums
from mercer._utils.arrays import PADDING, Array, Floats, Indices, Samples, padded, spans
from mercer._utils.samples import count, take
from mercer._utils.threads import ALONE, Threads, threads_for
from mercer.kernels import Kernel
from mercer.kernels._base import evaluator_for

CHUNK_BYTES = 2**22  # of the samples and the values that one task holds
LARGEST_CHUNK = 2**24  # bytes of values, even where that leaves less than a vector of rows
CHUNK_WORK = 2e6  # nanoseconds, at the least, so that a chunk's own overhead does not show
FLOAT32_FROM = 2e5  # nanoseconds; less work than this is not worth a second pass
LOCAL_CHUNK_BYTES = 2**24  # the more rows a chunk has, the closer together are those of a tile

# Takes (functions, rows) values and a bound on their error. Returns each row's class, or its
# classes, with -1 where the error leaves one open.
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
            if (rows := np.flatnonzero((classes < 0).reshape(query.size, -1).any(axis=1))).size:
                classes[rows] = rule(self._exact(query, rows, threads), None)
            return classes

        return self._stream(X, n_jobs, evaluate)

    @cached_property
    def _evaluator(self) -> KernelEvaluator:
        return evaluator_for(self.kernel, self.points, self.device)

    @cached_property
    def _sums(self) -> Sums:
        return Sums(self._evaluator, self.dual_coef)

    @cached_property
    def _float32(self) -> Float32Sums | None:
        return Float32Sums.of(self._evaluator, self.dual_coef)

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
        if (evaluator.float32 or evaluator).local is not None:
            rows = padded(max(min(held * LOCAL_CHUNK_BYTES // CHUNK_BYTES, size // 2 + 1), 1))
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
        values = self._sums.exact(query, rows, self.intercepts, threads)
        if not np.isfinite(values).all():
            raise ValueError(
                f"{self.kernel} overflows on these samples. Scale them as in training."
            )
        return values

    def _in_float32(self, query: KernelEvaluator, threads: Threads) -> tuple[Floats, Floats] | None:
        if query.size * self._row_work < FLOAT32_FROM or self._float32 is None:
            return None
        if query.float32 is None:
            return None
        sums, error_bound = self._float32.at(query.float32, threads)
        sums += self.intercepts[:, None]
        return sums, error_bound

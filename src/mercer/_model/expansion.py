"""Evaluate f(x) = sum_i coef_i K(point_i, x) + intercept: in float64, or in float32 with a bound."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.nearest import FEW_ROWS, largest_likeness
from mercer._loops.points import DualCoef
from mercer._model.sums import RoughSums, Sums
from mercer._utils.arrays import PADDING, Array, Floats, Indices, Samples, padded, spans
from mercer._utils.samples import count, take
from mercer._utils.threads import ALONE, Threads, threads_for
from mercer.kernels import Kernel
from mercer.kernels._base import evaluator_for

CHUNK_BYTES = 2**22  # of the samples and the values that one task holds
LARGEST_CHUNK = 2**24  # bytes of values, even where that leaves less than a vector of rows
CHUNK_WORK = 2e6  # nanoseconds, at the least, so that a chunk's own overhead does not show
FLOAT32_FROM = 2e5  # nanoseconds; less work than this is not worth a second pass
ALONE_WORK = 1e8  # nanoseconds for a few rows: too short to need interrupting
LOCAL_CHUNK_BYTES = 2**24  # the more rows a chunk has, the closer together are those of a tile

# Takes (functions, rows) values and a bound on their error. Returns each row's class, or its
# classes, with -1 where the error leaves one open.
Rule = Callable[[Floats, Floats | None], Indices]
Step = Callable[[KernelEvaluator, Threads], Array]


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
        is_few = count(X) <= FEW_ROWS

        def evaluate(query: KernelEvaluator, threads: Threads) -> Array:
            if is_few:
                return finish(finite(self._sums.row_by_row(query, self.intercepts), self.kernel))
            return finish(self._exact(query, threads))

        return self._stream(X, n_jobs, evaluate, self.dual_coef.total)

    def decide(self, X: Samples, n_jobs: int | None, rule: Rule, in_pairs: bool = False) -> Indices:
        """Return the classes that the float64 values give, computing those only where needed.

        `in_pairs` says that the functions are those of all pairs of classes, and that they vote.
        """
        if (classes := self._clear_classes(X, n_jobs, rule, in_pairs)) is None:
            return self.values(X, n_jobs, lambda values: rule(values, None))
        if classes.min() < 0:
            rows = np.flatnonzero((classes < 0).reshape(len(classes), -1).any(axis=1))
            classes[rows] = self.values(take(X, rows), n_jobs, lambda values: rule(values, None))
        return classes

    def familiarity(self, X: Samples, n_jobs: int | None, cols: Indices) -> Floats:
        """Return each row's likeness to the nearest of these points."""

        def evaluate(query: KernelEvaluator, threads: Threads) -> Floats:
            return finite(largest_likeness(query, self._evaluator, cols, threads), self.kernel)

        return self._stream(X, n_jobs, evaluate, 1)

    def _clear_classes(
        self, X: Samples, n_jobs: int | None, rule: Rule, in_pairs: bool
    ) -> Indices | None:
        """Return the classes that some shortcut proves, with -1 for the rest."""
        size, intercepts = count(X), self.intercepts
        if in_pairs and (size <= FEW_ROWS or self._sums.weights is not None):
            return self._stream(
                X, n_jobs, lambda query, _: self._sums.undefeated(query, intercepts), 1
            )
        is_slight = size <= FEW_ROWS or size * self._row_work < FLOAT32_FROM
        if is_slight or (rough := self._rough) is None:
            return None
        if in_pairs and rough.suits_few_pairs:
            by_few_pairs = partial(rough.undefeated, intercepts)
            return self._stream(X, n_jobs, by_few_pairs, self._evaluator.size // 4 + 1)

        def by_all_values(query: KernelEvaluator, threads: Threads) -> Indices:
            if (found := rough.at(query, threads)) is None:
                return rule(self._exact(query, threads), None)
            sums, error_bound = found
            sums += intercepts[:, None]
            return rule(sums, error_bound)

        return self._stream(X, n_jobs, by_all_values, self.dual_coef.total)

    @cached_property
    def _evaluator(self) -> KernelEvaluator:
        return evaluator_for(self.kernel, self.points, self.device)

    @cached_property
    def _sums(self) -> Sums:
        return Sums(self._evaluator, self.dual_coef)

    @cached_property
    def _rough(self) -> RoughSums | None:
        return RoughSums.of(self._evaluator, self.dual_coef)

    def _stream(self, X: Samples, n_jobs: int | None, evaluate: Step, functions: int) -> Array:
        """Evaluate some rows at a time, each of which needs room for so many values."""
        size, evaluator = count(X), self._evaluator
        alone = ALONE_WORK if size <= FEW_ROWS else FLOAT32_FROM if size <= PADDING else 0
        if size * self._row_work < alone:
            return evaluate(evaluator.for_queries(X), ALONE)
        width = X.shape[1] if isinstance(X, np.ndarray) and X.ndim == 2 else evaluator.width
        held = CHUNK_BYTES // (8 * (width + 2 * functions))
        worthwhile = CHUNK_WORK / (self._row_work + 1)
        rows = padded(int(max(min(held, max(size / 8, worthwhile)), 1)))
        if evaluator.locality is not None and (evaluator.float32 or evaluator).local is not None:
            rows = padded(max(min(held * LOCAL_CHUNK_BYTES // CHUNK_BYTES, size // 2 + 1), 1))
        parts = spans(size, min(rows, max(LARGEST_CHUNK // (8 * functions), 1)))
        with threads_for(n_jobs) as threads:
            results = threads.map(
                lambda part: evaluate(evaluator.for_queries(take(X, part)), threads), parts
            )
        return np.concatenate(results)

    @cached_property
    def _row_work(self) -> float:
        columns = self._evaluator.size if self._sums.weights is None else 8 + self.dual_coef.total
        return columns * self._evaluator.cost + self.dual_coef.total

    def _exact(self, query: KernelEvaluator, threads: Threads) -> Floats:
        rows = np.arange(query.size)
        return finite(self._sums.exact(query, rows, self.intercepts, threads), self.kernel)


def finite(values: Floats, kernel: Kernel) -> Floats:
    if not np.isfinite(values).all():
        raise ValueError(f"{kernel} overflows on these samples. Scale them as in training.")
    return values

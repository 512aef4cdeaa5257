"""Evaluate f(x) = sum_i coef_i K(point_i, x) + intercept: in float64, or in float32 with a bound."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.compiled import MANY_FUNCTIONS
from mercer._evaluators.locality import FLOOR32, FLOOR64, Locality, OrderedColumns
from mercer._evaluators.tiling import local_product, product
from mercer._loops.lanes import LOWEST32
from mercer._loops.points import DualCoef, reordered
from mercer._utils.arrays import PADDING, Array, Floats, Indices, Samples, padded, spans, sums_by
from mercer._utils.samples import count, take
from mercer._utils.threads import ALONE, Threads, threads_for
from mercer.kernels import Kernel
from mercer.kernels._base import evaluator_for

CHUNK_BYTES = 2**22  # of the samples and the values that one task holds
LARGEST_CHUNK = 2**24  # bytes of values, even where that leaves less than a vector of rows
CHUNK_WORK = 2e6  # nanoseconds, at the least, so that a chunk's own overhead does not show
FLOAT32_FROM = 2e5  # nanoseconds; less work than this is not worth a second pass
LOCAL_CHUNK_BYTES = 2**24  # the more rows a chunk has, the closer together are those of a tile
KEPT_BITS = 20  # of a value, at the least, where negligible terms are skipped
# Bounds on float32's error, beside a margin of 1.
SMALL_ERROR = 0.03  # below, too few rows are left open to pay for a tighter bound
LARGEST_ERROR = 0.3  # beyond, most rows would be computed twice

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
    def _sums(self) -> "Sums":
        return Sums(self._evaluator, self.dual_coef)

    @cached_property
    def _float32(self) -> "_Float32Sums | None":
        return _Float32Sums.of(self._evaluator, self.dual_coef)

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
        return finite(self._sums.exact(query, rows, self.intercepts, threads), self.kernel)

    def _in_float32(self, query: KernelEvaluator, threads: Threads) -> tuple[Floats, Floats] | None:
        if query.size * self._row_work < FLOAT32_FROM or self._float32 is None:
            return None
        if query.float32 is None:
            return None
        sums, error_bound = self._float32.at(query.float32, threads)
        sums += self.intercepts[:, None]
        return sums, error_bound


def finite(values: Floats, kernel: Kernel) -> Floats:
    if not np.isfinite(values).all():
        raise ValueError(f"{kernel} overflows on these samples. Scale them as in training.")
    return values


class Sums:
    """The sums of an expansion's terms at other points."""

    def __init__(self, evaluator: KernelEvaluator, dual_coef: DualCoef) -> None:
        self.evaluator, self.dual_coef = evaluator, dual_coef
        # With hundreds of classes there are very many functions, with few terms each.
        self._short = dual_coef.total > MANY_FUNCTIONS
        self._local: Locality | None = None if self._short else evaluator.local
        self._sizes = sums_by(dual_coef.functions, np.abs(dual_coef.values), dual_coef.total)

    def at(self, query: KernelEvaluator, rows: Indices, threads: Threads) -> Floats:
        if self._local is None or query.locality is None:
            return product(query, rows, self.evaluator, *self._scattered, threads)
        left = query.locality
        return local_product(left, left.rows(rows), self._local, self._in_space, threads)

    def exact(
        self, query: KernelEvaluator, rows: Indices, intercepts: Floats, threads: Threads
    ) -> Floats:
        values = self.at(query, rows, threads)
        values += intercepts[:, None]
        if self._local is not None:
            # Far from all points, a function with no intercept is made of the terms that were skipped.
            lost = np.abs(values) < self._sizes[:, None] * 2 ** (FLOOR64 + KEPT_BITS)
            far = np.flatnonzero(lost.any(axis=0))
            values[:, far] = product(query, rows[far], self.evaluator, *self._scattered, threads)
            values[:, far] += intercepts[:, None]
        return values

    @cached_property
    def _scattered(self) -> tuple[Indices, DualCoef]:
        """The points and their coefficients, in the order in which they are summed.

        Class by class, the partial sums would grow large and then cancel, at the cost of two digits.
        So the points go in short runs, scattered by the golden ratio.
        """
        cols = np.arange(self.evaluator.size)
        if self._short:
            return cols, self.dual_coef
        cols = np.argsort(cols // 8 * 0.6180339887 % 1, kind="stable")
        return cols, reordered(self.dual_coef, cols)

    @cached_property
    def _in_space(self) -> OrderedColumns:
        assert self._local is not None
        return self._local.columns(np.arange(self.evaluator.size), self.dual_coef)


class _RelativeError:
    """A bound on float32's error in a sum, to which far points add nothing, unlike to sum |coef|.

    A value is within (e_x + e_j) K of the exact one, and e_x + e_j <= w_x w_j for w = sqrt(t + e^2 / t)
    and any t, by Cauchy and Schwarz. So the error is at most w_x times the *mass* sum_j w_j |coef_j| K,
    which is one more function of the same tiles.
    """

    def __init__(self, evaluator: KernelEvaluator, errors: Floats, sizes: Floats) -> None:
        """Take a float32 evaluator, and the error and |coef| of each point in the sum."""
        self._typical = float(np.average(errors, weights=sizes))
        self.mass_coef = self._weights(errors) * sizes
        self._floor = 2.0 ** (LOWEST32 if evaluator.local is None else FLOOR32)
        self._total, self._total_mass = sizes.sum(), self.mass_coef.sum()

    def bound(self, errors: Floats, mass: Floats) -> Floats:
        """Take the error of each x, and the float32 sum with `mass_coef` there."""
        relative = self._weights(errors) * (mass + self._floor * self._total_mass)
        return np.asarray(relative + self._floor * self._total)

    def _weights(self, errors: Floats) -> Floats:
        return np.asarray(np.sqrt(self._typical + errors**2 / self._typical))


class _Float32Sums(NamedTuple):
    """Function f is within sizes[f] * error(x) + errors[f] of its float32 value.

    Where that says too little, the sums have one more function: the mass of a `relative` bound.
    """

    sums: Sums
    sizes: Floats
    errors: Floats
    relative: _RelativeError | None

    @classmethod
    def of(cls, exact: KernelEvaluator, dual_coef: DualCoef) -> "_Float32Sums | None":
        """Return None where float32 would leave too many rows open."""
        starts, functions, values, total = dual_coef
        if total >= MANY_FUNCTIONS or (single := exact.float32) is None:
            return None
        sizes = np.abs(values)
        errors = sums_by(functions, sizes * np.repeat(single.error, np.diff(starts)), total)
        found = cls(Sums(single, dual_coef), sums_by(functions, sizes, total), errors, None)
        typical = 2 * np.median(errors)
        if single.error_is_relative and typical > SMALL_ERROR:
            largest = np.zeros(single.size)
            np.maximum.at(largest, np.repeat(np.arange(single.size), np.diff(starts)), sizes)
            relative = _RelativeError(single, single.error, largest)
            sums = Sums(single, _with_function(dual_coef, relative.mass_coef))
            some = np.arange(0, single.size, single.size // PADDING + 1)
            tighter = np.median(
                relative.bound(single.error[some], sums.at(single, some, ALONE)[-1])
            )
            if tighter < typical / 2:
                found, typical = found._replace(sums=sums, relative=relative), tighter
        return found if typical < LARGEST_ERROR else None

    def at(self, query: KernelEvaluator, threads: Threads) -> tuple[Floats, Floats]:
        """Return the (functions, rows) sums at a float32 evaluator's points, and their error bounds."""
        sums = self.sums.at(query, np.arange(query.size), threads)
        bound = self.sizes[:, None] * query.error + self.errors[:, None]
        if self.relative is None:
            return sums, bound
        return sums[:-1], np.minimum(bound, self.relative.bound(query.error, sums[-1]), out=bound)


def _with_function(dual_coef: DualCoef, coef: Floats) -> DualCoef:
    """Add a last function, which has a coefficient on every point."""
    starts, functions, values, total = dual_coef
    functions, values = np.insert(functions, starts[1:], total), np.insert(values, starts[1:], coef)
    return DualCoef(starts + np.arange(starts.size), functions, values, total + 1)

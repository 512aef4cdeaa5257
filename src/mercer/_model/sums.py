"""The sums of an expansion's terms at other points: in float64, or in less with a bound."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.compiled import MANY_FUNCTIONS, CompiledEvaluator
from mercer._evaluators.locality import FLOOR32, FLOOR64, Locality, OrderedColumns
from mercer._evaluators.tiling import fill_block, local_product, product
from mercer._loops.elementary import LOWEST32
from mercer._loops.few_rows import Pairs, undefeated
from mercer._loops.points import DualCoef, Points, dense_points, reordered, sparse_points
from mercer._utils.arrays import PADDING, Floats, Indices, aligned_empty, padded, sums_by
from mercer._utils.threads import ALONE, Threads

FEW_WEIGHTS = 2**24  # numbers, which any linear model may keep
MANY_PAIRS = 500  # of classes, from which summing a few of them a row at a time is the faster way
KEPT_BITS = 20  # of a value, at the least, where negligible terms are skipped
# Bounds on float32's error, beside a margin of 1.
SMALL_ERROR = 0.03  # below, too few rows are left open to pay for a tighter bound
LARGEST_ERROR = 0.3  # beyond, most rows would be computed twice


class Sums:
    """The sums of an expansion's terms at other points."""

    def __init__(self, evaluator: KernelEvaluator, dual_coef: DualCoef) -> None:
        self.evaluator, self.dual_coef = evaluator, dual_coef
        # With hundreds of classes there are very many functions, with few terms each.
        self._short = dual_coef.total > MANY_FUNCTIONS
        self._local: Locality | None = None if self._short else evaluator.local
        self._sizes = sums_by(dual_coef.functions, np.abs(dual_coef.values), dual_coef.total)

    def at(self, query: KernelEvaluator, rows: Indices, threads: Threads) -> Floats:
        if self.weights is not None:
            assert isinstance(query, CompiledEvaluator)
            return query.project(rows, self.weights)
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

    def row_by_row(self, query: KernelEvaluator, intercepts: Floats) -> Floats:
        """As `exact`, for a few rows, each of which takes a pass of its own over the points."""
        if self.weights is not None:
            return self.exact(query, np.arange(query.size), intercepts, ALONE)
        return np.asarray(self._by_function @ query.against(self.evaluator).T + intercepts[:, None])

    def undefeated(self, query: KernelEvaluator, intercepts: Floats) -> Indices:
        """Return each row's class that wins all of its pairs, or -1. For a linear model, or few rows."""
        if self.weights is not None:
            assert isinstance(query, CompiledEvaluator)
            rows = query.points
        elif np.isfinite(values := np.ascontiguousarray(query.against(self.evaluator))).all():
            rows = dense_points(values)
        else:
            return np.full(query.size, -1)
        none = np.zeros(intercepts.size)
        return _undefeated(self.functions, intercepts, none, none, rows, np.zeros(query.size))

    @cached_property
    def weights(self) -> Floats | None:
        """A linear model's (functions, features) weight vectors, unless they dwarf its points."""
        linear = self.evaluator
        if not (isinstance(linear, CompiledEvaluator) and linear.is_linear):
            return None
        size = self.dual_coef.total * linear.points.width
        is_small = size <= max(FEW_WEIGHTS, 8 * linear.points.values.size)
        return linear.primal_weights(*self._scattered) if is_small else None

    @cached_property
    def functions(self) -> Points:
        return (
            sparse_points(self._by_function) if self.weights is None else dense_points(self.weights)
        )

    @cached_property
    def _by_function(self) -> Any:
        """The (functions, points) coefficients, each row in the order in which it is summed."""
        cols, (starts, functions, values, total) = self._scattered
        turned = sparse.csc_array((values, functions, starts), (total, cols.size)).tocsr()
        return sparse.csr_array((turned.data, cols[turned.indices], turned.indptr), turned.shape)

    @cached_property
    def _scattered(self) -> tuple[Indices, DualCoef]:
        """The points and their coefficients, in the order in which they are summed.

        Class by class, the partial sums would grow large and then cancel, at the cost of two digits.
        So the points go in short runs, scattered by the golden ratio.
        """
        cols = np.arange(self.evaluator.size)
        if self._short or self.evaluator.dtype != np.float64:  # in order, their sums stay cached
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


class RoughSums(NamedTuple):
    """Function f is within sizes[f] * error(x) + errors[f] of its float32 value.

    Where that says too little, the sums have one more function: the mass of a `relative` bound.
    """

    sums: Sums
    sizes: Floats
    errors: Floats
    relative: _RelativeError | None
    quantised: bool = False

    @classmethod
    def of(cls, exact: KernelEvaluator, dual_coef: DualCoef) -> "RoughSums | None":
        """Return None where float32 would leave too many rows open."""
        if exact.is_linear:
            return None
        if exact.quantised and (found := cls._with(exact.quantised, dual_coef, SMALL_ERROR)):
            return found._replace(quantised=True)
        return cls._with(exact.float32, dual_coef, LARGEST_ERROR) if exact.float32 else None

    @classmethod
    def _with(
        cls, single: KernelEvaluator, dual_coef: DualCoef, limit: float
    ) -> "RoughSums | None":
        starts, functions, values, total = dual_coef
        sizes = np.abs(values)
        errors = sums_by(functions, sizes * np.repeat(single.error, np.diff(starts)), total)
        found = cls(Sums(single, dual_coef), sums_by(functions, sizes, total), errors, None)
        typical = 2 * np.median(errors)
        if single.error_is_relative and typical > SMALL_ERROR and total < MANY_FUNCTIONS:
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
        return found if typical < limit else None

    def at(self, exact: KernelEvaluator, threads: Threads) -> tuple[Floats, Floats] | None:
        """Return the (functions, rows) sums and their error bounds, if these points have any."""
        if (query := self._rounded(exact)) is None or self.sizes.size >= MANY_FUNCTIONS:
            return None
        sums = self.sums.at(query, np.arange(query.size), threads)
        bound = self.sizes[:, None] * query.error
        bound += self.errors[:, None]
        if self.relative is None:
            return sums, bound
        return sums[:-1], np.minimum(bound, self.relative.bound(query.error, sums[-1]), out=bound)

    def undefeated(self, intercepts: Floats, exact: KernelEvaluator, threads: Threads) -> Indices:
        """As `Sums.undefeated`, for any number of rows."""
        if (query := self._rounded(exact)) is None:
            return np.full(exact.size, -1)
        points = self.sums.evaluator
        block = aligned_empty((query.size, padded(points.size)), points.dtype)
        fill_block(points, np.arange(points.size), query, np.arange(query.size), block, threads)
        rows = dense_points(block)
        return _undefeated(
            self.sums.functions, intercepts, self.sizes, self.errors, rows, query.error
        )

    @property
    def suits_few_pairs(self) -> bool:
        is_plain = self.relative is None and self.sums.evaluator.local is None
        return is_plain and self.sizes.size >= MANY_PAIRS

    def _rounded(self, exact: KernelEvaluator) -> KernelEvaluator | None:
        return exact.quantised if self.quantised else exact.float32


def _undefeated(
    functions: Points,
    intercepts: Floats,
    sizes: Floats,
    errors: Floats,
    rows: Points,
    row_errors: Floats,
) -> Indices:
    pairs = Pairs(functions, math.isqrt(2 * intercepts.size) + 1, intercepts, sizes, errors)
    undefeated(pairs, rows, row_errors, winners := np.empty(row_errors.size, np.intp))
    return winners


def _with_function(dual_coef: DualCoef, coef: Floats) -> DualCoef:
    """Add a last function, which has a coefficient on every point."""
    starts, functions, values, total = dual_coef
    functions, values = np.insert(functions, starts[1:], total), np.insert(values, starts[1:], coef)
    return DualCoef(starts + np.arange(starts.size), functions, values, total + 1)

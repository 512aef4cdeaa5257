"""Numeric points under a kernel that the tile loops compute."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.few_rows import ByFeature, Panels, RowLayout
from mercer._evaluators.layout import (
    is_mostly_zero,
    laid_out_dense,
    laid_out_sparse,
    sample_of,
    useful_centre,
    without_unused,
)
from mercer._evaluators.locality import MOST_COLUMNS, Locality, Space
from mercer._evaluators.rounding import Rounded, in_float32, in_integers, reach_of, suits_integers
from mercer._loops.boxes import EVERY_COLUMN
from mercer._loops.formulas import (
    ABSOLUTE_DIFFERENCE,
    CHI_SQUARED,
    EXP2,
    LOG2_E,
    MATERN,
    MINIMUM,
    PAIRED,
    POWER,
    PRODUCT,
    RATIO,
    SQUARED_DIFFERENCE,
    TANH,
    Formula,
)
from mercer._loops.on_demand import RowSource
from mercer._loops.points import (
    NO_COEF,
    DualCoef,
    Points,
    dense_points,
    one_function,
    squared_norms,
)
from mercer._loops.rows import project_points, sum_points
from mercer._loops.tiles import NOT_TRANSPOSED, Transposed, evaluate
from mercer._utils.arrays import (
    Array,
    Floats,
    Indices,
    Samples,
    aligned_empty,
    padded,
    readonly,
    sums_by,
)
from mercer._utils.messages import for_reader, how_to_scale
from mercer._utils.samples import as_numbers, dense

WIDE = 256  # columns, beyond which it can pay to drop those that are empty
MANY_FUNCTIONS = 2**15  # beyond, a vector of sums for each would take megabytes
TILED_FROM = 8  # rows and weight vectors, from which their dot products are faster in tiles
LARGEST_VALUE = 1e150  # of a kernel, so that the solver can square it
# |x|^2 + |z|^2 - 2 x.z loses gamma |x|^2 roundings of the exponent. Beyond this many, take the
# differences themselves, which is slower.
CANCELLATION = 2000
FARTHEST_STRETCHED = (
    1e5  # widths from the origin, where a rounded coordinate is off by 1e-11 of one
)
_SKIP_ZEROS = (PRODUCT, MINIMUM)  # the terms that vanish where either side does
_BOUNDED = (EXP2, TANH, RATIO, MATERN)  # the links whose values are at most 1
_NO_PRODUCT = np.zeros((0, 0))


@dataclass(frozen=True)
class KernelFormula:
    """K(x, z) = link(scale * sum_k term(x_k, z_k) + bias(x) + bias(z)), after moving the points.

    The bias of a point is `shift / 2 + norm_factor * |x|^2`, or under a minimum has the sum of x.
    """

    owner: Any  # the kernel, for messages
    formula: Formula
    shift: float = 0.0
    norm_factor: float = 0.0
    stretch: Floats | None = None  # a factor for each column
    origin: Floats | None = None  # taken away first, so that stretching does not round differences
    centre: Floats | None = None
    used: Indices | None = None  # the only columns that sparse points keep, if most are empty
    width: int = 0  # of the samples as given

    @property
    def needs_nonnegative(self) -> bool:
        return self.formula.term in (CHI_SQUARED, MINIMUM)

    def space(self, points: Points) -> Space | None:
        """Place the points in space, if K falls exponentially with a distance or its square."""
        term, link, scale = self.formula[:3]
        squared, rate = term != ABSOLUTE_DIFFERENCE, self.norm_factor if term == PRODUCT else scale
        rate *= LOG2_E**2 if link == MATERN else -1
        of_distance = term in (PRODUCT, SQUARED_DIFFERENCE, ABSOLUTE_DIFFERENCE)
        decays = of_distance and link in (EXP2, MATERN) and rate > 0 and self.shift == 0
        if decays and self.width <= MOST_COLUMNS:
            return Space(points, rate, squared, 2 if squared and link == EXP2 else 1)
        return None

    def stretched(self, X: Samples) -> Any:
        X = as_numbers(X, self.owner)
        if self.stretch is None:
            return X
        if X.shape[1] != self.stretch.size:
            raise ValueError(
                f"This {type(self.owner).__name__} has a width for each of {self.stretch.size} "
                f"columns, and the samples have {X.shape[1]}."
            )
        with np.errstate(over="ignore", invalid="ignore"):
            if self.origin is not None:
                return (dense(X) - self.origin) * self.stretch
            if sparse.issparse(X):
                return type(X)((X.data * self.stretch[X.indices], X.indices, X.indptr), X.shape)
            return X * self.stretch


def compiled_evaluator(definition: KernelFormula, X: Samples) -> "CompiledEvaluator":
    """Prepare samples for a formula, and refuse those whose values would overflow the solver."""
    if definition.stretch is not None:
        X = as_numbers(X, definition.owner)
        if X.shape[1] == definition.stretch.size:
            definition = replace(definition, origin=useful_centre(X))
    X, (term, link, scale, degree) = definition.stretched(X), definition.formula[:4]
    # Dot products are faster. Under the root of exp(-distance) they would lose half their digits.
    if term == SQUARED_DIFFERENCE and degree > 0:
        formula, centre = Formula(PRODUCT, link, -2 * scale, degree), useful_centre(X)
        expanded = replace(definition, formula=formula, norm_factor=scale, centre=centre)
        evaluator = CompiledEvaluator.of(expanded, X)
        if abs(scale) * math.log(2) * float(evaluator.norms.max(initial=0)) <= CANCELLATION:
            return evaluator
    evaluator = CompiledEvaluator.of(definition, X)
    if link in _BOUNDED:
        return evaluator
    if term == PRODUCT:
        evaluator.check_size()
    else:
        within_limit(evaluator, definition.owner)
    return evaluator


class CompiledEvaluator(KernelEvaluator):
    unit = 1.0  # of the points' values
    columns: "CompiledEvaluator | None" = None  # which these points meet, if they are queries

    def __init__(
        self, definition: KernelFormula, points: Points, norms: Floats, space: Space | None = None
    ) -> None:
        self.definition, self.points, self.norms = definition, points, norms
        self.size, self.dtype = norms.size, points.values.dtype.type
        formula, entries = definition.formula, points.values.size / max(self.size, 1)
        self.width = int(entries)
        per_entry = 0.0012 if points.dense and formula.term in (PRODUCT, PAIRED) else 0.0033
        if formula.term == CHI_SQUARED:  # it divides
            per_entry *= 2
        if not points.dense and formula.term not in _SKIP_ZEROS:
            entries = min(points.width, 30 * entries)
        per_value = 0.2 if formula.link == MATERN else 0.1
        self.cost = (per_value + per_entry * 2 * entries) * points.values.itemsize
        self.is_linear = formula == Formula(PRODUCT, POWER, 1.0) and definition.shift == 0
        if (space := space or definition.space(points)) is not None:
            self.locality = Locality(space, formula, points, self.cost)

    @classmethod
    def of(cls, definition: KernelFormula, X: Any, dense: bool | None = None) -> Self:
        """Lay out a float64 array or CSR matrix, in the faster of the two forms unless told."""
        if X.shape[1] >= 2**32:
            raise ValueError(f"X has {X.shape[1]:,} columns; the limit is {2**32 - 1:,}.")
        if dense is None:
            dense, definition = not sparse.issparse(X), replace(definition, width=X.shape[1])
            if not dense and definition.formula.term in _SKIP_ZEROS and X.shape[1] > WIDE:
                used = np.unique(X.indices) if X.shape[1] > X.nnz / 4 else None
                if used is not None and used.size < X.shape[1] / 2:
                    definition = replace(definition, used=used)
            if dense and definition.formula.term in _SKIP_ZEROS:
                centre = 0 if definition.centre is None else definition.centre
                dense = not is_mostly_zero(sample_of(X) - centre)
        if definition.used is not None:
            X = without_unused(X, definition.used)
        lay_out = laid_out_dense if dense else laid_out_sparse
        starts, features, values = lay_out(X, definition.centre)
        norms, values = np.empty(X.shape[0]), readonly(values)
        squared_norms(starts, values, norms)
        if not np.isfinite(norms).all():
            raise _unusable(definition.owner, values)
        if definition.needs_nonnegative and values.min(initial=0) < 0:
            raise ValueError(
                f"{definition.owner} takes no negative values, but its input has {values.min():g}. "
                "It is meant for counts and histograms"
                + for_reader(
                    "; MinMaxScaler(clip=True) fits other data to it.",
                    ". Other data needs another --kernel.",
                )
            )
        with np.errstate(over="ignore"):
            own = _row_sums(starts, values) if definition.formula.term == MINIMUM else norms
            bias = definition.shift / 2 + definition.norm_factor * own
        return cls(definition, Points(starts, features, values, bias, X.shape[1], dense), norms)

    @property
    def rounds_differences(self) -> bool:
        """Whether stretching has moved some point by enough to show in a kernel value."""
        reach = abs(self.definition.formula.scale) * float(self.norms.max(initial=0))
        return self.definition.stretch is not None and reach > FARTHEST_STRETCHED**2

    def for_queries(self, X: Samples) -> "CompiledEvaluator":
        X = self.definition.stretched(X)
        if X.shape[1] != self.definition.width:
            raise ValueError(
                f"{self.definition.owner} was given samples of {X.shape[1]} and of "
                f"{self.definition.width} columns; they must have the same number."
            )
        queries = self.of(self.definition, X, self.points.dense)
        queries.columns = self
        return queries

    def fill(self, rows: Indices, other: Self, cols: Indices, out: Array, at: int) -> None:
        self._evaluate(rows, other, cols, out, at, NO_COEF, _NO_PRODUCT, NOT_TRANSPOSED)

    def apply(self, rows: Indices, other: Self, cols: Indices, dual_coef: DualCoef) -> Floats:
        if dual_coef.total > MANY_FUNCTIONS and not self.uses_primal_weights(dual_coef):
            return super().apply(rows, other, cols, dual_coef)
        if self.uses_primal_weights(dual_coef):
            return self.project(rows, other.primal_weights(cols, dual_coef))
        out = np.empty((dual_coef.total, rows.size))
        no_block: Array = np.empty((0, 0), self.dtype)
        self._evaluate(rows, other, cols, no_block, 0, dual_coef, out, NOT_TRANSPOSED)
        return out

    def primal_weights(self, cols: Indices, dual_coef: DualCoef) -> Floats:
        """Return the (functions, features) weight vectors of a linear kernel."""
        weights = np.zeros((dual_coef.total, self.points.width))
        sum_points(self.points, cols, dual_coef, weights)
        return weights

    def project(self, rows: Indices, weights: Floats) -> Floats:
        """Return the (functions, rows) dot products with these weight vectors."""
        if not self.points.dense or min(rows.size, len(weights)) < TILED_FROM:
            out = np.empty((len(weights), rows.size))
            project_points(self.points, rows, weights, out)
            return out
        out = aligned_empty((len(weights), padded(rows.size)), np.float64)
        vectors = CompiledEvaluator(self.definition, dense_points(weights), np.zeros(len(weights)))
        self.fill(rows, vectors, np.arange(len(weights)), out, 0)
        return out[:, : rows.size]

    def against(self, other: Self) -> Floats:
        if (layout := other.row_layout) is None:
            return super().against(other)
        return layout.values(self.points)[:, : other.size]

    @cached_property
    def row_layout(self) -> RowLayout | None:
        formula, points = self.definition.formula, self.points
        if points.dense:
            return Panels(formula, points, self.definition.centre)
        return ByFeature(formula, points) if formula.term in _SKIP_ZEROS else None

    def apply_both_ways(
        self, rows: Indices, other: Self, cols: Indices, col_coef: Floats, transposed: Transposed
    ) -> Floats:
        if self.dtype != np.float64:  # the loop would take the transposed sums in float32
            return super().apply_both_ways(rows, other, cols, col_coef, transposed)
        out = np.empty((1, rows.size))
        self._evaluate(rows, other, cols, _NO_PRODUCT, 0, one_function(col_coef), out, transposed)
        return np.asarray(out[0])

    def uses_primal_weights(self, dual_coef: DualCoef) -> bool:
        few = dual_coef.total <= min(max(2**22 // self.points.width, 1), MANY_FUNCTIONS)
        return self.is_linear and self.dtype == np.float64 and few and self.points.width <= 2**24

    def _evaluate(self, rows: Indices, other: Self, cols: Indices, *target: Any) -> None:
        lines = np.zeros(0 if self.points.dense else self.points.width, np.uint32)
        formula = self.definition.formula
        if formula.term == PAIRED:
            formula = formula._replace(scale=formula.scale * self.unit * other.unit)
        evaluate(formula, self.points, rows, other.points, cols, EVERY_COLUMN, lines, *target)

    def row_source(self) -> RowSource:
        return RowSource(
            readonly(np.empty((0, 0), self.dtype)), self.definition.formula, self.points
        )

    def _diagonal(self) -> Floats:
        formula = self.definition.formula
        if formula.link == RATIO:
            return (self.points.bias > 0).astype(np.float64)
        if formula.link == MATERN:
            return np.ones(self.size)
        if formula.term == MINIMUM:
            return _row_sums(self.points.starts, self.points.values)
        total = self.norms if formula.term == PRODUCT else np.zeros(self.size)
        t: Floats = formula.scale * total + 2 * self.points.bias
        with np.errstate(over="ignore"):  # a query may overflow; whoever uses it says so
            if formula.link == POWER:
                return t**formula.degree
            return np.tanh(t) if formula.link == TANH else np.exp2(t)

    def check_size(self) -> None:
        """Refuse dot products that would overflow the solver, on the diagonal or off it."""
        formula = self.definition.formula
        reach = 2 * reach_of(formula, self.points, self.norms).max(initial=1e-300)
        digits = formula.degree * np.log10(reach) if formula.link == POWER else reach * np.log10(2)
        if digits > np.log10(LARGEST_VALUE):
            raise _too_large(self.definition.owner, digits)

    def _make_float32(self) -> "CompiledEvaluator | None":
        return None if self.is_linear else self.rounded  # weight vectors are cheaper still

    @cached_property
    def rounded(self) -> "CompiledEvaluator | None":
        if self.dtype != np.float64 or not self.size:
            return None
        space = None if self.locality is None else self.locality.space
        return self._with(in_float32(self.definition.formula, self.points, self.norms), space)

    @cached_property
    def quantised(self) -> "CompiledEvaluator | None":
        columns, formula = self.columns or self, self.definition.formula
        if columns is self and not (self.size and suits_integers(formula, self.points, self.norms)):
            return None
        paired = replace(self.definition, formula=formula._replace(term=PAIRED))
        return self._with(in_integers(formula, self.points, self.norms), None, paired)

    def _with(
        self, rounded: Rounded | None, space: Space | None, definition: KernelFormula | None = None
    ) -> "CompiledEvaluator | None":
        if rounded is None:
            return None
        single = CompiledEvaluator(definition or self.definition, rounded.points, self.norms, space)
        single.error, single.unit = rounded.error, rounded.unit
        single.error_is_relative = self.definition.formula.link == EXP2
        return single


def _row_sums(starts: Indices, values: Floats) -> Floats:
    return sums_by(np.repeat(np.arange(starts.size - 1), np.diff(starts)), values, starts.size - 1)


def within_limit(evaluator: KernelEvaluator, owner: object) -> KernelEvaluator:
    """Refuse points whose kernel values would overflow the solver."""
    with np.errstate(over="ignore", invalid="ignore"):
        largest = np.abs(evaluator.diagonal).max(initial=0)
    if not largest <= LARGEST_VALUE:
        raise _too_large(owner, np.log10(largest))
    return evaluator


def _too_large(owner: object, digits: float) -> ValueError:
    size = f"of about 1e{digits:.0f}" if np.isfinite(digits) else "beyond 1e308"
    return ValueError(
        f"{owner} reaches kernel values {size} on this data; the limit is {LARGEST_VALUE:g}. "
        f"Scale the data{how_to_scale()}, or choose parameters that give smaller values."
    )


def _unusable(owner: object, values: Floats) -> ValueError:
    if np.isfinite(values).all():
        size = np.abs(values).max()
        return ValueError(f"{owner} cannot square values as large as {size:.3g}. Scale the data.")
    return ValueError(f"The input of {owner} contains NaN or infinity.")

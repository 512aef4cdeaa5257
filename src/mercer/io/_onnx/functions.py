"""An expansion's functions as a graph: x is (rows, features), and the values (rows, functions)."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import constants

from mercer._model.expansion import Expansion
from mercer._model.model import Model, pairs_layout
from mercer._model.output import Classification
from mercer._utils.arrays import Indices, class_pairs
from mercer._utils.samples import as_numbers, dense, take
from mercer.io._onnx.graph import Value
from mercer.io._onnx.kernels import block, finite_or_nan, ratio
from mercer.io._onnx.learned import has_categories, on_positions
from mercer.kernels import Linear

MANY_CLASSES = 8  # from here on, a matrix of points by pairs would be mostly zeros
PADDED = 1.25  # times a class's points, at the most, where it is stacked with larger classes


def points_of(expansion: Expansion) -> Any:
    try:
        return as_numbers(expansion.points, expansion.kernel)
    except ValueError as error:
        raise ValueError(
            f"This model cannot be exported to ONNX: its input is not all numbers. {error}"
        ) from None


def class_counts(model: Model) -> Indices | None:
    """Return the points in each class, where the functions are those of many pairs of classes."""
    output = model.output
    is_paired = isinstance(output, Classification) and output.in_pairs
    if is_paired and model.training is not None and model.training.counts.size >= MANY_CLASSES:
        return model.training.counts
    return None


class Functions:
    """An expansion at the rows x."""

    def __init__(
        self, expansion: Expansion, x: Value, of_table: bool, counts: Indices | None = None
    ) -> None:
        if of_table and has_categories(expansion.kernel):
            expansion = on_positions(expansion)
        self._expansion, self._x, self._counts = expansion, x, counts
        self._points, self._kernel = points_of(expansion), expansion.kernel
        (size, width), total = self._points.shape, expansion.intercepts.size
        self._names = list(getattr(expansion.points, "columns", range(width)))
        self._by_weights = size == 0 or (type(self._kernel) is Linear and total <= size)
        # Points are listed by class, so at large C the partial sums would grow huge and then cancel.
        # Steps of the golden ratio mix the classes evenly.
        steps = constants.golden if counts is None else 0
        self._order = np.argsort(np.arange(size) * steps % 1, kind="stable")
        x.graph.holds(max(total, width))

    def values(self) -> Value:
        """Return the values, with the signs that the decision rules take."""
        expansion, graph, (size, width) = self._expansion, self._x.graph, self._points.shape
        matrix, intercepts = expansion.matrix().T, np.asarray(expansion.intercepts)
        if self._by_weights:
            graph.afford((width, intercepts.size))
            return finite_or_nan(self._x @ np.asarray(dense(self._points.T @ matrix))) + intercepts
        if self._counts is not None:
            graph.afford((size, width + self._counts.size))
            return _by_class(expansion, self._block, self._counts) + intercepts
        graph.afford((size, width + intercepts.size))
        return self._block @ np.asarray(dense(matrix))[self._order] + intercepts

    def familiarity(self, cols: Indices) -> Value:
        """Return each row's likeness to the nearest of these points, as one column."""
        own = block(self._kernel, self._x, None, self._names).op("Abs")
        if not cols.size:
            return own * 0.0
        if self._by_weights:
            values = self._against(cols)
        elif cols.size == self._order.size:
            values, cols = self._block, self._order
        else:
            values = self._block.take(np.argsort(self._order)[cols])
        theirs = np.abs(self._kernel.diag(take(self._expansion.points, cols)))
        if not np.ptp(theirs):
            values, theirs = values.op("ReduceMax", [1]), theirs[:1]
        return ratio(values, own * 0.5 + theirs / 2).op("ReduceMax", [1])

    @cached_property
    def _block(self) -> Value:
        return self._against(self._order)

    def _against(self, cols: Indices) -> Value:
        self._x.graph.holds(cols.size)
        return block(self._kernel, self._x, np.asarray(dense(self._points[cols])), self._names)


def _by_class(expansion: Expansion, values: Value, counts: Indices) -> Value:
    """Multiply each class's kernel values by its own coefficients, and add each pair's two halves."""
    classes, starts = counts.size, np.cumsum(counts) - counts
    coef, by_point = pairs_layout(expansion.dual_coef, counts), values.op("Transpose")
    values.graph.holds(classes * (classes - 1))
    order, stacks, done = np.argsort(-counts, kind="stable"), [], 0
    while done < classes:
        longest = max(counts[order[done]], 1)
        alike = [c for c in order[done:] if max(counts[c], 1) * PADDED + 2 >= longest]
        is_own = np.arange(longest) < counts[alike, None]
        places = np.where(is_own, starts[alike, None] + np.arange(longest), 0)
        own_coef = (coef[:, places] * is_own).transpose(1, 0, 2)
        stacks.append(values.graph.node("MatMul", own_coef, by_point.take(places, axis=0)))
        done += len(alike)
    halves = values.graph.node("Concat", *stacks, axis=0).op("Flatten", axis=2)
    (first, second), top = class_pairs(classes), np.argsort(order) * (classes - 1)
    sums = halves.take(top[first] + second - 1, axis=0) + halves.take(top[second] + first, axis=0)
    return sums.op("Transpose")

"""An expansion's functions as a graph: x is (rows, features), and the values (rows, functions)."""

from typing import Any

import numpy as np
from scipy import constants

from mercer._model.expansion import Expansion
from mercer._model.model import Model, pairs_layout
from mercer._model.output import Classification
from mercer._utils.arrays import Indices, class_pairs
from mercer._utils.samples import as_numbers, dense
from mercer.io._onnx.graph import Value
from mercer.io._onnx.kernels import block, finite_or_nan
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


def functions(
    expansion: Expansion, x: Value, counts: Indices | None = None, of_table: bool = False
) -> Value:
    """Return the values, with the signs that the decision rules take."""
    if of_table and has_categories(expansion.kernel):
        expansion = on_positions(expansion)
    graph, intercepts = x.graph, np.asarray(expansion.intercepts)
    matrix, points = expansion.matrix().T, points_of(expansion)
    (size, width), total = points.shape, intercepts.size
    graph.holds(max(total, width))
    if size == 0 or (type(expansion.kernel) is Linear and total <= size):
        graph.afford((width, total))
        return finite_or_nan(x @ np.asarray(dense(points.T @ matrix))) + intercepts
    graph.holds(size)
    graph.afford((size, width + (total if counts is None else counts.size)))
    names = list(getattr(expansion.points, "columns", range(width)))
    if counts is not None:
        values = block(expansion.kernel, x, np.asarray(dense(points)), names)
        return _by_class(expansion, values, counts) + intercepts
    # Points are listed by class, so at large C the partial sums would grow huge and then cancel.
    # Steps of the golden ratio mix the classes evenly.
    order = np.argsort(np.arange(size) * constants.golden % 1)
    values = block(expansion.kernel, x, np.asarray(dense(points))[order], names)
    return values @ np.asarray(dense(matrix))[order] + intercepts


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

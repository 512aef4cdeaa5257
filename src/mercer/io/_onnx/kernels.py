"""Kernels as graphs: x is (rows, features), and a block is (rows, points)."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mercer import kernels as k
from mercer._evaluators.compiled import KernelFormula, compiled_evaluator
from mercer._loops import formulas
from mercer._utils.arrays import Floats
from mercer.io._onnx.graph import Value
from mercer.io._onnx.learned import along_curves, has_categories, levels_of
from mercer.kernels._algebra import without_exponent
from mercer.kernels._base import (
    CompiledKernel,
    built_in_kernels,
    evaluator_for,
    formula_of,
    parts_of,
)

_EXPRESSIONS = (k.Sum, k.Product, k.Scaled, k.Power, k.Normalized, k.Columns, k.Constant)
_TERMS: dict[int, Callable[[Value, Value], Value]] = {
    formulas.PRODUCT: lambda x, z: x * z,
    formulas.SQUARED_DIFFERENCE: lambda x, z: _power(x - z, 2),
    formulas.ABSOLUTE_DIFFERENCE: lambda x, z: (x - z).op("Abs"),
    formulas.CHI_SQUARED: lambda x, z: ratio(_power(x - z, 2), x + z),
    formulas.MINIMUM: lambda x, z: x.op("Min", z),
}
_LINKS = {formulas.EXP2: "Exp", formulas.GROWING_EXP2: "Exp", formulas.TANH: "Tanh"}


def check_exportable(kernel: k.Kernel) -> None:
    """Refuse, by name, any part that has no graph."""
    for part in parts_of(kernel):
        if type(part) is k.Precomputed:
            raise _refusal(part, "the model holds no formula for it")
        if not _has_graph(part):
            strings = part.input_kind == "strings"
            raise _refusal(part, "it reads strings" if strings else "it is Python code")
    for part in parts_of(kernel):
        inner = without_exponent(part.kernel) if isinstance(part, k.Normalized) else part
        if not all(map(_has_graph, parts_of(inner))):
            raise _refusal(part, "a sum with Exponential would overflow before it is normalised")


def block(kernel: k.Kernel, x: Value, points: Floats | None, names: list[Any]) -> Value:
    """Return K(x, points), or without points K(x, x) as one column.

    `names` are the features', for kernels that choose columns by name.
    """
    match kernel:
        case CompiledKernel():
            return _by_formula(formula_of(kernel), x, points)
        case k.Learned():
            return _learned(kernel, x, points, names)
        case k.Sum():
            return block(kernel.k1, x, points, names) + block(kernel.k2, x, points, names)
        case k.Product():
            return block(kernel.k1, x, points, names) * block(kernel.k2, x, points, names)
        case k.Scaled():
            return block(kernel.kernel, x, points, names) * float(kernel.factor)
        case k.Power():
            return _power(block(kernel.kernel, x, points, names), int(kernel.exponent))
        case k.Constant():
            ones = _power(x.take([0]), 0)
            return ones * np.full(1 if points is None else len(points), float(kernel.value))
        case k.Columns():
            listed = kernel.columns if isinstance(kernel.columns, list) else [kernel.columns]
            at = [names.index(c) if isinstance(c, str) else c % len(names) for c in listed]
            points = None if points is None else points[:, at]
            return block(kernel.kernel, x.take(at), points, [names[each] for each in at])
    assert isinstance(kernel, k.Normalized)
    inner = without_exponent(kernel.kernel)
    diagonal = block(inner, x, None, names)
    if points is None:
        return diagonal.op("Sign")
    norms = block(inner, x.graph.constant(points), None, names).op("Sqrt").op("Transpose")
    return ratio(ratio(block(inner, x, points, names), diagonal.op("Sqrt")), norms)


def finite_or_nan(x: Value) -> Value:
    """Turn infinity into NaN, which reaches every output. A Gaussian would make 0 of infinity."""
    return x + x * 0.0


def _by_formula(definition: KernelFormula, x: Value, points: Floats | None) -> Value:
    x = finite_or_nan(x)
    if definition.needs_nonnegative:
        x = x.op("Less", 0.0).where(np.nan, x)
    weights = None
    if points is not None:
        # The evaluator decides whether a Gaussian goes by dot products, and about which centre.
        evaluator = compiled_evaluator(definition, points)
        if evaluator.rounds_differences and definition.stretch is not None:
            weights = definition.stretch**2  # applied after the differences, which stay exact
            definition = replace(definition, stretch=None)
        else:
            definition = evaluator.definition
    if points is not None and definition.origin is not None:
        x, points = x - definition.origin, points - definition.origin
    if definition.stretch is not None:
        x = x * definition.stretch
        points = None if points is None else points * definition.stretch
    if points is not None and definition.centre is not None:
        x, points = x - definition.centre, points - definition.centre
    term, link, scale, degree = definition.formula[:4]
    unit = math.log(2) if _LINKS.get(link) == "Exp" else 1.0  # ONNX has no power of two
    shift = unit * definition.shift
    bias: Value | float = shift
    if factor := unit * definition.norm_factor:
        own, power = _sum_terms(term, x, None, factor), 1 if term == formulas.MINIMUM else 2
        bias = own + ((own if points is None else factor * (points**power).sum(axis=1)) + shift)
    if link == formulas.RATIO:
        total = _sum_terms(term, x, points, 1.0)
        return ratio(total, -total + bias)
    t = _sum_terms(term, x, points, unit * scale, weights) + bias
    if link == formulas.MATERN:
        a = t.op("Max", 0.0).op("Min", 1e30).op("Sqrt")
        return ((a * ((degree > 1) / 3) + float(degree > 0)) * a + 1.0) * (-a).op("Exp")
    return _power(t, degree) if link == formulas.POWER else t.op(_LINKS[link])


def _learned(kernel: k.Learned, x: Value, points: Floats | None, names: list[Any]) -> Value:
    """Here NaN is an empty cell, so only infinity makes NaN of a row."""
    refused = x.op("Abs").op("Greater", 1e150).where(np.nan, np.zeros(len(names))).sum(1, keep=True)
    if points is None:
        return refused + float(kernel.rough + kernel.smooth)
    if has_categories(kernel):
        raise _refusal(kernel, "only a TableModel's graph takes categories")
    if all(name in names for name in kernel.names):
        order = [names.index(name) for name in kernel.names]
        x, points = x.take(order), points[:, order]
    evaluator: Any = evaluator_for(kernel, points)
    sizes, columns = evaluator.form[:3], list(kernel.columns)
    rough, smooth, rate = map(float, evaluator.form[3:])
    shapes, trends, weights, codes = np.hsplit(evaluator.points, np.cumsum(sizes))
    distance = square = refused + np.zeros(len(points))
    if shapes.size:
        own = along_curves(columns, "shape", x)
        distance = distance + _sum_terms(formulas.ABSOLUTE_DIFFERENCE, own, shapes, 1.0)
    if trends.size:
        own = along_curves(columns, "trend", x)
        square = square + _sum_terms(formulas.SQUARED_DIFFERENCE, own, trends, 1.0)
    if weights.size:
        x.graph.holds(weights.size)
        own, own_codes = (each.op("Unsqueeze", [2]) for each in levels_of(columns, x))
        is_same = own_codes.op("Equal", codes.T[None])
        distance = distance + is_same.where(0.0, own + weights.T[None]).sum(1)
    return (-distance).op("Exp") * rough + (distance * -rate - square).op("Exp") * smooth


def _sum_terms(
    term: int, x: Value, points: Floats | None, scale: float, weights: Floats | None = None
) -> Value:
    if points is None:
        return _TERMS[term](x, x).sum(1, keep=True) * scale
    if term == formulas.PRODUCT:
        return (x * scale) @ points.T
    most = max(np.count_nonzero(points, axis=1).max(), 1)
    if term == formulas.MINIMUM and 2 * most < points.shape[1]:
        # A point's zeros add nothing, so it meets only its own columns.
        columns = np.argsort(points == 0, axis=1, kind="stable")[:, :most]
        points, own = np.take_along_axis(points, columns, axis=1), x.take(columns.T)
    else:
        own = x.op("Unsqueeze", [2])
    x.graph.holds(points.size)
    terms = _TERMS[term](own, x.graph.constant(points.T[None]))
    if weights is not None:
        terms = terms * weights[None, :, None]
    total = terms.sum(1) * scale
    return total + x.sum(1, keep=True) * 0.0 if term == formulas.MINIMUM else total  # passes NaN on


def _power(base: Value, exponent: int) -> Value:
    if exponent <= 1:
        return base if exponent else base * 0.0 + 1.0
    root = _power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def ratio(top: Value, bottom: Value) -> Value:
    """Return top / bottom, and 0 where the bottom is 0."""
    return top / bottom.op("Equal", 0.0).where(np.inf, bottom)


def _has_graph(kernel: k.Kernel) -> bool:
    """A subclass may have another formula, so only the built-in classes themselves count."""
    is_built_in = type(kernel) in built_in_kernels().values()
    return is_built_in and isinstance(kernel, (CompiledKernel, k.Learned, *_EXPRESSIONS))


def _refusal(kernel: k.Kernel, reason: str) -> ValueError:
    return ValueError(f"The kernel {kernel} cannot be exported to ONNX: {reason}.")

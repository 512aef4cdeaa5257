"""Each kernel's formula as a graph: x is (rows, features), and a block is (rows, points)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mercer import kernels as k
from mercer._arrays import Floats
from mercer.io._onnx.graph import Value

# |x|^2 + |z|^2 - 2 x.z loses gamma |x|^2 roundings of the exponent. Beyond this many, take the
# differences themselves, which is slower.
CANCELLATION = 500

_OF_DOT_PRODUCT = (k.Linear, k.Polynomial, k.Sigmoid, k.Exponential)
_OF_DISTANCE = (k.RBF, k.Laplacian, k.Chi2)
_PAIRS, _WRAPPERS = (k.Sum, k.Product), (k.Scaled, k.Power, k.Normalized, k.Columns)
_PLAIN = (*_OF_DOT_PRODUCT, *_OF_DISTANCE, k.Intersection, k.Tanimoto, k.Constant)


def check_exportable(kernel: Any) -> None:
    """Refuse, by name, any part that has no graph. A subclass may have another formula."""
    if type(kernel) in _PAIRS:
        check_exportable(kernel.k1)
        check_exportable(kernel.k2)
    elif type(kernel) in _WRAPPERS:
        check_exportable(kernel.kernel)
        if type(kernel) is k.Normalized and not _is_plain(_factor_out_exponent(kernel)):
            raise _refusal(kernel, "a sum with Exponential would overflow before it is normalised")
    elif type(kernel) is k.Precomputed:
        raise _refusal(kernel, "the model holds no formula for it")
    elif type(kernel) not in _PLAIN:
        strings = kernel.input_kind == "strings"
        raise _refusal(kernel, "it reads strings" if strings else "it is Python code")


def block(kernel: Any, x: Value, points: Floats, names: list[Any]) -> Value:
    """Return K(x, points). `names` are the features', for kernels that choose columns by name."""
    x.graph.holds(max(points.shape))
    if isinstance(kernel, _OF_DOT_PRODUCT):
        return _link(kernel, x @ points.T)
    if isinstance(kernel, k.RBF):
        return _rbf(kernel._gamma, x, points)
    if isinstance(kernel, k.Laplacian):
        distances = _each_pair(x, points, lambda a, b: (a - b).op("Abs"))
        return (distances * -float(kernel.gamma)).op("Exp")
    if isinstance(kernel, k.Chi2):
        distances = _each_pair(x, points, lambda a, b: _ratio(_power(a - b, 2), a + b))
        return (distances * -float(kernel.gamma)).op("Exp")
    if isinstance(kernel, k.Intersection):
        return _each_pair(x, points, lambda a, b: a.op("Min", b))
    if isinstance(kernel, k.Tanimoto):
        shared = x @ points.T
        return _ratio(shared, _squares(x) + (points**2).sum(axis=1) - shared)
    if isinstance(kernel, k.Constant):
        return _ones(x) * np.full(len(points), float(kernel.value))
    if isinstance(kernel, k.Normalized):
        inner = _factor_out_exponent(kernel)
        scales = _ratio(_ones(x), _diagonal(inner, x, names).op("Sqrt"))
        own = _diagonal(inner, x.graph.constant(points), names).op("Sqrt").op("Transpose")
        return _ratio(block(inner, x, points, names) * scales, own)
    if isinstance(kernel, k.Columns):
        chosen = _positions(kernel, names)
        return block(kernel.kernel, x.take(chosen), points[:, chosen], [names[at] for at in chosen])
    return _combine(kernel, lambda part: block(part, x, points, names))


def _diagonal(kernel: Any, x: Value, names: list[Any]) -> Value:
    """Return K(x, x), as one column."""
    if isinstance(kernel, _OF_DOT_PRODUCT):
        return _link(kernel, _squares(x))
    if isinstance(kernel, _OF_DISTANCE):
        return _ones(x)
    if isinstance(kernel, k.Intersection):
        return x.sum(1, keep=True)
    if isinstance(kernel, k.Tanimoto):
        return _squares(x).op("Sign")
    if isinstance(kernel, k.Constant):
        return _ones(x) * float(kernel.value)
    if isinstance(kernel, k.Normalized):
        return _diagonal(_factor_out_exponent(kernel), x, names).op("Sign")
    if isinstance(kernel, k.Columns):
        chosen = _positions(kernel, names)
        return _diagonal(kernel.kernel, x.take(chosen), [names[at] for at in chosen])
    return _combine(kernel, lambda part: _diagonal(part, x, names))


def _combine(kernel: Any, value_of: Callable[[Any], Value]) -> Value:
    if isinstance(kernel, k.Sum):
        return value_of(kernel.k1) + value_of(kernel.k2)
    if isinstance(kernel, k.Product):
        return value_of(kernel.k1) * value_of(kernel.k2)
    if isinstance(kernel, k.Scaled):
        return value_of(kernel.kernel) * float(kernel.factor)
    return _power(value_of(kernel.kernel), int(kernel.exponent))


def _link(kernel: Any, products: Value) -> Value:
    if isinstance(kernel, k.Linear):
        return products
    if isinstance(kernel, k.Exponential):
        return (products * kernel._rate).op("Exp")
    inner = products * float(kernel.gamma) + float(kernel.coef0)
    return inner.op("Tanh") if isinstance(kernel, k.Sigmoid) else _power(inner, int(kernel.degree))


def _rbf(gamma: float, x: Value, points: Floats) -> Value:
    # Centring keeps |x|^2 small, so that the distance does not cancel.
    centre: Floats = np.sort(points, axis=0)[len(points) // 2]
    centred = points - centre
    norms: Floats = gamma * np.einsum("ij,ij->i", centred, centred)
    if not norms.max() <= CANCELLATION:
        return (_each_pair(x, points, lambda a, b: _power(a - b, 2)) * -gamma).op("Exp")
    x = x - centre
    exponents: Value = x @ (2 * gamma * centred.T) - norms - _squares(x) * gamma
    return exponents.op("Exp")


def _each_pair(x: Value, points: Floats, term: Callable[[Value, Value], Value]) -> Value:
    """Return sum_k term(x_k, z_k) for each row x and point z."""
    x.graph.holds(points.size)
    return term(x.op("Unsqueeze", [2]), x.graph.constant(points.T)).sum(1)


def _power(base: Value, exponent: int) -> Value:
    if exponent <= 1:
        return base if exponent else base * 0.0 + 1.0
    root = _power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _ratio(top: Value, bottom: Value) -> Value:
    """Return top / bottom, and 0 where the bottom is 0."""
    return top / bottom.op("Equal", 0.0).where(np.inf, bottom)


def _squares(x: Value) -> Value:
    return (x * x).sum(1, keep=True)


def _ones(x: Value) -> Value:
    return _power(x.take([0]), 0)


def _positions(kernel: k.Columns, names: list[Any]) -> list[int]:
    return [names.index(c) if isinstance(c, str) else c % len(names) for c in kernel._listed]


def _factor_out_exponent(kernel: k.Normalized) -> k.Kernel:
    """Return a kernel that normalises to the same values and does not overflow."""
    factored = kernel.kernel._factor_out_exponent()
    return kernel.kernel if factored is None else factored[0]


def _is_plain(kernel: k.Kernel) -> bool:
    parts = [kernel, *(p for p in kernel.get_params().values() if isinstance(p, k.Kernel))]
    return all(type(part) in (*_PLAIN, *_PAIRS, *_WRAPPERS) for part in parts)


def _refusal(kernel: k.Kernel, reason: str) -> ValueError:
    return ValueError(f"The kernel {kernel} cannot be exported to ONNX: {reason}.")

"""Lanes: a short vector of floats that compiled loops hold in registers.

LLVM's own vectoriser gives up on an argmax and on a register-tiled product, so the hot loops state
their vectors. Lanes take `+ - * /`, and a number beside them stands for every lane.
Positions count the elements of a C-contiguous array, whatever its shape.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from math import factorial, log
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial

from mercer._loops.target import LANE_BYTES

Lanes = Any  # a vector, inside a compiled loop
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.extending.intrinsic


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = LANE_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def call_llvm(builder: Any, name: str, *operands: Any) -> Any:
    """Emit an LLVM intrinsic whose operands and result have one vector type."""
    vector = operands[0].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(vector, [vector] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, operands)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, mask)


def _repeat(builder: Any, number: Any, count: int) -> Any:
    single = ir.Constant(ir.VectorType(number.type, 1), None)
    return _shuffle(builder, builder.insert_element(single, number, ir.IntType(32)(0)), [0] * count)


def lanewise(emit: Callable[..., Any], *operands: Any) -> tuple[Any, Callable[..., Any]]:
    """Type and lower `emit(builder, *vectors)`, with numbers among the operands repeated."""
    lanes = next(operand for operand in operands if isinstance(operand, LanesType))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            value
            if kind == lanes
            else _repeat(builder, context.cast(builder, value, kind, lanes.dtype), lanes.count)
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return lanes(*operands), lower


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    def typer(left: Any, right: Any) -> Any:
        return next((side for side in (left, right) if isinstance(side, LanesType)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, emit = lanewise(getattr(ir.IRBuilder, instruction), *signature.args)
        return emit(context, builder, signature, values)

    type_callable(operation)(lambda _: typer)
    for sides in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        lower_builtin(operation, *sides)(lower)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _address(context: Any, builder: Any, signature: Any, values: Any, count: int) -> Any:
    """Point at `count` elements of the first argument, from the position in the second."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    position = context.cast(builder, values[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for end in (position, builder.add(position, position.type(count - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), count)
    return builder.bitcast(builder.gep(array.data, [position]), vector.as_pointer())


@intrinsic
def lane_count(_: Any, array: Any) -> Any:
    """Return how many of the array's elements fill the lanes."""
    return types.intp(array), lambda context, *_: context.get_constant(
        types.intp, LanesType(array.dtype).count
    )


@intrinsic
def filled(_: Any, array: Any, number: Any) -> Any:
    """Return lanes of the array's element type that all hold the number."""
    lanes = LanesType(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = context.cast(builder, values[1], signature.args[1], lanes.dtype)
        return _repeat(builder, value, lanes.count)

    return lanes(array, number), lower


@intrinsic
def lane_numbers(_: Any, array: Any) -> Any:
    """Return 0, 1, 2, ... in lanes of the array's element type."""
    lanes = LanesType(array.dtype)
    numbers = [float(lane) for lane in range(lanes.count)]
    return lanes(array), lambda context, *_: ir.Constant(context.get_value_type(lanes), numbers)


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    lanes = LanesType(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, lanes.count), align=4)

    return lanes(array, position), lower


@intrinsic
def load_float64(_: Any, array: Any, position: Any) -> Any:
    """Return as many elements as fill the lanes in float64, whatever the array holds."""
    lanes = LanesType(types.float64)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = builder.load(_address(context, builder, signature, values, lanes.count), align=4)
        return builder.fpext(vector, context.get_value_type(lanes))

    return lanes(array, position), lower


@intrinsic
def store(_: Any, array: Any, position: Any, lanes: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, lanes.count), 4)

    return types.void(array, position, LanesType(array.dtype)), lower


@intrinsic
def accumulate(_: Any, sums: Any, position: Any, lanes: Any, factor: Any) -> Any:
    """Add factor * lanes into a float64 array, in float64 whatever the lanes hold."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, lanes.count)
        wide = builder.fpext(values[2], ir.VectorType(ir.DoubleType(), lanes.count))
        factors = _repeat(builder, values[3], lanes.count)
        total = call_llvm(builder, "fmuladd", wide, factors, builder.load(address, align=8))
        builder.store(total, address, 8)

    return types.void(sums, position, lanes, types.float64), lower


def emit_if_greater(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), then, otherwise)


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return emit_if_greater(builder, left, right, left, right)


@intrinsic
def if_greater(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return lanewise(emit_if_greater, left, right, then, otherwise)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """Return the larger of each pair, and `right` where either is NaN."""
    return lanewise(_emit_maximum, left, right)


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    return lanewise(lambda builder, *v: call_llvm(builder, "fmuladd", *v), left, right, addend)


@intrinsic
def magnitude(_: Any, lanes: Any) -> Any:
    return lanewise(lambda builder, vector: call_llvm(builder, "fabs", vector), lanes)


@intrinsic
def square_root(_: Any, lanes: Any) -> Any:
    return lanewise(lambda builder, vector: call_llvm(builder, "sqrt", vector), lanes)


def _reduction(lanes: Any, combine: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while (half := vector.type.count // 2) > 0:
            low = _shuffle(builder, vector, list(range(half)))
            vector = combine(builder, low, _shuffle(builder, vector, list(range(half, 2 * half))))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return lanes.dtype(lanes), lower


@intrinsic
def largest(_: Any, lanes: Any) -> Any:
    """Return the largest value in any lane."""
    return _reduction(lanes, _emit_maximum)


@intrinsic
def lane_sum(_: Any, lanes: Any) -> Any:
    return _reduction(lanes, ir.IRBuilder.fadd)


@dataclass(frozen=True)
class _Format:
    bits: int
    fraction_bits: int
    exponent_bias: int
    degree: int  # of the polynomial for 2^f on [-1/2, 1/2], for an error of a few roundings
    lowest: int  # 2^t is zero below this, so that later products do not turn subnormal and slow


LOWEST32 = -60
_FORMATS = {"f32": _Format(32, 23, 127, 5, LOWEST32), "f64": _Format(64, 52, 1023, 11, -1000)}


def _constant(like: Any, number: float) -> Any:
    return ir.Constant(like.type, [float(number)] * like.type.count)


def _series(terms: int) -> list[float]:
    """Return the coefficients of (2^f - 1) / f, by Chebyshev economisation of its Taylor series."""
    taylor = Polynomial([log(2) ** n / factorial(n) for n in range(1, terms + 6)])
    tail = taylor.convert(domain=[-0.5, 0.5], kind=Chebyshev)
    tail.coef[:terms] = 0
    return list((taylor - tail.convert(kind=Polynomial)).coef[:terms])


def _split_power(builder: Any, t: Any) -> tuple[Any, Any, Any]:
    """Emit (2^r, f, (2^f - 1) / f) for t = r + f with r whole."""
    form = _FORMATS[t.type.element.intrinsic_name]
    # Adding 1.5 * 2^fraction_bits rounds t and leaves r + bias in the lowest bits.
    shift = _constant(t, 1.5 * 2**form.fraction_bits + form.exponent_bias)
    shifted = builder.fadd(t, shift)
    fraction = builder.fsub(t, builder.fsub(shifted, shift))
    whole = ir.VectorType(ir.IntType(form.bits), t.type.count)
    places = ir.Constant(whole, [form.fraction_bits] * whole.count)
    power = builder.bitcast(builder.shl(builder.bitcast(shifted, whole), places), t.type)
    *rest, series = (_constant(t, coefficient) for coefficient in _series(form.degree))
    for coefficient in reversed(rest):
        series = call_llvm(builder, "fmuladd", series, fraction, coefficient)
    return power, fraction, series


def _emit_exp2(builder: Any, t: Any, floor: Any) -> Any:
    lowest = _constant(t, _FORMATS[t.type.element.intrinsic_name].lowest)
    lowest = emit_if_greater(builder, floor, lowest, floor, lowest)
    power, fraction, series = _split_power(builder, t)
    value = builder.fmul(power, call_llvm(builder, "fmuladd", series, fraction, _constant(t, 1)))
    return emit_if_greater(builder, t, lowest, value, _constant(t, 0))


def _emit_tanh(builder: Any, t: Any) -> Any:
    # tanh|t| = m / (m + 2) with m = e^(2|t|) - 1, which keeps its digits near zero.
    exponent = builder.fmul(call_llvm(builder, "fabs", t), _constant(t, 2 / log(2)))
    saturated = _constant(t, 60)
    exponent = emit_if_greater(builder, exponent, saturated, saturated, exponent)
    power, fraction, series = _split_power(builder, exponent)
    excess = builder.fmul(series, fraction)
    m = call_llvm(builder, "fmuladd", power, excess, builder.fsub(power, _constant(t, 1)))
    return call_llvm(builder, "copysign", builder.fdiv(m, builder.fadd(m, _constant(t, 2))), t)


def _emit_reciprocal(builder: Any, x: Any) -> Any:
    # The bits of a float, read as an integer, are nearly a linear function of its logarithm.
    form = _FORMATS[x.type.element.intrinsic_name]
    whole = ir.VectorType(ir.IntType(form.bits), x.type.count)
    ones = ir.Constant(whole, [2 * form.exponent_bias << form.fraction_bits] * whole.count)
    return builder.bitcast(builder.sub(ones, builder.bitcast(x, whole)), x.type)


@intrinsic
def approximate_reciprocal(_: Any, x: Any) -> Any:
    """Return between 1 / x and 1.125 / x, for a positive x, at a tenth of the cost of dividing."""
    return lanewise(_emit_reciprocal, x)


@intrinsic
def exp2(_: Any, t: Any, floor: Any) -> Any:
    """Return 2^t within a few units in the last place, or zero for NaN and below the floor.

    t must be below the format's largest exponent.
    """
    return lanewise(_emit_exp2, t, floor)


@intrinsic
def tanh(_: Any, t: Any) -> Any:
    return lanewise(_emit_tanh, t)

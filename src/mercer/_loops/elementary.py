"""2^t and tanh on lanes, to within a few units in the last place, and an approximate reciprocal."""

from dataclasses import dataclass
from math import factorial, log
from typing import Any

from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial

from mercer._loops.lanes import call_llvm, emit_if_greater, intrinsic, lanewise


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
    """Return 2^t, for t below the format's largest exponent. Below the floor, and for NaN, zero."""
    return lanewise(_emit_exp2, t, floor)


@intrinsic
def tanh(_: Any, t: Any) -> Any:
    return lanewise(_emit_tanh, t)

"""2^t and tanh on lanes, to within a few units in the last place."""

from dataclasses import dataclass
from math import factorial, log
from typing import Any

from llvmlite import ir

from mercer._loops.lanes import call_llvm, emit_if_greater, intrinsic, lanewise


@dataclass(frozen=True)
class _Format:
    bits: int
    fraction_bits: int
    exponent_bias: int
    terms: int  # of the Taylor series of 2^f on [-1/2, 1/2], for an error near one rounding
    lowest: int  # 2^t is zero below this, so that later products do not turn subnormal and slow


_FORMATS = {"f32": _Format(32, 23, 127, 6, -60), "f64": _Format(64, 52, 1023, 13, -1000)}


def _constant(like: Any, number: float) -> Any:
    return ir.Constant(like.type, [float(number)] * like.type.count)


def _split_power(builder: Any, t: Any) -> tuple[Any, Any]:
    """Emit (2^r, 2^f - 1) for t = r + f with r whole."""
    form = _FORMATS[t.type.element.intrinsic_name]
    # Adding 1.5 * 2^fraction_bits rounds t and leaves r + bias in the lowest bits.
    shift = _constant(t, 1.5 * 2**form.fraction_bits + form.exponent_bias)
    shifted = builder.fadd(t, shift)
    fraction = builder.fsub(t, builder.fsub(shifted, shift))
    whole = ir.VectorType(ir.IntType(form.bits), t.type.count)
    places = ir.Constant(whole, [form.fraction_bits] * whole.count)
    power = builder.bitcast(builder.shl(builder.bitcast(shifted, whole), places), t.type)
    highest, *rest = (_constant(t, log(2) ** n / factorial(n)) for n in range(form.terms, 0, -1))
    series = highest
    for coefficient in rest:
        series = call_llvm(builder, "fmuladd", series, fraction, coefficient)
    return power, builder.fmul(series, fraction)


def _emit_exp2(builder: Any, t: Any) -> Any:
    lowest = _constant(t, _FORMATS[t.type.element.intrinsic_name].lowest)
    power, excess = _split_power(builder, t)
    value = call_llvm(builder, "fmuladd", power, excess, power)
    return emit_if_greater(builder, t, lowest, value, _constant(t, 0))


def _emit_tanh(builder: Any, t: Any) -> Any:
    # tanh|t| = m / (m + 2) with m = e^(2|t|) - 1, which keeps its digits near zero.
    exponent = builder.fmul(call_llvm(builder, "fabs", t), _constant(t, 2 / log(2)))
    saturated = _constant(t, 60)
    power, excess = _split_power(
        builder, emit_if_greater(builder, exponent, saturated, saturated, exponent)
    )
    m = call_llvm(builder, "fmuladd", power, excess, builder.fsub(power, _constant(t, 1)))
    return call_llvm(builder, "copysign", builder.fdiv(m, builder.fadd(m, _constant(t, 2))), t)


@intrinsic
def exp2(_: Any, t: Any) -> Any:
    """Return 2^t, for t below the format's largest exponent; NaN gives zero."""
    return lanewise(_emit_exp2, t)


@intrinsic
def tanh(_: Any, t: Any) -> Any:
    return lanewise(_emit_tanh, t)

"""The exponential and its relatives, on lanes."""

from dataclasses import dataclass
from math import factorial, log
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.polynomial import Chebyshev, Polynomial

from mercer._loops.lanes import call_llvm, emit_if_greater, intrinsic, lanewise, shuffle
from mercer._loops.target import HAS_AVX512


@dataclass(frozen=True)
class _Format:
    bits: int
    fraction_bits: int
    exponent_bias: int
    degree: int  # of the polynomial for 2^f on [-1/2, 1/2], for an error of a few roundings
    lowest: int  # 2^t is zero below this, so that later products do not turn subnormal and slow


LOWEST32 = -60
TABLED_DEGREE = 6  # in float64, on [-1/32, 1/32]
_FORMATS = {"f32": _Format(32, 23, 127, 5, LOWEST32), "f64": _Format(64, 52, 1023, 11, -1000)}


def _constant(like: Any, number: float) -> Any:
    return ir.Constant(like.type, [float(number)] * like.type.count)


def _series(terms: int, reach: float) -> list[float]:
    """Return the coefficients of (2^f - 1) / f for |f| <= reach, by Chebyshev economisation."""
    taylor = Polynomial([log(2) ** n / factorial(n) for n in range(1, terms + 6)])
    tail = taylor.convert(domain=[-reach, reach], kind=Chebyshev)
    tail.coef[:terms] = 0
    return list((taylor - tail.convert(kind=Polynomial)).coef[:terms])


def _look_up(builder: Any, table: list[int], positions: Any) -> Any:
    """Emit table[position % 16] for 64-bit lanes, from two AVX-512 registers."""
    register = ir.VectorType(ir.IntType(64), 8)
    kind = ir.FunctionType(register, [register] * 3)
    permute = cgutils.get_or_insert_function(
        builder.module, kind, "llvm.x86.avx512.vpermi2var.q.512"
    )
    low, high = register(table[:8]), register(table[8:])
    some = [shuffle(builder, range(at, at + 8), positions) for at in range(0, 32, 8)]
    found = [builder.call(permute, [low, each, high]) for each in some]
    halves = [shuffle(builder, range(16), *pair) for pair in (found[:2], found[2:])]
    return shuffle(builder, range(32), *halves)


def _split_power(builder: Any, t: Any, tabled: bool = False) -> tuple[Any, Any, Any]:
    """Emit (2^r, f, (2^f - 1) / f) for t = r + f, with r whole or, if `tabled`, in sixteenths."""
    form = _FORMATS[t.type.element.intrinsic_name]
    spare_bits, degree = (4, TABLED_DEGREE) if tabled else (0, form.degree)
    places = form.fraction_bits - spare_bits
    # Adding 1.5 * 2^places rounds t and leaves r + bias in the lowest bits.
    shift = _constant(t, 1.5 * 2**places + form.exponent_bias)
    shifted = builder.fadd(t, shift)
    fraction = builder.fsub(t, builder.fsub(shifted, shift))
    whole = ir.VectorType(ir.IntType(form.bits), t.type.count)
    rounded = builder.bitcast(shifted, whole)
    power = builder.shl(rounded, whole([places] * whole.count))
    if tabled:  # so far the bits of 2^s are those of 1 + s, for each sixteenth s
        steps = np.arange(16) / 16
        table = np.exp2(steps).view(np.int64) - (1 + steps).view(np.int64)
        power = builder.add(power, _look_up(builder, table.tolist(), rounded))
    *rest, series = (_constant(t, term) for term in _series(degree, 0.5 ** (1 + spare_bits)))
    for coefficient in reversed(rest):
        series = call_llvm(builder, "fmuladd", series, fraction, coefficient)
    return builder.bitcast(power, t.type), fraction, series


def _emit_exp2(builder: Any, t: Any, floor: Any) -> Any:
    form = _FORMATS[t.type.element.intrinsic_name]
    lowest = emit_if_greater(builder, floor, lowest := _constant(t, form.lowest), floor, lowest)
    power, fraction, series = _split_power(builder, t, tabled=HAS_AVX512 and form.bits == 64)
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

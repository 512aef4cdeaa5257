"""Lanes: a short vector of floats that compiled loops hold in registers.

LLVM's own vectoriser gives up on an argmax and on a register-tiled product, so the hot loops state
their vectors. Lanes take `+ - * /`, and a number beside them stands for every lane.
Positions count the elements of a C-contiguous array, whatever its shape.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from mercer._loops.target import LANE_BYTES, REGISTER_BYTES
from mercer._utils.arrays import CACHE_LINE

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


def shuffle(builder: Any, lanes: Iterable[int], *vectors: Any) -> Any:
    """Emit these lanes of one vector, or of two that are numbered end to end."""
    chosen = list(lanes)
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(chosen)), chosen)
    return builder.shuffle_vector(vectors[0], vectors[-1], mask)


def _repeat(builder: Any, number: Any, count: int) -> Any:
    single = ir.Constant(ir.VectorType(number.type, 1), None)
    return shuffle(builder, [0] * count, builder.insert_element(single, number, ir.IntType(32)(0)))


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


def _address(context: Any, builder: Any, kinds: Any, values: Any, count: int) -> Any:
    """Point at `count` elements of the first value, from the position in the second."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    position = context.cast(builder, values[1], kinds[1], types.intp)
    if context.enable_boundscheck:
        for end in (position, builder.add(position, position.type(count - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    vector = ir.VectorType(context.get_value_type(kinds[0].dtype), count)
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
        return builder.load(
            _address(context, builder, signature.args, values, lanes.count), align=4
        )

    return lanes(array, position), lower


@intrinsic
def load_like(_: Any, like: Any, array: Any, position: Any) -> Any:
    """Return lanes of the first array's element type, which may be wider than the second's."""
    lanes = LanesType(like.dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature.args[1:], values[1:], lanes.count)
        return builder.fpext(builder.load(address, align=4), context.get_value_type(lanes))

    return lanes(like, array, position), lower


@intrinsic
def store(_: Any, array: Any, position: Any, lanes: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature.args, values, lanes.count), 4)

    return types.void(array, position, LanesType(array.dtype)), lower


@intrinsic
def accumulate(_: Any, sums: Any, position: Any, lanes: Any, factor: Any) -> Any:
    """Add factor * lanes into a float64 array, in float64 whatever the lanes hold."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature.args, values, lanes.count)
        wide = builder.fpext(values[2], ir.VectorType(ir.DoubleType(), lanes.count))
        factors = _repeat(builder, values[3], lanes.count)
        total = call_llvm(builder, "fmuladd", wide, factors, builder.load(address, align=8))
        builder.store(total, address, 8)

    return types.void(sums, position, lanes, types.float64), lower


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Ask for the memory of a vector that will soon be used. Any position is allowed."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        start = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        options = [cgutils.int32_t(option) for option in (0, 3, 1)]  # read, keep near, data
        kind = ir.FunctionType(ir.VoidType(), [start.type, *(one.type for one in options)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, LANE_BYTES, CACHE_LINE):
            builder.call(function, [builder.gep(start, [cgutils.intp_t(line)]), *options])

    return types.void(array, types.intp), lower


@intrinsic
def transpose(
    _: Any, target: Any, position: Any, source: Any, rows: Any, width: Any, column: Any, stride: Any
) -> Any:
    """Turn a square whose side is one register: the first of these rows, from this column on.

    Its columns go to the target from the position on, `stride` apart.
    """
    side = REGISTER_BYTES * 8 // target.dtype.bitwidth
    zipped = [lane // 2 + side * (lane % 2) for lane in range(side)]
    halves = zipped, [lane + side // 2 for lane in zipped]

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def at(kind: Any, array: Any, start: Any, step: Any) -> Any:
            where = array, builder.add(start, step)
            return _address(context, builder, (kind, types.intp), where, side)

        numbers, lines = context.make_array(rows)(context, builder, values[3]).data, []
        for i in range(side):
            start = builder.mul(builder.load(builder.gep(numbers, [cgutils.intp_t(i)])), values[4])
            lines.append(builder.load(at(source, values[2], start, values[5]), align=4))
        for _ in range(side.bit_length() - 1):  # perfect shuffles
            pairs = zip(lines[: side // 2], lines[side // 2 :], strict=True)
            lines = [shuffle(builder, half, *pair) for pair in pairs for half in halves]
        for i, line in enumerate(lines):
            step = builder.mul(cgutils.intp_t(i), values[6])
            builder.store(line, at(target, values[0], values[1], step), 4)

    return types.void(target, types.intp, source, rows, *[types.intp] * 3), lower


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


def _emit_add_pairs(builder: Any, left: Any, right: Any, total: Any) -> Any:
    count = total.type.count
    shorts, wide = (ir.VectorType(ir.IntType(bits), 2 * count) for bits in (16, 32))
    if total.type.element != ir.FloatType():
        return total  # no float64 holds pairs, but the call must compile
    products = builder.mul(
        *(builder.sext(builder.bitcast(each, shorts), wide) for each in (left, right))
    )
    sums = builder.add(*(shuffle(builder, range(odd, 2 * count, 2), products) for odd in (0, 1)))
    return builder.bitcast(builder.add(builder.bitcast(total, sums.type), sums), total.type)


@intrinsic
def add_pairs(_: Any, left: Any, right: Any, total: Any) -> Any:
    """Read each float32 as two 16-bit integers, and add both products to a 32-bit integer."""
    return lanewise(_emit_add_pairs, left, right, total)


@intrinsic
def from_integers(_: Any, lanes: Any) -> Any:
    """Return the numbers whose bits these lanes hold as integers."""
    whole = ir.VectorType(ir.IntType(lanes.dtype.bitwidth), lanes.count)
    return lanewise(
        lambda builder, bits: builder.sitofp(builder.bitcast(bits, whole), bits.type), lanes
    )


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
            low = shuffle(builder, range(half), vector)
            vector = combine(builder, low, shuffle(builder, range(half, 2 * half), vector))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return lanes.dtype(lanes), lower


@intrinsic
def largest(_: Any, lanes: Any) -> Any:
    """Return the largest value in any lane."""
    return _reduction(lanes, _emit_maximum)


@intrinsic
def lane_sum(_: Any, lanes: Any) -> Any:
    return _reduction(lanes, ir.IRBuilder.fadd)

"""The annotations of a loop, read as the Numba signatures that it is compiled for.

An array is a writable C-ordered vector, unless its type below says otherwise. A loop with an
argument of `Reals` is compiled twice, for float64 and for float32.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import numba
import numpy as np
from numba import types

from mercer._utils.arrays import Array, Floats, Indices, Mask

_Array = TypeVar("_Array")
_EITHER_PRECISION, _READONLY = "either precision", "read-only"
_DTYPES: dict[Any, type] = {Floats: np.float64, Indices: np.intp, Mask: np.bool_}

ReadOnly = Annotated[_Array, _READONLY]
EitherPrecision = Annotated[_Array, _EITHER_PRECISION]  # a tuple with `Reals` in it
# Tuples whose `Reals` have one precision only.
InFloat32 = Annotated[_Array, np.dtype(np.float32)]
InFloat64 = Annotated[_Array, np.dtype(np.float64)]
Matrix = Annotated[Floats, 2]
Reals = Annotated[Array, _EITHER_PRECISION]
RealMatrix = Annotated[Reals, 2]
Float32s = Annotated[Array, np.float32]
Float32Matrix = Annotated[Float32s, 2]
Int16Matrix = Annotated[Array, np.int16, 2]
UInt8s = Annotated[Array, np.uint8]
UInt32s = Annotated[Array, np.uint32]
UInt64s = Annotated[Array, np.uint64]


def signatures_of(function: Callable[..., Any]) -> list[tuple[Any, ...]]:
    hints = [p.annotation for p in inspect.signature(function).parameters.values()]
    twice = any(mark is _EITHER_PRECISION for hint in hints for mark in _marks(hint))
    precisions = [np.float64, np.float32] if twice else [np.float64]
    return [tuple(_numba_type(hint, real) for hint in hints) for real in precisions]


def _marks(hint: Any) -> list[Any]:
    return list(get_args(hint)[1:]) if get_origin(hint) is Annotated else []


def _numba_type(hint: Any, real: type) -> Any:
    if fixed := [mark for mark in _marks(hint) if isinstance(mark, np.dtype)]:
        return _numba_type(get_args(hint)[0], fixed[0].type)
    if _EITHER_PRECISION in _marks(hint) and hasattr(get_args(hint)[0], "_fields"):
        return _numba_type(get_args(hint)[0], real)
    if hint in (int, float, bool):
        return numba.typeof(hint())
    if hasattr(hint, "_fields"):
        fields = get_type_hints(hint, include_extras=True).values()
        return types.BaseTuple.from_types([_numba_type(field, real) for field in fields], hint)
    if get_origin(hint) is tuple:
        return types.BaseTuple.from_types([_numba_type(item, real) for item in get_args(hint)])
    marks, plain = _marks(hint), get_args(hint)[0] if get_origin(hint) is Annotated else hint
    stated = [mark for mark in marks if isinstance(mark, type)]
    dtype = real if _EITHER_PRECISION in marks else stated[0] if stated else _DTYPES[plain]
    dimensions = next((mark for mark in marks if isinstance(mark, int)), 1)
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", _READONLY in marks)

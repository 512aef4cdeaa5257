"""Array types, and arrays laid out the way the compiled loops want them."""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Array = NDArray[Any]
Samples = Any  # whatever a kernel takes: an array, a sparse matrix, a table or a list of objects

AnyArray = TypeVar("AnyArray", bound=Array)

CACHE_LINE = 64  # bytes
PADDING = 64  # a whole number of lanes, on every processor and in both precisions
EPSILON = float(np.finfo(np.float64).eps)
EPSILON32 = float(np.finfo(np.float32).eps)


def padded(length: int) -> int:
    """Round a row's length up, so that vector loops need no remainder."""
    return -(-length // PADDING) * PADDING


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Allocate an array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def readonly(array: AnyArray) -> AnyArray:
    """Return a read-only view, so that writable and read-only input share one compiled loop."""
    view = array.view()
    view.flags.writeable = False
    return view


def spans(length: int, step: int) -> list[slice]:
    """Cut range(length) into slices of at most `step`."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def class_pairs(classes: int) -> tuple[Indices, Indices]:
    """Return the first and second classes of (0, 1), (0, 2), ..., (k - 2, k - 1)."""
    first, second = np.nonzero(np.arange(classes)[:, None] < np.arange(classes))
    return first.copy(), second.copy()  # each in one piece


def sums_by(keys: Indices, values: Floats, size: int) -> Floats:
    """Return the sum of the values for each key in range(size)."""
    return np.bincount(keys, values, size).astype(np.float64, copy=False)


def in_use(coef: Floats) -> Mask:
    """Return which columns of a (functions, points) array are not all zero."""
    return np.asarray(coef[0] != 0 if len(coef) == 1 else coef.any(axis=0))


def in_vectors(rows: Array, lanes: int, size: int) -> Array:
    """Turn (points, width) into (vectors, width, lanes), padded with zeros to at least this size."""
    whole, rest = divmod(len(rows), lanes)
    out = aligned_empty((-(-size // lanes), rows.shape[1], lanes), rows.dtype)
    out[:whole] = rows[: whole * lanes].reshape(whole, lanes, rows.shape[1]).transpose(0, 2, 1)
    out[whole:] = 0
    out[whole : whole + 1, :, :rest] = rows[whole * lanes :].T
    return out


def narrowed(array: Array, dtypes: Any = (np.int8, np.int16, np.int32, np.float32)) -> Array:
    """Return the array in the first of these smaller types that holds every value, or as it is."""
    for dtype in (each for each in dtypes if np.dtype(each).itemsize < array.itemsize):
        with np.errstate(invalid="ignore", over="ignore"):
            # The first few values mostly settle it.
            if all((part.astype(dtype) == part).all() for part in (array.flat[:256], array)):
                return array.astype(dtype)
    return array

"""A large matrix of points without its zeros, and in the narrowest type that loses nothing."""

from typing import Any

import numpy as np

from mercer._model.checks import require
from mercer._utils.arrays import Samples, narrowed

PACKED_FROM = 2**14  # numbers; a smaller matrix stays in a format that more releases read


def packed(points: Samples) -> Any:
    """Return a dict, or the points themselves where that would not halve their size."""
    is_matrix = type(points) is np.ndarray and points.ndim == 2 and points.dtype == np.float64
    if not is_matrix or points.size < PACKED_FROM:
        return points
    values, present = points.ravel(), None
    if 2 * np.count_nonzero(values) < values.size:
        values, present = values[values != 0], np.packbits(values != 0)
    if (values := narrowed(values)).nbytes > points.nbytes / 2:
        return points
    return {"shape": list(points.shape), "present": present, "values": values}


def unpacked(points: Any) -> Samples:
    if type(points) is not dict:
        return points
    (height, width), present, values = points["shape"], points["present"], points["values"]
    require(values.ndim == 1 and values.dtype.kind in "if", "the packed points must be numbers")
    if present is None:
        return values.astype(np.float64).reshape(height, width)
    require(present.size == -(-height * width // 8), "the packed points need a bit for each cell")
    where = np.flatnonzero(np.unpackbits(present, count=height * width))
    require(where.size == values.size, "the packed points need a value for each bit that is set")
    matrix = np.zeros((height, width))
    matrix.flat[where] = values
    return matrix

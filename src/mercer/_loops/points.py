"""Points as the tile loops read them, and the passes that prepare them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mercer._loops.jit import entry_no_alloc, inlined, inner_no_alloc
from mercer._loops.lanes import filled, lane_count, lane_sum, load_like, multiply_add
from mercer._loops.signatures import (
    Int16Matrix,
    Matrix,
    ReadOnly,
    Reals,
    UInt32s,
)
from mercer._utils.arrays import Array, Floats, Indices, readonly


class Points(NamedTuple):
    """Rows in CSR form; dense rows are the case that stores every entry and no feature numbers."""

    starts: Indices
    features: UInt32s
    values: ReadOnly[Reals]
    bias: Reals  # each point's own term in the kernel's formula
    width: int
    dense: bool


class DualCoef(NamedTuple):
    """Coefficients in CSR form: for each point, the functions that it enters and by how much."""

    starts: Indices
    functions: Indices
    values: Floats
    total: int  # of functions


_FLOAT64 = np.zeros(0)  # names the precision of some lanes
NO_COEF = DualCoef(np.zeros(1, np.intp), np.zeros(0, np.intp), np.zeros(0), 0)


def one_function(coef: Floats) -> DualCoef:
    return DualCoef(np.arange(coef.size + 1), np.zeros(coef.size, np.intp), coef, 1)


def reordered(dual_coef: DualCoef, order: Indices) -> DualCoef:
    """Return the coefficients of the points at these positions."""
    starts, functions, values, total = dual_coef
    lengths = np.diff(starts)[order]
    ends = np.concatenate([[0], np.cumsum(lengths)])
    chosen = np.arange(ends[-1]) + np.repeat(starts[order] - ends[:-1], lengths)
    return DualCoef(ends, functions[chosen], values[chosen], total)


@inlined
def entries(points: Points, row: int | np.uint64) -> range:
    # Unsigned positions spare the test for an index that counts from the end.
    at = np.uint64(row)
    return range(np.uint64(points.starts[at]), np.uint64(points.starts[at + np.uint64(1)]))


@inner_no_alloc
def dot(left: Floats, right: Floats) -> float:
    lanes, total = lane_count(_FLOAT64), 0.0
    whole = left.size - left.size % lanes
    sums = filled(_FLOAT64, 0)
    for at in range(0, whole, lanes):
        sums = multiply_add(load_like(_FLOAT64, left, at), load_like(_FLOAT64, right, at), sums)
    for a in range(whole, left.size):
        total += left[a] * right[a]
    return float(total + lane_sum(sums))


@inlined
def dot_with(points: Points, row: int, vector: Floats) -> float:
    if points.dense:
        return dot(points.values[points.starts[row] : points.starts[row + 1]], vector)
    total = 0.0
    for entry in entries(points, row):
        total += points.values[entry] * vector[points.features[entry]]
    return total


@entry_no_alloc
def compress(
    X: ReadOnly[Matrix], centre: Floats, starts: Indices, features: UInt32s, values: Floats
) -> None:
    """Write X - centre in CSR form, into arrays with room for one more than its entries."""
    size = np.uint64(0)
    for row in range(X.shape[0]):
        starts[row] = size
        for feature in range(X.shape[1]):
            value = X[row, feature] - centre[feature]
            features[size], values[size] = feature, value
            size += np.uint64(value != 0)
    starts[X.shape[0]] = size


@entry_no_alloc
def squared_norms(starts: Indices, values: ReadOnly[Floats], out: Floats) -> None:
    for row in range(out.size):
        own = values[starts[row] : starts[row + 1]]
        out[row] = dot(own, own)


@entry_no_alloc
def quantise(X: ReadOnly[Matrix], unit: float, out: Int16Matrix, errors: Floats) -> None:
    """Write X in whole units, and each row's squared distance from that."""
    for row in range(len(X)):
        source, target, total = X[row], out[row], 0
        for k in range(source.size):
            exact = source[k] * (1 / unit)
            target[k] = whole = np.rint(exact)
            total += (int(abs(exact - whole) * 1024) + 1) ** 2  # integers add in any order
        errors[row] = total * (unit / 1024) ** 2


def dense_points(X: Array) -> Points:
    """Return the rows of a C-ordered matrix, with no bias."""
    starts, features = np.arange(len(X) + 1) * X.shape[1], np.zeros(0, np.uint32)
    return Points(
        starts, features, readonly(X.reshape(-1)), np.zeros(len(X), X.dtype), X.shape[1], True
    )


def sparse_points(X: Any) -> Points:
    """Return the rows of a CSR matrix, with no bias."""
    starts, features = X.indptr.astype(np.intp), X.indices.astype(np.uint32)
    return Points(
        starts,
        features,
        readonly(np.ascontiguousarray(X.data)),
        np.zeros(X.shape[0]),
        X.shape[1],
        False,
    )


def as_matrix(points: Points) -> Any:
    """Return an array or a CSR matrix on the same memory."""
    starts, features, values, _, width, dense = points
    shape = starts.size - 1, width
    return (
        values.reshape(shape)
        if dense
        else sparse.csr_array((values, features.view(np.int32), starts), shape)
    )

"""Points as the tile loops read them, and the passes that prepare them."""

from typing import NamedTuple

import numpy as np

from mercer._loops.jit import entry_no_alloc, inlined
from mercer._loops.signatures import (
    Matrix,
    ReadOnly,
    Reals,
    UInt32s,
)
from mercer._utils.arrays import Floats, Indices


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
def entries(points: Points, row: int) -> range:
    # Unsigned positions spare the test for an index that counts from the end.
    return range(np.uint64(points.starts[row]), np.uint64(points.starts[row + 1]))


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
        total = 0.0
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += values[entry] * values[entry]
        out[row] = total

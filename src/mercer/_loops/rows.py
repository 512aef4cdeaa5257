"""Passes over kernel values that are already in memory, and over points for the linear kernel."""

import numpy as np

from mercer._loops.jit import compiled, entry_no_alloc, inner_no_alloc
from mercer._loops.lanes import filled, lane_count, lane_sum, load, multiply_add
from mercer._loops.points import DualCoef, Points, entries
from mercer._loops.signatures import (
    Matrix,
    ReadOnly,
    RealMatrix,
)
from mercer._utils.arrays import Floats, Indices

REPLACE, ADD, MULTIPLY = range(3)


@compiled
def merge(how: int, factor: float, tile: RealMatrix, length: int, out: Matrix, offset: int) -> None:
    """Bring factor * tile[:, :length] into `out` from column `offset` on, in float64."""
    for line in range(tile.shape[0]):
        source, target = tile[line], out[line, offset:]
        if how == REPLACE:
            for at in range(length):
                target[at] = factor * source[at]
        elif how == ADD:
            for at in range(length):
                target[at] += factor * source[at]
        else:
            for at in range(length):
                target[at] *= factor * source[at]


@inner_no_alloc
def dot(left: Floats, right: Floats) -> float:
    lanes, total = lane_count(left), 0.0
    whole = left.size - left.size % lanes
    sums = filled(left, 0)
    for at in range(0, whole, lanes):
        sums = multiply_add(load(left, at), load(right, at), sums)
    for a in range(whole, left.size):
        total += left[a] * right[a]
    return float(total + lane_sum(sums))


@entry_no_alloc
def gather(
    matrix: ReadOnly[RealMatrix], rows: Indices, cols: Indices, out: RealMatrix, offset: int
) -> None:
    """Copy matrix[rows][:, cols] into `out`, from column `offset` on."""
    for r in range(rows.size):
        source, target = matrix[rows[r]], out[r, offset:]
        for c in range(cols.size):
            target[c] = source[np.uint64(cols[c])]


@entry_no_alloc
def combine_rows(
    matrix: ReadOnly[RealMatrix], rows: Indices, first: int, dual_coef: DualCoef, out: Matrix
) -> None:
    """Add the weighted rows of the matrix, from column `first` on, to each function's row of out."""
    for r in range(rows.size):
        source = matrix[rows[r], first:]
        for e in range(dual_coef.starts[r], dual_coef.starts[r + 1]):
            target, weight = out[dual_coef.functions[e]], dual_coef.values[e]
            for c in range(target.size):
                target[c] += weight * source[c]


@entry_no_alloc
def sum_points(points: Points, cols: Indices, dual_coef: DualCoef, primal_weights: Matrix) -> None:
    """Add the weighted points to each function's row of `primal_weights`."""
    for c in range(cols.size):
        first = np.uint64(points.starts[cols[c]])
        for e in range(dual_coef.starts[c], dual_coef.starts[c + 1]):
            primal, weight = primal_weights[dual_coef.functions[e]], dual_coef.values[e]
            for entry in entries(points, cols[c]):
                feature = entry - first if points.dense else np.uint64(points.features[entry])
                primal[feature] += weight * points.values[entry]


@entry_no_alloc
def project_points(points: Points, rows: Indices, primal_weights: Matrix, out: Matrix) -> None:
    """Write each point's dot product with each normal."""
    for r in range(rows.size):
        start, stop = points.starts[rows[r]], points.starts[rows[r] + 1]
        for function in range(primal_weights.shape[0]):
            primal, total = primal_weights[function], 0.0
            if points.dense:
                total = dot(points.values[start:stop], primal)
            else:
                for entry in entries(points, rows[r]):
                    total += points.values[entry] * primal[points.features[entry]]
            out[function, r] = total


@entry_no_alloc
def count_votes(
    values: Matrix, error_bound: Matrix, wins: Matrix, losses: Matrix, sums: Matrix
) -> None:
    """Add up each class's wins and losses by more than the error bound, and its margins.

    `values` and `error_bound` are (pairs, rows). A value is positive for the pair's first class, and an
    exact zero goes to the second.
    """
    pair = 0
    for first in range(wins.shape[0]):
        for second in range(first + 1, wins.shape[0]):
            value, limit = values[pair], error_bound[min(pair, error_bound.shape[0] - 1)]
            for row in range(value.size):
                wins[first, row] += value[row] > limit[row]
                losses[second, row] += value[row] > limit[row]
            for row in range(value.size):
                wins[second, row] += value[row] <= -limit[row]
                losses[first, row] += value[row] <= -limit[row]
            for row in range(value.size):
                sums[first, row] += value[row]
                sums[second, row] -= value[row]
            pair += 1

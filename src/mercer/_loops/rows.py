"""Passes over kernel values that are already in memory, and over points for the linear kernel."""

import numpy as np

from mercer._loops.jit import compiled, entry_no_alloc, inlined, inner_no_alloc
from mercer._loops.lanes import (
    lane_count,
    load,
    load_like,
    multiply_add,
    store,
    transpose,
)
from mercer._loops.points import DualCoef, Points, dot_with, entries
from mercer._loops.signatures import (
    Matrix,
    ReadOnly,
    RealMatrix,
)
from mercer._loops.target import REGISTER_BYTES
from mercer._utils.arrays import Array, Floats, Indices

REPLACE, ADD, MULTIPLY = range(3)
ROWS_AT_ONCE = 8  # whose sum stays in registers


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
def turn(
    source: Array, width: int, rows: Indices, columns: range, target: Array, start: int, stride: int
) -> None:
    """Copy some rows of `source`, which is so wide, so that each of these columns becomes a row."""
    side, count = REGISTER_BYTES // target.itemsize, len(columns)
    whole = rows.size // side * side if count >= side else 0
    for first in range(0, whole, side):
        for step in range(0, count, side):
            at = min(step, count - side)  # the last square may overlap the one before
            place = start + at * stride + first
            transpose(target, place, source, rows[first:], width, columns.start + at, stride)
    for r in range(whole, rows.size):
        for c in range(count):
            value = source[np.uint64(rows[r] * width + columns.start + c)]
            target[np.uint64(start + c * stride + r)] = value


@entry_no_alloc
def mirror(matrix: RealMatrix, rows: Indices, first: int, last: int) -> None:
    """Set matrix[first:last, rows] = matrix[rows, first:last].T, for consecutive rows."""
    flat, width = matrix.reshape(-1), matrix.shape[1]
    if rows.size:
        turn(flat, width, rows, range(first, last), flat, first * width + rows[0], width)


@entry_no_alloc
def gather(
    matrix: ReadOnly[RealMatrix], rows: Indices, cols: Indices, out: RealMatrix, offset: int
) -> None:
    """Copy matrix[rows][:, cols] into `out`, from column `offset` on."""
    for r in range(rows.size):
        source, target = matrix[rows[r]], out[r, offset:]
        for c in range(cols.size):
            target[c] = source[np.uint64(cols[c])]


@inner_no_alloc
def add_rows(matrix: Array, rows: Indices, weights: Floats, first: int, out: Floats) -> None:
    """Add the weighted rows of the matrix, from column `first` on, to `out`."""
    width, whole = matrix.shape[1], out.size - out.size % lane_count(out)
    for top in range(0, rows.size, ROWS_AT_ONCE):
        some = range(np.uint64(top), np.uint64(min(top + ROWS_AT_ONCE, rows.size)))
        for at in range(0, whole, lane_count(out)):
            total = load(out, at)
            for r in some:
                total = multiply_add(
                    load_like(out, matrix, rows[r] * width + first + at), weights[r], total
                )
            store(out, at, total)
        for r in some:
            for c in range(whole, out.size):
                out[c] += weights[r] * matrix[rows[r], first + c]


@entry_no_alloc
def combine_rows(
    matrix: ReadOnly[RealMatrix], rows: Indices, first: int, dual_coef: DualCoef, out: Matrix
) -> None:
    """As `add_rows`, to each function's row of out."""
    starts, functions, values, total = dual_coef
    if total == 1 and starts[rows.size] - starts[0] == rows.size:
        add_rows(matrix, rows, values[starts[0] :], first, out[0])
        return
    for r in range(rows.size):
        source = matrix[rows[r], first:]
        for e in range(starts[r], starts[r + 1]):
            target, weight = out[functions[e]], values[e]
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
    for function in range(primal_weights.shape[0]):
        for r in range(rows.size):
            out[function, r] = dot_with(points, rows[r], primal_weights[function])


@inlined
def _add_votes(value: Floats, limit: Floats, wins: Floats, losses: Floats, sign: float) -> None:
    for row in range(value.size):
        is_clear = sign * value[row] > limit[row]
        wins[row] += is_clear
        losses[row] += is_clear


@entry_no_alloc
def count_votes(
    values: Matrix, error_bound: Matrix, wins: Matrix, losses: Matrix, sums: Matrix
) -> None:
    """Add up each class's wins and losses by more than an error bound, or its wins and margins.

    `values` and `error_bound` are (pairs, rows). A value is positive for the pair's first class, and an
    exact zero goes to the second.
    """
    pair = 0
    for first in range(wins.shape[0]):
        for second in range(first + 1, wins.shape[0]):
            value = values[pair]
            if error_bound.size:
                _add_votes(value, error_bound[pair], wins[first], losses[second], 1.0)
                _add_votes(value, error_bound[pair], wins[second], losses[first], -1.0)
            else:
                won, lost, ahead, behind = wins[first], wins[second], sums[first], sums[second]
                for row in range(value.size):
                    won[row] += value[row] > 0
                    lost[row] += value[row] <= 0
                for row in range(value.size):
                    ahead[row] += value[row]
                    behind[row] -= value[row]
            pair += 1


@entry_no_alloc
def list_pairs(
    rows: Indices, ends: Indices, first: Indices, second: Indices, members: Indices, signs: Floats
) -> None:
    """Lay the rows of these pairs of classes end to end. Each class's rows stop at its end."""
    at = 0
    for pair in range(first.size):
        for label, sign in ((first[pair], 1.0), (second[pair], -1.0)):
            own, target, marks = (
                rows[ends[label - 1] if label else 0 : ends[label]],
                members[at:],
                signs[at:],
            )
            for i in range(own.size):
                target[i], marks[i] = own[i], sign
            at += own.size

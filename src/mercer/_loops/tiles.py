"""Tiles of the kernels K(x, z) = link(scale * sum_k term(x_k, z_k) + bias_x + bias_z).

A *panel* holds one vector's worth of points, transposed so that each feature is one load. Every
other point is run against the panel while it sits in the cache, and the link and the sum over
coefficients follow at once, so no tile ever travels to memory. A sparse panel has lines only for
the features that occur in it: `lines` maps a feature to its line, and line 0 is all zeros.
"""

from typing import NamedTuple

import numpy as np

from mercer._loops.boxes import Neighbours, near_columns
from mercer._loops.jit import allocating, compiled, inlined, inner_no_alloc
from mercer._loops.lanes import (
    Lanes,
    accumulate,
    exp2,
    filled,
    if_greater,
    lane_count,
    lane_sum,
    load,
    load_float64,
    magnitude,
    maximum,
    multiply_add,
    square_root,
    store,
    tanh,
)
from mercer._loops.points import DualCoef, Points, entries
from mercer._loops.signatures import (
    Matrix,
    RealMatrix,
    Reals,
    UInt32s,
)
from mercer._loops.target import LANE_BYTES
from mercer._utils.arrays import CACHE_LINE, Array, Floats, Indices

PRODUCT, SQUARED_DIFFERENCE, ABSOLUTE_DIFFERENCE, CHI_SQUARED, MINIMUM = range(5)
# EXP2 trusts that it cannot overflow, and GROWING_EXP2 checks. RATIO is sum / (biases - sum).
# MATERN is p(a) exp(-a) for a = sqrt(t), with p = 1, 1 + a or 1 + a + a^2 / 3 by the degree.
POWER, EXP2, TANH, GROWING_EXP2, RATIO, MATERN = range(6)
LOG2_E = 1.4426950408889634
SHARED = 6 if LANE_BYTES == 256 else 2  # points that share each load; their sums fill the registers
STRIP = 48  # points per pass over a panel; a multiple of SHARED
PACKED_AT_ONCE = 16  # rows
FEW_FUNCTIONS = (
    3  # up to here each takes a pass of its own over a strip, with its sums in registers
)
RUN = 112  # features summed on their own; short sums keep the bound on float32's error tight


class Formula(NamedTuple):
    term: int
    link: int
    scale: float
    degree: int = 1
    floor: float = -np.inf  # a power of two with an exponent below this counts as zero


class Panel(NamedTuple):
    values: Reals
    bias: Reals
    lines: UInt32s  # by feature
    spare: Reals  # zeros, one per line


class Strip(NamedTuple):
    """Some points, and a vector of kernel values for each."""

    positions: Array  # uint64, among the columns
    starts: Array  # uint64: the first entry of each point, and after them the ends
    bias: Array
    values: Array


class Transposed(NamedTuple):
    """Coefficients on the rows, and the sums that they make at the columns."""

    coef: Floats
    sums: Floats


NOT_TRANSPOSED = Transposed(np.zeros(0), np.zeros(0))


@allocating
def aligned(size: int, like: Array) -> Array:
    raw = np.empty(size + CACHE_LINE, like.dtype)
    start = (CACHE_LINE - np.intp(raw.ctypes.data) % CACHE_LINE) // raw.itemsize
    return raw[start : start + size]


@inner_no_alloc
def _pack_dense(points: Points, rows: Indices, values: Array, start: int) -> None:
    """Take a few rows at a time: each is read in order, and a cache line is written whole."""
    for first in range(0, rows.size, PACKED_AT_ONCE):
        some, position = rows[first : first + PACKED_AT_ONCE], np.uint64(start + first)
        for feature in range(points.width):
            for lane in range(np.uint64(some.size)):
                entry = np.uint64(some[lane] * points.width + feature)
                values[position + lane] = points.values[entry]
            position += np.uint64(lane_count(values))


@inner_no_alloc
def pack(points: Points, rows: Indices, panel: Panel, start: int, height: int) -> int:
    """Transpose the rows into the panel from `start` on, and return the lines now in use."""
    values, lines, lanes = panel.values, panel.lines, lane_count(panel.values)
    for lane in range(0 if points.dense else rows.size):
        for entry in entries(
            points, rows[lane]
        ):  # by arithmetic, since no branch could be foreseen
            line = lines[points.features[entry]]
            lines[points.features[entry]] = line + height * (line == 0)
            height += line == 0
    for line in range(0 if points.dense and rows.size == lanes else height):
        store(values, start + line * lanes, filled(values, 0))
    if points.dense:
        _pack_dense(points, rows, values, start)
        return height
    for lane in range(rows.size):
        for entry in entries(points, rows[lane]):
            position = start + lines[points.features[entry]] * lanes + lane
            values[np.uint64(position)] = points.values[entry]
    return height


@inlined
def add_term(term: int, total: Lanes, x: Lanes, z: float) -> Lanes:
    """Add any term but the product, which has loops of its own."""
    if term == MINIMUM:
        return total + if_greater(x, z, z, x)
    difference = x - z
    if term == ABSOLUTE_DIFFERENCE:
        return total + magnitude(difference)
    if term == CHI_SQUARED:  # the floor makes 0 / 0 zero
        return multiply_add(difference, difference / maximum(x + z, 1e-307), total)
    return multiply_add(difference, difference, total)


@inlined
def sum_terms(
    term: int, panel: Panel, start: int, height: int, points: Points, own: range
) -> Lanes:
    """Return sum_k term(x_k, z_k) for the panel's points x and the point z with these entries."""
    values, lines, spare, lanes = panel.values, panel.lines, panel.spare, lane_count(panel.values)
    total = filled(values, 0)
    if points.dense and term == PRODUCT:
        for entry in own:
            total = multiply_add(load(values, start), points.values[entry], total)
            start += lanes
    elif points.dense:
        for entry in own:
            total = add_term(term, total, load(values, start), points.values[entry])
            start += lanes
    elif term == PRODUCT:
        for entry in own:
            x = load(values, start + lines[points.features[entry]] * lanes)
            total = multiply_add(x, points.values[entry], total)
    elif term == MINIMUM:  # nothing is negative, so a zero on either side gives zero
        for entry in own:
            x = load(values, start + lines[points.features[entry]] * lanes)
            total = add_term(MINIMUM, total, x, points.values[entry])
    else:  # a zero on one side still counts, so every line is visited
        for entry in own:
            line = lines[points.features[entry]]
            if line == 0:
                total = add_term(term, total, filled(values, 0), points.values[entry])
            spare[line] = points.values[entry]
        for line in range(1, height):
            total = add_term(term, total, load(values, start + line * lanes), spare[line])
            spare[line] = 0
    return total


@inlined
def apply_link(formula: Formula, total: Lanes, bias: Lanes) -> Lanes:
    t = multiply_add(total, formula.scale, bias)
    if formula.link == EXP2:
        return exp2(t, formula.floor)
    if formula.link == TANH:
        return tanh(t)
    if formula.link == GROWING_EXP2:
        return if_greater(1023, t, exp2(t, formula.floor), np.inf)
    if formula.link == RATIO:
        return if_greater(bias, total, total / (bias - total), 0)
    if formula.link == MATERN:
        a = square_root(maximum(if_greater(1e30, t, t, 1e30), 0))  # NaN counts as far away
        slope = multiply_add(a, (formula.degree > 1) / 3, formula.degree > 0)
        return multiply_add(slope, a, 1) * exp2(a * -LOG2_E, formula.floor)
    power, degree = if_greater(t, t, 0, 1), formula.degree  # one in every lane
    while degree > 0:
        if degree & 1:
            power = power * t
        t, degree = t * t, degree >> 1
    return power


@inlined
def _add_products(values: Array, z: Array, strip: Strip, size: int, run: range) -> None:
    """Add a run of features to the panel's dot products, SHARED points at a time."""
    lanes, sums = lane_count(values), strip.values
    for first in range(0, size, SHARED):
        at = strip.starts[np.uint64(first) :]
        at0, at1, at2, at3, at4, at5 = at[0], at[1], at[2], at[3], at[4], at[5]
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = filled(values, 0)
        for k in run:
            x = load(values, np.intp(k) * lanes)
            sum0 = multiply_add(x, z[at0 + k], sum0)
            sum1 = multiply_add(x, z[at1 + k], sum1)
            sum2 = multiply_add(x, z[at2 + k], sum2)
            sum3 = multiply_add(x, z[at3 + k], sum3)
            sum4 = multiply_add(x, z[at4 + k], sum4)
            sum5 = multiply_add(x, z[at5 + k], sum5)
        _add_to_strip(sums, first, sum0, run.start == 0)
        _add_to_strip(sums, first + 1, sum1, run.start == 0)
        if SHARED > 2:  # otherwise the compiler drops these sums
            _add_to_strip(sums, first + 2, sum2, run.start == 0)
            _add_to_strip(sums, first + 3, sum3, run.start == 0)
            _add_to_strip(sums, first + 4, sum4, run.start == 0)
            _add_to_strip(sums, first + 5, sum5, run.start == 0)


@inlined
def _add_to_strip(strip: Array, place: int, total: Lanes, is_first: bool) -> None:
    at = place * lane_count(strip)
    store(strip, at, total if is_first else total + load(strip, at))


@inner_no_alloc
def _fill_strip(
    formula: Formula, panel: Panel, height: int, points: Points, cols: Indices, strip: Strip
) -> None:
    values, lanes, size = strip.values, lane_count(strip.values), strip.positions.size
    for c in range(np.uint64(size)):  # unsigned, or each access would test for a negative index
        point = np.uint64(cols[strip.positions[c]])
        strip.starts[c], strip.bias[c] = points.starts[point], points.bias[point]
        strip.starts[c + np.uint64(STRIP)] = points.starts[point + np.uint64(1)]
    if points.dense and formula.term == PRODUCT:
        for start in range(0, points.width, RUN):
            run = range(np.uint64(start), np.uint64(min(start + RUN, points.width)))
            _add_products(panel.values, points.values, strip, size, run)
    elif formula.term == PRODUCT:  # with a constant, the compiler leaves no branch in the loop
        for c in range(size):
            own = range(strip.starts[np.uint64(c)], strip.starts[np.uint64(c + STRIP)])
            store(values, c * lanes, sum_terms(PRODUCT, panel, 0, height, points, own))
    else:
        for c in range(size):
            own = range(strip.starts[np.uint64(c)], strip.starts[np.uint64(c + STRIP)])
            store(values, c * lanes, sum_terms(formula.term, panel, 0, height, points, own))
    bias, gaussian = load(panel.bias, 0), Formula(PRODUCT, EXP2, formula.scale, 1, formula.floor)
    if formula.link == EXP2:
        for c in range(size):
            biases = bias + strip.bias[np.uint64(c)]
            store(values, c * lanes, apply_link(gaussian, load(values, c * lanes), biases))
    else:
        for c in range(size):
            biases = bias + strip.bias[np.uint64(c)]
            store(values, c * lanes, apply_link(formula, load(values, c * lanes), biases))


@allocating
def _as_matrix(dual_coef: DualCoef, size: int) -> Floats:
    """Return the (functions, points) coefficients, or no rows where the functions are many."""
    starts, functions, values, total = dual_coef
    matrix = np.zeros((total if total <= FEW_FUNCTIONS else 0, size))
    for c in range(np.uint64(size if matrix.size else 0)):
        for e in range(np.uint64(starts[c]), np.uint64(starts[c + np.uint64(1)])):
            matrix[np.uint64(functions[e]), c] += values[e]
    return matrix


@inlined
def _apply_strip(strip: Strip, dual_coef: DualCoef, matrix: Floats, sums: Floats) -> None:
    """Add the strip's terms to each function's vector of sums."""
    starts, lanes, size = dual_coef.starts, lane_count(strip.values), strip.positions.size
    for c in range(0 if matrix.size else size):
        values, at = load(strip.values, c * lanes), strip.positions[np.uint64(c)]
        for e in range(np.uint64(starts[at]), np.uint64(starts[at + np.uint64(1)])):
            accumulate(sums, dual_coef.functions[e] * lanes, values, dual_coef.values[e])
    for function in range(len(matrix)):
        for part in range(0, lanes, lane_count(sums)):
            partial = load(sums, function * lanes + part)
            for c in range(size):
                values = load_float64(strip.values, c * lanes + part)
                coef = matrix[function, strip.positions[np.uint64(c)]]
                partial = multiply_add(values, coef, partial)
            store(sums, function * lanes + part, partial)


@inner_no_alloc
def _tallest_panel(points: Points, rows: Indices) -> int:
    lanes, tallest, size = lane_count(points.values), 0, 0
    for r in range(rows.size):
        size = size * (r % lanes != 0) + points.starts[rows[r] + 1] - points.starts[rows[r]]
        tallest = max(tallest, size)
    return min(tallest, points.width) + 1


@compiled
def evaluate(
    formula: Formula,
    left: Points,
    rows: Indices,
    right: Points,
    cols: Indices,
    near: Neighbours,
    lines: UInt32s,
    block: RealMatrix,
    offset: int,
    dual_coef: DualCoef,
    product: Matrix,
    transposed: Transposed,
) -> None:
    """Compute K(left[rows], right[cols]) and either store it or apply it, whichever has room.

    `block` is (cols, padded rows) and `product` is (functions, rows). A block is written from
    column `offset` on, so that threads can share it. `lines` holds a zero for each feature.
    Each panel meets only the columns that are `near` it. By symmetry, one tile can also serve a
    `transposed` product.
    """
    like, lanes = left.values, lane_count(left.values)
    tallest = _tallest_panel(left, rows)
    panel = Panel(
        aligned(tallest * lanes, like), aligned(lanes, like), lines, aligned(tallest, like)
    )
    panel.spare[:] = 0
    values, row_coef = aligned(STRIP * lanes, like), aligned(lanes, like)
    sums = aligned(product.shape[0] * lanes, product)
    scratch = aligned(2 * lane_count(near.coordinates), near.coordinates)
    positions, count = np.empty(cols.size + 1, np.uint64), cols.size
    for c in range(cols.size if near.limit == np.inf else 0):
        positions[c] = c
    starts, bias = np.zeros(2 * STRIP, np.uint64), aligned(STRIP, like)
    matrix = _as_matrix(dual_coef, cols.size)
    for top in range(0, rows.size, lanes):
        members = rows[top : top + lanes]
        if near.limit < np.inf:
            count = near_columns(near, top // lanes, scratch, positions)
            if count == 0:
                continue
        height = pack(left, members, panel, 0, left.width if left.dense else 1)
        for lane in range(lanes):
            panel.bias[lane] = left.bias[members[min(lane, members.size - 1)]]
            row_coef[lane] = transposed.coef[top + lane] if top + lane < transposed.coef.size else 0
        sums[:] = 0
        for first in range(0, count, STRIP):
            strip = Strip(positions[first : min(first + STRIP, count)], starts, bias, values)
            _fill_strip(formula, panel, height, right, cols, strip)
            if block.size:
                for c in range(strip.positions.size):
                    at = np.intp(strip.positions[np.uint64(c)]) * block.shape[1] + offset + top
                    store(block, at, load(values, c * lanes))
                continue
            _apply_strip(strip, dual_coef, matrix, sums)
            for c in range(strip.positions.size if transposed.coef.size else 0):
                terms = load(values, c * lanes) * load(row_coef, 0)
                transposed.sums[strip.positions[np.uint64(c)]] += lane_sum(terms)
        for function in range(product.shape[0]):
            for lane in range(members.size):
                product[function, top + lane] = sums[function * lanes + lane]
        if not left.dense:
            for row in members:
                for entry in entries(left, row):
                    lines[left.features[entry]] = 0

"""Tiles of the kernels K(x, z) = link(scale * sum_k term(x_k, z_k) + bias_x + bias_z).

A *panel* holds one vector's worth of points, transposed so that each feature is one load. Every
other point is run against the panel while it sits in the cache, and the link and the sum over
coefficients follow at once, so no tile ever travels to memory. A sparse panel has lines only for
the features that occur in it: `lines` maps a feature to its line, and line 0 is all zeros.
"""

from typing import NamedTuple

import numpy as np

from mercer._arrays import CACHE_LINE, Array, Floats, Indices
from mercer._loops.elementary import exp2, tanh
from mercer._loops.jit import LANE_BYTES, allocating, compiled, inlined, inner_no_alloc
from mercer._loops.lanes import (
    Lanes,
    accumulate,
    filled,
    if_greater,
    lane_count,
    load,
    magnitude,
    maximum,
    multiply_add,
    store,
)
from mercer._loops.points import DualCoef, Points, entries

PRODUCT, SQUARED_DIFFERENCE, ABSOLUTE_DIFFERENCE, CHI_SQUARED, MINIMUM = range(5)
# EXP2 trusts that it cannot overflow, and GROWING_EXP2 checks. RATIO is sum / (biases - sum).
POWER, EXP2, TANH, GROWING_EXP2, RATIO = range(5)
SHARED = 6 if LANE_BYTES == 256 else 2  # points that share each load; their sums fill the registers
STRIP = 24  # points per pass over a panel; a multiple of SHARED
PACKED_AT_ONCE = 16  # rows
RUN = 112  # features summed on their own; short sums keep the bound on float32's error tight


class Formula(NamedTuple):
    term: int
    link: int
    scale: float
    degree: int = 1


class Panel(NamedTuple):
    values: Array
    bias: Array
    lines: Array  # uint32, by feature
    spare: Array  # zeros, one per line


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
def _add_term(term: int, total: Lanes, x: Lanes, z: float) -> Lanes:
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
def sum_terms(term: int, panel: Panel, start: int, height: int, points: Points, col: int) -> Lanes:
    """Return sum_k term(x_k, z_k) for the panel's points x and one point z."""
    values, lines, spare, lanes = panel.values, panel.lines, panel.spare, lane_count(panel.values)
    total = filled(values, 0)
    if points.dense and term == PRODUCT:
        for entry in entries(points, col):
            total = multiply_add(load(values, start), points.values[entry], total)
            start += lanes
    elif points.dense:
        for entry in entries(points, col):
            total = _add_term(term, total, load(values, start), points.values[entry])
            start += lanes
    elif term == PRODUCT:
        for entry in entries(points, col):
            x = load(values, start + lines[points.features[entry]] * lanes)
            total = multiply_add(x, points.values[entry], total)
    elif term == MINIMUM:  # nothing is negative, so a zero on either side gives zero
        for entry in entries(points, col):
            x = load(values, start + lines[points.features[entry]] * lanes)
            total = _add_term(MINIMUM, total, x, points.values[entry])
    else:  # a zero on one side still counts, so every line is visited
        for entry in entries(points, col):
            line = lines[points.features[entry]]
            if line == 0:
                total = _add_term(term, total, filled(values, 0), points.values[entry])
            spare[line] = points.values[entry]
        for line in range(1, height):
            total = _add_term(term, total, load(values, start + line * lanes), spare[line])
            spare[line] = 0
    return total


@inlined
def apply_link(formula: Formula, total: Lanes, bias: Lanes) -> Lanes:
    t = multiply_add(total, formula.scale, bias)
    if formula.link == EXP2:
        return exp2(t)
    if formula.link == TANH:
        return tanh(t)
    if formula.link == GROWING_EXP2:
        return if_greater(1023, t, exp2(t), np.inf)
    if formula.link == RATIO:
        return if_greater(bias, total, total / (bias - total), 0)
    power, degree = if_greater(t, t, 0, 1), formula.degree  # one in every lane
    while degree > 0:
        if degree & 1:
            power = power * t
        t, degree = t * t, degree >> 1
    return power


@inlined
def _add_products(values: Array, points: Points, cols: Indices, run: range, strip: Array) -> None:
    """Add a run of features to the panel's dot products, SHARED points at a time."""
    lanes, last, z = lane_count(values), cols.size - 1, points.values
    for first in range(0, cols.size, SHARED):
        at0 = np.uint64(points.starts[cols[first]])
        at1 = np.uint64(points.starts[cols[min(first + 1, last)]])
        at2 = np.uint64(points.starts[cols[min(first + 2, last)]])
        at3 = np.uint64(points.starts[cols[min(first + 3, last)]])
        at4 = np.uint64(points.starts[cols[min(first + 4, last)]])
        at5 = np.uint64(points.starts[cols[min(first + 5, last)]])
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = filled(values, 0)
        for k in run:
            x = load(values, np.intp(k) * lanes)
            sum0 = multiply_add(x, z[at0 + k], sum0)
            sum1 = multiply_add(x, z[at1 + k], sum1)
            sum2 = multiply_add(x, z[at2 + k], sum2)
            sum3 = multiply_add(x, z[at3 + k], sum3)
            sum4 = multiply_add(x, z[at4 + k], sum4)
            sum5 = multiply_add(x, z[at5 + k], sum5)
        _add_to_strip(strip, first, sum0, run.start == 0)
        _add_to_strip(strip, first + 1, sum1, run.start == 0)
        if SHARED > 2:  # otherwise the compiler drops these sums
            _add_to_strip(strip, first + 2, sum2, run.start == 0)
            _add_to_strip(strip, first + 3, sum3, run.start == 0)
            _add_to_strip(strip, first + 4, sum4, run.start == 0)
            _add_to_strip(strip, first + 5, sum5, run.start == 0)


@inlined
def _add_to_strip(strip: Array, place: int, total: Lanes, is_first: bool) -> None:
    at = place * lane_count(strip)
    store(strip, at, total if is_first else total + load(strip, at))


@inner_no_alloc
def _fill_strip(
    formula: Formula, panel: Panel, height: int, points: Points, cols: Indices, strip: Array
) -> None:
    lanes = lane_count(strip)
    if points.dense and formula.term == PRODUCT:
        for start in range(0, points.width, RUN):
            run = range(np.uint64(start), np.uint64(min(start + RUN, points.width)))
            _add_products(panel.values, points, cols, run, strip)
    else:
        for c in range(cols.size):
            store(strip, c * lanes, sum_terms(formula.term, panel, 0, height, points, cols[c]))
    for c in range(cols.size):
        bias = load(panel.bias, 0) + points.bias[cols[c]]
        store(strip, c * lanes, apply_link(formula, load(strip, c * lanes), bias))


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
    lines: Array,
    block: Array,
    offset: int,
    dual_coef: DualCoef,
    product: Floats,
) -> None:
    """Compute K(left[rows], right[cols]) and either store it or apply it, whichever has room.

    `block` is (cols, padded rows) and `product` is (functions, rows). A block is written from
    column `offset` on, so that threads can share it. `lines` holds a zero for each feature.
    """
    like, lanes = left.values, lane_count(left.values)
    tallest = _tallest_panel(left, rows)
    panel = Panel(
        aligned(tallest * lanes, like), aligned(lanes, like), lines, aligned(tallest, like)
    )
    panel.spare[:] = 0
    strip = aligned(STRIP * lanes, like)
    sums = aligned(product.shape[0] * lanes, product)
    for top in range(0, rows.size, lanes):
        members = rows[top : top + lanes]
        height = pack(left, members, panel, 0, left.width if left.dense else 1)
        for lane in range(lanes):
            panel.bias[lane] = left.bias[members[min(lane, members.size - 1)]]
        sums[:] = 0
        for first in range(0, cols.size, STRIP):
            _fill_strip(formula, panel, height, right, cols[first : first + STRIP], strip)
            for c in range(first, min(first + STRIP, cols.size)):
                values = load(strip, (c - first) * lanes)
                if block.size:
                    store(block, c * block.shape[1] + offset + top, values)
                    continue
                for e in range(dual_coef.starts[c], dual_coef.starts[c + 1]):
                    accumulate(sums, dual_coef.functions[e] * lanes, values, dual_coef.values[e])
        for function in range(product.shape[0]):
            for lane in range(members.size):
                product[function, top + lane] = sums[function * lanes + lane]
        if not left.dense:
            for row in members:
                for entry in entries(left, row):
                    lines[left.features[entry]] = 0
